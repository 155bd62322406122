"""Carry a measurement out: check the inputs, spread the points, keep the rows."""

"""Numerical methods that keep their relative accuracy in high dimension."""

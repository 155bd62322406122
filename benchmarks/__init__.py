"""Timings and long statistical studies, kept apart from the tests."""

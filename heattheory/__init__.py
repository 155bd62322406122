"""Exact mathematics of Brownian hitting probabilities."""

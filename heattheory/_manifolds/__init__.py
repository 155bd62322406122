"""Manifolds on which data may lie."""

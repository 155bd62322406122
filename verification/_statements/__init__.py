"""The claims, one module a topic."""

"""Error sets with exact answers."""

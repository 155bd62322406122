"""The figures of the exact theory. Importing a module of this package loads matplotlib."""

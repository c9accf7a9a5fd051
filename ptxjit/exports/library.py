"""Public names: library."""

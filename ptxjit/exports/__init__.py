"""The public names, by area."""

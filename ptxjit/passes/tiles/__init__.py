"""Turns tiles, which belong to a whole block, into the code of each thread."""

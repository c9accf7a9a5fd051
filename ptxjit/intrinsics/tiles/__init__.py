"""Tiles: arrays of a constant shape that a whole block holds. `tile.py` is what users import."""

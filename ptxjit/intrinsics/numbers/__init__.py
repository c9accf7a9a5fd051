"""Operators, casts and functions of scalars."""

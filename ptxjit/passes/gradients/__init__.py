"""Reverse-mode differentiation of a kernel. `derive.py` calls the steps in order."""

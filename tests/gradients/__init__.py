"""Tests of tapes, and of the kernels that they derive."""

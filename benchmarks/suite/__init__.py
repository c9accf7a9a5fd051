"""Ordinary kernels as a newcomer writes them, each with a CUDA C++ twin of the same algorithm."""

from suite import elementwise, iteration, matrices, reductions, stencils  # noqa: F401  (They fill CASES.)
from suite.case import CASES

__all__ = ["CASES"]

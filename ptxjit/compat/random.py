"""The name in `numba.cuda.random` that `ptxjit.random` lacks."""

import sys

from ptxjit.random import xoroshiro128p_dtype

__all__ = ["xoroshiro128p_type"]

# It goes in signatures beside Numba's types, so it must be one of them if Numba is there.
xoroshiro128p_type = sys.modules["numba"].from_dtype(xoroshiro128p_dtype)

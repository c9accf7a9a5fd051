"""A library such as PyTorch may make the host take subnormal numbers for zero."""

import platform
import sys

import numpy as np
import pytest
from support import elementwise, run_python

# In a child, since every thread that starts meanwhile keeps the setting.
SIGNS = """
import ctypes, re, numpy as np, ptxjit

libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
libm.fegetenv(environment)
environment[7] |= 0x8040  # The bits of MXCSR that flush operands and results.
libm.fesetenv(environment)

@ptxjit.jit(cache=False)
def signs(a, out):
    i = ptxjit.grid(1)
    out[i] = -1 if a[i] < 0 else 1 if a[i] > 0 else 0

for dtype in np.float32, np.float64:
    out = np.ones(4, dtype)
    signs[1, 4](np.array([-2, -0.0, 0, 3], dtype), out)
    assert out.tolist() == [-1, 0, 0, 1], out
    assert set(re.findall("0[fd]([08])0+1;", signs.inspect_ptx())) == {"0", "8"}
"""


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs its `fenv_t`"
)
def test_zero_is_then_neither_negative_nor_positive():
    run_python("-c", SIGNS)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_otherwise_the_least_numbers_have_signs(dtype):
    def relations(x):
        return (1 if x < 0 else 0) + (2 if x <= 0 else 0) + 4 * (x > 0) + 8 * (x >= 0)

    least, most = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    values = np.array([-most, -least, -0.0, 0, least, most, np.nan], dtype)
    assert elementwise(relations, values) == [3, 3, 10, 10, 12, 12, 0]

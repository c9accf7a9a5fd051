"""Storing the low bits of a float, which some drivers would turn into a conversion."""

import re

import numpy as np
import pytest

import ptxjit

REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}


@pytest.mark.parametrize(
    "source, target", [("f8", "u4"), ("f8", "u1"), ("f4", "u2"), ("f4", "u1"), ("f2", "u1")]
)
def test_the_low_bits_of_a_float_are_stored(source, target):
    bits = np.dtype(source.replace("f", "u")).type

    @ptxjit.jit
    def kernel(a, out):
        i = ptxjit.grid(1)
        out[i] = (a[i] + a[i]).view(bits)

    a, out = np.array([3.0, 0.1, -7.3], source), np.zeros(3, target)
    kernel[1, 3](a, out)
    np.testing.assert_array_equal(out, (a + a).view(bits).astype(target))
    stores = re.findall(r"st\.global\.b(\d+)\s.*, %([a-z]+)", kernel.inspect_ptx())
    assert stores and all(REGISTER_BITS.get(kind, 0) <= int(width) for width, kind in stores)

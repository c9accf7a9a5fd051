"""`fma`, `fastmath` and `weak_floats`, and Python floats among narrower ones."""

import math
import re

import numpy as np
import pytest
from support import assemble, call, type_of

import ptxjit
from ptxjit import bfloat16, float16, float32, float64, int32, int64, types

NEAR_ONE = np.float32(1 + 2**-12)


def residue(a, b):
    return a * a - b


def instructions(function, element=float32, cc=(9, 0), **options):
    """The float instructions in a kernel that applies `function` to two elements."""

    def kernel(a):
        a[0] = function(a[1], a[2])

    ptx = ptxjit.jit(kernel, **options).inspect_ptx(element[::1], cc=cc)
    assemble(ptx, f"sm_{cc[0]}{cc[1]}")
    found = re.findall(r"^\s+([a-z][\w.]*\.b?f(?:16|32|64))\s", ptx, re.MULTILINE)
    return {each for each in found if not each.startswith(("ld.", "st.", "mov.", "neg."))}


def test_unfused_arithmetic_forbids_the_assembler_to_fuse():
    assert instructions(residue) == {"fma.rn.f32"}
    assert instructions(residue, fma=False) == {"mul.rn.f32", "sub.rn.f32"}
    assert "fma.rn.f32" not in instructions(residue, fma=False, fastmath=True)
    assert instructions(lambda a, b: ptxjit.fma(a, a, b), fma=False) == {"fma.rn.f32"}


def test_a_product_with_another_use_is_rounded():
    def shared_product(a, b):
        product = a * a
        return product - b, product

    assert call(shared_product, NEAR_ONE, NEAR_ONE * NEAR_ONE)[0] == 0


def test_a_device_function_keeps_its_own_options_and_takes_the_rest():
    strict, plain = ptxjit.jit(residue, device=True, fma=False), ptxjit.jit(residue, device=True)

    def both(a, b):
        return strict(a, b), plain(a, b)

    assert call(both, NEAR_ONE, NEAR_ONE * NEAR_ONE) == (0, 2**-24)
    assert call(both, NEAR_ONE, NEAR_ONE * NEAR_ONE, fma=False) == (0, 0)


def test_nothing_is_reordered_without_fastmath():
    def lost_bits(big, small):
        return (big + small) - big, small / 3, -0.0 * small + 0.0, big / big * 0

    got = call(lost_bits, np.float32(2**30), np.float32(5))
    assert repr(got) == repr((0.0, float(np.float32(5) / 3), 0.0, 0.0))


def test_fastmath_picks_the_approximate_instructions():
    def function(a, b):
        return math.sin(a) / math.sqrt(b) + math.exp(a)

    assert {"div.rn.f32", "sqrt.rn.f32"} <= instructions(function)
    fast = {
        each.partition(".")[0] for each in instructions(function, fastmath=True) if "approx" in each
    }
    assert fast == {"sin", "rsqrt", "ex2"}


def test_fastmath_keeps_nan_and_infinity():
    def tests(x, y):
        return math.isnan(x * 2), math.isinf(y + 1), x != x, x < y

    assert call(tests, np.float32("nan"), np.float32("inf"), fastmath=True) == (1, 1, 1, 0)


@pytest.mark.parametrize("cc", [(7, 5), (8, 0), (9, 0), (12, 0)])
@pytest.mark.parametrize("element", [float16, bfloat16])
def test_short_floats_assemble_for_every_architecture(element, cc):
    def function(a, b):
        wide = float64(a) + element(int64(b)) + element(float64(b) / 3)
        return (a * b + a) / -abs(b) + math.tanh(a) + np.fmax(a, b) + (a < b) + wide

    assert instructions(function, element, cc) and instructions(
        function, element, cc, fastmath=True
    )


def test_python_floats_leave_no_double_arithmetic_in_a_float32_kernel():
    def function(a, b):
        total = 0.0
        for k in range(3):
            total += math.exp(-0.5 * a**2) / math.sqrt(2 * math.pi) + k * b % 1.0
        return max(total, 0.1)

    assert not [each for each in instructions(function) if "f64" in each]
    assert [each for each in instructions(function, weak_floats=False) if "f64" in each]


@pytest.mark.parametrize(
    "function, arguments, weak, strong",
    [
        (lambda x: x + 1, [float32], float32, float64),
        (lambda x, n: x / n, [float32, int32], float32, float64),
        (lambda x, c: x if c else 0.0, [float32, types.boolean], float32, float64),
        (lambda x: x**2, [float32], float32, float32),
        (lambda x: float(x), [float32], types.pyfloat, float32),
        (lambda x: x**0.5, [float32], float32, float64),
        (lambda x: x * 1j, [float32], types.complex64, types.complex128),
        (lambda x: math.sqrt(x), [float32], float32, float32),
        (lambda x, gain: x * gain, [np.float32(1), 0.5], float32, float64),
        (lambda a, b: a / b, [int32, int32], types.pyfloat, float64),
    ],
)
def test_promotion_with_and_without_weak_floats(function, arguments, weak, strong):
    assert type_of(function, *arguments) is weak
    assert type_of(function, *arguments, weak_floats=False) is strong


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setenv("PTXJIT_WEAK_FLOATS", "0")
    assert type_of(lambda x: x * 0.5, float32) is float64
    assert type_of(lambda x: x * 0.5, float32, weak_floats=True) is float32


def test_python_floats_meet_float32_as_float32():
    def scaled(x, gain):
        return x * 0.3, x * gain, x + 1e-9, x == 0.1

    x = np.float32(0.1)
    assert call(scaled, x, 1.1, dtype=np.float64) == (
        x * np.float32(0.3),
        x * np.float32(1.1),
        x,
        1,
    )

"""Values that NVIDIA's assembler gets wrong from plain PTX. Only a GPU shows the wrong ones."""

import itertools
import re

import numpy as np
import pytest
from support import elementwise

import ptxjit


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_the_least_integer_is_its_own_negative(dtype):
    def signs(x):
        return (dtype(-x) < 0) + 2 * (dtype(abs(x)) < 0)

    least = np.iinfo(dtype).min
    values = np.array([least, least + 1, -1, 0, 1], dtype)
    assert elementwise(signs, values) == [3, 0, 0, 0, 1]
    for change in (lambda x: np.int64(dtype(-x)), lambda x: np.int64(dtype(abs(x)))):
        assert elementwise(change, values[:2]) == [least, -(least + 1)]
        ptx = ptxjit.compile_ptx(change, (ptxjit.from_dtype(dtype),), device=True)[0]
        assert not re.search(r"\b(abs\.s|neg\.s16)", ptx)


def test_a_product_shifted_by_a_count_that_is_always_negative_is_0():
    def shifted(x, count, factor):
        return (x * -254 << (count | -4)) * factor

    x, count = np.array([6, -7], np.int16), np.array([6, 1], np.uint16)
    assert elementwise(shifted, x, count, np.array([5, 3])) == [0, 0]


def clamp_beside_a_count(x):
    """The comparison has a second use, so LLVM leaves it for the assembler to find."""
    is_low = x < 1.0
    return max(0.0, x if is_low else 1.0) + 2 * is_low


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "clamp",
    [
        lambda x: max(0.0, min(1.0, x)),
        lambda x: np.fmax(np.fmin(x, 1.0), 0.0),
        clamp_beside_a_count,
    ],
)
def test_a_clamp_to_1_and_then_to_0_makes_nan_1(clamp, dtype):
    one = dtype(1)
    values = np.array([np.nan, -3, 0.25, np.nextafter(one, -one), 1, np.nextafter(one, 2)], dtype)
    assert elementwise(clamp, values) == [dtype(clamp(x)) for x in values]
    ptx = ptxjit.compile_ptx(clamp, (ptxjit.from_dtype(dtype),), device=True, cc=(9, 0))[0]
    assert not re.search(r"\bmin\.f|setp\.\w+\.f32 .*0f3F800000", ptx)


@pytest.mark.parametrize(
    "extreme",
    [
        lambda x, y, z: max(np.int32(abs(x)), y),
        lambda x, y, z: max(max(y, np.int32(-x)), z),
        lambda x, y, z: min(z, min(y, np.int32(-x))),
    ],
)
def test_a_negation_is_kept_among_three_integers(extreme):
    columns = np.array([*itertools.product([-7, -2, 0, 3, 9], repeat=3)], np.int32).T.copy()
    assert elementwise(extreme, *columns) == [extreme(*each) for each in columns.T]
    assert "neg.s32" not in ptxjit.compile_ptx(extreme, (ptxjit.int32,) * 3, device=True)[0]


@pytest.mark.parametrize("one", [1.0, -1.0])
def test_a_choice_of_one_or_minus_zero(one):
    def choose(x):
        return np.float32(one if x > 2 else -0.0)

    assert str(elementwise(choose, np.array([1, 3], np.float32))) == str([-0.0, one])
    assert "selp.f32" not in ptxjit.compile_ptx(choose, (ptxjit.float32,), device=True)[0]


@pytest.mark.parametrize(
    "holds",
    [
        *(lambda x: abs(x) > -1, lambda x: -abs(x) < 2, lambda x: np.sin(x) >= -1),
        *(lambda x: abs(min(x * x, 127)) >= 0, lambda x: np.fmin(abs(x), abs(x - 1)) > -1),
    ],
)
@pytest.mark.parametrize("fastmath", [False, True])
def test_nan_fails_a_test_that_every_number_passes(holds, fastmath):
    values = np.array([np.nan, -3, 0], np.float32)
    assert elementwise(holds, values, fastmath=fastmath) == [False, True, True]


@pytest.mark.parametrize(
    "holds",
    [
        *(lambda x: abs(x) > -1, lambda x: (abs(x) if x != 3 else 1.0) > -1),
        lambda x: np.fmin(np.fmin(abs(x), abs(x - 1)), 1) > x * x - 2,
    ],
)
def test_an_absolute_value_is_compared_by_the_opposite_test(holds):
    ptx = ptxjit.compile_ptx(holds, (ptxjit.float32,), device=True)[0]
    assert "setp.leu.f32" in ptx and "setp.gt" not in ptx


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_negative_of_a_false_test_is_minus_zero(dtype):
    def negated(x, y):
        return -dtype((x != 0) & (y == 1))

    x, y = np.array([[0, 2], [1, 1]], np.float32)
    assert str(elementwise(negated, x, y)) == str([-0.0, -1.0])
    assert "neg.f" not in ptxjit.compile_ptx(negated, (ptxjit.float32,) * 2, device=True)[0]


def test_one_is_divided_by_a_narrow_number():
    """LLVM writes the quotient as `max(x, 1) == 1`."""

    def inverse(x):
        return np.int8(np.int16(1) // np.int16(x + x))

    assert elementwise(inverse, np.array([2, 7, -3], np.int16), opt=False) == [0, 0, -1]
    ptx = ptxjit.compile_ptx(inverse, (ptxjit.int16,), device=True, opt=False)[0]
    assert "max.u16" in ptx and "setp.eq" not in ptx

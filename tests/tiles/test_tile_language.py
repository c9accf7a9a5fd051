"""Tiles give NumPy's values, shapes and dtypes."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from fuzz import tile_model
from support import hostile

import ptxjit
from ptxjit import Const, blockIdx, threadIdx, tile


@ptxjit.jit
def evaluate(function, arrays, shapes, numbers, outs, out_shapes):
    pairs = ptxjit.unroll(zip(arrays, shapes, strict=True))
    results = function(*[tile.load(a, (0,) * a.ndim, shape) for a, shape in pairs], *numbers)
    for result, out, shape in ptxjit.unroll(zip(results, outs, out_shapes, strict=True)):
        assert result.dtype == out.dtype
        if shape == ():
            if threadIdx.x == ptxjit.blockDim.x - 1:  # Every thread has a whole reduction.
                out[()] = result
        else:
            assert result.shape == shape
            tile.store(out, (0,) * out.ndim, result)


def check(function, *arrays, numbers=(), tolerance=0, expected=None):
    """`function` gives a tuple, and takes arrays on the host and tiles in a kernel."""
    with np.errstate(all="ignore"):
        expected = expected or function(*(each.copy() for each in arrays), *numbers)
    outs = tuple(np.zeros(np.shape(each), each.dtype) for each in expected)
    shapes, out_shapes = (Const(tuple(each.shape for each in group)) for group in (arrays, outs))
    evaluate[1, 128](Const(function), arrays, shapes, numbers, outs, out_shapes)
    for at, (found, wanted) in enumerate(zip(outs, expected, strict=True)):
        if tile_model.is_float(found.dtype):
            found, wanted = found.astype(np.float64), np.asarray(wanted).astype(np.float64)
            np.testing.assert_allclose(found, wanted, tolerance, err_msg=f"result {at}")
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=f"result {at}")


def whole(shape, dtype, low=-4, high=5):
    return np.random.default_rng(math.prod(shape)).integers(low, high, shape).astype(dtype)


def test_integer_operators_wrap_in_the_tiles_own_type():
    def operators(a, b):
        a = a[:, None]
        return a + b, a * b, a // b, a % b, a >> (b & 7), a ^ b, ~a, -a, abs(a), a / b, a <= b

    check(operators, hostile(np.int8), hostile(np.int8))


def test_floats_keep_nan_infinity_and_signed_zero():
    def operators(a, b):
        a = a[:, None]
        signs = np.signbit(a * b) & (a * b == 0)
        return a - b, a / b, np.maximum(a, b), np.fmin(a, b), a != b, signs, np.nan_to_num(b)

    check(operators, hostile(np.float32), hostile(np.float16))


def test_numbers_yield_to_a_tile_as_in_numpy():
    def mixed(small, half, count, scale, wide):
        with_python = small + count, small * scale, 2**half, half * scale, count - half
        return *with_python, small + wide, half * wide, half + small, small + small.max()

    arrays = whole((9,), np.uint8, 0), whole((9,), np.float16)
    check(mixed, *arrays, numbers=(3, 0.5, np.int32(7)))


def test_ufuncs_and_their_kin():
    def functions(x, n):
        plain = np.exp(x), np.hypot(x, n), np.clip(x, -1, n), np.round(x / 3, 1), x.clip(max=0)
        return *plain, *np.frexp(x), *divmod(n, 3), np.gcd(n, 6), np.where(n, x, 0.5)

    check(functions, whole((5, 7), np.float32), whole((7,), np.int16), tolerance=1e-6)


def test_a_negative_exponent_in_the_padding_does_no_harm():
    check(lambda n: (3 ** (n - 1),), whole((7,), np.int32, 1))


def test_conversions():
    def conversions(x):
        narrow = x.astype(ml_dtypes.bfloat16), (x / 8).astype(ml_dtypes.float8_e4m3fn)
        return *narrow, x.astype(np.int32), np.float16(x), x.astype(bool), x.view(np.uint32)

    check(conversions, np.linspace(-1000, 1000, 77, dtype=np.float32))


def test_views_and_indices():
    def views(a, row, i):
        moved = a.T, row[None], row[..., None].T, a[:, :][i], a[:, -2], a[i, 3], a[None, 1]
        others = row[None].squeeze(), np.outer(row, row), np.bool_(np.allclose(row, row * 2))
        made = np.tril(a, 1), np.triu(row), np.ones_like(a, np.int8), np.broadcast_to(row, (3, 7))
        return *moved, *made, row.reshape(-1, 1)[:, 0], np.expand_dims(row, 0), row[i], *others

    a = np.array([*hostile(np.float32), *range(12)], np.float32).reshape(5, 7)
    check(views, a, whole((7,), np.int8), numbers=(-2,))


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_reductions_ignore_the_padding(dtype):
    def reductions(a):
        lines = a.sum(0), np.max(a, 1), (-a).min(axis=-1, keepdims=True), a.argmax(1), a.all(0)
        return *lines, a.max(), a.sum(), np.argmin(a), a.mean(1), a.var(0, ddof=1)

    check(reductions, whole((13, 37), dtype, -100, -1), tolerance=1e-6)


def test_a_nan_wins_every_extreme():
    a = whole((6, 40), np.float32)
    a[1, 0] = a[2, 39] = a[2, 7] = np.nan
    check(lambda a: (a.max(1), a.min(0), a.max(), a.argmax(1), a.argmin(), np.isnan(a).any()), a)


def test_half_precision_is_added_up_in_single():
    ones = np.ones((2, 3000), np.float16)
    expected = np.full(2, 3000, np.float16), np.float32(6000)
    check(lambda a: (a.sum(1), a.sum()), ones, expected=expected)


def test_in_place_operators_keep_the_dtype():
    def updates(half, ints):
        before = half.copy()
        half *= ints
        half += 0.1
        ints //= 2
        return half, ints, before

    check(updates, whole((4, 6), np.float16), whole((6,), np.int32))


def test_products_and_their_dtypes():
    def products(a, b):
        def of(left, right):
            return a.astype(left) @ b.astype(right)

        narrow = of(np.float16, np.float16), of(ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
        wide = of(np.float16, ml_dtypes.bfloat16), of(np.int32, np.float32)
        integers = of(np.int8, np.int8), of(np.int16, np.int8), of(bool, bool)
        return *narrow, *wide, *integers, a @ b[:, 0], a[0] @ b, a[0] @ b[:, 0]

    a, b = whole((5, 9), np.float32), whole((9, 3), np.float32)
    dtypes = np.float32, np.float32, np.float32, np.float64, np.int32, np.int16
    expected = [*((a @ b).astype(each) for each in dtypes), (a != 0) @ (b != 0)]
    check(products, a, b, expected=[*expected, a @ b[:, 0], a[0] @ b, a[0] @ b[:, 0]])


def test_a_product_of_float32_is_exact_unless_tf32_is_asked_for():
    a, same = np.full((16, 16), 1 + 2**-20, np.float32), np.eye(16, dtype=np.float32)
    check(lambda a, b: (a @ b, tile.dot(a, b)), a, same, expected=(a, a))
    check(lambda a, b: (tile.dot(a, b, tf32=True),), a, same, expected=(a,), tolerance=2**-11)


def test_map_takes_any_function_of_numbers():
    def leaky(x, slope):
        if x < 0:
            return x * slope
        return x

    def mapped(x, slope):
        return tile.map(math.erf, x), tile.map(leaky, x, slope), tile.map(lambda v: v * slope, x)

    x = whole((3, 5), np.float32)
    expected = np.vectorize(math.erf)(x).astype(np.float32), np.where(x < 0, x / 4, x), x / 4
    check(mapped, x, numbers=(0.25,), expected=expected, tolerance=1e-6)


def test_a_product_and_a_sum_fuse_as_for_numbers():
    x = np.full(3, 1 + 2**-12, np.float32)
    check(lambda x: (x * x - 1,), x, expected=(np.full(3, 2**-11 + 2**-24, np.float32),))


@pytest.mark.parametrize("origin", [(-2, -3), (3, 4), (-9, 0), (2**40, 1), (-(2**63), 2**63 - 1)])
def test_whatever_is_outside_the_array_is_filled_or_dropped(origin):
    a, outs = whole((5, 6), np.float32), [np.full((2, 4, 8), 9, np.int16) for _ in range(2)]
    edges[1, 128](a[::-1, ::2], outs[0], *origin)
    tile_model.store(outs[1][0], (0, 0), loaded := tile_model.load(a[::-1, ::2], origin, (4, 8), 7))
    tile_model.store(outs[1][1], origin, loaded + 1)
    tile_model.atomic_add(outs[1][1], origin, np.arange(2, 10, 2)[:, None])
    np.testing.assert_array_equal(*outs)


@ptxjit.jit
def edges(a, out, i, j):
    loaded = tile.load(a, (i, j), (4, 8), fill=7)
    tile.store(out[0], (0, 0), loaded)
    tile.store(out[1], (i, j), loaded + 1)
    tile.atomic_add(out[1], (i, j), tile.arange(2, 10, 2)[:, None])


class Moments(NamedTuple):
    total: object
    squares: object

    def including(self, x):
        return Moments(self.total + x, self.squares + x * x)


def pieces(row, size):
    for start in range(0, len(row), size):
        yield tile.load(row, start, size)


def test_tiles_pass_through_tuples_generators_and_none():
    @ptxjit.jit
    def kernel(x, out, size):
        moments, last = Moments(*[tile.zeros(size, x.dtype) for _ in range(2)]), None
        for piece in pieces(x[blockIdx.x], size):
            moments, last = moments.including(piece), piece
        if last is not None:
            tile.store(out[blockIdx.x], 0, moments[blockIdx.x % 2] - last)

    x, out = whole((2, 30), np.int32), np.zeros((2, 10), np.int32)
    kernel[2, 128](x, out, Const(10))
    parts = x.reshape(2, 3, 10)
    np.testing.assert_array_equal(out, [parts[0].sum(0), (parts[1] ** 2).sum(0)] - parts[:, -1])


def test_tiles_and_threads_meet_in_shared_memory():
    @ptxjit.jit
    def gather_sums(table, picks, out):
        rows = ptxjit.shared.array((16, 8), np.float32)
        rows[threadIdx.x // 8, threadIdx.x % 8] = table[picks[threadIdx.x // 8], threadIdx.x % 8]
        sums = ptxjit.shared.array(16, np.float32)
        tile.store(sums, 0, tile.load(rows, (0, 0), (16, 8)).sum(axis=1))
        out[threadIdx.x] = sums[15 - threadIdx.x % 16]

    table, picks, out = whole((20, 8), np.float32), whole((16,), int, 0, 20), np.zeros(128)
    gather_sums[1, 128](table, picks, out)
    np.testing.assert_array_equal(out, np.tile(table[picks].sum(1)[::-1], 8))


def test_an_index_and_an_exponent_are_checked():
    @ptxjit.jit(boundscheck=True)
    def kernel(a, i):
        t = tile.load(a, 0, 4)
        tile.store(a, 0, t[i] ** t)

    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 of `t`"):
        kernel[1, 128](np.ones(4, np.int32), 4)
    with pytest.raises(ValueError, match="negative power"):
        kernel[1, 128](np.array([1, 2, -1, 0], np.int32), 0)

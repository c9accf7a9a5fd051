"""Tiled loop nests keep the bits of the source, and near misses say what stood in the way."""

import math

import ml_dtypes
import numpy as np
import pytest
import support
from optimiser.generator.checking import agreeing_variants
from optimiser.generator.program import Array, Launch

import ptxjit
from ptxjit import atomic, blockIdx, grid, threadIdx
from ptxjit.passes.threads.tiling import rewrite
from ptxjit.passes.threads.tiling.shapes import Model
from ptxjit.passes.threads.tiling.tile import Shape


@pytest.fixture
def at_any_cost(monkeypatch):
    monkeypatch.setattr(Model, "untiled_cycles", lambda _: math.inf)


pytestmark = pytest.mark.usefixtures("at_any_cost")


def remarks(function, *launches):
    """What the pass said at each launch. Every array must end as it does with no optimising."""
    return [
        "".join(
            "tiled" if each.applied else each.text
            for each in variant.remarks
            if each.rewrite == rewrite.REWRITE
        )
        for variant in agreeing_variants(function, launches, sanitize=False)
    ]


def data(*shape, dtype=np.float32, fill="real", view="plain"):
    return Array(shape, dtype, "whole" if np.issubdtype(dtype, np.integer) else fill, view)


def product(m=30, k=29, n=28, **kinds):
    args = [data(m, k, **kinds), data(k, n, **kinds), data(m, n, **kinds)]
    return Launch((-(-m // 8), -(-n // 8)), (8, 8), args)


def for_each_result(element):
    element = ptxjit.jit(element, device=True)

    def kernel(a, b, out):
        i, j = grid(2)
        if i < out.shape[0] and j < out.shape[1]:
            out[i, j] = element(a[i], b[:, j], i, j)

    return kernel


def dot(x, y, i, j):
    total = x.dtype.type(0)
    for k in range(x.size):
        total += x[k] * y[k]
    return total


def shortest_path(x, y, i, j):
    best, via = x[0] + y[0], 0
    for k in range(1, x.size):
        if x[k] + y[k] < best:
            best, via = x[k] + y[k], k
    return best * via


def correlation(x, y, i, j):
    mean = sum(x[k] for k in range(x.size)) / x.size
    both = norm = 0.0
    for k in range(x.size):
        both += (x[k] - mean) * y[k]
        norm += y[k] * y[k]
    return both / math.sqrt(norm)


def partial_sums(x, y, i, j):
    total = 0.0
    for start in range(0, 25, 5):
        total += sum(x[start + k] * y[start + k] for k in range(5))
    return total


def looks_back(x, y, i, j):
    best = 1.0
    for start in range(0, 25, 5):
        before = best
        for k in range(5):
            best = max(best, before + x[start + k] * y[start + k])
    return best


def triangular(x, y, i, j):
    return sum(x[k] * y[k] for k in range(i // 2, x.size)) if j <= i else -1.0


@pytest.mark.parametrize("element", [shortest_path, correlation, partial_sums, triangular])
def test_any_loop_over_a_row_and_a_column_is_tiled(element):
    assert remarks(for_each_result(element), product(fill="hostile")) == ["tiled"]


def test_an_inner_loop_sees_what_a_variable_was_when_it_began():
    assert remarks(for_each_result(looks_back), product()) == ["tiled"]


@pytest.mark.parametrize(
    "dtype, view",
    [
        (np.float64, "shifted"),
        (ml_dtypes.bfloat16, "transposed"),
        (np.int8, "gaps"),
    ],
)
def test_other_elements_and_views(dtype, view):
    assert remarks(for_each_result(dot), product(16, 22, 24, dtype=dtype, view=view)) == ["tiled"]


@pytest.mark.parametrize("warps, elements", [((4, 2), (8, 8)), ((1, 2), (12, 6)), ((2, 1), (1, 1))])
def test_every_kind_of_tile(monkeypatch, warps, elements):
    def choose(contraction):
        return next(Model(contraction).choices(Shape(warps, elements)))[1]

    monkeypatch.setattr(rewrite, "choose_shape", choose)
    assert remarks(for_each_result(dot), product(131, 28, 132)) == ["tiled"]


def test_one_variant_serves_any_sizes_of_a_flat_index():
    def kernel(a, b, out, m, k, n):
        flat = grid(1)
        if flat < m * n:
            row = flat // n
            for step in range(k):
                out[flat] += a[row * k + step] * b[step * n + flat - row * n]

    def launch(m, k, n, spare=0):
        args = [data(m * k + 1), data(k * n + 1), data(m * n), m, k, n]
        return Launch(-(-m * n // 64) + spare, 64, args)

    # Once the sizes vary: too few threads, too few steps, a thin result, and many tiles.
    launches = [launch(5, 4, 17), launch(3, 6, 23), launch(67, 66, 69), launch(67, 66, 69, -3)]
    launches += [launch(61, 2, 63), launch(1, 27, 999), launch(301, 33, 203)]
    assert remarks(kernel, *launches)[2:] == ["tiled"] * 5


def convolve(x, w, y, n, f, row, col):
    total = -0.0
    for c in range(x.shape[1]):
        for r in range(3):
            if 0 <= row + r - 1 < x.shape[2]:
                for s in range(3):
                    if 0 <= col + s - 1 < x.shape[3]:
                        total += x[n, c, row + r - 1, col + s - 1] * w[f, c, r, s]
    y[n, f, row, col] = total


_convolve = ptxjit.jit(convolve, device=True)


def by_flat_index(x, w, y):
    rest, col = divmod(grid(1), y.shape[3])
    rest, row = divmod(rest, y.shape[2])
    if rest // y.shape[1] < y.shape[0]:
        _convolve(x, w, y, rest // y.shape[1], rest % y.shape[1], row, col)


def by_block_and_loop(x, w, y):
    for n in range(y.shape[0]):
        _convolve(x, w, y, n, blockIdx.x, threadIdx.y, threadIdx.x)


@pytest.mark.parametrize(
    "kernel, shape", [(by_flat_index, (21, 128)), (by_block_and_loop, (16, (9, 9)))]
)
def test_padding_is_skipped_rather_than_multiplied_by_zero(kernel, shape):
    """The weights have infinities and NaN among them, and the image a stretch of zeros."""
    args = [data(2, 4, 9, 9, fill="hostile"), data(16, 4, 3, 3, fill="hostile"), data(2, 16, 9, 9)]
    assert remarks(kernel, Launch(*shape, args)) == ["tiled"]


def test_a_load_that_the_source_skips_stays_within_its_array():
    def kernel(a, b, picks, out):
        i, j = grid(2)
        total = 0.0
        for k in range(a.shape[1]):
            if a[i, k] > 9:  # Never, which is what keeps the index from being used.
                total += b[picks[k] << 32, j]
            total += a[i, k]
        atomic.add(out, (i, j), total)

    args = [data(128, 32), data(32, 128), data(32, dtype=np.int32), data(128, 128)]
    assert remarks(kernel, Launch((16, 16), (8, 8), args)) == ["tiled"]


def test_shared_memory_that_the_launch_asks_for_leaves_room_for_the_tiles():
    launch = product(64, 32, 64)._replace(shared_bytes=48 * 1024)
    [variant] = agreeing_variants(for_each_result(dot), [launch], sanitize=False)
    assert 0 < variant.geometry.shared_bytes < 1024


def test_tensor_cores_round_as_fused_multiply_adds_do():
    random = np.random.default_rng(0)
    ties = [1, -1, 1 + 2**-52, -1 - 2**-52, 2**-53, -(2**-53), 2**-27, 3]
    a, b = random.choice(ties, (64, 38)), random.choice(ties, (38, 64))
    a[:16] *= 2.0**-1040  # Subnormal sums, and some that underflow to either zero.
    b[:, :8] *= 2.0**-40
    a[20, 5], b[7, 30] = np.inf, np.nan
    results = []
    for specialize in False, True:
        options = {"boundscheck": False, "cache": False, "specialize": specialize}
        kernel, out = ptxjit.jit(for_each_result(dot), **options), np.empty((64, 64))
        with support.eagerly_specialised():
            kernel[(8, 8), (8, 8)](a, b, out)
        results.append(np.where(np.isnan(out), np.nan, out).tobytes())
    variant = kernel.dispatcher.latest.variant.compiled.function
    assert variant.remarks[0].text.endswith("tensor cores") == (variant.architecture in (0, 90))
    assert results[0] == results[1]


def test_the_tile_keeps_to_the_registers_that_the_kernel_allows():
    def tile(**options):
        kernel = ptxjit.jit(for_each_result(dot), boundscheck=False, cache=False, **options)
        with support.eagerly_specialised():
            kernel[(16, 16), (8, 8)](*(np.ones((128, 128), np.float32) for _ in range(3)))
        [remark] = kernel.dispatcher.latest.variant.compiled.function.remarks
        return math.prod(map(int, remark.text.rpartition("thread")[2].split("x")))

    assert tile(max_registers=48) <= 16 < tile()


def leaves_early(x, y, i, j):
    total = 0.0
    for k in range(x.size):
        if total > 2:
            break
        total += x[k] * y[k]
    return total


def follows_its_sum(x, y, i, j):
    total = 0.0
    for k in range(x.size):
        total += x[k] * y[k if total > 0 else 0]
    return total


def banded(x, y, i, j):
    return sum(x[k] * y[k] for k in range(max(i - 2, 0), min(i + 2, x.size)))


def mostly_short(x, y, i, j):
    return sum(x[k] * y[k] for k in range(i - 20))


def masked(x, y, i, j):
    return sum(x[k] * y[k] for k in range(x.size)) if x[0] > y[0] else 0.0


def skewed(x, y, i, j):
    return sum(x[k] * y[(k + i) % x.size] for k in range(x.size))


@pytest.mark.parametrize(
    "element, reason",
    [
        (leaves_early, "the loop can be left early"),
        (follows_its_sum, "an index depends on what a loop has summed"),
        (banded, ""),
        (mostly_short, "threads differ too much in how often they loop"),
        (masked, "a test may keep most threads out of the loop"),
        (skewed, ""),
    ],
)
def test_near_misses(element, reason):
    assert remarks(for_each_result(element), product()) == [reason]


def test_a_sum_in_memory_that_an_operand_overlaps_is_left():
    def kernel(a, b, out):
        i, j = grid(2)
        for k in range(32):
            out[i, 32 + j] += a[i, k] * b[k, j]

    both = data(32, 64)
    [reason] = remarks(kernel, Launch((4, 4), (8, 8), [both, data(32, 32), both]))
    assert reason.startswith("the loop writes to memory")

"""`warp.reduce`, `warp.scan`, `block.reduce` and `block.scan`."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from support import assert_marked_error

import ptxjit
from ptxjit import block, warp

SHAPES = [1, 5, 32, 33, (7, 3, 5), (16, 16), 1000, 1024]


def compose(f, g):
    """Of two maps `x -> a * x + b`. It is associative, and does not commute."""
    return f[0] * g[0] % 1009, (f[1] * g[0] + g[1]) % 1009


def rank():
    index, extent = ptxjit.threadIdx, ptxjit.blockDim
    return index.x + extent.x * (index.y + extent.y * index.z)


def groups(scope, values):
    size = 32 if scope is warp else len(values)
    return [values[start : start + size] for start in range(0, len(values), size)]


@pytest.mark.parametrize("scope", [warp, block])
def test_operands_keep_their_order_in_any_block(scope):
    @ptxjit.jit(specialize=False)
    def kernel(maps, out):
        i = rank()
        mine = maps[i, 0], maps[i, 1]
        out[0, i, 0], out[0, i, 1] = scope.reduce(mine, compose)
        out[1, i, 0], out[1, i, 1] = scope.scan(mine, compose)
        out[2, i, 0], out[2, i, 1] = scope.scan(mine, compose, init=(2, 3), inclusive=False)

    for shape in SHAPES:
        count = math.prod(np.atleast_1d(shape))
        maps = np.random.default_rng(count).integers(1, 1009, (count, 2))
        out = np.zeros((3, count, 2), np.int64)
        kernel[2, shape](maps, out)
        expected = [[], [], []]
        for group in groups(scope, maps.tolist()):
            expected[0] += [functools.reduce(compose, group)] * len(group)
            expected[1] += itertools.accumulate(group, compose)
            expected[2] += itertools.accumulate(group[:-1], compose, initial=(2, 3))
        np.testing.assert_array_equal(out, expected, err_msg=str(shape))


@pytest.mark.parametrize("scope", [warp, block])
def test_count_init_and_calls_in_a_loop(scope):
    @ptxjit.jit
    def kernel(values, totals, sums):
        i = rank()
        for count in range(1, len(totals) + 1):
            totals[count - 1, i] = scope.reduce(values[i], operator.add, init=1000, count=count)
            sums[count - 1, i] = scope.scan(values[i], operator.add, init=1000, count=count)

    values = np.arange(50, 120, dtype=np.int8)  # Their sums need the int64 that `+` gives.
    totals, sums = np.zeros((2, 72, 70), np.int64)
    kernel[1, 70](values, totals, sums)
    for count in range(1, 73):
        for place in groups(scope, np.arange(70)):
            running = 1000 + np.cumsum(values[place][:count])
            assert (totals[count - 1, place] == running[-1]).all()
            assert sums[count - 1, place].tolist() == [*running, *values[place][count:]]


def test_values_of_every_width():
    def best(left, right):
        return right if right[0] > left[0] else left

    @ptxjit.jit
    def kernel(halves, flags, doubles, out):
        i = rank()
        found = block.reduce((halves[i], np.int8(-i), flags[i], doubles[i]), best)
        out[0], out[1], out[2], out[3] = found
        out[4] = block.reduce(flags[i], lambda a, b: a or b)

    halves = np.random.default_rng(0).permutation(90).astype(np.float16)
    flags, doubles, out = halves == 89, np.linspace(0, 1e300, 90), np.zeros(5)
    kernel[1, 90](halves, flags, doubles, out)
    assert out.tolist() == [89, -halves.argmax(), 1, doubles[halves.argmax()], 1]


def test_bad_calls():
    def of_array(a):
        block.reduce(a, operator.add)  # error: gives a number or a tuple of them

    def changes_shape(a):
        warp.reduce(a[0], lambda x, y: (x, y))  # error: a reduction cannot mix

    for kernel in (of_array, changes_shape):
        assert_marked_error(kernel, np.zeros(1))

    @ptxjit.jit
    def exclusive(a):
        a[0] = warp.scan(a[0], operator.add, inclusive=False)

    with pytest.raises(TypeError, match="needs `init`"):
        exclusive[1, 1](np.zeros(1))


@pytest.mark.cpu
@pytest.mark.parametrize("group", [ptxjit.warp, ptxjit.block])
def test_a_thread_that_left_early_is_an_error(group):
    @ptxjit.jit
    def kernel(a):
        if ptxjit.threadIdx.x < len(a):
            a[0] = group.reduce(1, max)

    with pytest.raises(RuntimeError, match="every thread"):
        kernel[1, 40](np.zeros(3))

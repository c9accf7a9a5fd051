"""Kinds of wrong answer that GPU compilers for Python have been known to give.

Each runs as a plain compile, and again optimised as a large launch would be.
"""

import contextlib
import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import eagerly_specialised, pairs

import ptxjit


@pytest.fixture(params=["plain", "specialised"])
def jit(request):
    is_plain = request.param == "plain"
    with contextlib.nullcontext() if is_plain else eagerly_specialised():
        yield functools.partial(
            ptxjit.jit, cache=False, specialize=not is_plain, boundscheck=is_plain
        )


def tabulate(jit, function, *columns, dtype):
    """What `function` gives for each row of `columns`, a thread for each."""
    count = len(function(*(column[0].item() for column in columns)))

    @jit
    def kernel(out, columns):
        i = ptxjit.grid(1)
        if i < len(out):
            for at, result in enumerate(function(*(column[i] for column in columns))):
                out[i, at] = result

    out = np.zeros((len(columns[0]), count), dtype)
    kernel[-(-len(out) // 8), 8](out, columns)
    return list(map(tuple, out.tolist()))


def assert_agrees(jit, function, *columns, dtype=np.int64):
    expected = list(map(function, *(column.tolist() for column in columns)))
    assert tabulate(jit, function, *columns, dtype=dtype) == expected


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_division_rounds_down_whatever_the_divisor(jit, dtype):
    def divide(a, b):
        return *divmod(a, b), a // 4, a % 4, a // -4, a % -7

    columns = pairs(np.array([-33, -8, -1, 0, 9], dtype), np.array([-5, -1, 2, 6], dtype))
    assert_agrees(jit, divide, *columns, dtype=dtype)


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_comparisons_across_signedness_go_by_value(jit, bits):
    signed = np.array([-(2 ** (bits - 1)), -2, 0, 5], f"int{bits}")
    columns = pairs(signed, signed.view(f"uint{bits}"))
    assert_agrees(jit, lambda s, u: (s == u, s > u, u >= s, u > -1, s != u), *columns)


def test_a_uint64_never_becomes_a_float(jit):
    def mix(key):
        for k in range(1, 4):
            key = (key >> k) + (key % 1_000_000_007 >> 1) + k
        return key, key // 3 - 0, key | 1

    keys = np.array([2**64 - 1, 2**63 + 1, 2**53 + 1, 6], np.uint64)
    assert_agrees(jit, mix, keys, dtype=np.uint64)


def test_a_python_float_leaves_float32_alone(jit):
    def blend(x):
        return x * 0.7, 1e-10 + x, x / 3.0, x == 0.3

    x = np.array([0.3, -19.1, 1e5 + 0.1], np.float32)
    assert tabulate(jit, blend, x, dtype=np.float64) == [tuple(map(float, blend(v))) for v in x]


def test_a_loop_counter_is_a_variable_like_any_other(jit):
    def counters(n):
        visits = 0
        for j in range(3):
            j *= 10
            visits += j
        after = j
        for j in range(n):
            visits += j
        while j > 1:
            j //= 2
            visits += 100
        return after, j, visits

    assert_agrees(jit, counters, np.arange(-1, 9))


def test_targets_are_assigned_in_order_after_the_whole_right_side(jit):
    def permute(row):
        row[0], row[-1] = row[-1], row[0]
        k = 1
        row[k], k, row[k] = row[2], 2, k
        a, b = 1, row[0]
        for _ in range(3):
            a, b = b, a + b
        row[0] = a

    table = np.arange(20).reshape(5, 4)
    expected = table.copy()
    for row in expected:
        permute(row)
    jit(lambda table: permute(table[ptxjit.grid(1)]))[1, 5](table)
    assert_array_equal(table, expected)


def test_operands_run_once_and_only_when_needed(jit):
    def trace(n):
        seen = 0

        def look(digit, value):
            nonlocal seen
            seen = 10 * seen + digit
            return value

        inside = look(1, 0) < look(2, n) < look(3, 4)
        either = look(4, n % 2) and look(5, n % 3) or look(6, 9)
        return inside, either, seen

    assert_agrees(jit, trace, np.arange(-1, 7))


def test_quick_threads_wait_at_a_barrier_for_slow_ones(jit):
    def effort(t):
        return sum(9999 // d for d in range(1, 400 * (t % 9 == 4)) if d % 5)

    @jit
    def kernel(out):
        posted, t = ptxjit.shared.array(70, np.int64), ptxjit.threadIdx.x
        posted[t] = effort(t) + t
        ptxjit.syncthreads()
        out[t] = posted[(t + 33) % 70]

    out = np.zeros(70, np.int64)
    kernel[1, 70](out)
    assert_array_equal(out, np.roll([effort(t) + t for t in range(70)], -33))


def test_parts_of_shared_memory_do_not_overlap(jit):
    @jit
    def kernel(out):
        pool, fixed = ptxjit.shared.array(0, np.int32), ptxjit.shared.array(12, np.int32)
        t = ptxjit.threadIdx.x
        parts = pool[::2], pool[1::2], fixed
        for number, part in enumerate(parts):
            part[t] = 100 * number + t
        ptxjit.syncthreads()
        for number, part in enumerate(parts):
            out[number, t] = part[ptxjit.blockDim.x - 1 - t] + 1000 * len(part)

    for n in (12, 3):
        out = np.zeros((3, n), np.int64)
        kernel[1, n, 0, 8 * n](out)
        assert_array_equal(out, np.arange(n)[::-1] + [[1000 * n], [1000 * n + 100], [12_200]])


def test_an_atomic_counts_each_negative_index_from_its_own_end(jit):
    @jit
    def kernel(table):
        t = ptxjit.grid(1)
        ptxjit.atomic.add(table, (-1 - t % 2, t % 3 - 2), 1)
        ptxjit.atomic.max(table[0], -1, t)

    table = np.zeros((3, 4), np.int32)
    kernel[2, 6](table)
    assert table.tolist() == [[0, 0, 0, 11], [2, 0, 2, 2], [2, 0, 2, 2]]


def test_inputs_may_be_broadcast_or_read_only(jit):
    @jit
    def copy(source, out):
        out[ptxjit.grid(2)] = source[ptxjit.grid(2)]

    locked = np.arange(6.0).reshape(3, 2).T
    locked.flags.writeable = False
    for source in (locked, *(np.broadcast_to(v, (2, 3)) for v in (7.0, locked[0], locked[:, :1]))):
        for given in (source, ptxjit.to_device(source)):
            out = np.zeros((2, 3))
            copy[1, (2, 3)](given, out)
            assert_array_equal(out, source)


def test_outputs_that_interleave_keep_the_gaps(jit):
    @jit
    def kernel(forward, backward):
        i = ptxjit.grid(1)
        forward[i], backward[i] = forward[i] + 50, -i

    line = np.arange(12)
    kernel[1, 3](line[::4], line[10::-4])
    assert line.tolist() == [50, 1, -2, 3, 54, 5, -1, 7, 58, 9, 0, 11]


def test_arrays_with_no_elements_or_no_axes(jit):
    @jit
    def kernel(hollow, cell):
        cell[()] += 10 * hollow.shape[0] + hollow.size + sum(hollow.flat)

    hollow, cell = np.ones((3, 0)), np.array(0.5)
    kernel[1, 1](hollow, cell)
    on_device = ptxjit.to_device(hollow), ptxjit.to_device(cell)
    kernel[1, 1](*on_device)
    assert [each.copy_to_host().shape for each in on_device] == [(3, 0), ()]
    assert on_device[1].copy_to_host() == 60.5


def test_captures_that_are_equal_or_hash_alike_stay_apart():
    def adding(amount):
        return ptxjit.jit(lambda out: store(out, out[0] + amount))

    def store(out, value):
        out[0] = value

    for amount in (-1, -2, 1, 1.0, True, 0.0, 0, -1):
        out = np.array([2**60 + 1])
        adding(amount)[1, 1](out)
        assert out[0] == int(2**60 + 1 + amount)


@pytest.mark.parametrize("shape", [(1.5, 1), (1, -2), ((1, 2.5), 1), (1, 2048), (1, (16, 16, 8))])
def test_a_bad_launch_shape_runs_nothing(shape):
    @ptxjit.jit
    def kernel(out):
        out[0] = ptxjit.gridsize(1)

    out = np.zeros(1)
    with pytest.raises(ptxjit.PtxjitError):
        kernel[shape](out)
    assert out[0] == 0
    kernel[np.int16(3), (np.uint64(2),)](out)
    assert out[0] == 6

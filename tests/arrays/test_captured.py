"""Arrays that a kernel reads from its globals and its closure."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import assert_marked_error

import ptxjit as cuda

WEIGHTS = np.array([0.25, 0.5, 4.0], np.float32)
GRID = np.arange(12.0).reshape(3, 4)


def copier(table, place=lambda table: table):
    @cuda.jit
    def kernel(out):
        i = cuda.grid(1)
        out.flat[i] = place(table).flat[i]

    return kernel


def contents_seen_by(kernel, like):
    out = np.zeros(like.shape, like.dtype.newbyteorder("="))
    kernel[like.size, 1](out)
    return out


@pytest.mark.parametrize("place", [lambda table: table, cuda.const.array_like], ids=["", "const"])
@pytest.mark.parametrize(
    "table",
    [
        GRID.T,
        GRID[::-1, 1::2],
        GRID.astype(">i2"),
        GRID > 4,
        GRID.astype(np.complex64) * 1j,
        np.broadcast_to(WEIGHTS, (2, 3)),
        np.array([np.nan, -0.0, np.inf], np.float16),
        np.frombuffer(b'"\\\n\0};', np.uint8),
        np.arange(8200.0),  # Too large for constant memory, and for the text of the code.
    ],
    ids=lambda table: f"{table.dtype}{table.shape}",
)
def test_any_host_array_is_read_as_numpy_reads_it(table, place):
    seen = contents_seen_by(copier(table, place), table)
    assert seen.tobytes() == table.astype(seen.dtype).tobytes()


def test_kernels_from_one_factory_keep_their_own_tables():
    tables = [np.arange(4) + offset for offset in range(3)]
    for kernel, table in [(copier(table), table) for table in tables] * 2:
        assert_array_equal(contents_seen_by(kernel, table), table)


def test_rebinding_is_noticed_and_a_change_in_place_is_not():
    table = np.array([1, 2])

    @cuda.jit
    def kernel(out):
        out[:] = table

    assert contents_seen_by(kernel, table).tolist() == [1, 2]
    table[0] = 9
    assert contents_seen_by(kernel, table).tolist() == [1, 2]
    assert contents_seen_by(kernel, table.astype(float)).tolist() == [1, 2]
    table = np.array([3, 4])
    assert contents_seen_by(kernel, table).tolist() == [3, 4]


def test_constant_memory_is_used_until_it_is_full():
    first, second = np.arange(6000.0), np.arange(6000.0) * 2

    @cuda.jit
    def kernel(out, i):
        out[0] = cuda.const.array_like(first)[i] + cuda.const.array_like(second)[i] + WEIGHTS[2]

    out = np.zeros(1)
    kernel[1, 1](out, 5999)
    ptx = kernel.inspect_ptx()
    assert out[0] == 3 * 5999 + 4
    assert (ptx.count("ld.const"), ptx.count("ld.global")) == (1, 1)


def test_a_device_array_is_itself_and_is_kept_alive():
    def counting():
        counts = cuda.to_device(np.zeros(6, np.int64))[::2]

        @cuda.jit
        def kernel(out):
            counts[1] += 1
            out[:] = counts

        return kernel

    kernel, other, out = counting(), counting(), np.zeros(3, np.int64)
    for each in (kernel, other, kernel):
        each[1, 1](out)
        gc.collect()
        cuda.to_device(np.full(6, -1))
    assert out.tolist() == [0, 2, 0]


def test_a_captured_device_array_may_also_be_an_argument(eager):
    both = cuda.to_device(np.zeros(2, np.int64))

    @cuda.jit(cache=False, boundscheck=False)
    def kernel(a):
        a[0] = 1
        both[0] = 2
        a[1] = a[0]

    kernel[1, 1](both)
    assert both.copy_to_host().tolist() == [2, 2]


def writes(a):
    WEIGHTS[0] = 1  # error: a read-only constant


def writes_through_a_join(a):
    either = a if a[0] else WEIGHTS
    either[1:][0] = 1  # error: a read-only constant


def adds_atomically(a):
    cuda.atomic.add(WEIGHTS, 0, 1)  # error: a read-only constant


def constant_argument(a):
    cuda.const.array_like(a)  # error: known when compiling


@pytest.mark.parametrize(
    "kernel", [writes, writes_through_a_join, adds_atomically, constant_argument]
)
def test_refused_when_compiling(kernel):
    assert_marked_error(kernel, cuda.float32[::1], error=cuda.TypingError)

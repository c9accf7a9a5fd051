"""Grids, shared memory, barriers and atomics."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ptxjit
from ptxjit import blockDim, blockIdx, gridDim, threadIdx


@pytest.mark.parametrize("with_barrier", [False, True])
def test_every_thread_knows_its_place(with_barrier):
    @ptxjit.jit
    def locate(out):
        if with_barrier:
            ptxjit.syncthreads()
        x, y, z = ptxjit.grid(3)
        out[x, y, z, 0] = threadIdx.x + 10 * threadIdx.y + 100 * threadIdx.z
        out[x, y, z, 1] = blockIdx.x + 10 * blockIdx.y + 100 * blockIdx.z
        out[x, y, z, 2] = blockDim.y * 10 + gridDim.z + 100 * ptxjit.gridsize(3)[2]

    out = np.full((6, 6, 20, 3), -1)
    locate[(3, 2, 5), (2, 3, 4)](out)
    x, y, z = np.indices((6, 6, 20))
    assert_array_equal(out[..., 0], x % 2 + 10 * (y % 3) + 100 * (z % 4))
    assert_array_equal(out[..., 1], x // 2 + 10 * (y // 3) + 100 * (z // 4))
    assert (out[..., 2] == 2035).all()


def test_tree_sum_in_shared_memory():
    @ptxjit.jit
    def block_sums(x, out):
        partial = ptxjit.shared.array(256, np.int64)
        t = threadIdx.x
        partial[t] = x[ptxjit.grid(1)]
        step = blockDim.x // 2
        while step > 0:
            ptxjit.syncthreads()
            if t < step:
                partial[t] += partial[t + step]
            step //= 2
        if t == 0:
            out[blockIdx.x] = partial[0]

    x, out = np.random.default_rng(0).integers(-1000, 1000, 256 * 37), np.zeros(37, np.int64)
    block_sums[37, 256](x, out)
    assert_array_equal(out, x.reshape(37, 256).sum(axis=1))


def test_threads_that_return_early_do_not_hold_up_a_barrier():
    @ptxjit.jit
    def reverse(a):
        tile = ptxjit.shared.array(128, a.dtype)
        t = threadIdx.x
        if t >= a.size:
            return
        tile[t] = a[t]
        ptxjit.syncthreads()
        a[t] = tile[a.size - 1 - t]

    a = np.arange(45.0)
    reverse[1, 128](a)
    assert_array_equal(a, np.arange(45.0)[::-1])


def test_a_barrier_orders_global_memory_too():
    @ptxjit.jit
    def pass_along(a, out):
        t = threadIdx.x
        a[t] = t
        ptxjit.syncthreads()
        if t == 0:
            a[63] = -5
        ptxjit.syncthreads()
        out[t] = a[t]

    a, out = np.zeros((2, 64), np.int32)
    pass_along[1, 64](a, out)
    assert out.tolist() == [*range(63), -5]


def test_dynamic_shared_memory_goes_past_48_kb():
    @ptxjit.jit
    def fill(out):
        fixed = ptxjit.shared.array(3, np.int8)
        pool = ptxjit.shared.array(0, np.float64)
        fixed[2] = 7
        pool[0] = pool[-1] = 1.5
        out[0] = pool.size + pool[0] + pool[-1] + fixed[2]

    out = np.zeros(1)
    fill[1, 1, 0, 60000](out)
    assert out[0] == 7510


@pytest.mark.parametrize("dtype", [np.int32, np.uint64, np.float32, np.float64])
def test_atomic_add_gives_each_thread_its_own_old_value(dtype):
    @ptxjit.jit
    def count(counter, tickets):
        tickets[ptxjit.grid(1)] = ptxjit.atomic.add(counter, (0, -1), 1)

    counter, tickets = np.zeros((1, 2), dtype), np.zeros(64 * 200, np.int64)
    count[200, 64](counter, tickets)
    assert counter.tolist() == [[0, len(tickets)]]
    assert_array_equal(np.sort(tickets), np.arange(len(tickets)))

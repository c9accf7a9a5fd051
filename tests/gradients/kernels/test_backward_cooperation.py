import math
import operator

import numpy as np
import pytest

import ptxjit
from gradients.kernels.differences import check, stages
from ptxjit.passes.gradients import stack

FULL = 0xFFFFFFFF


def test_a_tree_in_shared_memory_from_which_threads_return_as_it_narrows():
    @ptxjit.jit(sanitize=True)
    def kernel(x, out):
        partial = ptxjit.shared.array(0, np.float64)
        t, half = ptxjit.threadIdx.x, len(partial) // 2
        partial[t] = x[ptxjit.grid(1)]
        while half:
            if t >= half:
                return
            ptxjit.syncthreads()
            partial[t] = math.sin(partial[t]) * partial[t + half] + 1
            half //= 2
        out[ptxjit.blockIdx.x] = partial[0]

    check(kernel[2, 64, 0, 64 * 8], 128, 2)


def test_a_tiled_product_is_gathered_or_else_needs_no_workspace():
    @ptxjit.jit(sanitize=True)
    def kernel(a, b, out, is_squared):
        left, right = ptxjit.shared.array((4, 4), np.float64), ptxjit.shared.array((4, 4), "f8")
        (j, i), x, y = ptxjit.grid(2), ptxjit.threadIdx.x, ptxjit.threadIdx.y
        total = 0.0
        for start in range(0, len(b), 4):
            if i < len(a) and start + x < len(b):
                left[y, x] = a[i, start + x]
            else:
                left[y, x] = 0
            right[y, x] = b[start + y, j] if start + y < len(b) else 0
            ptxjit.syncthreads()
            for k in range(4):
                total += left[y, k] * right[k, x]
            ptxjit.syncthreads()
        out[i, j] = total if is_squared is None else total * total

    def stages_with(is_squared):
        launch = kernel[(2, 2), (4, 4)]
        return stages(check(lambda *arrays: launch(*arrays, is_squared), (7, 10), (10, 8), (8, 8)))

    assert stages_with(None) == ["gather", "gather", "backward"]
    assert stages_with(True) == ["backward"]


def test_a_tile_that_keeps_some_elements_from_the_iteration_before():
    @ptxjit.jit
    def kernel(x, out):
        tile, t = ptxjit.shared.array(4, np.float64), ptxjit.threadIdx.x
        for start in range(0, len(x), 4):
            if start + t < len(x):
                tile[t] = x[start + t]
            ptxjit.syncthreads()
            out[t] += tile[t - 1] ** 2
            ptxjit.syncthreads()

    check(kernel[1, 4], 10, 4)


def test_tiles_that_keep_some_elements_from_an_earlier_run_of_their_loop():
    @ptxjit.jit
    def kernel(x, out):
        ring, tile = ptxjit.shared.array((2, 4), np.float64), ptxjit.shared.array(4, np.float64)
        t = ptxjit.threadIdx.x
        for step in range(len(x)):
            for row in range(x.shape[1]):
                ring[step % 2, t] = x[step, row, t]
                if t >= step:
                    tile[t] = x[step, row, t]
                ptxjit.syncthreads()
                if step:
                    out[t] += ring[1 - step % 2, t - 1] ** 2 + tile[t - 1] ** 3
                ptxjit.syncthreads()

    check(kernel[1, 4], (4, 2, 4), 4)


def test_every_kind_of_shuffle_in_a_block_whose_last_warp_is_short():
    @ptxjit.jit
    def kernel(x):
        t = ptxjit.threadIdx.x
        a = x[t] * ptxjit.shfl_up_sync(FULL, x[t], 3)
        a += ptxjit.shfl_down_sync(FULL, a, 2, width=8) ** 2
        a *= ptxjit.shfl_xor_sync(FULL, a, 5, width=4)
        a += math.sin(ptxjit.shfl_sync(FULL, a, 3, width=16))
        x[t] = a * ptxjit.shfl_sync(FULL, a, t * t % 7)

    check(kernel[1, 40], 40)


def test_lanes_that_leave_a_loop_of_shuffles_at_different_times():
    @ptxjit.jit
    def kernel(x, steps):
        t = ptxjit.threadIdx.x
        if t >= 56:
            return
        a, group = x[t], 0xFF << (t & 24)
        for _ in range(steps + t // 8):
            if ptxjit.ballot_sync(group, a > 0) == group:
                a *= 0.5
            if t & 4:
                a += ptxjit.shfl_xor_sync(group & 0xF0F0F0F0, a, 1)
            a = math.sin(a + 0.3 * ptxjit.shfl_xor_sync(group, a, 6))
        x[t] = a

    check(lambda x: kernel[1, 64](x, 1), 56)


def test_reductions_and_scans_of_tuples_across_a_block():
    @ptxjit.jit(sanitize=True)
    def kernel(x):
        i = ptxjit.grid(1)
        peak, at = ptxjit.block.reduce((x[i], i), lambda a, b: b if b[0] > a[0] else a)
        x[i] = ptxjit.block.scan(math.exp(x[i] - peak), operator.add) * (at + 1) / 100

    assert stages(check(kernel[2, 72], 144)) == ["backward"]


def test_atomic_sums_in_shared_memory_that_are_then_used():
    @ptxjit.jit(sanitize=True)
    def kernel(x, total):
        bins, t = ptxjit.shared.array(3, np.float64), ptxjit.threadIdx.x
        if t < 3:
            bins[t] = 0
        ptxjit.syncthreads()
        ptxjit.atomic.add(bins, t % 3, x[t] ** 2)
        if ptxjit.syncthreads_count(x[t] > 0) > 2:
            x[t] /= bins[t % 3]
        for _ in range(int(bins[0]) + t):
            x[t] = math.sin(x[t])
        ptxjit.atomic.sub(total, 0, x[t])

    check(kernel[1, 16], 16, 1)


def test_steps_between_grid_barriers():
    @ptxjit.jit
    def kernel(a, b, steps):
        i = ptxjit.grid(1)
        for _ in range(steps):
            b[i] = a[i - 1] * math.cos(a[i])
            ptxjit.cg.this_grid().sync()
            a, b = b, a

    check(lambda a, b: kernel[3, 4](a, b, 3), 12, 12)


def test_what_a_thread_stores_just_before_it_returns_is_seen_after_the_barrier():
    @ptxjit.jit(sanitize=True)
    def kernel(x, half):
        passed, t = ptxjit.shared.array(16, np.float64), ptxjit.threadIdx.x
        value = x[t]
        while t < half:
            ptxjit.syncthreads()
            value = math.sin(value) * passed[t + half] + 1
            half //= 2
        passed[t] = x[t] = value

    check(lambda x: kernel[1, 16](x, 8), 16)


def test_shadows_of_shared_arrays_that_are_too_large_to_declare():
    @ptxjit.jit
    def kernel(x):
        large, small = ptxjit.shared.array(5000, np.float64), ptxjit.shared.array(0, np.float64)
        t = ptxjit.threadIdx.x
        large[-1 - t], small[t] = x[t], x[t] + len(small)
        ptxjit.syncthreads()
        x[t] = large[-3 + t] * small[t - 1]

    check(kernel[1, 3, 0, 24], 3)


def test_a_loop_whose_threads_read_what_others_wrote_an_iteration_before():
    @ptxjit.jit
    def kernel(x, steps):
        rows, t = ptxjit.shared.array(32, np.float64), ptxjit.threadIdx.x
        rows[t] = x[t]
        for k in range(1, steps):
            ptxjit.syncthreads()
            rows[8 * k + t] = 0.5 * rows[8 * k + t - 7] if t < 7 else 0
        x[t] = rows[24 + t]

    check(lambda x: kernel[1, 8](x, 4), 8)


def test_a_loop_that_looks_like_a_wait_is_no_barrier_for_the_shuffle_after_it():
    @ptxjit.jit
    def kernel(x, counts):
        t = ptxjit.threadIdx.x
        value = x[t]
        ptxjit.syncthreads()
        for _ in range(counts[t]):
            for _ in range(counts[t] + 2, 0, -2):
                if x[t] > 0.3:
                    break
        x[t] += value * ptxjit.shfl_down_sync(FULL, value, 1)

    counts = ptxjit.to_device(np.arange(32) % 5)
    check(lambda x: kernel[1, 32](x, counts), 32)


def test_lanes_that_meet_in_different_iterations_are_refused():
    @ptxjit.jit
    def kernel(x, steps):
        t = ptxjit.threadIdx.x
        for k in range(steps):
            if (k + t) % 2:
                x[t] += ptxjit.shfl_xor_sync(FULL, x[t], 1)

    x = ptxjit.to_device(np.ones(32))
    with ptxjit.Tape() as tape:
        kernel[1, 32](x, 2)
    with pytest.raises(ptxjit.KernelError, match="different iterations"):
        tape.gradient(x, x).copy_to_host()


@pytest.mark.gpu
@pytest.mark.timeout(60)
def test_the_largest_cooperative_grid_also_fits_backward():
    @ptxjit.jit
    def kernel(a, b):
        i = ptxjit.grid(1)
        b[i] = math.tanh(a[i - 1] * a[i])
        ptxjit.cg.this_grid().sync()
        a[i] = b[i - 1] / (2 + b[i])

    kernel[1, 256](ptxjit.zeros(256), ptxjit.zeros(256))
    blocks = kernel.max_cooperative_grid_blocks(256)
    check(kernel[blocks, 256], 256 * blocks, 256 * blocks)


def test_a_loop_that_outgrows_its_measured_stack_fails(monkeypatch):
    @ptxjit.jit
    def kernel(x, steps):
        ptxjit.atomic.add(steps, 0, 9.0)
        for _ in range(int(steps[0])):
            x[0] = math.sin(x[0])

    monkeypatch.setattr(stack, "_SIZE_BITS", 2)  # As if the first run had counted three iterations.
    x = ptxjit.ones(1)
    with ptxjit.Tape() as tape:
        kernel[1, 1](x, ptxjit.zeros(1))
    with pytest.raises(ptxjit.KernelError, match="order of atomic operations"):
        tape.gradient(x, x).copy_to_host()


def test_both_bounds_in_one_array():
    @ptxjit.jit
    def widen(x, bounds):
        value = 3 * x[ptxjit.grid(1)]
        ptxjit.atomic.min(bounds, 0, value)
        ptxjit.atomic.max(bounds, 1, value)

    check(widen[2, 4], 8, 2)

"""Kernels with barriers keep their bits when blocks are forwarded, folded, merged or padded."""

import numpy as np
import pytest

import ptxjit
from ptxjit import atomic, blockDim, blockIdx, grid, shared, syncthreads, threadIdx
from ptxjit.passes.memory.banks import REWRITE as PAD
from ptxjit.passes.threads.blocks import forwarding
from ptxjit.passes.threads.blocks.folding import REWRITE as FOLD
from ptxjit.passes.threads.blocks.forwarding import REWRITE as FORWARD
from ptxjit.passes.threads.blocks.merging import REWRITE as MERGE
from ptxjit.passes.threads.rows.costs import Model

pytestmark = pytest.mark.usefixtures("eager")
random = np.random.default_rng(0)
BLOCKS = 70  # Not a whole number of hardware blocks.


def agrees(function, shape, *args):
    """Checks it against `specialize=False`. Returns the rewrites, and the reasons for none."""
    results = []
    for specialize in False, True:
        kernel = ptxjit.jit(function, specialize=specialize, boundscheck=False, cache=False)
        copies = {id(arg): arg.copy() for arg in args if isinstance(arg, np.ndarray)}
        kernel[shape](*(copies.get(id(arg), arg) for arg in args))
        results.append([np.where(a == a, a, np.nan).tobytes() for a in copies.values()])
    assert results[0] == results[1]
    return outcome(kernel.dispatcher.latest.variant.compiled.function)


def outcome(function):
    own = [each for each in function.remarks if each.rewrite in (FORWARD, FOLD, MERGE, PAD)]
    return [each.rewrite if each.applied else each.text for each in own]


def real(*shape, dtype=np.float32):
    return random.normal(size=shape).astype(dtype)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@ptxjit.jit(device=True)
def tree(s, value):
    t = threadIdx.x
    s[t] = value
    syncthreads()
    half = int(blockDim.x / 2)
    while half != 0:
        if t < half:
            s[t] += s[t + half]
        syncthreads()
        half = int(half / 2)
    return s[0]


def block_sums(x, out):
    total = tree(shared.array(0, x.dtype), x[grid(1)] if grid(1) < x.size else x.dtype.type(0))
    if threadIdx.x == 0:
        out[blockIdx.x] = total


@pytest.mark.parametrize("threads, dtype", [(64, np.float64), (256, np.float32)])
def test_a_tree_keeps_its_order(threads, dtype):
    x, shape = real(BLOCKS * threads - 5, dtype=dtype), (BLOCKS, threads, 0, 8 * threads)
    assert agrees(block_sums, shape, x, zeros(BLOCKS, dtype=dtype)) == [FOLD]


def test_a_tree_is_folded_when_sizes_are_only_known_at_run_time():
    kernel = ptxjit.jit(block_sums, boundscheck=False, cache=False)
    for blocks in 70, 81, 93, 99:
        x, out = random.integers(-99, 99, blocks * 128 - 3), zeros(blocks, dtype=np.int64)
        kernel[blocks, 128, 0, 1024](x, out)
        assert (out == np.add.reduceat(x, np.arange(0, x.size, 128))).all()
    function = kernel.dispatcher.latest.variant.compiled.function
    assert function.facts.blocks[0] < function.facts.blocks[1]
    assert outcome(function) == [FOLD]


def test_an_arg_max_keeps_its_ties_and_nans():
    def kernel(x, best, where):
        values, places, t = shared.array(96, np.float32), shared.array(96, np.int64), threadIdx.x
        values[t], places[t] = x[grid(1)], grid(1)
        for step in range(7):
            syncthreads()
            other = t + 2**step
            if t % 2 ** (step + 1) == 0 and other < 96 and values[other] > values[t]:
                values[t], places[t] = values[other], places[other]
        if t == 0:
            best[blockIdx.x], where[blockIdx.x] = values[0], places[0]

    x = random.choice(np.float32([np.nan, -0.0, 0.0, -1, -np.inf]), BLOCKS * 96)
    assert agrees(kernel, (BLOCKS, 96), x, zeros(BLOCKS), zeros(BLOCKS, dtype=np.int64)) == [FOLD]


def test_a_scan_whose_threads_store_to_one_anothers_elements():
    def kernel(x, out):
        s, t, first = shared.array(128, np.float32), threadIdx.x, 128 * blockIdx.x
        s[2 * t], s[2 * t + 1] = x[first + 2 * t], x[first + 2 * t + 1]
        gap = 1
        while gap < 128:
            syncthreads()
            if (at := 2 * gap * (t + 1) - 1) < 128:
                s[at] += s[at - gap]
            gap *= 2
        if t == 0:
            s[127] = 0
        while gap > 1:
            gap //= 2
            syncthreads()
            if (at := 2 * gap * (t + 1) - 1) < 128:
                s[at - gap], s[at] = s[at], s[at] + s[at - gap]
        syncthreads()
        out[first + 2 * t], out[first + 2 * t + 1] = s[2 * t], s[2 * t + 1]

    assert agrees(kernel, (BLOCKS, 64), real(BLOCKS * 128), zeros(BLOCKS * 128)) == [FOLD]


def test_shuffles_and_an_atomic_for_each_block():
    def kernel(x, total):
        s, value = shared.array(4, np.int32), x[grid(1)]
        for delta in 16, 8, 4, 2, 1:
            value += ptxjit.shfl_down_sync(0xFFFFFFFF, value, delta)
        if grid(1) % 32 == 0:
            s[threadIdx.x // 32] = value
        syncthreads()
        if threadIdx.x == 0:
            atomic.add(total, 0, s[0] + s[1] + s[2] + s[3])

    x = random.integers(-99, 99, BLOCKS * 128).astype(np.int32)
    assert agrees(kernel, (BLOCKS, 128), x, np.int32([7])) == [FOLD]


@pytest.mark.parametrize("update, first", [(atomic.add, -0.0), (atomic.max, np.nan)])
def test_atomics_on_one_shared_element_are_merged_in_registers(update, first):
    def kernel(x, out):
        s = shared.array(2, np.float32)
        if threadIdx.x < 2:
            s[threadIdx.x] = first if blockIdx.x % 2 else 1
        syncthreads()
        if not x[grid(1)] > 50:
            update(s, 1, x[grid(1)])
        syncthreads()
        if threadIdx.x < 2:
            out[blockIdx.x, threadIdx.x] = s[threadIdx.x]

    x = random.integers(-99, 99, BLOCKS * 64).astype(np.float32)
    x[64:128], x[130], x[192:256] = 99, np.nan, 1e-42
    assert agrees(kernel, (BLOCKS, 64), x, zeros(BLOCKS, 2)) == [FOLD]


def test_a_tree_whose_idle_threads_return():
    def kernel(x, out):
        s, t, half = shared.array(64, np.float32), threadIdx.x, 32
        s[t] = x[grid(1)]
        while half:
            syncthreads()
            if t >= half:
                return
            s[t] -= s[t + half]
            half //= 2
        out[blockIdx.x] = s[0]

    assert agrees(kernel, (BLOCKS, 64), real(BLOCKS * 64), zeros(BLOCKS)) == [FOLD]


def test_shared_memory_is_carried_round_loops_of_any_length():
    def kernel(x, lengths, out):
        s, t, row = shared.array(64, np.float32), threadIdx.x, blockIdx.x
        s[t] = 0
        for j in range(t, min(lengths[row], 200), 64):
            s[t] += x[row, j]
        for _ in range(lengths[row] % 3):
            syncthreads()
            left = s[(t - 1) % 64]
            syncthreads()
            s[t] -= left
        out[row, t] = s[t]

    args = real(BLOCKS, 200), random.integers(0, 200, BLOCKS, np.int32), zeros(BLOCKS, 64)
    assert agrees(kernel, (BLOCKS, 64), *args) == [FOLD]


def test_flags_that_guard_a_loop_keep_their_values_after_it():
    def kernel(x, out, is_wanted):
        s, t, row = shared.array(64, np.float32), threadIdx.x, x[blockIdx.x]
        s[t], has_peak = 0, False
        for j in range(t, row.size, 64):
            has_peak |= row[j] > 1
            row[j] /= 2
        if is_wanted and has_peak:
            for j in range(t, row.size, 64):
                s[t] += row[j]
        syncthreads()
        if is_wanted and has_peak:
            out[grid(1)] = s[63 - t]

    assert agrees(kernel, (330, 64), real(330, 200), zeros(330 * 64), True) == [FOLD]


def test_shuffles_in_two_arms_of_a_branch_still_meet():
    def kernel(x, out):
        i = grid(1)
        if threadIdx.x % 2:
            out[i] = ptxjit.shfl_xor_sync(0xFFFFFFFF, x[i], 1)
        else:
            out[i] = 2 * ptxjit.shfl_xor_sync(0xFFFFFFFF, -x[i], 1)

    assert agrees(kernel, (BLOCKS, 64), real(BLOCKS * 64), zeros(BLOCKS * 64)) == []


def test_a_barrier_still_orders_global_memory_after_some_threads_return():
    def kernel(x):
        i = grid(1)
        if threadIdx.x >= 48:
            return
        mine = x[i] + 1
        syncthreads()
        x[i ^ 15] = mine

    assert agrees(kernel, (BLOCKS, 64), real(BLOCKS * 64)) == [FOLD]


def test_what_a_thread_stores_as_it_returns_is_seen_after_the_barrier():
    def kernel(x, out):
        s, t = shared.array(64, np.float32), threadIdx.x
        if t < 32:
            syncthreads()
            out[grid(1)] = s[t + 32]
        else:
            s[t] = x[grid(1)]

    [reason] = agrees(kernel, (BLOCKS, 64), real(BLOCKS * 64), zeros(BLOCKS * 64))
    assert "only some of a block's threads" in reason


def test_threads_that_skip_the_barrier_of_a_loop_finish_it_first():
    def kernel(x, out):
        s, t = shared.array(64, np.float32), threadIdx.x
        for k in range(out.shape[0]):
            s[t] = x[grid(1)] + k
            if t < 32:
                syncthreads()
                out[k, grid(1)] = s[t + 32]

    [reason] = agrees(kernel, (330, 64), real(330 * 64), zeros(40, 330 * 64))
    assert "only some of a block's threads" in reason


def test_a_store_that_data_assign_to_a_thread_is_not_folded():
    def kernel(x, out):
        s = shared.array(1, np.int64)
        if x[grid(1)] == 0:
            s[0] = threadIdx.x
        syncthreads()
        out[grid(1)] = s[0]

    x = random.permuted(np.tile(np.arange(64), (BLOCKS, 1)), axis=1).ravel()
    [reason] = agrees(kernel, (BLOCKS, 64), x, zeros(x.size, dtype=np.int64))
    assert "data decide which thread" in reason


def test_an_index_from_data_keeps_its_shared_memory():
    def kernel(x, order, out):
        s = shared.array(256, np.float32)
        s[threadIdx.x] = x[grid(1)]
        syncthreads()
        if grid(1) < out.size:
            out[grid(1)] = s[order[grid(1)]]

    n = BLOCKS * 256
    args = real(n), random.integers(0, 256, n), zeros(n - 3)
    assert agrees(kernel, (BLOCKS, 256), *args) == [MERGE]


def test_a_loop_with_a_break_is_explained():
    def kernel(x, out):
        s, t = shared.array(64, np.float32), threadIdx.x
        s[t] = x[grid(1)]
        syncthreads()
        for k in range(64):
            if s[k] > s[t]:
                break
            out[grid(1)] = k

    remarks = agrees(kernel, (BLOCKS, 64), real(BLOCKS * 64), zeros(BLOCKS * 64))
    assert "the loop can be left early" in remarks


@pytest.mark.parametrize("rows, columns", [(128, 160), (131, 150)])
def test_a_transposing_tile_is_merged_and_padded(rows, columns):
    def kernel(a, out):
        tile, x, y = shared.array((32, 32), np.float32), threadIdx.x, threadIdx.y
        left, top = 32 * blockIdx.x, 32 * blockIdx.y
        if top + y < a.shape[0] and left + x < a.shape[1]:
            tile[y, x] = a[top + y, left + x]
        syncthreads()
        if left + y < out.shape[0] and top + x < out.shape[1]:
            out[left + y, top + x] = tile[x, y]

    args = real(rows, columns), zeros(columns, rows)
    assert agrees(kernel, ((5, 5), (32, 32)), *args) == [MERGE, PAD]


def test_an_array_that_is_also_read_as_another_type_is_not_padded():
    def kernel(a):
        tile, x, y = shared.array((32, 32), np.float32), threadIdx.x, threadIdx.y
        tile[x, y] = a[y, x]
        syncthreads()
        a[y, x] = tile.view(np.uint8)[y, 4 * x + 3]

    assert PAD not in agrees(kernel, (1, (32, 32)), real(32, 32))


def test_rows_of_narrow_numbers_are_shared_out_to_fewer_threads():
    def kernel(x, out):
        total = np.float32(0)
        for j in range(threadIdx.x, x.shape[1], blockDim.x):
            total += np.float32(x[blockIdx.x, j])
            out[blockIdx.x, j] = total

    args = real(BLOCKS, 1000, dtype=np.float16), zeros(BLOCKS, 1000, dtype=np.float16)
    assert agrees(kernel, (BLOCKS, 128), *args) == [MERGE]


def product(fills):
    def kernel(a, b, out):
        left, right = shared.array((8, 8), np.float32), shared.array((8, 8), np.float32)
        (i, j), u, v = grid(2), threadIdx.x, threadIdx.y
        if i >= out.shape[0] and j >= out.shape[1]:
            return
        total = 0.0
        for start in range(0, a.shape[1], 8):
            if fills:
                left[u, v] = right[u, v] = 0
            if i < a.shape[0] and start + v < a.shape[1]:
                left[u, v] = a[i, start + v]
            if j < b.shape[1] and start + u < b.shape[0]:
                right[u, v] = b[start + u, j]
            syncthreads()
            for k in range(8):
                total += left[u, k] * right[k, v]
            syncthreads()
        if i < out.shape[0] and j < out.shape[1]:
            out[i, j] = total

    return kernel


def test_a_tiled_product_is_forwarded_with_its_padding():
    a, b = real(64, 21), real(21, 61)
    a[0], b[:, 0] = -0.0, 1
    assert FORWARD in agrees(product(fills=True), ((8, 8), (8, 8)), a, b, zeros(64, 61))


def test_a_tile_that_keeps_elements_of_the_iteration_before_is_not_forwarded():
    args = real(64, 21), real(21, 64), zeros(64, 64)
    reason, *others = agrees(product(fills=False), ((8, 8), (8, 8)), *args)
    assert "left from an earlier iteration" in reason and FORWARD not in others


def test_a_vector_in_tiles_is_forwarded_as_one_loop():
    def kernel(a, x, out):
        s, total = shared.array(32, np.float32), 0.0
        for start in range(0, x.size, 32):
            s[threadIdx.x] = x[start + threadIdx.x] if start + threadIdx.x < x.size else 0
            syncthreads()
            for k in range(32):
                if start + k < x.size:
                    total += a[grid(1), start + k] * s[k]
            syncthreads()
        out[grid(1)] = total

    assert FORWARD in agrees(kernel, (4, 32), real(128, 500), real(500), zeros(128))


def test_an_index_within_a_tile_may_be_too_narrow_for_the_joined_loop():
    def kernel(a, x, out):
        s, total = shared.array(64, np.float32), 0.0
        for start in range(0, x.size, 64):
            s[threadIdx.x] = x[start + threadIdx.x]
            syncthreads()
            for k in range(64):
                total += a[grid(1), start + np.int8(k)] * s[k]
            syncthreads()
        out[grid(1)] = total

    assert FORWARD in agrees(kernel, (2, 64), real(128, 512), real(512), zeros(128))


def test_loads_that_only_feed_a_variable_of_a_loop_stay_in_their_place(monkeypatch):
    def kernel(x, out):
        s, i = shared.array(64, np.float32), grid(1)
        s[threadIdx.x] = x[i]
        syncthreads()
        previous, out[i, 0] = out[i, 0], 7
        for k in range(1, out.shape[1]):
            previous, out[i, k] = out[i, k], previous + s[63 - threadIdx.x]

    monkeypatch.setattr(forwarding, "_FEWEST_REPLICAS", 1)
    assert FORWARD in agrees(kernel, (2, 64), real(128), real(128, 50))


def test_a_halo_is_forwarded():
    def kernel(x, out):
        s = shared.array(66, np.float32)
        for at in range(threadIdx.x, 66, 64):
            s[at] = x[(64 * blockIdx.x + at - 1) % x.size]
        syncthreads()
        out[grid(1)] = s[threadIdx.x] - s[threadIdx.x + 2]

    assert FORWARD in agrees(kernel, (BLOCKS, 64), real(BLOCKS * 64), zeros(BLOCKS * 64))


def test_a_copy_of_an_argument_that_overlaps_the_output_is_not_forwarded():
    def kernel(x, out):
        s = shared.array(64, np.float32)
        s[threadIdx.x] = x[grid(1)]
        syncthreads()
        out[grid(1)] = s[63 - threadIdx.x]

    x = real(BLOCKS * 64)
    assert agrees(kernel, (BLOCKS, 64), x, x) == [FOLD]


def summed_by_one_thread(x, out):
    s = shared.array(64, np.float32)
    s[threadIdx.x] = np.exp(x[grid(1)]) if grid(1) < x.size else 0
    syncthreads()
    if threadIdx.x == 0:
        total = 0.0
        for k in range(64):
            total += s[k]
        atomic.add(out, blockIdx.x, total)


def test_a_block_that_one_thread_sums_becomes_a_row(monkeypatch):
    monkeypatch.setattr(Model, "plain_time", lambda model: np.inf)
    args = real(BLOCKS * 64 - 5), zeros(BLOCKS)
    assert FORWARD in agrees(summed_by_one_thread, (BLOCKS, 64), *args)


def test_one_thread_is_never_left_to_make_the_loads_of_its_block(monkeypatch):
    monkeypatch.setattr(Model, "plain_time", lambda model: 0)
    args = real(BLOCKS * 64 - 5), zeros(BLOCKS)
    assert FORWARD not in agrees(summed_by_one_thread, (BLOCKS, 64), *args)


def test_a_sum_into_the_first_element_of_shared_memory_becomes_a_row(monkeypatch):
    def kernel(x, out, first):
        s = shared.array(64, np.float32)
        s[threadIdx.x] = x[grid(1)]
        syncthreads()
        if threadIdx.x == 0:
            for k in range(first, 64):
                s[0] += s[k]
            out[blockIdx.x] = s[0]

    monkeypatch.setattr(Model, "plain_time", lambda model: np.inf)
    args = real(BLOCKS * 64), zeros(BLOCKS)
    assert FORWARD in agrees(kernel, (BLOCKS, 64), *args, 1)
    assert FORWARD not in agrees(kernel, (BLOCKS, 64), *args, 0)  # It then reads its own sum.

"""Combined atomics give what the kernel's own would, and those that can be observed are left."""

import ml_dtypes
import numpy as np
import pytest

import ptxjit
from ptxjit import atomic, blockIdx, grid, gridsize, threadIdx
from ptxjit.ir import ops
from ptxjit.passes.threads.blocks import merging
from ptxjit.passes.threads.combining.combine import REWRITE
from ptxjit.types import Space

pytestmark = pytest.mark.usefixtures("eager")
N = 20_011  # Whole tiles, and a remainder.
random = np.random.default_rng(0)


def launch(function, *args, shape=(-(-N // 128), 128), **options):
    """Runs it on NumPy arrays, and returns the remarks, each after "+" or "-"."""
    kernel = ptxjit.jit(function, boundscheck=False, cache=False, **options)
    kernel[shape](*args)
    return remarks_of(kernel)


def remarks_of(kernel):
    remarks = kernel.dispatcher.latest.variant.compiled.function.remarks
    return " ".join(
        ("+" if each.applied else "-") + each.text for each in remarks if each.rewrite == REWRITE
    )


def agrees(function, *args, **keywords):
    """Like `launch`, and checks every array's bits against `specialize=False`."""
    plain = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
    launch(function, *plain, specialize=False, **keywords)
    remarks = launch(function, *args, **keywords)
    for actual, expected in zip(args, plain, strict=True):
        assert np.asarray(actual).tobytes() == np.asarray(expected).tobytes(), (actual, expected)
    return remarks


def whole(*shape, below=8, dtype=np.float32):
    return random.integers(0, below, shape).astype(dtype)


def updating(operation):
    def kernel(keys, x, cell, table):
        i = grid(1)
        if i < x.size:
            operation(cell, 0, x[i])
            operation(table, keys[i], x[i])

    return kernel


@pytest.mark.parametrize(
    "operation, dtype",
    [
        (atomic.add, np.int8),
        (atomic.sub, np.uint64),
        (atomic.min, np.uint16),
        (atomic.max, np.int64),
        (atomic.and_, np.int16),
        (atomic.xor, np.uint32),
    ],
)
def test_integers_wrap_and_compare_at_their_own_type(operation, dtype):
    limits = np.iinfo(dtype)
    x, cell, table = (random.integers(limits.min, limits.max, n, dtype) for n in (N, 1, 37))
    remarks = agrees(updating(operation), whole(N, below=30, dtype=np.int32), x, cell, table)
    assert "in registers" in remarks and "37 elements in shared memory" in remarks


def test_wide_sums_carry_out_of_their_32_bits():
    x = random.integers(-(2**31), 2**31, N, np.int32)
    keys, table = (x > 0).astype(np.uint8), np.full(2, 2**40)
    assert "shared memory" in agrees(updating(atomic.add), keys, x, np.zeros(1, np.int64), table)


@pytest.mark.parametrize("operation", [atomic.max, atomic.nanmax, atomic.nanmin])
def test_extremes_with_nan_and_infinities(operation):
    starts = [np.nan, -np.inf, np.inf, 0.5]
    inputs = [[np.nan], [-np.inf], [np.inf], [np.nan, 1, -1], [np.nan, -np.inf]]
    keys = np.arange(N) % 20
    x = np.array([random.choice(inputs[key % 5]) for key in keys], np.float32)
    table = np.repeat(np.float32([*starts, np.nan]), 5)  # No thread touches the last five.
    assert "+" in agrees(updating(operation), keys, x, np.float32([np.nan]), table)


def test_zeros_keep_their_signs_and_subnormals_add_nothing():
    keys = np.arange(N) % 3
    x = np.float32([-0.0, 0.0, 1e-39])[keys]
    cell, table = np.float32([-0.0]), np.float32([-0.0, -0.0, 0.0, -0.0, 1e-39])
    assert "+" in agrees(updating(atomic.add), keys, x, cell, table)
    assert np.signbit(table).tolist() == [True, False, False, True, False] and table[4] > 0


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_sums(dtype):
    x = (np.arange(N) % 101 == 0).astype(dtype)
    keys, sums = whole(N, dtype=np.int32), (np.zeros(1, dtype), np.zeros(8, dtype))
    assert "+" in agrees(updating(atomic.add), keys, x, *sums)


def test_no_atomic_is_sent_where_no_thread_sent_one():
    def kernel(x, out, at):
        if x[grid(1)] < 0:
            atomic.add(out, at, 1)

    assert "+" in agrees(kernel, whole(2048), np.zeros(1), 2**40, shape=(16, 128))


def test_elements_and_columns_with_operations_of_their_own():
    def kernel(keys, x, overall, groups):
        i = grid(1)
        if i >= len(x):
            return
        atomic.min(overall, 0, x[i])
        atomic.add(overall, 1, x[i])
        atomic.max(groups, (keys[i], 0), x[i])
        atomic.add(groups, (keys[i], 1), 1)

    outputs = np.full(2, 3.0), np.zeros((8, 2))
    assert agrees(kernel, whole(N, dtype=np.int8), whole(N), *outputs).count("+") == 4


def test_keys_from_a_captured_table_and_bins_in_records():
    groups = np.arange(8) // 3

    def kernel(keys, out):
        i = grid(1)
        if i < keys.size:
            atomic.add(out["count"], groups[keys[i]], 1)
            atomic.max(out["last"], groups[keys[i]], i)

    out = np.zeros(3, [("count", np.int64), ("last", np.float64)])
    assert agrees(kernel, whole(N, dtype=np.int32), out).count("in shared memory") == 2


def histogram(keys, counts):
    for i in range(grid(1), keys.size, gridsize(1)):
        atomic.add(counts, keys[i], 1)


def test_later_launches_may_have_other_sizes_than_the_variant_expects():
    kernel = ptxjit.jit(histogram, boundscheck=False, cache=False)
    for n, bins in (5000, 10), (6000, 11), (7000, 12), (9001, 300), (3, 2), (4000, 70_000):
        keys, counts = random.integers(-bins, bins, n), np.zeros(bins, np.int32)
        kernel[4, 64](keys, counts)
        assert (counts == np.bincount(keys % bins, minlength=bins)).all()
        assert "+" in remarks_of(kernel) or n == 3


def test_images_of_any_size():
    @ptxjit.jit(boundscheck=False, cache=False)
    def kernel(image, by_row, by_column):
        x, y = grid(2)
        if y < image.shape[0] and x < image.shape[1]:
            atomic.add(by_row, y, image[y, x])
            atomic.max(by_column, x % 7, image[y, x] + y)

    for height, width in (200, 100), (210, 104), (300, 108), (9000, 4), (11, 2500), (399, 77):
        image, rows, columns = whole(height, width), np.zeros(height), np.zeros(7, np.int32)
        kernel[(-(-width // 8), -(-height // 8)), (8, 8)](image, rows, columns)
        most = (image + np.arange(height)[:, None]).max(axis=0)
        assert (rows == image.sum(axis=1)).all() and "+" in remarks_of(kernel)
        assert columns.tolist() == [most[at::7].max(initial=0) for at in range(7)]


@pytest.mark.parametrize("view", [np.s_[1:9], np.s_[::2], np.s_[::-2]])
def test_a_table_that_is_a_view(view):
    keys, memory = whole(N, dtype=np.int32), ptxjit.to_device(np.zeros(16, np.float32))
    launch(histogram, ptxjit.to_device(keys)[1:], memory[view], shape=(3, 96))
    expected = np.zeros(16)
    expected[view] = np.bincount(keys[1:])
    assert (memory.copy_to_host() == expected).all()


@pytest.mark.parametrize("shape", [(500, 64), (601, 37)])
def test_row_sums_merge_within_warps(shape):
    def kernel(a, sums):
        i, j = grid(2)
        if i < a.shape[0] and j < a.shape[1] and a[i, j] > 2:
            atomic.add(sums, i, a[i, j])

    args = whole(*shape), whole(shape[0])
    assert "+neighbouring" in agrees(kernel, *args, shape=((40, 4), (16, 16)))


@pytest.mark.parametrize("threads", [64, 48])
def test_a_block_for_each_row(threads):
    def kernel(a, sums):
        if threadIdx.x < a.shape[1]:
            atomic.add(sums, blockIdx.x, a[blockIdx.x, threadIdx.x])

    assert "+neighbouring" in agrees(kernel, whole(400, 45), whole(400), shape=(400, threads))


def test_loops_of_any_length_in_blocks_of_any_shape():
    def kernel(longest, lengths):
        x, y = grid(2)
        value, steps = 1 + x + 50 * y + ptxjit.gridDim.y, 0
        while value != 1:
            value, steps = 3 * value + 1 if value % 2 else value // 2, steps + 1
            if value > 5000:
                return
        atomic.max(longest, 0, steps + threadIdx.y)
        atomic.add(lengths, steps % 10, blockIdx.y)

    args = np.zeros(1, np.int32), np.zeros(10, np.int64)
    assert agrees(kernel, *args, shape=((10, 31), (5, 7))).count("+") == 2


def test_warps_that_count_by_themselves():
    def kernel(x, out, n):
        if grid(1) >= n:
            return
        votes = ptxjit.ballot_sync(0xFFFFFFFF, x[grid(1)] > 2)
        if ptxjit.laneid == 0:
            atomic.add(out, 0, ptxjit.popc(votes))

    x = whole(8192)
    assert "in registers" in agrees(kernel, x, whole(1), 8192, shape=(256, 32))
    assert "-some threads may not come" in agrees(kernel, x, whole(1), 4096, shape=(128, 64))


def test_slots_of_two_counters():
    def kernel(x, counts, low, high):
        i = grid(1)
        if i < x.size:
            if x[i] < 3000:
                low[atomic.add(counts, 0, 1)] = x[i]
            else:
                high[atomic.sub(counts, 1, 1) - 1] = x[i]

    x, counts = random.permutation(N).astype(np.int32), np.int32([0, N])
    low, high = np.zeros(3000, np.int32), np.zeros(N, np.int32)
    assert "+each block claims" in launch(kernel, x, counts, low, high)
    assert counts.tolist() == [3000, 3000]
    assert (np.sort(np.r_[low, high[3000:]]) == np.arange(N)).all()


def test_claims_of_any_size_tile_the_range():
    def kernel(sizes, count, starts):
        i = grid(1)
        if i < sizes.size:
            starts[i] = atomic.add(count, 0, sizes[i])

    sizes, count, starts = whole(N, below=4, dtype=np.int64), np.array([2**33]), np.zeros(N, int)
    sizes[:9000] = 0  # These must still be told a value that the counter had.
    assert "+each block claims" in launch(kernel, sizes, count, starts)
    order = np.lexsort((sizes, starts))
    assert (np.r_[starts[order], count] == 2**33 + np.r_[0, sizes[order].cumsum()]).all()


def test_a_threads_own_claims_keep_their_order():
    def kernel(x, count, kept):
        for i in range(grid(1), x.size, gridsize(1)):
            if x[i] > 3:
                kept[atomic.add(count, 0, 1)] = i

    x, count, kept = whole(N), np.zeros(1, np.int32), np.zeros(N, np.int32)
    assert "+each block claims" in launch(kernel, x, count, kept, shape=(7, 50))
    kept, [expected] = kept[: count[0]], np.nonzero(x > 3)
    by_thread = [each[np.argsort(each % 350, kind="stable")] for each in (kept, expected)]
    assert np.array_equal(*by_thread)


def reads_it(x, out):
    atomic.add(out, grid(1) % 2048, 1)
    x[grid(1)] = out[grid(1)]


def mixes_operations(x, out):
    atomic.add(out, grid(1), 1)
    atomic.max(out, grid(1), x[grid(1)])


def counts_the_last(x, out):
    atomic.add(out, 0, x[grid(1)])
    ptxjit.threadfence()
    if atomic.add(out, 1, 1) == gridsize(1) - 1:
        out[2] = atomic.load(out, 0)


def may_raise(x, out):
    if x[grid(1)] < 0:
        raise ValueError
    atomic.add(out, x[grid(1)], 1)


def spins(x, out):
    atomic.add(out, 0, 1)
    while grid(1) == 0 and atomic.add(x, 0, 0) < 0:
        pass


def claims_in_a_chain(x, out):
    for i in range(grid(1), 2048, gridsize(1) // 2):
        if grid(1) < 1024:
            x[(i + 1024) % 2048] = x[i] + min(atomic.add(out, 0, x[i]), 0) + 1


@pytest.mark.parametrize(
    "function, reason",
    [
        (reads_it, "may touch an element"),
        (mixes_operations, "may touch an element"),
        (counts_the_last, "signal to one another"),
        (spins, "signal to one another"),
        (may_raise, "may raise"),
        (claims_in_a_chain, "result is used"),
    ],
)
def test_near_misses(function, reason):
    x, out = whole(2048, dtype=np.int32), np.zeros(2048, np.int32)
    remarks = agrees(function, x, out, shape=(32, 64))
    assert reason in remarks and "+" not in remarks


def test_threads_that_raise_lose_no_others_updates():
    @ptxjit.jit(boundscheck=False, cache=False)
    def kernel(x, out):
        if x[grid(1)] < 0:
            raise ValueError("negative")
        atomic.add(out, 0, x[grid(1)])

    x, out = np.ones(2048, np.float32), ptxjit.to_device(np.zeros(1, np.float32))
    x[-1] = -1
    with pytest.raises(ValueError, match="negative"):
        kernel[1, 1024](x[1024:], out)
        ptxjit.synchronize()
    assert "+neighbouring" in remarks_of(kernel) and out.copy_to_host() >= 992


def test_loops_are_left_to_the_passes_for_loops():
    def kernel(a, b, total, bins):
        j, i = grid(2)
        value = np.float32(0)
        for k in range(a.shape[1]):
            value += a[i, k] * b[k, j]
        atomic.add(total, 0, value)
        atomic.add(bins, int(value) % 16, 1)

    args = whole(128, 64, below=3), whole(64, 128, below=3), whole(1), np.zeros(16, np.int32)
    expected = args[2] + (args[0] @ args[1]).sum()
    compiled = ptxjit.jit(kernel, boundscheck=False, cache=False)
    compiled[(8, 8), (16, 16)](*args)
    made = compiled.dispatcher.latest.variant.compiled.function.remarks
    assert [each.rewrite for each in made if each.applied] == ["tile loops", REWRITE, REWRITE]
    assert args[2] == expected
    assert (args[3] == np.bincount((args[0] @ args[1]).astype(int).ravel() % 16)).all()


def test_overlapping_arguments():
    def kernel(out, same):
        if grid(1) == 77:
            atomic.add(out, 0, 5)
            same[1] = same[0]

    out = np.zeros(2, np.int32)
    assert "overlaps another" in launch(kernel, out, out)
    assert out.tolist() == [5, 5]


def test_a_counter_that_no_thread_claims_from_is_not_touched():
    def kernel(amounts, counts, which, slots):
        i = grid(1)
        if i < amounts.size and amounts[i] > 100:
            slots[i] = atomic.add(counts, which, amounts[i])

    amounts, counts = whole(N, dtype=np.int64), np.zeros(1, np.int64)
    assert "+each block claims" in agrees(kernel, amounts, counts, 2**27, np.zeros(N, np.int64))


def test_a_claim_of_nothing_learns_the_count():
    def kernel(amounts, count, slots):
        i = grid(1)
        if i < amounts.size and i % 1000 == 999:
            slots[i] = atomic.add(count, 0, amounts[i])

    zeros = np.zeros(N, np.int32)
    assert "+each block claims" in agrees(kernel, zeros, np.int32([7]), zeros.copy())


def test_max_registers_leaves_room_for_a_block_that_the_user_did_not_choose():
    kernel = ptxjit.jit(updating(atomic.add), boundscheck=False, cache=False, max_registers=255)
    kernel[-(-N // 64), 64](whole(N, dtype=np.int32), whole(N), whole(1), whole(8))
    ptx = kernel.inspect_ptx(cc=(9, 0))
    assert ".maxntid 512" in ptx and ".maxnreg 128" in ptx


def test_a_histogram_that_is_already_by_block_keeps_its_launch():
    def by_block(keys, counts):
        own = ptxjit.shared.array(128, np.int32)
        own[threadIdx.x] = 0
        ptxjit.syncthreads()
        for i in range(grid(1), keys.size, gridsize(1)):
            atomic.add(own, keys[i], 1)
        ptxjit.syncthreads()
        atomic.add(counts, threadIdx.x, own[threadIdx.x])

    keys = whole(N, below=128, dtype=np.int32)
    remarks = agrees(by_block, keys, np.zeros(128, np.int32), shape=(24, 128))
    assert remarks == "-a block updates each element about once, which leaves nothing to merge"


def combined(function, *args, shape):
    """Checks that each block keeps a table, and returns the optimised function."""
    assert "+each block keeps" in agrees(function, *args, shape=shape)
    kernel = ptxjit.jit(function, boundscheck=False, cache=False)
    kernel[shape](*args)
    return kernel.dispatcher.latest.variant.compiled.function


def has_atomics_on_chip(function):
    atomics = [node for node in function.nodes() if node.op is ops.ATOMIC]
    return any(Space.SHARED in ops.spaces_of(node) for node in atomics)


@pytest.mark.parametrize("step, takes_turns", [(64, False), (48, True)])
def test_threads_that_keep_to_their_own_columns_need_no_atomics_on_chip(step, takes_turns):
    def column_sums(x, sums):
        for j in range(threadIdx.x, x.shape[1], step):
            atomic.add(sums, j, x[blockIdx.x, j])
        ptxjit.syncthreads()

    x, sums = whole(300, 1100), np.zeros(1100, np.float32)
    assert has_atomics_on_chip(combined(column_sums, x, sums, shape=(300, 64))) == takes_turns


@pytest.mark.parametrize(
    "dtype, step, shift, takes_turns",
    [
        (np.float32, 128, 0, False),
        (np.float32, 96, 0, True),
        (np.float16, 128, 0, False),  # Merged threads have several adjacent columns each.
        (np.float16, 128, 1, True),
    ],
)
def test_cooperating_threads_keep_their_own_columns_when_merged(dtype, step, shift, takes_turns):
    def column_sums(x, sums):
        scale = ptxjit.shfl_xor_sync(0xFFFFFFFF, ptxjit.float32(x[blockIdx.x, threadIdx.x]), 1)
        for j in range(threadIdx.x, x.shape[1], step):
            atomic.add(sums, j + shift, scale * x[blockIdx.x, j])

    x, sums = whole(300, 1024, dtype=dtype), np.zeros(1025, np.float32)
    function = combined(column_sums, x, sums, shape=(300, 128))
    assert has_atomics_on_chip(function) == takes_turns
    is_merged = any(each.applied and each.rewrite == merging.REWRITE for each in function.remarks)
    assert is_merged == (dtype is np.float16)


def test_threads_that_do_not_cooperate_are_not_merged_before_they_are_combined():
    def column_sums(x, sums):
        for j in range(threadIdx.x, x.shape[1], 128):
            atomic.add(sums, j, x[blockIdx.x, j])

    kernel = ptxjit.jit(column_sums, boundscheck=False, cache=False)
    x, sums = whole(300, 1024, dtype=np.float16), np.zeros(1024, np.float32)
    kernel[300, 128](x, sums)
    assert (sums == x.sum(axis=0, dtype=np.float32)).all()
    assert "+each block keeps" in remarks_of(kernel)
    assert merging.REWRITE not in str(kernel.explain())


def test_a_block_that_adds_to_every_column_is_combined_rather_than_folded():
    def scaled_columns(x, sums):
        t, parts = threadIdx.x, ptxjit.shared.array(128, np.float32)
        parts[t] = x[blockIdx.x, t]
        for gap in 64, 32, 16, 8, 4, 2, 1:
            ptxjit.syncthreads()
            if t < gap:
                parts[t] += parts[t + gap]
        ptxjit.syncthreads()
        atomic.add(sums, t, x[blockIdx.x, t] * parts[0])

    x, sums = whole(300, 128), np.zeros(128, np.float32)
    assert "+each block keeps" in agrees(scaled_columns, x, sums, shape=(300, 128))

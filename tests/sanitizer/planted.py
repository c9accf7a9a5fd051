"""Ordinary kernels, each with one planted bug that `BUG` switches on.

A kernel takes `BUG` as a constant, so its mended twin is the same source. The lines that a report
must name end in `# <-`. Each case gives a launch, words of the report, and the right answer.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import ptxjit as cuda

CASES = {}
FULL = 0xFFFFFFFF


@dataclass
class Case:
    make: Callable  # From `BUG` to the kernel, its arguments and what the last should become.
    launch: tuple
    words: str

    @property
    def is_shared_race(self):
        return self.words.startswith("race") and "shared" in self.words

    def run(self, bug, **options):
        kernel, args, expected = self.make(bug)
        cuda.jit(kernel, **options)[self.launch](*args)
        return np.asarray(args[-1]), expected

    def marked_lines(self):
        lines, first = inspect.getsourcelines(self.make)
        return {first + at for at, line in enumerate(lines) if line.rstrip().endswith("# <-")}


def case(words, *launch):
    def register(make):
        CASES[make.__name__] = Case(make, launch, words)
        return make

    return register


def ramp(*shape):
    return (np.arange(np.prod(shape)) * 7 % 23).reshape(shape).astype(np.float32)


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


# Races in shared memory


@case("race .*tile.*shared", 2, 64)
def reverse_without_a_barrier(BUG):
    def kernel(x, out):
        tile = cuda.shared.array(64, np.float32)
        t, i = cuda.threadIdx.x, cuda.grid(1)
        tile[t] = x[i]  # <-
        if not BUG:
            cuda.syncthreads()
        out[i] = tile[63 - t]  # <-

    return kernel, [x := ramp(128), zeros(128)], x.reshape(2, 64)[:, ::-1].ravel()


@case("race .*sums.*shared", 2, 128)
def tree_sum_with_no_barrier_in_the_loop(BUG):
    def kernel(x, out):
        sums = cuda.shared.array(128, np.float32)
        t = cuda.threadIdx.x
        sums[t] = x[cuda.grid(1)]
        cuda.syncthreads()
        half = 64
        while half:
            if t < half:
                sums[t] += sums[t + half]  # <-
            if not BUG:
                cuda.syncthreads()
            half //= 2
        if t == 0:
            out[cuda.blockIdx.x] = sums[0]

    return kernel, [x := ramp(256), zeros(2)], x.reshape(2, -1).sum(1)


@case("race .*sums.*shared", 1, 64)
def last_warp_assumed_to_run_in_step(BUG):
    def kernel(x, out):
        sums = cuda.shared.array(64, np.float32)
        t = cuda.threadIdx.x
        sums[t] = x[t]
        cuda.syncthreads()
        if t < 32:
            for half in (32, 16, 8, 4, 2, 1):
                total = sums[t] + sums[t + half]  # <-
                if not BUG:
                    cuda.syncwarp()
                sums[t] = total  # <-
                cuda.syncwarp()
        if t == 0:
            out[0] = sums[0]

    return kernel, [x := ramp(64), zeros(1)], [x.sum()]


@case("race .*left.*shared", (2, 2), (8, 8))
def matmul_refills_a_tile_in_use(BUG):
    def kernel(a, b, out):
        left, right = cuda.shared.array((8, 8), np.float32), cuda.shared.array((8, 8), np.float32)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        column, row = cuda.grid(2)
        total = 0.0
        for start in range(0, a.shape[1], 8):
            left[y, x] = a[row, start + x]  # <-
            right[y, x] = b[start + y, column]
            cuda.syncthreads()
            for k in range(8):
                total += left[y, k] * right[k, x]  # <-
            if not BUG:
                cuda.syncthreads()
        out[row, column] = total

    return kernel, [a := ramp(16, 24), b := ramp(24, 16), zeros(16, 16)], a @ b


@case("race .*tile.*shared", 1, (16, 16))
def transpose_with_only_a_warp_barrier(BUG):
    def kernel(a, out):
        tile = cuda.shared.array((16, 17), np.float32)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        tile[y, x] = a[y, x]  # <-
        if BUG:
            cuda.syncwarp()
        else:
            cuda.syncthreads()
        out[y, x] = tile[x, y]  # <-

    return kernel, [a := ramp(16, 16), zeros(16, 16)], a.T


@case("race .*sums.*shared", 1, 64)
def scan_in_place(BUG):
    def kernel(x, out):
        sums = cuda.shared.array(64, np.float32)
        t = cuda.threadIdx.x
        sums[t] = x[t]
        for level in range(6):
            cuda.syncthreads()
            before = sums[t - (1 << level)] if t >= 1 << level else 0  # <-
            if not BUG:
                cuda.syncthreads()
            sums[t] += before  # <-
        out[t] = sums[t]

    return kernel, [x := ramp(64), zeros(64)], x.cumsum()


@case("race .*bins.*shared", 1, 64)
def histogram_without_atomics(BUG):
    def kernel(x, out):
        bins = cuda.shared.array(64, np.int32)
        t = cuda.threadIdx.x
        bins[t] = 0
        cuda.syncthreads()
        if BUG:
            bins[int(x[t])] += 1  # <-
        else:
            cuda.atomic.add(bins, int(x[t]), 1)
        cuda.syncthreads()
        out[t] = bins[t]

    return kernel, [x := ramp(64), zeros(64)], np.bincount(x.astype(int), minlength=64)


@case("race .*count.*shared", 1, 96)
def counter_used_before_it_is_zeroed(BUG):
    def kernel(x, out):
        count = cuda.shared.array(1, np.int32)
        t = cuda.threadIdx.x
        if t == 0:
            count[0] = 0  # <-
        if not BUG:
            cuda.syncthreads()
        if x[t] > 9:
            cuda.atomic.add(count, 0, 1)  # <-
        cuda.syncthreads()
        out[0] = count[0]

    return kernel, [x := ramp(96), zeros(1)], [(x > 9).sum()]


@case("race .*best.*shared", 1, 96)
def maximum_read_while_it_grows(BUG):
    def kernel(x, out):
        best = cuda.shared.array(1, np.int32)
        t = cuda.threadIdx.x
        best[0] = 0
        cuda.syncthreads()
        cuda.atomic.max(best, 0, int(x[t]))  # <-
        if not BUG:
            cuda.syncthreads()
        out[t] = x[t] - best[0]  # <-

    return kernel, [x := ramp(96), zeros(96)], x - x.max()


@case("race .*window.*shared", 2, 64)
def halo_loaded_after_the_barrier(BUG):
    def kernel(x, out):
        window = cuda.shared.array(65, np.float32)
        t, i = cuda.threadIdx.x, cuda.grid(1)
        window[t] = x[i]
        if BUG:
            cuda.syncthreads()
        if t == 0:
            window[64] = x[i + 64]  # <-
        if not BUG:
            cuda.syncthreads()
        out[i] = window[t + 1] - window[t]  # <-

    return kernel, [x := ramp(129), zeros(128)], np.diff(x)


@case("race .*keys.*shared", 1, 64)
def bitonic_sort_with_a_barrier_too_few(BUG):
    def kernel(x, out):
        keys = cuda.shared.array(64, np.float32)
        t = cuda.threadIdx.x
        keys[t] = x[t]
        for level in range(1, 7):
            cuda.syncthreads()
            for bit in range(level - 1, -1, -1):
                other = t ^ 1 << bit
                if other > t and (keys[t] > keys[other]) == (t >> level & 1 == 0):  # <-
                    keys[t], keys[other] = keys[other], keys[t]  # <-
                if not BUG:
                    cuda.syncthreads()
        cuda.syncthreads()
        out[t] = keys[t]

    return kernel, [x := ramp(64), zeros(64)], np.sort(x)


@case("race .*scratch.*shared", 1, 64)
def device_function_reuses_its_scratch(BUG):
    def broadcast(value, source, scratch):
        if cuda.threadIdx.x == source:
            scratch[0] = value  # <-
        cuda.syncthreads()
        result = scratch[0]  # <-
        if not BUG:
            cuda.syncthreads()
        return result

    def kernel(x, out):
        scratch, t = cuda.shared.array(1, np.float32), cuda.threadIdx.x
        out[t] = broadcast(x[t], 1, scratch) + broadcast(x[t], 40, scratch)

    return kernel, [x := ramp(64), zeros(64)], np.full(64, x[1] + x[40])


@case("race .*byte 128 of dynamic shared", 1, 64, 0, 512)
def parts_of_dynamic_memory_overlap(BUG):
    def kernel(x, out):
        memory, t = cuda.shared.array(0, np.float32), cuda.threadIdx.x
        values, squares = memory[:64], memory[32 if BUG else 64 :]
        values[t] = x[t]  # <-
        squares[t] = x[t] ** 2 + 1  # <-
        cuda.syncthreads()
        out[t] = squares[63 - t] - values[t]

    return kernel, [x := ramp(64), zeros(64)], x[::-1] ** 2 + 1 - x


@case("race .*totals.*shared", 1, 128)
def two_warps_share_a_slot_for_their_totals(BUG):
    def kernel(x, out):
        totals, t = cuda.shared.array(4, np.float32), cuda.threadIdx.x
        total = x[t]
        for distance in (16, 8, 4, 2, 1):
            total += cuda.shfl_down_sync(FULL, total, distance)
        if cuda.laneid == 0:
            totals[t // (64 if BUG else 32)] = total  # <-
        cuda.syncthreads()
        out[0] = totals[0] + totals[1] + totals[2] + totals[3]

    return kernel, [x := ramp(128), zeros(1)], [x.sum()]


@case("race .*row.*shared", 1, 32)
def half_warps_sync_apart(BUG):
    def kernel(x, out):
        row, t = cuda.shared.array(32, np.float32), cuda.threadIdx.x
        row[t] = x[t]  # <-
        cuda.syncwarp(0xFFFF << (t & 16) if BUG else FULL)
        out[t] = row[(t + 1) % 32]  # <-

    return kernel, [x := ramp(32), zeros(32)], np.roll(x, -1)


# Races in global memory


@case(r"race on `out\[0\]` \(global", 2, 32)
def sum_without_an_atomic(BUG):
    def kernel(x, out):
        if BUG:
            out[0] += x[cuda.grid(1)]  # <-
        else:
            cuda.atomic.add(out, 0, x[cuda.grid(1)])

    return kernel, [x := ramp(64), zeros(1)], [x.sum()]


@case(r"race on `old\[1\]`.*also `new\[1\]`", 2, 32)
def stencil_in_place(BUG):
    def kernel(old, new):
        i = cuda.grid(1)
        if 0 < i < 63:
            new[i] = old[i - 1] + old[i + 1]  # <-

    x = ramp(64)
    return kernel, [x, x if BUG else zeros(64)], [0, *(x[:-2] + x[2:]), 0]


@case("race .*partial.*global", 3, 32)
def block_barrier_taken_for_a_grid_barrier(BUG):
    def kernel(x, partial, out):
        i = cuda.grid(1)
        partial[i] = 2 * x[i]  # <-
        if BUG:
            cuda.syncthreads()
        else:
            cuda.cg.this_grid().sync()
        out[i] = partial[95 - i]  # <-

    return kernel, [x := ramp(96), zeros(96), zeros(96)], 2 * x[::-1]


@case("race .*out.*global", 3, 32)
def total_zeroed_by_the_first_block(BUG):
    def kernel(x, out):
        if BUG and cuda.grid(1) == 0:
            out[0] = 0  # <-
        cuda.syncthreads()
        cuda.atomic.add(out, 0, x[cuda.grid(1)])  # <-

    return kernel, [x := ramp(96), zeros(1)], [x.sum()]


@case(r"race on `out\[32\]`", 2, 32)
def stride_of_a_block_in_place_of_the_grid(BUG):
    def kernel(out):
        for i in range(cuda.grid(1), out.size, cuda.blockDim.x if BUG else cuda.gridsize(1)):
            out[i] *= 2  # <-

    return kernel, [x := ramp(200)], 2 * x


@case("race .*out.*global", (2, 2), (4, 4))
def flat_index_with_the_wrong_width(BUG):
    def kernel(image, out):
        x, y = cuda.grid(2)
        if y < image.shape[0]:
            out[y * image.shape[0 if BUG else 1] + x] = image[y, x]  # <-

    return kernel, [image := ramp(6, 8), zeros(48)], image.ravel()


@case(r"race on `out\[\d, \d\]`", 1, (8, 8))
def transpose_in_place_swaps_twice(BUG):
    def kernel(out):
        x, y = cuda.grid(2)
        if BUG or x < y:
            out[y, x], out[x, y] = out[x, y], out[y, x]  # <-

    return kernel, [a := ramp(8, 8)], a.T.copy()


@case("race .*out.*global", 2, 32)
def slot_claimed_without_an_atomic(BUG):
    def kernel(x, kept, out):
        value = x[cuda.grid(1)]
        if value > 15:
            slot = int(out[0]) if BUG else cuda.atomic.add(out, 0, 1)  # <-
            kept[slot] = value
            if BUG:
                cuda.atomic.add(out, 0, 1)  # <-

    return kernel, [x := ramp(64), zeros(64), zeros(1, dtype=np.int32)], [(x > 15).sum()]


@case("race .*forces.*global", 2, 16)
def both_ends_of_a_spring_updated(BUG):
    def kernel(stretch, forces):
        i = cuda.grid(1)
        cuda.atomic.add(forces, i, stretch[i])  # <-
        if BUG:
            forces[i + 1] -= stretch[i]  # <-
        else:
            cuda.atomic.sub(forces, i + 1, stretch[i])

    return kernel, [x := ramp(32), zeros(33)], np.diff(x, prepend=0, append=0)


@case("race .*out.*global", 3, 8)
def lock_released_without_a_fence(BUG):
    def kernel(x, mutex, out):
        while cuda.atomic.cas(mutex, 0, 0, 1):
            pass
        cuda.threadfence()
        out[0] += x[cuda.grid(1)]  # <-
        if not BUG:
            cuda.threadfence()
        cuda.atomic.exch(mutex, 0, 0)

    return kernel, [x := ramp(24), zeros(1, dtype=np.int32), zeros(1)], [x.sum()]


@case("race .*out.*global", 3, 8)
def lock_taken_with_a_fence_of_the_block(BUG):
    fence = cuda.threadfence_block if BUG else cuda.threadfence

    def kernel(x, mutex, out):
        while cuda.atomic.cas(mutex, 0, 0, 1):
            pass
        fence()
        out[0] += x[cuda.grid(1)]  # <-
        cuda.threadfence()
        cuda.atomic.exch(mutex, 0, 0)

    return kernel, [x := ramp(24), zeros(1, dtype=np.int32), zeros(1)], [x.sum()]


@case("race .*message.*global", 2, 1)
def flag_raised_before_the_data(BUG):
    def kernel(flag, message, out):
        if cuda.blockIdx.x == 1:
            if not BUG:
                message[0] = 42
            cuda.threadfence()
            cuda.atomic.store(flag, 0, 1)
            if BUG:
                message[0] = 42  # <-
        else:
            while not cuda.atomic.load(flag, 0):
                pass
            cuda.threadfence()
            out[0] = message[0]  # <-

    return kernel, [zeros(1, dtype=np.int32), zeros(1), zeros(1)], [42]


@case("race .*partial.*global", 4, 32)
def last_block_sums_unfenced_results(BUG):
    def kernel(x, partial, tickets, out):
        is_last, t = cuda.shared.array(1, np.bool_), cuda.threadIdx.x
        if t == 0:
            partial[cuda.blockIdx.x] = x[cuda.blockIdx.x].sum()  # <-
            if not BUG:
                cuda.threadfence()
            is_last[0] = cuda.atomic.add(tickets, 0, 1) == cuda.gridDim.x - 1
        cuda.syncthreads()
        if is_last[0] and t < cuda.gridDim.x:
            cuda.atomic.add(out, 0, partial[t])  # <-
            tickets[0] = 0

    return kernel, [x := ramp(4, 9), zeros(4), zeros(1, dtype=np.int32), zeros(1)], [x.sum()]


@case("race .*global", 2, 16)
def buffers_swapped_without_a_grid_barrier(BUG):
    def kernel(spare, out):
        old, new, i = out, spare, cuda.grid(1)
        for _ in range(4):
            new[i] = old[i - 1]  # <-
            if BUG:
                cuda.syncthreads()
            else:
                cuda.cg.this_grid().sync()
            old, new = new, old

    return kernel, [zeros(32), x := ramp(32)], np.roll(x, 4)


# Barriers, masks and deadlock


@case("different barriers", 1, 64)
def barrier_in_each_arm_of_a_branch(BUG):
    def kernel(x, out):
        tile, t = cuda.shared.array(64, np.float32), cuda.threadIdx.x
        tile[t] = x[t]
        if BUG and t >= 40:
            cuda.syncthreads()  # <-
            out[t] = tile[t - 1]
            return
        cuda.syncthreads()  # <-
        out[t] = tile[t - 1]

    return kernel, [x := ramp(64), zeros(64)], np.roll(x, 1)


@case("different barriers", 1, 64)
def barrier_in_a_loop_of_uneven_length(BUG):
    def kernel(x, out):
        t = cuda.threadIdx.x
        for i in range(t, x.size if BUG else 128, 64):
            if i < x.size:
                cuda.atomic.add(out, 0, x[i])
            cuda.syncthreads()  # <-
        cuda.syncthreads()  # <-
        out[t + 1] = out[0]

    return kernel, [x := ramp(100), zeros(65)], np.full(65, x.sum())


@case("names lane 20, which never comes", 1, 32)
def shuffle_under_a_bounds_test(BUG):
    def kernel(x, out):
        t = cuda.threadIdx.x
        if BUG and t >= x.size:
            return
        total = x[t] if t < x.size else 0
        for distance in (16, 8, 4, 2, 1):
            total += cuda.shfl_down_sync(FULL, total, distance)  # <-
        if t == 0:
            out[0] = total

    return kernel, [x := ramp(20), zeros(1)], [x.sum()]


@case("names lane 20, which never comes", 1, 32)
def vote_in_a_branch_with_a_full_mask(BUG):
    def kernel(x, out):
        t = cuda.threadIdx.x
        mask = FULL if BUG else cuda.ballot_sync(FULL, t < x.size)
        if t < x.size:
            out[t] = cuda.popc(cuda.ballot_sync(mask, x[t] > 9))  # <-

    return kernel, [x := ramp(20), zeros(20)], np.full(20, (x > 9).sum())


@case("deadlock", 1, 32)
def shuffle_that_half_the_warp_skips(BUG):
    def kernel(x, out):
        t = cuda.threadIdx.x
        value = x[t]
        if t < 16:
            value = cuda.shfl_sync(FULL if BUG else 0xFFFF, value, 3)  # <-
        cuda.syncthreads()  # <-
        out[t] = value

    return kernel, [x := ramp(32), zeros(32)], [*[x[3]] * 16, *x[16:]]


@case("deadlock", 1, 8)
def lock_kept_on_an_early_return(BUG):
    def kernel(x, mutex, out):
        while cuda.atomic.cas(mutex, 0, 0, 1):  # <-
            pass
        cuda.threadfence()
        if BUG and x[cuda.grid(1)] == 0:
            return
        out[0] += x[cuda.grid(1)]
        cuda.threadfence()
        cuda.atomic.exch(mutex, 0, 0)

    return kernel, [x := ramp(8), zeros(1, dtype=np.int32), zeros(1)], [x.sum()]


# Memory that nothing wrote, or that is gone


@case(r"`tile\[50\]` \(shared memory\), which nothing", 1, 64)
def tail_of_a_tile_left_unwritten(BUG):
    def kernel(x, out):
        tile, t = cuda.shared.array(64, np.float32), cuda.threadIdx.x
        if t < x.size:
            tile[t] = x[t]
        elif not BUG:
            tile[t] = 0
        cuda.syncthreads()
        if t == 0:
            out[0] = tile.sum()  # <-

    return kernel, [x := ramp(50), zeros(1)], [x.sum()]


@case(r"`scale\[0\]` \(shared memory\), which nothing", 2, 32)
def shared_value_set_by_one_thread_of_the_grid(BUG):
    def kernel(x, out):
        scale, i = cuda.shared.array(1, np.float32), cuda.grid(1)
        if (i if BUG else cuda.threadIdx.x) == 0:
            scale[0] = x[1]
        cuda.syncthreads()
        out[i] = scale[0] * x[i]  # <-

    return kernel, [x := ramp(64), zeros(64)], x[1] * x


@case(r"`sums\[0\]` \(local memory\), which nothing", 1, 4)
def local_sums_never_zeroed(BUG):
    def kernel(x, out):
        sums, t = cuda.local.array(3, np.float32), cuda.threadIdx.x
        if not BUG:
            sums[:] = 0
        for i in range(x.shape[1]):
            sums[i % 3] += x[t, i]  # <-
        out[t] = sums[0] + sums[1] + sums[2]

    return kernel, [x := ramp(4, 10), zeros(4)], x.sum(1)


@case(r"`out\[0\]` \(global memory\), which nothing", 2, 32)
def atomics_on_a_fresh_device_array(BUG):
    def kernel(x, out):
        cuda.atomic.add(out, 0, x[cuda.grid(1)])  # <-

    out = cuda.device_array(1, np.float32)
    if not BUG:
        out.fill(0)
    return kernel, [x := ramp(64), out], [x.sum()]


@case(r"`x\[64\]` \(global memory\), which nothing", 3, 32)
def earlier_launch_had_too_few_blocks(BUG):
    def number(x):
        if (i := cuda.grid(1)) < x.size:
            x[i] = i

    def kernel(x, out):
        if (i := cuda.grid(1)) < x.size:
            out[i] = 2 * x[i]  # <-

    x = cuda.device_array(70, np.float32)
    cuda.jit(number, sanitize=True)[70 // 32 if BUG else 3, 32](x)
    return kernel, [x, zeros(70)], 2 * np.arange(70)


@case(r"`squares\[0\]` \(heap memory\) after `free`", 1, 4)
def view_outlives_its_array(BUG):
    def kernel(out):
        t = cuda.threadIdx.x
        squares = cuda.malloc(t + 1, np.float32)
        squares[:] = t * t
        head = squares[:1]
        if BUG:
            cuda.free(squares)  # <-
        out[t] = head[0]  # <-
        if not BUG:
            cuda.free(squares)

    return kernel, [zeros(4)], [0, 1, 4, 9]


@case("frees `buffer` twice", 1, 4)
def freed_again_after_an_early_exit(BUG):
    def kernel(out):
        buffer = cuda.malloc(4, np.float32)
        for i in range(4):
            buffer[i] = out[cuda.threadIdx.x] = i
            if i == cuda.threadIdx.x:
                if BUG:
                    cuda.free(buffer)  # <-
                break
        cuda.free(buffer)  # <-

    return kernel, [zeros(4)], [0, 1, 2, 3]


# Indices and divisors


@case("index 50 is out of bounds for axis 0 of `x`", 2, 32)
def guard_off_by_one(BUG):
    def kernel(x, out):
        i = cuda.grid(1)
        if i < x.size + BUG:
            out[i] = x[i]  # <-

    return kernel, [x := ramp(50), zeros(50)], x


@case("index 3 is out of bounds for axis 1", 1, (4, 4))
def row_overrun_that_stays_inside_the_array(BUG):
    def kernel(image, out):
        x, y = cuda.grid(2)
        if y < 3 and x < image.shape[0 if BUG else 1]:
            out[y, x] = image[y, x]  # <-

    return kernel, [image := ramp(5, 3), zeros(3, 3)], image[:3]


@case("division or modulo by zero", 1, 8)
def mean_of_an_empty_group(BUG):
    def kernel(totals, counts, out):
        i = cuda.grid(1)
        if BUG or counts[i]:
            out[i] = totals[i] // counts[i]  # <-

    return kernel, [np.full(8, 12), np.arange(8) % 4, zeros(8)], [0, 12, 6, 4] * 2

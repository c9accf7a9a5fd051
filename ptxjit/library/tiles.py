"""The kernels that reduce and scan an array. Each block takes one tile.

A tile is made of runs of a few neighbouring elements, each one wide access. Thread `t` takes runs
`t`, `t + THREADS` and so on, so that a warp's accesses are adjacent. The runs' totals then go
through shared memory to threads that each fold `RUNS` neighbouring ones, which keeps their order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ptxjit.intrinsics import atomic, shared
from ptxjit.intrinsics.barriers import syncthreads
from ptxjit.intrinsics.grid import blockIdx, gridDim, threadIdx
from ptxjit.intrinsics.iterators import unroll
from ptxjit.intrinsics.vectors import load_vector, store_vector
from ptxjit.library.collectives import (
    WARP,
    combined,
    get,
    put,
    reduce_block,
    reduce_to_first_lane,
    scan_block,
)
from ptxjit.library.words import converted, from_words, to_words
from ptxjit.types import uint32, uint64

THREADS = 256
RUNS = 8  # For each thread.
SCAN_BLOCKS = 4  # On a multiprocessor, so that some load while others look back.
_SLOTS = THREADS * RUNS + THREADS * RUNS // WARP
_POSTED = uint64(1 << 32)
_DIGIT_BITS = 5
_LEVELS = 7  # The digits of the largest grid.


class Plan(NamedTuple):
    """What a kernel is compiled for."""

    op: Any
    model: Any  # A value of the type in which `op` works.
    run: int  # Elements.
    wide: bool  # Whether the arrays allow a run to be one access.

    @property
    def tile(self) -> int:
        return THREADS * RUNS * self.run


def _slot(run: int) -> int:
    """Padding puts the slots that a warp reads together in different banks."""
    return run + run // WARP


def _start(tile: int, run: int, plan: Plan) -> int:
    """The index of the first element of this thread's run number `run`."""
    return ((tile * RUNS + run) * THREADS + threadIdx.x) * plan.run


def _load_run(values: Any, start: int, plan: Plan, is_wide: bool) -> Any:
    """Past the end of the array, its last element is repeated."""
    items: Any = ()
    if is_wide:
        for item in load_vector(values, start, plan.run):
            items += (converted(item, plan.model),)
    else:
        for offset in unroll(range(plan.run)):
            items += (converted(values[min(start + offset, len(values) - 1)], plan.model),)
    return items


def _load_runs(values: Any, tile: int, plan: Plan, last_start: Any = None) -> Any:
    runs: Any = ()
    for run in unroll(range(RUNS)):
        start = _start(tile, run, plan)
        start = start if last_start is None else min(start, last_start)
        runs += (_load_run(values, start, plan, plan.wide),)
    return runs


def _load_padded_runs(values: Any, tile: int, plan: Plan) -> Any:
    """Runs past the end of the array repeat earlier elements."""
    if not plan.wide:
        return _load_runs(values, tile, plan)
    # A last, short run is mended afterwards, so that no branch comes between the wide loads.
    end = len(values) // plan.run * plan.run
    runs: Any = ()
    for run, items in enumerate(_load_runs(values, tile, plan, end - plan.run)):
        is_short = end < len(values) and _start(tile, run, plan) == end
        runs += (_load_run(values, end, plan, False) if is_short else items,)
    return runs


def _folded(items: Any, op: Any) -> Any:
    total = items[0]
    for index in unroll(range(1, len(items))):
        total = combined(op, total, items[index])
    return total


def _regrouped(runs: Any, slots: Any, plan: Plan) -> Any:
    """Exchanges the totals of this thread's runs for those of `RUNS` neighbouring ones."""
    for run in unroll(range(RUNS)):
        put(slots, _slot(run * THREADS + threadIdx.x), _folded(runs[run], plan.op))
    syncthreads()
    totals: Any = ()
    for run in unroll(range(RUNS)):
        totals += (get(slots, _slot(threadIdx.x * RUNS) + run, plan.model),)
    return totals


def reduce_tiles(values: Any, totals: Any, init: Any, plan: Plan) -> None:
    slots = shared.array((len(to_words(plan.model)), _SLOTS), uint32)
    share = RUNS * plan.run
    first = blockIdx.x * THREADS * share
    length = min(len(values) - first, THREADS * share)
    total = plan.model
    if length == THREADS * share:
        runs = _load_runs(values, blockIdx.x, plan)
        total = _folded(_regrouped(runs, slots, plan), plan.op)
    elif threadIdx.x * share < length:
        start = first + threadIdx.x * share
        total = converted(values[start], total)
        for index in range(start + 1, min(start + share, len(values))):
            total = combined(plan.op, total, converted(values[index], total))
    total = reduce_block(total, plan.op, threadIdx.x, THREADS, (length + share - 1) // share)
    if threadIdx.x == 0:
        totals[blockIdx.x] = total if init is None else combined(plan.op, init, total)


def board_shape(tiles: int, itemsize: int) -> tuple[int, int]:
    """Of the zeroed uint64 array through which the blocks of a scan talk. Column 0 deals tiles."""
    return -(-itemsize // 4), 1 + 2 * tiles


def _post(board: Any, column: int, value: Any) -> None:
    """Each word carries its own flag, so a reader needs no fence."""
    words = to_words(value)
    for row in unroll(range(len(words))):
        atomic.store(board, (row, column), _POSTED | uint64(words[row]))


def _awaited(board: Any, column: int, model: Any) -> Any:
    words: Any = ()
    for row in unroll(range(len(to_words(model)))):
        word = uint64(0)
        while word < _POSTED:
            word = atomic.load(board, (row, column))
        words += (word,)
    return from_words(words, model)


def _column(level: int, tile: int) -> int:
    """Of the board, for the group of `WARP**level` tiles that `tile` is in."""
    return 1 + 2 * gridDim.x - (2 * gridDim.x >> level) + (tile >> _DIGIT_BITS * level)


def _digit(tile: int, level: int) -> int:
    return (tile >> _DIGIT_BITS * level) % WARP


def _look_back(board: Any, tile: int, total: Any, op: Any) -> Any:
    """The total of all earlier tiles, if there are any. The whole block runs this.

    The decoupled look-back of Merrill and Garland ("Single-pass Parallel Prefix Scan with
    Decoupled Look-back", 2016) takes whichever partial sums are ready, so its rounding varies.
    Here the sums form a fixed tree: the last of every 32 tiles posts their total, the last of
    every 1024 posts theirs, and so on. A warp reads a level for each base-32 digit of `tile`.
    """
    parts = shared.array((len(to_words(total)), _LEVELS), uint32)
    lane = threadIdx.x % WARP
    if threadIdx.x == 0:
        _post(board, _column(0, tile), total)
    for level in range(threadIdx.x // WARP, _LEVELS, THREADS // WARP):
        if digit := _digit(tile, level):
            part = total
            if lane < digit:
                part = _awaited(board, _column(level, tile) - digit + lane, total)
            part = reduce_to_first_lane(part, op, lane, WARP, digit)
            if lane == 0:
                put(parts, level, part)
                # At once, or each group of 32 would wait for the one before it.
                if level == 0 and digit == WARP - 1:
                    _post(board, _column(1, tile), combined(op, part, total))
    syncthreads()
    earlier, has_earlier, is_last, level = total, False, True, 0
    while tile >> _DIGIT_BITS * level:
        if digit := _digit(tile, level):
            part = get(parts, level, total)
            earlier = combined(op, part, earlier) if has_earlier else part
            has_earlier = True
        is_last, level = is_last and digit == WARP - 1, level + 1
        if is_last and level > 1 and threadIdx.x == 0:
            _post(board, _column(level, tile), combined(op, earlier, total))
    return earlier


def _after(has_carry: bool, carry: Any, value: Any, op: Any) -> Any:
    return combined(op, carry, value) if has_carry else value


def scan_tiles(values: Any, out: Any, board: Any, init: Any, plan: Plan, inclusive: bool) -> None:
    op, rank = plan.op, threadIdx.x
    slots = shared.array((len(to_words(plan.model)), _SLOTS + 1), uint32)
    # Tiles are dealt in the order in which blocks start, so none waits for one that cannot run.
    if rank == 0:
        slots[0, _SLOTS] = atomic.add(board, (0, 0), 1)
    syncthreads()
    tile = min(int(slots[0, _SLOTS]), gridDim.x - 1)  # Shows the optimiser its range.
    runs = _load_padded_runs(values, tile, plan)
    total = _folded(_regrouped(runs, slots, plan), op)
    _, before, total = scan_block(total, op, rank, THREADS, THREADS)
    carry = _look_back(board, tile, total, op)
    if init is not None:
        carry = combined(op, init, carry) if tile else init

    # Each run's slot now gets what comes before that run.
    has_earlier = init is not None or tile > 0
    if rank:
        carry = _after(has_earlier, carry, before, op)
    for run in unroll(range(RUNS)):
        own = get(slots, _slot(rank * RUNS) + run, total)
        put(slots, _slot(rank * RUNS) + run, carry)
        carry = _after(has_earlier or rank > 0 or run > 0, carry, own, op)
    syncthreads()

    for run in unroll(range(RUNS)):
        carry = get(slots, _slot(run * THREADS + rank), total)
        results: Any = ()
        for item in runs[run]:
            has_carry = run > 0 or len(results) > 0 or has_earlier or rank > 0
            through = _after(has_carry, carry, item, op)
            results += (through if inclusive else carry,)
            carry = through
        _store_run(out, _start(tile, run, plan), results, plan.wide)


def _store_run(out: Any, start: int, results: Any, is_wide: bool) -> None:
    if is_wide and start + len(results) <= len(out):
        store_vector(out, start, results)
    else:
        for offset in unroll(range(len(results))):
            if start + offset < len(out):
                out[start + offset] = results[offset]

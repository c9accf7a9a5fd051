"""The kernels that reduce and scan an array. Each block takes one tile.

A tile is made of runs of a few neighbouring elements, each one wide access. Thread `t` takes runs
`t`, `t + THREADS` and so on, so that a warp's accesses are adjacent. The runs' totals then go
through shared memory to threads that each fold `RUNS` neighbouring ones, which keeps their order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ptxjit.intrinsics import atomic, shared
from ptxjit.intrinsics.barriers import syncthreads
from ptxjit.intrinsics.grid import blockIdx, threadIdx
from ptxjit.intrinsics.iterators import unroll
from ptxjit.intrinsics.vectors import load_vector, store_vector
from ptxjit.library.collectives import (
    WARP,
    combined,
    get,
    put,
    reduce_block,
    reduce_warp,
    scan_block,
)
from ptxjit.library.words import converted, from_words, to_words
from ptxjit.types import uint32, uint64

THREADS = 256
RUNS = 8  # For each thread.
_SLOTS = THREADS * RUNS + THREADS * RUNS // WARP
_POSTED = uint64(1 << 32)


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


def _load_runs(values: Any, tile: int, plan: Plan, is_whole: bool) -> Any:
    """This thread's runs. Past the end of the array, its last element is repeated."""
    runs: Any = ()
    for run in unroll(range(RUNS)):
        start = _start(tile, run, plan)
        items: Any = ()
        if is_whole and plan.wide:
            for item in load_vector(values, start, plan.run):
                items += (converted(item, plan.model),)
        else:
            for offset in unroll(range(plan.run)):
                index = start + offset if is_whole else min(start + offset, len(values) - 1)
                items += (converted(values[index], plan.model),)
        runs += (items,)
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
        runs = _load_runs(values, blockIdx.x, plan, True)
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
    return -(-itemsize // 4), 1 + tiles + tiles // (WARP - 1)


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


def _look_back(board: Any, tile: int, tiles: int, total: Any, op: Any) -> Any:
    """The total of all earlier tiles, if there are any. One warp runs this.

    The decoupled look-back of Merrill and Garland ("Single-pass Parallel Prefix Scan with
    Decoupled Look-back", 2016) takes whichever partial sums are ready, so its rounding varies.
    Here the sums form a fixed tree: the last of every 32 tiles posts their total, the last of
    every 1024 posts theirs, and so on. A tile reads one level for each of its base-32 digits.
    """
    lane = threadIdx.x
    first, count, index = 1, tiles, tile  # This level's first column, its length, and our place.
    earlier, has_earlier, is_last = total, False, True
    if lane == 0:
        _post(board, first + index, total)
    while index > 0:
        digit = index % WARP
        if digit:
            part = total
            if lane < digit:
                part = _awaited(board, first + index - digit + lane, total)
            part = reduce_warp(part, op, lane, WARP, digit)
            earlier = combined(op, part, earlier) if has_earlier else part
            has_earlier = True
        first, count, index = first + count, count // WARP, index // WARP
        is_last = is_last and digit == WARP - 1
        if is_last and lane == 0:
            _post(board, first + index, combined(op, earlier, total))
    return earlier


def _after(has_carry: bool, carry: Any, value: Any, op: Any) -> Any:
    return combined(op, carry, value) if has_carry else value


def scan_tiles(values: Any, out: Any, board: Any, init: Any, plan: Plan, inclusive: bool) -> None:
    op, rank, length = plan.op, threadIdx.x, THREADS * RUNS * plan.run
    # The last two slots hold the tile's number and what comes before the tile.
    slots = shared.array((len(to_words(plan.model)), _SLOTS + 2), uint32)
    # Tiles are dealt in the order in which blocks start, so none waits for one that cannot run.
    if rank == 0:
        slots[0, _SLOTS] = atomic.add(board, (0, 0), 1)
    syncthreads()
    tile = int(slots[0, _SLOTS])
    is_whole = (tile + 1) * length <= len(values)
    runs = (
        _load_runs(values, tile, plan, True) if is_whole else _load_runs(values, tile, plan, False)
    )

    totals = _regrouped(runs, slots, plan)
    _, before, total = scan_block(_folded(totals, op), op, rank, THREADS, THREADS)
    if rank < WARP:
        earlier = _look_back(board, tile, (len(values) + length - 1) // length, total, op)
        if init is not None:
            earlier = combined(op, init, earlier) if tile else init
        if rank == 0:
            put(slots, _SLOTS + 1, earlier)
    syncthreads()

    # Each run's slot now gets what comes before that run.
    has_earlier = init is not None or tile > 0
    carry = get(slots, _SLOTS + 1, total)
    if rank:
        carry = _after(has_earlier, carry, before, op)
    for run in unroll(range(RUNS)):
        put(slots, _slot(rank * RUNS) + run, carry)
        carry = _after(has_earlier or rank > 0 or run > 0, carry, totals[run], op)
    syncthreads()

    for run in unroll(range(RUNS)):
        carry = get(slots, _slot(run * THREADS + rank), total)
        results: Any = ()
        for item in runs[run]:
            has_carry = run > 0 or len(results) > 0 or has_earlier or rank > 0
            through = _after(has_carry, carry, item, op)
            results += (through if inclusive else carry,)
            carry = through
        _store_run(out, _start(tile, run, plan), results, plan.wide and is_whole)


def _store_run(out: Any, start: int, results: Any, is_wide: bool) -> None:
    if is_wide:
        store_vector(out, start, results)
    else:
        for offset in unroll(range(len(results))):
            if start + offset < len(out):
                out[start + offset] = results[offset]

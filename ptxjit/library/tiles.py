"""The kernels that reduce and scan an array. Each block takes one tile.

A tile is made of runs of a few neighbouring elements, each one wide access. Thread `t` takes runs
`t`, `t + THREADS` and so on, so that a warp's accesses are adjacent. The runs' totals then go
through shared memory to threads that each fold a few neighbouring ones, which keeps their order.
A last, short tile is read in a plainer way, since the function must see no padding.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ptxjit.intrinsics import atomic
from ptxjit.intrinsics.barriers import syncthreads
from ptxjit.intrinsics.grid import blockIdx, gridDim, threadIdx
from ptxjit.intrinsics.iterators import unroll
from ptxjit.intrinsics.memory import shared
from ptxjit.intrinsics.memory.vectors import load_vector, store_vector
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.library.collectives import (
    combined,
    reduce_block,
    reduce_to_first_lane,
    scan_block,
)
from ptxjit.library.slots import get, put, slots_for
from ptxjit.library.words import converted, from_words, to_words
from ptxjit.types import uint32, uint64

THREADS = 256
_POSTED = uint64(1 << 32)
_DIGIT_BITS = 5
_LEVELS = 7  # The digits of the largest grid.


class Plan(NamedTuple):
    """What a kernel is compiled for."""

    op: Any
    model: Any  # A value of the type in which `op` works.
    run: int  # Elements.
    runs: int  # For each thread. It divides 32.
    wide: bool  # Whether the arrays allow a run to be one access.

    @property
    def share(self) -> int:
        return self.runs * self.run

    @property
    def tile(self) -> int:
        return THREADS * self.share


def _slot(run: int) -> int:
    """The place of a run's total in shared memory, padded to avoid bank conflicts."""
    return run + run // WARP_SIZE


def _start(tile: int, run: int, plan: Plan) -> int:
    """The index of the first element of this thread's run number `run`."""
    return tile * plan.tile + (run * THREADS + threadIdx.x) * plan.run


def _load_runs(values: Any, tile: int, plan: Plan) -> Any:
    runs: Any = ()
    for run in unroll(range(plan.runs)):
        start = _start(tile, run, plan)
        source = load_vector(values, start, plan.run, aligned=True) if plan.wide else values
        items: Any = ()
        for offset in unroll(range(plan.run)):
            items += (converted(source[offset if plan.wide else start + offset], plan.model),)
        runs += (items,)
    return runs


def _folded(items: Any, op: Any) -> Any:
    total = items[0]
    for index in unroll(range(1, len(items))):
        total = combined(op, total, items[index])
    return total


def _regrouped(runs: Any, plan: Plan) -> tuple[Any, Any]:
    """The total of this thread's share of adjacent runs, and the shared array of run totals."""
    slots = slots_for(plan.model, _slot(THREADS * plan.runs))
    for run in unroll(range(plan.runs)):
        put(slots, _slot(run * THREADS + threadIdx.x), _folded(runs[run], plan.op))
    syncthreads()
    totals: Any = ()
    for run in unroll(range(plan.runs)):
        totals += (get(slots, _slot(threadIdx.x * plan.runs) + run, plan.model),)
    return _folded(totals, plan.op), slots


def _short_share(values: Any, tile: int, plan: Plan) -> tuple[int, int, Any]:
    """Where this thread's neighbouring elements of a short tile start and end, and their total."""
    start = tile * plan.tile + threadIdx.x * plan.share
    end, total = min(start + plan.share, len(values)), plan.model
    if start < end:
        total = converted(values[start], total)
        for index in range(start + 1, end):
            total = combined(plan.op, total, converted(values[index], total))
    return start, end, total


def _busy_threads(values: Any, tile: int, plan: Plan) -> int:
    return min(THREADS, (len(values) - tile * plan.tile + plan.share - 1) // plan.share)


def reduce_tiles(values: Any, totals: Any, init: Any, plan: Plan) -> None:
    tile = blockIdx.x
    if (tile + 1) * plan.tile <= len(values):
        total, _ = _regrouped(_load_runs(values, tile, plan), plan)
    else:
        _, _, total = _short_share(values, tile, plan)
    total = reduce_block(total, plan.op, threadIdx.x, THREADS, _busy_threads(values, tile, plan))
    if threadIdx.x == 0:
        totals[tile] = total if init is None else combined(plan.op, init, total)


def board_shape(tiles: int, itemsize: int) -> tuple[int, int]:
    """The shape of the zeroed uint64 array where a scan posts totals. Column 0 counts tiles."""
    return -(-itemsize // 4), 1 + 2 * tiles


def _post(board: Any, column: int, value: Any) -> None:
    """Publish `value` to other blocks. Each word has its own flag, so a reader needs no fence."""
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
    """The board's column for the group of `WARP_SIZE**level` tiles that `tile` is in."""
    return 1 + 2 * gridDim.x - (2 * gridDim.x >> level) + (tile >> _DIGIT_BITS * level)


def _digit(tile: int, level: int) -> int:
    return (tile >> _DIGIT_BITS * level) % WARP_SIZE


def _look_back(board: Any, tile: int, total: Any, op: Any) -> Any:
    """The total of all earlier tiles, if there are any. The whole block runs this.

    The decoupled look-back of Merrill and Garland ("Single-pass Parallel Prefix Scan with
    Decoupled Look-back", 2016) takes whichever partial sums are ready, so its rounding varies.
    Here the sums form a fixed tree: the last of every 32 tiles posts their total, the last of
    every 1024 posts theirs, and so on. A warp reads a level for each base-32 digit of `tile`.
    """
    parts = slots_for(total, _LEVELS)
    lane = threadIdx.x % WARP_SIZE
    if threadIdx.x == 0:
        _post(board, _column(0, tile), total)
    for level in range(threadIdx.x // WARP_SIZE, _LEVELS, THREADS // WARP_SIZE):
        if digit := _digit(tile, level):
            part = total
            if lane < digit:
                part = _awaited(board, _column(level, tile) - digit + lane, total)
            part = reduce_to_first_lane(part, op, lane, WARP_SIZE, digit)
            if lane == 0:
                put(parts, level, part)
                # At once, or each group of 32 would wait for the one before it.
                if level == 0 and digit == WARP_SIZE - 1:
                    _post(board, _column(1, tile), combined(op, part, total))
    syncthreads()
    earlier, has_earlier, is_last, level = total, False, True, 0
    while tile >> _DIGIT_BITS * level:
        if digit := _digit(tile, level):
            part = get(parts, level, total)
            earlier = combined(op, part, earlier) if has_earlier else part
            has_earlier = True
        is_last, level = is_last and digit == WARP_SIZE - 1, level + 1
        if is_last and level > 1 and threadIdx.x == 0:
            _post(board, _column(level, tile), combined(op, earlier, total))
    return earlier


def _after(has_carry: bool, carry: Any, value: Any, op: Any) -> Any:
    return combined(op, carry, value) if has_carry else value


def scan_tiles(values: Any, out: Any, board: Any, init: Any, plan: Plan, inclusive: bool) -> None:
    # Tiles are dealt in the order in which blocks start, so none waits for one that cannot run.
    ticket = shared.array(1, uint32)
    if threadIdx.x == 0:
        ticket[0] = atomic.add(board, (0, 0), 1)
    syncthreads()
    tile = min(int(ticket[0]), gridDim.x - 1)  # Shows the optimiser its range.
    if (tile + 1) * plan.tile <= len(values):
        _scan_whole(values, out, board, init, plan, inclusive, tile)
    else:
        _scan_short(values, out, board, init, plan, inclusive, tile)


def _carry(board: Any, init: Any, op: Any, tile: int, total: Any, busy: int) -> tuple[bool, Any]:
    """Whether anything comes before the elements whose `total` this thread has, and its total."""
    _, before, total = scan_block(total, op, threadIdx.x, THREADS, busy)
    carry = _look_back(board, tile, total, op)
    if init is not None:
        carry = combined(op, init, carry) if tile else init
    has_earlier = init is not None or tile > 0
    if 0 < threadIdx.x < busy:
        carry = _after(has_earlier, carry, before, op)
    return has_earlier or threadIdx.x > 0, carry


def _scan_whole(
    values: Any, out: Any, board: Any, init: Any, plan: Plan, inclusive: bool, tile: int
) -> None:
    runs = _load_runs(values, tile, plan)
    total, slots = _regrouped(runs, plan)
    has_carry, carry = _carry(board, init, plan.op, tile, total, THREADS)
    # Each run's slot now gets what comes before that run.
    for run in unroll(range(plan.runs)):
        own = get(slots, _slot(threadIdx.x * plan.runs) + run, total)
        put(slots, _slot(threadIdx.x * plan.runs) + run, carry)
        carry = _after(run > 0 or has_carry, carry, own, plan.op)
    syncthreads()
    for run in unroll(range(plan.runs)):
        carry = get(slots, _slot(run * THREADS + threadIdx.x), total)
        results: Any = ()
        for item in runs[run]:
            through = _after(run > 0 or len(results) > 0 or has_carry, carry, item, plan.op)
            results += (through if inclusive else carry,)
            carry = through
        if plan.wide:
            store_vector(out, _start(tile, run, plan), results, aligned=True)
        else:
            for offset in unroll(range(plan.run)):
                out[_start(tile, run, plan) + offset] = results[offset]


def _scan_short(
    values: Any, out: Any, board: Any, init: Any, plan: Plan, inclusive: bool, tile: int
) -> None:
    start, end, total = _short_share(values, tile, plan)
    has_carry, carry = _carry(board, init, plan.op, tile, total, _busy_threads(values, tile, plan))
    for index in range(start, end):
        item = converted(values[index], total)
        through = _after(index > start or has_carry, carry, item, plan.op)
        out[index] = through if inclusive else carry
        carry = through

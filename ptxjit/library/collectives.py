"""Reductions and scans across the threads of a warp or a block.

Operands are only ever combined with their neighbours, the earlier on the left, in a tree that
depends on nothing but their number. So any associative function will do, with no identity, and
floats round alike on every run. Values may be tuples.
"""

from __future__ import annotations

import operator
from typing import Any

from ptxjit.intrinsics.assembly import architecture
from ptxjit.intrinsics.barriers import syncthreads, syncthreads_count
from ptxjit.intrinsics.grid import blockDim, threadIdx
from ptxjit.intrinsics.warps import ballot_sync, shfl_down_sync, shfl_sync, shfl_up_sync
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.library.slots import get, put, slots_for
from ptxjit.library.words import converted

_DISTANCES = 1, 2, 4, 8, 16


def thread_rank() -> int:
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)


def block_size() -> int:
    return blockDim.x * blockDim.y * blockDim.z


def lanes_beside(rank: int, threads: int) -> int:
    """How many of the first `threads` threads are in the warp of thread `rank`."""
    if threads % WARP_SIZE == 0:
        return WARP_SIZE
    return min(WARP_SIZE, threads - rank // WARP_SIZE * WARP_SIZE)


def combined(op: Any, left: Any, right: Any) -> Any:
    return converted(op(left, right), right)


def shuffled(shuffle: Any, value: Any, argument: int, lanes: int) -> Any:
    return shuffle((1 << lanes) - 1, value, argument)


def reduce_to_first_lane(value: Any, op: Any, lane: int, lanes: int, count: int) -> Any:
    """Fold the values of the first `count` of the warp's `lanes`. Only lane 0 gets the result."""
    for distance in _DISTANCES:
        other = shuffled(shfl_down_sync, value, distance, lanes)
        if lane + distance < count:
            value = combined(op, value, other)
    return value


def reduce_warp(value: Any, op: Any, lane: int, lanes: int, count: int) -> Any:
    return shuffled(shfl_sync, reduce_to_first_lane(value, op, lane, lanes, count), 0, lanes)


def scan_warp(value: Any, op: Any, lane: int, lanes: int, count: int) -> Any:
    """An inclusive scan across a warp. A lane beyond the first `count` keeps its value."""
    for distance in _DISTANCES:
        other = shuffled(shfl_up_sync, value, distance, lanes)
        if distance <= lane < count:
            value = combined(op, other, value)
    return value


def reduce_block(value: Any, op: Any, rank: int, threads: int, count: int) -> Any:
    # The result has a slot of its own, so the next call cannot overwrite it before it is read.
    slots = slots_for(value, WARP_SIZE + 1)
    warp, lane, lanes = rank // WARP_SIZE, rank % WARP_SIZE, lanes_beside(rank, threads)
    value = reduce_to_first_lane(value, op, lane, lanes, min(lanes, count - warp * WARP_SIZE))
    if lane == 0:
        put(slots, warp, value)
    syncthreads()
    if warp == 0:
        warps = (count + WARP_SIZE - 1) // WARP_SIZE
        if lane < warps:
            value = get(slots, lane, value)
        value = reduce_to_first_lane(value, op, lane, lanes, warps)
        if lane == 0:
            put(slots, WARP_SIZE, value)
    syncthreads()
    return get(slots, WARP_SIZE, value)


def scan_block(value: Any, op: Any, rank: int, threads: int, count: int) -> tuple[Any, Any, Any]:
    """The scan up to this thread, that up to the one before (if any), and the block's total."""
    slots = slots_for(value, 2 * WARP_SIZE)
    warp, lane, lanes = rank // WARP_SIZE, rank % WARP_SIZE, lanes_beside(rank, threads)
    warps, valid = (count + WARP_SIZE - 1) // WARP_SIZE, min(lanes, count - warp * WARP_SIZE)
    value = scan_warp(value, op, lane, lanes, valid)
    if lane == valid - 1:
        put(slots, warp, value)
    syncthreads()
    if warp == 0:
        total = get(slots, lane, value) if lane < warps else value
        put(slots, WARP_SIZE + lane, scan_warp(total, op, lane, lanes, warps))
    syncthreads()
    earlier = value
    if 0 < warp and lane < valid:
        earlier = get(slots, WARP_SIZE + warp - 1, value)
        value = combined(op, earlier, value)
    before = shuffled(shfl_up_sync, value, 1, lanes)
    return value, before if lane else earlier, get(slots, WARP_SIZE + warps - 1, value)


def finish_scan(through: Any, before: Any, op: Any, rank: int, init: Any, inclusive: bool) -> Any:
    """What a public scan returns, given the scans up to this thread and up to the one before."""
    if init is None:
        if not inclusive:
            raise TypeError("an exclusive scan needs `init`, which is its first result")
        return through
    if inclusive:
        return combined(op, converted(init, through), through)
    first = converted(init, through)
    return combined(op, first, before) if rank else first


def check_whole_warp(lanes: int) -> None:
    """Fail unless all `lanes` make this call. Only the CPU back end checks."""
    if architecture() == 0 and ballot_sync((1 << lanes) - 1, True) != (1 << lanes) - 1:
        raise RuntimeError("every thread of the warp must make this call; see its `count`")


def check_whole_block(threads: int) -> None:
    if architecture() == 0 and syncthreads_count(True) != threads:
        raise RuntimeError("every thread of the block must make this call; see its `count`")


def checked_count(count: Any, threads: int) -> Any:
    if count is None:
        return threads
    count = operator.index(count)
    if count < 1:
        raise ValueError("`count` must be at least 1")
    return min(count, threads)

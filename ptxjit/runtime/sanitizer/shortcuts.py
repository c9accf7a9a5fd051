"""Settles the common accesses at a fraction of the cost of `accesses`, and to the same effect."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ptxjit.intrinsics.native import memory_at
from ptxjit.runtime.sanitizer.state import (
    CONFLICTS,
    MORE,
    THREAD_BITS,
    UPDATE,
    WRITE,
    Block,
    Region,
    item,
    set_item,
    words,
)
from ptxjit.types import uint8, uint64


@functools.cache
def shortcut(kind: int, reads: bool, only_barriers: bool) -> Callable[..., int]:
    """It returns 1 if the full check is needed. With `only_barriers`, nothing else gives order."""
    conflicts = tuple(kind in CONFLICTS[other] for other in sorted(CONFLICTS))
    writes = kind in (WRITE, UPDATE)

    def settle(block_at: int, region_at: int, address: int, size: int, tag: int) -> int:
        block, region = words(block_at), words(region_at)
        offset, stamp = address - region[Region.START], block[Block.NOW] | tag
        if uint64(offset) >= uint64(region[Region.BYTES]):
            return 1
        cell = offset >> (region[Region.SHIFT] & 63)
        firsts = first = 0
        if region[Region.HAS_STAMPS]:
            if size != 1 << (region[Region.SHIFT] & 63):
                return 1
            if firsts := region[Region.FIRST + kind]:
                first = item(firsts, cell)
                # Since the last tick, this thread or two of its block have passed the same check.
                differing = (first ^ stamp) & ~block[Block.SITE_BITS]
                if kind != WRITE:
                    differing &= ~(MORE | THREAD_BITS if only_barriers and first & MORE else MORE)
                if not differing:
                    return 0
            if (
                (conflicts[0] and _may_race(block, region, 0, cell, stamp))
                or (conflicts[1] and _may_race(block, region, 1, cell, stamp))
                or (conflicts[2] and _may_race(block, region, 2, cell, stamp))
                or (conflicts[3] and _may_race(block, region, 3, cell, stamp))
            ):
                return 1
        if region[Region.UNWRITTEN]:
            bits = memory_at(region[Region.UNWRITTEN] + (offset >> 3), 1, uint8)
            mask = (1 << (size & 15)) - 1 << (offset & 7)
            if mask >> 8 or (reads and bits[0] & mask):
                return 1
            if writes:
                bits[0] &= ~mask
        if not firsts:
            return 0
        if kind == WRITE or not _may_race(block, region, kind, cell, stamp):
            set_item(firsts, cell, stamp)
        elif only_barriers and not first & MORE:
            set_item(firsts, cell, first | MORE)
            set_item(region[Region.SECOND + kind], cell, stamp)
        else:
            return 1
        return 0

    return settle


def _may_race(block: Any, region: Any, kind: int, cell: int, stamp: int) -> Any:
    if not region[Region.FIRST + kind]:
        return False
    first = item(region[Region.FIRST + kind], cell)
    if not _is_plainly_before(block, first, stamp):
        return True
    if not first & MORE:
        return False
    return not _is_plainly_before(block, item(region[Region.SECOND + kind], cell), stamp)


def _is_plainly_before(block: Any, earlier: int, stamp: int) -> Any:
    if (earlier ^ stamp) & block[Block.BLOCK_BITS]:
        return earlier < block[Block.GRID_TIME]
    return earlier < block[Block.BARRIER_TIME] or not (earlier ^ stamp) & THREAD_BITS

"""What a variant of a kernel assumes of its launch. Each assumption is also its guard.

A launch runs the first variant whose facts hold, so a guard that is checked anywhere else must
give the same answer as `Facts.hold`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Dims = tuple[int, int, int]


class LaunchValues(NamedTuple):
    """What the host knows of one launch. A position is the index of a word."""

    words: Sequence[int]  # The leaves of the arguments, as 64 unsigned bits each.
    grid: Dims
    block: Dims
    # For each array's pointer, the addresses of its lowest byte and of the one past its highest.
    # They are equal for an empty array.
    spans: Mapping[int, tuple[int, int]]
    written: Collection[int]  # The pointers that the kernel can write through.

    def signed(self, position: int) -> int:
        word = self.words[position]
        return word - (word >> 63 << 64)

    def is_disjoint(self) -> bool:
        """Whether no written array's span meets the span of another."""
        for position in self.written:
            low, high = self.spans[position]
            for other, (start, end) in self.spans.items():
                if start < high and low < end and start < end and low < high and other != position:
                    return False
        return True


class Bound(NamedTuple):
    """One word, read as signed, is from `low` to `high` and a multiple of a power of two."""

    position: int
    low: int = -(2**63)
    high: int = 2**63 - 1
    multiple: int = 1


class Hardware(NamedTuple):
    """The figures of the device that cost models use. The defaults are an H100's."""

    multiprocessors: int = 132
    resident_threads: int = 2048  # On one multiprocessor.
    resident_shared_bytes: int = 228 * 1024  # Likewise.
    block_shared_bytes: int = 227 * 1024  # The most for one block.
    thread_registers: int = 255  # The most for one thread, which its kernel's options may lower.
    cache_bytes: int = 50 << 20  # Of L2.
    brief_work: int = 2**18  # So many accesses take little longer than a launch does.
    is_targeted: bool = True  # Code is for its own architecture, and not for an older one.


class Typical(NamedTuple):
    """Roughly the launch that a variant was made for. It guides cost models, and is not assumed."""

    grid: Dims = (1, 1, 1)
    words: tuple[tuple[int, int], ...] = ()  # Positions and values, of integers that may vary.
    is_large: bool = False  # Nothing is recorded of a launch that is not.


@dataclass(frozen=True)
class Facts:
    words: tuple[Bound, ...] = ()
    span_limits: tuple[tuple[int, int], ...] = ()  # A pointer, and the most bytes its array spans.
    disjoint: bool = False
    block: Dims | None = None
    max_grid: Dims | None = None
    blocks: tuple[int, int] | None = None  # The fewest and the most in the whole grid.
    hardware: Hardware = Hardware()  # Each device has variants of its own, so this needs no guard.
    typical: Typical = field(default=Typical(), compare=False)

    def hold(self, launch: LaunchValues) -> bool:
        if self.block not in (None, launch.block):
            return False
        if self.blocks and not self.blocks[0] <= math.prod(launch.grid) <= self.blocks[1]:
            return False
        for position, low, high, multiple in self.words:
            if not low <= launch.signed(position) <= high or launch.words[position] % multiple:
                return False
        for position, limit in self.span_limits:
            if launch.spans[position][1] - launch.spans[position][0] > limit:
                return False
        fits_grid = all(map(int.__le__, launch.grid, self.max_grid or ()))
        return fits_grid and (not self.disjoint or launch.is_disjoint())

    def describe(self, names: Sequence[str]) -> list[str]:
        """One phrase for each fact. `names` says what each word is."""
        phrases = []
        for position, low, high, multiple in self.words:
            if low == high:
                phrases.append(f"{names[position]} is {low}")
            elif Bound(position, low, high) != Bound(position):
                phrases.append(f"{names[position]} is from {low} to {high}")
            if multiple > 1 and (low, high) == Bound(position)[1:3]:  # Only a pointer has no range.
                phrases.append(f"{names[position]} is aligned to {multiple} bytes")
            elif multiple > 1 and low != high:
                phrases.append(f"{names[position]} is a multiple of {multiple}")
        phrases += [f"{names[at]} spans at most {limit} bytes" for at, limit in self.span_limits]
        if self.disjoint:
            phrases.append("no written array overlaps another")
        if self.block:
            phrases.append(f"the block is {self.block}")
        if self.max_grid and self.blocks and self.blocks[0] == math.prod(self.max_grid):
            return [*phrases, f"the grid is {self.max_grid}"]
        if self.max_grid:
            phrases.append(f"the grid is at most {self.max_grid}")
        if self.blocks:
            phrases.append(f"the grid has from {self.blocks[0]} to {self.blocks[1]} blocks")
        return phrases


NO_FACTS = Facts()

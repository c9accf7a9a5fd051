"""Estimates what a launch asks of each array, and chooses the windows that would pay."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ptxjit.analysis.accesses import Addresses
from ptxjit.analysis.intervals import contains, recorded, whole
from ptxjit.analysis.loops import frequencies
from ptxjit.analysis.relevance import arrays_among
from ptxjit.ir.facts import Facts, Hardware
from ptxjit.ir.geometry import Geometry
from ptxjit.ir.nodes import Function, Node
from ptxjit.passes.threads.combining.accumulators import MAX_CELLS, Window, Windows, formula
from ptxjit.passes.threads.combining.legality import Atomics, Target, is_fixed
from ptxjit.passes.threads.combining.tiles import Tiling
from ptxjit.types import int32

MAX_RESIDENT_BLOCKS = 16  # On one multiprocessor, of any architecture.
DRIVER_SHARED_BYTES = 1024  # Each block's.
_OTHER_SHARED_BYTES = 8192
_LIKELY_ITERATIONS = 16  # Of a loop that nothing is known about.
_MOST_ITERATIONS = 2**16  # A looser bound than this says nothing about a loop.
_UPDATES_PER_FLUSH = 4  # For each element of a window, if there are blocks enough even so.


@dataclass
class Plan:
    """A new launch. With no `tiling`, its blocks loop over the user's."""

    geometry: Geometry
    windows: Windows
    tiling: Tiling | None = None


@dataclass
class Demand:
    """What a kernel asks of one target."""

    target: Target
    atomics: list[Node]
    updates: int  # A guess at how many the whole launch makes.
    cells: int  # Fixed elements.
    window: Window | None  # With one copy, for the other elements, if there is one that can pay.
    most_copies: int = 1024

    @property
    def window_bytes(self) -> int:
        if self.window is None:
            return 0
        return self.window.nbytes(self.target.operation)


def launched_threads(facts: Facts) -> int:
    """In a launch like the one at hand."""
    assert facts.block is not None and facts.blocks is not None
    fewest, most = facts.blocks
    return min(max(math.prod(facts.typical.grid), fewest), most) * math.prod(facts.block)


def repetitions(kernel: Function, atomics: list[Node]) -> int:
    """A guess at how many of `atomics` one thread runs."""
    runs = frequencies(kernel, _LIKELY_ITERATIONS, _MOST_ITERATIONS - 1)
    return sum(count * len(set(atomics) & set(block.nodes)) for block, count in runs.items())


def find_demands(kernel: Function, atomics: Atomics, points: int = 0) -> list[Demand]:
    """`points` is how many iterations the grid-stride loops make in all, if that is known."""
    threads = launched_threads(kernel.facts)
    return [
        _demand(kernel, target, nodes, max(threads * repetitions(kernel, nodes), points))
        for target, nodes in atomics.deferrable.items()
    ]


def _demand(kernel: Function, target: Target, atomics: list[Node], updates: int) -> Demand:
    fixed = [node for node in atomics if is_fixed(node.args[0], kernel.entry.params)]
    cells = len({formula(node.args[0]) for node in fixed})
    is_scattered = len(fixed) < len(atomics) or cells > MAX_CELLS
    demand = Demand(target, atomics, updates, cells, None)
    if is_scattered and (length := _reach(kernel, target, atomics)):
        operation = target.operation
        is_wide_sum = operation.name == "add" and operation.type.is_integer
        is_wide_sum = is_wide_sum and operation.type.bits == 64
        counts = is_wide_sum and all(contains(whole(int32), recorded(n.args[1])) for n in atomics)
        hardware, window = kernel.facts.hardware, Window(length, 1, counts)
        room = hardware.block_shared_bytes - _OTHER_SHARED_BYTES
        fitting = min(length, room // window.type(operation).itemsize)
        # Even half of the table halves the atomics.
        if 2 * fitting >= length and 2 * updates >= fitting * hardware.multiprocessors:
            demand.window = window._replace(length=fitting)
    return demand


def _reach(kernel: Function, target: Target, atomics: list[Node]) -> int | None:
    """How many elements from the start of the array the atomics are likely to stay within."""
    array = dict(arrays_among(kernel.signature.args, 0)).get(target.position)
    if array is None:
        return None
    likely = dict(kernel.facts.typical.words)
    likely |= {each.position: each.low for each in kernel.facts.words if each.low == each.high}
    words = [likely.get(target.position + at, -1) for at in range(1, len(array.leaves))]
    shape, strides = words[: array.ndim], words[array.ndim :]
    ends = []
    if min(words, default=0) >= 0:
        last = sum((n - 1) * stride for n, stride in zip(shape, strides, strict=False))
        ends.append(last if strides else (math.prod(shape) - 1) * array.element.itemsize)
    addresses = [Addresses()(node.args[0]) for node in atomics]
    if not any(address.scaled for address in addresses):
        ends.append(max(address.offset.interval()[1] for address in addresses))
    if not ends or min(ends) < 0:
        return None
    return -(-(min(ends) + array.element.itemsize) // target.operation.type.itemsize)


def limit_blocks(blocks: int, demands: list[Demand], hardware: Hardware) -> int:
    """Each block clears and sends its windows, so there should not be too many."""
    worth = [d.updates // (_UPDATES_PER_FLUSH * d.window.length) for d in demands if d.window]
    return min(blocks, max(min(worth, default=blocks), hardware.multiprocessors))


def deal_shared_memory(
    demands: list[Demand], threads: int, spare_bytes: int, copies_bytes: int, blocks: int
) -> dict[Target, Window | None]:
    """Windows that fit in `spare_bytes`, with as many copies as fit in `copies_bytes`."""
    chosen = []
    for demand in sorted(demands, key=lambda each: each.window_bytes):
        if demand.window and demand.window_bytes <= spare_bytes:
            spare_bytes -= demand.window_bytes
            chosen.append(demand)
    single = sum(demand.window_bytes for demand in chosen)
    room = min(copies_bytes, single + spare_bytes) // max(single, 1)
    windows: dict[Target, Window | None] = {d.target: None for d in demands if d.cells}
    for demand in chosen:
        assert demand.window is not None
        # Clearing and merging the copies must not take longer than the updates do.
        worth = demand.updates // (blocks * demand.window.length)
        copies = power_of_two_below(min(room, worth, threads & -threads, demand.most_copies))
        windows[demand.target] = demand.window._replace(copies=copies)
    return windows


def power_of_two_below(limit: int) -> int:
    """The largest that is at most `limit`, or else 1."""
    return 1 << max(limit, 1).bit_length() - 1

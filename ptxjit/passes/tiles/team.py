"""The threads of a block, as the passes of this folder write code for them.

A pass may turn some tiles into the code of threads and leave the rest. The ops here cross between
the two, and a crossing costs nothing if the tile turns out to have that layout anyway.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from ptxjit.errors import InternalError
from ptxjit.ir import ops, runs
from ptxjit.ir.nodes import CONST, Block, Function, Node, Op, Scope, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.tiles import Tile
from ptxjit.ir.writer import TRUE, Extent, Writer
from ptxjit.options import environment_flag
from ptxjit.passes.scalar.simplify import substitute
from ptxjit.passes.tiles.layouts import Layout, Point, SharedLayout
from ptxjit.types import Number, Pointer, Space, Tuple, boolean, int32, uint8, uint32, uint64

# Tests set this to 75, 80 or 90, for the CPU back end to run what such a GPU would be given.
EMULATED_ARCHITECTURE = 0

Registers = dict[Point, Node]  # One thread's part of a tile; see `Layout`.

UNPACK = Op("tile_unpack")  # (tile) gives a tuple, in the order of `registers`; attr: a Layout
PACK = Op("tile_pack")  # (numbers...) gives a tile; attr: likewise
SHARE = Op("tile_share", writes=True, scope=Scope.BLOCK)  # (pointer, tile); attr: a SharedLayout
UNSHARE = Op("tile_unshare", reads=True)  # (pointer, is_staged) gives a tile; attr: likewise
BUFFER = Op("buffer", writes=True)  # attr: a Buffer. `writes` keeps two from being merged.
KEEP_BUFFER = Op("keep_buffer", writes=True)  # (pointer): a use, and nothing else.

KEEP = Node(CONST, None)  # What a rule of `Team.rewrite` gives for a node that stays.


class Buffer(NamedTuple):
    nbytes: int
    alignment: int = 16
    lasting: bool = False


class Team(Writer):
    """Tiles are dealt out to `workers` threads. Any others repeat their work, but never store."""

    def __init__(self, function: Function) -> None:
        super().__init__(function.entry)
        assert function.facts.block is not None
        self.function = function
        self.hardware = function.facts.hardware
        self.architecture = function.architecture or EMULATED_ARCHITECTURE
        widened = function.geometry.tile_threads
        self.sizes = (widened, 1, 1) if widened else function.facts.block
        self.threads = math.prod(self.sizes)
        self.workers = 1 << self.threads.bit_length() - 1
        self.lanes = const(uint32, 2 ** min(self.workers, WARP_SIZE) - 1)
        self._checks_alignment = function.architecture == 0 and environment_flag(
            "PTXJIT_VERIFY", False
        )

    def rewrite(
        self,
        rule: Callable[[Node], Node | None],
        enter: Callable[[Block], None] = lambda block: None,
        leave: Callable[[Node, list[Block]], None] = lambda exit, successors: None,
    ) -> None:
        """Calls `rule` for each node in order, and what it writes takes that node's place.

        It gives the node that stands for the old one, None if none does, or `KEEP`. `enter` and
        `leave` may write at the two ends of each block.
        """
        replacements: dict[Node, Node] = {}
        for block in self.function.blocks():
            nodes, exit, successors = block.nodes, block.exit, block.successors
            block.nodes = []
            self.block, self.extents = block, [Extent()]
            enter(block)
            for node in nodes:
                self.span = node.span
                node.args = [replacements.get(arg, arg) for arg in node.args]
                if (new := rule(node)) is KEEP:
                    self.block.nodes.append(node)
                elif new is not None:
                    replacements[node] = new
            exit.args = [replacements.get(arg, arg) for arg in exit.args]
            leave(exit, successors)
            self.block.exit, self.block.successors = exit, successors
        substitute(self.function, replacements)

    # A thread's place. All of these are int32.

    def position(self) -> Node:
        """The thread's number in the block, x first."""
        total = const(int32, 0)
        for axis, size in reversed(list(zip("xyz", self.sizes, strict=True))):
            if size > 1:
                index = self.op(ops.REGISTER, int32, attr=f"tid.{axis}", range=(0, size - 1))
                total = self.binary(ops.ADD, self.binary(ops.MUL, total, size), index)
        return total

    def rank(self) -> Node:
        """The number of the worker that this thread is, or repeats."""
        if self.threads == self.workers:
            return self.position()
        return self.binary(ops.AND, self.position(), self.workers - 1)

    def spread(self, values: Sequence[int], rank: Node | None = None) -> Node:
        """The exclusive or of those `values` whose bit is set in `rank`, or else the thread's."""
        masks: dict[int, int] = defaultdict(int)  # The bits of the rank that move by each distance.
        for at, value in enumerate(values):
            for power in range(value.bit_length()):
                if value >> power & 1:
                    masks[power - at] |= 1 << at
        total = const(int32, 0)
        for distance, mask in masks.items():
            part = self.binary(ops.AND, rank or self.position(), mask)
            part = self.binary(ops.SHL if distance > 0 else ops.SHR, part, abs(distance))
            total = self.binary(ops.XOR, total, part)
        if total.op is not CONST and total.op is not ops.REGISTER:
            total.range = 0, reduce(int.__or__, values)
        return total

    def indices(self, layout: Layout) -> list[Node]:
        """What this thread adds to each index of its registers."""
        axes = range(len(layout.shape))
        return [self.spread([bit[axis] for bit in layout.threads]) for axis in axes]

    def is_first_holder(self, copy_bits: int) -> Node:
        """True in one of the threads whose ranks differ only in `copy_bits`."""
        mask = copy_bits | (self.workers if self.threads > self.workers else 0)
        return self.compare(self.binary(ops.AND, self.position(), mask), "==", 0) if mask else TRUE

    def is_in_shape(self, layout: Layout, point: Point, axes: Sequence[int] | None = None) -> Node:
        """Whether this thread's register `point` is no padding, along `axes` or else along all."""
        tests = [
            self.compare(self.indices(layout)[axis], "<", layout.shape[axis] - point[axis])
            for axis in (range(len(point)) if axes is None else axes)
            if point[axis] + layout.reach[axis] >= layout.shape[axis]
        ]
        return self.all(tests)

    # Crossings

    def unpack(self, tile: Node, layout: Layout, zero_padding: bool = False) -> Registers:
        element, points = tile.type.element, layout.registers
        values = self.op_with_results(UNPACK, [element] * len(points), tile, attr=layout)
        registers = dict(zip(points, values, strict=True))
        return self.padded_with(const(element, 0), registers, layout) if zero_padding else registers

    def pack(self, registers: Registers, layout: Layout) -> Node:
        values = [registers[point] for point in layout.registers]
        return self.op(PACK, Tile(values[0].type, layout.shape), *values, attr=layout)

    def share(self, tile: Node, pointer: Node, layout: SharedLayout) -> None:
        """Writes a tile to shared memory, with zeros in the padding and with no barrier."""
        self.op(SHARE, None, pointer, tile, attr=layout)

    def unshare(self, pointer: Node, layout: SharedLayout, type: Tile, is_staged: bool) -> Node:
        """`is_staged` lets a later product read the memory: it stays, and its padding is zero."""
        return self.op(UNSHARE, type, pointer, const(boolean, is_staged), attr=layout)

    def padded_with(
        self, fill: Node, registers: Registers, layout: Layout, axes: Sequence[int] | None = None
    ) -> Registers:
        return {
            point: self.select(self.is_in_shape(layout, point, axes), value, fill)
            for point, value in registers.items()
        }

    # Memory and cooperation

    def buffer(self, nbytes: int, alignment: int = 16, lasting: bool = False) -> Node:
        """Shared memory, from here to the last use of the pointer. The whole block must come here.

        A barrier is put here if the memory's earlier use needs one. A `lasting` buffer has memory
        of its own for the whole kernel, and gets no barrier.
        """
        return self.op(BUFFER, Pointer(Space.SHARED), attr=Buffer(nbytes, alignment, lasting))

    def keep(self, buffer: Node) -> None:
        """Says that a buffer is in use up to here, by something that has no pointer to it."""
        self.op(KEEP_BUFFER, None, buffer)

    def barrier(self) -> None:
        self.op(ops.BARRIER, None, attr=Space.SHARED)

    def sync_warp(self) -> None:
        self.op(ops.SYNC_WARP, None, self.lanes)

    def offset(self, pointer: Node, index: Node | int, unit: int = 1) -> Node:
        """`index` units of so many bytes further on."""
        index = index if isinstance(index, Node) else const(int32, index)
        return self.op(ops.OFFSET, pointer.type, pointer, index, const(index.type, 1), attr=unit)

    def shared_address(
        self,
        pointer: Node,
        layout: SharedLayout,
        itemsize: int,
        thread_bits: Sequence[Point],
        point: Point,
        rank: Node | None = None,
    ) -> Node:
        """Of the element at `point` plus those `thread_bits` that `spread` would take."""
        offsets = [layout.offset(bit) for bit in thread_bits]
        varying, fixed = reduce(int.__or__, offsets, 0), layout.offset(point)
        # Bits that no thread changes are added, so that they become part of the instruction.
        own = self.binary(ops.XOR, self._spread_once(tuple(offsets), rank), fixed & varying)
        return self.offset(self.offset(pointer, own, itemsize), fixed & ~varying, itemsize)

    def _spread_once(self, values: tuple[int, ...], rank: Node | None) -> Node:
        for extent in self.extents:
            if (values, rank) in extent.shared:
                return extent.shared[values, rank]
        return self.extents[-1].shared.setdefault((values, rank), self.spread(values, rank))

    def load_run(
        self,
        type: Number,
        pointer: Node,
        count: int,
        condition: Node = TRUE,
        fill: Node | None = None,
        unchanging: bool = False,
    ) -> list[Node]:
        """See `ir.runs`. Where `condition` is false each number is `fill`, which defaults to 0."""
        stored = uint8 if type is boolean else type
        fill = const(stored, 0) if fill is None else self.cast(fill, stored)
        self._check_alignment(pointer, condition, count, type)
        run = self.op(
            runs.LOAD_RUN, Tuple((stored,) * count), pointer, condition, fill, attr=unchanging
        )
        return [self.cast(self.op(ops.EXTRACT, stored, run, attr=at), type) for at in range(count)]

    def store_run(self, pointer: Node, values: Sequence[Node], condition: Node = TRUE) -> None:
        self._check_alignment(pointer, condition, len(values), values[0].type)
        stored = [self.cast(each, uint8) if each.type is boolean else each for each in values]
        self.op(runs.STORE_RUN, None, pointer, condition, *stored)

    def add_run(self, pointer: Node, values: Sequence[Node], condition: Node = TRUE) -> None:
        """Adds each atomically. There may be as many as `runs.longest_addition` allows, or one."""
        type, architecture = values[0].type, self.function.architecture

        def one_by_one() -> None:
            for index, value in enumerate(values):
                address = self.offset(pointer, index, type.itemsize)
                self.op(ops.ATOMIC, type, address, value, attr="add")

        self._check_alignment(pointer, condition, len(values), type)
        is_global = pointer.type.space is Space.GLOBAL
        if is_global and architecture and runs.longest_addition(type, architecture):
            self.op(runs.ADD_RUN, None, pointer, condition, *values)
        else:
            self.when(condition, one_by_one)

    def _check_alignment(self, pointer: Node, condition: Node, count: int, type: Number) -> None:
        """A GPU would fault where the CPU does not care."""
        if self._checks_alignment and count > 1:
            address = self.op(ops.BITCAST, uint64, pointer)
            excess = self.binary(ops.AND, address, count * type.itemsize - 1)
            is_fine = self.binary(ops.OR, self.compare(excess, "==", 0), self.invert(condition))
            message = ("a wide access of a tile is not aligned",)
            failure = ops.Failure(InternalError, message, ops.Level.ALWAYS, self.span)
            self.op(ops.CHECK, None, is_fine, attr=failure)

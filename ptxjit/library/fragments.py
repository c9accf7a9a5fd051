"""Matrices that are spread over the lanes of a warp, and their moves to and from memory.

On both back ends, a fragment is the grid of 8x8 blocks that `ir.matrices` describes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import NONE, Value, scalar, tuple_of
from ptxjit.intrinsics.arrays import indexing
from ptxjit.intrinsics.arrays.elements import load as load_element, store as store_element
from ptxjit.intrinsics.assembly import (
    by_architecture,
    check_alignment,
)
from ptxjit.intrinsics.declare import bounds_level
from ptxjit.intrinsics.memory import vectors
from ptxjit.intrinsics.warps import laneid
from ptxjit.ir import ops
from ptxjit.ir.matrices import load_blocks, load_blocks_by_lane
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.library import words
from ptxjit.types import Machine, Number, Space, Type, int64, uint32, uint64

Role = Literal["left", "right", "accumulator"]
Block = tuple[int, int]

# The blocks of a 16x16 tile, in the order in which one `ldmatrix` loads them.
_QUARTERS = (0, 0), (1, 0), (0, 1), (1, 1)


@dataclass(frozen=True)
class Fragment(Type):
    role: Role
    element: Number
    shape: tuple[int, int]

    def __repr__(self) -> str:
        name = self.role if self.role == "accumulator" else f"{self.role} operand"
        return f"a {self.shape[0]}x{self.shape[1]} {self.element} {name}"

    @cached_property
    def blocks(self) -> list[Block]:
        return list(itertools.product(range(self.shape[0] // 8), range(self.shape[1] // 8)))

    @cached_property
    def leaves(self) -> tuple[Machine, ...]:
        """An operand's pairs are packed, each in one word."""
        pair = (self.element, self.element) if self.role == "accumulator" else (uint32,)
        return pair * len(self.blocks)


def elements(emit: Emitter, fragment: Value) -> list[Value]:
    """This lane's elements, two for each block."""
    type = fragment.type
    if type.role == "accumulator":
        return list(map(scalar, fragment.parts))
    leaves = [type.element] * 2 * len(type.blocks)
    return list(map(scalar, words.unpack(emit, fragment.parts, leaves)))


def from_elements(emit: Emitter, type: Fragment, items: Sequence[Value]) -> Value:
    parts = [emit.convert(item, type.element).node for item in items]
    return Value(type, parts if type.role == "accumulator" else words.pack(emit, parts))


def lane_id(emit: Emitter) -> Node:
    return emit.cast(emit.constant(laneid).node, int64)


def places(emit: Emitter, type: Fragment) -> tuple[tuple[Node, Node], list[tuple[int, int]]]:
    """The row and column of this lane's first element, and each element's distance from that."""
    lane = lane_id(emit)
    line = emit.binary(ops.SHR, lane, 2)
    along = emit.binary(ops.MUL, emit.binary(ops.AND, lane, 3), 2)
    if type.role == "right":
        return (along, line), [(8 * i + e, 8 * j) for i, j in type.blocks for e in (0, 1)]
    return (line, along), [(8 * i, 8 * j + e) for i, j in type.blocks for e in (0, 1)]


class Tile:
    """The part of an array's last two axes that a fragment comes from or goes to."""

    def __init__(
        self, emit: Emitter, array: Value, index: Value, type: Fragment, masked: bool
    ) -> None:
        items = indexing.index_items(index)
        if array.type.ndim < 2 or len(items) != array.type.ndim:
            raise TypingError(
                "a fragment needs an array with two or more axes and an index for each, "
                f"but this is {array.type} with {len(items)}"
            )
        if not isinstance(array.type.element, Number):
            raise TypingError(f"a fragment cannot hold {array.type.element}", array.span)
        self.emit, self.array, self.type, self.masked = emit, array, type, masked
        self.strides = arrays.byte_strides(emit, array)[-2:]
        self.extents = arrays.extents(array)[-2:]
        outer = [indexing.position(emit, array, *each) for each in enumerate(items[:-2])]
        if not all(isinstance(item.type, Number) and item.type.is_integer for item in items[-2:]):
            raise TypingError(f"an index is made of integers, but this is {index.type}", index.span)
        self.start = [emit.cast(item.node, int64) for item in items[-2:]]
        self.matrix = arrays.address(emit, array, [*outer, const(int64, 0), const(int64, 0)])
        if not masked:
            emit.check(
                self.is_inside(),
                IndexError,
                f"a {type.shape[0]}x{type.shape[1]} fragment at (",
                *(self.start[0], ", ", self.start[1], ") is out of bounds for "),
                *(f"{array.describe('an array')}, whose matrices have shape (", self.extents[0]),
                *(", ", self.extents[1], ")"),
                level=bounds_level(emit),
            )

    def is_inside(self) -> Node:
        emit = self.emit
        tests = [
            emit.binary(
                ops.AND,
                emit.compare(start, ">=", 0),
                emit.compare(start, "<=", emit.binary(ops.SUB, extent, length)),
            )
            for start, extent, length in zip(self.start, self.extents, self.type.shape, strict=True)
        ]
        return emit.binary(ops.AND, tests[0], tests[1])

    def address(self, row: Node | int, column: Node | int, origin: Node | None = None) -> Node:
        """Counted from the element at `origin`, or else from the tile's first."""
        emit = self.emit
        steps = [each if isinstance(each, Node) else const(int64, each) for each in (row, column)]
        if origin is None:
            origin = self.matrix
            steps = [emit.binary(ops.ADD, *pair) for pair in zip(self.start, steps, strict=True)]
        terms = steps[0], self.strides[0], steps[1], self.strides[1]
        return emit.op(ops.ADDRESS, origin.type, origin, *terms, attr=1)

    def lane_elements(self) -> Iterator[tuple[Node, partial[Node]]]:
        """For each of this lane's elements, whether to move it, and what gives its address."""
        emit = self.emit
        first, distances = places(emit, self.type)
        for distance in distances:
            place = [emit.binary(ops.ADD, *pair) for pair in zip(first, distance, strict=True)]
            wanted = emit.constant(True).node
            if self.masked:
                for start, step, extent in zip(self.start, place, self.extents, strict=True):
                    at = emit.cast(emit.binary(ops.ADD, start, step), uint64)
                    inside = emit.compare(at, "<", emit.cast(extent, uint64))
                    wanted = emit.binary(ops.AND, wanted, inside)
            yield wanted, partial(self.address, *place)


def load(tile: Tile) -> Value:
    emit, element = tile.emit, tile.array.type.element
    if (axis := _axis_of_lines(tile)) is not None:
        return _load_lines(tile, axis)
    zero = emit.convert(emit.constant(0), element)
    items = [
        emit.either(wanted, partial(_load_at, emit, element, address), lambda: zero)
        for wanted, address in tile.lane_elements()
    ]
    return from_elements(emit, tile.type, items)


def _load_at(emit: Emitter, element: Number, address: partial[Node]) -> Value:
    return load_element(emit, element, address())


def _axis_of_lines(tile: Tile) -> int | None:
    """The axis along which `ldmatrix` can read lines of 16 bytes, if it can."""
    array = tile.array.type
    fits = array.space is Space.SHARED and array.element is tile.type.element
    if not fits or tile.masked or tile.type.role == "accumulator":
        return None
    strides = [stride.attr if stride.op is CONST else 1 for stride in tile.strides]
    return next(
        (axis for axis in (1, 0) if strides[axis] == 2 and strides[1 - axis] % 16 == 0), None
    )


def _load_lines(tile: Tile, axis: int) -> Value:
    """Each `ldmatrix.x4` loads a 16x16 tile. Lane `8 * q + r` points at line `r` of quarter `q`."""
    emit, type = tile.emit, tile.type
    transposed = (type.role == "right") == (axis == 1)
    lane = lane_id(emit)
    check_alignment(emit, tile.address(0, 0), 16, "a fragment in this shared array")

    def line_of(row: int, column: int, lane: Node) -> Node:
        place = [
            emit.binary(ops.AND, lane, 8),
            emit.binary(ops.AND, emit.binary(ops.SHR, lane, 1), 8),
        ]
        place[1 - axis] = emit.binary(ops.ADD, place[1 - axis], emit.binary(ops.AND, lane, 7))
        return tile.address(row, column, tile.address(place[0], place[1]))

    def gathered(read: Callable[[Callable[[Node], Node]], list[Node]]) -> Value:
        found: dict[Block, Node] = {}
        for i, j in type.blocks:
            if i % 2 == j % 2 == 0:
                quarters = read(partial(line_of, 8 * i, 8 * j))
                blocks = [(i + down, j + across) for down, across in _QUARTERS]
                found.update(zip(blocks, quarters, strict=True))
        return Value(type, [found[block] for block in type.blocks])

    return by_architecture(
        emit,
        lambda: gathered(lambda line: load_blocks(emit, line(lane), transposed)),
        lambda: gathered(lambda line: load_blocks_by_lane(emit, lane, line, transposed)),
    )


def store(tile: Tile, fragment: Value) -> None:
    emit, element = tile.emit, tile.array.type.element
    items = [emit.convert(item, element) for item in elements(emit, fragment)]

    def store_one(address: partial[Node], item: Value) -> Value:
        store_element(emit, element, address(), item)
        return NONE

    def one_by_one() -> Value:
        for (wanted, address), item in zip(tile.lane_elements(), items, strict=True):
            emit.either(wanted, partial(store_one, address, item), lambda: NONE)
        return NONE

    if tile.type.role == "right" or not vectors.can_be_in_vector(element):
        one_by_one()
        return
    pair = vectors.vector_of(element, 2)

    def in_pairs() -> Value:
        first, distances = places(emit, tile.type)
        origin = tile.address(*first)
        for at in range(0, len(items), 2):
            address = tile.address(*distances[at], origin)
            vectors.store(emit, pair, address, tuple_of(items[at : at + 2]))
        return NONE

    offset = emit.binary(ops.MUL, tile.start[1], element.itemsize)
    excess = emit.cast(emit.op(ops.BITCAST, uint64, tile.matrix), int64)
    for term in (offset, tile.strides[0]):
        excess = emit.binary(ops.OR, excess, term)
    has_pairs = emit.binary(
        ops.AND,
        emit.compare(emit.binary(ops.AND, excess, pair.alignment - 1), "==", 0),
        emit.compare(tile.strides[1], "==", element.itemsize),
    )
    if tile.masked:
        has_pairs = emit.binary(ops.AND, has_pairs, tile.is_inside())
    emit.either(has_pairs, in_pairs, one_by_one)

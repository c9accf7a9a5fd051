"""What is known of the memory that a tile's access touches, and the addresses of its elements."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

from ptxjit.analysis.aliasing import find_aliasing
from ptxjit.analysis.alignment import WIDEST_ACCESS, Multiples
from ptxjit.analysis.ranges import find_ranges
from ptxjit.ir import ops, runs, tiles
from ptxjit.ir.nodes import CONST, Function, Interval, Node, const
from ptxjit.ir.writer import TRUE
from ptxjit.passes.tiles.layouts import Layout, Point, Shape
from ptxjit.passes.tiles.team import Team
from ptxjit.types import int32, int64

_LARGEST_MULTIPLE = 2**20  # No tile is longer.
_MAX_CONSTANT_OFFSET = 2**28  # As in `memory.addressing`.


class WindowFacts(NamedTuple):
    """The attr of a tile's access, once `describe_windows` has run."""

    axis: int  # Along which memory is adjacent, or is most likely to be.
    is_adjacent: bool  # It is known to be.
    run: int  # So many elements along `axis` start at a multiple of their size, up to 16 bytes.
    whole_run: int  # Likewise, and the array's edge falls between two such runs.
    starts_inside: tuple[bool, ...]  # For each axis: the origin is not negative.
    ends_inside: tuple[bool, ...]  # For each axis: the tile does not pass the array's far edge.
    unchanging: bool  # Nothing writes the array during the launch.


def describe_windows(function: Function) -> None:
    """Gives each access of a tile its `WindowFacts`."""
    ranges, aliasing = find_ranges(function), find_aliasing(function)
    architecture = Team(function).architecture
    multiples = Multiples(function, most=_LARGEST_MULTIPLE)
    for node in function.nodes():
        if node.op in tiles.ACCESSES:
            seen = dict(zip(node.args, ranges.operands[node], strict=True))
            node.attr = _describe(node, seen, multiples, aliasing.is_unchanging(node.args[0]))
        if node.op is tiles.ATOMIC_ADD:
            most = runs.longest_addition(tiles.accessed_type(node).element, architecture) or 1
            run, whole_run = min(node.attr.run, most), min(node.attr.whole_run, most)
            node.attr = node.attr._replace(run=run, whole_run=whole_run)


def _describe(
    access: Node, ranges: dict[Node, Interval | None], multiples: Multiples, unchanging: bool
) -> WindowFacts:
    window, type = tiles.window_of(access), tiles.accessed_type(access)
    size = type.element.itemsize
    starts, ends = [], []
    for origin, extent, length in zip(window.origin, window.extents, type.shape, strict=True):
        (low, high), (shortest, _) = ranges[origin] or (0, 0), ranges[extent] or (0, 0)
        starts.append(low > -multiples[origin])
        ends.append(high - high % multiples[origin] + length <= shortest)

    axis = _inner_axis(window.strides, type.shape)
    stride = window.strides[axis]
    is_adjacent = stride.op is CONST and stride.attr == size
    alignment = min(multiples[window.pointer], WIDEST_ACCESS)
    for other in set(range(type.ndim)) - {axis}:
        rows = multiples[window.origin[other]] if type.shape[other] == 1 else 1
        alignment = min(alignment, multiples[window.strides[other]] * rows)
    run = math.gcd(max(alignment // size, 1), multiples[window.origin[axis]], type.shape[axis])
    run = run if is_adjacent else 1
    whole_run = run if ends[axis] else math.gcd(run, multiples[window.extents[axis]])
    return WindowFacts(axis, is_adjacent, run, whole_run, tuple(starts), tuple(ends), unchanging)


def _inner_axis(strides: Sequence[Node], shape: Shape) -> int:
    """Of two strides, one that is known is taken to be the shorter."""

    def distance(axis: int) -> tuple[bool, float]:
        stride = strides[axis]
        return shape[axis] == 1, (stride.op is CONST and abs(stride.attr)) or math.inf

    return min(reversed(range(len(shape))), key=distance)


class Placed:
    """One thread's elements of a tile's access: where each is, and whether it is in the array.

    `origin` replaces the access's own, and must keep to its facts wherever the result is used.
    """

    def __init__(
        self, team: Team, access: Node, layout: Layout, origin: Sequence[Node] | None = None
    ) -> None:
        self._team, self._layout = team, layout
        self._window = tiles.window_of(access)
        self._origin = self._window.origin if origin is None else origin
        self._facts: WindowFacts = access.attr
        self._shape = tiles.accessed_type(access).shape
        self._own = team.indices(layout)
        self._first = [
            team.binary(ops.ADD, start, team.cast(own, int64))
            for start, own in zip(self._origin, self._own, strict=True)
        ]
        self._bounds = [self._bounds_along(axis) for axis in range(len(self._shape))]

    def address(self, point: Point) -> Node:
        """Constant steps are added last, so that many accesses share one register."""
        team, (pointer, _, strides, _) = self._team, self._window
        terms: list[Node] = []
        steps: list[Node] = []
        constant = 0
        for first, index, stride in zip(self._first, point, strides, strict=True):
            if stride.op is CONST and abs(index * stride.attr) <= _MAX_CONSTANT_OFFSET:
                constant += index * stride.attr
            elif all(self._facts.starts_inside):  # Then no part of the sum is far outside.
                steps += const(int64, index), stride
            else:
                first = team.binary(ops.ADD, first, index)
            terms += first, stride
        address = team.op(ops.OFFSET, pointer.type, pointer, *terms, attr=1)
        if steps:
            address = team.op(ops.OFFSET, pointer.type, address, *steps, attr=1)
        return team.offset(address, const(int64, constant))

    def condition(self, point: Point, ends_inside: bool = False) -> Node:
        """Whether the element is in both the tile and the array.

        `ends_inside` promises that the test of that name holds, along the inner axis.
        """
        tests = [
            self._is_inside(axis, index, ends_inside and axis == self._facts.axis)
            for axis, index in enumerate(point)
        ]
        return self._team.all(tests)

    def moved(self, distance: Node) -> Placed:
        """For the conditions of elements that are `distance`, an int32, along the inner axis."""
        moved, axis = copy.copy(self), self._facts.axis
        low, high = self._bounds[axis]
        moved._bounds = list(self._bounds)
        moved._bounds[axis] = (
            low and self._team.binary(ops.SUB, low, distance),
            self._team.binary(ops.SUB, high, distance),
        )
        return moved

    def ends_inside(self, axis: int) -> Node:
        """Whether the whole tile stops short of the array's far edge. All threads agree."""
        last_start = self._team.binary(ops.SUB, self._window.extents[axis], self._shape[axis])
        return self._team.compare(self._origin[axis], "<=", last_start)

    def _bounds_along(self, axis: int) -> tuple[Node | None, Node]:
        """The indices of this thread's registers that count, from one to before the other."""
        team, length = self._team, self._shape[axis]
        origin, extent = self._origin[axis], self._window.extents[axis]
        low, high = None, const(int32, length)
        if not self._facts.starts_inside[axis]:
            origin = team.binary(ops.MAX, origin, -length)
            before = team.binary(ops.SUB, 0, team.binary(ops.MIN, origin, 0))
            low = team.binary(ops.SUB, team.cast(before, int32), self._own[axis])
        if not self._facts.ends_inside[axis]:
            left = team.binary(ops.MAX, team.binary(ops.SUB, extent, origin), 0)
            high = team.cast(team.binary(ops.MIN, left, length), int32)
        return low, team.binary(ops.SUB, high, self._own[axis])

    def _is_inside(self, axis: int, index: int, ends_inside: bool) -> Node:
        team, (low, high) = self._team, self._bounds[axis]
        is_in_tile = index + self._layout.reach[axis] < self._shape[axis]
        is_short = is_in_tile and (ends_inside or self._facts.ends_inside[axis])
        test = TRUE if is_short else team.compare(high, ">", index)
        return test if low is None else team.binary(ops.AND, test, team.compare(low, "<=", index))

"""Whether the copy engine can make a tile's access, and the boxes that it then copies."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace

from ptxjit.analysis.aliasing import Aliasing
from ptxjit.analysis.intervals import recorded
from ptxjit.analysis.relevance import arrays_among
from ptxjit.ir import hopper, ops, tiles
from ptxjit.ir.nodes import CONST, Function, Interval, Node, const
from ptxjit.ir.tensor_maps import (
    GRANULE,
    MOST_BOX_EXTENT,
    MOST_EXTENT,
    MOST_STRIDE,
    Size,
    TensorMap,
)
from ptxjit.passes.tiles.layouts import Point
from ptxjit.passes.tiles.team import Team
from ptxjit.passes.tiles.windows import WindowFacts
from ptxjit.types import int32, int64, uint64


class NoMap(Exception):
    """Its text says why the copy engine cannot make an access."""


@dataclass(frozen=True)
class Mapped:
    """The array of an access, as the host can describe it."""

    array: Node  # The kernel's parameter.
    map: TensorMap  # With no box yet.
    facts: WindowFacts
    # The axes whose extents only the kernel knows. Along them the map is as long as can be, and is
    # placed so that it ends where the view does.
    ragged: tuple[int, ...]

    def descriptor(self, team: Team, columns: int, rows: int) -> Node:
        """The address of its tensor map for boxes of this shape, which the kernel now takes."""
        assert rows <= MOST_BOX_EXTENT
        map, geometry = self.map._replace(box=(columns, rows)), team.function.geometry
        maps = tuple(dict.fromkeys([*geometry.tensor_maps, map]))
        team.function.geometry = replace(geometry, tensor_maps=maps)
        return team.op(hopper.TENSOR_MAP, uint64, attr=maps.index(map))

    def coordinates(self, team: Team, access: Node, within: Point = (0, 0)) -> list[Node]:
        """The four of the box that starts at `within` the tile."""
        window, shape = tiles.window_of(access), tiles.accessed_type(access).shape
        found, offset = [], const(int64, 0)
        if window.pointer is not self.array:
            view, whole = (team.op(ops.BITCAST, int64, p) for p in (window.pointer, self.array))
            offset = team.binary(ops.SUB, view, whole)
        for axis in self.facts.axis, 1 - self.facts.axis:
            origin, extent = window.origin[axis], window.extents[axis]
            # Where the tile is wholly outside, its origin might not fit in 32 bits.
            tests = []
            if not self.facts.ends_inside[axis]:
                tests.append(team.compare(origin, "<", extent))
            if not self.facts.starts_inside[axis]:
                tests += team.compare(origin, ">", -shape[axis]), team.compare(extent, ">", 0)
            if axis in self.ragged:
                end = team.add(origin, shape[axis]) if self.facts.ends_inside[axis] else extent
                origin = team.add(origin, team.binary(ops.SUB, MOST_EXTENT, end))
                offset = team.add(offset, team.mul(end, window.strides[axis]))
            start = team.select(team.all(tests), team.cast(origin, int32), MOST_EXTENT)
            found.append(team.binary(ops.ADD, start, within[axis]))
        if self.ragged:  # This makes up for the granules that the fourth coordinate goes back.
            spare = GRANULE - self.map.itemsize if self.facts.axis in self.ragged else GRANULE
            offset = team.add(offset, MOST_EXTENT * spare)
        granules = team.cast(team.binary(ops.FLOORDIV, offset, GRANULE), int32)
        return [*found, granules, const(int32, MOST_EXTENT if self.ragged else 0)]


def mapped(function: Function, access: Node, aliasing: Aliasing) -> Mapped:
    """Raises `NoMap` unless the variant's facts ensure that the driver can make the map."""
    window, facts, params = tiles.window_of(access), access.attr, function.entry.params
    itemsize = tiles.accessed_type(access).element.itemsize
    [array, *others] = aliasing.roots.get(window.pointer) or [window.pointer]
    if others or array not in params:
        raise NoMap("its array is not a view of one argument")
    position = params.index(array)
    bounds = (bound for bound in function.facts.words if bound.position == position)
    is_aligned = any(bound.multiple % GRANULE == 0 for bound in bounds)
    if not (is_aligned and facts.is_adjacent and facts.run * itemsize == GRANULE):
        raise NoMap(f"its rows are not known to be contiguous and aligned to {GRANULE} bytes")
    along, across = facts.axis, 1 - facts.axis
    stride = _size(window.strides[across], params, MOST_STRIDE)
    known: dict[int, Size] = {}
    with suppress(NoMap):  # Columns cannot be ragged unless rows are too.
        for axis in along, across:
            known[axis] = _size(window.extents[axis], params, MOST_EXTENT)
    ragged = tuple(axis for axis in (along, across) if axis not in known)
    if not all(facts.starts_inside[axis] for axis in ragged):
        raise NoMap("its view's shape is not known at the launch, and its origin may be negative")
    if along in ragged and facts.whole_run != facts.run:
        raise NoMap(f"its view's rows are not known to end at multiples of {GRANULE} bytes")
    if ragged and _as_product(window.strides[across], params)[1][0] == 0:
        raise NoMap("its view may have any number of rows, all in one place")
    if (ragged or window.pointer is not array) and not _views_start_nearby(function, position):
        raise NoMap("its array may be very large, or have a negative stride")
    columns, rows = (known.get(axis, Size(MOST_EXTENT)) for axis in (along, across))
    return Mapped(
        array, TensorMap(position, itemsize, columns, rows, stride, (0, 0)), facts, ragged
    )


def _views_start_nearby(function: Function, position: int) -> bool:
    """Whether every view of an array starts at or after it, and near enough for an int32."""
    array = dict(arrays_among(function.signature.args, 0)).get(position)
    span = dict(function.facts.span_limits).get(position, math.inf)
    if array is None or span > GRANULE * MOST_EXTENT // 4:
        return False
    strides = function.entry.params[position + 1 + array.ndim : position + len(array.leaves)]
    return all(recorded(stride)[0] >= 0 for stride in strides)


def _size(node: Node, params: list[Node], most: int) -> Size:
    size, (low, high) = _as_product(node, params)
    if low < 0 or high > most:
        raise NoMap("an extent or a stride of its array may be negative or very large")
    return size


def _as_product(node: Node, params: list[Node]) -> tuple[Size, Interval]:
    if node.op is CONST:
        return Size(node.attr), (node.attr, node.attr)
    if node in params and node.type is int64:
        return Size(1, (params.index(node),)), recorded(node)
    if node.op is ops.SHL and node.args[1].op is CONST and 0 <= node.args[1].attr < 32:
        factors = [node.args[0], const(int64, 1 << node.args[1].attr)]
    elif node.op is ops.MUL:
        factors = list(node.args)
    else:
        raise NoMap("an extent or a stride of its view is not known at the launch")
    (left, ends), (right, others) = (_as_product(each, params) for each in factors)
    products = [one * other for one in ends for other in others]
    size = Size(left.factor * right.factor, left.positions + right.positions)
    return size, (min(products), max(products))

"""Puts the operands of products in shared memory, where every thread can read what it needs.

A staged tile is an `unshare` of memory in panels. A product reads that memory itself, so the tile
never comes to registers unless something else uses it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ptxjit.ir import tiles
from ptxjit.ir.nodes import Node
from ptxjit.ir.tiles import Tile
from ptxjit.passes.tiles.ahead import operand_source
from ptxjit.passes.tiles.layouts import Point, SharedLayout, padded
from ptxjit.passes.tiles.panels import PIECE_BYTES, WIDEST_PANEL, in_panels
from ptxjit.passes.tiles.team import UNSHARE, Team
from ptxjit.types import Number

LINE, DEPTH = 0, 1  # The axes of a `Staged` operand.


class Use(NamedTuple):
    """A tile under any transposes, and the axis of it that a product sums over."""

    source: Node
    summed_axis: int


def uses_of(product: Node) -> tuple[Use, Use]:
    (a, a_is_transposed), (b, b_is_transposed) = map(operand_source, product.args[:2])
    return Use(a, 0 if a_is_transposed else 1), Use(b, 1 if b_is_transposed else 0)


def staged_layout(type: Tile, axis: int, summed_axes: Collection[int]) -> SharedLayout:
    """The contiguous `axis`, and those that are summed over, have at least one whole piece."""
    size = type.element.itemsize
    shape = tuple(
        max(extent, PIECE_BYTES // size) if at == axis or at in summed_axes else extent
        for at, extent in enumerate(padded(type.shape))
    )
    return in_panels(shape, size, axis)


def staged_bytes(type: Tile, layout: SharedLayout) -> int:
    return layout.size * type.element.itemsize


def contiguous_axis(tile: Node) -> int:
    """That of the load that `tile` is computed from, so that its runs can be stored whole."""
    source, is_transposed = operand_source(tile)
    while source.op is tiles.MAP:
        inputs = [arg for arg in source.args if tiles.is_tile(arg)]
        whole = next((arg for arg in inputs if arg.op is not tiles.BROADCAST), inputs[0])
        source, turns = operand_source(whole)
        is_transposed ^= turns
    axis = int(source.type.shape[1] > 1)
    if source.op is tiles.LOAD:
        axis = source.attr.axis
    elif source.op is UNSHARE:
        axis = int(source.attr.of_bits.get((1, 0)) != 1)
    return axis ^ is_transposed


def bytes_to_stage(use: Use) -> int:
    return 0 if is_staged(use) else staged_bytes(use.source.type, _layout_for(use))


def _layout_for(use: Use) -> SharedLayout:
    return staged_layout(use.source.type, contiguous_axis(use.source), [use.summed_axis])


def is_staged(use: Use) -> bool:
    source = use.source
    if source.op is not UNSHARE or not source.args[1].attr:
        return False
    size, layout, axis = source.type.element.itemsize, source.attr, contiguous_axis(source)
    has_pieces = all(layout.shape[at] * size >= PIECE_BYTES for at in (axis, use.summed_axis))
    return has_pieces and layout == in_panels(layout.shape, size, axis)


def stage(team: Team, uses: Sequence[Use]) -> dict[Use, Node]:
    """Writes each tile to a buffer of its own, and gives the `unshare` that stands for it."""
    layouts = {use: _layout_for(use) for use in uses}
    buffers = {
        use: team.buffer(staged_bytes(use.source.type, layout), WIDEST_PANEL)
        for use, layout in layouts.items()
    }
    for use, layout in layouts.items():
        team.share(use.source, buffers[use], layout)
    if uses:
        team.barrier()
    return {
        use: team.unshare(buffers[use], layouts[use], use.source.type, is_staged=True)
        for use in layouts
    }


class Staged(NamedTuple):
    """An operand in shared memory, indexed by `LINE` and then by `DEPTH`.

    A line is a row of the left operand, or a column of the right.
    """

    pointer: Node
    layout: SharedLayout
    element: Number
    axis: int  # The contiguous one.

    @staticmethod
    def of(use: Use) -> Staged:
        tile, axis = use.source, contiguous_axis(use.source)
        if use.summed_axis == DEPTH:
            return Staged(tile.args[0], tile.attr, tile.type.element, axis)
        return Staged(tile.args[0], tile.attr.transposed(), tile.type.element, 1 - axis)

    def address(self, team: Team, bits: Sequence[Point], point: Point, rank: Node) -> Node:
        """As `Team.shared_address`. An index beyond the memory wraps round."""

        def wrapped(point: Point) -> Point:
            return tuple(map(int.__mod__, point, self.layout.shape))

        places = [wrapped(bit) for bit in bits]
        size = self.element.itemsize
        return team.shared_address(self.pointer, self.layout, size, places, wrapped(point), rank)

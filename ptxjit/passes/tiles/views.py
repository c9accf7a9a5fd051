"""Views of a tile move no data. They only rename a thread's registers."""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.ir import tiles
from ptxjit.ir.nodes import Node
from ptxjit.passes.tiles.layouts import Layout, Point


def origin_of(tile: Node) -> tuple[Node, list[Node]]:
    """The tile that is no view, and the views that lead from `tile` to it."""
    chain = []
    while tile.op in tiles.VIEWS:
        chain.append(tile)
        tile = tile.args[0]
    return tile, chain


def source_point(view: Node, point: Point) -> Point:
    """Where an element of `view` is in its operand."""
    shape, source = view.type.shape, view.args[0].type.shape
    if view.op is tiles.TRANSPOSE:
        return point[::-1]
    if view.op is tiles.BROADCAST:
        return tuple(
            index if extent > 1 else 0 for index, extent in zip(point, source, strict=True)
        )
    return _reshaped(point, shape, source)


def of_origin(chain: Sequence[Node], layout: Layout) -> Layout:
    """The layout that the origin must have, for the first of these views to have `layout`."""
    for view in chain:
        threads = tuple(source_point(view, bit) for bit in layout.threads)
        layout = Layout(view.args[0].type.shape, threads)
    return layout


def of_view(chain: Sequence[Node], layout: Layout) -> Layout | None:
    """The reverse of `of_origin`. None for a broadcast, which suits many layouts."""
    for view in reversed(chain):
        if view.op is tiles.BROADCAST:
            return None
        if view.op is tiles.TRANSPOSE:
            layout = layout.transposed()
        else:
            shapes = layout.shape, view.type.shape
            layout = Layout(shapes[1], tuple(_reshaped(bit, *shapes) for bit in layout.threads))
    return layout


def _reshaped(point: Point, old: Point, new: Point) -> Point:
    """One of the two shapes is the other with an extent of 1 added."""
    if len(old) > len(new):
        return point[1:] if old[1:] == new else point[:1]
    return (0, *point) if new[1:] == old else (*point, 0)

"""Sums a product in parts, if its operands are too deep for shared memory to hold them.

                                              for k in range(0, 1024, 128):
    c += load(a, (i, 0), (64, 1024)) @   ->       c += load(a, (i, k), (64, 128)) @
         load(b, (0, j), (1024, 64))                   load(b, (k, j), (128, 64))

That needs two loads, of memory that nothing changes between them and the product. Other operands
are cut up in the threads' registers, and the loop is unrolled.
"""

from __future__ import annotations

from collections.abc import Iterator

from ptxjit.analysis.aliasing import Aliasing, find_aliasing
from ptxjit.ir import tiles
from ptxjit.ir.nodes import Function, Node
from ptxjit.ir.tiles import Tile
from ptxjit.passes.tiles.layouts import Layout, blocked, padded, replaced
from ptxjit.passes.tiles.panels import PIECE_BYTES
from ptxjit.passes.tiles.products.multiply import plan_products
from ptxjit.passes.tiles.products.operands import Use, bytes_to_stage, contiguous_axis, uses_of
from ptxjit.passes.tiles.products.room import room_for_operands
from ptxjit.passes.tiles.team import KEEP, Team
from ptxjit.passes.tiles.windows import describe_windows
from ptxjit.types import Space

_STAGES = 3  # The parts are made small enough to be loaded ahead.
_LEAST_DEPTH = 16


def split_deep_products(function: Function) -> None:
    team = Team(function)
    room, aliasing = room_for_operands(team), find_aliasing(function)
    plans = plan_products(team)
    looped, unrolled = {}, {}  # The depth of each product's parts.
    for block in function.blocks():
        for product in (node for node in block.nodes if node in plans):
            uses, depth = uses_of(product), product.args[0].type.shape[1]
            nbytes, parts = sum(map(bytes_to_stage, set(plans[product].staged_uses(product)))), 1
            if nbytes <= room:
                continue
            before = block.nodes[: block.nodes.index(product)]
            if all(_can_reload(use.source, before, aliasing) for use in uses):
                while _STAGES * nbytes > room * parts and depth % (parts * _LEAST_DEPTH * 2) == 0:
                    parts *= 2
                if parts > 1 and nbytes <= room * parts:
                    looped[product] = depth // parts
                    continue
            [depth] = padded((depth,))
            while nbytes > room and depth > _LEAST_DEPTH:
                nbytes, depth = nbytes // 2, depth // 2
                unrolled[product] = depth

    def rule(node: Node) -> Node:
        if (depth := looped.get(node) or unrolled.get(node)) is None:
            return KEEP
        text = f"A product is summed in parts of depth {depth}, to fit in shared memory."
        function.remark("split a product", True, text, node.span)
        return (_in_a_loop if node in looped else _from_registers)(team, node, depth)

    if looped or unrolled:
        team.rewrite(rule)
        describe_windows(function)


def _can_reload(tile: Node, before: list[Node], aliasing: Aliasing) -> bool:
    """Whether a load would find the same after `before`, the nodes ahead of the product."""
    if tile.op is not tiles.LOAD or tile.args[0].type.space is not Space.GLOBAL:
        return False
    if aliasing.is_unchanging(tile.args[0]):
        return True
    # A barrier may be there to keep the load before a write that follows the product.
    between = before[before.index(tile) :] if tile in before else None
    return between is not None and not any(node.op.writes or node.op.orders for node in between)


def _in_a_loop(team: Team, product: Node, depth: int) -> Node:
    def part(use: Use, start: Node, summed_axis: int) -> Node:
        load, axis = use
        window = tiles.window_of(load)
        origin = list(window.origin)
        origin[axis] = team.add(origin[axis], start)
        type = Tile(load.type.element, replaced(load.type.shape, axis, depth))
        tile = team.op(tiles.LOAD, type, *window._replace(origin=origin).operands, load.args[-1])
        if axis == summed_axis:
            return tile
        return team.op(tiles.TRANSPOSE, Tile(type.element, type.shape[::-1]), tile)

    def add_part(start: Node, sums: list[Node]) -> list[Node]:
        left, right = uses_of(product)
        operands = part(left, start, 1), part(right, start, 0), *sums
        return [team.op(tiles.DOT, product.type, *operands, attr=product.attr)]

    whole = product.args[0].type.shape[1]
    return team.repeat(0, whole, add_part, product.args[2:], step=depth, rolled=True)[0]


def _from_registers(team: Team, product: Node, depth: int) -> Node:
    left, right, total = product.args
    for parts in zip(_cut(team, left, 1, depth), _cut(team, right, 0, depth), strict=True):
        total = team.op(tiles.DOT, product.type, *parts, total, attr=product.attr)
    return total


def _cut(team: Team, tile: Node, axis: int, length: int) -> Iterator[Node]:
    """Its parts along `axis`. Each has the same elements in a thread as the first does."""
    shape, run = tile.type.shape, PIECE_BYTES // tile.type.element.itemsize
    first = blocked(replaced(shape, axis, length), team.workers, contiguous_axis(tile), run)
    registers = team.unpack(tile, Layout(shape, first.threads))
    for start in range(0, shape[axis], length):
        layout = Layout(replaced(shape, axis, min(length, shape[axis] - start)), first.threads)
        moved = ((x, replaced(x, axis, start + x[axis])) for x in layout.registers)
        yield team.pack({point: registers[source] for point, source in moved}, layout)

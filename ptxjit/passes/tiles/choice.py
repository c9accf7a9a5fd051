"""Chooses a layout for each tile that has to be held in registers.

Tiles that meet element by element, or flow into one block parameter, form a group with one layout.
A group takes the cheapest of the layouts that its accesses, its products and its neighbours offer.
Views, and tiles that are computed from indices and numbers alone, belong to no group: each use
makes them in the layout that it wants.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.analysis.loops import frequencies
from ptxjit.ir import tiles
from ptxjit.ir.nodes import JUMP, PARAM, Function, Node
from ptxjit.ir.tiles import Tile, is_tile
from ptxjit.passes.tiles import team, views
from ptxjit.passes.tiles.exchanges import shared_cost, stays_in_warps
from ptxjit.passes.tiles.layouts import LANE_BITS, Layout, bits_along, bits_of, blocked, log2
from ptxjit.passes.tiles.reductions import count_shuffles, crosses_warps
from ptxjit.passes.tiles.transfers import STRETCHES, access_cost, is_unaligned

# Costs are roughly in the cycles that a warp takes of its multiprocessor.
_BARRIER_COST = 40
_SHUFFLE_COST = 2
_WORD_COST = 3  # Of a register's trip through shared memory.
_ELEMENT_COST = 0.5  # Of one step of arithmetic.
_SPILL_COST = 100  # Of a register that does not fit.
_BLOCK_REGISTERS, _THREAD_REGISTERS, _OTHER_REGISTERS = 2**16, 255, 12
_LINE_LANES = 8  # So many of the widest accesses cover a line of cache.

_SINKS = tiles.STORE, tiles.ATOMIC_ADD, tiles.REDUCE, team.SHARE, team.UNPACK
_SOURCES = tiles.LOAD, team.UNSHARE, team.PACK


@dataclass(eq=False)
class _Group:
    type: Tile
    layout: Layout | None = None
    is_tied: bool = False  # To the layout of a product.
    # Each gives what a layout would cost, and each offer gives layouts that are worth trying.
    costs: list[Callable[[Layout], float]] = field(default_factory=list)
    offers: list[Callable[[], Sequence[Layout | None]]] = field(default_factory=list)

    def candidates(self) -> list[Layout]:
        return list(dict.fromkeys(each for offer in self.offers for each in offer() if each))

    def cost(self, layout: Layout) -> float:
        room = min(_BLOCK_REGISTERS >> len(layout.threads), _THREAD_REGISTERS) - _OTHER_REGISTERS
        spills = _SPILL_COST * max(len(layout.registers) - room, 0)
        return spills + sum(cost(layout) for cost in self.costs)


class Choice:
    """`held[tile]` is the layout of each tile that is in a group.

    `used[node]` is the layout in which a node reads or writes memory, reduces, packs or unpacks.
    """

    def __init__(self, function: Function, workers: int) -> None:
        self._workers = workers
        self._groups = _group(function)
        self.used: dict[Node, Layout] = {}
        self._ends: list[tuple[Node, Node]] = []  # Each source or sink, with its tile.
        for block, weight in frequencies(function).items():
            for node in block.nodes:
                self._add(node, weight)
            if block.exit.op is JUMP:
                for param, arg in zip(block.successors[0].params, block.exit.args, strict=True):
                    if is_tile(param):
                        self._link(arg, self._groups[param], weight)
        self._settle(list(dict.fromkeys(self._groups.values())))
        self.held = {node: group.layout for node, group in self._groups.items() if group.layout}
        for node, tile in self._ends:
            self.used[node] = self._best_for(node, tile, self._layout_of(tile))[1]

    def _settle(self, groups: list[_Group]) -> None:
        """Large tiles choose first. Then each chooses again, knowing all of its neighbours."""
        groups.sort(key=lambda group: (not group.is_tied, -group.type.size))
        waiting = list(groups)
        while waiting:
            group = next((each for each in waiting if each.candidates()), waiting[0])
            waiting.remove(group)
            group.layout = min(group.candidates() or self._usual(group.type), key=group.cost)
        for group in groups:
            assert group.layout is not None
            group.layout = min([group.layout, *group.candidates()], key=group.cost)

    def _add(self, node: Node, weight: int) -> None:
        if node.op in _SOURCES:
            self._add_end(node, node, weight)
        elif node.op in _SINKS:
            self._add_end(node, node.args[-1], weight)
            if is_tile(node):
                self._link_reduction(node, weight)
        elif node in self._groups:
            group = self._groups[node]
            group.costs.append(lambda layout: weight * _ELEMENT_COST * len(layout.registers))
            for operand in filter(is_tile, node.args):
                self._link(operand, group, weight)

    def _add_end(self, node: Node, tile: Node, weight: int) -> None:
        """`node` works in the layout that its tile has, or else in one of its own."""
        self._ends.append((node, tile))
        origin, chain = views.origin_of(tile)
        if (group := self._groups.get(origin)) is None:
            return
        own = self._own_layouts(node, tile.type)
        group.is_tied |= node.op in (team.PACK, team.UNPACK)

        def cost(layout: Layout) -> float:
            viewed = views.of_view(chain, layout)
            if viewed is None:
                wanted = views.of_origin(chain, self._best_for(node, tile, None)[1])
                return weight * _conversion_cost(layout, wanted, origin.type)
            return weight * self._best_for(node, tile, viewed)[0]

        group.costs.append(cost)
        if node.op is not tiles.REDUCE:
            group.offers.append(lambda: [views.of_origin(chain, each) for each in own])

    def _link(self, operand: Node, user: _Group, weight: int) -> None:
        origin, chain = views.origin_of(operand)
        source = self._groups.get(origin)
        if source is None or source is user:
            return
        wanted = partial(views.of_origin, chain)

        def cost(held: Layout | None, used: Layout | None) -> float:
            return (
                weight * _conversion_cost(held, wanted(used), origin.type) if held and used else 0
            )

        source.costs.append(lambda layout: cost(layout, user.layout))
        source.offers.append(lambda: [user.layout and wanted(user.layout)])
        user.costs.append(lambda layout: cost(source.layout, layout))
        user.offers.append(lambda: [source.layout and views.of_view(chain, source.layout)])

    def _link_reduction(self, node: Node, weight: int) -> None:
        tile, axis = node.args[0], node.attr.axis

        def used() -> Layout | None:
            source = self._groups.get(views.origin_of(tile)[0])
            if source is not None and source.layout is None:
                return None
            return self._best_for(node, tile, self._layout_of(tile))[1]

        def cost(layout: Layout) -> float:
            if (operand := used()) is None:
                return 0
            if parts := crosses_warps(operand, [axis]):  # Any layout can gather those.
                return weight * parts * len(layout.registers)
            return weight * _conversion_cost(operand.without_axis(axis), layout, node.type)

        def offer() -> list[Layout]:
            operand = used()
            return [operand.without_axis(axis), *self._usual(node.type)] if operand else []

        self._groups[node].costs.append(cost)
        self._groups[node].offers.append(offer)

    def _layout_of(self, tile: Node) -> Layout | None:
        """None if it costs no more in one layout than in another, or is a broadcast."""
        origin, chain = views.origin_of(tile)
        group = self._groups.get(origin)
        return views.of_view(chain, group.layout) if group and group.layout else None

    def _best_for(self, node: Node, tile: Node, held: Layout | None) -> tuple[float, Layout]:
        """The layout for a source or a sink to work in, and the cost with any conversion."""
        options = self._own_layouts(node, tile.type)
        if held is not None and node.op not in (team.PACK, team.UNPACK):
            options = [held, *_within_warps(node, held), *options]

        def cost(layout: Layout) -> float:
            moving = _conversion_cost(held, layout, tile.type) if held else 0
            return moving + _working_cost(node, layout, tile.type)

        best = min(options, key=cost)
        return cost(best), best

    def _own_layouts(self, node: Node, type: Tile) -> list[Layout]:
        if node.op in (team.PACK, team.UNPACK):
            return [node.attr]
        if node.op in tiles.ACCESSES:
            axis, run = node.attr.axis, node.attr.run
            stretches = STRETCHES if is_unaligned(node) else ()
            stretched = (
                blocked(type.shape, self._workers, axis, run, stretch=n) for n in stretches
            )
            return [*self._along(type, axis, run), *stretched]
        if node.op is tiles.REDUCE:
            return self._usual(type)
        run = WIDEST_ACCESS // type.element.itemsize
        return [each for axis in range(type.ndim) for each in self._along(type, axis, run)]

    def _usual(self, type: Tile) -> list[Layout]:
        return [each for axis in range(type.ndim) for each in self._along(type, axis, 1)][::-1]

    def _along(self, type: Tile, axis: int, run: int) -> Iterator[Layout]:
        yield blocked(type.shape, self._workers, axis, run)
        if type.ndim > 1 and min(type.shape) > 1:
            yield blocked(type.shape, self._workers, axis, run, lanes=self._workers)
            if run * type.element.itemsize == WIDEST_ACCESS:
                yield blocked(type.shape, self._workers, axis, run, lanes=_LINE_LANES)


def _group(function: Function) -> dict[Node, _Group]:
    leaders: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = node = leaders[leaders[node]]
        return node

    blocks = function.blocks()
    pairs = []
    for block in blocks:
        for node in filter(is_tile, (*block.params, *block.nodes)):
            operands = [arg for arg in node.args if is_tile(arg) and node.op is not tiles.REDUCE]
            is_made = node.op in (PARAM, tiles.REDUCE, *_SOURCES)
            is_derived = any(views.origin_of(each)[0] in leaders for each in operands)
            if is_made or (is_derived and node.op not in tiles.VIEWS):
                leaders[node] = node
                pairs += [(node, each) for each in operands]
        if block.exit.op is JUMP:
            pairs += zip(block.successors[0].params, block.exit.args, strict=True)
    for one, other in pairs:
        if one in leaders and other in leaders:
            leaders[leader(one)] = leader(other)
    groups = {node: _Group(node.type) for node in leaders if leader(node) is node}
    return {node: groups[leader(node)] for node in list(leaders)}


def _within_warps(node: Node, held: Layout) -> list[Layout]:
    """A layout for an access that leaves each element in its warp, so that it needs no barrier."""
    if node.op not in tiles.ACCESSES:
        return []
    warps, kept = held.threads[LANE_BITS:], log2(node.attr.run)
    inner = bits_along(held.shape, node.attr.axis)
    itemsize = tiles.accessed_type(node).element.itemsize
    line = inner[kept : log2(_LINE_LANES * WIDEST_ACCESS // itemsize)]
    order = dict.fromkeys([*line, *held.threads[:LANE_BITS], *bits_of(held.shape)])
    lanes = [bit for bit in order if any(bit) and bit not in (*warps, *inner[:kept])]
    count = len(held.threads) - len(warps)
    return [Layout(held.shape, (*lanes[:count], *warps))] if len(lanes) >= count else []


def _working_cost(node: Node, layout: Layout, type: Tile) -> float:
    if node.op in tiles.ACCESSES:
        return access_cost(node, layout)
    if node.op in (team.SHARE, team.UNSHARE):
        return shared_cost(layout, node.attr, type.element.itemsize)
    if node.op is tiles.REDUCE:
        axes = range(type.ndim) if node.attr.axis is None else [node.attr.axis]
        parts = crosses_warps(layout, axes)
        return _SHUFFLE_COST * count_shuffles(layout, axes) + (parts and _BARRIER_COST + parts)
    return 0


def _conversion_cost(source: Layout, target: Layout, type: Tile) -> float:
    if source.threads == target.threads:
        return 0
    registers = (len(source.registers) + len(target.registers)) / 2
    waiting = _BARRIER_COST / 4 if stays_in_warps(source, target) else _BARRIER_COST
    return waiting + _WORD_COST * math.ceil(registers * max(type.element.itemsize / 4, 0.75))

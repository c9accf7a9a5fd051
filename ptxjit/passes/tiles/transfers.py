"""Loads, stores and atomic additions of a tile, in runs that are as wide as its window allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from ptxjit.ir import ops, runs, tiles
from ptxjit.ir.nodes import Function, Node
from ptxjit.passes.tiles.layouts import LANE_BITS, Layout, Point, replaced
from ptxjit.passes.tiles.team import KEEP, Registers, Team
from ptxjit.passes.tiles.windows import Placed, WindowFacts
from ptxjit.types import Tuple

_SECTOR_BYTES, _LINE_BYTES = 32, 128


def load(team: Team, access: Node, layout: Layout) -> Registers:
    element, fill = access.type.element, access.args[-1]

    def in_runs(placed: Placed, length: int, is_inside: bool) -> list[Node]:
        found: Registers = {}
        for run in _runs(access, layout, length):
            condition = placed.condition(run[0], is_inside)
            address, unchanging = placed.address(run[0]), access.attr.unchanging
            values = team.load_run(element, address, length, condition, fill, unchanging)
            found.update(zip(run, values, strict=True))
        return [found[point] for point in layout.registers]

    return dict(zip(layout.registers, _widest(team, access, layout, in_runs), strict=True))


def store(team: Team, access: Node, registers: Registers, layout: Layout) -> None:
    """Or adds atomically, if that is what `access` does."""

    def in_runs(placed: Placed, length: int, is_inside: bool) -> list[Node]:
        for run in _runs(access, layout, length):
            condition = team.all([is_mine, placed.condition(run[0], is_inside)])
            write(placed.address(run[0]), [registers[point] for point in run], condition)
        return []

    write = team.store_run if access.op is tiles.STORE else team.add_run
    is_mine = team.is_first_holder(layout.copy_bits)
    _widest(team, access, layout, in_runs)


def access_cost(access: Node, layout: Layout) -> float:
    """A warp's instructions, the lines of cache that they touch, and the sectors that they move."""
    axis, itemsize = access.attr.axis, tiles.accessed_type(access).element.itemsize
    lanes = [bit for bit in layout.threads[:LANE_BITS] if any(bit)]

    def touched(nbytes: int) -> int:
        return 1 << sum(not 0 < bit[axis] * itemsize < nbytes for bit in lanes)

    instructions = len(layout.registers) / min(access.attr.run, layout.run_along(axis))
    return instructions * (1 + touched(_LINE_BYTES) + touched(_SECTOR_BYTES) / 4)


def _runs(access: Node, layout: Layout, length: int) -> Iterator[list[Point]]:
    axis = access.attr.axis
    for point in layout.registers:
        if point[axis] % length == 0:
            yield [replaced(point, axis, point[axis] + step) for step in range(length)]


def _widest(
    team: Team, access: Node, layout: Layout, in_runs: Callable[[Placed, int, bool], list[Node]]
) -> list[Node]:
    """If the array's far edge may split a run, the tiles that cross it take shorter runs."""
    facts: WindowFacts = access.attr
    placed, length = Placed(team, access, layout), min(facts.run, layout.run_along(facts.axis))
    if length <= facts.whole_run:
        return in_runs(placed, length, False)
    return team.either(
        placed.ends_inside(facts.axis),
        partial(in_runs, placed, length, True),
        partial(in_runs, placed, facts.whole_run, False),
    )


def split_runs(function: Function) -> None:
    """Leaves plain loads and stores of one number each, which the sanitizer knows how to watch."""
    team = Team(function)
    loaded: dict[Node, list[Node]] = {}

    def one_by_one(node: Node) -> list[Node]:
        found = []
        for index, type in enumerate(runs.members(node)):
            address = team.offset(node.args[0], index, type.itemsize)
            if isinstance(node.type, Tuple):
                found.append(team.op(ops.LOAD, type, address, attr=type.itemsize))
            else:
                team.op(ops.STORE, None, address, node.args[2 + index], attr=type.itemsize)
        return found

    def rule(node: Node) -> Node | None:
        if node.op is ops.EXTRACT and node.args[0] in loaded:
            return loaded[node.args[0]][node.attr]
        if node.op not in (runs.LOAD_RUN, runs.STORE_RUN):
            return KEEP
        fills = [node.args[2]] * len(runs.members(node)) if node.op is runs.LOAD_RUN else []
        loaded[node] = team.when(node.args[1], partial(one_by_one, node), fills)
        return None

    team.rewrite(rule)

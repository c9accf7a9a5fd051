"""Loads, stores and atomic additions of a tile, in runs that are as wide as its window allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, takewhile

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.ir import ops, runs, tiles
from ptxjit.ir.nodes import Function, Node, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.writer import TRUE
from ptxjit.passes.tiles.layouts import LANE_BITS, Layout, Point, bits_along, log2, replaced
from ptxjit.passes.tiles.team import KEEP, Registers, Team
from ptxjit.passes.tiles.windows import Placed, WindowFacts
from ptxjit.types import Tuple, int32, int64

_SECTOR_BYTES, _LINE_BYTES = 32, 128
# So many of a warp's instructions should follow one another in unaligned memory. Skewing adds one.
STRETCHES = 8, 4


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
        all_runs = list(_runs(access, layout, length))
        if access.op is tiles.STORE and _stretch(access, layout, length) >= min(STRETCHES):
            steps = _skewed(team, placed, registers, all_runs, access.attr.axis, is_inside)
        else:
            steps = (
                (placed.address(run[0]), placed.condition(run[0], is_inside), _in(registers, run))
                for run in all_runs
            )
        for address, condition, values in steps:
            write(address, values, team.all([is_mine, condition]))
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

    length = min(access.attr.run, layout.run_along(axis))
    cost = len(layout.registers) / length * (1 + touched(_LINE_BYTES) + touched(_SECTOR_BYTES) / 4)
    if is_unaligned(access):  # A stretch shares the sector at each end with another warp.
        cost *= 1 + 0.5 / min(_stretch(access, layout, length) or 1, max(STRETCHES))
    return cost


def is_unaligned(access: Node) -> bool:
    nbytes = access.attr.run * tiles.accessed_type(access).element.itemsize
    return bool(access.attr.is_adjacent and nbytes < WIDEST_ACCESS)


def _stretch(access: Node, layout: Layout, length: int) -> int:
    """How many of a warp's instructions cover one unbroken piece of unaligned memory."""
    above = bits_along(layout.shape, access.attr.axis)[log2(length) :]
    if not is_unaligned(access) or tuple(above[:LANE_BITS]) != layout.threads[:LANE_BITS]:
        return 0
    if len(layout.threads) < LANE_BITS:
        return 0
    return 1 << len(list(takewhile(layout.register_bits.__contains__, above[LANE_BITS:])))


def _skewed(
    team: Team,
    placed: Placed,
    registers: Registers,
    all_runs: list[list[Point]],
    axis: int,
    is_inside: bool,
) -> Iterator[tuple[Node, Node, list[Node]]]:
    """The address, condition and values of stores that each fill whole sectors of memory.

    Lanes whose run lies past an aligned boundary are late: they store it in the next instruction.
    """
    length = len(all_runs[0])
    unit, width = length * registers[all_runs[0][0]].type.itemsize, length * WARP_SIZE
    lane = team.binary(ops.AND, team.position(), WARP_SIZE - 1)
    stretches: dict[Point, list[list[Point]]] = {}  # By the point that would come next.
    for run in all_runs:
        stretches[replaced(run[0], axis, run[0][axis] + width)] = [*stretches.pop(run[0], []), run]
    for end, stretch in stretches.items():
        row = placed.address(replaced(end, axis, 0))
        place = team.binary(ops.SHR, team.cast(team.op(ops.BITCAST, int64, row), int32), log2(unit))
        is_late = team.compare(team.binary(ops.AND, place, WARP_SIZE - 1), "<", lane)
        behind = team.select(is_late, const(int32, -width), 0)
        start, moved = team.offset(row, behind, unit // length), placed.moved(behind)
        points = [*(run[0] for run in stretch), end]
        takers = [team.invert(is_late), *[TRUE] * (len(stretch) - 1), is_late]
        pairs = pairwise([stretch[0], *stretch, stretch[-1]])
        for point, taker, (late, early) in zip(points, takers, pairs, strict=True):
            choices = zip(_in(registers, late), _in(registers, early), strict=True)
            yield (
                team.offset(start, point[axis], unit // length),
                team.all([taker, moved.condition(point, is_inside)]),
                [team.select(is_late, *choice) for choice in choices],
            )


def _in(registers: Registers, run: list[Point]) -> list[Node]:
    return [registers[point] for point in run]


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
            return loaded[node.args[0]][int(node.attr)]
        if node.op not in (runs.LOAD_RUN, runs.STORE_RUN):
            return KEEP
        fills = [node.args[2]] * len(runs.members(node)) if node.op is runs.LOAD_RUN else []
        loaded[node] = team.when(node.args[1], partial(one_by_one, node), fills)
        return None

    team.rewrite(rule)

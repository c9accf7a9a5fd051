"""Reduces a tile: within each thread, then across a warp by shuffles, then through shared memory.

Every thread that had a part of a result ends with the same bits, since each step commutes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ptxjit.ir.nodes import Node
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.tiles import Reduction
from ptxjit.passes.tiles.exchanges import convert
from ptxjit.passes.tiles.layouts import LANE_BITS, Layout, Point, without
from ptxjit.passes.tiles.team import Registers, Team

_MOST_READ_BY_EACH = 8  # Of the warps' parts of one result. Lanes share out any more.


def reduce_along(
    team: Team, reduction: Reduction, registers: Registers, layout: Layout, wanted: Layout
) -> Registers:
    """The result is in `wanted` if it `crosses_warps`, and else in `layout.without_axis`."""
    assert reduction.axis is not None
    return _reduce(team, reduction, registers, layout, [reduction.axis], wanted)


def reduce_whole(team: Team, reduction: Reduction, registers: Registers, layout: Layout) -> Node:
    everywhere = Layout((1,), ((0,),) * len(layout.threads))
    axes = range(len(layout.shape))
    [result] = _reduce(team, reduction, registers, layout, axes, everywhere).values()
    if _has_idle_lanes(team):
        pointer = team.buffer(result.type.itemsize)
        team.store_run(pointer, [result], team.is_first_holder(team.workers - 1))
        team.barrier()
        [result] = team.load_run(result.type, pointer, 1)
    return result


def crosses_warps(layout: Layout, axes: Sequence[int]) -> int:
    """How many warps have a part of each result, or 0 if one has it all."""
    count = sum(at >= LANE_BITS for at in _bits_across(layout, axes))
    return 1 << count if count else 0


def count_shuffles(layout: Layout, axes: Sequence[int]) -> int:
    results = len({_kept(point, axes) for point in layout.registers})
    return results * sum(at < LANE_BITS for at in _bits_across(layout, axes))


def _has_idle_lanes(team: Team) -> bool:
    """Whether some threads are in no whole warp of workers or of their repeats."""
    return team.threads != team.workers and team.threads % WARP_SIZE != 0


def _kept(point: Point, axes: Sequence[int]) -> Point:
    """A result's place. A single number counts as a tile of one."""
    return without(point, axes[0]) if len(axes) < len(point) else (0,)


def _bits_across(layout: Layout, axes: Sequence[int]) -> list[int]:
    """The bits of the rank in which threads differ that have parts of one result."""
    return [at for at, bit in enumerate(layout.threads) if any(bit[axis] for axis in axes)]


def _reduce(
    team: Team,
    reduction: Reduction,
    registers: Registers,
    layout: Layout,
    axes: Sequence[int],
    wanted: Layout,
) -> Registers:
    identity = reduction.identity(next(iter(registers.values())).type)
    groups = defaultdict(list)
    for point, value in team.padded_with(identity, registers, layout, axes).items():
        groups[_kept(point, axes)].append(value)
    values = [_combine_all(team, reduction, group) for group in groups.values()]
    across = _bits_across(layout, axes)
    lanes = [at for at in across if at < LANE_BITS]
    results = dict(zip(groups, _combine_lanes(team, reduction, values, lanes), strict=True))
    warps = [at for at in across if at >= LANE_BITS]
    if not warps:
        return results

    # The warps' parts are the columns of a small tile, whose rows are then reduced.
    shape = wanted.shape[0], 1 << len(warps)

    def with_columns(rows: Sequence[Point], rank_bits: Sequence[int]) -> Layout:
        columns = {at: (0, 1 << power) for power, at in enumerate(rank_bits[: len(warps)])}
        return Layout(shape, tuple(columns.get(at, (*bit, 0)) for at, bit in enumerate(rows)))

    spare_lanes = [at for at, bit in enumerate(wanted.threads[:LANE_BITS]) if not any(bit)]
    gathered = with_columns(wanted.threads, spare_lanes if shape[1] > _MOST_READ_BY_EACH else [])
    scattered = with_columns([_kept(bit, axes) for bit in layout.threads], warps)
    parts = {(*point, 0): value for point, value in results.items()}
    parts = convert(team, parts, scattered, gathered)
    return _reduce(team, reduction, parts, gathered, [1], wanted)


def _combine_all(team: Team, reduction: Reduction, values: list[Node]) -> Node:
    """In pairs, which rounds less than a running total does, and does not wait for one."""
    while len(values) > 1:
        pairs = zip(values[::2], values[1::2], strict=False)
        odd_one = values[-1:] if len(values) % 2 else []
        values = [*(reduction.combine(team, *pair) for pair in pairs), *odd_one]
    return values[0]


def _combine_lanes(
    team: Team, reduction: Reduction, values: list[Node], lane_bits: Sequence[int]
) -> list[Node]:
    def exchange() -> list[Node]:
        found = values
        for at in reversed(lane_bits):
            others = [team.shuffle(value, "bfly", 1 << at) for value in found]
            found = [reduction.combine(team, *pair) for pair in zip(found, others, strict=True)]
        return found

    if lane_bits and _has_idle_lanes(team):
        return team.when(team.is_first_holder(0), exchange, values)
    return exchange()

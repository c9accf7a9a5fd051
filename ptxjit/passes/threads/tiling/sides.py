"""Sorts a kernel's axes into rows, columns and batch, by which of its loops' loads use them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from ptxjit.analysis.accesses import Addresses
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.ir.uses import ingredients
from ptxjit.passes.threads.domain import Axis, Domain
from ptxjit.passes.threads.program import Repeat, effects

ROWS, COLUMNS = SIDES = 0, 1
_AMPLE_REUSE = 128  # No tile is much longer.


class Unrelated(Exception):
    """The kernel's loops do not read one thing for each row and another for each column."""


def find_sides(domain: Domain, loops: Sequence[Repeat]) -> list[list[Axis]]:
    """The axes of the rows and of the columns, fastest first. No load in a loop uses both.

    Neighbouring columns are neighbours in the result, so that a warp's stores coalesce.
    """
    users = [
        {axis.index for axis in domain.axes}.intersection(ingredients([load]))
        for loop in loops
        for load in effects(loop.body)
        if load.op is ops.LOAD and domain.program.changes_in(load.args[0], loop)
    ]
    choices = []
    for count in range(1, len(domain.axes)):
        for rows in itertools.combinations(domain.axes, count):
            indices = {axis.index for axis in rows}
            taken = set[Node]().union(*(each for each in users if each & indices))
            columns = [axis for axis in domain.axes if axis.index not in taken | indices]
            if taken and any(axis.index in each for each in users for axis in columns):
                choices.append([list(rows), columns])
    if not choices:
        raise Unrelated

    def reuse(sides: list[list[Axis]]) -> tuple[int, int]:
        sizes = [likely_size(domain, side) for side in sides]
        return math.prod(min(each, _AMPLE_REUSE) for each in sizes), math.prod(sizes)

    def spacing(axis: Axis) -> float:
        writes = (each for each in effects(domain.program.body) if each.op.writes)
        return min((abs(stride(domain, w, axis) or math.inf) for w in writes), default=math.inf)

    sides = [sorted(side, key=spacing) for side in max(choices, key=reuse)]
    return sorted(sides, key=lambda side: spacing(side[0]), reverse=True)


def likely_size(domain: Domain, axes: Iterable[Axis]) -> int:
    return math.prod(domain.typical(axis.extent) or axis.sizes[0] for axis in axes)


def stride(domain: Domain, access: Node, axis: Axis) -> int | None:
    """The bytes between the accesses at neighbouring points of `axis`."""
    address, sources = Addresses()(access.args[0]), domain.program.sources
    return address.step(axis.index, lambda atom: axis.index in sources(atom))

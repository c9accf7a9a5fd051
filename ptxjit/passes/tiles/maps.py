"""Applies a formula to each of a thread's elements."""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.analysis.cost import code_size
from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.formulas import Formula
from ptxjit.ir.nodes import Node
from ptxjit.ir.writer import TRUE
from ptxjit.passes.tiles.layouts import Layout
from ptxjit.passes.tiles.team import Team
from ptxjit.types import Number, Pointer, Space

_FEW_COPIES = 4
_LONG_FORMULA = 200  # Beside so many instructions, a trip through local memory costs little.

Row = tuple[Node, ...]  # The operands for one element.


def apply_to_each(team: Team, formula: Formula, layout: Layout, rows: Sequence[Row]) -> list[Node]:
    """`rows` are in the order of the layout's registers."""
    has_loop = any(loop_nest(formula.function.blocks()).nested())
    # Padding holds anything, on which a loop might never end.
    rows = [
        (team.is_in_shape(layout, point) if has_loop else TRUE, *row)
        for point, row in zip(layout.registers, rows, strict=True)
    ]
    distinct = list(dict.fromkeys(rows))  # Broadcast operands repeat.
    is_long = has_loop or code_size(formula.function.nodes()) > _LONG_FORMULA
    if len(distinct) > _FEW_COPIES and is_long:
        values = _in_a_loop(team, formula, distinct)
    else:
        values = [_apply(team, formula, *row) for row in distinct]
    results = dict(zip(distinct, values, strict=True))
    return [results[row] for row in rows]


def _apply(team: Team, formula: Formula, is_wanted: Node, *operands: Node) -> Node:
    return team.when(is_wanted, lambda: [formula.apply(team, operands)])[0]


def _in_a_loop(team: Team, formula: Formula, rows: Sequence[Row]) -> list[Node]:
    """A copy for each element would take long to compile, and overflow the instruction cache."""

    def local_array(type: Number) -> Node:
        allocation = ops.Allocation(None, len(rows) * type.itemsize, type.itemsize)
        return team.op(ops.LOCAL, Pointer(Space.LOCAL), attr=allocation)

    arrays = {}
    for position, column in enumerate(zip(*rows, strict=True)):
        if len(set(column)) > 1:
            arrays[position] = local_array(column[0].type)
            for at, value in enumerate(column):
                team.store(arrays[position], at, value)
    result_type = formula.signature.return_type
    assert isinstance(result_type, Number)
    results = local_array(result_type)

    def one_element(at: Node, _: list[Node]) -> None:
        operands = [
            team.load(arrays[position], first.type, at) if position in arrays else first
            for position, first in enumerate(rows[0])
        ]
        team.store(results, at, _apply(team, formula, *operands))

    team.repeat(0, len(rows), one_element, rolled=True)
    return [team.load(results, result_type, at) for at in range(len(rows))]

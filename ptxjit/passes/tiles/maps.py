"""Applies a formula to each of a thread's elements."""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.analysis.cost import code_size
from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.formulas import Formula
from ptxjit.ir.nodes import Node
from ptxjit.passes.tiles.team import Team
from ptxjit.types import Number, Pointer, Space

_FEW_COPIES = 4
_LONG_FORMULA = 200  # Beside so many instructions, a trip through local memory costs little.

Row = tuple[Node, ...]  # The operands for one element.


def apply_to_each(team: Team, formula: Formula, rows: Sequence[Row]) -> list[Node]:
    distinct = list(dict.fromkeys(rows))  # Broadcast operands repeat.
    if len(distinct) > _FEW_COPIES and _is_long(formula):
        values = _in_a_loop(team, formula, distinct)
    else:
        values = [formula.apply(team, row) for row in distinct]
    results = dict(zip(distinct, values, strict=True))
    return [results[row] for row in rows]


def _is_long(formula: Formula) -> bool:
    function = formula.function
    return any(loop_nest(function.blocks()).nested()) or code_size(function.nodes()) > _LONG_FORMULA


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
        team.store(results, at, formula.apply(team, operands))

    team.repeat(0, len(rows), one_element, rolled=True)
    return [team.load(results, result_type, at) for at in range(len(rows))]

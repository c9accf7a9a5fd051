"""Names each iteration of each thread by some variables, in which subscripts are linear.

    n, rest = divmod(grid(1), width * height)       n, y, x, k
    y, x = divmod(rest, width)
    for k in range(channels):

A variable is a loop's counter, a position in the grid, or a digit of one by `//` and `%`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ptxjit.analysis.linear import Linear
from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import Node
from ptxjit.ir.writer import TRUE, index
from ptxjit.passes.gradients.digits import (
    LARGEST_RADIX,
    Digits,
    as_digits,
    from_the_start,
    weights_of,
)
from ptxjit.passes.gradients.form import Repeat
from ptxjit.passes.gradients.memory import MemoryUse
from ptxjit.passes.gradients.stencils import GridAxis
from ptxjit.types import int64

_ONE = index(1)


@dataclass(frozen=True, eq=False)
class Variable:
    """It takes `count` values, from `first` by `step`. Those are formulas of the arguments."""

    nodes: tuple[Node, ...]  # The formulas or the parameter that it is.
    forms: tuple[Linear, ...]  # Theirs, with which a subscript may spell it.
    first: Node
    step: Node
    count: Node
    axis: GridAxis | None = None  # None for a counter.
    weight: Node = _ONE  # In the position along that axis.


def counter_of(memory: MemoryUse, loop: Repeat, count: Node) -> Variable | None:
    """None unless the loop takes the same iterations in every thread."""
    counter = loop.counter
    step = memory.kernel.step_of(counter.param) if counter else None
    if counter is None or step is None or counter.param.type is not int64:
        return None
    if not all(map(memory.is_same_everywhere, (counter.initial, step, count))):
        return None
    form = memory.indexing.forms(counter.param)
    return Variable((counter.param,), (form,), counter.initial, step, count)


def variables_along(
    memory: MemoryUse, axis: GridAxis, atoms: Sequence[Node]
) -> tuple[list[Variable], Node]:
    """The axis's digits among `atoms`, the highest first, and the test that they are digits.

    If there are none, or if they are not in one system, the position is the only digit.
    """
    formulas, found = memory.kernel.formulas, dict[Node, Digits]()
    for atom in filter(memory.kernel.is_formula, atoms):
        digits = as_digits(from_the_start(atom), memory.is_same_everywhere)
        if digits != Digits(digits.whole) and memory.indexing.forms(digits.whole) == axis.form:
            found[atom] = digits
    weights = weights_of(found.values())
    if len(weights) < 2:
        return [Variable((), (axis.form,), index(0), index(1), axis.extent, axis)], TRUE
    order = list(reachable(found, lambda node: node.args))  # It is the same in every run.
    variables, tests, weight = [], list[Node](), index(1)

    def product(*terms: Node) -> Node:
        total = index(1)
        for term in terms:
            total = formulas.mul(total, term)
            for each in term, total:
                tests.append(formulas.compare(each, ">", 0))
                tests.append(formulas.compare(each, "<", LARGEST_RADIX))
        return total

    for below, above in zip(weights, [*weights[1:], None], strict=True):
        nodes = tuple(atom for atom, each in found.items() if each[1:] == (below, above))
        if radix := above and above.over(below):
            count = product(index(radix.number), *sorted(radix.atoms, key=order.index))
        else:
            divisor = formulas.binary(ops.MAX, weight, 1)
            count = formulas.binary(ops.FLOORDIV, formulas.add(axis.extent, divisor, -1), divisor)
        forms = tuple(Linear({node: 1}) for node in nodes)
        variables.append(Variable(nodes, forms, index(0), index(1), count, axis, weight))
        weight = product(weight, count) if radix else weight
    return variables[::-1], formulas.all(tests)

"""Reads chains of `//` and `%` as the digits of a number, whose radices may be arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection
from itertools import pairwise
from typing import NamedTuple

from ptxjit.ir import ops
from ptxjit.ir.monomials import Monomial
from ptxjit.ir.nodes import CONST, Node
from ptxjit.types import int64

LARGEST_RADIX = 2**31  # A product of two such numbers does not wrap.


def _factored(node: Node) -> Monomial:
    """As a positive number times some formulas."""
    if node.op is CONST and node.attr > 0:
        return Monomial(node.attr)
    if node.op is ops.MUL:
        return _factored(node.args[0]).times(_factored(node.args[1]))
    return Monomial(1, (node,))


class Digits(NamedTuple):
    """`whole % above // below`, where every factor of those is positive."""

    whole: Node
    below: Monomial = Monomial()
    above: Monomial | None = None


def as_digits(node: Node, is_fixed: Callable[[Node], bool]) -> Digits:
    """Only a divisor that `is_fixed` counts. Failing that, `node` is the whole."""
    if node.type is not int64 or node.op not in (ops.FLOORDIV, ops.MOD, ops.SHR, ops.AND):
        return Digits(node)
    operand = node.args[1]
    number = operand.attr if operand.op is CONST and 0 < operand.attr < LARGEST_RADIX else None
    if node.op in (ops.FLOORDIV, ops.MOD) and is_fixed(operand):
        divisor = _factored(operand)
    elif node.op is ops.SHR and number and number < LARGEST_RADIX.bit_length():
        divisor = Monomial(1 << number)
    elif node.op is ops.AND and number and not number & (number + 1):
        divisor = Monomial(number + 1)
    else:
        return Digits(node)
    inner = as_digits(node.args[0], is_fixed)
    cut = inner.below.times(divisor)
    if cut.number >= LARGEST_RADIX or (inner.above and inner.above.over(cut) is None):
        return Digits(node)
    is_quotient = node.op in (ops.FLOORDIV, ops.SHR)
    return inner._replace(below=cut) if is_quotient else inner._replace(above=cut)


def from_the_start(subscript: Node) -> Node:
    """What it is unless it counts from the end, as no digit of a positive number does."""
    return subscript.args[0] if subscript.op is ops.FROM_END else subscript


def weights_of(digits: Collection[Digits]) -> list[Monomial]:
    """Where they cut a number, from 1 upward. Empty unless each of those divides the next."""
    ends = {Monomial(), *(end for each in digits for end in (each.below, each.above) if end)}
    weights = sorted(ends, key=lambda end: sum(end.over(other) is not None for other in ends))
    return weights if all(high.over(low) for low, high in pairwise(weights)) else []

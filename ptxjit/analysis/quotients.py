"""Recognises integers divided as floats only to meet integers: `int(i / w)`, `i < n / 2`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import float32, float64, int64, precision, uint64

_MAX_DEPTH = 4


@dataclass(frozen=True)
class Quotient:
    """Its operands are floats that hold whole numbers, or would if floats never rounded."""

    dividend: Node
    divisors: tuple[Node, ...]  # One after another.
    rounding: str = "trunc"  # Or "floor" or "ceil".
    # For a test such as `k < a / b`: `k`, and how it compares with the rounded quotient.
    compared: tuple[Node, str] | None = None

    def dividend_parts(self) -> list[Node]:
        return _integers_in([self.dividend])

    def divisor_parts(self) -> list[Node]:
        return _integers_in(self.divisors)


def quotient_in(node: Node) -> Quotient | None:
    """The quotient of integers that `node` converts to an integer or compares with one, if any."""
    if (comparison := _integer_against_float(node)) is not None:
        integer, predicate, real = comparison
        found, rounding = _quotient(real), "ceil" if predicate in ("<", ">=") else "floor"
        return found and replace(found, rounding=rounding, compared=(integer, predicate))
    converts = node.op is ops.CAST and is_integral(node) and node.type.is_integer
    if not (converts or node.op is ops.THROUGH_INT64):
        return None
    [real] = node.args
    if real.op is ops.MATH and real.attr in ("trunc", "floor", "ceil"):
        found = _quotient(real.args[0])
        return found and replace(found, rounding=real.attr)
    return _quotient(real)


def _integer_against_float(node: Node) -> tuple[Node, str, Node] | None:
    """The parts of an exact test `integer < real`, in either of the ways that it is typed."""
    test = node.args[2] if node.op is ops.SELECT else node
    if test.op is not ops.COMPARE or test.attr in ("==", "!=") or is_integral(test.args[0]):
        return None
    rounded, real = test.args
    if rounded.op is not ops.CAST or not is_integral(integer := rounded.args[0]):
        return None
    is_exact = integer.type.bits <= precision(real.type) if node is test else _settles_ties(node)
    return (integer, test.attr, real) if is_exact and integer.type is not uint64 else None


def _settles_ties(select: Node) -> bool:
    """Whether this is `(k < int64(x) or x >= 2**63) if float(k) == x else float(k) < x`."""
    is_tie, settled, test = select.args
    rounded, real = test.args
    if (is_tie.op, is_tie.attr, *is_tie.args) != (ops.COMPARE, "==", rounded, real):
        return False
    if settled.op is not ops.SELECT:
        return False
    is_beyond, _, exact = settled.args
    if (is_beyond.op, is_beyond.attr, exact.op) != (ops.COMPARE, ">=", ops.COMPARE):
        return False
    integer, whole = exact.args
    is_same = integer is rounded.args[0] or (integer.op, *integer.args) == (ops.CAST, *rounded.args)
    return (
        list(is_beyond.args) == [real, const(real.type, 2.0**63)]
        and (exact.attr, whole.op, whole.type, *whole.args) == (test.attr, ops.CAST, int64, real)
        and is_same
    )


def _quotient(real: Node) -> Quotient | None:
    if real.type not in (float32, float64):
        return None
    divisors: list[Node] = []
    while len(divisors) < _MAX_DEPTH and (division := _as_division(real)) is not None:
        real = division[0]
        divisors.append(division[1])
    is_quotient = divisors and all(map(_is_whole, (real, *divisors)))
    return Quotient(real, tuple(divisors)) if is_quotient else None


def _as_division(real: Node) -> tuple[Node, Node] | None:
    if real.op is ops.DIV:
        return real.args[0], real.args[1]
    for other, factor in (real.args, real.args[::-1]) if real.op is ops.MUL else ():
        if factor.op is CONST and 2**-24 <= factor.attr < 1 and math.frexp(factor.attr)[0] == 0.5:
            return other, const(real.type, 1 / factor.attr)
    return None


def _is_whole(real: Node, depth: int = 0) -> bool:
    if real.op is CONST:
        return bool(real.attr.is_integer() and abs(real.attr) < 2**62)
    if real.op is ops.CAST:
        return is_integral(real.args[0])
    if real.op in (ops.ADD, ops.SUB, ops.MUL):
        return depth < _MAX_DEPTH and all(_is_whole(arg, depth + 1) for arg in real.args)
    return real.op is ops.THROUGH_INT64


def _integers_in(reals: Iterable[Node]) -> list[Node]:
    """The integers that these floats are made from."""
    parts = reachable(reals, lambda n: n.args if n.op.pure and not is_integral(n) else ())
    return list(filter(is_integral, parts))

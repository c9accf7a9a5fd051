"""Keeps LLVM from dropping the outer call of `max(0.0, max(x, 0.0))`.

It takes two selects for the same maximum if they have the same constant, although the inner one
keeps NaN and -0.0 and the outer one does not. So we write the inner test as `x <= -5e-324` in place
of `x < 0.0`, which means the same, and which LLVM does not take for a maximum.

Only LLVM finds out which selects end up nested. So this is done wherever they could.

A library may have told the host's processor to take subnormal numbers for zero. So no arithmetic
here makes one, and the host's code has none.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ptxjit.analysis.intervals import MIRRORED
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Block, Node, Op
from ptxjit.ir.uses import parameter_sources
from ptxjit.lowering.common.casts import as_double
from ptxjit.lowering.common.code import Code, Operand
from ptxjit.lowering.common.target import Target, lowers
from ptxjit.types import Number, float64, precision, smallest_normal

# The same test against the next float, and the side on which that lies.
_BESIDE = {"<": ("<=", -1), "<=": ("<", 1), ">": (">=", 1), ">=": (">", -1)}

_SIGN_TEST = Op("sign_test")  # (value); attr: how it is compared with zero.


def safe_comparisons(blocks: Sequence[Block], target: Target) -> dict[Node, Node]:
    """Those that are at risk, each with one to lower in its place."""
    nodes = [node for block in blocks for node in block.nodes]
    tests = [node for node in nodes if node.op is ops.COMPARE and node.args[0].type.is_float]
    tests = [node for node in tests if node.attr in _BESIDE]
    if len(tests) < 2:
        return {}
    choices = {node: node.args[1:] for node in nodes if node.op in (ops.SELECT, ops.STORE)}
    # These give the constant for NaN, so they are safe, and become one instruction.
    harmless = {(node.args[0], node.args[2]) for node in choices if node.op is ops.SELECT}
    constants = {
        node: [each.attr for each in inputs if each.op is CONST]
        for node, inputs in (choices | parameter_sources(blocks)).items()
    }
    chosen = set().union(*constants.values())
    # Each constant that may be compared, and whether as the greater side.
    compared = {
        (value, "<" in predicate)
        for test in tests
        for _, predicate, limit in _either_way(test)
        for value in ([limit.attr] if limit.op is CONST else constants.get(limit, ()))
    }
    return {
        test: _beside(test, value, predicate, limit, target)
        for test in tests
        for value, predicate, limit in _either_way(test)
        if limit.op is CONST and limit.attr in chosen and (test, limit) not in harmless
        if (limit.attr, ">" in predicate) in compared
    }


def _either_way(test: Node) -> list[tuple[Node, str, Node]]:
    left, right = test.args
    return [(left, test.attr, right), (right, MIRRORED[test.attr], left)]


def _beside(test: Node, value: Node, predicate: str, limit: Node, target: Target) -> Node:
    other, side = _BESIDE[predicate]
    if limit.type.bits == 8 or limit.attr == side * math.inf:
        return test
    if limit.attr == 0 and target.name == "cpu":
        return Node(_SIGN_TEST, test.type, [value], predicate, test.span)
    # `const` could take it for zero.
    neighbour = Node(CONST, limit.type, attr=_next_float(limit.attr, limit.type, side))
    return Node(ops.COMPARE, test.type, [value, neighbour], other, test.span)


def _next_float(value: float, type: Number, side: int) -> float:
    if type.bits < 64 and abs(value) <= smallest_normal(type):
        return value + side * math.ldexp(smallest_normal(type), 1 - precision(type))
    with np.errstate(all="ignore"):
        return float(np.nextafter(type.dtype.type(value), type.dtype.type(side * math.inf)))


@lowers(_SIGN_TEST, "cpu")
def _(code: Code, node: Node, value: Operand) -> Operand:
    """Once scaled, only a zero is nearer to zero than the least normal number."""
    side, wide = _BESIDE[node.attr][1], as_double(code, value, node.args[0].type)
    scaled = code.binary("fmul", wide, code.module.constant(float64, 2.0 ** precision(float64)))
    limit = code.module.constant(float64, side * smallest_normal(float64))
    return code.binary("fcmp olt" if "<" in node.attr else "fcmp ogt", scaled, limit)

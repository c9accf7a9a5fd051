"""Keeps LLVM from dropping the outer call of `max(0.0, max(x, 0.0))`.

It takes two selects for the same maximum if they have the same constant, although the inner one
keeps NaN and -0.0 and the outer one does not. So we write the inner test as `x <= -5e-324` in place
of `x < 0.0`, which means the same, and which LLVM does not take for a maximum.

Only LLVM finds out which selects end up nested. So this is done wherever they could.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ptxjit.analysis.intervals import MIRRORED
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Block, Node, const
from ptxjit.ir.uses import parameter_sources

# The same test against the next float, and the side on which that lies.
_BESIDE = {"<": ("<=", -1), "<=": ("<", 1), ">": (">=", 1), ">=": (">", -1)}


def safe_comparisons(blocks: Sequence[Block]) -> dict[Node, Node]:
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
        test: _beside(test, value, predicate, limit)
        for test in tests
        for value, predicate, limit in _either_way(test)
        if limit.op is CONST and limit.attr in chosen and (test, limit) not in harmless
        if (limit.attr, ">" in predicate) in compared
    }


def _either_way(test: Node) -> list[tuple[Node, str, Node]]:
    left, right = test.args
    return [(left, test.attr, right), (right, MIRRORED[test.attr], left)]


def _beside(test: Node, value: Node, predicate: str, limit: Node) -> Node:
    (other, side), number = _BESIDE[predicate], limit.type.dtype.type
    if limit.type.bits == 8 or limit.attr == side * math.inf:
        return test
    with np.errstate(all="ignore"):
        neighbour = float(np.nextafter(number(limit.attr), number(side * math.inf)))
    return Node(ops.COMPARE, test.type, [value, const(limit.type, neighbour)], other, test.span)

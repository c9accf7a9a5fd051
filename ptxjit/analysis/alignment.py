"""Finds a power of two that each integer and each address is a multiple of."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.facts import Facts
from ptxjit.ir.nodes import CONST, Function, Node
from ptxjit.types import Pointer

WIDEST_ACCESS = 16

_LEAST_OF_OPERANDS = ops.ADD, ops.SUB, ops.OR, ops.XOR, ops.MIN, ops.MAX, ops.FROM_END


class Multiples:
    """`multiples[node]`, which is at most `most`."""

    def __init__(
        self, function: Function, assumed: Mapping[Node, int] = {}, most: int = WIDEST_ACCESS
    ) -> None:
        self._most = most
        self._found = of_parameters(function.facts, function.entry.params) | dict(assumed)
        blocks = function.blocks()
        derived = {block: list(filter(_has_multiple, block.nodes)) for block in blocks}
        changed = True
        while changed:  # A loop's parameter starts as its first value suggests, and only falls.
            changed = False
            visited = set()
            for block, nodes in derived.items():
                visited.add(block)
                for node in nodes:
                    self._found[node] = _derive(node, list(map(self.__getitem__, node.args)), most)
                for param, arg in block.passed():
                    if _has_multiple(param) and self[arg] < self._found.get(param, math.inf):
                        self._found[param] = min(most, self[arg])
                        changed |= block.successors[0] in visited

    def __getitem__(self, node: Node) -> int:
        if node.op is CONST and isinstance(node.attr, int):
            return _power(node.attr, self._most)
        return self._found.get(node, 1)


def of_parameters(facts: Facts, params: Sequence[Node]) -> dict[Node, int]:
    found = dict.fromkeys(params, 1)
    for position, low, high, multiple in facts.words:
        found[params[position]] = _power(low if low == high else multiple)
    return found


def of_floating(node: Node, known: dict[Node, int]) -> int:
    """For a node that is in no block. Adds what it finds to `known`."""
    if node not in known:
        if not _has_multiple(node):
            return 1
        if node.op is CONST:
            return _power(node.attr)
        known[node] = _derive(node, [of_floating(arg, known) for arg in node.args])
    return known[node]


def _has_multiple(node: Node) -> bool:
    return isinstance(node.type, Pointer) or is_integral(node)


def _derive(node: Node, operands: list[int], most: int = WIDEST_ACCESS) -> int:
    if node.op in _LEAST_OF_OPERANDS:
        return min(operands)
    if node.op is ops.SELECT:
        return min(operands[1:])
    if node.op is ops.MUL:
        return _power(operands[0] * operands[1], most)
    if node.op is ops.AND:
        return max(operands)
    if node.op is ops.SHL and node.args[1].op is CONST:
        return _power(operands[0] << min(node.args[1].attr % 2**64, 32), most)
    if node.op is ops.CAST and getattr(node.type, "bits", None) != 1:
        return operands[0]
    if node.op in (ops.ADDRESS, ops.OFFSET):
        least = operands[0]
        for at in range(1, len(operands), 2):
            least = min(least, _power(node.attr * operands[at] * operands[at + 1]))
        return least
    if isinstance(node.attr, ops.Allocation):
        return _power(node.attr.alignment)
    return 1


def _power(value: int, most: int = WIDEST_ACCESS) -> int:
    return min(value & -value or most, most)

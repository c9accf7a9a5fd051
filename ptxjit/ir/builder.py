"""Appends nodes to a block, folding them on the way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

from ptxjit.ir import ops
from ptxjit.ir.nodes import BRANCH, JUMP, PARAM, Block, Interval, Node, Op, const
from ptxjit.source import Span
from ptxjit.types import Machine, Number, Tuple, boolean, integer_type

Operand = Node | float  # A Python number takes the type of the node beside it.


class Builder:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.span: Span | None = None

    def op(
        self, op: Op, type: Any, *args: Node, attr: Any = None, range: Interval | None = None
    ) -> Node:
        node = Node(op, type, args, attr, self.span, range)
        if op.fold is not None and (folded := op.fold(node)) is not None:
            return folded
        self.block.nodes.append(node)
        return node

    def moved(self, node: Node, args: Sequence[Node]) -> Node:
        """A copy of `node` on `args`, without what the tests that led to it had proved."""
        attr = None if node.attr == ops.EXACT else node.attr
        known = node.range if node.op is ops.REGISTER else None
        return self.op(node.op, node.type, *args, attr=attr, range=known)

    def op_with_results(
        self, op: Op, types: Sequence[Machine], *args: Node, attr: Any = None
    ) -> list[Node]:
        node = self.op(op, Tuple(tuple(types)), *args, attr=attr)
        return [self.op(ops.EXTRACT, type, node, attr=index) for index, type in enumerate(types)]

    def binary(self, op: Op, left: Operand, right: Operand, mode: ops.Mode | None = None) -> Node:
        left, right = _nodes(left, right)
        return self.op(op, left.type, left, right, attr=mode)

    def compare(self, left: Operand, predicate: str, right: Operand) -> Node:
        return self.op(ops.COMPARE, boolean, *_nodes(left, right), attr=predicate)

    def select(self, condition: Node, then: Operand, otherwise: Operand) -> Node:
        then, otherwise = _nodes(then, otherwise)
        return self.op(ops.SELECT, then.type, condition, then, otherwise)

    def cast(self, node: Node, type: Machine) -> Node:
        return node if node.type is type else self.op(ops.CAST, type, node)

    def invert(self, node: Node) -> Node:
        return self.binary(ops.XOR, node, -1)

    def all(self, conditions: Iterable[Node]) -> Node:
        return reduce(partial(self.binary, ops.AND), conditions, const(boolean, True))

    def any(self, conditions: Iterable[Node]) -> Node:
        return reduce(partial(self.binary, ops.OR), conditions, const(boolean, False))

    def as_bits(self, node: Node) -> Node:
        """The unsigned integer that has the bits of a number. A bool is a byte."""
        type = integer_type(max(node.type.bits, 8), signed=False)
        return self.op(ops.BITCAST, type, node) if node.type.is_float else self.cast(node, type)

    def from_bits(self, bits: Node, type: Number) -> Node:
        """The number of `type` that is in the low end of the integer `bits`."""
        bits = self.cast(bits, integer_type(max(type.bits, 8), signed=False))
        return self.op(ops.BITCAST, type, bits) if type.is_float else self.cast(bits, type)

    def branch(self, condition: Node) -> tuple[Block, Block]:
        """End the block, and return the new ones for true and for false."""
        self.block.exit = Node(BRANCH, None, [condition], span=self.span)
        then, otherwise = self.block.successors = [Block(), Block()]
        return then, otherwise

    def jump(self, target: Block, args: Sequence[Node] = ()) -> None:
        self.block.exit = Node(JUMP, None, args, span=self.block.exit.span or self.span)
        self.block.successors = [target]

    def add_param(self, block: Block, type: Machine, name: str | None = None) -> Node:
        block.params.append(Node(PARAM, type, attr=name, span=self.span))
        return block.params[-1]


def _nodes(left: Operand, right: Operand) -> tuple[Node, Node]:
    if not isinstance(left, Node):
        assert isinstance(right, Node)
        return const(right.type, left), right
    return left, right if isinstance(right, Node) else const(left.type, right)

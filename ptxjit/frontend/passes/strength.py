"""Replaces integer operations by cheaper ones where their ranges allow."""

from __future__ import annotations

from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.builder import Builder
from ptxjit.frontend.ir.nodes import Function, Interval, Node, const
from ptxjit.frontend.passes import intervals
from ptxjit.frontend.passes.ranges import Ranges, find_ranges
from ptxjit.types import integer_type


def reduce_strength(function: Function) -> None:
    ranges = find_ranges(function)
    replacements: dict[Node, Node] = {}
    for block in function.blocks():
        nodes, block.nodes = block.nodes, []
        build = Builder(block)
        for node in (*nodes, block.exit):
            operands = ranges.operands[node]
            node.args = [
                const(arg.type, known[0])
                if known and known[0] == known[1]
                else replacements.get(arg, arg)
                for arg, known in zip(node.args, operands, strict=True)
            ]
            build.span = node.span
            cheaper = _cheaper(build, node, ranges) if node in ranges.results else None
            if cheaper is not None:
                replacements[node] = cheaper
            elif node is not block.exit:
                block.nodes.append(node)


def _cheaper(build: Builder, node: Node, ranges: Ranges) -> Node | None:
    """A node to use in place of `node`, or None to keep it."""
    operands = ranges.operands[node]
    if node.op in (ops.ADD, ops.SUB, ops.MUL) and node in ranges.exact:
        node.attr = ops.EXACT
    if node.op not in intervals.BINARY:
        return None
    left: Interval = operands[0] or (0, 0)
    right: Interval = operands[1] or (0, 0)
    if node.op is ops.FROM_END and left[0] >= 0:
        return node.args[0]
    if node.op is ops.ADD_SATURATING:
        total = intervals.unwrapped(node, operands)
        if total and intervals.contains(intervals.whole(node.type), total):
            return build.binary(ops.ADD, node.args[0], node.args[1], ops.EXACT)
    if node.op is ops.MOD and left[0] >= 0 and left[1] < right[0]:
        return node.args[0]
    if node.op in (ops.FLOORDIV, ops.MOD) and min(left[0], right[0]) >= 0:
        # With no negative operand, rounding down is truncation.
        narrow = max(left[1], right[1]) < 2**32
        unsigned = integer_type(32 if narrow else node.type.bits, signed=False)
        if unsigned is not node.type:
            top, bottom = (build.cast(arg, unsigned) for arg in node.args)
            return build.cast(build.binary(node.op, top, bottom), node.type)
    return None

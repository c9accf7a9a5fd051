"""Replaces integer operations by cheaper ones where their ranges allow, and records the ranges."""

from __future__ import annotations

from ptxjit.analysis.intervals import BINARY, contains, unwrapped, whole
from ptxjit.analysis.ranges import Ranges, find_ranges
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import CONST, Function, Interval, Node, const
from ptxjit.types import integer_type


def reduce_strength(function: Function, lower_divisions: bool = False) -> None:
    """Other passes look for `%` and `//`, so those are rewritten only if `lower_divisions`."""
    ranges = find_ranges(function)
    for node, interval in ranges.results.items():
        node.range = interval
    replacements: dict[Node, Node] = {}
    for block in function.blocks():
        nodes, block.nodes = block.nodes, []
        build = Builder(block)
        for node in (*nodes, block.exit):
            operands = ranges.operands[node]
            args = list(node.args)
            for at, known in enumerate(operands):
                if known is not None and args[at].op is not CONST:
                    if known[0] == known[1]:
                        args[at] = const(args[at].type, known[0])
                    else:
                        args[at] = replacements.get(args[at], args[at])
            node.args = args
            build.span = node.span
            cheaper = None
            if node in ranges.results and node.op in BINARY:
                left, right = operands
                assert left is not None and right is not None
                cheaper = _cheaper(build, node, left, right, ranges)
                if cheaper is None and lower_divisions and node.op in (ops.FLOORDIV, ops.MOD):
                    cheaper = _cheaper_division(build, node, left, right)
            if cheaper is not None:
                replacements[node] = cheaper
            elif node is not block.exit:
                block.nodes.append(node)


def _cheaper(
    build: Builder, node: Node, left: Interval, right: Interval, ranges: Ranges
) -> Node | None:
    """A node to use in place of `node`, or None to keep it."""
    first, second = node.args
    if node.op is ops.ADD_SATURATING:
        total = unwrapped(node, [left, right])
        if total and contains(whole(node.type), total):
            node.op, node.attr = ops.ADD, ops.EXACT
    if node.op in (ops.ADD, ops.SUB, ops.MUL) and node in ranges.exact:
        node.attr = ops.EXACT
    if node.op is ops.ADD:
        _gather_constants(node)
    elif node.op is ops.SUB and (divisor := _divisor_of_remainder(node, ranges)) is not None:
        return build.binary(ops.MOD, first, divisor)
    elif node.op is ops.FROM_END and left[0] >= 0:
        return first
    elif node.op is ops.MOD and left[0] >= 0 and left[1] < right[0]:
        return first
    elif node.op is ops.AND and _is_power(right[0] + 1, right) and contains((0, right[0]), left):
        return first
    elif node.op in (ops.MIN, ops.MAX) and (left[1] <= right[0] or right[1] <= left[0]):
        return first if (left[1] <= right[0]) == (node.op is ops.MIN) else second
    return None


def _divisor_of_remainder(difference: Node, ranges: Ranges) -> Node | None:
    """The `w` of `i - i // w * w`, which is `i % w` unless `w` is zero."""
    whole, product = difference.args
    for quotient, divisor in (product.args, product.args[::-1]) if product.op is ops.MUL else ():
        if quotient.op is ops.FLOORDIV and list(quotient.args) == [whole, divisor]:
            seen = ranges.operands.get(quotient, [None, None])[1]
            return divisor if seen is not None and seen[0] > 0 else None
    return None


def _gather_constants(node: Node) -> None:
    """`(i + 1) + 1` becomes `i + 2`, which shows an unrolled loop's real step."""
    inner, last = node.args
    if last.op is CONST and inner.op is ops.ADD and inner.args[1].op is CONST:
        total = inner.args[1].attr + last.attr
        if node.attr == inner.attr == ops.EXACT and contains(whole(node.type), (total, total)):
            node.args = [inner.args[0], const(node.type, total)]


def _cheaper_division(build: Builder, node: Node, left: Interval, right: Interval) -> Node | None:
    top, bottom = node.args
    if _is_power(right[0], right):  # Both round down, whatever the sign.
        if node.op is ops.MOD:
            return build.binary(ops.AND, top, right[0] - 1)
        return build.binary(ops.SHR, top, right[0].bit_length() - 1)
    if node.op is ops.MOD and right[0] > 0 and node.type.is_signed:
        if contains((-right[0], right[0] - 1), left):
            return build.binary(ops.FROM_END, top, bottom)
        if contains((0, 2 * right[0] - 1), left):
            return build.binary(ops.FROM_END, build.binary(ops.SUB, top, bottom), bottom)
    if min(left[0], right[0]) >= 0:  # With no negative operand, rounding down is truncation.
        narrow = max(left[1], right[1]) < 2**32
        unsigned = integer_type(32 if narrow else node.type.bits, signed=False)
        if unsigned is not node.type:
            top, bottom = (build.cast(arg, unsigned) for arg in node.args)
            return build.cast(build.binary(node.op, top, bottom), node.type)
    return None


def _is_power(value: int, interval: Interval) -> bool:
    """Whether `value` is a power of two, and `interval` a single number."""
    return interval[0] == interval[1] and value > 0 and value & (value - 1) == 0

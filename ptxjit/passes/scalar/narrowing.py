"""Does 64-bit integer arithmetic in 32 bits, a GPU's own width, wherever that gives the same.

That is so where the result fits, and also where nothing looks at its high half, as when it is the
offset of an element in an array that is small enough.
"""

from __future__ import annotations

from ptxjit.analysis.effects import pointer_roots
from ptxjit.analysis.intervals import contains, whole
from ptxjit.analysis.ranges import Ranges, find_ranges
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import JUMP, PARAM, Function, Interval, Node
from ptxjit.ir.uses import direct_users, parameter_sources
from ptxjit.types import Number, Space, int32, uint32

SMALL = 2**30  # An array of this many units leaves room in 32 bits for a step or a constant.

# The low half of the result depends only on the low halves of the operands.
_MODULAR = ops.ADD, ops.SUB, ops.MUL, ops.AND, ops.OR, ops.XOR, ops.SELECT
_BY_VALUE = ops.MIN, ops.MAX, ops.FROM_END, ops.FLOORDIV, ops.MOD, ops.SHL, ops.SHR


def narrow_integers(function: Function) -> None:
    ranges = find_ranges(function)
    narrow = _choose(function, ranges)
    replacements: dict[Node, Node] = {}

    def widened(build: Builder, low: Node, old: Node, type: Number) -> Node:
        unsigned = ranges.results[old][0] >= 0 and not _fits(ranges.results[old])
        return build.cast(build.cast(low, uint32 if unsigned else int32), type)

    for block in function.blocks():
        nodes, block.nodes = block.nodes, []
        build = Builder(block)
        for index, param in enumerate(block.params):
            if param in narrow:
                block.params[index] = Node(PARAM, int32, attr=param.attr, span=param.span)
                replacements[param] = widened(build, block.params[index], param, param.type)
        for node in (*nodes, block.exit):
            build.span = node.span
            node.args = list(map(replacements.get, node.args, node.args))
            if node.op is JUMP:
                targets = block.successors[0].params
                node.args = [
                    build.cast(arg, int32) if param in narrow or param.type is int32 else arg
                    for param, arg in zip(targets, node.args, strict=True)
                ]
            elif node in narrow:
                node.args = [build.cast(arg, int32) if _is_wide(arg) else arg for arg in node.args]
                if _is_wide(node):
                    exact = node.op in (ops.ADD, ops.SUB, ops.MUL) and _all_fit(node, ranges)
                    low = build.op(node.op, int32, *node.args, attr=ops.EXACT if exact else None)
                    replacements[node] = widened(build, low, node, node.type)
                    continue
            if node is not block.exit:
                block.nodes.append(node)


def _choose(function: Function, ranges: Ranges) -> set[Node]:
    """The nodes and parameters that take 32-bit operands from now on."""
    order = function.blocks()
    small = _small_offsets(function)
    needs_users = any(node.op is ops.FROM_END for node in function.nodes())
    users = direct_users(order) if needs_users else {}
    # Each with its operands.
    modular = {param: given for param, given in parameter_sources(order).items() if _is_wide(param)}

    narrow: set[Node] = set()
    needed_whole: list[Node] = []
    for node in (node for block in order for node in (*block.nodes, block.exit)):
        if node.op is JUMP or not any(map(_is_wide, node.args)):
            continue
        if _is_wide(node) and (node.op in _MODULAR or node.op is ops.CAST):
            modular[node] = list(node.args)
        elif node in small or _takes_low_halves(
            node, ranges, small.issuperset(users.get(node, ()))
        ):
            narrow.add(node)
        else:
            needed_whole += node.args
    narrow.update(modular)
    while needed_whole:
        node = needed_whole.pop()
        if node in modular and node in narrow:
            interval = ranges.results[node]
            if not (_fits(interval) or contains(whole(uint32), interval)):
                narrow.remove(node)
                needed_whole += modular[node]
    return narrow


def _takes_low_halves(node: Node, ranges: Ranges, only_indexes: bool) -> bool:
    operands = ranges.operands[node]
    if node.op is ops.CAST:
        truncates = isinstance(node.type, Number) and node.type.is_integer
        return truncates or _fits(operands[0])
    if node.op is ops.COMPARE:
        return all(map(_fits, operands))
    if node.op is ops.FROM_END and only_indexes:  # An index that is in bounds fits.
        return operands[1] is not None and contains((0, SMALL), operands[1])
    return node.op in _BY_VALUE and _all_fit(node, ranges)


def _small_offsets(function: Function) -> set[Node]:
    roots = pointer_roots(function)
    limits = {function.entry.params[at]: limit for at, limit in function.facts.span_limits}

    def is_small(root: Node, unit: int) -> bool:
        space = getattr(root.type, "space", None)
        on_chip = space in (Space.SHARED, Space.CONSTANT, Space.LOCAL)
        return on_chip or (root in limits and limits[root] <= SMALL * unit)

    return {
        node
        for node in function.nodes()
        if node.op is ops.OFFSET
        and roots[node]
        and all(is_small(root, node.attr) for root in roots[node])
    }


def _is_wide(node: Node) -> bool:
    return isinstance(node.type, Number) and node.type.bits == 64 and node.type.is_integer


def _fits(interval: Interval | None) -> bool:
    return interval is not None and int32.min <= interval[0] and interval[1] <= int32.max


def _all_fit(node: Node, ranges: Ranges) -> bool:
    return node in ranges.exact and all(map(_fits, (ranges.results[node], *ranges.operands[node])))

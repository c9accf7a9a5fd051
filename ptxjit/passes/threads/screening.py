"""Splits a kernel without loops into its checks and the rest, so that the rest can be vectorised.

The screen is a function of one block that touches no memory. It bounds each index over the block's
threads by interval arithmetic, and returns true only if none of them would fail a check, use a
negative index, or take the lesser arm of a test such as `i < n`.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from ptxjit.analysis import intervals
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.flow import loop_nest, reverse_postorder
from ptxjit.ir.nodes import BRANCH, CONST, RETURN, Block, Function, Node, const
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.types import Number, Signature, boolean, int64

_TRUE, _ZERO = const(boolean, True), const(int64, 0)
_SPECULATED = {
    *(ops.ADD, ops.SUB, ops.MUL, ops.FLOORDIV, ops.MOD, ops.SHL, ops.SHR, ops.AND, ops.OR, ops.XOR),
    *(ops.MIN, ops.MAX, ops.COMPARE, ops.SELECT, ops.CAST, ops.REGISTER, ops.FROM_END),
}
_LARGE = 2**61  # A sum of two such cannot wrap.
_LARGE_FACTOR = 2**31


class _Bounds(NamedTuple):
    low: Node  # Both are int64, even for a bool.
    high: Node
    holds: Node  # They mean nothing unless this is true.


def split_off_checks(kernel: Function) -> tuple[Function, Function] | None:
    """The screen and the unchecked kernel, or None if the latter could not be vectorised anyway."""
    has_loop = any(loop_nest(kernel.blocks()).nested())
    if has_loop or any(node.op.communicates for node in kernel.nodes()):
        return None
    unchecked = kernel.copy()
    screen = _Screen(unchecked)
    reached = {unchecked.entry}
    for block in unchecked.blocks():
        if block in reached:
            reached.update(screen.take_from(block))
    simplify(unchecked)
    if any(node.op.reports for node in unchecked.nodes()):
        return None
    screen.build.block.exit = Node(RETURN, None, [screen.passes])
    signature = Signature(boolean, kernel.signature.args)
    function = Function(kernel.name, signature, screen.build.block, is_kernel=False)
    simplify(function)
    return function, unchecked


class _Screen:
    def __init__(self, kernel: Function) -> None:
        self.build = build = Builder(Block())
        self.passes = _TRUE
        # What is the same for all of a block's threads, and the bounds of what is not.
        self.uniform = {p: build.add_param(build.block, p.type) for p in kernel.entry.params}
        self.varying: dict[Node, _Bounds] = {}
        self.by_block: set[Node] = set()  # What depends on `blockIdx`.

    def take_from(self, block: Block) -> list[Block]:
        """Returns the successors that are left."""
        kept = []
        for node in block.nodes:
            if node.op is ops.CHECK and (condition := self.bounds(node.args[0])):
                self.require(condition, condition.low, ">", 0)
                continue
            if node.op in _SPECULATED:
                self.evaluate(node)
            if node.op is ops.FROM_END and (index := self.varying.get(node.args[0])):
                self.require(index, index.low, ">=", 0)
                self.varying[node] = index
                node.op, node.args = ops.ADD, [node.args[0], const(node.type, 0)]
            kept.append(node)
        block.nodes = kept
        test = block.exit.args[0] if block.exit.op is BRANCH else None
        if test not in self.varying or test not in self.by_block:
            return block.successors
        then, otherwise = (
            sum(len(each.nodes) for each in reverse_postorder(arm)) for arm in block.successors
        )
        is_equality = test.op is ops.COMPARE and test.attr in ("==", "!=")
        usual = test.attr == "!=" if is_equality else then >= otherwise
        bounds = self.varying[test]
        self.require(bounds, bounds.low if usual else bounds.high, "==", usual)
        block.exit.args = [const(boolean, usual)]
        return [block.successors[0 if usual else 1]]

    def require(self, bounds: _Bounds, end: Node, predicate: str, limit: int) -> None:
        holds = self.build.compare(end, predicate, limit)
        self.passes = self.build.all([self.passes, bounds.holds, holds])

    def within(self, bounds: _Bounds, least: int, most: int) -> Node:
        compare = self.build.compare
        return self.build.all([compare(bounds.low, ">=", least), compare(bounds.high, "<=", most)])

    def fitted(self, bounds: _Bounds, type: Number) -> _Bounds:
        least, most = intervals.whole(type)
        fits = self.within(bounds, max(least, -_LARGE), min(most, _LARGE))
        return bounds._replace(holds=self.build.all([bounds.holds, fits]))

    def bounds(self, node: Node) -> _Bounds | None:
        value = node if node.op is CONST else self.uniform.get(node)
        if value is None or not (isinstance(node.type, Number) and node.type.is_integral):
            return self.varying.get(node)
        value = self.build.cast(value, int64)
        return self.fitted(_Bounds(value, value, _TRUE), node.type)

    def evaluate(self, node: Node) -> None:
        build, register = self.build, node.attr if node.op is ops.REGISTER else ""
        if register.startswith("ctaid") or not self.by_block.isdisjoint(node.args):
            self.by_block.add(node)
        if register.startswith("tid"):
            count = build.cast(build.op(ops.REGISTER, node.type, attr=f"n{register}"), int64)
            self.varying[node] = _Bounds(_ZERO, build.binary(ops.SUB, count, 1), _TRUE)
        elif all(arg.op is CONST or arg in self.uniform for arg in node.args):
            self.uniform[node] = build.moved(node, [self.uniform.get(a, a) for a in node.args])
        elif isinstance(node.type, Number) and node.type.is_integral:
            operands = [found for arg in node.args if (found := self.bounds(arg))]
            if len(operands) == len(node.args) and (result := self.interval(node, *operands)):
                holds = self.build.all(each.holds for each in (result, *operands))
                self.varying[node] = self.fitted(result._replace(holds=holds), node.type)

    def interval(self, node: Node, left: _Bounds, *rest: _Bounds) -> _Bounds | None:
        build, op = self.build, node.op
        if op is ops.CAST:
            return left
        right = rest[0]
        if op is ops.COMPARE:
            return self.comparison(left, node.attr, right)
        if op is ops.SUB:
            right = _Bounds(right.high, right.low, _TRUE)
        is_logic = node.type is boolean and op in (ops.AND, ops.OR)
        if is_logic or op in (ops.ADD, ops.SUB, ops.MIN, ops.MAX):
            low, high = (
                build.binary(op, left.low, right.low),
                build.binary(op, left.high, right.high),
            )
            return _Bounds(low, high, _TRUE)
        if op is ops.MUL:
            holds = build.all(
                [self.within(x, -_LARGE_FACTOR, _LARGE_FACTOR) for x in (left, right)]
            )
        elif op in (ops.FLOORDIV, ops.MOD):
            holds = self.within(right, 1, _LARGE)
        elif op is ops.SHR:
            holds = self.within(right, 0, node.type.bits - 1)
        else:
            return None
        if op is ops.MOD:
            return _Bounds(_ZERO, build.binary(ops.SUB, right.high, 1), holds)
        corners = [build.binary(op, one, other) for one in left[:2] for other in right[:2]]
        low = reduce(lambda one, other: build.binary(ops.MIN, one, other), corners)
        high = reduce(lambda one, other: build.binary(ops.MAX, one, other), corners)
        return _Bounds(low, high, holds)

    def comparison(self, left: _Bounds, predicate: str, right: _Bounds) -> _Bounds:
        build = self.build
        if predicate in (">", ">="):
            return self.comparison(right, predicate.replace(">", "<"), left)
        if predicate in ("<", "<="):
            always = build.compare(left.high, predicate, right.low)
            ever = build.compare(left.low, predicate, right.high)
        else:
            meet = build.binary(
                ops.AND,
                build.compare(left.low, "<=", right.high),
                build.compare(right.low, "<=", left.high),
            )
            never = const(boolean, False)
            always, ever = (never, meet) if predicate == "==" else (build.invert(meet), _TRUE)
        return _Bounds(build.cast(always, int64), build.cast(ever, int64), _TRUE)

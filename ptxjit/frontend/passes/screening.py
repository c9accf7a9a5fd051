"""Splits a kernel without loops into its checks and the rest, so that the rest can be vectorised.

The screen is a function of one thread that touches no memory. If it returns true for every thread
of a block, then none of them would fail a check that was taken out, or use a negative index.
"""

from __future__ import annotations

from ptxjit.frontend.graph import loop_nest
from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.builder import Builder
from ptxjit.frontend.ir.nodes import BRANCH, CONST, JUMP, RETURN, Block, Function, Node, const
from ptxjit.frontend.passes.simplify import simplify
from ptxjit.types import Signature, boolean

_TRUE, _FALSE = const(boolean, True), const(boolean, False)
_SPECULATED = {
    *(ops.ADD, ops.SUB, ops.MUL, ops.FLOORDIV, ops.MOD, ops.SHL, ops.SHR, ops.AND, ops.OR, ops.XOR),
    *(ops.MIN, ops.MAX, ops.COMPARE, ops.SELECT, ops.CAST, ops.REGISTER),
}


def split_off_checks(kernel: Function) -> tuple[Function, Function] | None:
    """The screen and the unchecked kernel, or None if the latter could not be vectorised anyway."""
    has_loop = any(loop_nest(kernel.blocks()).nested())
    if has_loop or any(node.op.communicates for node in kernel.nodes()):
        return None
    unchecked = kernel.copy()
    screen = _Screen(unchecked)
    for block in unchecked.blocks():
        screen.take_from(block)
    if any(node.op.reports for node in unchecked.nodes()):
        return None
    screen.build.block.exit = Node(RETURN, None, [screen.passes])
    signature = Signature(boolean, kernel.signature.args)
    function = Function(kernel.name, signature, screen.build.block, is_kernel=False)
    simplify(function)
    simplify(unchecked)
    return function, unchecked


class _Screen:
    def __init__(self, kernel: Function) -> None:
        self.build = build = Builder(Block())
        self.passes = _TRUE
        self.known: dict[Node, Node | None] = {
            param: build.add_param(build.block, param.type) for param in kernel.entry.params
        }
        # Where a branch depends on memory, both arms count as reached, and are not `exact`.
        self.reached = {kernel.entry: _TRUE}
        self.inexact: set[Block] = set()

    def value(self, node: Node) -> Node | None:
        return node if node.op is CONST else self.known.get(node)

    def take_from(self, block: Block) -> None:
        kept = []
        for node in block.nodes:
            args = [found for arg in node.args if (found := self.value(arg)) is not None]
            is_known = len(args) == len(node.args)
            if node.op is ops.CHECK and (condition := self.value(node.args[0])) is not None:
                self.require(block, condition)
                continue
            if node.op is ops.FROM_END and is_known:
                self.require(block, self.build.compare(args[0], ">=", 0))
                self.known[node] = args[0]
                node.op, node.args = ops.ADD, [node.args[0], const(node.type, 0)]
            elif node.op in _SPECULATED and is_known:
                # What was proved of a result may not hold for threads that do not get there.
                attr = None if node.attr == ops.EXACT else node.attr
                self.known[node] = self.build.op(node.op, node.type, *args, attr=attr)
            kept.append(node)
        block.nodes = kept
        self.follow(block)

    def require(self, block: Block, condition: Node) -> None:
        holds = self.build.binary(ops.OR, self.build.invert(self.reached[block]), condition)
        self.passes = self.build.binary(ops.AND, self.passes, holds)

    def follow(self, block: Block) -> None:
        build, here = self.build, self.reached[block]
        if block in self.inexact:
            self.inexact.update(block.successors)
        if block.exit.op is BRANCH:
            condition = self.value(block.exit.args[0])
            if condition is None:
                self.inexact.update(block.successors)
            sides = (_TRUE, _TRUE) if condition is None else (condition, build.invert(condition))
            for successor, side in zip(block.successors, sides, strict=True):
                self.reached[successor] = build.binary(ops.AND, here, side)
        elif block.exit.op is JUMP:
            [target] = block.successors
            self.reached[target] = build.binary(ops.OR, self.reached.get(target, _FALSE), here)
            for param, arg in zip(target.params, block.exit.args, strict=True):
                value = None if block in self.inexact else self.value(arg)
                other = self.known.get(param, value)
                self.known[param] = value and other and build.select(here, value, other)

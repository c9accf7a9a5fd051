"""Turns `a * b + c` into `fma`, once and for all, so that every variant rounds alike.

A product fuses when its only use is a sum or a difference. If both operands of a sum are such
products, the left one fuses. No hardware fuses 8-bit floats, so those are left alone.
"""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import Function, Node
from ptxjit.passes.scalar.float_checks import count_uses
from ptxjit.passes.scalar.simplify import replace_nodes


def fuse_multiply_add(function: Function) -> None:
    uses = count_uses(function)

    def is_spare_product(node: Node) -> bool:
        return node.op is ops.MUL and _is_fusable(node) and uses[node] == 1

    def fuse(build: Builder, node: Node) -> None:
        if node.op in (ops.ADD, ops.SUB) and _is_fusable(node):
            left, right = node.args
            if is_spare_product(left):
                addend = build.op(ops.NEG, node.type, right) if node.op is ops.SUB else right
                node.op, node.args = ops.FMA, [*left.args, addend]
            elif is_spare_product(right):
                a, b = right.args
                a = build.op(ops.NEG, node.type, a) if node.op is ops.SUB else a
                node.op, node.args = ops.FMA, [a, b, left]

    replace_nodes(function, fuse)


def _is_fusable(node: Node) -> bool:
    return node.attr is not None and bool(node.attr.fusable) and node.type.bits > 8

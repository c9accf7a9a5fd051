"""What says how a value is differentiated means nothing to a kernel that only computes it."""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.nodes import Function
from ptxjit.passes.scalar.simplify import substitute

MARKS = ops.WITH_SLOPES, ops.COMPOSITE


def drop_gradient_marks(function: Function) -> None:
    """y = with_slopes(value, x, slope)   ->   y = value"""
    marks = [node for node in function.nodes() if node.op in MARKS]
    substitute(function, {mark: mark.args[0] for mark in marks})

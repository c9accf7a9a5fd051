"""A rough measure of machine code, for the passes that copy it."""

from __future__ import annotations

from collections.abc import Iterable

from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.nodes import Node
from ptxjit.frontend.passes.intervals import BINARY

_SINGLE = {*BINARY, ops.NEG, ops.FMA, ops.COMPARE, ops.SELECT, ops.CAST, ops.BITCAST, ops.EXTRACT}
_SINGLE |= {ops.ADDRESS, ops.LOAD, ops.STORE, ops.REGISTER}
_SINGLE -= {ops.FLOORDIV, ops.MOD}
_CALL_SIZE = 15  # Of a division, or of a typical function of `math`.


def code_size(nodes: Iterable[Node]) -> int:
    return sum(1 if node.op in _SINGLE or not node.op.pure else _CALL_SIZE for node in nodes)

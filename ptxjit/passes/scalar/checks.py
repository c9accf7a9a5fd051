"""The typed IR has every check. Each compile keeps those up to its level."""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.nodes import Function


def keep_checks(function: Function, level: ops.Level) -> None:
    function.drop(lambda node: node.op is ops.CHECK and node.attr.level > level)

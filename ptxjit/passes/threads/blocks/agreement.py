"""Finds the threads of a block that agree on a test of their index, whatever the block.

If `n` is a multiple of four, `32 * blockIdx.x + threadIdx.x < n` holds for all of an aligned run of
four threads, or for none. A thread that stands for such a run needs no code for a part of it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ptxjit.analysis.alignment import WIDEST_ACCESS, of_floating, of_parameters
from ptxjit.analysis.intervals import MIRRORED
from ptxjit.analysis.tables import Table
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.passes.threads.blocks.cooperation import Cooperation
from ptxjit.types import int64

_MAX_DEPTH = 8


class _Parts(NamedTuple):
    """An integer, as a sum of what the whole block shares and of each thread's `own`."""

    multiple: int  # A power of two that divides the block's part.
    own: Table


class Agreement:
    def __init__(self, block: Cooperation) -> None:
        self._block = block
        self._multiples = of_parameters(block.kernel.facts, block.program.params)
        self._groups: dict[Node, Table | None] = {}

    def groups(self, test: Node) -> Table | None:
        """A number for each thread. Those with the same agree on the comparison `test`."""
        if test not in self._groups:
            self._groups[test] = self._find_groups(test)
        return self._groups[test]

    def _find_groups(self, test: Node) -> Table | None:
        if test.attr in ("==", "!=") or test.args[0].type is not int64:
            return None
        (index, limit), predicate = map(self._parts, test.args), test.attr
        if index is None or limit is None:
            return None
        if np.ptp(limit.own):
            index, limit, predicate = limit, index, MIRRORED[predicate]
        if np.ptp(limit.own):
            return None
        edge = int(limit.own[0]) + (predicate in ("<=", ">"))  # The outcome changes just before it.
        # A power of two, so that a sum which wraps still takes its whole run with it.
        return index.own // math.gcd(index.multiple, limit.multiple, edge)

    def _parts(self, value: Node, depth: int = 0) -> _Parts | None:
        block = self._block
        if (table := block.tables[value]) is not None:
            return _Parts(WIDEST_ACCESS, table)
        if block.is_steady(value):
            zeros = np.zeros(len(block.tables.threads), np.int64)
            return _Parts(of_floating(value, self._multiples), zeros)
        if value.op not in (ops.ADD, ops.SUB) or depth == _MAX_DEPTH:
            return None
        left, right = (self._parts(arg, depth + 1) for arg in value.args)
        if left is None or right is None:
            return None
        own = left.own + right.own if value.op is ops.ADD else left.own - right.own
        return _Parts(min(left.multiple, right.multiple), own)

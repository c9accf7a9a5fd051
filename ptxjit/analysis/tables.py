"""The value of an integer in every thread of a block, where only `threadIdx` decides it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.folding import PREDICATES
from ptxjit.ir.nodes import CONST, Node, Op
from ptxjit.types import Number

Table = NDArray[Any]

# NumPy wraps, rounds down, divides by zero and shifts too far just as the IR does.
_FUNCTIONS: dict[Op, Callable[..., Table]] = {
    ops.ADD: np.add,
    ops.SUB: np.subtract,
    ops.MUL: np.multiply,
    ops.FLOORDIV: np.floor_divide,
    ops.MOD: np.mod,
    ops.SHL: np.left_shift,
    ops.SHR: np.right_shift,
    ops.MIN: np.minimum,
    ops.MAX: np.maximum,
    ops.FROM_END: lambda index, extent: np.where(index < 0, index + extent, index),
}
_BOOLEAN_TOO: dict[Op, Callable[..., Table]] = {
    ops.AND: np.bitwise_and,
    ops.OR: np.bitwise_or,
    ops.XOR: np.bitwise_xor,
    ops.SELECT: np.where,
    ops.CAST: np.asarray,
}


class Tables:
    """`tables[node]` has an entry for each thread, in the order of their numbers, or is None.

    `values` has the tables of other variables. With `copies`, all the threads come that often.
    """

    def __init__(self, block: Dims, values: Mapping[Node, Table] = {}, copies: int = 1) -> None:
        self.threads = np.tile(np.arange(math.prod(block), dtype=np.int32), copies)
        x, y, _ = block
        self._registers = {
            "tid.x": self.threads % x,
            "tid.y": self.threads // x % y,
            "tid.z": self.threads // (x * y),
            "laneid": self.threads % ops.WARP_SIZE,
        }
        self._known: dict[Node, Table | None] = dict(values)

    def __getitem__(self, node: Node) -> Table | None:
        if node not in self._known:
            with np.errstate(all="ignore"):
                found = self._evaluate(node) if isinstance(node.type, Number) else None
                self._known[node] = None if found is None else found.astype(node.type.dtype)
        return self._known[node]

    def offsets(self, pointer: Node) -> Table | None:
        """The bytes from the start of a shared array to `pointer`."""
        total = np.zeros(len(self.threads), np.int64)
        while pointer.op in (ops.ADDRESS, ops.OFFSET):
            for index, stride in zip(pointer.args[1::2], pointer.args[2::2], strict=True):
                indices, strides = self[index], self[stride]
                if indices is None or strides is None:
                    return None
                total += indices.astype(np.int64) * strides.astype(np.int64) * pointer.attr
            pointer = pointer.args[0]
        return total if pointer.op is ops.SHARED else None

    def split(self, conditions: Iterable[Node]) -> tuple[Table, list[Node]]:
        """Where those that have tables all hold, and the others."""
        holds, others = np.ones(len(self.threads), bool), []
        for condition in conditions:
            if (table := self[condition]) is None:
                others.append(condition)
            else:
                holds &= table
        return holds, others

    def _evaluate(self, node: Node) -> Table | None:
        if node.op is CONST:
            return np.full(len(self.threads), node.attr, node.type.dtype)
        if node.op is ops.REGISTER:
            return self._registers.get(node.attr)
        if node.op.fold is None:
            return None
        operands = [table for arg in node.args if (table := self[arg]) is not None]
        if len(operands) < len(node.args):
            # The extent of dynamic shared memory is unknown, and matters only to a negative index.
            index = self[node.args[0]] if node.op is ops.FROM_END else None
            return index if index is not None and index.min() >= 0 else None
        if not all(map(is_integral, (node, *node.args))):
            return self._folded(node, operands)
        if node.op is ops.COMPARE:
            return np.asarray(PREDICATES[node.attr](*operands))
        function = _BOOLEAN_TOO.get(node.op) or (node.type.bits > 1 and _FUNCTIONS.get(node.op))
        return function(*operands) if function else None

    def _folded(self, node: Node, operands: list[Table]) -> Table | None:
        """Floats come in by way of `int(n / 2)`, which is the same in every thread."""
        if any(table.tobytes() != table[:1].tobytes() * len(table) for table in operands):
            return None
        folded = node.folded([table[0].item() for table in operands])
        return None if folded is None else self[folded]

"""Each thread's stack of saved values, with one record for each iteration that saves any.

It is a local array if the loops are known to be short. Otherwise it is a part of the workspace: a
first kernel runs only as much as decides the loops' lengths, and claims that part.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.ir.writer import index
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.form import Repeat
from ptxjit.passes.gradients.memory import MemoryUse
from ptxjit.passes.gradients.saving import Plan
from ptxjit.passes.gradients.slices import Slice
from ptxjit.types import Array, Pointer, Space, int64, uint8

TOP = "top of the stack"  # A variable: the bytes that are in use.
WORKSPACE = Array(int64, 1, "C"), Array(int64, 1, "C")  # Where each part starts, and all the parts.

_BASE = "base of the stack"
_END = "size of the stack"
_MOST_LOCAL_BYTES = 2048
_SIZE_BITS = 28  # Where a part may overflow, its size is kept in the low bits of its start.
_OVERFLOW = (
    "a gradient needs this loop to run again as it did, but its length depends on the order of "
    "atomic operations; finish those in one launch, and use their results in the next"
)


class Stack:
    def __init__(self, memory: MemoryUse, plan: Plan) -> None:
        kernel = memory.kernel
        self.records = {
            loop: sorted(each.saved, key=lambda leaf: -leaf.type.itemsize)
            for loop, each in plan.loops.items()
            if each.saved
        }
        widest = max((each[0].type.itemsize for each in self.records.values()), default=1)
        self._sizes = {
            loop: -(-sum(leaf.type.itemsize for leaf in record) // widest) * widest
            for loop, record in self.records.items()
        }
        self._most_bytes = sum(
            size * math.prod(each.most or math.inf for each in (loop, *kernel.around[loop]))
            for loop, size in self._sizes.items()
        )
        self.needs_workspace = self._most_bytes > _MOST_LOCAL_BYTES
        self.state = [TOP] if self.records else []
        self.lengths = Slice(kernel, memory)  # What decides how long those loops are.
        self.lengths.add(steps=self.records)
        # The order in which threads arrive may then give the two runs different lengths.
        self._may_overflow = self.needs_workspace and any(
            node.op in (ops.ATOMIC, ops.ATOMIC_STORE) for node in self.lengths.effects
        )

    def allocate(self, out: Emitter) -> None:
        out.values[TOP] = index(0)
        if self.needs_workspace:
            starts, _, words, _ = out.entry.params[-4:]
            start = out.load(starts, int64, out.add(out.rank_in_grid(), 1))
            if self._may_overflow:
                out.values[_END] = out.mul(out.binary(ops.AND, start, 2**_SIZE_BITS - 1), 8)
                start = out.binary(ops.SHR, start, _SIZE_BITS)
            out.values[_BASE] = out.element(words, int64, start)
        elif self.records:
            nbytes = int(self._most_bytes)
            allocation = ops.Allocation(ops.Site(-1, "saved_values", uint8, (nbytes,)), nbytes, 16)
            out.values[_BASE] = out.op(ops.LOCAL, Pointer(Space.LOCAL), attr=allocation)

    def claim(self, out: Emitter) -> None:
        """Ends the first kernel. The workspace's first number becomes the total of the claims."""
        starts = out.entry.params[-4]
        words = out.binary(ops.FLOORDIV, out.add(out.values[TOP], 7), 8)
        start = out.op(ops.ATOMIC, int64, starts, words, attr="add")
        if self._may_overflow:
            size = out.binary(ops.MIN, words, 2**_SIZE_BITS - 1)
            start = out.add(out.binary(ops.SHL, start, _SIZE_BITS), size)
        out.store(starts, out.add(out.rank_in_grid(), 1), start)

    def grow(self, out: Emitter, loop: Repeat) -> None:
        out.assign(TOP, out.add(out.values[TOP], self._sizes.get(loop, 0)))

    def push(self, out: Emitter, loop: Repeat) -> None:
        if self._may_overflow and loop in self.records:
            fits = out.compare(out.add(out.values[TOP], self._sizes[loop]), "<=", out.values[_END])
            failure = ops.Failure(RuntimeError, (_OVERFLOW,), ops.Level.ALWAYS, loop.span)
            out.op(ops.CHECK, None, fits, attr=failure)
        for leaf, address in self._top_record(out, loop):
            out.store(address, 0, out.value(leaf))
        self.grow(out, loop)

    def pop(self, out: Emitter, loop: Repeat) -> None:
        out.assign(TOP, out.add(out.values[TOP], -self._sizes.get(loop, 0)))
        for leaf, address in self._top_record(out, loop):
            out.assign(leaf, out.load(address, leaf.type, 0))

    def _top_record(self, out: Emitter, loop: Repeat) -> Iterator[tuple[Node, Node]]:
        offset = 0
        for leaf in self.records.get(loop, ()):
            base, at = out.values[_BASE], out.add(out.values[TOP], offset)
            yield leaf, out.op(ops.ADDRESS, base.type, base, at, index(1), attr=1)
            offset += leaf.type.itemsize

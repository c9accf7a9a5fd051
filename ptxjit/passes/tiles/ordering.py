"""Puts barriers where a tile's access must be ordered with another access to the same memory.

    scratch[t] = x                           scratch[t] = x
                                     ->      syncthreads()
    row = tile.load(scratch, ...)            row = tile.load(scratch, ...)

The user cannot know which thread moves an element, so the block acts as one: a tile's access comes
after all that any thread did before it, and before all that any does after it. Each barrier is
beside a tile's access, where the whole block is sure to come.
"""

from __future__ import annotations

from collections.abc import Iterator

from ptxjit.analysis.aliasing import find_aliasing
from ptxjit.analysis.intervals import recorded
from ptxjit.analysis.linear import Forms
from ptxjit.analysis.loops import Counted, changing_in, rising_loops
from ptxjit.analysis.phases import is_block_barrier
from ptxjit.ir import ops, tiles
from ptxjit.ir.nodes import Block, Function, Node
from ptxjit.types import Pointer, Space

# An access since the last barrier, and whether a repeat of it would touch other elements.
Pending = tuple[Node, bool]


def order_accesses(function: Function) -> None:
    while (found := _Search(function).first_hazard()) is not None:
        access, is_before, space = found
        for block in function.blocks():
            if access in block.nodes:
                barrier = Node(ops.BARRIER, None, attr=space, span=access.span)
                block.nodes.insert(block.nodes.index(access) + (not is_before), barrier)


class _Search:
    def __init__(self, function: Function) -> None:
        self._aliasing = find_aliasing(function)
        self._blocks = function.blocks()
        self._advancing = {
            (latch, loop.header): set(_advancing_accesses(loop))
            for loop in rising_loops(function)
            for latch in loop.latches
        }

    def first_hazard(self) -> tuple[Node, bool, Space | None] | None:
        """A tile's access, whether the barrier goes before it, and the barrier's attr."""
        rank = {block: at for at, block in enumerate(self._blocks)}
        pending_before: dict[Block, dict[Pending, None]] = {block: {} for block in self._blocks}
        changed = True
        while changed:
            changed = False
            for block in self._blocks:
                pending = dict(pending_before[block])
                for node in block.nodes:
                    if node.op.orders and is_block_barrier(node):
                        spaces = ops.spaces_of(node)
                        pending = {k: None for k in pending if not ops.spaces_of(k[0]) <= spaces}
                    elif (node.op.reads or node.op.writes) and any(_pointers(node)):
                        for earlier, has_moved in pending:
                            if not (earlier is node and has_moved) and self._clash(earlier, node):
                                return _remedy(earlier, node)
                        pending[node, False] = None
                for successor in block.successors:
                    passed = pending
                    if rank[successor] <= rank[block]:
                        moving = self._advancing.get((block, successor), set())
                        passed = {(node, node in moving): None for node, _ in pending}
                    changed |= not passed.keys() <= pending_before[successor].keys()
                    pending_before[successor] |= passed
        return None

    def _clash(self, one: Node, other: Node) -> bool:
        if one.op not in tiles.ACCESSES and other.op not in tiles.ACCESSES:
            return False
        if not (one.op.writes or other.op.writes) or (_is_addition(one) and _is_addition(other)):
            return False
        pairs = ((left, right) for left in _pointers(one) for right in _pointers(other))
        return any(self._aliasing.may_overlap(*pair) for pair in pairs)


def _remedy(earlier: Node, later: Node) -> tuple[Node, bool, Space | None]:
    is_shared = ops.spaces_of(earlier) == {Space.SHARED}
    is_before = later.op in tiles.ACCESSES
    return later if is_before else earlier, is_before, Space.SHARED if is_shared else None


def _pointers(node: Node) -> Iterator[Node]:
    """Those to memory that another thread can reach and write."""
    for arg in node.args:
        if isinstance(arg.type, Pointer) and arg.type.space not in (Space.LOCAL, Space.CONSTANT):
            yield arg


def _is_addition(node: Node) -> bool:
    return node.op is tiles.ATOMIC_ADD or (node.op is ops.ATOMIC and node.attr == "add")


def _advancing_accesses(loop: Counted) -> Iterator[Node]:
    """The tiles' accesses that move on by a whole tile or more in each iteration."""
    changing, forms = changing_in(loop.loop), Forms()
    for node in loop.nodes():
        if node.op in tiles.ACCESSES:
            window = tiles.window_of(node)
            if changing.isdisjoint([window.pointer, *window.strides]):
                for origin, length in zip(
                    window.origin, tiles.accessed_type(node).shape, strict=True
                ):
                    terms = dict(forms(origin).terms)
                    distance = abs(terms.pop(loop.counter, 0)) * recorded(loop.step)[0]
                    if distance >= length and changing.isdisjoint(terms):
                        yield node

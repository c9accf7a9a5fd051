"""Puts barriers where a tile's access must be ordered with another access to the same memory.

    scratch[t] = x                           scratch[t] = x
                                     ->      syncthreads()
    row = tile.load(scratch, ...)            row = tile.load(scratch, ...)

The user cannot know which thread moves an element, so the block acts as one: a tile's access comes
after all that any thread did before it, and before all that any does after it. Each barrier is
beside a tile's access or before a loop with one, where the whole block is sure to come.

Other blocks must see that order too. So a fence, or an atomic that may take or release a lock,
counts as an access to all the global memory that can change.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ptxjit.analysis.aliasing import find_aliasing
from ptxjit.analysis.intervals import recorded
from ptxjit.analysis.linear import Forms
from ptxjit.analysis.loops import Counted, changing_in, nodes_in, rising_loops
from ptxjit.analysis.phases import is_block_barrier
from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import JUMP, Block, Function, Node, Scope
from ptxjit.ir.uses import used_values
from ptxjit.types import Pointer, Space

# An access since the last barrier, and whether a repeat of it would touch other elements.
Pending = tuple[Node, bool]


class _Hazard(NamedTuple):
    earlier: Node
    block: Block  # Where the barrier goes, and before which of its nodes.
    position: int


def order_accesses(function: Function) -> None:
    search = _Search(function)
    while (hazard := search.first_hazard()) is not None:
        space = Space.SHARED if ops.spaces_of(hazard.earlier) == {Space.SHARED} else None
        barrier = Node(ops.BARRIER, None, attr=space, span=hazard.earlier.span)
        hazard.block.nodes.insert(hazard.position, barrier)


class _Search:
    def __init__(self, function: Function) -> None:
        self._aliasing = find_aliasing(function)
        self._blocks = function.blocks()
        self._used = used_values(self._blocks)
        self._loops = {loop.header: loop for loop in loop_nest(self._blocks).nested()}
        self._advancing = {
            loop.header: set(_advancing_accesses(loop)) for loop in rising_loops(function)
        }

    def first_hazard(self) -> _Hazard | None:
        pending_before: dict[Block, dict[Pending, None]] = {block: {} for block in self._blocks}
        changed = True
        while changed:
            changed = False
            for block in self._blocks:
                pending = dict(pending_before[block])
                if hazard := self._walk(block, pending) or self._before_loop(block, pending):
                    return hazard
                for successor in block.successors:
                    passed = pending
                    if successor in self._loops and block in self._loops[successor].body:
                        moving = self._advancing.get(successor, ())
                        passed = {(node, node in moving): None for node, _ in pending}
                    changed |= not passed.keys() <= pending_before[successor].keys()
                    pending_before[successor] |= passed
        return None

    def _walk(self, block: Block, pending: dict[Pending, None]) -> _Hazard | None:
        """Brings `pending` to the end of `block`, unless there is a hazard on the way."""
        for at, node in enumerate(block.nodes):
            if node.op.orders and is_block_barrier(node):
                for each in [each for each in pending if _is_ordered_by(node, each[0])]:
                    del pending[each]
            elif _is_access(node) or self._is_signal(node):
                if (earlier := self._clashing(pending, node)) is None:
                    pending[node, False] = None
                elif node.op in tiles.ACCESSES:
                    return _Hazard(earlier, block, at)
                else:
                    home = next(each for each in self._blocks if earlier in each.nodes)
                    return _Hazard(earlier, home, home.nodes.index(earlier) + 1)
        return None

    def _before_loop(self, block: Block, pending: dict[Pending, None]) -> _Hazard | None:
        """One barrier on the only way into a loop saves one in each iteration."""
        loop = self._loops.get(block.successors[0]) if block.exit.op is JUMP else None
        if loop is None or block in loop.body:
            return None
        if sum(loop.header in each.successors for each in set(self._blocks) - loop.body) > 1:
            return None
        for node in nodes_in(loop):
            if node.op in tiles.ACCESSES and (earlier := self._clashing(pending, node)):
                return _Hazard(earlier, block, len(block.nodes))
        return None

    def _clashing(self, pending: Iterable[Pending], node: Node) -> Node | None:
        others = (each for each, has_moved in pending if not (each is node and has_moved))
        return next((each for each in others if self._clash(each, node)), None)

    def _clash(self, one: Node, other: Node) -> bool:
        if one.op not in tiles.ACCESSES and other.op not in tiles.ACCESSES:
            return False
        for signal, access in (one, other), (other, one):
            if self._is_signal(signal) and Space.GLOBAL in ops.spaces_of(access):
                return not self._aliasing.is_unchanging(access.args[0])
        if not (one.op.writes or other.op.writes):
            return False
        if self._is_addition(one) and self._is_addition(other):
            return False
        pairs = ((left, right) for left in _pointers(one) for right in _pointers(other))
        return any(self._aliasing.may_overlap(*pair) for pair in pairs)

    def _is_signal(self, node: Node) -> bool:
        """Whether it may tell another block something, or learn something from one."""
        if node.op in tiles.OPS or ops.scope_of(node) <= Scope.BLOCK:
            return False
        return node.op is not ops.ATOMIC or node.attr == "xchg" or node in self._used

    def _is_addition(self, node: Node) -> bool:
        is_tally = node.op is ops.ATOMIC and node.attr == "add" and node not in self._used
        return is_tally or node.op is tiles.ATOMIC_ADD


def _is_access(node: Node) -> bool:
    return (node.op.reads or node.op.writes) and any(_pointers(node))


def _is_ordered_by(barrier: Node, access: Node) -> bool:
    return barrier.attr is not Space.SHARED or ops.spaces_of(access) == {Space.SHARED}


def _pointers(node: Node) -> Iterator[Node]:
    """Those to memory that another thread can reach and write."""
    for arg in node.args:
        if isinstance(arg.type, Pointer) and arg.type.space not in (Space.LOCAL, Space.CONSTANT):
            yield arg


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

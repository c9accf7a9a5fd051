"""Puts the last work of a thread that misses a barrier ahead of that barrier.

    while half:
        if t >= half:
            partial[t] = value      # The others read this after the barrier,
            return                  # which opens only once this thread has returned.
        syncthreads()

In the order of the flow graph that store comes after the whole loop. So it gets a copy of its own,
which counts as a part of the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from ptxjit.analysis.effects import pointer_roots
from ptxjit.analysis.uniformity import Uniformity
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.facts import Facts
from ptxjit.ir.flow import Loop, loop_nest, predecessors, reachable, reverse_postorder
from ptxjit.ir.nodes import (
    BRANCH,
    PARAM,
    RETURN,
    Block,
    Copies,
    Function,
    Node,
    Scope,
    clone_blocks,
)


def nest_with_early_returns(function: Function, are_disjoint: bool) -> Loop[Block]:
    """The function's loop nest, in an order in which every thread's steps could have run."""
    tails = {
        branch: _copy_tail(branch, at) for branch, at in _early_returns(function, are_disjoint)
    }
    whole = loop_nest(function.blocks())
    for branch, tail in tails.items():
        moved = [each for each in whole.items if getattr(each, "header", each) in tail]
        whole.items = [each for each in whole.items if all(each is not other for other in moved)]
        for loop in (*whole.nested(), whole):
            if branch in loop.items:
                at = loop.items.index(branch) + 1
                loop.items[at:at] = moved
            if branch in loop.body:
                loop.body |= tail
    return whole


def _early_returns(function: Function, are_disjoint: bool) -> list[tuple[Block, int]]:
    """Each branch that may split threads for good, with the arm whose accesses must come first."""
    order = function.blocks()
    before = predecessors(order)

    def leading_to(is_wanted: Callable[[Node], bool]) -> set[Block]:
        return set(
            reachable([b for b in order if any(map(is_wanted, b.nodes))], before.__getitem__)
        )

    before_barrier = leading_to(lambda node: node.op.waits and node.op.orders)
    if not before_barrier:
        return []
    before_wide_barrier = leading_to(lambda node: _meets(node) and node.op.scope > Scope.WARP)
    before_any_wait = leading_to(_meets)
    uniformity = Uniformity(replace(function, facts=Facts(disjoint=are_disjoint)))
    widest = max(node.op.scope for node in function.nodes() if node.op.waits and node.op.orders)
    roots = pointer_roots(function)

    def memory(start: Block, only_written: bool) -> set[object]:
        blocks: Iterable[Block] = reachable([start], lambda block: block.successors)
        nodes = (
            n for b in blocks for n in b.nodes if n.op.writes or (n.op.reads and not only_written)
        )
        found = {root for node in nodes for arg in node.args for root in roots.get(arg, ())}
        return {
            root if root.op is ops.SHARED or (are_disjoint and root.op is PARAM) else None
            for root in found
            if root.op is not ops.LOCAL
        }

    found = []
    for block in order:
        if block.exit.op is not BRANCH or uniformity[block.exit.args[0]] >= widest:
            continue
        for at, arm in enumerate(block.successors):
            other = block.successors[1 - at]
            misses = other in before_wide_barrier and arm not in before_wide_barrier
            misses |= other in before_barrier and arm not in before_any_wait
            sides = (arm, other), (other, arm)
            if misses and any(memory(one, True) & memory(two, False) for one, two in sides):
                found.append((block, at))
    return found


def _meets(node: Node) -> bool:
    """Whether it waits for other threads to come. A loop that only polls memory gives way."""
    return node.op.waits and node.op is not ops.GIVE_WAY


def _copy_tail(branch: Block, at: int) -> set[Block]:
    """Returns the copied blocks. Each that returned now leads to one that does only that."""
    copies = clone_blocks(reverse_postorder(branch.successors[at]), Copies())
    branch.successors[at] = copies[branch.successors[at]]
    for block in copies.values():
        if block.exit.op is RETURN:
            end = Block()
            end.exit = block.exit
            Builder(block).jump(end)
    return set(copies.values())

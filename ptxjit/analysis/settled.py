"""Whether our passes have left so little to do that a short run of LLVM's optimiser is enough.

The short run still folds, shares, hoists and unrolls tiny loops wholly. It does not unroll in
part, reason about checks, or follow values through memory from one branch to the next.
"""

from __future__ import annotations

from ptxjit.analysis.cost import code_size
from ptxjit.analysis.loops import Counted, counted_loops, nodes_in
from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import Function, Node
from ptxjit.ir.tiles import has_tiles
from ptxjit.ir.uses import ingredients
from ptxjit.types import Space

# LLVM's limits on unrolling, with room to spare, since `code_size` counts much that folds away.
_UNROLLED_IN_PART = 64  # The size of one iteration.
_UNROLLED_WHOLLY = 2400  # Of all iterations.
_TINY_ITERATION = 32  # Either run unrolls such a loop if it only halves or doubles a constant.


def is_settled(typed: Function, function: Function) -> bool:
    """`function` is what the passes have made of `typed`."""
    if function.facts.block is None or has_tiles(typed) or _revisits_memory(function):
        return False
    if any(node.op.reports or _wraps_round(node) for node in function.nodes()):
        return False
    # Elements of local arrays, once in registers, are chosen by tests that imply one another.
    if any(node.op is ops.LOCAL for node in typed.nodes()):
        return False
    loops = [loop for loop in loop_nest(function.blocks()).nested() if not loop.header.cold]
    counted = {each.header: each for each in counted_loops(function)} if loops else {}
    bodies = {loop.header: nodes_in(loop) for loop in loops}
    return all(
        _needs_no_unrolling(code_size(body), counted.get(header)) and not _may_carry_memory(body)
        for header, body in bodies.items()
    )


def _may_carry_memory(body: list[Node]) -> bool:
    """Whether an iteration may load what the last one stored, other than from shared memory."""
    accesses = (node for node in body if node.op in (ops.LOAD, ops.STORE))
    outside = (node for node in accesses if node.args[0].type.space is Space.GLOBAL)
    return {node.op for node in outside if not ops.access(node).unchanging} == {ops.LOAD, ops.STORE}


def _wraps_round(node: Node) -> bool:
    """Such as `(i + 1) % n`. The long run finds the merged threads in which it cannot wrap."""
    is_sum = node.op is ops.FROM_END and node.args[0].op in (ops.ADD, ops.SUB)
    return is_sum and all(each.op.pure for each in ingredients(node.args[:1]))


def _revisits_memory(function: Function) -> bool:
    """Whether an address is stored to, and then used again with no barrier between."""
    stored: set[Node] = set()
    for node in function.nodes():
        if node.op.orders:
            stored.clear()
        elif node.op in (ops.LOAD, ops.STORE) and node.args[0].type.space is not Space.LOCAL:
            if node.args[0] in stored:
                return True
            if node.op is ops.STORE:
                stored.add(node.args[0])
    return False


def _needs_no_unrolling(size: int, counted: Counted | None) -> bool:
    if counted is None:
        return size <= _TINY_ITERATION
    iterations = counted.iteration_range[1] if counted.direction == 1 else 0
    return size > _UNROLLED_IN_PART and size * iterations > _UNROLLED_WHOLLY

"""Writes out short loops whose every test is known, whether they count, halve or double.

    half = 4                        x += shuffle(x, 4)
    while half:                     x += shuffle(x, 2)
        x += shuffle(x, half)       x += shuffle(x, 1)
        half //= 2

Their values then need no stack, and their indices are constants.
"""

from __future__ import annotations

from ptxjit.analysis.loops import blocks_of
from ptxjit.ir.builder import Builder
from ptxjit.ir.flow import Loop, loop_nest, predecessors
from ptxjit.ir.nodes import BRANCH, CONST, JUMP, Block, Copies, Function, Node, clone_blocks
from ptxjit.passes.scalar.simplify import simplify

_MOST_ITERATIONS = 32
_MOST_NODES = 1200  # For one loop.
_MOST_GROWTH = 4000


def unroll_constant_loops(function: Function) -> None:
    """Each loop must have one back edge, and no local array may be declared in one."""
    allowance = _MOST_GROWTH
    while True:
        order = function.blocks()
        before, changed = predecessors(order), set[Block]()
        for loop in loop_nest(order).nested():
            if not changed.isdisjoint(loop.body):
                continue
            outside = [block for block in before[loop.header] if block not in loop.body]
            latches = [block for block in before[loop.header] if block in loop.body]
            if len(outside) != 1 or len(latches) != 1 or not leaves_only_at_top(loop):
                continue
            iterations = _iterations(loop, outside[0], latches[0])
            size = sum(len(block.nodes) for block in loop.body)
            if iterations is not None and iterations * size <= min(_MOST_NODES, allowance):
                allowance -= iterations * size
                _unroll(loop, outside[0], iterations)
                changed |= loop.body
        if not changed:
            return
        simplify(function)


def leaves_only_at_top(loop: Loop[Block]) -> bool:
    leaving = [block for block in loop.body if not loop.body.issuperset(block.successors)]
    return leaving == [loop.header] and loop.header.exit.op is BRANCH


def _iterations(loop: Loop[Block], preheader: Block, latch: Block) -> int | None:
    header = loop.header
    nodes = [node for block in blocks_of(loop) for node in block.nodes if node.op.fold]
    values = list(preheader.exit.args)
    for count in range(_MOST_ITERATIONS + 1):
        known = Copies(zip(header.params, values, strict=True))
        for node in nodes:
            args = [known[arg] for arg in node.args]
            if node.op.fold and all(arg.op is CONST for arg in args):
                known[node] = node.op.fold(node.with_args(args)) or node
        test = known[header.exit.args[0]]
        if test.op is not CONST:
            return None
        if header.successors[0 if test.attr else 1] not in loop.body:
            return count
        values = [known[arg] for arg in latch.exit.args]
    return None


def _unroll(loop: Loop[Block], preheader: Block, iterations: int) -> None:
    header, blocks = loop.header, blocks_of(loop)
    inside = 0 if header.successors[0] in loop.body else 1
    starts = [*(Block() for _ in range(iterations)), header]
    for start, following in zip(starts, starts[1:], strict=False):
        copy = clone_blocks(blocks, Copies(), {header: following})[header]
        start.params, start.nodes = copy.params, copy.nodes
        Builder(start).jump(copy.successors[inside])
    preheader.successors = [starts[0]]
    header.exit, header.successors = Node(JUMP, None), [header.successors[1 - inside]]

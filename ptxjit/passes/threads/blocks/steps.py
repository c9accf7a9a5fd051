"""Makes the indices that a block's threads use plain functions of `threadIdx`.

Loops that step through shared memory, such as `while s > 0: ...; s //= 2`, are unrolled. Their
iterations are counted by running their variables in every thread of the block.
"""

from __future__ import annotations

import numpy as np

from ptxjit.analysis.intervals import contains
from ptxjit.analysis.linear import Forms, Linear
from ptxjit.analysis.loops import blocks_of, changing_in, counted_loops, nodes_in
from ptxjit.analysis.tables import Tables
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.facts import Dims
from ptxjit.ir.flow import Loop, loop_nest, predecessors
from ptxjit.ir.nodes import BRANCH, Block, Copies, Function, Node, clone_blocks
from ptxjit.passes.scalar.simplify import replace_nodes, simplify
from ptxjit.passes.scalar.strength import reduce_strength
from ptxjit.passes.threads.blocks.cooperation import is_shared_access
from ptxjit.passes.threads.program import constant
from ptxjit.types import int64

_MAX_ITERATIONS = 33
_MAX_GROWTH = 1500
_SMALL = -(2**31), 2**31


def unroll_steps(kernel: Function) -> None:
    assert kernel.facts.block is not None
    allowance = _MAX_GROWTH
    while True:
        order, unrolled = kernel.blocks(), set[Block]()
        before = predecessors(order)
        counted = {each.header for each in counted_loops(kernel) if each.direction}
        for loop in reversed(list(loop_nest(order).nested())):
            nodes, changing = nodes_in(loop), changing_in(loop)
            steps = any(is_shared_access(node) and node.args[0] in changing for node in nodes)
            if loop.header in unrolled or (loop.header in counted and not steps):
                continue
            sources = sorted(before[loop.header], key=loop.body.__contains__)
            count = _most_iterations(loop, sources, kernel.facts.block)
            if count is not None and count * len(nodes) <= allowance:
                allowance -= count * len(nodes)
                _unroll(loop, sources[0], count)
                unrolled |= loop.body
        if not unrolled:
            return
        simplify(kernel)


def split_divisions(kernel: Function) -> None:
    """`grid(1) // 32` becomes `8 * blockIdx.x + threadIdx.x // 32`, and likewise for `%`."""
    forms = Forms()

    def split(build: Builder, node: Node) -> Node | None:
        if node.op not in (ops.FLOORDIV, ops.MOD) or node.type is not int64:
            return None
        form, divisor = forms(node.args[0]), constant(node.args[1]) or 0
        whole = {a: n // divisor for a, n in form.terms.items() if divisor > 0 and n % divisor == 0}
        rest = form - Linear(whole) * divisor
        is_of_registers = all(atom.op is ops.REGISTER for atom in form.terms)
        if not (whole and is_of_registers and contains(_SMALL, rest.interval())):
            return None
        part = build.binary(node.op, rest.emit(build), divisor)
        if node.op is ops.MOD:
            return part
        return build.binary(ops.ADD, Linear(whole).emit(build), part)

    if replace_nodes(kernel, split):
        reduce_strength(kernel)
        simplify(kernel)


def _most_iterations(loop: Loop[Block], sources: list[Block], block: Dims) -> int | None:
    """`sources` has the blocks that jump to the header, those outside the loop first."""
    header = loop.header
    if len(sources) != 2 or header.exit.op is not BRANCH or loop.body.issuperset(header.successors):
        return None
    # Only a `return` may leave it early, since no later code can then use its values.
    if not all(map(_returns, _other_exits(loop))):
        return None
    tables, source = Tables(block), sources[0]
    is_looping = np.ones(len(tables.threads), bool)
    for count in range(_MAX_ITERATIONS + 1):
        passed = zip(header.params, source.exit.args, strict=True)
        values = {param: table for param, arg in passed if (table := tables[arg]) is not None}
        tables, source = Tables(block, values), sources[1]
        if (test := tables[header.exit.args[0]]) is None:
            return None
        is_looping &= test == (header.successors[0] in loop.body)
        if not is_looping.any():
            return count if all(node.op.pure for node in header.nodes) else None
    return None


def _other_exits(loop: Loop[Block]) -> list[Block]:
    return [to for each in blocks_of(loop)[1:] for to in each.successors if to not in loop.body]


def _returns(block: Block) -> bool:
    is_last = not any(each.nodes or each.successors for each in block.successors)
    return is_last and block.exit.op is not BRANCH


def _unroll(loop: Loop[Block], preheader: Block, count: int) -> None:
    """A thread that is done early goes to the header, which is left to give the loop's results."""
    header, blocks = loop.header, blocks_of(loop) + _other_exits(loop)
    [after] = (each for each in header.successors if each not in loop.body)
    following = header
    for _ in range(count):
        done = Block()
        following = clone_blocks(blocks, Copies(), {header: following, after: done})[header]
        Builder(done).jump(header, list(following.params))
    preheader.successors = [following]
    Builder(header).jump(after)

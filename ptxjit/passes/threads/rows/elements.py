"""Finds the rows of a kernel that has a thread for each element, all of which sum their row.

    i, j = grid(2)                          i = grid(1)
    total = sum(a[i])                       total = sum(a[i])
    out[i, j] = a[i, j] / total             for j in range(n):
                                                out[i, j] = a[i, j] / total

The threads of a row would all get the same total, unless one of them raced with another's store.
"""

from __future__ import annotations

import math

from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, Block, Node
from ptxjit.ir.writer import Writer, index
from ptxjit.passes.threads.domain import Axis, Domain
from ptxjit.passes.threads.program import Program, Repeat, Statement, conjuncts, effects, walk
from ptxjit.passes.threads.tiling.sides import likely_size, stride

_FEWEST_ELEMENTS = 8


def loops_divide_the_index(domain: Domain) -> bool:
    """Whether the loops see a flat index only as a quotient, such as `row = i // n`."""
    program, indices = domain.program, [axis.index for axis in domain.axes]

    def operands(node: Node) -> list[Node]:
        return [] if node.op in (ops.FLOORDIV, ops.SHR) else list(program.operands(node))

    used = _used_by_loops(program)
    is_seen = any(not program.sources(node).isdisjoint(indices) for node in used)
    return is_seen and set(reachable(used, operands)).isdisjoint(indices)


def loop_over_elements(domain: Domain) -> int:
    """Makes a last loop of the axes that no loop uses. Returns its likely length, or 1 if none."""
    program, body = domain.program, domain.program.body
    end = max((at + 1 for at, each in enumerate(body) if isinstance(each, Repeat)), default=0)
    stores = [each for each in effects(body) if each.op.must_run]
    if not (end and stores) or any(each.op.must_run for each in effects(body[:end])):
        return 1
    used = set[Node]().union(*map(program.sources, _used_by_loops(program)))
    free = [axis for axis in domain.axes if axis.index not in used]
    free.sort(key=lambda axis: abs(stride(domain, stores[0], axis) or math.inf))
    if any(axis.extent.op is not CONST for axis in free):  # Only constant loops can be joined.
        free = free[:1]
    length = likely_size(domain, free)
    if length < _FEWEST_ELEMENTS or any(each.op is not ops.STORE for each in stores):
        return 1

    def varies(each: Statement) -> bool:
        return isinstance(each, Node) and any(a.index in program.sources(each) for a in free)

    inside = [*filter(varies, body[:end]), *body[end:]]
    before = [each for each in body[:end] if each not in inside]
    for axis in free:
        inside = [_loop_over(program, axis, inside, stores[0])]
        domain.axes.remove(axis)
        if not axis.sizes[0]:  # A row with no elements had no threads, and read nothing.
            exists = Writer(Block()).compare(axis.extent, ">", 0)
            for each in walk(before):
                program.guard(each, conjuncts([exists, *program.guards[each]]))
    program.body = before + inside
    return length


def _used_by_loops(program: Program) -> list[Node]:
    loops = [each for each in program.body if isinstance(each, Repeat)]
    deciding = [node for loop in loops for node in (loop.count, *program.guards[loop])]
    return [*deciding, *effects(loops), *(each.result for loop in loops for each in loop.carried)]


def _loop_over(program: Program, axis: Axis, body: list[Statement], store: Node) -> Repeat:
    ends = index(0), axis.extent, index(1)
    loop = Repeat(axis.index, axis.extent, axis.sizes, ends, axis.index, store.span, body=body)
    program.guard(loop, ())
    return loop

"""Gives a plain counter to two kinds of loop that no other pass would see as counted.

    while i < m and j < n:      ->      for _ in range(min(m - i, n - j)):      # As from `zip`.

    for c in range(1):          ->      c = 0
        work(c)                         work(c)

In the second, ranges would make the counter a constant, and leave a loop that counts nothing.
"""

from __future__ import annotations

from ptxjit.analysis.intervals import MIRRORED, contains, recorded
from ptxjit.analysis.loops import Counted, counted_loops, nodes_in
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.flow import Loop, loop_nest, predecessors, reachable
from ptxjit.ir.nodes import BRANCH, CONST, Block, Function, Node, const
from ptxjit.passes.loops.unrolling import peel
from ptxjit.passes.scalar.simplify import simplify, substitute
from ptxjit.types import int64

_SAFE = -(2**61), 2**61  # No sum or difference of two such numbers wraps.


def open_single_iterations(function: Function) -> None:
    """Run before ranges are recorded."""
    while loop := next(filter(_runs_once, counted_loops(function)), None):
        peel(loop, 1, is_all=True)
        simplify(function)


def _runs_once(loop: Counted) -> bool:
    ends = loop.start, loop.stop, loop.step
    if any(each.op is not CONST or not contains(_SAFE, recorded(each)) for each in ends):
        return False
    is_rising = loop.following.op is not ops.SUB and loop.step.attr > 0 and "<" in loop.predicate
    is_plain = not loop.has_other_exits and all(node.op.pure for node in loop.header.nodes)
    return is_rising and is_plain and loop.counter.type is int64 and loop.iterations == 1


def count_together(function: Function) -> None:
    """Run once ranges are recorded."""
    order = function.blocks()
    for loop in loop_nest(order).nested():
        test = loop.header.exit
        if test.op is BRANCH and test.args[0].op is ops.AND:
            _count_together(function, loop, predecessors(order)[loop.header])


def _count_together(function: Function, loop: Loop[Block], sources: list[Block]) -> None:
    header = loop.header
    if len(sources) != 2 or header.successors[0] not in loop.body:
        return
    preheader, latch = sorted(sources, key=loop.body.__contains__)
    inside = {*nodes_in(loop), *(param for block in loop.body for param in block.params)}
    progressions = {
        param: (start, step)
        for param, start, following in zip(
            header.params, preheader.exit.args, latch.exit.args, strict=True
        )
        if (step := _step(param, following)) and contains(_SAFE, recorded(start))
    }
    terms = reachable([header.exit.args[0]], lambda n: n.args if n.op is ops.AND else ())
    limits = [_limit(term, progressions, inside) for term in terms if term.op is not ops.AND]
    if None in limits:
        return

    build, fewest = Builder(preheader), None
    build.span = header.exit.span
    for start, stop, step in filter(None, limits):
        distance = build.binary(ops.SUB, *((stop, start) if step > 0 else (start, stop)))
        count = build.binary(
            ops.FLOORDIV, build.binary(ops.ADD, distance, abs(step) - 1), abs(step)
        )
        fewest = count if fewest is None else build.binary(ops.MIN, fewest, count)
    assert fewest is not None
    counter = build.add_param(header, int64)
    preheader.exit.args = [*preheader.exit.args, const(int64, 0)]
    build.block = latch
    latch.exit.args = [*latch.exit.args, build.binary(ops.ADD, counter, 1, ops.EXACT)]
    build.block = header
    header.exit.args = [build.compare(counter, "<", fewest)]
    # Each variable follows from the counter, so that ranges can still bound it.
    replacements = {}
    nodes, header.nodes = header.nodes, []
    for param, (start, step) in progressions.items():
        replacements[param] = build.binary(ops.ADD, start, build.binary(ops.MUL, counter, step))
    header.nodes += nodes
    substitute(function, replacements)


def _step(param: Node, following: Node) -> int:
    """What each iteration adds to `param` without wrapping, or 0 if that is not so simple."""
    if param.type is not int64 or following.op is not ops.ADD or following.attr != ops.EXACT:
        return 0
    left, right = following.args
    is_small = right.op is CONST and abs(right.attr) < 2**31
    return int(right.attr) if left is param and is_small else 0


def _limit(
    test: Node, progressions: dict[Node, tuple[Node, int]], inside: set[Node]
) -> tuple[Node, Node, int] | None:
    """The start, stop and step of the `range` that `test` keeps a variable in."""
    if test.op is not ops.COMPARE:
        return None
    (variable, stop), predicate = test.args, test.attr
    if variable not in progressions:
        variable, stop, predicate = stop, variable, MIRRORED[predicate]
    if variable not in progressions or stop in inside or not contains(_SAFE, recorded(stop)):
        return None
    start, step = progressions[variable]
    return (start, stop, step) if predicate == ("<" if step > 0 else ">") else None

"""Turns blocks into a `Program`: branches become guards and selects, and loops count from zero.

This is if-conversion, after Allen et al., "Conversion of Control Dependence to Data Dependence".
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ptxjit.analysis.intervals import NEGATED, contains, recorded
from ptxjit.analysis.linear import Forms, Linear
from ptxjit.analysis.loops import Counted, counted_loops
from ptxjit.analysis.ranges import is_integral
from ptxjit.analysis.regions import postdominators
from ptxjit.ir import ops
from ptxjit.ir.flow import Loop, immediate_dominators, loop_nest
from ptxjit.ir.nodes import BRANCH, JUMP, PARAM, Block, Copies, Function, Node
from ptxjit.ir.writer import TRUE, Writer, index
from ptxjit.passes.threads.program import (
    Carried,
    Declined,
    Guard,
    Program,
    Repeat,
    Statement,
    conjuncts,
)
from ptxjit.types import Tuple, int64

_SAFE = -(2**61), 2**61  # The ends of a loop within this are never too far apart for an int64.

Edge = tuple[Guard, list[Node]]  # When it is taken, and what it passes.


def as_program(function: Function) -> Program:
    """`function` is left as it is, and shares its parameters. Each loop needs one back edge.

    Raises `Declined` for a loop that is not counted, or that has a second way out.
    """
    return _Converter(function).program


class _Converter:
    def __init__(self, function: Function) -> None:
        order = function.blocks()
        self.program = Program(function.entry.params)
        self.counted = {each.header: each for each in counted_loops(function)}
        self.dominators, self.joins = immediate_dominators(order), postdominators(order)
        self.build = Writer(Block())  # Its nodes float, so the block is only somewhere to put them.
        self.values, self.forms = Copies(), Forms()
        self.guards: dict[Block, Guard] = {}
        self.edges: dict[Block, list[Edge]] = defaultdict(list)
        self.edges[function.entry].append(((), function.entry.params))
        self.program.body = self._sequence(loop_nest(order).items)

    def _sequence(self, items: Sequence[Block | Loop[Block]]) -> list[Statement]:
        body: list[Statement] = []
        for item in items:
            block = item.header if isinstance(item, Loop) else item
            guard, passed = self._arrive(block)
            self.guards[block] = guard
            if isinstance(item, Loop):
                body.append(self._loop(item, guard, passed))
                continue
            self.values.update(zip(block.params, passed, strict=True))
            body += self._copy(block.nodes, guard)
            args = [self.values[arg] for arg in block.exit.args]
            if block.exit.op is JUMP:
                self.edges[block.successors[0]].append((guard, args))
            elif block.exit.op is BRANCH:
                tests = args[0], self._negated(args[0])
                for successor, test in zip(block.successors, tests, strict=True):
                    self.edges[successor].append((conjuncts([*guard, test]), []))
        return body

    def _copy(self, nodes: Sequence[Node], guard: Guard) -> list[Statement]:
        statements: list[Statement] = []
        for node in nodes:
            self.values[node] = copy = node.with_args([self.values[arg] for arg in node.args])
            if not node.op.pure:
                if isinstance(node.type, Tuple):
                    raise Declined("an instruction there has several results", node.span)
                self.program.guards[copy] = guard
                statements.append(copy)
        return statements

    def _arrive(self, block: Block) -> Edge:
        """The edges into `block`, as one."""
        edges = sorted(self.edges.pop(block), key=lambda edge: len(edge[0]))
        if len(edges) == 1:
            return edges[0]
        build = self.build
        build.span = self.dominators[block].exit.span
        common = tuple(term for term in edges[0][0] if all(term in each for each, _ in edges))
        taken = [build.all([term for term in each if term not in common]) for each, _ in edges]
        values = edges[-1][1]
        for condition, (_, passed) in zip(taken, edges[:-1], strict=False):
            values = [self._select(condition, *pair) for pair in zip(passed, values, strict=True)]
        parent = self.dominators[block]
        if self.joins.get(parent) is block:
            return self.guards[parent], values
        return conjuncts([*common, build.any(taken)]), values

    def _select(self, condition: Node, then: Node, otherwise: Node) -> Node:
        if condition.op is ops.XOR and condition.args[1] is TRUE:
            return self.build.select(condition.args[0], otherwise, then)
        return self.build.select(condition, then, otherwise)

    def _negated(self, test: Node) -> Node:
        if test.op is ops.COMPARE and is_integral(test.args[0]):
            return self.build.compare(test.args[0], NEGATED[test.attr], test.args[1])
        if test.op is ops.XOR and test.args[1] is TRUE:
            return test.args[0]
        if test.op is ops.OR and all(arg.op is ops.COMPARE for arg in test.args):
            return self.build.all([self._negated(arg) for arg in test.args])
        return self.build.invert(test)

    def _loop(self, loop: Loop[Block], guard: Guard, initial: list[Node]) -> Repeat:
        header, counted = loop.header, self.counted.get(loop.header)
        if counted is None or not counted.direction or not all(n.op.pure for n in header.nodes):
            raise Declined("the loop does not count to a fixed limit", header.exit.span)
        if counted.has_other_exits:
            raise Declined("the loop can be left early", header.exit.span)
        repeat = self._counting(counted, initial[header.params.index(counted.counter)])
        self.program.guards[repeat] = guard
        [latch] = counted.latches
        inside = {node for block in loop.body for node in (*block.params, *block.nodes)}
        final, carried = {}, {}
        for at, (param, first) in enumerate(zip(header.params, initial, strict=True)):
            step = self._step(param, latch.exit.args[at], inside)
            if step is not None:
                self.values[param] = self._progression(first, step, repeat.counter)
                final[param] = self._progression(first, step, repeat.count)
            else:
                self.values[param], final[param] = param.with_args(()), param.with_args(())
                carried[at] = Carried(self.values[param], first, first, final[param])
        repeat.variable = self.values[counted.counter]
        self._copy(header.nodes, guard)
        self.edges[header.successors[0]].append((guard, []))
        repeat.body = self._sequence(loop.items[1:])
        [(_, following)] = self.edges.pop(header)
        for at, each in carried.items():
            each.following = following[at]
            repeat.carried.append(each)
            self.program.loops[each.result] = repeat
        self.values.update(final)
        self._copy(header.nodes, guard)
        self.edges[header.successors[1]].append((guard, []))
        return repeat

    def _counting(self, counted: Counted, start: Node) -> Repeat:
        build, direction, span = self.build, counted.direction, counted.header.exit.span
        build.span = span
        stop = self.forms(self.values[counted.stop]) + direction * counted.inclusive
        length = (stop - self.forms(start)) * direction
        steps = sorted(map(abs, recorded(counted.step)))
        if not all(contains(_SAFE, each) for each in (length.interval(), (0, steps[1]))):
            raise Declined("nothing bounds the loop's length", span)
        step = build.cast(self.values[counted.step], int64)
        stride = step if recorded(counted.step)[0] > 0 else build.binary(ops.SUB, 0, step)
        shortest, longest = (max(end, 0) for end in length.interval())
        end = self.values[counted.stop]
        for limit in end.args if end.op is ops.MIN and direction > 0 else ():
            # As in `range(first, min(first + 100, n))`.
            reach = self.forms(limit) + counted.inclusive - self.forms(start)
            longest = max(min(longest, reach.interval()[1]), shortest)
        fewest, most = -(-shortest // steps[1]), -(-longest // steps[0])
        count = index(most)
        if fewest != most:
            count = length.emit(build)
            count = count if length.interval()[0] >= 0 else build.binary(ops.MAX, count, 0)
            spare = build.binary(ops.SUB, stride, 1)
            count = build.binary(ops.FLOORDIV, build.add(count, spare), stride)
        counter = Node(PARAM, int64, span=span, range=(0, max(most - 1, 0)))
        source_range = start, stop.emit(build), build.mul(stride, direction)
        return Repeat(counter, count, (fewest, most), source_range, counter, span)

    def _step(self, param: Node, following: Node, inside: set[Node]) -> Linear | None:
        """What each iteration adds to the integer `param`, if that is always the same."""
        if not is_integral(param) or following.op not in (ops.ADD, ops.SUB):
            return None
        left, right = following.args
        if right is param and following.op is ops.ADD:
            left, right = right, left
        if left is not param or right in inside:
            return None
        return self.forms(self.values[right]) * (1 if following.op is ops.ADD else -1)

    def _progression(self, first: Node, step: Linear, count: Node) -> Node:
        """`first + step * count`, marked as not wrapping where that is so."""
        build = self.build
        ends = [a * b for a in step.interval() for b in recorded(count)]
        low, high = recorded(first)[0] + min(ends), recorded(first)[1] + max(ends)
        is_exact = contains(_SAFE, (min(ends), max(ends))) and contains(_SAFE, (low, high))
        mode = ops.EXACT if is_exact else None
        total = build.binary(ops.MUL, count, step.emit(build), mode)
        total = build.binary(ops.ADD, build.cast(first, int64), total, mode)
        if is_exact and total.op is ops.ADD and total.range is None:
            total.range = low, high
        return build.cast(total, first.type)

"""Finds an interval for every integer, at every place where it is used.

A sweep walks the dominator tree, and what a branch has tested holds beneath it. Parameters of
loops are guessed from their entry, widened until every back edge fits, and then narrowed again.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from ptxjit.analysis import intervals
from ptxjit.analysis.intervals import clip, contains, recorded, union, whole
from ptxjit.ir import ops
from ptxjit.ir.flow import walk_dominator_tree
from ptxjit.ir.nodes import BRANCH, CONST, JUMP, Block, Function, Interval, Node
from ptxjit.types import Number

_WIDENING_SWEEPS = 8
_NARROWING_SWEEPS = 3
# Each loop's exit bounds the next, so wrong guesses fall one a sweep. With this many, one wrong
# guess drops them all.
_MANY_LOOPS = 32
# Guesses at how far a loop's variable goes. The sum of two such cannot wrap, which settles the
# ends of a binary search.
_CEILINGS = 2**30, 2**31 - 1, 2**32 - 1
_FLOORS = 0, -1, -(2**31)
_REDERIVED = (ops.ADD, ops.SUB, ops.CAST)


@dataclass
class Ranges:
    results: dict[Node, Interval] = field(default_factory=dict)
    # As seen from the node, so tighter than `results` under a test. None for what is no integer.
    operands: dict[Node, list[Interval | None]] = field(default_factory=dict)
    exact: set[Node] = field(default_factory=set)  # Nodes whose result does not wrap.


def is_integral(node: Node) -> bool:
    return isinstance(node.type, Number) and node.type.is_integral


def find_ranges(function: Function) -> Ranges:
    order = function.blocks()
    walk = list(walk_dominator_tree(order))
    rank = {block: index for index, block in enumerate(order)}
    headers = {to for block in order for to in block.successors if rank[to] <= rank[block]}
    carried = [param for header in headers for param in header.params if is_integral(param)]
    everything = {block: block.nodes for block in order}
    if not carried:
        return _Sweep(walk, everything, headers, {}).ranges

    # Most loops count up, so begin by assuming that each does.
    steering = _steering_nodes(order)
    sweep = _Sweep(walk, steering, headers, {})
    for attempt in range(_WIDENING_SWEEPS + 1):
        assumed = {param: sweep.ranges.results[param] for param in carried}
        if all(contains(assumed[param], sweep.incoming[param]) for param in carried):
            break
        for param in carried:
            wider = _widen(assumed[param], sweep.incoming[param], param.type)
            if len(headers) > _MANY_LOOPS:
                wider = wider[0], param.type.max
            assumed[param] = whole(param.type) if attempt == _WIDENING_SWEEPS else wider
        sweep = _Sweep(walk, steering, headers, assumed)
    for _ in range(_NARROWING_SWEEPS):
        assumed = {param: sweep.incoming[param] for param in carried}
        sweep = _Sweep(walk, everything, headers, assumed)
        if all(sweep.incoming[param] == sweep.ranges.results[param] for param in carried):
            break
    return sweep.ranges


def _steering_nodes(order: list[Block]) -> dict[Block, list[Node]]:
    """Those that a test or a block's parameter depends on. No other can change a loop's guesses."""
    found, wanted = dict[Block, list[Node]](), set[Node]()
    for block in reversed(order):
        wanted.update(block.exit.args)
        found[block] = nodes = []
        for node in reversed(block.nodes):
            if node.op is ops.CHECK or (node in wanted and is_integral(node)):
                wanted.update(node.args)
                nodes.append(node)
        nodes.reverse()
    return found


def _widen(assumed: Interval, incoming: Interval, type: Number) -> Interval:
    low, high = assumed
    if incoming[0] < low:
        low = next((stop for stop in _FLOORS if stop <= incoming[0]), type.min)
    return low, high if incoming[1] <= high else type.max


class _Sweep:
    def __init__(
        self,
        walk: list[tuple[Block, bool]],
        nodes: dict[Block, list[Node]],
        headers: set[Block],
        assumed: dict[Node, Interval],
    ) -> None:
        self.ranges = Ranges()
        self.here: dict[Node, Interval | None] = {}  # Answers of `_at`, until `tested` changes.
        self.incoming: dict[Node, Interval] = {}
        self.tested: dict[Node, Interval] = {}
        self.undo: list[tuple[Node, Interval | None]] = []
        marks: list[int] = []
        conditions: dict[Block, tuple[Node, bool]] = {}
        for block, entering in walk:
            if not entering:
                self._forget(marks.pop())
                continue
            marks.append(len(self.undo))
            if block in conditions:
                self._learn(*conditions[block])
            for param in filter(is_integral, block.params):
                found = self.incoming.get(param) or param.range or whole(param.type)
                if block in headers:
                    top = next((top for top in _CEILINGS if found[1] <= top), param.type.max)
                    found = assumed.get(param) or (found[0], top)
                self.ranges.results[param] = clip(found, recorded(param))
            self._visit([*nodes[block], block.exit])
            passed = self.ranges.operands[block.exit]
            if block.exit.op is BRANCH:
                for successor, outcome in zip(block.successors, (True, False), strict=True):
                    conditions[successor] = block.exit.args[0], outcome
            elif block.exit.op is JUMP:
                for param, value in zip(block.successors[0].params, passed, strict=True):
                    if value is not None:
                        value = clip(value, recorded(param))
                        self.incoming[param] = union(self.incoming.get(param, value), value)

    def _visit(self, nodes: list[Node]) -> None:
        ranges, here = self.ranges, self.here
        for node in nodes:
            ranges.operands[node] = operands = []
            for arg in node.args:
                if arg not in here:
                    here[arg] = self._at(arg)
                operands.append(here[arg])
            if not is_integral(node):
                here[node] = None
                if node.op is ops.CHECK:
                    self._learn(node.args[0], True)
                continue
            found = _evaluate(node, operands)
            if found is None:
                found = whole(node.type)
            elif node.op is not ops.ADD_SATURATING:
                ranges.exact.add(node)
            here[node] = ranges.results[node] = clip(found, node.range) if node.range else found

    def _at(self, node: Node, depth: int = 2) -> Interval | None:
        """The interval of `node` here."""
        if node.op is CONST:
            return (node.attr, node.attr) if is_integral(node) else None
        found = self.tested.get(node) or self.ranges.results.get(node)
        if found is not None and depth and self.tested and node.op in _REDERIVED:
            # `left = i - 1` may come before `if i > 0`.
            operands = [self._at(arg, depth - 1) for arg in node.args]
            if operands != self.ranges.operands[node] and (again := _evaluate(node, operands)):
                return clip(found, again)
        return found

    def _learn(self, condition: Node, outcome: bool) -> None:
        known = int(outcome), int(outcome)
        if condition.op in (ops.AND, ops.OR) and self.tested.get(condition) == known:
            return  # Conditions that share their parts would take exponential time.
        self._narrow(condition, known)
        if condition.op is ops.XOR and condition.args[1].op is CONST:
            self._learn(condition.args[0], outcome != bool(condition.args[1].attr))
        elif condition.op is (ops.AND if outcome else ops.OR):
            for operand in condition.args:
                self._learn(operand, outcome)
        elif condition.op is ops.COMPARE and is_integral(condition.args[0]):
            left, right = condition.args
            predicate = condition.attr if outcome else intervals.NEGATED[condition.attr]
            before, other = self._at(left), self._at(right)
            assert before is not None and other is not None
            self._narrow(left, intervals.given(before, predicate, other))
            self._narrow(right, intervals.given(other, intervals.MIRRORED[predicate], before))

    def _narrow(self, node: Node, interval: Interval | None) -> None:
        if interval is None or node.op is CONST:
            return
        self.undo.append((node, self.tested.get(node)))
        self.tested[node] = interval
        self.here.clear()
        if node.op is ops.MUL and node.args[0] is node.args[1] and node in self.ranges.exact:
            root, before = math.isqrt(max(interval[1], 0)), self._at(node.args[0])
            assert before is not None
            self._narrow(node.args[0], clip(before, (-root, root)))
        if node.op is ops.CAST and node.type.is_integer and is_integral(node.args[0]):
            # The operand has the same value, unless the cast could have wrapped it there.
            [operand] = node.args
            before = self._at(operand)
            assert before is not None
            shared = operand.type.bits <= node.type.bits and contains(whole(operand.type), interval)
            if node in self.ranges.exact or shared:
                self._narrow(operand, clip(before, interval))

    def _forget(self, mark: int) -> None:
        while len(self.undo) > mark:
            node, before = self.undo.pop()
            self.here.clear()
            if before is None:
                del self.tested[node]
            else:
                self.tested[node] = before


def _evaluate(node: Node, operands: list[Interval | None]) -> Interval | None:
    """The result, or None if it is unknown or may wrap."""
    found = intervals.unwrapped(node, operands)
    if found is None or (node.type.min <= found[0] and found[1] <= node.type.max):
        return found
    never_wraps = node.op is ops.ADD_SATURATING or node.attr == ops.EXACT
    return clip(found, whole(node.type)) if never_wraps else None

"""The variables of a loop that threads can work out in parts, with exactly the serial result.

Each thread keeps a state for its own iterations, which it takes in order. States are then combined
in any order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.folding import PREDICATES
from ptxjit.ir.nodes import CONST, Node, Op, const
from ptxjit.ir.writer import Writer
from ptxjit.passes.threads.program import Carried, Program, Repeat, effects
from ptxjit.passes.threads.replicas import Replica
from ptxjit.types import Number, boolean, int32, int64

State = list[Node]

_WRAPPING = ops.ADD, ops.AND, ops.OR, ops.XOR  # The low bits of the result need only the low bits.
_LOGIC = {ops.AND: bool.__and__, ops.OR: bool.__or__, ops.XOR: bool.__xor__}
_MAX_MASKS = 3
# The attrs of IEEE 754's operations, which order the two zeros, so that no order of operands shows.
_FLOAT_EXTREMES = "minimum", "maximum", "minimumnum", "maximumnum"


@dataclass
class Fold:
    """`total = op(total, x)`, for integers, NumPy's extremes, or a float sum under `fastmath`."""

    variables: list[Carried]  # Just one.
    op: Op
    attr: str | None = None

    @property
    def types(self) -> list[Number]:
        """Of its state."""
        return [self.variables[0].param.type]

    def start(self, row: Replica) -> State:
        initial = row[self.variables[0].initial]
        return [const(initial.type, -0.0) if self.op in (ops.ADD, ops.XOR) else initial]

    def update(self, element: Replica, state: State, valid: Node) -> State:
        [variable] = self.variables
        following = element.at({variable.param: state[0]})[variable.following]
        return [element.build.select(valid, following, state[0])]

    def combine(self, build: Writer, left: State, right: State) -> State:
        return [build.op(self.op, left[0].type, left[0], right[0], attr=self.attr)]

    def finish(self, row: Replica, state: State) -> list[Node]:
        return self.combine(row.build, [row[self.variables[0].initial]], state)


class Preference(NamedTuple):
    """Whether a later key replaces an earlier one, in each way that they can compare."""

    less: bool
    equal: bool
    greater: bool
    later_is_nan: bool
    earlier_is_nan: bool
    both_are_nan: bool


_CASES = [(0, 1), (0, 0), (1, 0), (math.nan, 0), (0, math.nan), (math.nan, math.nan)]


@dataclass
class Selection:
    """Variables that all take their values from the one iteration with the best key.

    The key is the first. With no `preference` there is none, and the last iteration to assign wins.
    The state ends with the number of that iteration, which settles ties as the serial order does.
    """

    variables: list[Carried]
    preference: Preference | None
    loop: Repeat

    @property
    def types(self) -> list[Number]:
        """Of its state."""
        position = int32 if self.loop.iterations[1] < 2**31 else int64
        return [*(each.param.type for each in self.variables), position]

    def start(self, row: Replica) -> State:
        return [*(row[each.initial] for each in self.variables), const(self.types[-1], -1)]

    def update(self, element: Replica, state: State, valid: Node) -> State:
        build, first = element.build, self.variables[0]
        step = element.at(
            {each.param: old for each, old in zip(self.variables, state, strict=False)}
        )

        def position(node: Node) -> Node:
            if node is first.param:
                return state[-1]
            if first.param not in step.program.sources(node):
                return build.cast(step[self.loop.counter], state[-1].type)
            return build.select(step[node.args[0]], *map(position, node.args[1:]))

        new = [*(step[each.following] for each in self.variables), position(first.following)]
        return [build.select(valid, *pair) for pair in zip(new, state, strict=True)]

    def combine(self, build: Writer, left: State, right: State) -> State:
        right_wins = build.compare(right[-1], ">", left[-1])
        if self.preference is not None:
            right_replaces = self._replaces(build, self.preference, right[0], left[0])
            left_replaces = self._replaces(build, self.preference, left[0], right[0])
            right_wins = build.select(right_wins, right_replaces, build.invert(left_replaces))
        return [build.select(right_wins, *pair) for pair in zip(right, left, strict=True)]

    def finish(self, row: Replica, state: State) -> list[Node]:
        return state[:-1]

    @staticmethod
    def _replaces(build: Writer, preference: Preference, later: Node, earlier: Node) -> Node:
        predicate = ("<" if preference.less else ">") + ("=" if preference.equal else "")
        found = build.compare(later, predicate, earlier)
        cases = itertools.product(("==", "!="), repeat=2)  # Only NaN differs from itself.
        wanted = False, preference.earlier_is_nan, preference.later_is_nan, preference.both_are_nan
        for (of_later, of_earlier), replaces in zip(cases, wanted, strict=True):
            if replaces:
                tests = [build.compare(later, of_later, later)]
                tests.append(build.compare(earlier, of_earlier, earlier))
                found = build.binary(ops.OR, found, build.all(tests))
        return found


Reduction = Fold | Selection


def find_reductions(program: Program, loop: Repeat) -> list[Reduction]:
    """Nothing else in the loop reads their variables."""
    found: list[Reduction] = []
    for variable in loop.carried:
        users = [each for each in loop.carried if variable.param in program.sources(each.following)]
        group = [variable, *(each for each in users if each is not variable)]
        outside = [each.following for each in loop.carried if each not in group]
        read = frozenset[Node]().union(*map(program.sources, [*outside, *effects(loop.body)]))
        if variable not in users or not read.isdisjoint(each.param for each in group):
            continue
        matcher = _Matcher(program, loop)
        fold = matcher.fold(variable) if len(group) == 1 else None
        if reduction := fold or matcher.selection(group):
            found.append(reduction)
    return found


def is_sum(program: Program, loop: Repeat, variable: Carried) -> bool:
    """Whether each iteration only adds to it, what depends on no variable."""
    fold = _Matcher(program, loop).fold(variable, may_round=True)
    return fold is not None and fold.op is ops.ADD


class _Mismatch(Exception):
    pass


class _Matcher:
    def __init__(self, program: Program, loop: Repeat) -> None:
        self.program, self.loop = program, loop
        self.masks: list[Node] = []  # The conditions that depend on no variable.

    def is_parallel(self, node: Node) -> bool:
        return self.program.sources(node).isdisjoint(self.loop.variables)

    def _serial(self, node: Node) -> list[Node]:
        return [arg for arg in node.args if not self.is_parallel(arg)]

    def _arms(self, node: Node) -> Sequence[Node]:
        return node.args[1:] if node.op is ops.SELECT and not self.is_parallel(node) else ()

    def fold(self, variable: Carried, may_round: bool = False) -> Fold | None:
        last = variable.following
        if last.attr in _FLOAT_EXTREMES and self._serial(last) == [variable.param]:
            return Fold([variable], last.op, last.attr)
        found: set[Op] = set()
        for node in reachable([last], self._serial):
            serial = self._serial(node)
            if node is variable.param or (node.op is ops.SELECT and serial == list(node.args[1:])):
                continue
            op = _folding_op(node, serial, variable.param.type) if len(serial) == 1 else None
            is_fast = isinstance(node.attr, ops.Mode) and node.attr.fast
            if op is None or (node.type.is_float and not (is_fast or may_round)):
                return None
            found.add(op)
        operations = found - {ops.CAST}
        if len(operations) != 1 or (ops.CAST in found and not operations.issubset(_WRAPPING)):
            return None
        return Fold([variable], operations.pop())

    def selection(self, group: list[Carried]) -> Selection | None:
        try:
            candidates = [self._candidate(each) for each in group]
            key = group[0].param, candidates[0]
            self._find_masks([each.following for each in group], key)
            if len(self.masks) > _MAX_MASKS:
                return None
            tables = set()
            for outcomes in itertools.product((False, True), repeat=len(self.masks)):
                masks = dict(zip(self.masks, outcomes, strict=True))
                own = {self._table(each, key, masks) for each in group}
                if len(own) > 1:
                    return None
                tables |= own
        except _Mismatch:
            return None
        tables.discard(Preference(*[False] * 6))
        if len(tables) != 1:
            return None
        [table] = tables
        if all(table):
            return Selection(group, None, self.loop)
        # If a NaN both replaces and is replaced, it wipes out all before it, in no order of merit.
        if table.less == table.greater or (table.later_is_nan and table.earlier_is_nan):
            return None
        return Selection(group, table, self.loop)

    def _candidate(self, variable: Carried) -> Node:
        """The one new value that a tree of selects may give the variable."""
        leaves = {n for n in reachable([variable.following], self._arms) if not self._arms(n)}
        leaves.discard(variable.param)
        if len(leaves) != 1 or not all(map(self.is_parallel, leaves)):
            raise _Mismatch
        return leaves.pop()

    def _find_masks(self, nodes: list[Node], key: tuple[Node, Node]) -> None:
        """Checks that each condition is made of masks and of comparisons of the key."""
        seen, work = set(), [(node, False) for node in nodes]
        while work:
            node, is_condition = item = work.pop()
            if item in seen or node.op is CONST:
                continue
            seen.add(item)
            if node.op is ops.COMPARE and is_condition and set(node.args).issubset(key):
                continue
            if node.op is ops.SELECT and not self.is_parallel(node):
                work += [(node.args[0], True), *((arg, is_condition) for arg in node.args[1:])]
            elif is_condition and node.op in _LOGIC:
                work += [(arg, True) for arg in node.args]
            elif is_condition:
                if not self.is_parallel(node):
                    raise _Mismatch
                self.masks.append(node)

    def _table(
        self, variable: Carried, key: tuple[Node, Node], masks: Mapping[Node, bool]
    ) -> Preference:
        def holds(node: Node, values: Mapping[Node, float]) -> bool:
            if node in masks or node.op is CONST:
                return masks.get(node, bool(node.attr))
            if node.op is ops.COMPARE:
                return PREDICATES[node.attr](*(values[arg] for arg in node.args))
            first, *others = (holds(arg, values) for arg in node.args)
            if node.op is ops.SELECT:
                return others[0] if first else others[1]
            return _LOGIC[node.op](first, *others)

        def is_replaced(later: float, earlier: float) -> bool:
            node, values = variable.following, {key[0]: earlier, key[1]: later}
            while self._arms(node):
                node = node.args[1 if holds(node.args[0], values) else 2]
            return node is not variable.param

        table = Preference(*itertools.starmap(is_replaced, _CASES))
        if key[0].type.is_float or all(table):
            return table
        return table._replace(later_is_nan=False, earlier_is_nan=False, both_are_nan=False)


def _folding_op(node: Node, serial: list[Node], type: Number) -> Op | None:
    """What `node` folds a new value in with, or `CAST` for one that keeps the bits of `type`."""
    if node.op is ops.CAST:
        is_wide = node.type.is_integer and type.is_integer and node.type.bits >= type.bits
        return ops.CAST if is_wide and serial[0].type.is_integer else None
    if node.op in (ops.SUB, ops.FMA) and serial[0] is not node.args[0 if node.op is ops.SUB else 2]:
        return None
    op = ops.ADD if node.op in (ops.SUB, ops.FMA) else node.op
    if type.is_float:
        return op if op is ops.ADD and type.bits >= 32 else None
    allowed = _LOGIC if type is boolean else (*_WRAPPING, ops.MIN, ops.MAX)
    return op if op in allowed else None

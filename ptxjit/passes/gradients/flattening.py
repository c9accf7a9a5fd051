"""Turns a prepared function into guarded statements and loops.

A loop with a `break` or a `return` gets a variable that says whether to go on. A value that is
used after its loop gets a variable too, so nothing leaves a loop but its results.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from ptxjit.analysis.loops import counted_loops
from ptxjit.ir import ops
from ptxjit.ir.flow import Loop
from ptxjit.ir.nodes import BRANCH, CONST, Block, Function, Node, const
from ptxjit.ir.writer import TRUE
from ptxjit.passes.gradients.constant_loops import leaves_only_at_top
from ptxjit.passes.gradients.form import (
    Guard,
    Kernel,
    Repeat,
    Statement,
    Step,
    is_opposite,
    may_float,
    operands_first,
)
from ptxjit.passes.gradients.returns import nest_with_early_returns

ACCESSES = ops.LOAD, ops.STORE, ops.ATOMIC, ops.ATOMIC_STORE
_WITHOUT_WAITING = {ops.POLL: ops.LOAD, ops.SIGNAL: ops.STORE}

_Edge = tuple[Guard, Sequence[Node]]  # When it is taken, and what it passes.


def flatten(function: Function, are_disjoint: bool) -> Kernel:
    """The pointer of each of the `ACCESSES` leads from one array, with no choice on the way."""
    nest = nest_with_early_returns(function, are_disjoint)
    flattener = _Flattener(function)
    flattener.fill(flattener.kernel.body, nest)
    flattener.kernel.survey()
    return flattener.kernel


class _Flattener:
    def __init__(self, function: Function) -> None:
        self.kernel = Kernel(function.entry.params)
        self.formulas = self.kernel.formulas
        self._counted = {each.header: each for each in counted_loops(function)}
        self._copies: dict[Node, Node] = {}
        self._open: list[Repeat] = []
        self._homes: dict[Node, tuple[Repeat, ...]] = {}  # The loops around each leaf.
        self._seen_from_here: dict[Node, Node] = {}
        self._results: dict[Node, Node] = {}
        self._alternatives: dict[Node, list[Guard]] = {}  # Of the conditions that joins make.

    def fill(self, body: list[Step], loop: Loop[Block]) -> dict[Block, list[_Edge]]:
        """Returns the edges that go back to the header or leave the loop."""
        edges: dict[Block, list[_Edge]] = defaultdict(list)
        for item in loop.items:
            block = item.header if isinstance(item, Loop) else item
            is_first = item is loop.header
            guard, passed = ((), block.params) if is_first else self._join(body, edges.pop(block))
            if isinstance(item, Loop):
                for target, conditions in self._repeat(body, item, guard, passed):
                    edges[target].append(((*guard, *conditions), ()))
                continue
            if not is_first:
                self._copies.update(zip(block.params, passed, strict=True))
            for node in block.nodes:
                if node.op is not ops.LOCAL:
                    self._copies[node] = self._copy(body, node, guard)
            args = [self._operand(arg) for arg in block.exit.args]
            if block.exit.op is BRANCH:
                conditions = args[0], self.formulas.invert(args[0])
                for target, condition in zip(block.successors, conditions, strict=True):
                    edges[target].append(((*guard, condition), ()))
            elif block.successors:
                edges[block.successors[0]].append((guard, args))
        return edges

    # Values

    def _operand(self, node: Node) -> Node:
        return self._here(self._copies.get(node, node))

    def _here(self, node: Node) -> Node:
        """`node`, in terms of the results of any loops that have ended."""
        if node in self._homes:
            while not set(self._homes[node]).issubset(self._open):
                node = self._result(node)
            return node
        seen = self._seen_from_here
        for each in operands_first(
            node, lambda n: not (n in seen or n in self._homes or not n.args)
        ):
            args = [self._here(arg) for arg in each.args]
            seen[each] = self.formulas.op(each.op, each.type, *args, attr=each.attr)
        return seen.get(node, node)

    def _result(self, leaf: Node) -> Node:
        *outer, loop = self._homes[leaf]
        if leaf not in self._results:
            last = loop.carry(const(leaf.type, 0))
            last.following, self._results[leaf] = leaf, last.result
        self._homes[self._results[leaf]] = tuple(outer)
        return self._results[leaf]

    def _add(self, body: list[Step], node: Node, guard: Guard) -> Node:
        if not may_float(node):
            body.append(Statement(node, guard))
            self._homes[node] = tuple(self._open)
            return node
        # What was known of it may rest on its guard. Sums of 64 bits are analysed as they wrap.
        attr = None if node.attr == ops.EXACT and node.type.bits == 64 else node.attr
        range = node.range if node.op is ops.REGISTER else None
        return self.formulas.op(node.op, node.type, *node.args, attr=attr, range=range)

    def _select(self, body: list[Step], guard: Guard, options: list[tuple[Guard, Node]]) -> Node:
        """Exactly one option's conditions hold, wherever `guard` does."""
        chosen = options[-1][1]
        for conditions, value in reversed(options[:-1]):
            if value is not chosen:
                holds = self.formulas.all([each for each in conditions if each not in guard])
                choice = Node(ops.SELECT, value.type, [holds, value, chosen], span=value.span)
                chosen = self._add(body, choice, guard)
        return chosen

    def _copy(self, body: list[Step], node: Node, guard: Guard) -> Node:
        args = [self._operand(arg) for arg in node.args]
        op = _WITHOUT_WAITING.get(node.op, node.op)
        if op not in ACCESSES:
            return self._add(body, node.with_args(args), guard)
        options = []
        for conditions, pointer in self._targets(args[0]):
            access = Node(op, node.type, [pointer, *args[1:]], node.attr, node.span)
            if node.op is ops.POLL:
                self.kernel.polls.add(access)
            options.append((conditions, self._add(body, access, (*guard, *conditions))))
        return self._select(body, guard, options) if node.type else options[0][1]

    def _targets(self, pointer: Node) -> list[tuple[Guard, Node]]:
        if pointer in self._homes:
            return [((), pointer)]
        if pointer.op is ops.CAST:
            return self._targets(pointer.args[0])
        if pointer.op is ops.SELECT:
            condition, *arms = pointer.args
            sides = zip((condition, self.formulas.invert(condition)), arms, strict=True)
            return [
                ((side, *rest), base)
                for side, arm in sides
                if arm.op is not CONST  # The pointer of an array that is None.
                for rest, base in self._targets(arm)
            ]
        if pointer.op in (ops.ADDRESS, ops.OFFSET):
            op, terms = pointer.op, pointer.args[1:]
            return [
                (conditions, self.formulas.op(op, base.type, base, *terms, attr=pointer.attr))
                for conditions, base in self._targets(pointer.args[0])
            ]
        return [((), pointer)]

    # Control flow

    def _join(self, body: list[Step], edges: list[_Edge]) -> tuple[Guard, list[Node]]:
        guards = [guard for guard, _ in edges]
        guard = guards[0] if len(guards) == 1 else self._any_of(guards)
        columns = zip(*(args for _, args in edges), strict=True)
        options = [list(zip(guards, map(self._here, each), strict=True)) for each in columns]
        return guard, [self._select(body, guard, each) for each in options]

    def _any_of(self, guards: list[Guard]) -> Guard:
        paths: list[Guard] = []
        work = guards[::-1]
        while work:
            path = work.pop()
            if path and path[-1] in self._alternatives:
                work += [(*path[:-1], *rest) for rest in self._alternatives[path[-1]]]
            elif twins := [each for each in paths if _differ_only_at_end(each, path)]:
                paths.remove(twins[0])
                work.append(path[:-1])
            else:
                paths.append(path)
        shared = 0
        while all(len(path) > shared and path[shared] is paths[0][shared] for path in paths):
            shared += 1
        if len(paths) == 1:
            return paths[0]
        rests = [path[shared:] for path in paths]
        either = reduce(
            lambda a, b: self.formulas.binary(ops.OR, a, b), map(self.formulas.all, rests)
        )
        # A formula that the source also spells, as a test of its own, must not be taken apart.
        reached = either.with_args(either.args) if either.args else either
        self._seen_from_here[reached], self._alternatives[reached] = reached, rests
        return *paths[0][:shared], reached

    def _repeat(
        self, body: list[Step], loop: Loop[Block], guard: Guard, initial: Sequence[Node]
    ) -> list[tuple[Block, Guard]]:
        """Returns where each exit leads, and when it has been taken."""
        header = loop.header
        repeat = Repeat(guard, TRUE, header.exit.span)
        body.append(repeat)
        self._open.append(repeat)
        variables = [repeat.carry(value) for value in initial]
        for param, variable in zip(header.params, variables, strict=True):
            self._copies[param], self._homes[variable.param] = variable.param, tuple(self._open)
        edges = self.fill(repeat.body, loop)
        goes_on, following = self._join(repeat.body, edges.pop(header))
        for variable, value in zip(variables, following, strict=True):
            variable.following = value
        counted = self._counted.get(header)
        rises = counted is not None and counted.direction == 1 and counted.following.op is ops.ADD
        if counted is not None and rises:
            repeat.most = counted.iteration_range[1] + 1
        if leaves_only_at_top(loop) and all(map(may_float, header.nodes)):
            tested = self._operand(header.exit.args[0])
            stays = header.successors[0] in loop.body
            repeat.test = tested if stays else self.formulas.invert(tested)
            for step in repeat.body:
                step.guard = step.guard[1:]
            self._results.update((each.param, each.result) for each in variables)
            if counted is not None and rises and counted.predicate == "<":
                repeat.counter = variables[header.params.index(counted.counter)]
        else:
            going = repeat.carry(TRUE)
            repeat.test, going.following = going.param, self.formulas.all(goes_on)
        self._open.pop()
        self._seen_from_here.clear()
        exits, others = [], list[Node]()
        for at, (target, [(conditions, _)]) in enumerate(edges.items()):
            taken = [self._here(self.formulas.all(conditions))] if at < len(edges) - 1 else []
            exits.append((target, (*others, *taken)))
            others += map(self.formulas.invert, taken)
        return exits


def _differ_only_at_end(first: Guard, second: Guard) -> bool:
    return (
        bool(first and second) and first[:-1] == second[:-1] and is_opposite(first[-1], second[-1])
    )

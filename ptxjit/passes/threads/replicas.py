"""Writes a `Program` back as blocks, for any number of the user's threads at once.

A replica is one of the user's threads, or one iteration of it, as a hardware thread runs it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, PARAM, Node
from ptxjit.ir.writer import TRUE, Extent, Writer
from ptxjit.passes.threads.program import Program, Repeat, Statement


class Replica:
    """`replica[node]` is a node's value, which is written where it is first asked for.

    That goes for loads and for loops' results too, so the caller must have `run` or bound those
    that cannot be moved there. Registers may be bound by name, as in `{"tid.x": node}`.
    """

    def __init__(
        self,
        build: Writer,
        program: Program,
        values: Mapping[Node, Node],
        registers: Mapping[str, Node] = {},
    ) -> None:
        self.build, self.program, self.registers = build, program, registers
        self._values: dict[Node, tuple[Node, Extent]] = {}
        self._parent: Replica | None = None
        self.bind(values)

    def bind(self, values: Mapping[Node, Node]) -> None:
        """For as long as the arm or loop body that is being written lasts."""
        extent = self.build.extents[-1]
        self._values.update((node, (value, extent)) for node, value in values.items())

    def at(self, values: Mapping[Node, Node]) -> Replica:
        """One that knows all that this does, and also `values`, which this must not know."""
        child = Replica(self.build, self.program, values, self.registers)
        child._parent = self
        return child

    def known(self, node: Node) -> Node | None:
        if node.op is CONST:
            return node
        value, extent = self._values.get(node) or (None, None)
        if extent is not None and extent.is_open:
            return value
        return None if self._parent is None else self._parent.known(node)

    def __getitem__(self, node: Node) -> Node:
        if (value := self.known(node)) is not None:
            return value
        if node in self.program.guards or node in self.program.loops:
            run([self], [self.program.loops.get(node, node)])
        elif node.op is ops.REGISTER and node.attr in self.registers:
            return self.registers[node.attr]
        else:
            assert node.op is not PARAM, f"{node} has no value here"
            self.write(node)
        return self._values[node][0]

    def holds(self, guard: Iterable[Node]) -> Node:
        return self.build.all([self[term] for term in guard])

    def write(self, node: Node) -> None:
        """Whatever its guard. What was proved under one is dropped, and is found again later."""
        args = [self[arg] for arg in node.args]
        self.build.span = node.span or self.build.span
        self.bind({node: self.build.moved(node, args)})


def run(replicas: Sequence[Replica], body: Iterable[Statement]) -> None:
    """Each statement for every replica before the next, but each alone under a guard of its own."""
    guards = replicas[0].program.guards
    for guard, same in itertools.groupby(body, key=guards.__getitem__):
        statements = list(same)
        groups: dict[Node, list[Replica]] = {}
        for replica in replicas:
            groups.setdefault(replica.holds(guard), []).append(replica)
        for condition, group in groups.items():
            _run_under(condition, guard, group, statements)


def _run_under(
    condition: Node, guard: Sequence[Node], replicas: list[Replica], body: list[Statement]
) -> None:
    results = [(replica, node) for each in body for node in _results(each) for replica in replicas]

    def guarded() -> list[Node]:
        inner = [replica.at(dict.fromkeys(guard, TRUE)) for replica in replicas]
        for each in body:
            if isinstance(each, Repeat):
                _run_loop(inner, each)
                continue
            # With operands first, neighbouring accesses stand together, where LLVM can join them.
            for replica in inner:
                for arg in each.args:
                    replica[arg]
            for replica in inner:
                replica.write(each)
        child = dict(zip(replicas, inner, strict=True))
        return [child[replica][node] for replica, node in results]

    values = replicas[0].build.when(condition, guarded)
    for (replica, node), value in zip(results, values, strict=True):
        replica.bind({node: value})


def _results(statement: Statement) -> list[Node]:
    if isinstance(statement, Repeat):
        return [each.result for each in statement.carried]
    return [] if statement.type is None else [statement]


def _run_loop(replicas: list[Replica], loop: Repeat) -> None:
    by_count: dict[Node, list[Replica]] = {}
    for replica in replicas:
        by_count.setdefault(replica[loop.count], []).append(replica)
    for count, group in by_count.items():
        initial = [replica[each.initial] for replica in group for each in loop.carried]
        build = group[0].build
        build.span = loop.span
        final = iter(build.repeat(0, count, partial(_iteration, group, loop), initial))
        for replica in group:
            replica.bind({each.result: next(final) for each in loop.carried})


def _iteration(
    replicas: list[Replica], loop: Repeat, counter: Node, values: list[Node]
) -> list[Node]:
    current = iter(values)
    inner = [
        replica.at({loop.counter: counter} | {each.param: next(current) for each in loop.carried})
        for replica in replicas
    ]
    run(inner, loop.body)
    return [replica[each.following] for replica in inner for each in loop.carried]

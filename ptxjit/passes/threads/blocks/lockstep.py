"""Writes a block's `Program` for hardware threads that each stand for several of the user's.

Branches are only around single statements, so every hardware thread comes to every barrier. Where
replicas have guards or loop counts of their own there are two paths: one for when all take part,
whose accesses can be wide and in flight together, and one for the rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import partial, reduce

from ptxjit.analysis.tables import Table
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.ir.writer import TRUE, index
from ptxjit.passes.threads.blocks.agreement import Agreement
from ptxjit.passes.threads.blocks.cooperation import Cooperation
from ptxjit.passes.threads.blocks.dealing import Deal
from ptxjit.passes.threads.program import Carried, Guard, Repeat, Statement, effects
from ptxjit.passes.threads.replicas import Replica
from ptxjit.passes.threads.thread import Entry
from ptxjit.types import boolean

_HIDE_SUMS = ops.FLOORDIV, ops.MOD, ops.SHR, ops.AND, ops.REGISTER


def _is_uniform(values: Table) -> bool:
    return values.tobytes() == values[:1].tobytes() * len(values)  # Far sooner than NumPy's `all`.


class Threads(Replica):
    """One of the user's threads for each hand, by their `numbers`. A hand with -1 has none."""

    def __init__(self, owner: Lockstep, numbers: Table, registers: Mapping[str, Node]) -> None:
        super().__init__(owner.build, owner.program, owner.params, registers)
        self.owner, self.numbers = owner, numbers
        self.present = numbers[numbers >= 0]

    def __getitem__(self, node: Node) -> Node:
        if self.known(node) is None and (value := self.owner.shortcut(self, node)) is not None:
            self.bind({node: value})
        return super().__getitem__(node)


class Lockstep:
    """`hand` is the hardware thread's number in the deal. `registers` has those of the block."""

    def __init__(
        self,
        block: Cooperation,
        deal: Deal,
        entry: Entry,
        hand: Node,
        registers: Mapping[str, Node] = {},
    ) -> None:
        self.block, self.program, self.tables = block, block.program, block.tables
        self.deal, self.build, self.hand = deal, entry.build, hand
        self.params = {param: param for param in entry.params}
        extents = zip("xyz", entry.grid, strict=True)
        self.registers = {**registers, **{f"nctaid.{axis}": size for axis, size in extents}}
        self.replicas = [
            Threads(self, deal.threads(at), self.registers | deal.registers(self.build, hand, at))
            for at in range(deal.replicas)
        ]
        self.agreement = Agreement(block)
        self._first_to_test: dict[tuple[Node, bytes], Threads] = {}
        self.is_diverged = False  # Whether hands may differ in how often they come here.

    # `InRegisters` extends these.

    def is_special(self, statement: Node) -> bool:
        return statement.op is ops.BARRIER

    def needs_all_hands(self, loop: Repeat) -> bool:
        return any(each.op.waits for each in effects(loop.body))

    def run_special(self, statement: Node, guard: Guard) -> None:
        self.build.barrier()

    def shortcut(self, threads: Threads, node: Node) -> Node | None:
        """The value of `node`, unless it is to be computed from its operands."""
        if (table := self.tables[node]) is None:
            return self._shared_test(threads, node) if node.op is ops.COMPARE else None
        if not node.type.is_integral:
            return None
        values = table[threads.present]
        if _is_uniform(values):
            return const(node.type, int(values[0]))
        # As in `t % 32`, this shows later passes that adjacent replicas are adjacent in memory.
        first = self.replicas[0]
        if node.op in _HIDE_SUMS and node.type.is_integer and threads in self.replicas[1:]:
            steps = values - table[first.numbers]
            if _is_uniform(steps):
                return self.build.binary(ops.ADD, first[node], int(steps[0]))
        return None

    def _shared_test(self, threads: Threads, test: Node) -> Node | None:
        """Its value in an earlier replica, if the two are sure to agree."""
        if threads not in self.replicas or (groups := self.agreement.groups(test)) is None:
            return None
        first = self._first_to_test.setdefault((test, groups[threads.numbers].tobytes()), threads)
        return None if first is threads else first[test]

    def before_diverging(self, replicas: Sequence[Threads], body: Sequence[Statement]) -> None:
        """Called before the branches around `body`."""

    def state(self, loop: Repeat) -> list[Node]:
        """What `loop` carries round besides its variables."""
        return []

    def set_state(self, loop: Repeat, values: list[Node]) -> None:
        pass

    # The walk

    def run(self, body: Sequence[Statement], extra: Guard = ()) -> None:
        """`extra` joins every guard, and may differ between threads."""

        def kind(each: Statement) -> Guard | Statement:
            is_plain = isinstance(each, Node) and not self.is_special(each)
            return self.program.guards[each] if is_plain else each

        for key, same in itertools.groupby(body, kind):
            if isinstance(key, Repeat):
                self._run_loop(key, extra)
            elif isinstance(key, Node):
                self.build.span = key.span
                self.run_special(key, (*self.program.guards[key], *extra))
            else:
                self._run_plain([each for each in same if isinstance(each, Node)], (*key, *extra))

    def _taking_part(self, statement: Statement) -> list[Threads]:
        holds = self.tables.split(self.program.guards[statement])[0]
        return [each for each in self.replicas if holds[each.numbers].any()]

    def _run_plain(self, body: list[Node], guard: Guard) -> None:
        results = [each for each in body if each.type is not None]
        holds, alike = self.tables.split(guard)[0], dict[bytes, list[Threads]]()
        for replica in self.replicas:
            if holds[replica.numbers].any():
                alike.setdefault(holds[replica.numbers].tobytes(), []).append(replica)
            else:
                replica.bind({each: const(each.type, 0) for each in results})

        def together(replicas: list[Threads]) -> list[Node]:
            for each in body:
                # With operands first, neighbouring accesses stand together, for LLVM to join.
                for replica, arg in itertools.product(replicas, each.args):
                    replica[arg]
                for replica in replicas:
                    replica.write(each)
            return [replica[each] for replica in replicas for each in results]

        def one_by_one(tests: dict[Threads, Node]) -> list[Node]:
            parts = (self.build.when(tests[each], partial(together, [each])) for each in tests)
            return list(itertools.chain(*parts))

        for replicas in alike.values():
            self.before_diverging(replicas, body)
            tests = {replica: replica.holds(guard) for replica in replicas}
            for_all = self.build.all(list(dict.fromkeys(tests.values())))
            if len(set(tests.values())) > 1:
                paths = partial(together, replicas), partial(one_by_one, tests)
                values = self.build.either(for_all, *paths)
            else:
                values = self.build.when(for_all, partial(together, replicas))
            places = itertools.product(replicas, results)
            for (replica, each), value in zip(places, values, strict=True):
                replica.bind({each: value})

    def _run_loop(self, loop: Repeat, extra: Guard) -> None:
        build, guard, replicas = self.build, self.program.guards[loop], self._taking_part(loop)
        for replica in self.replicas:
            replica.bind({each.result: const(each.result.type, 0) for each in loop.carried})
        if not replicas:
            return
        self.before_diverging(replicas, [loop])
        for replica in replicas:
            replica.bind({each.result: replica[each.initial] for each in loop.carried})
        if self.needs_all_hands(loop) and not (self.is_diverged or self.block.varies(loop.count)):
            is_entered = replicas[0].holds(term for term in guard if not self.block.varies(term))
            count = build.select(is_entered, replicas[0][loop.count], 0)
            self._repeat(loop, index(0), count, extra)
            return
        was_diverged, self.is_diverged = self.is_diverged, True
        cases = list(dict.fromkeys((r.holds((*guard, *extra)), r[loop.count]) for r in replicas))
        if len(cases) == 1:
            self._repeat_when(loop, *cases[0])
        else:
            counts = [build.select(test, count, 0) for test, count in cases]
            fewest, most = (reduce(partial(build.binary, op), counts) for op in (ops.MIN, ops.MAX))
            goes_on = Node(ops.COMPARE, boolean, [loop.counter, loop.count], "<")
            self._repeat(loop, index(0), fewest, (), known=guard)
            self._repeat(loop, fewest, most, (*extra, goes_on), is_rest=True)
        self.is_diverged = was_diverged

    def _repeat_when(self, loop: Repeat, test: Node, count: Node) -> None:
        """A branch leaves a constant count for later passes to see."""

        def repeat() -> list[Node]:
            self._repeat(loop, index(0), count, (), known=self.program.guards[loop])
            return self._results(loop)

        self._set_results(loop, self.build.when(test, repeat, self._results(loop)))

    def _variables(self, loop: Repeat) -> list[tuple[Threads, Carried]]:
        return list(itertools.product(self._taking_part(loop), loop.carried))

    def _results(self, loop: Repeat) -> list[Node]:
        """The values so far of all that `loop` carries round."""
        return [replica[each.result] for replica, each in self._variables(loop)] + self.state(loop)

    def _set_results(self, loop: Repeat, values: list[Node]) -> None:
        places = self._variables(loop)
        for (replica, each), value in zip(places, values, strict=False):
            replica.bind({each.result: value})
        self.set_state(loop, values[len(places) :])

    def _repeat(
        self,
        loop: Repeat,
        start: Node,
        stop: Node,
        extra: Guard,
        known: Guard = (),
        is_rest: bool = False,
    ) -> None:
        """`known` holds in every iteration. With `is_rest`, replicas may be done before it is."""
        build, replicas, places = self.build, self._taking_part(loop), self._variables(loop)
        # Binding a term forgets its value, which only arithmetic can give again after the loop.
        known = tuple(term for term in known if term.args and term.op.pure)

        def iteration(counter: Node, values: list[Node]) -> list[Node]:
            with build.apart():
                for replica in replicas:
                    replica.bind({loop.counter: counter} | dict.fromkeys(known, TRUE))
                for (replica, each), value in zip(places, values, strict=False):
                    replica.bind({each.param: value})
                self.set_state(loop, values[len(places) :])
                self.run(loop.body, extra)
                following = [
                    build.select(
                        r.holds(extra if is_rest else ()), r[each.following], r[each.param]
                    )
                    for r, each in places
                ]
                return following + self.state(loop)

        initial, build.span = self._results(loop), loop.span
        self._set_results(loop, build.repeat(start, stop, iteration, initial, rolled=is_rest))

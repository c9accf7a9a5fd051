"""Decides, for each forward value that the way back needs, whether to recompute it or to save it.

Outside loops, values simply stay in registers. An iteration recomputes what follows from its index
and from memory that does not change, inner loops included. The rest goes on a stack: the loop's
other variables, what came from other threads, and loads of what the kernel itself writes.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, Op
from ptxjit.passes.gradients.activity import differentiable_operands
from ptxjit.passes.gradients.convergence import BARRIERS
from ptxjit.passes.gradients.flattening import ACCESSES
from ptxjit.passes.gradients.form import (
    Carried,
    Repeat,
    Statement,
    Step,
    computed_from,
    nodes_in,
    root_of,
)
from ptxjit.passes.gradients.memory import is_declared
from ptxjit.passes.gradients.refills import find_refills
from ptxjit.passes.gradients.shadows import is_addition
from ptxjit.passes.gradients.slices import Slice
from ptxjit.passes.gradients.statements import Statements
from ptxjit.types import int64


@dataclass
class LoopPlan:
    """How to go back over one loop."""

    sums: list[Carried]  # Only ever added to, so their gradients are the same in every iteration.
    recurrences: list[Carried]  # The other variables that have gradients.
    count: Node | None = None  # Of iterations, if they must be taken in reverse order.
    counters: list[Carried] = field(default_factory=list)
    saved: list[Node] = field(default_factory=list)
    recomputed: set[Step | Carried] = field(default_factory=set)
    refills: bool = False  # Some shared arrays, which are then among the `recomputed`.


class Plan:
    """`replay` is what runs forward first, and `loops` has those that are gone back over."""

    def __init__(self, statements: Statements) -> None:
        self._statements, self._active = statements, statements.active
        self._memory = statements.shadows.memory
        kernel = self._kernel = self._memory.kernel
        self.counts = {loop: self._count_of(loop) for loop in kernel.around}
        kernel.survey()
        self._needs = {node: statements.needed_by(node) for node in statements.reversed}
        checks = [kernel.places[n].step for n in nodes_in(kernel.body) if n.op is ops.CHECK]
        self._refills = find_refills(self._memory)
        self._replayed: set[Node] = set()  # Roots.
        while True:
            self.loops: dict[Repeat, LoopPlan] = {}
            self._to_refill: dict[Node, None] = {}
            self.replay = Slice(kernel, self._memory)
            self.replay.add(self._wanted_in(kernel.body), checks)
            for loop, plan in self.loops.items():
                self.replay.add(plan.saved, [loop] if plan.saved else [])
            written = {r for node in self.replay.effects for r in self._memory.roots_reached(node)}
            if written <= self._replayed:
                break
            self._replayed |= written

    def roots_read(self) -> list[Node]:
        steps = [step for plan in self.loops.values() for step in plan.recomputed]
        nodes = [*self.replay.values, *(step.node for step in steps if isinstance(step, Statement))]
        return [root_of(node.args[0]) for node in nodes if node.op is ops.LOAD]

    def _count_of(self, loop: Repeat) -> Node:
        formulas, counter = self._kernel.formulas, loop.counter
        step = self._kernel.step_of(counter.param) if counter else None
        if counter is None or step is None or step.type is not int64:
            return loop.count_iterations(formulas).result
        [stop] = (each for each in loop.test.args if each is not counter.param)
        span = formulas.binary(ops.SUB, formulas.binary(ops.SUB, stop, counter.initial), 1)
        count = formulas.add(formulas.binary(ops.FLOORDIV, span, step), 1)
        return formulas.select(formulas.compare(counter.initial, "<", stop), count, 0)

    def _wanted_in(self, body: list[Step]) -> list[Node]:
        """The values, of this body or from before it, that going back over it needs."""
        wanted: list[Node] = []
        for step in body:
            if isinstance(step, Statement):
                wanted += [*self._needs[step.node], *step.guard] if step.node in self._needs else []
            elif self._with_gradients(step) or not self._needs.keys().isdisjoint(nodes_in([step])):
                wanted += [*self._plan_loop(step), *step.guard]
        return wanted

    def _with_gradients(self, loop: Repeat) -> list[Carried]:
        return [each for each in loop.carried if {each.param, each.result} & self._active]

    def _plan_loop(self, loop: Repeat) -> list[Node]:
        """Returns the values from outside it that are needed."""
        variables = self._with_gradients(loop)
        sums = [each for each in variables if self._is_sum(loop, each)]
        plan = self.loops[loop] = LoopPlan(sums, [each for each in variables if each not in sums])
        outside = self._provide(loop, plan, self._wanted_in(loop.body))
        outside += self._refill(loop, plan)
        if self._can_run_forward(loop, plan):
            return outside + self._provide(loop, plan, [loop.test])
        plan.count = self.counts[loop]
        return [*outside, plan.count]

    def _refill(self, loop: Repeat, plan: LoopPlan) -> list[Node]:
        """Runs the stores again, and with them the barriers, for the arrays that are loaded."""
        outside = []
        while roots := [root for root in self._to_refill if self._refills[root] is loop]:
            plan.refills = True
            nodes = [node for node in self._memory.accesses[roots[0]] if node.op.writes]
            nodes += [node for node in nodes_in(loop.body) if node.op in BARRIERS]
            for node in nodes:
                if (step := self._kernel.places[node].step) not in plan.recomputed:
                    plan.recomputed.add(step)
                    outside += self._provide(loop, plan, [*node.args, *step.guard])
            del self._to_refill[roots[0]]
        return outside

    def _provide(self, loop: Repeat, plan: LoopPlan, wanted: list[Node]) -> list[Node]:
        kernel = self._kernel
        work, seen, outside = kernel.leaves(wanted), set[Node](), []
        while work:
            if (leaf := work.pop()) in seen:
                continue
            seen.add(leaf)
            if loop not in kernel.loops_around(leaf):
                outside.append(leaf)
                continue
            step = kernel.places[leaf].step
            if step is loop and (increment := kernel.step_of(leaf)) is not None:
                if (counter := kernel.variables[leaf]) not in plan.counters:
                    plan.counters.append(counter)
                work += kernel.leaves([counter.initial, increment])
            elif isinstance(step, Statement) and self._can_recompute(leaf, loop):
                plan.recomputed.add(step)
                work += kernel.leaves([*computed_from(leaf), *step.guard])
            elif (
                isinstance(step, Repeat)
                and step is not loop
                and (inner := self._rerun(leaf, step, loop))
            ):
                plan.recomputed |= inner.kept
                work += inner.inputs
            elif leaf not in plan.saved:
                plan.saved.append(leaf)
        return outside

    def _rerun(self, result: Node, loop: Repeat, outer: Repeat) -> Slice | None:
        inner = Slice(self._kernel, within=loop)
        inner.add([result])
        return inner if all(self._can_recompute(each, outer) for each in inner.values) else None

    def _can_recompute(self, node: Node, loop: Repeat) -> bool:
        """While going back over an iteration of `loop`."""
        if node.op is not ops.LOAD:
            return node.op.pure
        memory, root = self._memory, root_of(node.args[0])
        if self._refills.get(root) in (loop, *self._kernel.around[loop]):
            self._to_refill[root] = None
            return True
        if is_declared(root) or memory.is_unknown(root) or node in self._kernel.polls:
            return False
        if memory.writes_seen_by(node):
            return False
        return not any(memory.may_overlap(root, other) for other in self._replayed)

    def _can_run_forward(self, loop: Repeat, plan: LoopPlan) -> bool:
        """Whether the order of iterations is free. The optimiser knows rising loops best."""
        inner = [each for other, each in self.loops.items() if loop in self._kernel.around[other]]
        if loop.counter is None or plan.recurrences or any(each.saved for each in (plan, *inner)):
            return False
        nodes = [node for node in nodes_in(loop.body) if node in self._needs]
        if plan.refills or any(node.op in BARRIERS for node in nodes):
            return False
        accesses = [node for node in nodes if node.op in ACCESSES]
        return all(
            (is_addition(write) and is_addition(other))
            or self._memory.keeps_to_iteration(loop, write, other)
            for write in accesses
            if write.op.writes
            for other in accesses
        )

    def _is_sum(self, loop: Repeat, variable: Carried) -> bool:
        totals = {variable.param}  # Each is the variable plus terms that do not depend on it.
        others = [each.following for each in loop.carried if each is not variable]
        if not self._only_adds(loop.body, totals):
            return False
        return variable.following in totals and totals.isdisjoint(others)

    def _only_adds(self, body: list[Step], totals: set[Node]) -> bool:
        for step in body:
            if isinstance(step, Repeat):
                inner = [each for each in step.carried if each.initial in totals]
                totals.update(node for each in inner for node in (each.param, each.result))
                if not self._only_adds(step.body, totals):
                    return False
                if any((each.following in totals) != (each in inner) for each in step.carried):
                    return False
            elif not totals.isdisjoint(differentiable_operands(step.node)):
                if tuple(arg in totals for arg in step.node.args) in _ADDING.get(step.node.op, ()):
                    totals.add(step.node)
                elif step.node in self._needs:
                    return False
        return True


# Which operands may be a running total, for the result to be one too.
_ADDING: dict[Op, list[tuple[bool, ...]]] = {
    ops.ADD: [(True, False), (False, True)],
    ops.SUB: [(True, False)],
    ops.CAST: [(True,)],
    ops.FMA: [(False, False, True)],
    ops.SELECT: [(False, True, True)],
}

"""Writes one thread's work in a backward kernel: a replay, and then every step in reverse order."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const, is_float
from ptxjit.ir.writer import index
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.form import Guard, Repeat, Statement, Step, steps_in
from ptxjit.passes.gradients.saving import LoopPlan, Plan
from ptxjit.passes.gradients.slopes import working_type
from ptxjit.passes.gradients.stack import Stack
from ptxjit.passes.gradients.statements import Accesses, Gradient, Statements


class Reversal:
    def __init__(
        self, out: Emitter, statements: Statements, plan: Plan, stack: Stack, accesses: Accesses
    ) -> None:
        self._out, self._statements, self._plan = out, statements, plan
        self._stack, self._accesses = stack, accesses

    def write(self) -> None:
        out, stack = self._out, self._stack
        out.run(out.kernel.body, self._plan.replay.kept, stack.state, partial(stack.push, out))
        self._reverse(out.kernel.body)
        out.under(())

    def write_iteration(self, loops: Sequence[Repeat]) -> None:
        """As far back as one iteration of the only nest, whose counters have been set."""
        out, body = self._out, self._out.kernel.body
        out.run(body, self._plan.replay.kept)
        self._reverse(body[body.index(loops[0]) + 1 :])
        guard: Guard = ()
        for loop, inner in zip(loops, [*loops[1:], None], strict=True):
            plan, guard = self._plan.loops[loop], (*guard, *loop.guard)
            steps = {step: replace(step, guard=(*guard, *step.guard)) for step in loop.body}
            out.run([new for old, new in steps.items() if old in plan.recomputed], steps.values())
            out.under(guard)
            for each in plan.sums:
                if (gradient := self._take(each.result)) is not None:
                    self._add(each.following, gradient)
            self._reverse(list(steps.values())[loop.body.index(inner) + 1 if inner else 0 :])
        out.under(())

    def _reverse(self, body: list[Step]) -> None:
        out = self._out
        for step in reversed(body):
            if isinstance(step, Repeat):
                if step in self._plan.loops:
                    out.under(step.guard)
                    self._reverse_loop(step, self._plan.loops[step])
            elif step.node in self._statements.reversed:
                out.under(step.guard)
                gradient = self._take(step.node)
                for pair in self._statements.reverse(out, self._accesses, step.node, gradient):
                    self._add(*pair)

    def _take(self, leaf: Node) -> Gradient | None:
        """The whole gradient of `leaf`, once all its uses have been gone back over."""
        value, is_used = (self._out.values.pop((part, leaf), None) for part in Gradient._fields)
        return None if value is None or is_used is None else Gradient(value, is_used)

    def _take_value(self, leaf: Node) -> Node:
        gradient = self._take(leaf)
        return gradient.value if gradient else const(working_type(leaf.type), 0)

    def _add(self, leaf: Node, gradient: Gradient) -> None:
        out = self._out
        if leaf not in self._statements.active:
            return
        for part, op, share in zip(Gradient._fields, (ops.ADD, ops.OR), gradient, strict=True):
            earlier = out.values.get((part, leaf))
            if earlier is not None and not (op is ops.OR and earlier is share):
                share = out.binary(op, earlier, share)
            out.assign((part, leaf), share)

    def _reverse_loop(self, loop: Repeat, plan: LoopPlan) -> None:
        out, stack = self._out, self._stack
        out.span = loop.span
        after = {each: self._take_value(each.result) for each in (*plan.sums, *plan.recurrences)}
        inputs = self._inputs_of(loop)
        initial: dict[Hashable, Node] = {key: out.values[key] for key in stack.state}
        initial.update((("input", leaf), const(working_type(leaf.type), 0)) for leaf in inputs)
        initial.update((each, after[each]) for each in plan.recurrences)
        count = plan.count and out.value(plan.count)
        if count is None:
            initial.update((each.param, out.value(each.initial)) for each in plan.counters)
        else:
            initial[loop] = index(0)

        def test() -> Node:
            return out.compare(out.values[loop], "<", count) if count else out.value(loop.test)

        def iteration() -> dict[Hashable, Node]:
            following: dict[Hashable, Node] = {}
            if count is None:
                following.update((each.param, out.following(loop, each)) for each in plan.counters)
            else:
                following[loop] = out.binary(ops.ADD, out.values[loop], 1, ops.EXACT)
                self._count_down(plan, out.binary(ops.SUB, count, following[loop]))
            for leaf in inputs:
                self._take(leaf)  # What it has from after the loop is added there.
            if loop in stack.records:
                stack.pop(out, loop)
            if plan.refills:
                out.barrier()  # Others may still be loading what the last refill stored.
            out.run(loop.body, plan.recomputed)
            out.under(())
            for each, value in after.items():
                self._add(each.following, Gradient.of(out, out.values.get(each, value)))
            self._reverse(loop.body)
            out.under(())
            following.update((each, self._take_value(each.param)) for each in plan.recurrences)
            for leaf in inputs:
                key = "input", leaf
                following[key] = out.binary(ops.ADD, out.values[key], self._take_value(leaf))
            return following

        final = out.loop(initial, test, iteration)
        for key in stack.state:
            out.assign(key, final[key])
        for leaf in inputs:
            self._add(leaf, Gradient.of(out, final["input", leaf]))
        for each, value in after.items():
            self._add(each.initial, Gradient.of(out, final.get(each, value)))

    def _count_down(self, plan: LoopPlan, number: Node) -> None:
        """Gives each counter its value in the iteration of this number."""
        out = self._out
        for each in plan.counters:
            step = out.kernel.step_of(each.param)
            assert step is not None
            distance = out.binary(ops.MUL, out.cast(number, step.type), out.value(step))
            out.assign(each.param, out.binary(ops.ADD, out.value(each.initial), distance))

    def _inputs_of(self, loop: Repeat) -> list[Node]:
        """The values from before the loop that get a gradient within it."""
        used: list[Node] = []
        for step in steps_in([loop]):
            if isinstance(step, Statement):
                used += step.node.args
            else:
                used += [each.following for each in step.carried]
                used += [each.initial for each in step.carried] if step is not loop else []
        active = (leaf for leaf in dict.fromkeys(used) if leaf in self._statements.active)
        around = self._out.kernel.loops_around
        return [leaf for leaf in active if is_float(leaf) and loop not in around(leaf)]

"""Spares a running maximum from being saved in every iteration.

    for k in range(n):                  for k in range(n):
        if x[k] > best:                     if x[k] > best:
            best = x[k]                         best, winner = x[k], k
                                            picked += x[k] if k == last winner else 0

The gradient of the final `best` then goes through `picked`, which is a plain sum. Its terms use a
result of their own loop, but only the way back ever looks at them.
"""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.nodes import PARAM, Node, Op, const, is_float
from ptxjit.ir.writer import TRUE, index
from ptxjit.passes.gradients.form import (
    Carried,
    Kernel,
    Repeat,
    Statement,
    Step,
    steps_in,
)
from ptxjit.passes.gradients.slopes import working_type


def shorten_extremes(kernel: Kernel) -> None:
    _shorten(kernel, kernel.body)
    kernel.survey()


def _shorten(kernel: Kernel, body: list[Step]) -> None:
    for loop in [step for step in body if isinstance(step, Repeat)]:
        _shorten(kernel, loop.body)
        for best in [each for each in loop.carried if is_float(each.param)]:
            rewrite = _Rewrite(kernel, body, loop, best)
            if best.following.op is ops.COMPOSITE and best.following.attr == "best_so_far":
                rewrite.share_among_ties()
            elif rewrite.keeps(best.following) not in (None, TRUE) and rewrite.is_only_compared():
                rewrite.give_to_last_winner()


class _Rewrite:
    def __init__(self, kernel: Kernel, body: list[Step], loop: Repeat, best: Carried) -> None:
        self._formulas, self._body, self._loop, self._best = kernel.formulas, body, loop, best
        self._own = {step.node for step in loop.body if isinstance(step, Statement)}
        self._type = working_type(best.param.type)
        self._keeps: dict[Node, Node | None] = {best.param: TRUE}
        self._after: list[Step] = []

    def keeps(self, value: Node) -> Node | None:
        """When the selects that make `value` choose the variable itself. None if they never do."""
        if value not in self._keeps and value.op is ops.SELECT and value in self._own:
            arms = [self.keeps(arm) for arm in value.args[1:]]
            kept = (arm or self._formulas.invert(TRUE) for arm in arms)
            self._keeps[value] = self._formulas.select(value.args[0], *kept) if any(arms) else None
        return self._keeps.get(value)

    def is_only_compared(self) -> bool:
        """Whether no float but those selects is made of the variable, as a sum's next value is."""
        choices = {value for value, keeps in self._keeps.items() if keeps is not None}
        used: list[Node] = []
        for step in steps_in([self._loop]):
            if isinstance(step, Repeat):
                others = (each for each in step.carried if each is not self._best)
                used += [value for each in others for value in (each.initial, each.following)]
            elif step.node not in choices:
                used += step.node.args
        return choices.isdisjoint(used)

    def _challenger(self, value: Node) -> Node:
        """`value`, given that it is not the variable itself. That often settles the choices."""
        if self.keeps(value) is None:
            return value
        arms = [self._challenger(arm) for arm in value.args[1:] if self.keeps(arm) is not TRUE]
        return arms[0] if len(arms) == 1 else self._within(ops.SELECT, value.args[0], *arms)

    def give_to_last_winner(self) -> None:
        formulas, loop, best = self._formulas, self._loop, self._best
        count, winner = loop.count_iterations(formulas), loop.carry(index(-1))
        keeps = self.keeps(best.following)
        assert keeps is not None
        winner.following = formulas.select(keeps, winner.param, count.param)
        has_won = formulas.compare(count.param, "==", winner.result)
        term = self._within(
            ops.SELECT, has_won, self._challenger(best.following), const(best.param.type, 0)
        )
        is_unbeaten = formulas.compare(winner.result, "<", 0)
        self._finish(term, self._statement(self._after, ops.CAST, is_unbeaten))

    def share_among_ties(self) -> None:
        """As `slopes._best_so_far` does, by the count that the reduction keeps."""
        formulas, best = self._formulas, self._best
        _, before, item, earlier, own = best.following.args
        total = formulas.binary(ops.ADD, earlier, own)
        ties = next((each for each in self._loop.carried if each.following is total), None)
        if before is not best.param or ties is None:
            return
        final = Node(PARAM, best.result.type)

        def share(steps: list[Step], value: Node, count: Node) -> Node:
            count = formulas.select(formulas.compare(value, "==", final), count, 0)
            parts = (self._statement(steps, ops.CAST, each) for each in (count, ties.result))
            return self._statement(steps, ops.DIV, *parts)

        slope = share(self._loop.body, item, index(1))
        term = self._within(ops.WITH_SLOPES, const(item.type, 0), item, slope)
        self._finish(term, share(self._after, best.initial, ties.initial), final)

    def _finish(self, term: Node, initial_slope: Node, final: Node | None = None) -> None:
        loop, best = self._loop, self._best
        picked = loop.carry(const(term.type, 0))
        picked.following = self._within(ops.ADD, picked.param, term)
        marked, best.result = best.result, final or Node(PARAM, best.result.type)
        slopes = picked.result, const(term.type, 1), best.initial, initial_slope
        marked.op, marked.args = ops.WITH_SLOPES, [best.result, *slopes]
        at = self._body.index(loop) + 1
        self._body[at:at] = *self._after, Statement(marked, loop.guard)

    def _within(self, op: Op, *args: Node) -> Node:
        node = Node(op, self._best.param.type, args, span=self._loop.span)
        self._loop.body.append(Statement(node, ()))
        return node

    def _statement(self, steps: list[Step], op: Op, *args: Node) -> Node:
        """One that makes a slope, in the loop or after it."""
        node = Node(op, self._type, args, span=self._loop.span)
        steps.append(Statement(node, self._loop.guard if steps is self._after else ()))
        return node

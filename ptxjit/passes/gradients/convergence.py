"""Makes whole warps and blocks reach each barrier and warp operation.

    if i >= n: return           x = a[i]     under (i < n)
    x = a[i]                    syncthreads()
    syncthreads()

A thread that has returned holds nobody up. But in a backward kernel it has not ended: it has yet to
go back over its own work, after the others have passed their gradients to it. So it keeps in step,
and only waits. A loop that it has left runs on, by a vote, until all have left.
"""

from __future__ import annotations

from itertools import pairwise

from ptxjit.errors import GradientError
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, Scope, const
from ptxjit.ir.writer import TRUE
from ptxjit.passes.gradients.form import (
    Carried,
    Guard,
    Kernel,
    Repeat,
    Statement,
    Step,
    nodes_in,
    operands_first,
    root_of,
)
from ptxjit.passes.gradients.preparation import FLOAT_SHUFFLE
from ptxjit.types import int32, uint32

ALL_LANES = const(uint32, 0xFFFFFFFF)
BARRIERS = ops.BARRIER, ops.COUNTING_BARRIER, ops.GRID_SYNC, ops.SYNC_WARP
_MASKED = ops.SYNC_WARP, ops.BALLOT, ops.MATCH, ops.SHUFFLE, FLOAT_SHUFFLE
COLLECTIVES = *BARRIERS, *_MASKED
_OUT_OF_STEP = (
    "lanes met at this call in different iterations of a loop, and a gradient cannot follow that; "
    "name in the mask only those that make it in the same iteration"
)


class Agreement:
    """`agreement(value)` is the widest group of threads in which all that compute it agree."""

    def __init__(self, kernel: Kernel, unchanging: set[Node], rows_fill_warps: bool) -> None:
        self._kernel, self._unchanging = kernel, unchanging
        self._rows_fill_warps = rows_fill_warps
        self._scopes: dict[Node, Scope] = {}
        self._variables: dict[Node, Scope] = {}
        self.update()

    def update(self) -> None:
        """Call it after any change to the kernel."""
        self._kernel.survey()
        variables = self._variables = dict.fromkeys(self._kernel.variables, Scope.DEVICE)
        before = None
        while before != variables:
            before, self._scopes = dict(variables), {}
            for leaf, place in self._kernel.places.items():
                if isinstance(loop := place.step, Repeat):
                    each = self._kernel.variables[leaf]
                    ending = (loop.test, *loop.guard) if leaf is each.result else ()
                    variables[leaf] = self(each.initial, each.following, *ending)
                else:
                    self(leaf)  # In order, which keeps the recursion shallow.

    def __call__(self, *nodes: Node) -> Scope:
        for node in nodes:
            for formula in operands_first(node, self._is_pending):
                self._scopes[formula] = self._derive(formula)
            if node not in self._scopes:
                self._scopes[node] = self._derive(node)
        return min((self._scopes[node] for node in nodes), default=Scope.DEVICE)

    def _is_pending(self, node: Node) -> bool:
        return node not in self._scopes and self._kernel.is_formula(node)

    def reaches(self, node: Node) -> Scope:
        """The widest group of threads that all run a statement if any does."""
        step, loops, _ = self._kernel.places[node]
        return self(*step.guard, *(each for loop in loops for each in (loop.test, *loop.guard)))

    def _derive(self, node: Node) -> Scope:
        if node in self._variables:
            return self._variables[node]
        if node.op is ops.REGISTER:
            if node.attr.startswith(("ntid", "nctaid", "dynamic_smem")):
                return Scope.DEVICE
            if node.attr in ("tid.y", "tid.z") and self._rows_fill_warps:
                return Scope.WARP
            return Scope.BLOCK if node.attr.startswith("ctaid") else Scope.THREAD
        if self._numbers_a_warp(node):
            return Scope.WARP
        if node not in self._kernel.places:
            return Scope.THREAD if node.op is ops.LOCAL else self(*node.args)
        guard = self(*self._kernel.places[node].step.guard)
        if node.op is ops.COUNTING_BARRIER:
            return min(guard, Scope.BLOCK)
        if node.op is ops.BALLOT:
            return min(guard, self(node.args[0]), Scope.WARP)
        is_steady = node.op is ops.LOAD and root_of(node.args[0]) in self._unchanging
        if is_steady or (node.op.pure and not node.op.opaque):
            return min(guard, self(*node.args))
        return Scope.THREAD

    def _numbers_a_warp(self, node: Node) -> bool:
        if node.op is not ops.FLOORDIV or node.args[1].op is not CONST:
            return False
        top = node.args[0].args[0] if node.args[0].op is ops.CAST else node.args[0]
        is_column = top.op is ops.REGISTER and top.attr == "tid.x" and self._rows_fill_warps
        return is_column and node.args[1].attr % ops.WARP_SIZE == 0


def converge(kernel: Kernel, agreement: Agreement) -> None:
    _converge(kernel, agreement, kernel.body, ())
    agreement.update()


def _converge(
    kernel: Kernel, agreement: Agreement, body: list[Step], loops: tuple[Repeat, ...]
) -> None:
    for step in list(body):
        nodes = nodes_in([step])
        scope = max((n.op.scope for n in nodes if n.op in COLLECTIVES), default=Scope.THREAD)
        if scope is Scope.THREAD:
            continue
        own = tuple(each for each in step.guard if agreement(each) < scope)
        step.guard = tuple(each for each in step.guard if each not in own)
        if isinstance(step, Statement):
            if step.node.op in _MASKED and _may_come_back(kernel, own, loops):
                _check_lanes_keep_in_step(kernel, body, step, own, loops)
            _include_everyone(kernel, body, step, own)
            continue
        if own:
            for inner in step.body:
                inner.guard = (*own, *inner.guard)
            if step.counter and kernel.leaves([step.counter.initial, step.test]) != [
                step.counter.param
            ]:
                step.most = None  # It may have rested on the guard.
            agreement.update()
        # Any other loop might never end, in threads that were not meant to enter it.
        if agreement(step.test) < scope or (own and step.counter is None):
            _repeat_until_all_leave(kernel, step, own, scope)
            agreement.update()
        _converge(kernel, agreement, step.body, (*loops, step))


def _may_come_back(kernel: Kernel, own: Guard, loops: tuple[Repeat, ...]) -> bool:
    """Whether a lane may miss a statement in one iteration, and reach it in a later one."""
    return bool(loops) and any(
        each is not loops[0].own_test and kernel.changes_in(loops[0], each) for each in own
    )


def _check_lanes_keep_in_step(
    kernel: Kernel, body: list[Step], step: Statement, own: Guard, loops: tuple[Repeat, ...]
) -> None:
    """A lane that is named but absent is taken to have returned. If not, it was waited for."""
    formulas, span = kernel.formulas, step.node.span
    missed: list[Carried] = []
    for loop in loops:
        missed.append(loop.carry(missed[-1].param if missed else const(uint32, 0)))
    for outer, inner in pairwise(missed):
        outer.following = formulas.binary(ops.OR, outer.param, inner.result)
    present = Node(ops.BALLOT, uint32, [ALL_LANES, formulas.all(own)], span=span)
    named = formulas.select(formulas.all((*step.guard, *own)), step.node.args[0], 0)
    absent = formulas.binary(ops.AND, named, formulas.invert(present))
    missed[-1].following = formulas.binary(ops.OR, missed[-1].param, absent)
    back = formulas.binary(ops.AND, present, missed[-1].param)
    failure = ops.Failure(RuntimeError, (_OUT_OF_STEP,), ops.Level.ALWAYS, span)
    check = Node(ops.CHECK, None, [formulas.compare(back, "==", 0)], failure, span)
    at = body.index(step)
    body[at:at] = Statement(present, step.guard), Statement(check, step.guard)


def _include_everyone(kernel: Kernel, body: list[Step], step: Statement, own: Guard) -> None:
    """Threads for which `own` fails take part with no effect."""
    node, formulas = step.node, kernel.formulas
    is_present = formulas.all(own)
    if node.op is ops.COUNTING_BARRIER:
        node.args = [formulas.binary(ops.AND, node.args[0], is_present)]
    if node.op not in _MASKED:
        return
    mask, *operands = node.args
    node.args = [ALL_LANES, *operands]
    if node.op in (ops.BALLOT, ops.MATCH) and (own or mask is not ALL_LANES):
        everyone = node.with_args(node.args)
        present = Node(ops.BALLOT, uint32, [ALL_LANES, is_present], span=node.span)
        at = body.index(step)
        body[at:at] = Statement(everyone, step.guard), Statement(present, step.guard)
        node.op, node.args = ops.AND, [everyone, formulas.binary(ops.AND, present, mask)]


def _repeat_until_all_leave(kernel: Kernel, loop: Repeat, own: Guard, scope: Scope) -> None:
    if scope > Scope.BLOCK:
        raise GradientError(
            "this loop has a grid barrier, and its length may differ from thread to thread",
            at=loop.span,
            hint="let arguments alone decide its length, or make each step a launch",
        )
    formulas, test = kernel.formulas, loop.test
    is_running = formulas.all((*own, test))
    for inner in loop.body:
        inner.guard = (*own, test, *inner.guard[len(own) :])
    for each in loop.carried:
        kept = Node(ops.SELECT, each.param.type, [is_running, each.following, each.param])
        kept.span, each.following = loop.span, kept
        loop.body.append(Statement(kept, ()))
    if scope is Scope.BLOCK:
        vote = Node(ops.COUNTING_BARRIER, int32, [is_running], span=loop.span)
    else:
        vote = Node(ops.BALLOT, uint32, [ALL_LANES, is_running], span=loop.span)
    loop.body.insert(0, Statement(vote, ()))
    anyone = loop.carry(TRUE)
    loop.test, anyone.following = anyone.param, formulas.compare(vote, "!=", 0)
    loop.own_test = test
    loop.counter, loop.most = None, loop.most and loop.most + 1

"""Goes back over one statement: from its gradient to those of its operands."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, PARAM, Block, Node, Scope, const, is_float
from ptxjit.passes.gradients.activity import find_doubtful_stores
from ptxjit.passes.gradients.convergence import BARRIERS, Agreement
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.flattening import ACCESSES
from ptxjit.passes.gradients.form import nodes_in, root_of
from ptxjit.passes.gradients.preparation import FLOAT_SHUFFLE
from ptxjit.passes.gradients.shadows import Shadows, is_extreme, is_overwrite
from ptxjit.passes.gradients.shuffles import Warp
from ptxjit.passes.gradients.slopes import (
    Slope,
    Term,
    chooses,
    may_overflow,
    rule_for,
    working_type,
)
from ptxjit.types import Number

_COPIED_BITS = "floats were copied as integers here, and a gradient cannot pass through their bits"


class Gradient(NamedTuple):
    """`value` is zero unless something uses the result, and then no slope may make it a NaN."""

    value: Node
    is_used: Node

    @classmethod
    def of(cls, out: Emitter, value: Node) -> Gradient:
        """One that has come through memory or another lane, where zero stands for unused."""
        value = out.cast(value, working_type(value.type))
        return cls(value, out.compare(value, "!=", 0))


class Accesses(Protocol):
    """What going back over a load and over a write does; see `Shadows`."""

    def give(self, out: Emitter, load: Node, gradient: Node) -> None: ...
    def take(self, out: Emitter, write: Node) -> Node: ...


class Statements:
    def __init__(self, shadows: Shadows, agreement: Agreement, active: set[Node]) -> None:
        self.shadows, self._agreement, self.active = shadows, agreement, active
        self._doubtful = find_doubtful_stores(shadows.memory, active)
        nodes = nodes_in(shadows.memory.kernel.body)
        writes = [node for node in nodes if self._writes_shadowed(node)]
        self.reversed = {*writes, *(node for node in nodes if node in active and is_float(node))}
        if any(root_of(node.args[0]).op is not ops.LOCAL for node in writes):
            self.reversed.update(node for node in nodes if node.op in BARRIERS)

    def _writes_shadowed(self, node: Node) -> bool:
        if not (node.op in ACCESSES and node.op.writes and root_of(node.args[0]) in self.active):
            return False
        return is_overwrite(node) or is_extreme(node) or node.args[1] in self.active

    def reverse(
        self, out: Emitter, accesses: Accesses, node: Node, gradient: Gradient | None
    ) -> list[tuple[Node, Gradient]]:
        """`gradient` is None for a statement with no result, or one that nothing has used."""
        out.span = node.span
        if node.op in BARRIERS:
            is_counting = node.op is ops.COUNTING_BARRIER
            op, args = (ops.BARRIER, ()) if is_counting else (node.op, node.args)
            out.op(op, None, *args, attr=node.attr)
            return []
        if node.op.writes:
            taken = accesses.take(out, node)
            if node in self._doubtful:  # It has a gradient only if it was read as a float.
                failure = ops.Failure(RuntimeError, (_COPIED_BITS,), ops.Level.ALWAYS, node.span)
                out.op(ops.CHECK, None, out.compare(taken, "==", 0), attr=failure)
            return [(node.args[1], Gradient.of(out, taken))] if node.args[1] in self.active else []
        if gradient is None:
            return []
        if node.op is ops.LOAD:
            accesses.give(out, node, gradient.value)
            return []
        if node.op is FLOAT_SHUFFLE:
            _, value, lane = node.args
            is_uniform = self._agreement(lane) >= Scope.WARP
            mode, width = node.attr
            total = Warp(out).send_back(gradient.value, mode, width, out.value(lane), is_uniform)
            return [(value, Gradient.of(out, total))]
        if node.op is ops.SELECT:
            return list(self._choose(out, node, gradient))
        return list(self._chain(out, node, gradient))

    def _choose(self, out: Emitter, node: Node, given: Gradient) -> Iterator[tuple[Node, Gradient]]:
        condition = out.value(node.args[0])
        for side, arm in zip((condition, out.invert(condition)), node.args[1:], strict=True):
            if arm in self.active:
                is_used = out.binary(ops.AND, given.is_used, side)
                yield arm, Gradient(out.select(side, given.value, 0), is_used)

    def _chain(self, out: Emitter, node: Node, given: Gradient) -> Iterator[tuple[Node, Gradient]]:
        found = rule_for(node)
        assert found is not None, "it should have been refused"
        rule, operands = found
        if may_overflow(node):
            given = Gradient.of(out, given.value)

        def term(each: Node) -> Term:
            return Term(out, lambda: out.cast(out.value(each), given.value.type))

        for operand, slope in zip(operands, rule(term(node), *map(term, operands)), strict=True):
            if operand in self.active and (isinstance(slope, Term) or slope):
                share = out.cast(_scaled(out, given, slope), working_type(operand.type))
                is_used = given.is_used
                if isinstance(slope, Term) and chooses(node):
                    is_used = out.binary(ops.AND, is_used, out.compare(slope.node(), "!=", 0))
                yield operand, Gradient(share, is_used)

    def needed_by(self, node: Node) -> list[Node]:
        """The forward values that going back over `node` uses."""
        out = _Rehearsal(Block(), self.shadows.memory.kernel, None)
        gradient = None
        if isinstance(node.type, Number) and node.type.is_float:
            gradient = Gradient.of(out, Node(PARAM, node.type))
        self.reverse(out, self.shadows, node, gradient)
        return [each for each in out.values if isinstance(each, Node)]


def _scaled(out: Emitter, gradient: Gradient, slope: Slope) -> Node:
    factor = slope.node() if isinstance(slope, Term) else const(gradient.value.type, slope)
    if factor.op is CONST and abs(factor.attr) == 1:
        return gradient.value if factor.attr == 1 else out.op(ops.NEG, factor.type, gradient.value)
    product = out.binary(ops.MUL, gradient.value, factor)
    is_finite = factor.op is CONST and factor.attr - factor.attr == 0
    return product if is_finite else out.select(gradient.is_used, product, 0)


class _Rehearsal(Emitter):
    """Notes which values are asked for."""

    def value(self, node: Node) -> Node:
        if node.op is CONST:
            return node
        return self.values.setdefault(node, Node(PARAM, node.type))

    def shadow_of(self, root: Node) -> Node:
        return Node(PARAM, root.type)

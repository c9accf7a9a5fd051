"""Decides which array expressions can do without a temporary.

An expression of a large or unknown shape is typed as an array that has no memory, and whatever
reduces or assigns it computes its elements as it goes. Only the whole function shows whether that
was right. If not, the function is typed again, and that expression is stored. It is stored if:

- something needs its memory: an index, a view, an update, or a variable that several paths set;
- an operand may change between the expression and a use of it;
- a loop would compute it again in every iteration.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ptxjit.analysis.aliasing import Aliasing
from ptxjit.analysis.effects import pointer_roots
from ptxjit.frontend.values.arrays import JOINED_UNSIZED
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.arrays.extents import deciding_extents, needed
from ptxjit.intrinsics.memory.tables import TABLE
from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import Block, Function, Node, Op, const
from ptxjit.options import Options
from ptxjit.passes.memory.joined_arrays import JOINED
from ptxjit.passes.memory.temporaries import TEMPORARY
from ptxjit.passes.scalar.simplify import simplify, substitute
from ptxjit.source import Span
from ptxjit.types import Pointer, Space

# (the pointers of the arrays in memory that it reads); attr: an Expression
DEFERRED = Op("deferred", reports=True)
EVALUATED = Op("evaluated", reports=True)  # (a `deferred`), whose elements are computed from here

# The elements that have been computed for one position, by the type and the leaves of their array.
Known = dict[tuple[object, ...], Value]


@dataclass(eq=False)
class Expression:
    """How to compute an element of an array that has no memory."""

    at: Callable[[list[Node], Known], Value]
    operands: list[Value]
    is_elementwise: bool  # An element needs only the matching ones of its operands.
    options: Options
    span: Span | None
    needs: list[int]  # The extents of arguments, by position, that storing it would need.
    array: Value | None = None


def settle_deferred(translate: Callable[[set[Span | None]], Function]) -> Function:
    """`translate(stored)`, with enough expressions stored that the rest are rightly deferred."""
    stored: set[Span | None] = set()
    while True:
        count = len(stored)
        function = translate(stored)
        _size_joined_arrays(function)
        deferred = [node for node in function.nodes() if node.op is DEFERRED]
        if not deferred:
            return function
        wrong = _wrongly_deferred(function.copy())
        stored.update(each.span for each in wrong)
        if len(stored) == count:
            assert not wrong
            break
        lacking = (node.attr for node in reversed(deferred) if node.span in stored)
        if places := {position: each.span for each in lacking for position in each.needs}:
            raise needed(function.entry.params, dict(sorted(places.items())))
    function.drop(lambda node: node.op in (DEFERRED, EVALUATED))
    substitute(function, {node: const(node.type, 0) for node in deferred})
    function.looped_extents = tuple(sorted({at for node in deferred for at in node.attr.needs}))
    return function


def _size_joined_arrays(function: Function) -> None:
    """A view that shares a variable with a temporary needs a constant shape too, to be copied."""
    marks = [node for node in function.nodes() if node.op is JOINED_UNSIZED]
    if not marks:
        return
    roots = pointer_roots(function)
    temporaries = [node for node in function.nodes() if node.op is TEMPORARY]
    for mark in marks:
        made = next((node for node in temporaries if node in roots[mark.args[0]]), None)
        if made and (positions := deciding_extents(function.entry, mark.args[1:])):
            raise needed(function.entry.params, dict.fromkeys(positions, made.span))
    function.drop(lambda node: node.op is JOINED_UNSIZED)


def _wrongly_deferred(function: Function) -> set[Node]:
    simplify(function, share=False)
    order = function.blocks()
    aliasing = Aliasing(pointer_roots(function))
    homes = {node: block for block in order for node in block.nodes if node.op is DEFERRED}
    loops = [loop.body for loop in loop_nest(order).nested()]
    wrong = set()
    for block in order:
        for node in (*block.nodes, block.exit):
            if node.op is EVALUATED:
                # Flattened recursion may pass it through a parameter, which is a use of its own.
                home = homes.get(node.args[0], block)
                if any(block in body and home not in body for body in loops):
                    wrong.add(node.args[0])
            elif node.op is not JOINED:
                wrong.update(arg for arg in node.args if arg.op is DEFERRED)
    return wrong | {node for node, home in homes.items() if _goes_stale(node, home, aliasing)}


def _goes_stale(deferred: Node, home: Block, aliasing: Aliasing) -> bool:
    """Whether some path leads from `deferred` to a change of an operand, and on to a use."""
    roots = aliasing.roots
    read = [p for p in deferred.args if not all(root.op is TABLE for root in roots.get(p, [p]))]
    work, seen = [(home, home.nodes.index(deferred) + 1, False)], set()
    while work:
        block, start, has_changed = state = work.pop()
        if state in seen:
            continue
        seen.add(state)
        for node in block.nodes[start:]:
            if node is deferred:
                break
            if node.op is EVALUATED and node.args[0] is deferred and has_changed:
                return True
            has_changed = has_changed or any(_may_change(node, each, aliasing) for each in read)
        else:
            work += [(successor, 0, has_changed) for successor in block.successors]
    return False


def _may_change(node: Node, pointer: Node, aliasing: Aliasing) -> bool:
    space = pointer.type.space
    if node.op.orders or (node.op.opaque and not node.op.pure):
        return space is not Space.LOCAL or node.op.opaque
    if not node.op.writes:
        return False
    return any(
        _may_meet(arg, pointer, aliasing) for arg in node.args if isinstance(arg.type, Pointer)
    )


def _may_meet(first: Node, second: Node, aliasing: Aliasing) -> bool:
    spaces = {first.type.space, second.type.space}
    if len(spaces) == 2 and Space.GENERIC not in spaces:
        return False
    ours, theirs = (aliasing.roots.get(each) or frozenset([each]) for each in (first, second))
    if all(root.op in (TEMPORARY, ops.LOCAL) for root in ours | theirs):
        return bool(ours & theirs)
    return aliasing.may_overlap(first, second)

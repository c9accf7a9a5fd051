"""Checks on the shapes of arrays, and loops over all the positions in a shape."""

import itertools
import math
import weakref
from collections.abc import Callable, Sequence

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import NONE, Value
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Block, Node, const
from ptxjit.passes.memory.temporaries import MAX_UNROLLED
from ptxjit.types import boolean, int64

# The length that a slice such as `a[i : i + 3]` has, unless the end of its array cuts it short.
usual_lengths: weakref.WeakKeyDictionary[Node, int] = weakref.WeakKeyDictionary()

_FALSE = const(boolean, False)


def require(emit: Emitter, condition: Node, *message: str | Node, hint: str | None = None) -> None:
    """A `ValueError` unless `condition` holds, or a compile error if that is known already."""
    if condition.op is CONST and not condition.attr:
        raise TypingError("".join(map(_as_text, message)), hint=hint)
    emit.check(condition, ValueError, *message, f"; {hint}" if hint else "")


def _as_text(part: str | Node) -> str:
    if isinstance(part, str):
        return part
    return str(part.attr) if part.op is CONST else "?"


def equal(emit: Emitter, left: Node, right: Node | int) -> Node:
    return const(boolean, True) if left is right else emit.compare(left, "==", right)


def constant_extents(shape: Sequence[Node]) -> tuple[int, ...] | None:
    known = tuple(extent.attr for extent in shape if extent.op is CONST)
    return known if len(known) == len(shape) else None


def unrolled_positions(shape: Sequence[Node]) -> list[list[Node]] | None:
    """Every position in C order, if the shape is constant and small enough to be written out."""
    known = constant_extents(shape)
    if known is None or math.prod(known) > MAX_UNROLLED:
        return None
    if 0 in known:
        return []
    ranges = ([const(int64, at) for at in range(extent)] for extent in known)
    return list(map(list, itertools.product(*ranges)))


def for_each_position(
    emit: Emitter, shape: Sequence[Node], body: Callable[[list[Node]], object]
) -> None:
    """Emit `body` for every position, in C order."""

    def step(state: Value, positions: list[Node]) -> Value:
        body(positions)
        return state

    fold_positions(emit, shape, NONE, step)


def fold_positions(
    emit: Emitter,
    shape: Sequence[Node],
    state: Value,
    step: Callable[[Value, list[Node]], Value],
    goes_on: Callable[[Value], Node] | None = None,
) -> Value:
    """`state = step(state, position)` for every position, in C order. It keeps its type.

    A loop may end early, once `goes_on(state)` is false.
    """
    if (every := unrolled_positions(shape)) is not None:
        for positions in every:
            state = emit.convert(step(state, positions), state.type)
        return state

    def loop(state: Value, outer: list[Node]) -> Value:
        if len(outer) == len(shape):
            return emit.convert(step(state, outer), state.type)
        header = Block()
        header.counted = True
        emit.jump(header, [const(int64, 0), *state.parts])
        index = emit.add_param(header, int64)
        state = Value(state.type, [emit.add_param(header, leaf) for leaf in state.type.leaves])
        emit.block = header
        more = emit.compare(index, "<", shape[len(outer)])
        emit.block, after = emit.branch(
            more if goes_on is None else emit.binary(ops.AND, more, goes_on(state))
        )
        following = loop(state, [*outer, index])
        emit.jump(header, [emit.binary(ops.ADD, index, 1, ops.EXACT), *following.parts])
        emit.block = after
        return state

    return loop(state, [])


def stretcher(emit: Emitter, *shapes: Sequence[Node]) -> Callable[[Node, Node], Node]:
    """What `rules.broadcast` needs for `shapes`. It checks each pair of extents."""
    listed = [part for shape in shapes for part in (" ", *arrays.shape_message(shape))]

    def stretch(left: Node, right: Node) -> Node:
        if left is right or arrays.is_constant(right, 1):
            return left
        if arrays.is_constant(left, 1):
            return right
        repeats = emit.binary(ops.OR, equal(emit, left, 1), equal(emit, right, 1))
        fits = emit.binary(ops.OR, equal(emit, left, right), repeats)
        require(emit, fits, "operands could not be broadcast together with shapes", *listed)
        if left.op is CONST or right.op is CONST:
            return left if left.op is CONST else right
        extent = emit.select(equal(emit, left, 1), right, left)
        if left in usual_lengths and right in usual_lengths:
            usual_lengths[extent] = max(usual_lengths[left], usual_lengths[right])
        return extent

    return stretch


def aligned(
    emit: Emitter, shape: Sequence[Node], whole: Sequence[Node], positions: Sequence[Node]
) -> list[Node]:
    """Where an array of `shape` is read for `positions`, when it is broadcast to `whole`."""
    found = [const(int64, 0)] * len(shape)
    for axis in range(-min(len(shape), len(whole)), 0):
        repeats = equal(emit, shape[axis], 1) if shape[axis] is not whole[axis] else _FALSE
        found[axis] = emit.select(repeats, 0, positions[axis])
    return found

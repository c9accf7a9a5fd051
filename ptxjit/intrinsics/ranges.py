"""`range`, and loops over it."""

import operator
from dataclasses import dataclass
from typing import Annotated, Any

from ptxjit.frontend.typing import protocols
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Attribute, constant_of, overload, overload_each
from ptxjit.frontend.values.value import Value, scalar, struct, tuple_of
from ptxjit.intrinsics.arrays.slices import Slice
from ptxjit.intrinsics.declare import Integer, Real, checked_index, typed
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import Struct, int64, uint64


@dataclass(frozen=True, repr=False)
class Range(Struct):
    """Its members are the start, the stop and the step, all int64."""


@dataclass(frozen=True, repr=False)
class RangeIterator(protocols.Iterator):
    """Its members are those of the range that is left. `step` is the step, if that is constant."""

    step: int | None


@dataclass(frozen=True, repr=False)
class Countdown(protocols.Iterator):
    """Gives `first + k * step` for each `k` from `above - 1` down to `least`: its members."""


AnyRange = Annotated[Value, typed("a range", Range)]
Counter = Annotated[Value, typed("a range's iterator", RangeIterator)]
Backward = Annotated[Value, typed("a range's iterator", Countdown)]


@constant_of(range)
def _(emit: Emitter, value: range) -> Value:
    return emit.call(range, value.start, value.stop, value.step)


@overload(range)
def _(
    emit: Emitter, bound: Integer, stop: Integer | None = None, step: Integer | None = None, /
) -> Value:
    bounds = [emit.constant(0), bound] if stop is None else [bound, stop]
    bounds.append(step or emit.constant(1))
    for each in bounds:
        if each.type is uint64:
            fits = emit.compare(each.node, "<=", int64.max)
            emit.check(fits, OverflowError, "the arguments of range() must be below 2**63")
    emit.check(emit.truth(bounds[2]), ValueError, "range() arg 3 must not be zero")
    return struct(Range, (emit.convert(each, int64) for each in bounds))


@overload(iter)
def _(emit: Emitter, numbers: AnyRange) -> Value:
    step = numbers.parts[2]
    return struct(RangeIterator, numbers.members, False, step.attr if step.op is CONST else None)


def _state(counter: Value) -> tuple[Node, Node, Node]:
    current, stop, step = counter.parts
    return current, stop, step if counter.type.step is None else const(int64, counter.type.step)


@overload(protocols.has_next)
def _(emit: Emitter, counter: Counter) -> Value:
    current, stop, step = _state(counter)
    below, above = emit.compare(current, "<", stop), emit.compare(current, ">", stop)
    return scalar(emit.select(emit.compare(step, ">", 0), below, above))


@overload(protocols.advance)
def _(emit: Emitter, counter: Counter) -> Value:
    current, stop, step = _state(counter)
    # Wrapping past the largest integer would restart the loop. Range analysis removes the guard.
    if current.op is CONST and step.op is CONST:
        following = const(int64, min(max(current.attr + step.attr, int64.min), int64.max))
    else:
        following = emit.binary(ops.ADD_SATURATING, current, step)
    return tuple_of([scalar(current), Value(counter.type, (following, stop, step))])


def _length(emit: Emitter, numbers: Value) -> Node:
    """The length of a range, as a uint64, which holds that of any."""
    start, stop, step = numbers.parts
    forward = emit.compare(step, ">", 0)
    low, high = emit.select(forward, start, stop), emit.select(forward, stop, start)
    gap = emit.cast(emit.binary(ops.SUB, emit.binary(ops.SUB, high, low), 1), uint64)
    size = emit.cast(emit.select(forward, step, emit.binary(ops.SUB, 0, step)), uint64)
    count = emit.binary(ops.ADD, emit.binary(ops.FLOORDIV, gap, size), 1)
    return emit.select(emit.compare(low, "<", high), count, 0)


def _signed_length(emit: Emitter, numbers: Value) -> Node:
    length = _length(emit, numbers)
    fits = emit.compare(length, "<=", int64.max)
    emit.check(fits, OverflowError, "this range has 2**63 items or more", level=ops.Level.BOUNDS)
    return emit.cast(length, int64)


@overload(len)
def _(emit: Emitter, numbers: AnyRange) -> Value:
    return scalar(_signed_length(emit, numbers))


@overload(operator.truth)
def _(emit: Emitter, numbers: AnyRange) -> Value:
    return emit.call(protocols.has_next, emit.call(iter, numbers))


@overload(operator.getitem)
def _(emit: Emitter, numbers: AnyRange, index: Integer) -> Value:
    start, _, step = numbers.parts
    length = _signed_length(emit, numbers)
    at = checked_index(emit, index, length, "range object index out of range")
    return scalar(emit.binary(ops.ADD, start, emit.binary(ops.MUL, at, step)))


def _holds(number: Any, start: Any, stop: Any, step: Any) -> Any:
    if not (start <= number < stop if step > 0 else stop < number <= start):
        return False
    whole = int64(number)
    # Unsigned, since the distance may pass 2**63.
    distance = uint64(whole - start if step > 0 else start - whole)
    return whole == number and distance % uint64(abs(step)) == 0


@overload(operator.contains)
def _(emit: Emitter, numbers: AnyRange, number: Real) -> Value:
    return emit.call(_holds, number, *numbers.members)


@overload_each({Attribute("start"): 0, Attribute("stop"): 1, Attribute("step"): 2})
def _(
    position: int,
    emit: Emitter,
    bounds: Annotated[Value, typed("a range or a slice", Range, Slice)],
) -> Value:
    return bounds.members[position]


@overload(reversed)
def _(emit: Emitter, numbers: AnyRange) -> Value:
    start, stop, step = numbers.parts
    zero = const(int64, 0)
    if step is const(int64, 1):
        return struct(Countdown, map(scalar, (stop, start, zero, step)), False)
    return struct(Countdown, map(scalar, (_signed_length(emit, numbers), zero, start, step)), False)


@overload(protocols.has_next)
def _(emit: Emitter, iterator: Backward) -> Value:
    return scalar(emit.compare(iterator.parts[0], ">", iterator.parts[1]))


@overload(protocols.advance)
def _(emit: Emitter, iterator: Backward) -> Value:
    above, least, first, step = iterator.parts
    count = emit.binary(ops.SUB, above, 1, ops.EXACT)
    item = emit.binary(ops.ADD, first, emit.binary(ops.MUL, count, step))
    return tuple_of([scalar(item), Value(iterator.type, (count, least, first, step))])

"""`range`, and loops over it."""

from dataclasses import dataclass
from typing import Annotated

from ptxjit.frontend import protocols
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.nodes import CONST, Node, const
from ptxjit.frontend.overloads import constant_of, overload
from ptxjit.frontend.values import Value, scalar, struct, tuple_of
from ptxjit.intrinsics.declare import Integer, typed
from ptxjit.types import Struct, int64, uint64


@dataclass(frozen=True, repr=False)
class Range(Struct):
    """Its members are the start, the stop and the step, all int64."""


@dataclass(frozen=True, repr=False)
class RangeIterator(protocols.Iterator):
    """Its members are those of the range that is left. `step` is the step, if that is constant."""

    step: int | None


AnyRange = Annotated[Value, typed("a range", Range)]
Counter = Annotated[Value, typed("a range's iterator", RangeIterator)]


@constant_of(range)
def _(emit: Emitter, value: range) -> Value:
    return emit.call(range, value.start, value.stop, value.step)


@overload(range)
def _(
    emit: Emitter, first: Integer, stop: Integer | None = None, step: Integer | None = None, /
) -> Value:
    bounds = [emit.constant(0), first] if stop is None else [first, stop]
    bounds.append(step or emit.constant(1))
    for bound in bounds:
        if bound.type is uint64:
            fits = emit.compare(bound.node, "<=", int64.max)
            emit.check(fits, OverflowError, "the arguments of range() must be below 2**63")
    emit.check(emit.truth(bounds[2]), ValueError, "range() arg 3 must not be zero")
    return struct(Range, (emit.convert(bound, int64) for bound in bounds))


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
    following = emit.binary(ops.ADD_SATURATING, current, step)
    return tuple_of([scalar(current), Value(counter.type, (following, stop, step))])

"""datetime64 and timedelta64, with NumPy's units, rounding and NaT."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Annotated, Any

import numpy as np

from ptxjit import types
from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, constant_of, overload, overload_each
from ptxjit.frontend.values.time_units import NAT
from ptxjit.frontend.values.value import Value, scalar, tuple_of
from ptxjit.intrinsics.declare import Integer, Real, String, static_instance, typed
from ptxjit.intrinsics.numbers.casts import parse
from ptxjit.intrinsics.numbers.floats import call_routine, select
from ptxjit.ir.folding import PREDICATES
from ptxjit.ir.nodes import Node, const
from ptxjit.types import Number, Time, float64, int64

_NAT = int64.min


def _is_duration(value: Value) -> bool:
    return isinstance(value.type, Time) and value.type.kind == "m"


def _is_time_or_count(value: Value) -> bool:
    return isinstance(value.type, Time) or (
        isinstance(value.type, Number) and value.type.is_integral
    )


AnyTime = Annotated[Value, typed("a datetime64 or a timedelta64", Time)]
Duration = Annotated[Value, Accepts("a timedelta64", _is_duration)]
TimeOrCount = Annotated[Value, Accepts("a time or an integer", _is_time_or_count)]


@constant_of(np.datetime64, np.timedelta64)
def _(emit: Emitter, value: Any) -> Value:
    return Value(types.from_dtype(value.dtype), [const(int64, value.view(np.int64))])


@overload_each([np.datetime64, np.timedelta64])
def _(constructor: type, emit: Emitter, text: String, unit: String | None = None, /) -> Value:
    return parse(emit, constructor, *(each.constant for each in (text, unit) if each))


@overload_each([np.datetime64, np.timedelta64])
def _(constructor: type, emit: Emitter, value: TimeOrCount, unit: String, /) -> Value:
    return emit.convert(value, parse(emit, constructor, 0, unit.constant).type)


@overload_each({np.datetime64: "M", np.timedelta64: "m"})
def _(kind: str, emit: Emitter, value: AnyTime, /) -> Value:
    return emit.convert(value, Time(kind, value.type.unit, value.type.step))


@overload(operator.call)
def _(
    emit: Emitter, type: Annotated[Value, static_instance("a type", Time)], value: TimeOrCount, /
) -> Value:
    return emit.convert(value, type.constant)


def is_nat(emit: Emitter, value: Value) -> Node:
    return emit.compare(value.node, "==", NAT)


def _aligned(emit: Emitter, ufunc: np.ufunc, left: Value, right: Value) -> tuple[Any, Any, Any]:
    """The counts of both operands in the units that NumPy picks, and the type of its result."""

    def dtype(value: Value, other: Value) -> Any:
        if isinstance(value.type, Time):
            return value.type.dtype
        return Time("m", other.type.unit, other.type.step).dtype

    try:
        dtypes = ufunc.resolve_dtypes((dtype(left, right), dtype(right, left), None))
    except (TypeError, OverflowError):
        raise TypingError(
            f"cannot apply `{ufunc.__name__}` to {left.type} and {right.type}"
        ) from None
    first, second, result = map(types.from_dtype, dtypes)
    a, b = emit.convert(left, first).node, emit.convert(right, second).node
    return scalar(a), scalar(b), result


def _as(emit: Emitter, value: Value, type: Any) -> Value:
    return Value(type, emit.convert(value, type.leaves[0]).parts)


def _register_binary(
    ufunc: np.ufunc, routine: Callable[..., Any], *callees: object, counts: bool = False
) -> None:
    """With `counts`, an integer stands for that many of the other operand's unit."""

    def body(emit: Emitter, left: AnyTime, right: AnyTime) -> Value:
        a, b, type = _aligned(emit, ufunc, left, right)
        return _as(emit, call_routine(emit, routine, a, b), type)

    overload(*callees)(body)
    if counts:

        @overload(*callees, either_way=True)
        def _(emit: Emitter, left: AnyTime, right: Integer) -> Value:
            return body(emit, left, right)


def _either_nat(a: Any, b: Any) -> Any:
    return (a == _NAT) | (b == _NAT)


def _register_comparison(ufunc: np.ufunc, predicate: str) -> None:
    holds, for_nat = PREDICATES[predicate], predicate == "!="
    _register_binary(
        ufunc, lambda a, b: for_nat if _either_nat(a, b) else holds(a, b), holds, counts=True
    )


_register_comparison(np.less, "<")
_register_comparison(np.less_equal, "<=")
_register_comparison(np.equal, "==")
_register_comparison(np.not_equal, "!=")
_register_comparison(np.greater, ">")
_register_comparison(np.greater_equal, ">=")
_register_binary(
    np.add,
    lambda a, b: _NAT if _either_nat(a, b) else a + b,
    *(operator.add, operator.iadd),
    counts=True,
)
_register_binary(
    np.subtract,
    lambda a, b: _NAT if _either_nat(a, b) else a - b,
    *(operator.sub, operator.isub),
    counts=True,
)
_register_binary(
    np.true_divide,
    lambda a, b: math.nan if _either_nat(a, b) else a / b,
    *(operator.truediv, operator.itruediv),
)
_register_binary(
    np.floor_divide,
    lambda a, b: 0 if _either_nat(a, b) or b == 0 else a // b,
    *(operator.floordiv, operator.ifloordiv),
)
_register_binary(
    np.remainder,
    lambda a, b: _NAT if _either_nat(a, b) or b == 0 else a % b,
    *(operator.mod, operator.imod),
)


@overload(divmod)
def _(emit: Emitter, left: Duration, right: Duration) -> Value:
    return tuple_of(emit.call(each, left, right) for each in (operator.floordiv, operator.mod))


def _from_float(count: Any) -> Any:
    return int(count) if abs(count) < 2.0**63 else _NAT


def _scaled(emit: Emitter, duration: Value, factor: Value, routine: Callable[..., Any]) -> Value:
    factor = emit.convert(factor, float64 if factor.type.is_float else int64)
    count = call_routine(emit, routine, scalar(duration.node), factor)
    if factor.type.is_float:
        count = call_routine(emit, _from_float, count)
    return Value(duration.type, [emit.select(is_nat(emit, duration), NAT, count.node)])


@overload(operator.mul, operator.imul)
def _(emit: Emitter, left: Duration, right: Real) -> Value:
    return _scaled(emit, left, right, operator.mul)


@overload(operator.mul, operator.imul)
def _(emit: Emitter, left: Real, right: Duration) -> Value:
    return _scaled(emit, right, left, operator.mul)


@overload(operator.truediv, operator.itruediv, operator.floordiv, operator.ifloordiv)
def _(emit: Emitter, left: Duration, right: Real) -> Value:
    return _scaled(emit, left, right, operator.truediv if right.type.is_float else _truncating)


def _truncating(count: Any, divisor: Any) -> Any:
    """NumPy divides a timedelta64 by a number towards zero, even for `//`."""
    return _NAT if divisor == 0 else (count - np.fmod(count, divisor)) // divisor


@overload_each([operator.neg, operator.pos, abs, operator.abs])
def _(function: Any, emit: Emitter, value: Duration) -> Value:
    # NaT is the least integer, which is its own negative.
    return Value(value.type, emit.call(function, scalar(value.node)).parts)


@overload(operator.truth)
def _(emit: Emitter, value: Duration) -> Value:
    return scalar(emit.compare(value.node, "!=", 0))


@overload_each({min: operator.lt, max: operator.gt})
def _(beats: Any, emit: Emitter, first: AnyTime, second: AnyTime, *rest: AnyTime) -> Value:
    return reduce(
        lambda best, other: select(emit, emit.call(beats, other, best).node, other, best),
        (first, second, *rest),
    )

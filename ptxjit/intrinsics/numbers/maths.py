"""The functions of `math` that work in floats."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ptxjit import types
from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values.value import DYNAMIC, Value, scalar, tuple_of
from ptxjit.intrinsics.declare import AnyTuple, Integer, Real, intrinsic, present_in
from ptxjit.intrinsics.numbers.casts import reinterpret
from ptxjit.intrinsics.numbers.floats import (
    as_result,
    call_c,
    call_float_routine,
    call_routine,
    differentiated_as,
    float_type,
    fused,
    working_type,
)
from ptxjit.intrinsics.numbers.libdevice_calls import call_libdevice
from ptxjit.ir import ops
from ptxjit.ir.nodes import const
from ptxjit.types import float32

# Each function of `math` that C has too, by its name there.
_UNARY: dict[Callable[..., Any], str] = {
    math.sqrt: "sqrt", math.cbrt: "cbrt", math.fabs: "fabs",
    math.exp: "exp", math.exp2: "exp2", math.expm1: "expm1",
    math.log: "log", math.log2: "log2", math.log10: "log10", math.log1p: "log1p",
    math.sin: "sin", math.cos: "cos", math.tan: "tan",
    math.asin: "asin", math.acos: "acos", math.atan: "atan",
    math.sinh: "sinh", math.cosh: "cosh", math.tanh: "tanh",
    math.asinh: "asinh", math.acosh: "acosh", math.atanh: "atanh",
    math.erf: "erf", math.erfc: "erfc", math.gamma: "tgamma", math.lgamma: "lgamma",
}  # fmt: skip
_BINARY: dict[Callable[..., Any], str] = {
    math.atan2: "atan2", math.copysign: "copysign", math.remainder: "remainder",
}  # fmt: skip


@intrinsic
def cbrt(x: Any) -> Any:
    """The cube root of `x`, in its own float type."""


@overload_each(_UNARY | {cbrt: "cbrt"})
def _(name: str, emit: Emitter, x: Real, /) -> Value:
    return call_c(emit, name, x)


@overload_each(_BINARY)
@overload_each(dict.fromkeys(present_in(math, "fmax"), "maximumnum"))
@overload_each(dict.fromkeys(present_in(math, "fmin"), "minimumnum"))
def _(name: str, emit: Emitter, x: Real, y: Real, /) -> Value:
    return call_c(emit, name, x, y)


@intrinsic
def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in floats, rounded once, whatever the `fma` option says."""


@overload(fma, *present_in(math, "fma"))
def _(emit: Emitter, a: Real, b: Real, c: Real) -> Value:
    return fused(emit, a, b, c)


@overload(math.log)
def _(emit: Emitter, x: Real, base: Real, /) -> Value:
    type = float_type(emit, x, base)
    logs = (call_c(emit, "log", emit.convert(each, working_type(type))) for each in (x, base))
    return as_result(emit, emit.call(operator.truediv, *logs), type)


@overload(math.degrees)
def _(emit: Emitter, x: Real, /) -> Value:
    return call_float_routine(emit, lambda x: x * (180 / math.pi), x)


@overload(math.radians)
def _(emit: Emitter, x: Real, /) -> Value:
    return call_float_routine(emit, lambda x: x * (math.pi / 180), x)


@overload(math.fmod)
def _(emit: Emitter, x: Real, y: Real, /) -> Value:
    divisor = y.constant
    if x.constant is DYNAMIC and divisor is not DYNAMIC:
        if 1 <= divisor < 2**64 and math.frexp(divisor)[0] == 0.5:
            return call_float_routine(emit, _fmod_power_of_two, x, y, slopes=["fmod"])
    return call_c(emit, "fmod", x, y)


def _fmod_power_of_two(x: Any, y: Any) -> Any:
    """Every step is exact, so `x % 1.0` needs none of the loops in `fmod`."""
    return math.copysign(x - np.trunc(x / y) * y, x)


@overload(math.hypot)
def _(emit: Emitter, *coordinates: Real) -> Value:
    if len(coordinates) <= 1:
        return call_c(emit, "fabs", *coordinates or [emit.constant(0)])
    type = float_type(emit, *coordinates)
    operands = (emit.convert(each, working_type(type)) for each in coordinates)
    return as_result(emit, reduce(lambda a, b: call_c(emit, "hypot", a, b), operands), type)


@overload(math.dist)
def _(emit: Emitter, p: AnyTuple, q: AnyTuple, /) -> Value:
    if len(p.members) != len(q.members):
        raise TypingError("`dist()` needs two points with the same number of coordinates")

    def difference(a: Value, b: Value) -> Value:
        a, b = (emit.call(float, x) if _is_integral(x) else x for x in (a, b))
        return emit.call(operator.sub, a, b)

    return emit.call(math.hypot, *map(difference, p.members, q.members))


def _is_integral(value: Value) -> bool:
    return isinstance(value.type, types.Number) and value.type.is_integral


@overload(math.modf)
def _(emit: Emitter, x: Real, /) -> Value:
    return call_float_routine(emit, _modf, x, slopes=["modf", "trunc"])


def _modf(x: Any) -> tuple[Any, Any]:
    whole = np.trunc(x)
    return math.copysign(0.0 if math.isinf(x) else x - whole, x), whole


@overload(math.frexp)
def _(emit: Emitter, x: Real, /) -> Value:
    type = float_type(emit, x)
    name = "frexpf" if working_type(type) is float32 else "frexp"
    fraction, exponent = call_libdevice(emit, name, x).members
    # C leaves the exponent of infinity and NaN open.
    finite = emit.call(math.isfinite, x).node
    exponent = scalar(emit.select(finite, exponent.node, 0))
    return tuple_of([as_result(emit, fraction, type), exponent])


@overload(math.ldexp)
def _(emit: Emitter, x: Real, i: Integer, /) -> Value:
    type = float_type(emit, x)
    exponent = emit.call(max, emit.convert(emit.call(min, i, 4096), types.int64), -4096)
    name = "ldexpf" if working_type(type) is float32 else "ldexp"
    return as_result(emit, call_libdevice(emit, name, x, exponent), type)


@overload(math.nextafter)
def _(emit: Emitter, x: Real, y: Real, /, *, steps: Integer | None = None) -> Value:
    type = float_type(emit, x, y)
    if type.weak and DYNAMIC not in (x.constant, y.constant) and steps is None:
        return call_c(emit, "nextafter", x, y)
    x, y = emit.convert(x, type.strong), emit.convert(y, type.strong)
    bits = [reinterpret(emit, each, types.integer_type(type.bits, True)) for each in (x, y)]
    sign = -(1 << (type.bits - 1))
    moved = call_routine(emit, _step_towards, *bits, sign, steps or 1)
    result = reinterpret(emit, emit.convert(moved, bits[0].type), type.strong).node
    either_nan = emit.binary(ops.OR, emit.call(math.isnan, x).node, emit.call(math.isnan, y).node)
    stepped = Value(type, [emit.select(either_nan, math.nan, result)])
    return differentiated_as(emit, "nextafter", stepped, x, y)


def _step_towards(start: Any, goal: Any, sign: Any, steps: Any) -> Any:
    """`nextafter` on the bits of floats, held as signed integers whose sign bit is `sign`."""
    if steps < 0:
        raise ValueError("steps must be a non-negative integer")
    # In these, neighbouring floats are neighbouring integers.
    here = sign - start if start < 0 else start
    there = sign - goal if goal < 0 else goal
    if steps == 0:
        return start
    if here == there:
        return goal
    steps = min(np.uint64(there - here if here < there else here - there), steps)
    here += np.int64(steps if here < there else -steps)
    return sign - here if here < 0 or (here == 0 and start < 0) else here


@overload(math.ulp)
def _(emit: Emitter, x: Real, /) -> Value:
    type = float_type(emit, x)
    largest = scalar(const(type.strong, types.largest_finite(type)))
    return as_result(emit, call_routine(emit, _ulp, emit.convert(x, type.strong), largest), type)


def _ulp(x: Any, largest: Any) -> Any:
    size = abs(x)
    if not math.isfinite(size):
        return size
    if size == largest:
        return size - math.nextafter(size, -size)
    return math.nextafter(size, largest) - size


@overload(math.isnan)
def _(emit: Emitter, x: Real, /) -> Value:
    return scalar(emit.compare(x.node, "!=", x.node))


@overload_each({math.isinf: "==", math.isfinite: "<"})
def _(predicate: str, emit: Emitter, x: Real, /) -> Value:
    if x.type.is_integral:
        return emit.constant(predicate == "<")
    size = call_c(emit, "fabs", emit.convert(x, working_type(x.type)))
    return scalar(emit.compare(size.node, predicate, math.inf))


@overload(*present_in(math, "isnormal"))
def _(emit: Emitter, x: Real, /) -> Value:
    least = types.smallest_normal(float_type(emit, x))
    return call_routine(emit, lambda x, least: least <= abs(x) < math.inf, x, least)


@overload(*present_in(math, "issubnormal"))
def _(emit: Emitter, x: Real, /) -> Value:
    least = types.smallest_normal(float_type(emit, x))
    return call_routine(emit, lambda x, least: 0 < abs(x) < least, x, least)


@overload(*present_in(math, "signbit"))
def sign_bit(emit: Emitter, x: Real, /) -> Value:
    if x.type.is_float:
        x = reinterpret(emit, x, types.integer_type(x.type.bits, True))
    return emit.call(operator.lt, x, 0)


@overload(math.isclose)
def _(
    emit: Emitter, a: Real, b: Real, *, rel_tol: Real | None = None, abs_tol: Real | None = None
) -> Value:
    return is_close(emit, a, b, rel_tol, abs_tol)


def is_close(
    emit: Emitter, a: Value, b: Value, rel_tol: Value | None, abs_tol: Value | None
) -> Value:
    working = working_type(float_type(emit, a, b))
    a, b = emit.convert(a, working), emit.convert(b, working)
    return call_routine(emit, _is_close, a, b, rel_tol or 1e-9, abs_tol or 0.0)


def _is_close(a: Any, b: Any, rel_tol: Any, abs_tol: Any) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if np.isinf(a) or np.isinf(b):
        return a == b
    gap = abs(a - b)
    return gap <= abs(rel_tol * a) or gap <= abs(rel_tol * b) or gap <= abs_tol

"""NumPy's ufuncs, on scalars and on arrays.

On scalars, their types follow the operators' rules, except that a float result is never weak. On
arrays, they follow NumPy's.
"""

import cmath
import math
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Method, overload, overload_each
from ptxjit.frontend.values.conversion import refuse_negative_constant
from ptxjit.frontend.values.value import Value, scalar, tuple_of
from ptxjit.intrinsics.arrays.assignment import map_into
from ptxjit.intrinsics.arrays.expressions import as_operand, elementwise
from ptxjit.intrinsics.arrays.promotion import in_numpy_types
from ptxjit.intrinsics.arrays.rules import keeps_kind
from ptxjit.intrinsics.arrays.temporaries import element_of, is_array_like
from ptxjit.intrinsics.declare import AnyNumber, Integer, Real, number_kind
from ptxjit.intrinsics.numbers.arithmetic import result_type
from ptxjit.intrinsics.numbers.complex_numbers import Complex
from ptxjit.intrinsics.numbers.floats import (
    as_result,
    call_c,
    call_float_routine,
    call_routine,
    differentiated_as,
    float_type,
    select,
)
from ptxjit.intrinsics.numbers.maths import sign_bit
from ptxjit.intrinsics.numbers.times import AnyTime, Duration, is_nat
from ptxjit.types import (
    Array,
    Number,
    Tuple,
    complex128,
    float64,
    largest_finite,
    uint8,
    uint64,
    void,
)

# What a ufunc means is the first of these that takes its arguments.
_DELEGATES: dict[np.ufunc, list[Any]] = {
    np.add: [operator.add], np.subtract: [operator.sub], np.multiply: [operator.mul],
    np.divide: [operator.truediv], np.floor_divide: [operator.floordiv],
    np.remainder: [operator.mod], np.divmod: [divmod], np.power: [operator.pow],
    np.negative: [operator.neg], np.positive: [operator.pos], np.absolute: [abs],
    np.conjugate: [Method("conjugate")],
    np.bitwise_and: [operator.and_], np.bitwise_or: [operator.or_], np.bitwise_xor: [operator.xor],
    np.invert: [operator.invert], np.left_shift: [operator.lshift],
    np.right_shift: [operator.rshift], np.logical_not: [operator.not_],
    np.less: [operator.lt], np.less_equal: [operator.le], np.equal: [operator.eq],
    np.not_equal: [operator.ne], np.greater: [operator.gt], np.greater_equal: [operator.ge],
    np.fabs: [math.fabs], np.cbrt: [math.cbrt], np.sqrt: [math.sqrt, cmath.sqrt],
    np.exp: [math.exp, cmath.exp], np.exp2: [math.exp2], np.expm1: [math.expm1],
    np.log: [math.log, cmath.log], np.log2: [math.log2], np.log10: [math.log10, cmath.log10],
    np.log1p: [math.log1p],
    np.sin: [math.sin, cmath.sin], np.cos: [math.cos, cmath.cos], np.tan: [math.tan, cmath.tan],
    np.arcsin: [math.asin, cmath.asin], np.arccos: [math.acos, cmath.acos],
    np.arctan: [math.atan, cmath.atan], np.arctan2: [math.atan2], np.hypot: [math.hypot],
    np.sinh: [math.sinh, cmath.sinh], np.cosh: [math.cosh, cmath.cosh],
    np.tanh: [math.tanh, cmath.tanh], np.arcsinh: [math.asinh, cmath.asinh],
    np.arccosh: [math.acosh, cmath.acosh], np.arctanh: [math.atanh, cmath.atanh],
    np.degrees: [math.degrees], np.rad2deg: [math.degrees],
    np.radians: [math.radians], np.deg2rad: [math.radians],
    np.copysign: [math.copysign], np.nextafter: [math.nextafter], np.fmod: [math.fmod],
    np.ldexp: [math.ldexp], np.frexp: [math.frexp], np.modf: [math.modf],
    np.isnan: [math.isnan, cmath.isnan], np.isinf: [math.isinf, cmath.isinf],
    np.isfinite: [math.isfinite, cmath.isfinite], np.gcd: [math.gcd], np.lcm: [math.lcm],
}  # fmt: skip

# Meanings that are NumPy's alone are overloads of these keys, and come before the delegates.
_OWN: dict[np.ufunc, object] = defaultdict(object)

Body = Callable[..., Value]
Bool = Annotated[Value, number_kind("a bool", "b")]


def _meaning(*ufuncs: np.ufunc) -> Callable[[Body], Body]:
    return overload(*(_OWN[ufunc] for ufunc in ufuncs))


def _meanings(family: dict[np.ufunc, Any], precedence: int = 0) -> Callable[[Body], Body]:
    return overload_each({_OWN[ufunc]: entry for ufunc, entry in family.items()}, precedence)


def strong(value: Value) -> Value:
    if isinstance(value.type, Tuple):
        return tuple_of(map(strong, value.members))
    return Value(value.type.strong, value.parts) if isinstance(value.type, Number) else value


def _on_scalars(emit: Emitter, ufunc: np.ufunc, args: list[Value]) -> Value:
    for callee in (_OWN[ufunc], *_DELEGATES.get(ufunc, ())):
        if (result := emit.try_call(callee, args, {})) is not None:
            return strong(result)
    found = " and ".join(str(arg.type) for arg in args)
    raise TypingError(f"`np.{ufunc.__name__}()` cannot take {found}")


def require_output_array(out: Value) -> None:
    if not isinstance(out.type, Array):
        raise TypingError(
            f"the output must be an array, but {out.describe()} is {out.type}", out.span
        )


def on_arrays(
    emit: Emitter,
    ufunc: np.ufunc,
    inputs: list[Value],
    out: Value | None = None,
    otherwise: Callable[..., Any] | None = None,
    slopes: str | None = None,
) -> Value:
    """`ufunc(*inputs, out)`. Elements that are not numbers may be left to an operator.

    With `slopes`, each result is `differentiated_as` that.
    """
    inputs = [as_operand(emit, each) for each in inputs]

    def compute(*items: Value) -> Value:
        if otherwise is not None and not all(isinstance(each.type, Number) for each in items):
            return emit.call(otherwise, *items)
        result = _on_scalars(emit, ufunc, list(items))
        return differentiated_as(emit, slopes, result, *items) if slopes else result

    if ufunc.nout > 1:
        return tuple_of(_one_result(emit, ufunc, compute, inputs, at) for at in range(ufunc.nout))
    typed, inputs = in_numpy_types(emit, ufunc, compute, inputs)
    if out is None:
        return elementwise(emit, typed, *inputs)
    require_output_array(out)

    def checked(*items: Value) -> Value:
        result, element = typed(*items), element_of(out)
        if isinstance(result.type, Number) and isinstance(element, Number):
            if not keeps_kind(result.type, element):
                raise _lossy(ufunc, result.type.strong, out, in_place=otherwise is not None)
        return result

    map_into(emit, out, inputs, checked)
    return out


def _lossy(ufunc: np.ufunc, result: Number, out: Value, in_place: bool) -> TypingError:
    element, hint = element_of(out), "a plain assignment converts, as in `a[:] = a / 2`"
    if in_place:
        place = f"cannot go back in place into {out.describe('an array')} of {element}"
        return TypingError(f"this gives {result}, which {place}", hint=hint)
    place = f"{out.describe('the output')}, of {element}, cannot hold"
    return TypingError(
        f"`np.{ufunc.__name__}()` gives {result} here, which {place}", out.span, hint
    )


def _one_result(
    emit: Emitter, ufunc: np.ufunc, compute: Body, inputs: list[Value], which: int
) -> Value:
    typed, inputs = in_numpy_types(
        emit, ufunc, lambda *items: compute(*items).members[which], inputs, which
    )
    return elementwise(emit, typed, *inputs)


@_meaning(np.floor, np.ceil, np.trunc)
def _(emit: Emitter, x: Integer) -> Value:
    return x


@_meanings({np.floor: "floor", np.ceil: "ceil", np.trunc: "trunc", np.rint: "roundeven"})
def _(name: str, emit: Emitter, x: Real) -> Value:
    return call_c(emit, name, x)


@_meanings(
    {np.logical_and: operator.and_, np.logical_or: operator.or_, np.logical_xor: operator.xor}
)
def _(function: Any, emit: Emitter, a: AnyNumber, b: AnyNumber) -> Value:
    return emit.call(function, scalar(emit.truth(a)), scalar(emit.truth(b)))


@_meanings({np.add: operator.or_, np.multiply: operator.and_})
def _(function: Any, emit: Emitter, a: Bool, b: Bool) -> Value:
    return emit.call(function, a, b)


@_meanings({np.maximum: max, np.minimum: min, np.fmax: max, np.fmin: min})
def _(builtin: Any, emit: Emitter, a: Integer, b: Integer) -> Value:
    return emit.call(builtin, a, b)


_EXTREMES: dict[np.ufunc, str] = {
    np.maximum: "maximum", np.minimum: "minimum", np.fmax: "maximumnum", np.fmin: "minimumnum",
}  # fmt: skip


@_meanings(_EXTREMES)
def _(name: str, emit: Emitter, a: Real, b: Real) -> Value:
    return call_c(emit, name, a, b)


@_meanings(_EXTREMES)
def _(name: str, emit: Emitter, a: AnyTime, b: AnyTime) -> Value:
    # The built-in keeps its first argument whenever either is NaT.
    takes_second = is_nat(emit, a if name.endswith("num") else b)
    return select(emit, takes_second, b, emit.call(max if "max" in name else min, a, b))


def _precedes(a: Any, b: Any, or_equals: bool) -> Any:
    """NumPy orders complex numbers by their real parts first, and none that holds a NaN."""
    if a.real == b.real:
        return a.imag <= b.imag if or_equals else a.imag < b.imag
    return a.real < b.real and not (math.isnan(a.imag) or math.isnan(b.imag))


_COMPLEX_ORDER: dict[np.ufunc, Callable[..., Any]] = {
    np.less: lambda a, b: _precedes(a, b, False),
    np.less_equal: lambda a, b: _precedes(a, b, True),
    np.greater: lambda a, b: _precedes(b, a, False),
    np.greater_equal: lambda a, b: _precedes(b, a, True),
    np.maximum: lambda a, b: a if cmath.isnan(a) or _precedes(b, a, True) else b,
    np.minimum: lambda a, b: a if cmath.isnan(a) or _precedes(a, b, True) else b,
    np.fmax: lambda a, b: a if cmath.isnan(b) or _precedes(b, a, True) else b,
    np.fmin: lambda a, b: a if cmath.isnan(b) or _precedes(a, b, True) else b,
}


@_meanings(_COMPLEX_ORDER)
def _order(routine: Any, emit: Emitter, a: Complex, b: AnyNumber) -> Value:
    type = result_type(emit, a, b)
    return call_routine(emit, routine, emit.convert(a, type), emit.convert(b, type))


@_meanings(_COMPLEX_ORDER)
def _(routine: Any, emit: Emitter, a: Real, b: Complex) -> Value:
    return _order(routine, emit, a, b)


def _register_routine(ufunc: np.ufunc, routine: Callable[..., Any]) -> None:
    @_meaning(ufunc)
    def _(emit: Emitter, *args: Real) -> Value:
        return call_float_routine(emit, routine, *args, slopes=[ufunc.__name__])


def _logaddexp(a: Any, b: Any) -> Any:
    return a + math.log(2) if a == b else max(a, b) + math.log1p(math.exp(-abs(a - b)))


def _logaddexp2(a: Any, b: Any) -> Any:
    return a + 1 if a == b else max(a, b) + math.log1p(math.exp2(-abs(a - b))) / math.log(2)


def _complex_expm1(z: Any) -> Any:
    if not abs(z.real) < 1:
        return cmath.exp(z) - 1
    real = math.expm1(z.real) * math.cos(z.imag) - 2 * math.sin(z.imag / 2) ** 2
    return complex(real, math.exp(z.real) * math.sin(z.imag))


def _complex_log1p(z: Any) -> Any:
    if not abs(z) < 0.5:
        return cmath.log(z + 1)
    return complex(math.log1p(z.real * (2 + z.real) + z.imag**2) / 2, cmath.phase(z + 1))


_register_routine(np.logaddexp, _logaddexp)
_register_routine(np.logaddexp2, _logaddexp2)
_register_routine(np.heaviside, lambda x, middle: 0 if x < 0 else 1 if x > 0 else x or middle)
_OF_COMPLEX: dict[np.ufunc, Callable[..., Any]] = {
    np.exp2: lambda z: cmath.exp(z * math.log(2)),
    np.log2: lambda z: cmath.log(z) / math.log(2),
    np.expm1: _complex_expm1,
    np.log1p: _complex_log1p,
    np.rint: lambda z: complex(np.rint(z.real), np.rint(z.imag)),
    np.sign: lambda z: z / abs(z) if z else 0 * abs(z) + 0j,
}


@_meanings(_OF_COMPLEX)
def _(routine: Any, emit: Emitter, z: Complex) -> Value:
    return call_float_routine(emit, routine, z)


@_meaning(np.sign)
def _(emit: Emitter, x: Real) -> Value:
    sign = call_routine(emit, lambda x: (x > 0) - (x < 0), x)
    return select(emit, emit.call(math.isnan, x).node, x, emit.convert(sign, x.node.type))


@_meaning(np.sign)
def _(emit: Emitter, x: Duration) -> Value:
    sign = emit.call(np.sign, scalar(x.node))
    if np.sign.resolve_dtypes((x.type.dtype, None))[1].kind == "f":  # In newer NumPy.
        return select(emit, is_nat(emit, x), emit.constant(math.nan), sign)
    return emit.convert(sign, x.type)


@_meaning(np.isnat, np.isnan)
def _(emit: Emitter, x: AnyTime) -> Value:
    return scalar(is_nat(emit, x))


@_meaning(np.isfinite)
def _(emit: Emitter, x: AnyTime) -> Value:
    return scalar(emit.invert(is_nat(emit, x)))


_meaning(np.signbit)(sign_bit)


@_meaning(np.spacing)
def _(emit: Emitter, x: Real) -> Value:
    type = float_type(emit, x).strong
    has_infinity = math.isinf(type.nearest(math.inf))
    away = emit.convert(emit.constant(math.inf if has_infinity else largest_finite(type)), type)
    gap = call_routine(
        emit,
        _spacing,
        emit.convert(x, type),
        away,
    )
    return as_result(emit, gap, type)


def _spacing(x: Any, away: Any) -> Any:
    return math.nan if abs(x) == away else math.nextafter(x, -away if x < 0 else away) - x


@_meaning(np.square)
def _(emit: Emitter, x: AnyNumber) -> Value:
    return emit.call(operator.mul, x, x)


@_meaning(np.reciprocal)
def _(emit: Emitter, x: Integer) -> Value:
    return call_routine(emit, lambda x: x * (abs(x) == 1), x)


@_meaning(np.reciprocal)
def _(emit: Emitter, x: AnyNumber) -> Value:
    return emit.call(operator.truediv, emit.convert(emit.constant(1), x.type.component), x)


@_meaning(np.float_power)
def _(emit: Emitter, base: AnyNumber, exponent: AnyNumber) -> Value:
    wide = emit.convert(base, complex128 if base.type.is_complex else float64)
    return emit.call(operator.pow, wide, exponent)


@_meaning(np.fmod)
def _(emit: Emitter, top: Integer, bottom: Integer) -> Value:
    type = result_type(emit, top, bottom)
    refuse_negative_constant(top, type)
    a, b = (emit.convert(emit.call(abs, each), uint64) for each in (top, bottom))
    size = emit.convert(emit.call(operator.mod, a, b), type)
    return select(emit, sign_bit(emit, top).node, emit.call(operator.neg, size), size)


@_meaning(np.bitwise_count)
def _(emit: Emitter, x: Integer) -> Value:
    return emit.convert(emit.call(Method("bit_count"), x), uint8)


@overload_each({*_DELEGATES, *_OWN})  # Last, so that `_OWN` is complete.
def _(ufunc: np.ufunc, emit: Emitter, *args: Value, out: Value | None = None) -> Value:
    name = f"`np.{ufunc.__name__}()`"
    inputs, outputs = list(map(emit.unwrap, args[: ufunc.nin])), list(args[ufunc.nin :])
    if out is not None:
        outputs += out.members if isinstance(out.type, Tuple) else [out]
    outputs = [emit.unwrap(each) for each in outputs if each.type != void]
    if len(inputs) != ufunc.nin or len(outputs) not in (0, ufunc.nout):
        raise TypingError(
            f"{name} takes {ufunc.nin} in and {ufunc.nout} out, "
            f"but was given {len(inputs)} and {len(outputs)}"
        )
    if outputs and ufunc.nout > 1:
        raise TypingError(f"{name} has two results, and so takes no output array")
    if outputs or any(map(is_array_like, inputs)):
        return on_arrays(emit, ufunc, inputs, outputs[0] if outputs else None)
    return _on_scalars(emit, ufunc, inputs)

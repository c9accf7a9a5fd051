"""NumPy's functions of scalars that are not ufuncs."""

import cmath
import math
from typing import Any

import numpy as np

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.declare import AnyNumber, Float, Integer, Real
from ptxjit.intrinsics.numbers.floats import call_float_routine, call_routine, float_type, select
from ptxjit.intrinsics.numbers.rounding import round_decimals
from ptxjit.intrinsics.numbers.ufuncs import strong
from ptxjit.types import largest_finite


@overload(np.where)
def _(emit: Emitter, condition: AnyNumber, x: AnyNumber, y: AnyNumber, /) -> Value:
    return strong(select(emit, emit.truth(condition), x, y))


@overload(np.round, np.around)
def _(emit: Emitter, a: Integer, decimals: Integer | None = None) -> Value:
    return a if decimals is None else emit.call(round, a, decimals)


@overload(np.round, np.around)
def _(emit: Emitter, a: Float, decimals: Integer | None = None) -> Value:
    if decimals is None or decimals.constant == 0:
        return emit.call(np.rint, a)
    return strong(round_decimals(emit, a, decimals, exact_ties=False))


@overload(np.angle)
def _(emit: Emitter, z: AnyNumber, /) -> Value:
    return strong(emit.call(cmath.phase, z))


@overload(np.isclose)
def _(
    emit: Emitter,
    a: AnyNumber,
    b: AnyNumber,
    rtol: Real | None = None,
    atol: Real | None = None,
    equal_nan: Integer | None = None,
) -> Value:
    type = float_type(emit, a, b)
    a, b = emit.convert(a, type), emit.convert(b, type)
    return call_routine(emit, _isclose, a, b, rtol or 1e-5, atol or 1e-8, equal_nan or False)


def _isclose(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: Any) -> Any:
    if equal_nan and np.isnan(a) and np.isnan(b):
        return True
    return a == b or (np.isfinite(b) and abs(a - b) <= atol + rtol * abs(b))


@overload(np.sinc)
def _(emit: Emitter, x: Real) -> Value:
    return strong(call_float_routine(emit, _sinc, x))


def _sinc(x: Any) -> Any:
    return math.sin(math.pi * x) / (math.pi * x) if x else 1


@overload_each({np.isposinf: math.inf, np.isneginf: -math.inf})
def _(infinity: float, emit: Emitter, x: Real) -> Value:
    return call_routine(emit, lambda x, infinity: x == infinity, x, infinity)


@overload(np.nan_to_num)
def _(
    emit: Emitter,
    x: Real,
    *,
    nan: Real | None = None,
    posinf: Real | None = None,
    neginf: Real | None = None,
) -> Value:
    result = x = strong(x)
    if x.type.is_float:
        largest = largest_finite(x.type)
        cases = (np.isnan, nan, 0), (np.isposinf, posinf, largest), (np.isneginf, neginf, -largest)
        for test, given, default in cases:
            stand_in = emit.convert(given or emit.constant(default), x.type)
            result = select(emit, emit.call(test, x).node, stand_in, result)
    return result

"""`round`, `math.floor` and `math.ceil`."""

import math
from typing import Annotated, Any

import numpy as np

from ptxjit import types
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, overload, overload_each
from ptxjit.frontend.values.value import DYNAMIC, Value
from ptxjit.intrinsics.declare import Float, Integer, Real
from ptxjit.intrinsics.numbers.floats import (
    as_result,
    call_c,
    call_routine,
    differentiated_as,
    working_type,
)
from ptxjit.intrinsics.numbers.maths import fma
from ptxjit.intrinsics.numbers.powers import square_and_multiply

Nothing = Annotated[Value, Accepts("None", lambda value: value.type == types.void)]

_LARGEST_POWER_OF_TEN = {types.float32: 38, types.float64: 308}


@overload_each({math.floor: "floor", math.ceil: "ceil"})
def _to_integer(name: str, emit: Emitter, x: Real, /) -> Value:
    return emit.call(int, x if x.type.is_integral else call_c(emit, name, x))


@overload(round)
def _(emit: Emitter, number: Real, ndigits: Nothing | None = None) -> Value:
    return _to_integer("roundeven", emit, number)


@overload(round)
def _(emit: Emitter, number: Integer, ndigits: Integer) -> Value:
    number = emit.call(int, number)
    return emit.convert(call_routine(emit, _round_integer, number, ndigits), number.type)


def _round_integer(number: Any, ndigits: Any) -> Any:
    if ndigits >= 0:
        return number
    if ndigits < -19:
        return number - number
    unit = np.uint64(10) ** -np.int64(ndigits)
    count, rest = divmod(np.uint64(abs(number)), unit)
    if rest > unit - rest or (rest == unit - rest and count & 1):
        count += 1
    return number.dtype.type(-count * unit if number < 0 else count * unit)


@overload(round)
def _(emit: Emitter, number: Float, ndigits: Integer) -> Value:
    if number.type.bits == 64 and DYNAMIC not in (number.constant, ndigits.constant):
        if abs(number.constant) < 1e308:  # Nearer the limit, Python may raise.
            exact = emit.constant(np.float64(round(number.constant, ndigits.constant)))
            return as_result(emit, exact, number.type)
    return round_decimals(emit, number, ndigits, exact_ties=True)


def round_decimals(emit: Emitter, number: Value, ndigits: Value, exact_ties: bool) -> Value:
    """Round to `ndigits`. Python judges ties by the exact value, and NumPy by `x * 10**n`."""
    working = working_type(number.type)
    x = emit.convert(number, working)
    limits = _LARGEST_POWER_OF_TEN[working], 2.0 ** types.precision(working)
    result = call_routine(emit, _round_float, x, ndigits, *limits, exact_ties)
    return as_result(emit, differentiated_as(emit, "round", result, x), number.type)


def _round_float(x: Any, ndigits: Any, most_digits: Any, whole_from: Any, exact_ties: Any) -> Any:
    if not math.isfinite(x) or ndigits > 2 * most_digits:
        return x
    if ndigits < -most_digits:
        return x * 0
    digits, one = abs(np.int64(ndigits)), x.dtype.type(1)
    scale = square_and_multiply(10 * one, min(digits, most_digits), one)
    further = square_and_multiply(10 * one, max(digits - most_digits, 0), one)
    if ndigits >= 0:
        scaled = x * further * scale
        lost = fma(x * further, scale, -scaled)
    else:
        scaled = x / scale
        lost = fma(-scaled, scale, x)
    if abs(scaled) >= whole_from:
        return x
    whole = np.rint(scaled)
    if exact_ties and abs(scaled - whole) == 0.5 and lost != 0:
        whole = math.copysign(scaled + math.copysign(0.5, lost), x)
    return whole / scale / further if ndigits >= 0 else whole * scale

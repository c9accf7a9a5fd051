"""`**`, `pow` and `math.pow` on real numbers."""

import math
import operator
from typing import Any

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values.value import DYNAMIC, Value
from ptxjit.intrinsics.declare import Integer, Real
from ptxjit.intrinsics.numbers.arithmetic import apply, result_type
from ptxjit.intrinsics.numbers.floats import (
    as_result,
    call_c,
    differentiated_as,
    float_type,
    select,
    working_type,
)
from ptxjit.ir import ops
from ptxjit.types import Number, float32

POWER = operator.pow, operator.ipow, pow

# Multiplying out loses up to half a unit in the last place for each factor. A whole float
# exponent asks for `pow`, so it is multiplied only while that is about as close as libdevice's.
_LARGEST_INTEGER_EXPONENT = 16
_LARGEST_FLOAT_EXPONENT = 4


@overload(*POWER)
def _(emit: Emitter, base: Integer, exp: Integer) -> Value:
    if exp.constant is not DYNAMIC and exp.constant < 0:
        return emit.call(operator.pow, emit.convert(base, emit.python_float), exp)
    base = emit.convert(base, result_type(emit, base, exp))
    if exp.constant is not DYNAMIC:
        return multiply_out(emit, base, int(exp.constant))
    emit.check(
        emit.call(operator.ge, exp, 0).node,
        ValueError,
        "an integer to a negative power that is not a constant; make the base a float",
    )
    if base.constant == 2:
        return emit.call(operator.lshift, multiply_out(emit, base, 0), exp)
    return emit.call(square_and_multiply, base, exp, multiply_out(emit, base, 0))


def square_and_multiply(base: Any, exponent: Any, result: Any) -> Any:
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


def multiply_out(emit: Emitter, base: Value, exponent: int) -> Value:
    if exponent <= 1:
        return base if exponent else emit.convert(emit.constant(1), base.type)
    root = multiply_out(emit, base, exponent // 2)
    square = emit.call(operator.mul, root, root)
    return emit.call(operator.mul, square, base) if exponent % 2 else square


@overload(*POWER)
def _(emit: Emitter, base: Real, exp: Real) -> Value:
    # Numba too keeps a float32 under an integer power.
    keeps_float32 = base.type is float32 and exp.type.is_integral
    return _float_power(emit, float32 if keeps_float32 else result_type(emit, base, exp), base, exp)


@overload(math.pow)
def _(emit: Emitter, x: Real, y: Real, /) -> Value:
    return _float_power(emit, float_type(emit, x, y), x, y)


def _float_power(emit: Emitter, type: Number, base: Value, exponent: Value) -> Value:
    working = working_type(type)
    base = emit.convert(base, working)
    if base.constant is DYNAMIC and (cheap := _without_pow(emit, base, exponent)) is not None:
        return as_result(emit, cheap, type)
    if base.constant == 2 and exponent.constant is DYNAMIC:
        return as_result(emit, call_c(emit, "exp2", emit.convert(exponent, working)), type)
    # A large odd exponent may round to an even float, and the fast `pow` takes no negative base.
    is_whole = exponent.type.is_integral or (
        exponent.constant is not DYNAMIC and exponent.constant % 1 == 0
    )
    size = call_c(emit, "fabs", base) if is_whole else base
    power = emit.convert(exponent, working)
    result = call_c(emit, "pow", size, power)
    if is_whole:
        odd = emit.truth(emit.call(operator.mod, exponent, 2))
        result = select(emit, odd, call_c(emit, "copysign", result, base), result)
    if emit.options.fastmath and working is float32:
        is_zero = emit.call(operator.eq, exponent, 0).node
        result = select(emit, is_zero, multiply_out(emit, base, 0), result)
    if is_whole or emit.options.fastmath:
        result = differentiated_as(emit, "pow", result, base, power)
    return as_result(emit, result, type)


def _without_pow(emit: Emitter, base: Value, exponent: Value) -> Value | None:
    known = exponent.constant
    if known is DYNAMIC:
        return None

    def reciprocal(value: Value) -> Value:
        return apply(emit, ops.DIV, base.type, emit.constant(1), value)

    limit = _LARGEST_FLOAT_EXPONENT if exponent.type.is_float else _LARGEST_INTEGER_EXPONENT
    if abs(known) <= limit and known == int(known):
        return multiply_out(emit, reciprocal(base) if known < 0 else base, abs(int(known)))
    if abs(known) != 0.5:
        return None
    root = call_c(emit, "sqrt", base)
    if not emit.options.fastmath:
        # Unlike `sqrt`, `pow` gives 0.0 for -0.0, and infinity for its negative.
        lowest = emit.compare(base.node, "==", -math.inf)
        root = call_c(emit, "fabs", select(emit, lowest, base, root))
        root = differentiated_as(emit, "sqrt", root, base)
    return reciprocal(root) if known < 0 else root

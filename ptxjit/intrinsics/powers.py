"""`**` on real numbers."""

import math
import operator
from typing import Any

from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.ir import ops
from ptxjit.frontend.overloads import overload
from ptxjit.frontend.values import DYNAMIC, Value
from ptxjit.intrinsics.arithmetic import apply, result_type
from ptxjit.intrinsics.declare import Integer, Real

_POWER = operator.pow, operator.ipow, pow

# Up to here, multiplying floats stays as close to the true power as libdevice's `pow` does.
_LARGEST_MULTIPLIED = 4


@overload(*_POWER)
def _(emit: Emitter, base: Integer, exponent: Integer) -> Value:
    if exponent.constant is not DYNAMIC and exponent.constant < 0:
        return emit.call(operator.pow, emit.convert(base, emit.python_float), exponent)
    base = emit.convert(base, result_type(emit, base, exponent))
    if exponent.constant is not DYNAMIC:
        return _multiply_out(emit, base, int(exponent.constant))
    emit.check(
        emit.call(operator.ge, exponent, 0).node,
        ValueError,
        "an integer to a negative power that is not a constant; make the base a float",
    )
    return emit.call(_square_and_multiply, base, exponent, _multiply_out(emit, base, 0))


def _square_and_multiply(base: Any, exponent: Any, result: Any) -> Any:
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


@overload(*_POWER)
def _(emit: Emitter, base: Real, exponent: Real) -> Value:
    type = result_type(emit, base, exponent)
    base, known = emit.convert(base, type), exponent.constant
    if base.constant is DYNAMIC and known is not DYNAMIC:
        if known in range(_LARGEST_MULTIPLIED + 1):
            return _multiply_out(emit, base, int(known))
        if known == -1:
            return apply(emit, ops.DIV, type, emit.constant(1), base)
    result = emit.call(math.pow, base, emit.convert(exponent, type))
    if exponent.type.is_integer and known is DYNAMIC:
        # A large odd exponent may have rounded to an even float.
        odd = emit.truth(emit.call(operator.and_, exponent, 1))
        signed = emit.call(math.copysign, result, base)
        result = Value(result.type, [emit.select(odd, signed.node, result.node)])
    return result if type.weak else emit.convert(result, type)


def _multiply_out(emit: Emitter, base: Value, exponent: int) -> Value:
    if exponent <= 1:
        return base if exponent else emit.convert(emit.constant(1), base.type)
    root = _multiply_out(emit, base, exponent // 2)
    square = apply(emit, ops.MUL, base.type, root, root)
    return apply(emit, ops.MUL, base.type, square, base) if exponent % 2 else square

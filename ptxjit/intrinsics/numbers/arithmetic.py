"""The arithmetic and bitwise operators on real numbers, with Python's meaning."""

import enum
import math
import operator
from typing import Any

import numpy as np

from ptxjit import types
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values import promotion
from ptxjit.frontend.values.conversion import refuse_negative_constant
from ptxjit.frontend.values.value import DYNAMIC, Value, scalar, tuple_of
from ptxjit.intrinsics.constants import number
from ptxjit.intrinsics.declare import Integer, Real, with_in_place
from ptxjit.intrinsics.numbers.floats import call_float_routine
from ptxjit.ir import ops
from ptxjit.ir.nodes import Op, const
from ptxjit.types import IntegerEnumeration, Number


def result_type(emit: Emitter, left: Value, right: Value) -> Number:
    return promotion.arithmetic_type(left.type, right.type, emit.options.weak_floats)


def apply(emit: Emitter, op: Op, type: Number, left: Value, right: Value) -> Value:
    """`op` on both operands as `type`."""
    a, b = emit.convert(left, type).node, emit.convert(right, type).node
    if op is ops.DIV and emit.options.fastmath and b.op is ops.FAST_MATH and b.attr == "sqrt":
        op, b = ops.MUL, emit.op(ops.FAST_MATH, b.type, *b.args, attr="rsqrt")
    return number(type, emit.binary(op, a, b, emit.float_mode if type.is_float else None))


@overload_each(with_in_place({operator.add: ops.ADD, operator.sub: ops.SUB}))
def _(op: Op, emit: Emitter, left: Real, right: Real) -> Value:
    return apply(emit, op, result_type(emit, left, right), left, right)


@overload(operator.mul, operator.imul)
def _(emit: Emitter, left: Real, right: Real) -> Value:
    type = result_type(emit, left, right)
    site = emit.site, emit.span
    if _is_unsigned_product(left, right) and site not in emit.ordinary_products:
        emit.unsigned_products.append(site)
        type = types.uint64
    return apply(emit, ops.MUL, type, left, right)


def _is_unsigned_product(left: Value, right: Value) -> bool:
    """Whether both factors are 32-bit unsigned, so that their product may pass 2**63."""

    def is_large_constant(value: Value) -> bool:
        constant = value.constant
        return (
            value.type.strong is types.int64
            and type(constant) is int
            and 2**31 <= constant <= 2**32
        )

    factors = left, right
    return any(each.type is types.uint32 for each in factors) and all(
        each.type is types.uint32 or is_large_constant(each) for each in factors
    )


@overload(operator.truediv, operator.itruediv)
def _(emit: Emitter, left: Real, right: Real) -> Value:
    type = result_type(emit, left, right)
    return apply(emit, ops.DIV, type if type.is_float else emit.python_float, left, right)


@overload_each(with_in_place({operator.floordiv: ops.FLOORDIV, operator.mod: ops.MOD}))
def _divide_integers(op: Op, emit: Emitter, left: Integer, right: Integer) -> Value:
    type = result_type(emit, left, right)
    refuse_negative_constant(left, type)
    refuse_negative_constant(right, type)
    message = "integer division or modulo by zero"
    emit.check(emit.truth(right), ZeroDivisionError, message, level=ops.Level.DEBUG)
    return apply(emit, op, type, left, right)


@overload(divmod)
def _(emit: Emitter, left: Integer, right: Integer) -> Value:
    return tuple_of(_divide_integers(op, emit, left, right) for op in (ops.FLOORDIV, ops.MOD))


def _float_divmod(top: Any, bottom: Any) -> tuple[Any, Any]:
    """`divmod`, from the exact remainder: `floor(top / bottom)` is wrong if that rounds up."""
    remainder = math.fmod(top, bottom)
    quotient = (top - remainder) / bottom
    if remainder != 0 and (remainder < 0) != (bottom < 0):
        remainder += bottom
        quotient -= 1
    elif remainder == 0:
        remainder = math.copysign(0, bottom)
    if bottom == 0:
        return top / bottom, remainder
    # The quotient is within rounding of a whole number.
    whole = np.floor(quotient)
    if quotient - whole > 0.5:
        whole += 1
    return math.copysign(whole, whole if whole != 0 else top / bottom), remainder


@overload(divmod)
def _(emit: Emitter, left: Real, right: Real) -> Value:
    type = result_type(emit, left, right)
    if left.constant is not DYNAMIC and right.constant is not DYNAMIC and right.constant:
        exact = divmod(type.nearest(left.constant), type.nearest(right.constant) or math.nan)
        return tuple_of(number(type, const(type.strong, each)) for each in exact)
    return call_float_routine(emit, _float_divmod, left, right, type=type, slopes=["floor", "mod"])


@overload_each(with_in_place({operator.floordiv: 0, operator.mod: 1}))
def _(which: int, emit: Emitter, left: Real, right: Real) -> Value:
    return emit.call(divmod, left, right).members[which]


BITWISE = with_in_place({operator.and_: ops.AND, operator.or_: ops.OR, operator.xor: ops.XOR})


@overload_each(BITWISE)
def _(op: Op, emit: Emitter, left: Integer, right: Integer) -> Value:
    type = promotion.common_type(left.type, right.type, True)
    is_flag = isinstance(type, IntegerEnumeration) and issubclass(type.members, enum.Flag)
    return apply(emit, op, type if is_flag else type.strong, left, right)


@overload_each(with_in_place({operator.lshift: ops.SHL, operator.rshift: ops.SHR}))
def _(op: Op, emit: Emitter, left: Integer, right: Integer) -> Value:
    return apply(emit, op, result_type(emit, left, left), left, right)


@overload(operator.invert, operator.inv)
def _(emit: Emitter, value: Integer) -> Value:
    if isinstance(value.type, IntegerEnumeration) and issubclass(value.type.members, enum.Flag):
        return invert_flag(emit, value)
    return scalar(emit.invert(value.node))


def invert_flag(emit: Emitter, flag: Value) -> Value:
    """As in Python, the complement holds only flags that the class has."""
    every = (~flag.type.members(0)).value
    return Value(flag.type, [emit.binary(ops.AND, emit.invert(flag.node), every)])


@overload(operator.pos)
def _(emit: Emitter, value: Real) -> Value:
    return value if value.type.is_float else emit.convert(value, result_type(emit, value, value))


def negated(emit: Emitter, value: Value) -> Value:
    """`-value`, for a float or a complex number."""
    return Value(value.type, [emit.op(ops.NEG, part.type, part) for part in value.parts])


@overload(operator.neg)
def _(emit: Emitter, value: Real) -> Value:
    if value.type.is_float:
        return negated(emit, value)
    return emit.call(operator.sub, 0, value)


@overload(abs, operator.abs)
def _(emit: Emitter, value: Real) -> Value:
    if value.type.is_float:
        return emit.convert(emit.call(math.fabs, value), value.type)
    wide = emit.call(operator.pos, value).node
    if not value.type.is_signed:
        return scalar(wide)
    return scalar(emit.binary(ops.MAX, wide, emit.binary(ops.SUB, 0, wide)))

"""The operators on complex numbers.

As in C and in Python since 3.14, a real operand has no imaginary part, rather than a zero one.
"""

import cmath
import math
import operator
from typing import Annotated, Any

import numpy as np

from ptxjit import types
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Attribute, Method, constant_of, overload, overload_each
from ptxjit.frontend.values import promotion
from ptxjit.frontend.values.value import DYNAMIC, Value, scalar
from ptxjit.intrinsics.constants import number
from ptxjit.intrinsics.declare import AnyNumber, number_kind, with_in_place
from ptxjit.intrinsics.numbers.arithmetic import negated, result_type
from ptxjit.intrinsics.numbers.floats import as_result, call_float_routine, call_routine, float_type
from ptxjit.intrinsics.numbers.powers import POWER, multiply_out, square_and_multiply
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, Op, const
from ptxjit.types import Number

Complex = Annotated[Value, number_kind("a complex number", "c")]

_LARGEST_MULTIPLIED = 100  # As in CPython.


@constant_of(complex)
def _(emit: Emitter, value: complex) -> Value:
    parts = (const(types.float64, part) for part in (value.real, value.imag))
    return number(promotion.complex_of(emit.python_float), *parts)


@overload(complex)
def _(emit: Emitter, real: AnyNumber | None = None, imag: AnyNumber | None = None) -> Value:
    real = real or emit.constant(0)
    given = [real] if imag is None else [real, imag]
    type = promotion.complex_of(float_type(emit, *given).component)
    a, b = emit.convert(real, type).parts
    if imag is not None:
        c, d = emit.convert(imag, type).parts
        a = emit.binary(ops.SUB, a, d) if imag.type.is_complex else a
        b = emit.binary(ops.ADD, b, c) if real.type.is_complex else c
    return number(type, a, b)


@overload(Attribute("real"), np.real)
def _(emit: Emitter, val: AnyNumber) -> Value:
    return Value(val.type.component, val.parts[:1])


@overload(Attribute("imag"), np.imag)
def _(emit: Emitter, val: AnyNumber) -> Value:
    if val.type.is_complex:
        return Value(val.type.component, val.parts[1:])
    return Value(val.type if val.type.weak else val.node.type, [const(val.node.type, 0)])


@overload(Method("conjugate"), Method("conj"))
def _(emit: Emitter, value: AnyNumber) -> Value:
    if not value.type.is_complex:
        return value
    return Value(value.type, [value.parts[0], negated(emit, value).parts[1]])


@overload(operator.pos)
def _(emit: Emitter, value: Complex) -> Value:
    return value


@overload(operator.neg)
def _(emit: Emitter, value: Complex) -> Value:
    return negated(emit, value)


@overload(abs, operator.abs)
def _(emit: Emitter, value: Complex) -> Value:
    return emit.call(math.hypot, *(Value(value.type.component, [part]) for part in value.parts))


def _operands(emit: Emitter, left: Value, right: Value) -> tuple[Number, list[Node]]:
    type = result_type(emit, left, right)
    return type, [*emit.convert(left, type).parts, *emit.convert(right, type).parts]


def _compute(emit: Emitter, op: Op, left: Node, right: Node) -> Node:
    return emit.binary(op, left, right, emit.float_mode)


@overload_each(with_in_place({operator.add: ops.ADD, operator.sub: ops.SUB}), either_way=True)
def _(op: Op, emit: Emitter, left: Complex, right: AnyNumber) -> Value:
    type, (a, b, c, d) = _operands(emit, left, right)
    if not right.type.is_complex:
        imag = b
    elif left.type.is_complex:
        imag = _compute(emit, op, b, d)
    else:
        imag = d if op is ops.ADD else emit.op(ops.NEG, d.type, d)
    return number(type, _compute(emit, op, a, c), imag)


@overload(operator.mul, operator.imul, either_way=True)
def _(emit: Emitter, left: Complex, right: AnyNumber) -> Value:
    if not left.type.is_complex:
        left, right = right, left
    type, (a, b, c, d) = _operands(emit, left, right)
    real, imag = _compute(emit, ops.MUL, a, c), _compute(emit, ops.MUL, b, c)
    if right.type.is_complex:
        real = _compute(emit, ops.SUB, real, _compute(emit, ops.MUL, b, d))
        imag = _compute(emit, ops.ADD, imag, _compute(emit, ops.MUL, a, d))
    return number(type, real, imag)


@overload(operator.truediv, operator.itruediv, either_way=True)
def _(emit: Emitter, left: Complex, right: AnyNumber) -> Value:
    type, (a, b, c, d) = _operands(emit, left, right)
    if not right.type.is_complex:
        return number(type, _compute(emit, ops.DIV, a, c), _compute(emit, ops.DIV, b, c))
    return as_result(emit, emit.call(_divide, *map(scalar, (a, b, c, d))), type)


def _divide(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Smith's algorithm ("Algorithm 116: Complex division", 1962), which squares nothing."""
    if c == 0 and d == 0:
        return complex(a / abs(c), b / abs(c))
    if abs(c) < abs(d):
        a, b, c, d = b, -a, d, -c
    ratio = d / c
    size = c + d * ratio
    return complex((a + b * ratio) / size, (b - a * ratio) / size)


@overload(*POWER, either_way=True)
def _(emit: Emitter, base: Complex, exponent: AnyNumber) -> Value:
    type, known = result_type(emit, base, exponent), exponent.constant
    if known is not DYNAMIC and known in range(-_LARGEST_MULTIPLIED, _LARGEST_MULTIPLIED + 1):
        result = multiply_out(emit, emit.convert(base, type), abs(int(known.real)))
        return emit.call(operator.truediv, 1, result) if known.real < 0 else result
    if known == 0.5:
        return as_result(
            emit, call_routine(emit, cmath.sqrt, emit.convert(base, type.strong)), type
        )
    return call_float_routine(emit, _power, base, exponent, type=type, slopes=["complex"])


def _power(base: Any, exponent: Any) -> Any:
    one = base.dtype.type(1)
    if exponent.imag == 0 and abs(exponent.real) <= _LARGEST_MULTIPLIED:
        if exponent.real.is_integer():
            result = square_and_multiply(base, int(abs(exponent.real)), one)
            return one / result if exponent.real < 0 else result
    if base == 0:
        return one * (0 if exponent.real > 0 else math.nan)
    size, angle = abs(base), cmath.phase(base)
    length, phase = math.pow(size, exponent.real), angle * exponent.real
    if exponent.imag != 0:
        length *= math.exp(-angle * exponent.imag)
        phase += exponent.imag * math.log(size)
    return cmath.rect(length, phase)


@overload_each([operator.eq, operator.ne], either_way=True)
def _(test: Any, emit: Emitter, left: Complex, right: AnyNumber) -> Value:
    reals, imags = (
        emit.call(operator.eq, emit.call(part, left), emit.call(part, right)).node
        for part in (Attribute("real"), Attribute("imag"))
    )
    equal = emit.binary(ops.AND, reals, imags)
    return scalar(equal if test is operator.eq else emit.invert(equal))

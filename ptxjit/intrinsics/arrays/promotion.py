"""Applies NumPy's rules of promotion to the operands of an operation on arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values.promotion import is_numpy_integer
from ptxjit.frontend.values.value import DYNAMIC, Value
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.temporaries import element_of
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST
from ptxjit.types import Array, Number, int64

_COMPARISONS = np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal


def kinds_of(emit: Emitter, operands: Sequence[Value]) -> list[rules.Kind] | None:
    """None unless they are all numbers, or arrays of numbers."""
    kinds: list[rules.Kind] = []
    for operand in operands:
        is_array = isinstance(operand.type, Array)
        type = element_of(operand) if is_array else operand.type
        if not isinstance(type, Number):
            return None
        if type.weak:
            kinds.append(complex if type.is_complex else float)
        elif is_array or not type.is_integer or is_numpy_integer(operand):
            kinds.append(type.strong)
        else:
            kinds.append(int)
            emit.takes_python_ints |= operand.constant is DYNAMIC
    return kinds


def promoted(emit: Emitter, operand: Value, kind: rules.Kind, type: Number) -> Value:
    """An operand that is a number, as `type`. As in NumPy, a Python integer must fit."""
    if isinstance(operand.type, Array):
        return operand
    if kind is int and type.is_integer and type is not int64:
        wide = emit.cast(operand.node, int64)
        fits = emit.compare(wide, ">=", type.min)
        fits = emit.binary(ops.AND, fits, emit.compare(wide, "<=", min(type.max, int64.max)))
        if fits.op is CONST and not fits.attr:
            raise TypingError(
                f"the integer {wide.attr} is out of bounds for {type}",
                at=operand.span,
                hint="widen the array first, with `.astype(np.int64)`",
            )
        emit.check(fits, OverflowError, "the integer ", wide, f" is out of bounds for {type}")
    return emit.convert(operand, type)


def in_numpy_types(
    emit: Emitter,
    ufunc: np.ufunc,
    on_scalars: Callable[..., Value],
    operands: Sequence[Value],
    result: int = 0,
) -> tuple[Callable[..., Value], list[Value]]:
    """What `ufunc` does to one element of each operand, and the operands to give it."""
    kinds = kinds_of(emit, operands)
    if kinds is None:
        return on_scalars, list(operands)
    is_integral = [kind is int or (isinstance(kind, Number) and kind.is_integral) for kind in kinds]
    if ufunc in _COMPARISONS and all(is_integral):
        return on_scalars, list(operands)  # Integers are compared by value.
    inputs, outputs = rules.loop_types(ufunc, kinds)
    output = outputs[result]
    if ufunc is np.power and is_integral[1] and operands[1].constant is not DYNAMIC:
        if output.is_integral and operands[1].constant < 0:
            raise TypingError(
                "an array of integers cannot be raised to a negative power",
                hint="make the exponent a float",
            )
        inputs[1] = operands[1].type  # So that it is multiplied out.
    # NumPy takes a square root, which differs from `pow` at -0.0 and at minus infinity.
    is_root = ufunc is np.power and output.is_float and operands[1].constant == 0.5

    def compute(*items: Value) -> Value:
        if is_root:
            return emit.convert(emit.call(np.sqrt, emit.convert(items[0], output)), output)
        return emit.convert(on_scalars(*map(emit.convert, items, inputs)), output)

    return compute, [promoted(emit, *each) for each in zip(operands, kinds, inputs, strict=True)]

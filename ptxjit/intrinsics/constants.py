"""How literals, globals and closure variables become values."""

import math
from typing import Any

import numpy as np

from ptxjit import types
from ptxjit.errors import ArgumentError, TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import constant_of
from ptxjit.frontend.values.promotion import as_numpy_scalar
from ptxjit.frontend.values.value import Value, scalar
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import Number

# Between these magnitudes, a double rounds to a float32 that is neither 0 nor infinite.
_FLOAT32_RANGE = 2.0**-150, 2.0**128 - 2.0**103


def number(type: Number, *parts: Node) -> Value:
    """A number of `type`, except that a constant which float32 would ruin is not weak."""
    if type.weak and any(part.op is CONST and _ruined_by_float32(part.attr) for part in parts):
        type = type.strong
    return Value(type, parts)


def _ruined_by_float32(value: float) -> bool:
    least, greatest = _FLOAT32_RANGE
    return value != 0 and math.isfinite(value) and not least < abs(value) < greatest


@constant_of(bool)
def _(emit: Emitter, value: bool) -> Value:
    return scalar(const(types.boolean, value))


@constant_of(int)
def _(emit: Emitter, value: int) -> Value:
    if not types.int64.min <= value <= types.uint64.max:
        raise TypingError(f"a constant of {value.bit_length()} bits does not fit in 64")
    return scalar(const(types.int64 if value <= types.int64.max else types.uint64, value))


@constant_of(float)
def _(emit: Emitter, value: float) -> Value:
    return number(emit.python_float, const(types.float64, value))


@constant_of(np.generic)
def _(emit: Emitter, value: Any) -> Value:
    try:
        type = types.from_dtype(value.dtype)
    except ArgumentError as error:
        raise TypingError(str(error)) from None
    if not isinstance(type, Number):
        raise TypingError(f"a constant of type {type} is not supported", hint="pass it in an array")
    parts = (value.real, value.imag) if type.is_complex else (value,)
    return as_numpy_scalar(Value(type, [const(type.leaves[0], part.item()) for part in parts]))

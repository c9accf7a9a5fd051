"""Scalars on the host: their types in a kernel, and the words that carry them there."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from ptxjit import types
from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.types import Enumeration, IntegerEnumeration, Number, Time, Type

Scalar = Number | Time | Enumeration

_WORD = 2**64 - 1
_KINDS = "biufc"


def scalar_type(value: Any, weak_floats: bool) -> Type | None:
    """The type of a number, a datetime64, a timedelta64 or an enum member; otherwise None."""
    if isinstance(value, enum.Enum):
        return types.enum_type(type(value))
    if isinstance(value, np.generic):
        return None if isinstance(value, np.void) else types.from_dtype(value.dtype)
    if isinstance(value, bool):
        return types.boolean
    if isinstance(value, int):
        if not types.int64.min <= value <= types.uint64.max:
            raise ArgumentError(f"an integer of {value.bit_length()} bits does not fit in 64")
        return types.int64 if value <= types.int64.max else types.uint64
    if isinstance(value, float):
        return types.pyfloat if weak_floats else types.float64
    if isinstance(value, complex):
        return types.pycomplex if weak_floats else types.complex128
    return None


def scalar_fits(given: Type, parameter: Type) -> bool:
    """Whether a scalar of type `given` may be passed where `parameter` was declared.

    A number may be of the parameter's kind or a simpler one, and integers go by value. A time may
    be in any unit that converts exactly.
    """
    if isinstance(given, Time) and isinstance(parameter, Time):
        return given.kind == parameter.kind and bool(np.can_cast(given.dtype, parameter.dtype))
    if isinstance(given, Number) and isinstance(parameter, Number):
        if isinstance(parameter, IntegerEnumeration):
            return given is parameter
        both_integers = given.is_integer and parameter.is_integer
        return both_integers or _KINDS.index(given.kind) <= _KINDS.index(parameter.kind)
    return given == parameter


def scalar_words(name: str, value: Any, type: Scalar) -> list[int]:
    """The bits of each leaf of `value` as a `type` that it fits, as unsigned 64-bit words."""
    if isinstance(type, Enumeration):
        return [type.encode(value) & _WORD]
    if isinstance(type, Time):
        return [int(value.astype(type.dtype).view(np.int64)) & _WORD]
    if type.is_integral:
        if not type.min <= int(value) <= type.max:
            raise InvalidValueError(f"argument `{name}` is {value}, which does not fit in {type}")
        return [int(value) & _WORD]
    nearest = type.nearest(value)
    parts = [nearest.real, nearest.imag] if type.is_complex else [nearest]
    component = type.component
    words: list[int] = np.array(parts, component.dtype).view(f"u{component.itemsize}").tolist()
    return words

"""`int`, `float` and `bool`, and types used as casts."""

import operator
from typing import Annotated

import numpy as np

from ptxjit import types
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.overloads import Accepts, overload
from ptxjit.frontend.values import Value, scalar
from ptxjit.intrinsics.constants import number
from ptxjit.intrinsics.declare import AnyNumber, Real, element_type
from ptxjit.types import Number


def _names_number_type(value: Value) -> bool:
    named = value.constant
    is_numpy_class = isinstance(named, type) and issubclass(named, np.generic)
    is_type = is_numpy_class or isinstance(named, Number | np.dtype)
    return is_type and isinstance(element_type(value), Number)


NumberType = Annotated[Value, Accepts("a number type", _names_number_type)]


@overload(operator.call)
def _(emit: Emitter, type: NumberType, value: AnyNumber) -> Value:
    target = element_type(type)
    assert target is not None
    return emit.convert(value, target)


@overload(int)
def _(emit: Emitter, value: Real) -> Value:
    return value if value.type is types.uint64 else emit.convert(value, types.int64)


@overload(float)
def _(emit: Emitter, value: Real) -> Value:
    return number(emit.python_float, emit.cast(value.node, types.float64))


@overload(bool)
def _(emit: Emitter, value: Value) -> Value:
    return scalar(emit.truth(value))

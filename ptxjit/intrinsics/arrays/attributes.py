"""What an array says about itself, and the methods that are NumPy's functions of it."""

from typing import Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Attribute, Method, overload, overload_each
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value, scalar, static, tuple_of
from ptxjit.intrinsics.declare import AnyArray
from ptxjit.ir import ops

_SAME_AS_FUNCTIONS = """
    all any argmax argmin argsort cumprod cumsum dot max mean min prod round searchsorted std sum
    trace var
"""


@overload(Attribute("shape"), np.shape)
def _(emit: Emitter, array: AnyArray) -> Value:
    return tuple_of(map(scalar, arrays.extents(array)))


@overload(Attribute("strides"))
def _(emit: Emitter, array: AnyArray) -> Value:
    return tuple_of(map(scalar, arrays.byte_strides(emit, array)))


@overload(Attribute("size"), np.size)
def _(emit: Emitter, array: AnyArray) -> Value:
    return scalar(arrays.size(emit, array))


@overload(Attribute("ndim"), np.ndim)
def _(emit: Emitter, array: AnyArray) -> Value:
    return emit.constant(array.type.ndim)


@overload(Attribute("dtype"))
def _(emit: Emitter, array: AnyArray) -> Value:
    return static(array.type.element.dtype)


@overload(len)
def _(emit: Emitter, array: AnyArray) -> Value:
    if array.type.ndim == 0:
        raise TypingError(f"{array.describe('this array')} has no axes, and so no `len()`")
    return scalar(arrays.extents(array)[0])


@overload(Attribute("itemsize"))
def _(emit: Emitter, array: AnyArray) -> Value:
    return emit.constant(array.type.element.itemsize)


@overload(Attribute("nbytes"))
def _(emit: Emitter, array: AnyArray) -> Value:
    size = arrays.size(emit, array)
    return scalar(emit.binary(ops.MUL, size, array.type.element.itemsize, ops.EXACT))


@overload_each({Method(name): getattr(np, name) for name in _SAME_AS_FUNCTIONS.split()})
def _(function: Any, emit: Emitter, array: AnyArray, /, *args: Value, **kwargs: Value) -> Value:
    return emit.call(function, array, *args, **kwargs)

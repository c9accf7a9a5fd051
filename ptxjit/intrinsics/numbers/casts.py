"""`int`, `float` and `bool`, types used as casts, and what a scalar says about its type."""

import functools
import math
import operator
from typing import Annotated, Any

import numpy as np

from ptxjit import types
from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, Attribute, Method, overload, overload_each
from ptxjit.frontend.values.promotion import as_numpy_scalar
from ptxjit.frontend.values.value import Value, scalar, static
from ptxjit.intrinsics.constants import number
from ptxjit.intrinsics.declare import (
    PYTHON_CLASSES,
    AnyNumber,
    DType,
    Float,
    Integer,
    Real,
    String,
    element_of,
    element_type,
    typed,
)
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, const
from ptxjit.types import Array, Element, Number, Time, boolean, int64


def _names_number_type(value: Value) -> bool:
    named = value.constant
    if isinstance(named, str) or (isinstance(named, type) and not issubclass(named, np.generic)):
        return False
    return isinstance(element_type(value), Number)


def _names_limits(value: Value) -> bool:
    return isinstance(value.constant, type) and issubclass(value.constant, np.finfo | np.iinfo)


NumberType = Annotated[Value, Accepts("a number type", _names_number_type)]
Scalar = Annotated[Value, typed("a number or a time", Number, Time)]


def cast(emit: Emitter, value: Value, target: Element) -> Value:
    """An explicit cast, which unlike a store also turns a time into its count."""
    if isinstance(value.type, Time) and isinstance(target, Number):
        value = Value(int64, value.parts, value.span)
    return as_numpy_scalar(emit.convert(value, target))


def parse(emit: Emitter, function: Any, *args: Any) -> Value:
    """The constant that `function` makes of a string, as in `float("inf")`."""
    try:
        return emit.constant(function(*args))
    except (ValueError, TypeError, OverflowError) as error:
        raise TypingError(str(error)) from None


@overload(operator.call)
def _(emit: Emitter, type: NumberType, /, *args: Value) -> Value:
    target = element_of(type)
    [value, *others] = map(emit.unwrap, args or [emit.constant(0)])
    if len(others) == 1 and isinstance(target, Number) and target.is_complex:
        return emit.convert(emit.call(complex, *args), target)
    if others:
        raise TypingError(f"a cast to {target} takes one value, but this has {len(args)}")
    if isinstance(value.constant, str):
        return parse(emit, target.dtype.type, value.constant)
    if isinstance(value.type, Array) and value.type.ndim:
        return emit.call(np.asarray, value, type)
    if not isinstance(value.type, Number | Time):
        raise TypingError(
            f"cannot cast {value.describe()}, which is {value.type}, to {target}", value.span
        )
    return cast(emit, value, target)


@overload(int, math.trunc)
def _(emit: Emitter, x: Real, /) -> Value:
    return emit.convert(x, types.uint64 if x.type.strong is types.uint64 else int64)


@overload(operator.index)
def _(emit: Emitter, x: Integer, /) -> Value:
    return emit.call(int, x)


@overload(float)
def _(emit: Emitter, x: Real, /) -> Value:
    if x.type is types.float32 and not emit.options.weak_floats:
        return x  # As in Numba.
    return number(emit.python_float, emit.convert(x, types.float64).node)


@overload(bool)
def _(emit: Emitter, x: Value, /) -> Value:
    return scalar(emit.truth(x))


@overload_each([bool, int, float, complex])
def _(function: type, emit: Emitter) -> Value:
    return emit.constant(function())


@overload_each([bool, int, float, complex])
def _(function: type, emit: Emitter, text: String, /) -> Value:
    return parse(emit, function, text.constant)


@overload(Method("astype"))
def _(emit: Emitter, value: Scalar, dtype: DType) -> Value:
    return cast(emit, value, element_of(dtype))


@overload(Method("item"))
def _(emit: Emitter, value: AnyNumber) -> Value:
    return emit.call(PYTHON_CLASSES[value.type.kind], value)


@overload(Method("view"))
def _(emit: Emitter, value: Scalar, dtype: DType) -> Value:
    target = element_of(dtype)
    if not isinstance(target, Number | Time) or target.itemsize != value.type.itemsize:
        raise TypingError(
            f"cannot view {value.describe()}, which is {value.type}, as {target}",
            hint=f"a view needs a scalar type of the same size, {value.type.itemsize} bytes",
        )
    return reinterpret(emit, value, target)


def reinterpret(emit: Emitter, value: Value, target: Number | Time) -> Value:
    """The same bits as a type of the same size."""
    if value.type is boolean or target is boolean:
        return emit.convert(value, target)
    if len(value.parts) < len(target.leaves):
        word = reinterpret(emit, value, types.uint64).node
        halves = (emit.cast(emit.binary(ops.SHR, word, at), types.uint32) for at in (0, 32))
        parts = [reinterpret(emit, scalar(half), types.float32).node for half in halves]
        return Value(target, parts)
    if len(value.parts) > len(target.leaves):
        low, high = (
            emit.cast(reinterpret(emit, scalar(part), types.uint32).node, types.uint64)
            for part in value.parts
        )
        word = emit.binary(ops.OR, low, emit.binary(ops.SHL, high, 32))
        return reinterpret(emit, scalar(word), target)
    leaf = target.leaves[0]
    assert isinstance(leaf, Number)
    if value.parts[0].type is leaf:
        return Value(target, value.parts)
    node = value.node
    if node.type.is_integer and leaf.is_integer:
        return Value(target, [emit.cast(node, leaf)])
    if node.op is CONST:
        viewed = np.array(node.attr, node.type.dtype).view(leaf.dtype).item()
        if viewed == viewed:  # A constant would lose the payload of a NaN.
            return Value(target, [const(leaf, viewed)])
    return Value(target, [emit.op(ops.BITCAST, leaf, node)])


@overload(Attribute("dtype"))
def _(emit: Emitter, value: Scalar) -> Value:
    return static(value.type.dtype)


@overload(Attribute("itemsize"))
def _(emit: Emitter, value: Scalar) -> Value:
    return emit.constant(value.type.itemsize)


@overload(Method("is_integer"))
def _(emit: Emitter, value: Integer) -> Value:
    return emit.constant(True)


@overload(Method("is_integer"))
def _(emit: Emitter, value: Float) -> Value:
    return emit.call(operator.eq, emit.call(operator.sub, value, emit.call(np.trunc, value)), 0)


@overload(np.dtype)
def _(emit: Emitter, dtype: DType) -> Value:
    return static(element_of(dtype).dtype)


@overload(operator.call)
def _(
    emit: Emitter, info: Annotated[Value, Accepts("finfo or iinfo", _names_limits)], of: Value, /
) -> Value:
    element = of.type if isinstance(of.type, Number) else element_type(of)
    kinds, wanted = (
        ("fc", "a float") if issubclass(info.constant, np.finfo) else ("iu", "an integer")
    )
    if not isinstance(element, Number) or element.kind not in kinds:
        raise TypingError(
            f"{info.type} needs {wanted} type, but {of.describe()} is not one", of.span
        )
    return static(_limits(element.strong))


@functools.cache
def _limits(type: Number) -> Any:
    """One object for each type, since constant objects are compared by identity."""
    if type in types.FROM_ML_DTYPES:
        import ml_dtypes

        return ml_dtypes.finfo(type.dtype)  # type: ignore[no-untyped-call]
    return np.iinfo(type.dtype) if type.is_integer else np.finfo(type.dtype)

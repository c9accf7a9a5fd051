"""NumPy's functions that make an array: `np.array`, `np.zeros`, `copy` and their kin."""

import math
import operator
from typing import Annotated, Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, Attribute, Method, overload, overload_each
from ptxjit.frontend.values.value import DYNAMIC, NONE, Value, scalar, tuple_of
from ptxjit.intrinsics import declare
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.assignment import common_shape
from ptxjit.intrinsics.arrays.deferral import Known
from ptxjit.intrinsics.arrays.expressions import (
    as_operand,
    define,
    elementwise,
    from_sequence,
    read_all,
    read_broadcast,
    shape_of,
    start_reading,
    stored_copy,
)
from ptxjit.intrinsics.arrays.extents import fixed_shape
from ptxjit.intrinsics.arrays.reshaping import extent_node
from ptxjit.intrinsics.arrays.shapes import equal, require
from ptxjit.intrinsics.arrays.temporaries import (
    ArrayLike,
    element_of,
    filled,
    holding_all,
    is_sequence,
    new_array,
)
from ptxjit.intrinsics.declare import AnyArray, ConstantBool, DType, Integer, Real
from ptxjit.intrinsics.ranges import Range
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.types import Array, Characters, Element, Number, float64, int64, void

MaybeDType = Annotated[
    Value, Accepts("a dtype", lambda v: v.type == void or declare.element_type(v) is not None)
]
RealArray = Annotated[
    Value,
    Accepts("an array", lambda v: isinstance(v.type, Array) and isinstance(element_of(v), Number)),
]


def named_element(dtype: Value) -> Element | None:
    return None if dtype.type == void else declare.element_of(dtype)


def shape_from(emit: Emitter, shape: Value) -> list[Node]:
    extents = [
        extent_node(emit, each) for each in (shape.members if is_sequence(shape) else [shape])
    ]
    for extent in extents:
        require(emit, emit.compare(extent, ">=", 0), "an extent cannot be ", extent)
    return extents


def _full(emit: Emitter, shape: list[Node], fill: Value, element: Element | None) -> Value:
    fill = as_operand(emit, fill)
    element = element or holding_all(emit, [fill])
    shape = common_shape(emit, shape, [fill])
    if not shape:
        start_reading(emit, fill)
        return filled(emit, element, (), lambda at: read_broadcast(emit, [fill], (), at, {})[0])

    def at(positions: list[Node], known: Known) -> Value:
        return read_broadcast(emit, [fill], shape, positions, known)[0]

    if not isinstance(element, Number):  # Only a store turns a number into a record.
        return filled(emit, element, fixed_shape(emit, shape), lambda place: at(place, {}))
    return define(emit, element, shape, [fill], at, elementwise=True)


def _fill(emit: Emitter, value: int, element: Element) -> Value:
    return emit.constant(str(value or "") if isinstance(element, Characters) else value)


@overload_each({np.zeros: 0, np.ones: 1})
def _(value: int, emit: Emitter, shape: Value, dtype: MaybeDType = NONE) -> Value:
    element = named_element(dtype) or float64
    return _full(emit, shape_from(emit, shape), _fill(emit, value, element), element)


@overload_each({np.zeros_like: 0, np.ones_like: 1})
def _(value: int, emit: Emitter, a: ArrayLike, /, dtype: MaybeDType = NONE) -> Value:
    a = as_operand(emit, a)
    return _full_like(emit, a, _fill(emit, value, named_element(dtype) or element_of(a)), dtype)


@overload(np.full)
def _(emit: Emitter, shape: Value, fill_value: Value, dtype: MaybeDType = NONE) -> Value:
    return _full(emit, shape_from(emit, shape), fill_value, named_element(dtype))


@overload(np.full_like)
def _full_like(emit: Emitter, a: ArrayLike, fill_value: Value, dtype: MaybeDType = NONE) -> Value:
    a = as_operand(emit, a)
    return _full(emit, list(shape_of(a)), fill_value, named_element(dtype) or element_of(a))


@overload(np.empty)
def _(emit: Emitter, shape: Value, dtype: MaybeDType = NONE) -> Value:
    fixed = fixed_shape(emit, shape_from(emit, shape))
    return new_array(emit, named_element(dtype) or float64, fixed)


@overload(np.empty_like)
def _(emit: Emitter, a: ArrayLike, /, dtype: MaybeDType = NONE) -> Value:
    a = as_operand(emit, a)
    return new_array(emit, named_element(dtype) or element_of(a), fixed_shape(emit, shape_of(a)))


@overload(np.eye)
def _eye(
    emit: Emitter, N: Integer, M: Value = NONE, k: Integer | None = None, dtype: MaybeDType = NONE
) -> Value:
    shape = shape_from(emit, tuple_of([N, N if M.type == void else M]))
    above = const(int64, 0) if k is None else emit.cast(k.node, int64)

    def at(positions: list[Node], known: Known) -> Value:
        row, column = positions
        return scalar(equal(emit, emit.binary(ops.ADD, row, above), column))

    return define(emit, named_element(dtype) or float64, shape, [], at)


@overload(np.identity)
def _(emit: Emitter, n: Integer, dtype: MaybeDType = NONE) -> Value:
    return _eye(emit, n, dtype=dtype)


@overload(np.arange)
def _(emit: Emitter, *bounds: Real, dtype: MaybeDType = NONE) -> Value:
    if not 1 <= len(bounds) <= 3:
        raise TypingError("`np.arange()` takes a stop, or a start, a stop and perhaps a step")
    start = bounds[0] if len(bounds) > 1 else emit.constant(0)
    step = bounds[2] if len(bounds) > 2 else emit.constant(1)
    if step.constant == 0:
        raise TypingError("the step of `np.arange()` cannot be zero")
    if all(each.type.is_integral for each in bounds):
        natural, length = int64, emit.call(len, emit.call(range, *bounds)).node
    elif any(each.constant is DYNAMIC for each in bounds):
        raise TypingError(
            "`np.arange()` of floats needs constants",
            hint="scale one of integers, as in `start + step * np.arange(n)`",
        )
    else:
        count = math.ceil(
            (bounds[min(len(bounds), 2) - 1].constant - start.constant) / step.constant
        )
        natural, length = float64, const(int64, max(count, 0))
    element = named_element(dtype) or natural
    # As in NumPy, the step is the difference of the first two elements.
    first = emit.convert(start, element)
    second = emit.convert(emit.call(operator.add, start, step), element)
    pace = emit.call(operator.sub, second, first)

    def at(positions: list[Node], known: Known) -> Value:
        return emit.call(operator.add, first, emit.call(operator.mul, scalar(positions[0]), pace))

    return define(emit, element, [length], [], at)


def _spaced(start: Any, stop: Any, at: int, intervals: int, reaches_stop: bool) -> Any:
    if reaches_stop and at == intervals and at > 0:
        return stop
    return at * ((stop - start) / max(intervals, 1)) + start


@overload(np.linspace)
def _(
    emit: Emitter,
    start: Real,
    stop: Real,
    num: Integer | None = None,
    endpoint: ConstantBool | None = None,
) -> Value:
    [length] = shape_from(emit, num or emit.constant(50))
    reaches_stop = endpoint is None or endpoint.constant
    intervals = scalar(emit.binary(ops.SUB, length, int(reaches_stop)))
    kinds = [
        float if each.type.weak or each.type.is_integral else each.type for each in (start, stop)
    ]
    element = rules.common_type(kinds)
    ends = emit.convert(start, element), emit.convert(stop, element)

    def at(positions: list[Node], known: Known) -> Value:
        return emit.call(_spaced, *ends, scalar(positions[0]), intervals, reaches_stop)

    return define(emit, element, [length], [], at)


@overload(np.array)
def _array(emit: Emitter, object: Value, dtype: MaybeDType = NONE) -> Value:
    object, element = emit.unwrap(object), named_element(dtype)
    if isinstance(object.type, Range):
        object = emit.call(tuple, object)
    if is_sequence(object):
        return from_sequence(emit, object, element)
    if not isinstance(object.type, Array | Element):
        raise TypingError(
            f"an array cannot be made of {object.describe()}, which is {object.type}",
            at=object.span,
            hint="give numbers, rows or a list of them, as in `np.array([f(k) for k in range(3)])`",
        )
    element = element or holding_all(emit, [object])
    if shape_of(object) and isinstance(element, Number):
        return elementwise(emit, lambda each: emit.convert(each, element), object)
    return stored_copy(emit, object, element)


@overload(np.asarray)
def _(emit: Emitter, a: Value, dtype: MaybeDType = NONE) -> Value:
    a = emit.unwrap(a)
    if isinstance(a.type, Array) and named_element(dtype) in (None, element_of(a)):
        return a
    return _array(emit, a, dtype)


@overload(Method("copy"), np.copy)
def _(emit: Emitter, a: AnyArray, /) -> Value:
    return _array(emit, a)


@overload(Method("astype"), *declare.present_in(np, "astype"))
def _(emit: Emitter, a: AnyArray, /, dtype: DType) -> Value:
    return _array(emit, a, dtype)


@overload(Attribute("real"), np.real, precedence=-1)  # Below the views of complex arrays.
def _(emit: Emitter, a: RealArray) -> Value:
    return a


@overload(Attribute("imag"), np.imag, precedence=-1)
def _(emit: Emitter, a: RealArray) -> Value:
    return emit.call(np.zeros_like, a)


@overload(Method("flatten"))
def _(emit: Emitter, a: AnyArray, /) -> Value:
    return emit.call(Method("ravel"), stored_copy(emit, a))


@overload(tuple, precedence=1)
def _(emit: Emitter, a: AnyArray, /) -> Value:
    if a.type.ndim == 1 and isinstance(element_of(a), Number):
        return tuple_of(read_all(emit, a)[1])
    [length] = fixed_shape(emit, [emit.call(len, a).node])
    return tuple_of(emit.call(operator.getitem, a, at) for at in range(length))

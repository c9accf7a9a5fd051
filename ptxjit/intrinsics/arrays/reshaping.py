"""Views that rearrange or reinterpret an array: `.T`, `.reshape`, `.view` and their kin."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, Attribute, Method, overload, overload_each
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.arrays.indexing import index_items
from ptxjit.intrinsics.arrays.shapes import equal, require
from ptxjit.intrinsics.arrays.slices import not_an_integer
from ptxjit.intrinsics.declare import AnyArray, ConstantInt, DType, element_of
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.records import Field, aligned_to, held_type
from ptxjit.types import Array, Element, Layout, Number, int64

Order = Annotated[Value, Accepts('"C" or "F"', lambda value: value.constant in ("C", "F"))]
ComplexArray = Annotated[
    Value,
    Accepts(
        "an array of complex numbers",
        lambda value: isinstance(value.type, Array) and value.type.element.dtype.kind == "c",
    ),
]


@overload(Attribute("T"))
def _(emit: Emitter, array: AnyArray) -> Value:
    return _permuted(emit, array, range(array.type.ndim)[::-1])


@overload(Method("transpose"), np.transpose)
def _(emit: Emitter, array: AnyArray, *axes: Value) -> Value:
    if not axes or (len(axes) == 1 and axes[0].constant is None):
        return _permuted(emit, array, range(array.type.ndim)[::-1])
    order = [_axis(array, each) for each in (index_items(axes[0]) if len(axes) == 1 else axes)]
    if sorted(order) != list(range(array.type.ndim)):
        raise TypingError(f"`transpose()` must name each of the {array.type.ndim} axes once")
    return _permuted(emit, array, order)


@overload(Method("swapaxes"), np.swapaxes)
def _(emit: Emitter, array: AnyArray, axis1: ConstantInt, axis2: ConstantInt) -> Value:
    order = list(range(array.type.ndim))
    first, second = _axis(array, axis1), _axis(array, axis2)
    order[first], order[second] = second, first
    return _permuted(emit, array, order)


def _axis(array: Value, axis: Value) -> int:
    ndim: int = array.type.ndim
    if type(axis.constant) is not int:
        raise TypingError("an axis must be a constant integer", axis.span)
    if not -ndim <= axis.constant < ndim:
        raise TypingError(f"{array.describe('the array')} has no axis {axis.constant}", axis.span)
    return axis.constant % ndim


def _permuted(emit: Emitter, array: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return array
    element, start = array.type.element, arrays.pointer(array)
    extents = [arrays.extents(array)[axis] for axis in order]
    if array.type.layout != "A" and list(order) == sorted(order, reverse=True):
        return arrays.array_value(element, "F" if array.type.layout == "C" else "C", start, extents)
    strides = arrays.byte_strides(emit, array)
    return arrays.strided_value(element, start, extents, [strides[axis] for axis in order])


@overload(Method("ravel"), np.ravel)
def _(emit: Emitter, array: AnyArray, order: Order | None = None) -> Value:
    _require_contiguous(emit, array, order, "ravel")
    extents = [arrays.size(emit, array)]
    return arrays.array_value(array.type.element, "C", arrays.pointer(array), extents)


@overload(Method("reshape"), np.reshape)
def _(emit: Emitter, array: AnyArray, *shape: Value, order: Order | None = None) -> Value:
    if not shape:
        raise TypingError("`reshape()` needs a shape")
    layout = _require_contiguous(emit, array, order, "reshape")
    asked = [
        extent_node(emit, each) for each in (index_items(shape[0]) if len(shape) == 1 else shape)
    ]
    size = arrays.size(emit, array)
    # The product of the extents that are given, and how many are left to us.
    known, unknowns = const(int64, 1), const(int64, 0)
    is_unknown = [emit.compare(extent, "<", 0) for extent in asked]
    for extent, unknown in zip(asked, is_unknown, strict=True):
        known = emit.binary(ops.MUL, known, emit.select(unknown, 1, extent))
        unknowns = emit.binary(ops.ADD, unknowns, emit.cast(unknown, int64))
    share = emit.binary(ops.FLOORDIV, size, known)
    divides = emit.all(
        [
            equal(emit, unknowns, 1),
            emit.compare(known, ">", 0),
            equal(emit, emit.binary(ops.MUL, share, known), size),
        ],
    )
    require(
        emit,
        emit.select(equal(emit, unknowns, 0), equal(emit, known, size), divides),
        *("cannot reshape array of size ", size, " into shape ", *arrays.shape_message(asked)),
    )
    extents = [emit.select(test, share, n) for test, n in zip(is_unknown, asked, strict=True)]
    return arrays.array_value(array.type.element, layout, arrays.pointer(array), extents)


def extent_node(emit: Emitter, extent: Value) -> Node:
    extent = emit.unwrap(extent)
    if not (isinstance(extent.type, Number) and extent.type.is_integer):
        raise not_an_integer("an extent", extent)
    return emit.cast(extent.node, int64)


def _require_contiguous(emit: Emitter, array: Value, order: Value | None, method: str) -> Layout:
    layout: Layout = "C" if order is None else order.constant
    type, extents = array.type, arrays.extents(array)
    if type.layout == layout or (type.ndim <= 1 and type.layout != "A"):
        return layout
    wanted = arrays.array_value(type.element, layout, arrays.pointer(array), extents)
    strides = (arrays.byte_strides(emit, each) for each in (array, wanted))
    dense = emit.all(
        (
            emit.binary(ops.OR, equal(emit, extent, 1), equal(emit, have, want))
            for extent, have, want in zip(extents, *strides, strict=True)
        ),
    )
    require(
        emit,
        emit.binary(ops.OR, dense, equal(emit, arrays.size(emit, array), 0)),
        f"`{method}()` cannot copy in a kernel, so it needs an array that is contiguous "
        f'in order "{layout}"',
        hint="`.flat` reaches the elements of any array, and a `.copy()` is in C order",
    )
    return layout


@overload(Method("view"))
def _(emit: Emitter, array: AnyArray, dtype: DType | None = None) -> Value:
    if dtype is None:
        return array
    old, new = array.type.element, element_of(dtype)
    extents, strides = list(arrays.extents(array)), arrays.byte_strides(emit, array)
    layout = array.type.layout
    if new.itemsize != old.itemsize:
        if not extents:
            raise TypingError("an array with no axes can only be viewed as a type of the same size")
        extents[-1] = _recounted(emit, array, strides[-1], new)
        strides[-1] = const(int64, new.itemsize)
        layout = "C" if layout == "C" else "A"
    if layout == "A":
        viewed = arrays.strided_value(new, arrays.pointer(array), extents, strides)
    else:
        viewed = arrays.array_value(new, layout, arrays.pointer(array), extents)
    if new.alignment > old.alignment:
        _require_aligned(emit, viewed)
    return viewed


def _recounted(emit: Emitter, array: Value, stride: Node, new: Element) -> Node:
    """How many of `new` the last axis holds."""
    itemsize, extent = array.type.element.itemsize, arrays.extents(array)[-1]
    trivial = emit.binary(ops.OR, equal(emit, extent, 1), equal(emit, arrays.size(emit, array), 0))
    require(
        emit,
        emit.binary(ops.OR, trivial, equal(emit, stride, itemsize)),
        "to be viewed as a type of another size, an array needs a contiguous last axis",
    )
    if itemsize % new.itemsize == 0:
        return emit.binary(ops.MUL, extent, itemsize // new.itemsize, ops.EXACT)
    nbytes = emit.binary(ops.MUL, extent, itemsize, ops.EXACT)
    require(
        emit,
        equal(emit, emit.binary(ops.MOD, nbytes, new.itemsize), 0),
        *("a last axis of ", nbytes, f" bytes cannot be viewed as {new}, of {new.itemsize} each"),
    )
    return emit.binary(ops.FLOORDIV, nbytes, new.itemsize)


def _require_aligned(emit: Emitter, array: Value) -> None:
    element = array.type.element
    root, distance = arrays.origin(arrays.pointer(array))
    if distance is not None and getattr(root.attr, "alignment", 1) >= element.alignment:
        bits = const(int64, distance)
    else:
        bits = emit.op(ops.BITCAST, int64, arrays.pointer(array))
    if array.type.layout == "A":
        strides = arrays.byte_strides(emit, array)
        for extent, stride in zip(arrays.extents(array), strides, strict=True):
            bits = emit.binary(ops.OR, bits, emit.select(equal(emit, extent, 1), 0, stride))
    aligned = equal(emit, emit.binary(ops.AND, bits, element.alignment - 1), 0)
    require(
        emit,
        emit.binary(ops.OR, aligned, equal(emit, arrays.size(emit, array), 0)),
        f"to be viewed as {element}, elements must lie at multiples of {element.alignment} bytes",
    )


def field_view(emit: Emitter, array: Value, field: Field) -> Value:
    """One part of every element of `array`. The part's own axes come last."""
    inner = [const(int64, extent) for extent in field.shape]
    inner_strides = [
        const(int64, field.element.itemsize * math.prod(field.shape[axis + 1 :]))
        for axis in range(len(inner))
    ]
    return arrays.strided_value(
        field.element,
        arrays.offset(emit, arrays.pointer(array), field.offset),
        [*arrays.extents(array), *inner],
        [*arrays.byte_strides(emit, array), *inner_strides],
    )


@overload_each({Attribute("real"): 0, np.real: 0, Attribute("imag"): 1, np.imag: 1})
def _(index: int, emit: Emitter, array: ComplexArray) -> Value:
    component = held_type(array.type.element).leaves[index]
    assert isinstance(component, Number)
    part = aligned_to(component, array.type.element.alignment)
    return field_view(emit, array, Field(part, (), index * component.itemsize))

"""C pointers: making one of an array, indexing one, and viewing one as an array."""

import operator
from typing import Annotated, Any

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import NONE, Value
from ptxjit.intrinsics.arrays import elements
from ptxjit.intrinsics.arrays.indexing import index_items
from ptxjit.intrinsics.declare import AnyArray, Integer, element_of, element_type, intrinsic, typed
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.pointers import CPointer
from ptxjit.types import Element, Layout, Number, Pointer, Space, boolean, int64, void

AnyPointer = Annotated[Value, typed("a pointer", CPointer)]


@intrinsic
def pointer_to(array: Any) -> Any:
    """A `CPointer` to the first element of a contiguous array, in any memory.

    `p[i]` reads or writes an element, with no check of `i`.
    """


@overload(pointer_to)
def _(emit: Emitter, array: AnyArray) -> Value:
    if array.type.layout == "A":
        axes = list(zip(arrays.extents(array), arrays.byte_strides(emit, array), strict=True))
        in_c, in_fortran = (_is_dense(emit, array, order) for order in (axes[::-1], axes))
        message = f"a pointer needs a contiguous array, and {array.describe()} is not"
        emit.check(emit.binary(ops.OR, in_c, in_fortran), ValueError, message)
    start = emit.cast(arrays.pointer(array), Pointer(Space.GENERIC))
    return Value(CPointer(array.type.element), [start], array.span, array.name)


def _is_dense(emit: Emitter, array: Value, fastest_first: list[tuple[Node, Node]]) -> Node:
    dense, expected = const(boolean, True), const(int64, array.type.element.itemsize)
    for extent, stride in fastest_first:
        fits = emit.compare(stride, "==", expected)
        dense = emit.binary(ops.AND, dense, emit.binary(ops.OR, fits, emit.compare(extent, "<", 2)))
        expected = emit.binary(ops.MUL, expected, extent)
    return dense


def _element(pointer: Value) -> Element:
    if pointer.type.dtype is None:
        raise TypingError(
            f"{pointer.describe()} is {pointer.type}, whose elements have no type",
            at=pointer.span,
            hint="view it with `carray(pointer, shape, dtype)`",
        )
    element: Element = pointer.type.dtype
    return element


def _address(emit: Emitter, pointer: Value, index: Value) -> Node:
    terms = emit.cast(index.node, int64), const(int64, 1)
    unit = _element(pointer).itemsize
    return emit.op(ops.ADDRESS, pointer.node.type, pointer.node, *terms, attr=unit)


@overload(operator.getitem)
def _(emit: Emitter, pointer: AnyPointer, index: Integer) -> Value:
    return elements.load(emit, _element(pointer), _address(emit, pointer, index))


@overload(operator.setitem)
def _(emit: Emitter, pointer: AnyPointer, index: Integer, value: Value) -> None:
    if pointer.type.const:
        raise TypingError(f"{pointer.describe()} is {pointer.type}, which cannot be written")
    elements.store(emit, _element(pointer), _address(emit, pointer, index), value)


@intrinsic
def carray(pointer: Any, shape: Any, dtype: Any = None) -> Any:
    """The memory at a `CPointer` as an array in C order. A `voidptr` needs the `dtype`."""


@intrinsic
def farray(pointer: Any, shape: Any, dtype: Any = None) -> Any:
    """As `carray`, in Fortran order."""


@overload_each({carray: "C", farray: "F"})
def _(
    layout: Layout, emit: Emitter, pointer: AnyPointer, shape: Value, dtype: Value = NONE
) -> Value:
    if dtype.type != void and element_type(dtype) is None:
        raise TypingError(f"{dtype.describe()} is {dtype.type}, and not a dtype", dtype.span)
    element = _element(pointer) if dtype.type == void else element_of(dtype)
    if pointer.type.dtype not in (None, element):
        raise TypingError(f"{pointer.describe()} is {pointer.type}, which holds no {element}")
    extents = index_items(shape)
    if not all(isinstance(each.type, Number) and each.type.is_integer for each in extents):
        raise TypingError(f"a shape is made of integers, but this is {shape.type}", shape.span)
    sizes = [emit.cast(each.node, int64) for each in extents]
    for size in sizes:
        emit.check(emit.compare(size, ">=", 0), ValueError, "an extent cannot be ", size)
    return arrays.array_value(element, layout, pointer.node, sizes)

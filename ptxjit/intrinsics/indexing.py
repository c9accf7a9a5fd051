"""Reading and writing the elements of arrays."""

import operator
from collections.abc import Sequence
from typing import Any

from ptxjit.errors import TypingError
from ptxjit.frontend import arrays
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.nodes import Node
from ptxjit.frontend.overloads import overload
from ptxjit.frontend.values import Value
from ptxjit.intrinsics.declare import AnyArray
from ptxjit.types import Number, Tuple, boolean, int64, uint8, uint64


def index_items(index: Value) -> list[Value]:
    return index.members if isinstance(index.type, Tuple) else [index]


def position(emit: Emitter, array: Value, axis: int, index: Value) -> Node:
    """`index` counted from the start of `axis`, and checked against its extent."""
    index = emit.unwrap(index)
    if not (isinstance(index.type, Number) and index.type.is_integral):
        divides = index.span is not None and "/" in index.span.text().replace("//", "")
        hint = "`/` yields a float; use `//`" if divides else "convert it with `int(...)`"
        raise TypingError(
            f"array index must be an integer, but {index.describe()} is {_spelt(index.type)}",
            at=index.span,
            hint=hint if isinstance(index.type, Number) else None,
        )
    extents = arrays.extents(array)
    at = emit.cast(index.node, int64)
    if index.type.is_signed:
        at = emit.binary(ops.FROM_END, at, extents[axis])
    shape: list[Any] = [part for extent in extents for part in (extent, ", ")]
    shape[-1] = ",)" if len(extents) == 1 else ")"
    emit.check(
        emit.compare(emit.cast(at, uint64), "<", emit.cast(extents[axis], uint64)),
        IndexError,
        *("index ", index.node, f" is out of bounds for axis {axis} of "),
        *(f"{array.describe('an array')} with shape (", *shape),
        level=_BOUNDS_LEVELS[emit.options.boundscheck],
    )
    return at


_BOUNDS_LEVELS = {True: ops.Level.ALWAYS, None: ops.Level.BOUNDS, False: ops.Level.DEBUG}


def _spelt(type: Any) -> str:
    return str(type.strong if isinstance(type, Number) else type)


def element_address(emit: Emitter, array: Value, indices: Sequence[Value]) -> Node:
    if len(indices) != array.type.ndim:
        raise TypingError(
            f"{array.describe('the array')} has {array.type.ndim} "
            f"{'axis' if array.type.ndim == 1 else 'axes'}, but is indexed with {len(indices)}"
        )
    positions = [position(emit, array, axis, index) for axis, index in enumerate(indices)]
    return arrays.address(emit, array, positions)


def load(emit: Emitter, element: Any, address: Node) -> Value:
    if element is boolean:
        return Value(boolean, [emit.cast(emit.op(ops.LOAD, uint8, address, attr=1), boolean)])
    return Value(element, [emit.op(ops.LOAD, element, address, attr=element.alignment)])


def store(emit: Emitter, element: Any, address: Node, value: Value) -> None:
    node = emit.convert(value, element).node
    node = emit.cast(node, uint8) if element is boolean else node
    emit.op(ops.STORE, None, address, node, attr=element.alignment)


@overload(operator.getitem)
def _(emit: Emitter, array: AnyArray, index: Value) -> Value:
    return load(emit, array.type.element, element_address(emit, array, index_items(index)))


@overload(operator.setitem)
def _(emit: Emitter, array: AnyArray, index: Value, value: Value) -> None:
    store(emit, array.type.element, element_address(emit, array, index_items(index)), value)

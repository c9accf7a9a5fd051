"""Loops over arrays, `.flat`, `np.ndindex`, and unpacking an array into variables."""

import operator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing import protocols
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Attribute, Method, overload
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value, scalar, struct, tuple_of
from ptxjit.intrinsics.arrays.creation import shape_from
from ptxjit.intrinsics.arrays.indexing import index_items, item, position
from ptxjit.intrinsics.arrays.shapes import equal, require
from ptxjit.intrinsics.declare import AnyArray, ConstantInt, Integer, typed
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import Element, Number, Pointer, Space, Struct, Tuple, int64, uint8, uint64

Gives = Literal["item", "position", "both"]


@dataclass(frozen=True, repr=False)
class ArrayIterator(protocols.Iterator):
    """Its members are an array, and the next position on each of the leading axes that it walks.

    A loop forgets the constants among the leaves that it carries, so the type keeps the array's.
    """

    constants: tuple[int | None, ...]
    gives: Gives


@dataclass(frozen=True, repr=False)
class Flat(Struct):
    """`array.flat`. Its one member is the array."""


AnyArrayIterator = Annotated[Value, typed("an array's iterator", ArrayIterator)]
AnyFlat = Annotated[Value, typed("an array's `.flat`", Flat)]


def _iterator(array: Value, axes: int, gives: Gives = "item") -> Value:
    constants = tuple(part.attr if part.op is CONST else None for part in array.parts)
    positions = [scalar(const(int64, 0))] * axes
    return struct(ArrayIterator, [array, *positions], False, constants, gives)


def _state(iterator: Value) -> tuple[Value, list[Node]]:
    array, *positions = iterator.members
    parts = [
        part if known is None else const(part.type, known)
        for part, known in zip(array.parts, iterator.type.constants, strict=True)
    ]
    return Value(array.type, parts), [each.node for each in positions]


def _first_extent(array: Value, action: str) -> Node:
    if array.type.ndim == 0:
        raise TypingError(
            f"cannot {action} {array.describe('an array')}, which has no axes",
            at=array.span,
            hint="index it with `[()]` for its one element",
        )
    return arrays.extents(array)[0]


@overload(iter)
def _(emit: Emitter, array: AnyArray) -> Value:
    _first_extent(array, "loop over")
    return _iterator(array, 1)


@overload(reversed)
def _(emit: Emitter, array: AnyArray) -> Value:
    _first_extent(array, "reverse")
    return _iterator(emit.call(operator.getitem, array, slice(None, None, -1)), 1)


@overload(protocols.has_next)
def _(emit: Emitter, iterator: AnyArrayIterator) -> Value:
    array, positions = _state(iterator)
    more = emit.compare(positions[0], "<", arrays.extents(array)[0])
    for extent in arrays.extents(array)[1 : len(positions)]:
        more = emit.binary(ops.AND, more, emit.compare(extent, ">", 0))
    return scalar(more)


@overload(protocols.advance)
def _(emit: Emitter, iterator: AnyArrayIterator) -> Value:
    array, positions = _state(iterator)
    following = list(positions)
    carry = const(int64, 1)
    for axis in reversed(range(len(positions))):
        following[axis] = emit.binary(ops.ADD, positions[axis], carry, ops.EXACT)
        if axis:
            wraps = equal(emit, following[axis], arrays.extents(array)[axis])
            following[axis], carry = emit.select(wraps, 0, following[axis]), emit.cast(wraps, int64)
    advanced = Value(iterator.type, [*iterator.parts[: len(array.parts)], *following])
    return tuple_of([_given(emit, array, positions, iterator.type.gives), advanced])


def _given(emit: Emitter, array: Value, positions: list[Node], gives: Gives) -> Value:
    if gives == "item":
        return item(emit, array, positions)
    index = tuple_of(map(scalar, positions))
    return index if gives == "position" else tuple_of([index, item(emit, array, positions)])


def _over_every_axis(emit: Emitter, array: Value, gives: Gives) -> Value:
    if array.type.ndim == 0:
        return emit.call(iter, tuple_of([_given(emit, array, [], gives)]))
    return _iterator(array, array.type.ndim, gives)


@overload(np.ndenumerate)
def _(emit: Emitter, array: AnyArray, /) -> Value:
    return _over_every_axis(emit, array, "both")


@overload(np.ndindex)
def _(emit: Emitter, /, *shape: Value) -> Value:
    given = shape[0].members if len(shape) == 1 and isinstance(shape[0].type, Tuple) else shape
    extents = shape_from(emit, tuple_of(given))
    never_read = arrays.array_value(uint8, "C", const(Pointer(Space.GLOBAL), 0), extents)
    return _over_every_axis(emit, never_read, "position")


@overload(protocols.items)
def _(emit: Emitter, array: AnyArray, count: ConstantInt) -> Value:
    extent = _first_extent(array, "unpack")
    message = "cannot unpack ", extent, f" values into {count.constant} targets"
    require(emit, equal(emit, extent, count.constant), *message)
    return tuple_of(item(emit, array, [const(int64, at)]) for at in range(count.constant))


@overload(Attribute("flat"))
def _(emit: Emitter, array: AnyArray) -> Value:
    if array.type.layout == "C":
        return emit.call(Method("ravel"), array)
    return array if array.type.ndim == 1 else struct(Flat, [array])


@overload(iter)
def _(emit: Emitter, flat: AnyFlat) -> Value:
    [array] = flat.members
    return _iterator(array, array.type.ndim)


@overload(len)
def _(emit: Emitter, flat: AnyFlat) -> Value:
    return scalar(arrays.size(emit, *flat.members))


@overload(operator.getitem)
def _(emit: Emitter, flat: AnyFlat, index: Integer) -> Value:
    return item(emit, flat.members[0], _unravelled(emit, flat, index))


@overload(operator.setitem)
def _(emit: Emitter, flat: AnyFlat, index: Integer, value: Value) -> None:
    positions = tuple_of(map(scalar, _unravelled(emit, flat, index)))
    emit.call(operator.setitem, flat.members[0], positions, value)


def _unravelled(emit: Emitter, flat: Value, index: Value) -> list[Node]:
    [array] = flat.members
    size = arrays.size(emit, array)
    line = arrays.array_value(array.type.element, "C", arrays.pointer(array), [size])
    line = Value(line.type, line.parts, flat.span, flat.name)
    rest = emit.cast(position(emit, line, 0, index), uint64)
    positions = []
    for extent in reversed(arrays.extents(array)[1:]):
        positions.append(emit.binary(ops.MOD, rest, emit.cast(extent, uint64)))
        rest = emit.binary(ops.FLOORDIV, rest, emit.cast(extent, uint64))
    return [emit.cast(each, int64) for each in (rest, *reversed(positions))]


@overload(Method("item"))
def _(emit: Emitter, array: AnyArray, *args: Value) -> Value:
    indices = index_items(args[0]) if len(args) == 1 else list(args)
    if not indices:
        size = arrays.size(emit, array)
        message = "`item()` needs an index or an array of one element, but this has ", size
        require(emit, equal(emit, size, 1), *message)
        found = item(emit, array, [const(int64, 0)] * array.type.ndim)
    else:
        holder = protocols.attribute(emit, array, "flat") if len(indices) == 1 else array
        found = emit.call(operator.getitem, holder, args[0] if len(args) == 1 else tuple_of(args))
    if not isinstance(found.type, Element):
        raise TypingError(f"`item()` takes one index, or one for each of {array.type.ndim} axes")
    return emit.call(Method("item"), found) if isinstance(found.type, Number) else found

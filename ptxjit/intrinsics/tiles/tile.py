"""Tiles: arrays of one or two constant extents that belong to a whole block.

They take NumPy's operators, ufuncs and reductions. Every thread of the block must reach each use of
a tile, with the same numbers. The compiler chooses which thread holds which element.
"""

from typing import Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.arrays.slices import not_an_integer
from ptxjit.intrinsics.arrays.temporaries import is_sequence
from ptxjit.intrinsics.declare import (
    AnyArray,
    ConstantBool,
    ConstantInt,
    DType,
    Real,
    constant_shape,
    intrinsic,
    is_true,
)
from ptxjit.intrinsics.tiles.maps import converted, map_tiles
from ptxjit.intrinsics.tiles.products import multiply
from ptxjit.intrinsics.tiles.values import (
    AnyTile,
    as_element,
    is_tile,
    named_type,
    positions,
    splat,
    tile_type,
)
from ptxjit.ir import tiles
from ptxjit.ir.nodes import Node, Op
from ptxjit.types import Number, Space, boolean, int64

__all__ = ["arange", "atomic_add", "dot", "full", "load", "map", "store", "zeros"]
__dir__ = __all__.copy

Shape = int | tuple[int, ...]


@intrinsic
def load(array: Any, origin: Shape, shape: Shape, fill: Any = 0) -> Any:
    """The tile of constant `shape` that starts at the element `origin` of `array`.

    Whatever falls outside the array reads as `fill`. A negative origin lies before the start of its
    axis. `array` has as many axes as the tile, so index any others first, as in `q[head]`.
    """


@intrinsic
def store(array: Any, origin: Shape, value: Any) -> None:
    """Write the tile `value` from `origin` on, converted to the dtype of `array`.

    Whatever falls outside the array is dropped.
    """


@intrinsic
def atomic_add(array: Any, origin: Shape, value: Any) -> None:
    """As `store`, but each element is added to the array's, as by `atomic.add`."""


@intrinsic
def zeros(shape: Shape, dtype: Any) -> Any:
    """A tile of zeros. `shape` must be constant."""


@intrinsic
def full(shape: Shape, value: Any, dtype: Any) -> Any:
    """A tile that has the number `value` in every element. `shape` must be constant."""


@intrinsic
def arange(start: int, stop: int | None = None, step: int = 1) -> Any:
    """A tile of int64 with the items of `range(start, stop, step)`, which must be constant."""


@intrinsic
def dot(a: Any, b: Any, *, tf32: bool = False) -> Any:
    """`a @ b`. With `tf32`, tensor cores may round operands of float32 to 11 significant bits."""


@intrinsic
def map(function: Any, *operands: Any) -> Any:
    """The tile of `function` of the matching elements of tiles and numbers, which are broadcast.

    `function`, such as `math.erf` or a device function, may only compute with numbers.
    """


def _window(emit: Emitter, array: Value, origin: Value, ndim: int) -> list[Node]:
    type, name = array.type, array.describe("the array")
    if type.space is Space.LOCAL:
        raise TypingError(
            f"a tile belongs to the block, but {name} belongs to one thread",
            at=array.span,
            hint="use an argument, a `shared.array`, or a view of either",
        )
    if type.ndim != ndim:
        raise TypingError(
            f"the tile has {_axes(ndim)}, but {name} has {_axes(type.ndim)}",
            hint="index the array's other axes first, as in `a[batch]`"
            if type.ndim > ndim
            else "add an axis to the array, as in `a[:, None]`, or drop one of the tile's",
        )
    indices = [emit.unwrap(each) for each in (origin.members if is_sequence(origin) else [origin])]
    if len(indices) != ndim:
        raise TypingError(
            f"{name} has {_axes(ndim)}, but the origin has {len(indices)}", origin.span
        )
    for index in indices:
        if not (isinstance(index.type, Number) and index.type.is_integer):
            raise not_an_integer("each part of an origin", index)
    start = [emit.cast(index.node, int64) for index in indices]
    strides = arrays.byte_strides(emit, array)
    return tiles.Window(arrays.pointer(array), arrays.extents(array), strides, start).operands


def _axes(count: int) -> str:
    return "1 axis" if count == 1 else f"{count} axes"


@overload(load)
def _(
    emit: Emitter, array: AnyArray, origin: Value, shape: Value, fill: Real | None = None
) -> Value:
    extents = constant_shape(shape)
    if len(extents) > 2:
        raise TypingError(
            f"a tile has one or two axes, but this would have the shape {extents}",
            hint="index the array's other axes first, as in `a[batch]`",
        )
    type = tile_type(array.type.element, extents)
    window = _window(emit, array, origin, type.ndim)
    outside = as_element(emit, fill or emit.constant(0), type.element)
    return Value(type, [emit.op(tiles.LOAD, type, *window, outside.node)])


def _write(emit: Emitter, op: Op, array: Value, origin: Value, value: Value) -> None:
    element = tile_type(array.type.element, value.type.shape).element
    window = _window(emit, array, origin, value.type.ndim)
    emit.op(op, None, *window, converted(emit, value, element).node)


@overload(store)
def _(emit: Emitter, array: AnyArray, origin: Value, value: AnyTile) -> None:
    _write(emit, tiles.STORE, array, origin, value)


@overload(atomic_add)
def _(emit: Emitter, array: AnyArray, origin: Value, value: AnyTile) -> None:
    element = array.type.element
    if element is boolean:
        raise TypingError(
            f"`tile.atomic_add()` needs numbers, but {array.describe()} holds {element}",
            at=array.span,
        )
    _write(emit, tiles.ATOMIC_ADD, array, origin, value)


@overload(zeros)
def _(emit: Emitter, shape: Value, dtype: DType) -> Value:
    return splat(emit, named_type(shape, dtype), 0)


@overload(full)
def _(emit: Emitter, shape: Value, value: Real, dtype: DType) -> Value:
    return splat(emit, named_type(shape, dtype), value)


@overload(arange)
def _(
    emit: Emitter,
    start: ConstantInt,
    stop: ConstantInt | None = None,
    step: ConstantInt | None = None,
) -> Value:
    first, end = (0, start.constant) if stop is None else (start.constant, stop.constant)
    if step is not None and step.constant == 0:
        raise TypingError("the step cannot be 0", step.span)
    items = range(first, end, 1 if step is None else step.constant)
    result = positions(emit, [len(items)], 0)
    if items.step != 1:
        result = emit.call(np.multiply, result, items.step)
    return emit.call(np.add, result, items.start) if items.start else result


@overload(dot)
def _(emit: Emitter, a: AnyTile, b: AnyTile, *, tf32: ConstantBool | None = None) -> Value:
    return multiply(emit, a, b, is_true(tf32))


@overload(map)
def _(emit: Emitter, function: Value, *operands: Value) -> Value:
    if not any(is_tile(each) for each in operands):
        raise TypingError("`tile.map()` needs a function and at least one tile")
    return map_tiles(emit, lambda *items: emit.call(function, *items), *operands, trusted=False)

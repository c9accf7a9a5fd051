"""What a tile says about itself, and the ways to index, turn and stretch one."""

import operator
from typing import Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Attribute, Method, overload
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import NONE, Value, scalar, static, tuple_of
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.creation import MaybeDType
from ptxjit.intrinsics.arrays.indexing import expand_ellipsis, index_items, position
from ptxjit.intrinsics.arrays.slices import Slice, constant_slice
from ptxjit.intrinsics.arrays.temporaries import as_nodes, is_sequence
from ptxjit.intrinsics.declare import (
    AnyArray,
    ConstantInt,
    DType,
    Integer,
    Real,
    constant_shape,
    element_of,
)
from ptxjit.intrinsics.tiles.aliases import ALIAS
from ptxjit.intrinsics.tiles.maps import map_tiles
from ptxjit.intrinsics.tiles.reductions import pick
from ptxjit.intrinsics.tiles.values import (
    FIRST,
    LAST,
    AnyTile,
    is_tile,
    make,
    positions,
    reshaped,
    splat,
    stretched,
    tile_type,
)
from ptxjit.ir import tiles
from ptxjit.ir.nodes import const
from ptxjit.types import Pointer, Space, void


@overload(Attribute("shape"), np.shape, precedence=LAST)
def _(emit: Emitter, tile: AnyTile) -> Value:
    return emit.constant(tile.type.shape)


@overload(Attribute("size"), np.size, precedence=LAST)
def _(emit: Emitter, tile: AnyTile) -> Value:
    return emit.constant(tile.type.size)


@overload(Attribute("ndim"), np.ndim, precedence=LAST)
def _(emit: Emitter, tile: AnyTile) -> Value:
    return emit.constant(tile.type.ndim)


@overload(Attribute("dtype"), precedence=LAST)
def _(emit: Emitter, tile: AnyTile) -> Value:
    return static(tile.type.element.dtype)


@overload(len, precedence=LAST)
def _(emit: Emitter, tile: AnyTile) -> Value:
    return emit.constant(tile.type.shape[0])


@overload(Attribute("itemsize"), precedence=LAST)
def _(emit: Emitter, tile: AnyTile) -> Value:
    return emit.constant(tile.type.element.itemsize)


@overload(Attribute("T"), Method("transpose"), np.transpose, precedence=LAST)
def _(emit: Emitter, tile: AnyTile, /) -> Value:
    if tile.type.ndim == 1:
        return tile
    return make(emit, tiles.TRANSPOSE, tile_type(tile.type.element, tile.type.shape[::-1]), tile)


@overload(operator.getitem, precedence=LAST)
def _(emit: Emitter, tile: AnyTile, index: Value) -> Value:
    shape: list[int] = []
    result, axis, picked = tile, 0, 0
    for item in expand_ellipsis(emit, tile, index_items(index)):
        if item.type == void:
            shape.append(1)
            continue
        extent = tile.type.shape[axis]
        if isinstance(item.type, Slice):
            _require_whole(item, extent)
            shape.append(extent)
        else:
            result = pick(emit, result, axis - picked, _position(emit, tile, axis, item))
            picked += 1
        axis += 1
    if not shape:
        return result
    if not is_tile(result):
        result = splat(emit, tile_type(result.type, [1]), result)
    result = reshaped(emit, result, shape)
    return make(emit, ALIAS, result.type, result, tile) if picked else result


def _require_whole(item: Value, extent: int) -> None:
    bounds = constant_slice(item)
    if bounds is None or bounds.step == 0 or range(extent)[bounds] != range(extent):
        raise TypingError(
            "a slice of a tile must take the whole axis",
            hint="load each part as a tile of its own, from a view if it has a step",
        )


def _position(emit: Emitter, tile: Value, axis: int, index: Value) -> Value:
    if is_tile(index):
        raise TypingError(
            "a tile cannot be an index", index.span, hint="for a mask, use `np.where(mask, a, b)`"
        )
    nowhere = const(Pointer(Space.GLOBAL), 0)
    array = arrays.array_value(tile.type.element, "C", nowhere, as_nodes(tile.type.shape))
    return scalar(position(emit, Value(array.type, array.parts, tile.span, tile.name), axis, index))


@overload(operator.setitem, precedence=LAST)
def _(emit: Emitter, tile: AnyTile, index: Value, value: Value) -> None:
    raise TypingError(
        "the elements of a tile cannot be assigned",
        hint="make a new tile, as in `t = np.where(mask, value, t)`",
    )


@overload(operator.setitem, precedence=FIRST)
def _(emit: Emitter, holder: AnyArray, index: Value, tile: AnyTile) -> None:
    raise TypingError(
        "a tile cannot be assigned to an array's elements",
        hint="write it with `tile.store(array, origin, value)`",
    )


@overload(Method("reshape"), np.reshape, precedence=LAST)
def _(emit: Emitter, tile: AnyTile, /, *shape: Value) -> Value:
    given = shape[0].members if len(shape) == 1 and is_sequence(shape[0]) else shape
    known = constant_shape(tuple_of(each for each in given if each.constant != -1))
    rest = tile.type.size // max(int(np.prod(known)), 1)
    wanted = tuple(rest if each.constant == -1 else each.constant for each in given)
    if [each for each in wanted if each != 1] != [each for each in tile.type.shape if each != 1]:
        raise TypingError(
            f"a tile of shape {tile.type.shape} cannot take the shape {wanted}: "
            "it can only gain or lose an axis of extent 1"
        )
    return reshaped(emit, tile, wanted)


@overload(Method("squeeze"), np.squeeze, precedence=LAST)
def _(emit: Emitter, tile: AnyTile, /, axis: ConstantInt | None = None) -> Value:
    shape = tile.type.shape
    ones = [at for at, extent in enumerate(shape) if extent == 1]
    axes = ones if axis is None else rules.chosen_axes(axis.constant, len(shape))
    if not set(axes) <= set(ones):
        raise TypingError(f"only an axis of extent 1 can be squeezed out, but the shape is {shape}")
    return reshaped(emit, tile, rules.reduced_shape(shape, axes))


@overload(np.expand_dims, precedence=LAST)
def _(emit: Emitter, tile: AnyTile, /, axis: ConstantInt) -> Value:
    [at] = rules.chosen_axes(axis.constant, tile.type.ndim + 1)
    return reshaped(emit, tile, [*tile.type.shape[:at], 1, *tile.type.shape[at:]])


@overload(np.broadcast_to, precedence=LAST)
def _(emit: Emitter, tile: AnyTile, /, shape: Value) -> Value:
    own, wanted = tile.type.shape, constant_shape(shape)
    pairs = zip(own[::-1], wanted[::-1], strict=False)
    if len(own) > len(wanted) or any(old not in (1, new) for old, new in pairs):
        raise TypingError(f"a tile of shape {own} does not broadcast to {wanted}")
    return stretched(emit, tile, wanted)


@overload(Method("view"), precedence=LAST)
def _(emit: Emitter, tile: AnyTile, /, dtype: DType) -> Value:
    bits = map_tiles(emit, lambda item: emit.call(Method("view"), item, dtype), tile)
    return make(emit, ALIAS, bits.type, bits, tile)


@overload(np.full_like, precedence=FIRST)
def _full_like(
    emit: Emitter, tile: AnyTile, /, fill_value: Real, dtype: MaybeDType = NONE
) -> Value:
    element = tile.type.element if dtype.type == void else element_of(dtype)
    return splat(emit, tile_type(element, tile.type.shape), fill_value)


def _register_like(function: Any, value: int) -> None:
    @overload(function, precedence=FIRST)
    def _(emit: Emitter, tile: AnyTile, /, dtype: MaybeDType = NONE) -> Value:
        return _full_like(emit, tile, emit.constant(value), dtype)


_register_like(np.zeros_like, 0)
_register_like(np.ones_like, 1)


def _register_triangle(function: Any, keeps: Any) -> None:
    @overload(function, precedence=FIRST)
    def _(emit: Emitter, tile: AnyTile, /, k: Integer | None = None) -> Value:
        shape = tile.type.shape * 2 if tile.type.ndim == 1 else tile.type.shape
        diagonal = emit.call(operator.add, positions(emit, shape, 0), k or 0)
        is_kept = emit.call(keeps, positions(emit, shape, 1), diagonal)
        return emit.call(np.where, is_kept, tile, scalar(const(tile.type.element, 0)))


_register_triangle(np.tril, operator.le)
_register_triangle(np.triu, operator.ge)

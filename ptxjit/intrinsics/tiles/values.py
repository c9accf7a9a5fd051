"""Tiles as the frontend's values: making them, and changing their shape."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values.value import DYNAMIC, Value
from ptxjit.intrinsics.declare import constant_shape, element_of, typed
from ptxjit.ir import tiles
from ptxjit.ir.nodes import Op
from ptxjit.ir.tiles import Tile
from ptxjit.types import Number, boolean, int64

MAX_ELEMENTS = 2**18  # Four times the registers of a multiprocessor.

# Of a meaning for tiles, where the callee has another overload that takes any value.
FIRST = 3
# Of one that has no rival, so that a refusal still speaks of the usual meaning.
LAST = -3

AnyTile = Annotated[Value, typed("a tile", Tile)]


def is_tile(value: Value) -> bool:
    return isinstance(value.type, Tile)


def is_real(type: object) -> bool:
    return isinstance(type, Number) and not type.is_complex


def tile_type(element: Any, shape: Sequence[int]) -> Tile:
    """Refuses what no tile can be."""
    shape = tuple(shape)
    if not is_real(element):
        raise TypingError(f"a tile holds real numbers or bools, and not {element}")
    if len(shape) not in (1, 2):
        raise TypingError(f"a tile has one or two axes, but this would have the shape {shape}")
    if 0 in shape:
        raise TypingError(f"a tile cannot be empty, but this would have the shape {shape}")
    if math.prod(shape) > MAX_ELEMENTS:
        raise UnsupportedError(
            f"a tile has at most {MAX_ELEMENTS} elements, but this would have the shape {shape}",
            hint="loop over smaller tiles",
        )
    return Tile(element.strong, shape)


def named_type(shape: Value, dtype: Value) -> Tile:
    return tile_type(element_of(dtype), constant_shape(shape))


def make(emit: Emitter, op: Op, type: Tile, *operands: Value, attr: Any = None) -> Value:
    return Value(type, [emit.op(op, type, *(each.node for each in operands), attr=attr)])


def as_element(emit: Emitter, value: Value, element: Number) -> Value:
    """A number to fill a tile with. A constant that is beyond the type's range is refused."""
    known = value.constant
    if known is not DYNAMIC and element is not boolean:
        if element.is_integer:
            fits = element.min <= known <= element.max
        else:
            fits = not math.isinf(known) or math.isinf(element.nearest(known))
        if not fits:
            limits = f"np.{'i' if element.is_integer else 'f'}info"
            raise TypingError(
                f"a tile of {element} cannot hold {known}",
                at=value.span,
                hint=f"its limits are `{limits}(dtype).min` and `.max`",
            )
    return emit.convert(value, element)


def splat(emit: Emitter, type: Tile, value: Any) -> Value:
    return make(emit, tiles.SPLAT, type, as_element(emit, emit.constant(value), type.element))


def positions(emit: Emitter, shape: Sequence[int], axis: int) -> Value:
    """0, 1, 2 and so on along `axis`, in a tile that broadcasts against `shape`."""
    line = make(emit, tiles.IOTA, tile_type(int64, [shape[axis]]))
    return reshaped(emit, line, [extent if at == axis else 1 for at, extent in enumerate(shape)])


def reshaped(emit: Emitter, tile: Value, shape: Sequence[int]) -> Value:
    """`shape` differs from the tile's only in extents of 1."""
    type = tile_type(tile.type.element, shape)
    if type == tile.type:
        return tile
    op = tiles.TRANSPOSE if type.ndim == tile.type.ndim else tiles.RESHAPE
    return make(emit, op, type, tile)


def stretched(emit: Emitter, tile: Value, shape: Sequence[int]) -> Value:
    """`tile` broadcast to `shape`, which it must fit."""
    type = tile_type(tile.type.element, shape)
    tile = reshaped(emit, tile, [1] * (type.ndim - tile.type.ndim) + list(tile.type.shape))
    return tile if tile.type == type else make(emit, tiles.BROADCAST, type, tile)

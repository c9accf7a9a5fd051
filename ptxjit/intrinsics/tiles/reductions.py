"""Reductions of a tile, whole or along one axis. Their types are those that arrays have."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Method, overload
from ptxjit.frontend.values.promotion import as_numpy_scalar
from ptxjit.frontend.values.value import NONE, Value, scalar
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.creation import MaybeDType, named_element
from ptxjit.intrinsics.arrays.reductions import Axes
from ptxjit.intrinsics.declare import ConstantBool, Real, is_true
from ptxjit.intrinsics.tiles.maps import converted
from ptxjit.intrinsics.tiles.values import (
    LAST,
    AnyTile,
    is_tile,
    make,
    positions,
    reshaped,
    splat,
    tile_type,
)
from ptxjit.ir import tiles
from ptxjit.ir.tiles import Reduction
from ptxjit.types import Number, boolean, float32, int32, int64, uint64

# Each takes a tile and an axis, which is None for all. It gives a tile, or a number for None.
Body = Callable[..., Value]


def _to(emit: Emitter, value: Value, element: Number) -> Value:
    return converted(emit, value, element) if is_tile(value) else emit.convert(value, element)


def _widened(element: Number) -> Number:
    return element if element.bits >= 32 else float32 if element.is_float else int32


def fold(emit: Emitter, operation: str, tile: Value, axis: int | None) -> Value:
    """The result has at least 32 bits."""
    tile = converted(emit, tile, _widened(tile.type.element))
    element, reduction = tile.type.element, Reduction(operation, axis)
    if axis is None:
        return scalar(emit.op(tiles.REDUCE, element, tile.node, attr=reduction))
    type = tile_type(element, [tile.type.shape[1 - axis]])
    return make(emit, tiles.REDUCE, type, tile, attr=reduction)


def pick(emit: Emitter, tile: Value, axis: int, index: Value) -> Value:
    """The row, column or element at `index`, which is within bounds."""
    type = tile.type
    if type.ndim == 2 and type.shape[axis] == 1:
        return reshaped(emit, tile, [type.shape[1 - axis]])
    wide = converted(emit, tile, _widened(type.element))
    is_chosen = emit.call(operator.eq, positions(emit, type.shape, axis), index)
    least = scalar(Reduction("max").identity(wide.type.element))
    alone = emit.call(np.where, is_chosen, wide, least)
    return _to(emit, fold(emit, "max", alone, axis if type.ndim == 2 else None), type.element)


def _count(tile: Value, axis: int | None) -> int:
    count: int = tile.type.size if axis is None else tile.type.shape[axis]
    return count


def _against(emit: Emitter, result: Value, axis: int | None) -> Value:
    """A reduction's result, in a shape that broadcasts against what was reduced."""
    return reshaped(emit, result, [*result.type.shape, 1]) if axis == 1 else result


def _total(operation: str) -> Body:
    def body(emit: Emitter, tile: Value, axis: int | None, dtype: Number | None) -> Value:
        element = dtype or rules.total_type(tile.type.element)
        total = fold(emit, operation, converted(emit, tile, element), axis)
        if axis is not None or dtype is not None:
            return _to(emit, total, element)
        # A number follows the kernel's rules, in which only a uint64 makes arithmetic unsigned.
        return emit.convert(total, int64) if tile.type.element is not uint64 is element else total

    return body


def _wide_mean(emit: Emitter, tile: Value, axis: int | None, count: Any) -> Value:
    total = fold(emit, "add", tile, axis)
    divisor = emit.convert(emit.constant(count), _widened(tile.type.element))
    return emit.call(operator.truediv, total, divisor)


def _mean(emit: Emitter, tile: Value, axis: int | None, dtype: Number | None) -> Value:
    element = dtype or rules.inexact_type(tile.type.element)
    mean = _wide_mean(emit, converted(emit, tile, element), axis, _count(tile, axis))
    return mean if axis is None and dtype is None else _to(emit, mean, element)


def _spread(finish: np.ufunc) -> Body:
    def body(
        emit: Emitter, tile: Value, axis: int | None, dtype: Number | None, ddof: Value | int = 0
    ) -> Value:
        element = dtype or rules.inexact_type(tile.type.element)
        tile, count = converted(emit, tile, _widened(element)), _count(tile, axis)
        mean = _against(emit, _wide_mean(emit, tile, axis, count), axis)
        squares = emit.call(np.square, emit.call(operator.sub, tile, mean))
        freedom = emit.call(max, emit.call(operator.sub, count, ddof), 0)
        spread = emit.call(finish, _wide_mean(emit, squares, axis, freedom))
        return spread if axis is None and dtype is None else _to(emit, spread, element)

    return body


def _extreme(operation: str) -> Body:
    def body(emit: Emitter, tile: Value, axis: int | None) -> Value:
        return _to(emit, fold(emit, operation, tile, axis), tile.type.element)

    return body


def _of_truths(operation: str, element: Number) -> Body:
    def body(emit: Emitter, tile: Value, axis: int | None) -> Value:
        return _to(emit, fold(emit, operation, converted(emit, tile, boolean), axis), element)

    return body


def _place_of_extreme(operation: str) -> Body:
    def body(emit: Emitter, tile: Value, axis: int | None) -> Value:
        shape = tile.type.shape
        tile = converted(emit, tile, _widened(tile.type.element))
        best = _against(emit, fold(emit, operation, tile, axis), axis)
        # If there is a NaN, it is the best, and equals nothing.
        is_best = emit.call(lambda tile, best: (tile == best) | (tile != tile), tile, best)
        places = positions(emit, shape, len(shape) - 1 if axis is None else axis)
        if axis is None and len(shape) == 2:
            starts = emit.call(operator.mul, positions(emit, shape, 0), shape[1])
            places = emit.call(operator.add, starts, places)
        candidates = emit.call(np.where, is_best, converted(emit, places, int32), int32.max)
        return _to(emit, fold(emit, "min", candidates, axis), int64)

    return body


def _reduce(
    emit: Emitter, body: Body, tile: Value, axis: Value, keepdims: Value | None, *rest: Any
) -> Value:
    shape = tile.type.shape
    axes = rules.chosen_axes(axis.constant, len(shape))
    if not axes:
        raise TypingError("a reduction of a tile needs at least one axis")
    result = body(emit, tile, None if len(axes) == len(shape) else axes[0], *rest)
    if not is_true(keepdims):
        return result if is_tile(result) else as_numpy_scalar(result)
    kept = rules.reduced_shape(shape, axes, 1)
    if is_tile(result):
        return reshaped(emit, result, kept)
    return splat(emit, tile_type(result.type, kept), result)


def _register_plain(name: str, body: Body, *aliases: Any) -> None:
    @overload(getattr(np, name), Method(name), *aliases, precedence=LAST)
    def _(
        emit: Emitter, a: AnyTile, /, axis: Axes = NONE, *, keepdims: ConstantBool | None = None
    ) -> Value:
        return _reduce(emit, body, a, axis, keepdims)


def _register_arithmetic(name: str, body: Body) -> None:
    @overload(getattr(np, name), Method(name), precedence=LAST)
    def _(
        emit: Emitter,
        a: AnyTile,
        /,
        axis: Axes = NONE,
        dtype: MaybeDType = NONE,
        *,
        keepdims: ConstantBool | None = None,
        ddof: Real | None = None,
    ) -> Value:
        if ddof is not None and name not in ("var", "std"):
            raise TypingError(f"`{name}()` takes no `ddof`")
        element = named_element(dtype)
        element = element and tile_type(element, a.type.shape).element
        return _reduce(emit, body, a, axis, keepdims, element, *([ddof] if ddof else []))


_register_arithmetic("sum", _total("add"))
_register_arithmetic("prod", _total("mul"))
_register_arithmetic("mean", _mean)
_register_arithmetic("var", _spread(np.positive))
_register_arithmetic("std", _spread(np.sqrt))
_register_plain("max", _extreme("max"), np.amax)
_register_plain("min", _extreme("min"), np.amin)
_register_plain("any", _of_truths("max", boolean))
_register_plain("all", _of_truths("min", boolean))
_register_plain("count_nonzero", _of_truths("add", int64))
_register_plain("argmax", _place_of_extreme("max"))
_register_plain("argmin", _place_of_extreme("min"))

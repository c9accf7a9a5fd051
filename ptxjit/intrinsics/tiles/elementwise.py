"""Operators, ufuncs and conversions of tiles, in NumPy's types."""

import math
import operator
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, Method, overload, overloads_of
from ptxjit.frontend.values.composites import Instance
from ptxjit.frontend.values.references import Reference
from ptxjit.frontend.values.value import DYNAMIC, NONE, Value, tuple_of
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.operators import BINARY, UNARY, within_reach
from ptxjit.intrinsics.arrays.promotion import in_numpy_types, kinds_of, promoted
from ptxjit.intrinsics.declare import DType, Integer, element_of
from ptxjit.intrinsics.numbers.casts import NumberType
from ptxjit.intrinsics.numbers.floats import select
from ptxjit.intrinsics.tiles.aliases import UPDATE
from ptxjit.intrinsics.tiles.maps import converted, map_tiles, require_tile_or_number
from ptxjit.intrinsics.tiles.values import FIRST, LAST, AnyTile, is_tile, make, tile_type
from ptxjit.types import Array, void

# An instance's class may have operators of its own.
Other = Annotated[
    Value, Accepts("a tile or a number", lambda v: not isinstance(v.type, Instance | Reference))
]


def _as_arrays(emit: Emitter, operands: Sequence[Value]) -> list[Value]:
    """Each tile as an array of its elements, which is what the rules of promotion take."""
    stand_ins = []
    for each in map(emit.unwrap, operands):
        require_tile_or_number(each)
        type = Array(each.type.element, each.type.ndim, "C") if is_tile(each) else each.type
        stand_ins.append(Value(type, each.parts, each.span, each.name))
    return stand_ins


def _as_tiles(stand_ins: Sequence[Value]) -> list[Value]:
    return [
        Value(each.node.type, each.parts) if isinstance(each.type, Array) else each
        for each in stand_ins
    ]


def apply_ufunc(emit: Emitter, ufunc: np.ufunc, *operands: Value) -> Value:
    if len(operands) != ufunc.nin:
        raise TypingError(
            f"`np.{ufunc.__name__}()` of tiles takes {ufunc.nin} in and no output, "
            f"but was given {len(operands)}"
        )

    def result(which: int) -> Value:
        def compute(*items: Value) -> Value:
            if ufunc is np.power and items[0].type.is_integer and items[1].type.is_signed:
                items = items[0], emit.call(max, items[1], 0)  # Padding is never checked.
            found = emit.call(ufunc, *items)
            return found if ufunc.nout == 1 else found.members[which]

        typed, inputs = in_numpy_types(emit, ufunc, compute, _as_arrays(emit, operands), which)
        return map_tiles(emit, typed, *_as_tiles(inputs))

    results = [result(which) for which in range(ufunc.nout)]
    if ufunc is np.power and results[0].type.element.is_signed:
        _check_exponent(emit, emit.unwrap(operands[1]))
    return results[0] if ufunc.nout == 1 else tuple_of(results)


def _check_exponent(emit: Emitter, exponent: Value) -> None:
    if exponent.constant is DYNAMIC:
        least = emit.call(np.min, exponent) if is_tile(exponent) else exponent
        is_natural = emit.call(operator.ge, least, 0).node
        emit.check(is_natural, ValueError, "integers cannot be raised to a negative power")


def in_place(emit: Emitter, target: Value, result: Value) -> Value:
    """What the variable holds after `target op= ...`, where `result` is `target op ...`."""
    name, element = target.describe("a tile"), target.type.element
    if not is_tile(result) or result.type.shape != target.type.shape:
        raise TypingError(
            f"this gives {result.type}, which cannot go back in place into {name}, "
            f"of shape {target.type.shape}"
        )
    if not rules.keeps_kind(result.type.element, element):
        raise TypingError(
            f"this gives {result.type.element}, "
            f"which cannot go back in place into {name}, of {element}",
            hint="a plain assignment makes a new tile, as in `t = t / 2`",
        )
    return make(emit, UPDATE, target.type, target, converted(emit, result, element), attr=name)


def _register_ufunc(ufunc: np.ufunc) -> None:
    def body(emit: Emitter, operands: Sequence[Value], out: Value) -> Value:
        if out.type != void:
            raise TypingError(
                f"`np.{ufunc.__name__}()` of tiles takes no `out`",
                hint="assign the result, or write it with `tile.store`",
            )
        return apply_ufunc(emit, ufunc, *operands)

    @overload(ufunc, precedence=FIRST)
    def _(emit: Emitter, first: AnyTile, /, *rest: Value, out: Value = NONE) -> Value:
        return body(emit, [first, *rest], out)

    @overload(ufunc, precedence=FIRST)
    def _(
        emit: Emitter, first: Value, second: AnyTile, /, *rest: Value, out: Value = NONE
    ) -> Value:
        return body(emit, [first, second, *rest], out)


def _register_binary(ufunc: np.ufunc, callee: Any, updating: Any = None) -> None:
    @overload(callee, precedence=LAST)
    def _(emit: Emitter, left: AnyTile, right: Other) -> Value:
        return apply_ufunc(emit, ufunc, left, right)

    in_place_forms = [updating] if updating else []

    @overload(*in_place_forms, precedence=LAST)
    def _(emit: Emitter, target: AnyTile, value: Other) -> Value:
        return in_place(emit, target, apply_ufunc(emit, ufunc, target, value))

    @overload(callee, *in_place_forms, precedence=LAST)
    def _(emit: Emitter, left: Other, right: AnyTile) -> Value:
        return apply_ufunc(emit, ufunc, left, right)


def _register_unary(callee: Any, ufunc: np.ufunc) -> None:
    @overload(callee, precedence=LAST)
    def _(emit: Emitter, tile: AnyTile, /) -> Value:
        return apply_ufunc(emit, ufunc, tile)


for _ufunc in {each for each in vars(np).values() if isinstance(each, np.ufunc)}:
    if overloads_of(_ufunc) and _ufunc.signature is None:
        _register_ufunc(_ufunc)
for _operator in BINARY:
    _register_binary(*_operator)
for _callee, _ufunc in UNARY.items():
    _register_unary(_callee, _ufunc)


def _where(emit: Emitter, condition: Value, x: Value, y: Value) -> Value:
    choices = _as_arrays(emit, [x, y])
    kinds = kinds_of(emit, choices)
    assert kinds is not None
    common = rules.common_type(kinds)
    choices = [promoted(emit, *pair, common) for pair in zip(choices, kinds, strict=True)]

    def choose(test: Value, *items: Value) -> Value:
        return select(emit, emit.truth(test), *(emit.convert(each, common) for each in items))

    return map_tiles(emit, choose, emit.unwrap(condition), *_as_tiles(choices))


@overload(np.where, precedence=LAST)
def _(emit: Emitter, condition: AnyTile, x: Value, y: Value, /) -> Value:
    return _where(emit, condition, x, y)


@overload(np.where, precedence=LAST)
def _(emit: Emitter, condition: Value, x: AnyTile, y: Value, /) -> Value:
    return _where(emit, condition, x, y)


@overload(np.where, precedence=LAST)
def _(emit: Emitter, condition: Value, x: Value, y: AnyTile, /) -> Value:
    return _where(emit, condition, x, y)


@overload(np.clip, precedence=FIRST)
def _clip(emit: Emitter, a: AnyTile, a_min: Value = NONE, a_max: Value = NONE) -> Value:
    result = _copy(emit, a)
    for ufunc, bound in (np.maximum, a_min), (np.minimum, a_max):
        if bound.type != void:
            if not is_tile(bound):
                [array] = _as_arrays(emit, [result])
                bound = within_reach(emit, array, ufunc, bound)
            result = apply_ufunc(emit, ufunc, result, bound)
    return result


@overload(Method("clip"), precedence=LAST)
def _(emit: Emitter, a: AnyTile, /, min: Value = NONE, max: Value = NONE) -> Value:
    return _clip(emit, a, min, max)


@overload(np.round, np.around, Method("round"), precedence=LAST)
def _(emit: Emitter, a: AnyTile, /, decimals: Integer | None = None) -> Value:
    def rounded(item: Value) -> Value:
        return emit.convert(emit.call(np.round, item, decimals or 0), item.type)

    return map_tiles(emit, rounded, a)


def _register_lifted(function: Any) -> None:
    @overload(function, precedence=FIRST)
    def _(emit: Emitter, tile: AnyTile, /, *args: Value, **kwargs: Value) -> Value:
        return map_tiles(emit, lambda *items: emit.call(function, *items, **kwargs), tile, *args)


for _function in (np.isclose, np.sinc, np.isposinf, np.isneginf, np.nan_to_num):
    _register_lifted(_function)


@overload(np.allclose, precedence=FIRST)
def _(emit: Emitter, a: AnyTile, b: Value, /, *args: Value, **kwargs: Value) -> Value:
    return emit.call(np.all, emit.call(np.isclose, a, b, *args, **kwargs))


@overload(np.copy, Method("copy"), precedence=LAST)
def _copy(emit: Emitter, tile: AnyTile, /) -> Value:
    return map_tiles(emit, lambda item: item, tile)


@overload(Method("astype"), precedence=LAST)
def _astype(emit: Emitter, tile: AnyTile, /, dtype: DType) -> Value:
    element = tile_type(element_of(dtype), tile.type.shape).element
    return map_tiles(emit, lambda item: emit.convert(item, element), tile)


@overload(operator.call, precedence=FIRST)
def _(emit: Emitter, type: NumberType, tile: AnyTile, /) -> Value:
    return tile if element_of(type) is tile.type.element else _astype(emit, tile, type)


def _refuse_as_a_number(callee: Any, action: str, remedy: str) -> None:
    def refusal(tile: Value) -> TypingError:
        message = f"{tile.describe()} is {tile.type}, and {action} takes no whole tile"
        return TypingError(message, hint=remedy)

    @overload(callee, precedence=LAST)
    def _(emit: Emitter, tile: AnyTile, /, *rest: Value) -> Value:
        raise refusal(tile)


_refuse_as_a_number(
    operator.truth, "a condition", "use `.any()`, `.all()`, `np.where` or `np.maximum`"
)
for _callee in (int, float):
    _refuse_as_a_number(_callee, f"`{_callee.__name__}()`", "convert it with `.astype()`")
for _name, _callee in vars(math).items():
    if overloads_of(_callee) and _name not in ("prod", "fsum", "sumprod", "dist"):
        _remedy = f"`np.{_name}`" if hasattr(np, _name) else f"`tile.map(math.{_name}, t)`"
        _refuse_as_a_number(_callee, f"`math.{_name}()`", f"use {_remedy}")

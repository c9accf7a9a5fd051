"""NumPy's rules for the types and the shapes of results.

Nothing here emits code or knows who holds the elements. An extent is of any class: the caller says
how two of them combine, so they may be integers, or nodes that are checked at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ptxjit import types
from ptxjit.errors import TypingError
from ptxjit.types import Number

Extent = TypeVar("Extent")
# What an operand brings to promotion. Python's `int`, `float` and `complex` yield to an array.
Kind = Number | type[int] | type[float] | type[complex]

_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def _for_numpy(kind: Kind) -> Any:
    return kind.dtype if isinstance(kind, Number) else kind


def _number(dtype: np.dtype[Any]) -> Number:
    return types.NUMBERS[dtype.name]


def _listed(kinds: Sequence[Kind]) -> str:
    return " and ".join(str(each) if isinstance(each, Number) else each.__name__ for each in kinds)


def loop_types(ufunc: np.ufunc, kinds: Sequence[Kind]) -> tuple[list[Number], list[Number]]:
    """The types to which `ufunc` converts its inputs, and those of its results."""
    try:
        dtypes = ufunc.resolve_dtypes((*map(_for_numpy, kinds), *[None] * ufunc.nout))
        found = list(map(_number, dtypes))
    except (TypeError, KeyError):
        raise TypingError(f"`np.{ufunc.__name__}()` cannot take {_listed(kinds)}") from None
    return found[: ufunc.nin], found[ufunc.nin :]


def common_type(kinds: Sequence[Kind]) -> Number:
    """As `np.result_type`."""
    try:
        return _number(np.result_type(*(k.dtype if isinstance(k, Number) else k() for k in kinds)))
    except (TypeError, KeyError):
        raise TypingError(f"no type holds {_listed(kinds)}") from None


def total_type(element: Number) -> Number:
    """That of a sum or a product."""
    if not element.is_integral:
        return element
    return types.uint64 if element.kind == "u" else types.int64


def inexact_type(element: Number) -> Number:
    """That of a mean, or of what `np.linalg` gives."""
    return types.float64 if element.is_integral else element


def working_type(element: Number) -> Number:
    """Half precision, or less, is added up in single."""
    return types.float32 if element.is_float and element.bits <= 16 else element


def keeps_kind(result: Number, target: Number) -> bool:
    """NumPy's "same kind" rule for an output, except that all integers are of one kind."""
    return _RANKS[result.kind] <= _RANKS[target.kind]


def broadcast(
    shapes: Sequence[Sequence[Extent]], stretch: Callable[[Extent, Extent], Extent]
) -> list[Extent]:
    """Shapes line up at their ends. `stretch` gives the extent for two that meet there."""
    result: list[Extent] = []
    for shape in shapes:
        shorter, longer = sorted([result, list(shape)], key=len)
        extra = len(longer) - len(shorter)
        result = [*longer[:extra], *map(stretch, longer[extra:], shorter)]
    return result


def chosen_axes(axis: int | tuple[int, ...] | None, ndim: int) -> tuple[int, ...]:
    """The axes that an `axis` argument names, in order. None names them all."""
    if axis is None:
        return tuple(range(ndim))
    given = axis if isinstance(axis, tuple) else (axis,)
    for each in given:
        if not -ndim <= each < ndim:
            raise TypingError(f"axis {each} is out of bounds for an array of dimension {ndim}")
    axes = sorted({each % ndim for each in given})
    if len(axes) != len(given):
        raise TypingError("an axis is named twice")
    return tuple(axes)


def reduced_shape(
    shape: Sequence[Extent], axes: Sequence[int], kept_as: Extent | None = None
) -> list[Extent]:
    """`shape` without `axes`, or for `keepdims`, with `kept_as` in their place."""
    marked = (kept_as if axis in axes else extent for axis, extent in enumerate(shape))
    return [extent for extent in marked if extent is not None]


def product_shape(
    left: Sequence[Extent], right: Sequence[Extent], stretch: Callable[[Extent, Extent], Extent]
) -> tuple[list[Extent], tuple[Extent, Extent]]:
    """The shape of `left @ right`, and the two extents that it sums over, which must be equal."""
    if not left or not right:
        raise TypingError("`@` needs arrays with at least one axis", hint="scale with `*`")
    stack = broadcast([left[:-2], right[:-2]], stretch)
    if len(right) == 1:
        return [*stack, *left[-2:-1]], (left[-1], right[0])
    return [*stack, *left[-2:-1], right[-1]], (left[-1], right[-2])

"""Turns arrays that broadcast against one another into views for one flat loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ptxjit.errors import InvalidValueError
from ptxjit.intrinsics.iterators import unroll
from ptxjit.library.operands import AnyArray, restrided

Shape = tuple[int, ...]


def common_shape(shapes: Sequence[Shape]) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise InvalidValueError(f"the shapes {listed} cannot be broadcast together") from None


def loop_views(arrays: Sequence[AnyArray], cores: Sequence[int], shape: Shape) -> list[AnyArray]:
    """Views that share as few leading axes as can be, at least one, before their own `cores` axes.

    The axes come in the order in which the last array lies in memory.
    """
    strides = [_loop_strides(a, core, shape) for a, core in zip(arrays, cores, strict=True)]
    axes = [(n, steps) for n, *steps in zip(shape, *strides, strict=True) if n != 1]
    axes.sort(key=lambda axis: -abs(axis[1][-1]))
    merged: list[tuple[int, list[int]]] = []
    for extent, steps in axes:
        if merged and merged[-1][1] == [extent * step for step in steps]:
            extent *= merged.pop()[0]
        merged.append((extent, steps))
    merged = merged or [(1, [array.dtype.itemsize for array in arrays])]
    return [
        restrided(
            array,
            (*(extent for extent, _ in merged), *array.shape[array.ndim - core :]),
            (*(steps[at] for _, steps in merged), *array.strides[array.ndim - core :]),
        )
        for at, (array, core) in enumerate(zip(arrays, cores, strict=True))
    ]


def _loop_strides(array: AnyArray, core: int, shape: Shape) -> list[int]:
    own = list(zip(array.shape, array.strides, strict=True))[: array.ndim - core]
    return [0] * (len(shape) - len(own)) + [0 if n == 1 else stride for n, stride in own]


def unravelled(flat: int, shape: Any, ndim: int) -> Any:
    """In a kernel: index number `flat`, in C order, on the first `ndim` axes of `shape`."""
    index: Any = ()
    for axis in unroll(range(ndim - 1, 0, -1)):
        index = (flat % shape[axis],) + index
        flat //= shape[axis]
    return (flat,) + index

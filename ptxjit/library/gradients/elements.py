"""Which bytes of an array are floats, and whether two overlapping views agree about that."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from ptxjit.runtime.memory.layouts import Shape
from ptxjit.types import Element, Number, float32, from_dtype


class Placed(Protocol):
    address: int
    element: Element
    shape: Shape
    strides: Shape


def _numbers_in(dtype: np.dtype[Any], offset: int) -> Iterator[tuple[int, Element]]:
    if dtype.fields:
        for field, start, *_ in dtype.fields.values():
            yield from _numbers_in(field, offset + start)
    elif dtype.shape:
        for at in range(math.prod(dtype.shape)):
            yield from _numbers_in(dtype.base, offset + at * dtype.base.itemsize)
    elif isinstance(element := from_dtype(dtype), Number) and element.is_complex:
        yield from ((offset + at * element.component.itemsize, element.component) for at in (0, 1))
    else:
        yield offset, element


@functools.cache
def numbers_in(element: Element) -> dict[int, Element]:
    """The real numbers of which `element` is made, by their offsets."""
    return dict(_numbers_in(element.dtype, 0))


def is_float(element: Element) -> bool:
    return isinstance(element, Number) and element.is_float


@functools.cache
def holds_floats(element: Element) -> bool:
    return any(map(is_float, numbers_in(element).values()))


@functools.cache
def shadow_element(element: Element) -> Element:
    """That of its gradients. A sum in half precision would soon stop growing."""
    return float32 if is_float(element) and element.itemsize < float32.itemsize else element


def agree(one: Placed, other: Placed) -> bool:
    """Whether the views, which overlap, see the same numbers wherever they do."""
    small, large = sorted((one, other), key=lambda each: each.element.itemsize)
    size, numbers = large.element.itemsize, numbers_in(large.element)
    are_widened = {shadow_element(each.element) is not each.element for each in (one, other)}
    if len(are_widened) > 1 or any(step % size for _, step in _long_axes(large)):
        return one.element == other.element and isinstance(one.element, Number)
    starts = {(small.address - large.address) % size}
    for extent, step in _long_axes(small):
        starts = {(start + at * step) % size for start in starts for at in range(min(extent, size))}
    return all(
        numbers.get((start + offset) % size) == number
        for start in starts
        for offset, number in numbers_in(small.element).items()
    )


def _long_axes(view: Placed) -> list[tuple[int, int]]:
    return [axis for axis in zip(view.shape, view.strides, strict=True) if axis[0] > 1]

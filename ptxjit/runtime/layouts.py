"""Arithmetic on shapes and strides, in bytes."""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.types import Layout


def contiguous_strides(shape: Sequence[int], itemsize: int, order: Layout) -> tuple[int, ...]:
    fastest_first = 1 if order == "F" else -1
    strides = []
    for extent in shape[::fastest_first]:
        strides.append(itemsize)
        itemsize *= max(extent, 1)
    return tuple(strides[::fastest_first])


def layout_of(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> Layout:
    """As in NumPy, the stride of an axis of one element does not count."""
    orders: tuple[Layout, ...] = "C", "F"
    for order in orders:
        axes = zip(shape, strides, contiguous_strides(shape, itemsize, order), strict=True)
        if 0 in shape or all(extent == 1 or stride == wanted for extent, stride, wanted in axes):
            return order
    return "A"


def byte_span(
    address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int
) -> tuple[int, int]:
    """The first byte of an array, and the one after its last."""
    if 0 in shape:
        return address, address
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    below = sum(reach for reach in reaches if reach < 0)
    return address + below, address + sum(reaches) - below + itemsize

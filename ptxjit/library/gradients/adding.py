"""Adds one array into a shadow, whatever their strides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ptxjit.intrinsics import atomic
from ptxjit.intrinsics.grid import grid
from ptxjit.library.broadcasting import loop_views, unravelled
from ptxjit.library.gradients.elements import is_float, numbers_in
from ptxjit.library.universal import BLOCK
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.jit import jit
from ptxjit.runtime.memory.layouts import Window, may_overlap_itself
from ptxjit.runtime.queueing.streams import Stream


@jit
def _add(values: Any, target: Any) -> None:
    flat = grid(1)
    if flat < target.size:
        index = unravelled(flat, target.shape, target.ndim)
        target[index] += values[index]


@jit
def _add_atomically(values: Any, target: Any) -> None:
    flat = grid(1)
    if flat < target.size:
        index = unravelled(flat, target.shape, target.ndim)
        atomic.add(target, index, values[index])


def add_into(target: DeviceArray, values: DeviceArray, stream: Stream) -> None:
    """`target += values`, where `values` is broadcast, and `target` may overlap itself."""
    if not target.size:
        return
    repeats = may_overlap_itself(target.shape, target.strides, target.itemsize)
    launch = (_add_atomically if repeats else _add)[-(-target.size // BLOCK), BLOCK, stream]
    for pair in zip(_floats(values), _floats(target), strict=True):
        launch(*loop_views(pair, (0, 0), target.shape))


def _floats(array: DeviceArray) -> Iterator[DeviceArray]:
    """A view of each float in an element."""
    for offset, number in numbers_in(array.element).items():
        if is_float(number):
            yield array._viewed(Window(array.shape, array.strides, offset), number)

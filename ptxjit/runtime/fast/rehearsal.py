"""Makes up a launch for a declared signature, so that even the first real one can be native.

It has contiguous device arrays and Python's numbers, and never runs. The plan that is made from it
checks each argument, so a launch that differs goes to the plain path as usual.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ptxjit.errors import PtxjitError
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.dispatch.dispatcher import Dispatcher
from ptxjit.runtime.dispatch.extents import MAX_SHORT_EXTENT
from ptxjit.runtime.dispatch.specialisation import LaunchRecord
from ptxjit.runtime.dispatch.submission import launch_values
from ptxjit.runtime.memory.layouts import contiguous_strides
from ptxjit.runtime.memory.pools import Memory
from ptxjit.types import Array, Number, Type

_ADDRESS = 4096
_NUMBERS = {"b": False, "i": 0, "u": 0, "f": 0.0}  # By their kind.


def rehearse(
    dispatcher: Dispatcher, types: Sequence[Type], device: Device
) -> tuple[LaunchRecord, list[Any]] | None:
    """The launch and its arguments, or None if these types suggest none."""
    values = [_example(type, device) for type in types]
    is_plannable = not (dispatcher.options.debug or dispatcher.function.__code__.co_kwonlyargcount)
    if not is_plannable or any(value is None for value in values):
        return None
    try:
        kernel = dispatcher.choose(arguments := dispatcher.arguments(values))
    except PtxjitError:
        return None
    if not (variants := kernel.variants(device)):  # The numbers fit another signature better.
        return None
    shape = LaunchShape.checked(1, 1, 0)
    launch = launch_values(kernel, shape, arguments)
    return LaunchRecord(kernel, variants[-1], device, launch, shape), values


def _example(type: Type, device: Device) -> Any:
    if isinstance(type, Number):
        return _NUMBERS.get(type.kind)
    if not isinstance(type, Array) or not isinstance(type.element, Number):
        return None
    shape = tuple(MAX_SHORT_EXTENT + 1 if each is None else each for each in type.extents)
    strides = contiguous_strides(shape, type.element.itemsize, "F" if type.layout == "F" else "C")
    return DeviceArray(Memory(device), _ADDRESS, type.element, shape, strides)

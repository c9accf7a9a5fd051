"""Arrays in device memory."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.runtime import layouts
from ptxjit.runtime.memory import DeviceMemory
from ptxjit.runtime.streams import Stream, as_stream
from ptxjit.runtime.transfers import as_host_array, packed
from ptxjit.types import Element, Layout, from_dtype


class DeviceArray:
    """An array in device memory. Make one with `to_device` or `device_array`."""

    writable = True
    launch_record: bytes | None = None  # What the native launch path has worked out about it.

    def __init__(
        self, memory: DeviceMemory, element: Element, shape: tuple[int, ...], order: Layout
    ) -> None:
        self.memory = memory
        self.address = memory.address
        self.element = element
        self.shape = shape
        self.strides = layouts.contiguous_strides(shape, element.itemsize, order)
        self.layout = layouts.layout_of(shape, self.strides, element.itemsize)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.shape} of {self.dtype} on {self.memory.device.name}>"

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("an array with no axes has no len()")
        return self.shape[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.element.itemsize

    def copy_to_host(self, ary: NDArray[Any] | None = None, stream: Any = 0) -> NDArray[Any]:
        """The contents, in a new NumPy array or in `ary`, which must match in shape and dtype."""
        queue = as_stream(stream)
        if ary is not None:
            self._check_matches(as_host_array(ary))
            if not ary.flags.writeable:
                raise InvalidValueError("cannot copy into a read-only array")
        direct = ary is not None and ary.strides == self.strides and ary.dtype == self.dtype
        host = ary if direct and ary is not None else np.empty(self.shape, self.dtype, self._order)
        queue.synchronize()  # A kernel that failed must not overwrite `ary`.
        self._copy(host.ctypes.data, self.address, queue)
        if ary is None or direct:
            return host
        ary[...] = host
        return ary

    def copy_to_device(self, ary: DeviceArray | NDArray[Any], stream: Any = 0) -> None:
        """Overwrite the contents with those of `ary`, which must match in shape and dtype."""
        queue = as_stream(stream)
        source = ary if isinstance(ary, DeviceArray) else as_host_array(ary)
        self._check_matches(source)
        if isinstance(source, DeviceArray) and source.layout == self.layout:
            self._copy(self.address, source.address, queue)
            return
        host = source.copy_to_host(stream=queue) if isinstance(source, DeviceArray) else source
        staged = packed(host, self._order)
        self._copy(self.address, staged.ctypes.data, queue)

    @property
    def _order(self) -> Any:
        return self.layout

    def _copy(self, destination: int, source: int, queue: Stream) -> None:
        if self.nbytes:
            queue.device.copy(destination, source, self.nbytes, queue.handle)
            queue.device.wait(queue.handle)

    def _check_matches(self, other: DeviceArray | NDArray[Any]) -> None:
        if from_dtype(other.dtype) != self.element:
            raise ArgumentError(f"cannot copy between arrays of {self.dtype} and {other.dtype}")
        if other.shape != self.shape:
            raise InvalidValueError(f"cannot copy between shapes {self.shape} and {other.shape}")


def device_array(
    shape: int | tuple[int, ...],
    dtype: Any = np.float64,
    strides: tuple[int, ...] | None = None,
    order: str = "C",
    stream: Any = 0,
) -> DeviceArray:
    """An uninitialised array on the current device."""
    element = from_dtype(dtype)
    try:
        extents = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    except TypeError:
        raise ArgumentError(f"a shape is made of integers, but this is {shape!r}") from None
    if any(extent < 0 for extent in extents):
        raise InvalidValueError(f"a shape cannot have a negative extent, but this is {shape!r}")
    if strides is not None:
        order = layouts.layout_of(extents, strides, element.itemsize)
    if order not in ("C", "F"):
        raise InvalidValueError('a new array must be contiguous, in order "C" or "F"')
    memory = DeviceMemory(as_stream(stream).device, math.prod(extents) * element.itemsize)
    return DeviceArray(memory, element, extents, "C" if order == "C" else "F")


def device_array_like(ary: DeviceArray | NDArray[Any], stream: Any = 0) -> DeviceArray:
    """An uninitialised device array with the shape, dtype and order of `ary`."""
    like = ary if isinstance(ary, DeviceArray) else as_host_array(ary)
    layout = layouts.layout_of(like.shape, like.strides, like.dtype.itemsize)
    return device_array(like.shape, like.dtype, order="F" if layout == "F" else "C", stream=stream)


def to_device(
    obj: Any, stream: Any = 0, copy: bool = True, to: DeviceArray | None = None
) -> DeviceArray:
    """A copy of a NumPy array on the device: a new one, or `to`. `copy=False` only allocates."""
    result = device_array_like(obj, stream) if to is None else to
    if copy:
        result.copy_to_device(obj, stream)
    return result

"""Moves the NumPy arguments of a launch to the device, and those that it can write back.

An array on its own travels packed, whatever its strides. Arrays that may share memory travel as
the one stretch of bytes that covers them, so that they overlap on the device as on the host.
Results come back element by element, which leaves the gaps of a strided view alone.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxjit.errors import ArgumentError
from ptxjit.runtime import layouts
from ptxjit.runtime.memory import DeviceMemory
from ptxjit.runtime.streams import Stream
from ptxjit.types import Layout, from_dtype

_ALIGNMENT = 256


def as_host_array(value: Any) -> NDArray[Any]:
    if type(value).__name__ == "MaskedArray":
        raise ArgumentError("a masked array cannot go to a device; pass its `.filled(...)`")
    if not isinstance(value, np.ndarray):
        raise ArgumentError(f"expected a NumPy array, but got {type(value).__name__}")
    return np.asarray(value)


def packed(array: NDArray[Any], order: Any) -> NDArray[Any]:
    """`array` contiguous in `order` and in native byte order, copied only if need be."""
    return np.asarray(array, array.dtype.newbyteorder("="), order)


class HostArray:
    """A NumPy argument. `strides`, `layout` and `address` describe its copy on the device."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        self.element = from_dtype(array.dtype)
        self.shape = array.shape
        self.writable = array.flags.writeable
        self.span = layouts.byte_span(array.ctypes.data, array.shape, array.strides, array.itemsize)
        self.layout: Layout = "F" if array.flags.fnc else "C"
        self.strides = layouts.contiguous_strides(self.shape, array.itemsize, self.layout)
        self.address = 0
        self.written = False

    def may_overlap_itself(self) -> bool:
        array = self.array
        reach = array.itemsize
        for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if extent > 1 and stride < reach:
                return bool(array.size)
            reach += stride * (extent - 1)
        return False


class _Packed:
    def __init__(self, member: HostArray) -> None:
        self.members = [member]

    def upload(self, stream: Stream) -> None:
        [member] = self.members
        self.staged = packed(member.array, member.layout)
        self.memory = DeviceMemory(stream.device, self.staged.nbytes)
        member.address = self.memory.address
        _copy(stream, member.address, self.staged.ctypes.data, self.staged.nbytes)

    def download(self, stream: Stream) -> None:
        [member] = self.members
        _copy(stream, self.staged.ctypes.data, member.address, self.staged.nbytes)
        stream.device.wait(stream.handle)
        if self.staged.ctypes.data != member.array.ctypes.data:
            member.array[...] = self.staged


class _Stretch:
    def __init__(self, members: list[HostArray]) -> None:
        self.members = members
        self.start = min(member.span[0] for member in members)
        self.nbytes = max(member.span[1] for member in members) - self.start
        for member in members:
            if not (member.array.flags.aligned and member.array.dtype.isnative):
                raise ArgumentError(
                    "an unaligned or byte-swapped array cannot overlap another; pass a copy"
                )
            member.strides = member.array.strides
            member.layout = layouts.layout_of(member.shape, member.strides, member.array.itemsize)

    def upload(self, stream: Stream) -> None:
        padding = self.start % _ALIGNMENT  # Keeps each member as aligned as it is on the host.
        self.memory = DeviceMemory(stream.device, padding + self.nbytes)
        self.address = self.memory.address + padding
        for member in self.members:
            member.address = self.address + member.array.ctypes.data - self.start
        _copy(stream, self.address, self.start, self.nbytes)

    def download(self, stream: Stream) -> None:
        staged = ctypes.create_string_buffer(self.nbytes)
        _copy(stream, ctypes.addressof(staged), self.address, self.nbytes)
        stream.device.wait(stream.handle)
        for member in self.members:
            if member.written:
                array, offset = member.array, member.address - self.address
                array[...] = np.ndarray(array.shape, array.dtype, staged, offset, array.strides)


def _copy(stream: Stream, destination: int, source: int, nbytes: int) -> None:
    if nbytes:
        stream.device.copy(destination, source, nbytes, stream.handle)


class Transfers:
    """Making the plan fixes each array's layout on the device, and moves nothing yet."""

    def __init__(self, arrays: Sequence[HostArray]) -> None:
        self.parcels = [
            _Packed(group[0])
            if len(group) == 1 and not group[0].may_overlap_itself()
            else _Stretch(group)
            for group in _overlapping_groups(arrays)
        ]

    def upload(self, stream: Stream) -> None:
        for parcel in self.parcels:
            parcel.upload(stream)

    def download(self, stream: Stream) -> None:
        for parcel in self.parcels:
            if any(member.written for member in parcel.members):
                parcel.download(stream)


def _overlapping_groups(arrays: Sequence[HostArray]) -> list[list[HostArray]]:
    groups = [[array] for array in arrays if not array.array.size]
    end = 0
    for array in sorted((each for each in arrays if each.array.size), key=lambda each: each.span):
        if array.span[0] >= end:
            groups.append([])
        groups[-1].append(array)
        end = max(end, array.span[1])
    return groups

"""Describes arrays to the stub: our own, and those of PyTorch and CuPy."""

from __future__ import annotations

import functools
import itertools
import struct
import sys
from collections.abc import Callable, Hashable
from typing import Any

from ptxjit.errors import PtxjitError
from ptxjit.runtime.data import versions
from ptxjit.runtime.data.arrays import DeviceArray, adopt
from ptxjit.runtime.data.host_arrays import Region
from ptxjit.runtime.devices.interface import Device, local
from ptxjit.runtime.devices.observers import observers, unobserved
from ptxjit.runtime.fast.tables import Record
from ptxjit.runtime.queueing.failures import arrived
from ptxjit.runtime.queueing.streams import Stream, wrap_stream

_MOST_FORMS = 4096

_kinds: dict[object, int] = {}
_serials = itertools.count(1)
pack_address = struct.Struct("Q").pack


def kind_of(array: DeviceArray) -> int:
    """A number, equal for arrays that the plain path treats alike, wherever they lie."""
    ordering = array.follows is not None and library_of(array.memory.owner)
    key = array.element, len(array.shape), array.layout, array.device, array.writable
    whole = key, ordering, is_on_host(array), versions.has_version(array.memory.owner)
    return _kinds.get(whole) or _kinds.setdefault(whole, next(_serials))


def is_on_host(array: DeviceArray) -> bool:
    """Whether the host sees its memory too, so that a launch may have to wait."""
    return isinstance(array.memory, Region)


def record_of(array: DeviceArray) -> bytes:
    """The array's `Record`, packed by hand since `row` would take longer than a launch."""
    (start, end), address = array.span, array.address
    words = kind_of(array), address - start, end - start, address, *array.shape, *array.strides
    return _packer(len(words))(*words)


def around_address(array: DeviceArray) -> tuple[bytes, bytes]:
    """The parts of its record before and after the address, which arrays like it share."""
    record, cut = record_of(array), 8 * Record.POINTER
    return record[:cut], record[cut + 8 :]


@functools.cache
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


def note_record(array: DeviceArray) -> bytes:
    """Give `record_of(array)`, and keep it on the array, where the stub looks first."""
    array.launch_record = record = record_of(array)
    return record


def record_written_view(array: DeviceArray) -> bytes:
    """The record of our view of a tensor, which the launch will write."""
    versions.note_write(array.memory.owner)
    return getattr(array, "launch_record", None) or note_record(array)


class Library:
    """Reads another library's arrays as cheaply as Python can.

    `describe` gives an array's address, and its form: all else that its record depends on. The
    record of each new form comes from the plain path's own conversion.
    """

    def __init__(
        self,
        describe: Callable[[Any], tuple[int, Hashable]],
        current_handle: Callable[[int], int],
    ) -> None:
        self._describe = describe
        self._current_handle = current_handle
        self._forms: dict[Hashable, tuple[bytes, bytes, int]] = {}

    def record(self, value: Any) -> bytes | None:
        if observers and local.stream is None:
            return None  # The stub would find that it must decline only after reading them all.
        try:
            address, form = self._describe(value)
        except (RuntimeError, TypeError):  # It is sparse, or has no memory.
            return None
        known = self._forms.get(form) or self._learn(form, value, address)
        if known is None or not address or address % known[2]:
            return None
        return known[0] + pack_address(address) + known[1]

    def record_written(self, tensor: Any) -> bytes | None:
        """The record of a tensor that the launch will write."""
        if (record := self.record(tensor)) is not None:
            versions.bumper()((tensor,))
        return record

    def stream(self, device: Device) -> Stream | None:
        """The library's current stream, or None if the plain path has a failure to raise."""
        stream = wrap_stream(device, self._current_handle(device.id))
        return stream if arrived(device, stream.failures) is None else None

    def stream_ordered_with_ours(self, device: Device) -> Stream | None:
        """As `stream`, for a launch that has our arrays too: None unless it follows their work."""
        stream = self.stream(device)
        return stream if stream is not None and stream.blocking else None

    def _learn(self, form: Hashable, value: Any, address: int) -> tuple[bytes, bytes, int] | None:
        try:
            with unobserved():
                array = adopt(value, hold=False)
        except PtxjitError:
            return None
        if array is None or array.address != address or not array.writable:
            return None  # It is on the host, or the plain path would launch on a copy.
        if len(self._forms) >= _MOST_FORMS:
            self._forms.clear()
        known = self._forms[form] = *around_address(array), array.element.alignment
        return known


def library_of(value: Any) -> Library | None:
    for module, name, library in _LIBRARIES:
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return library()
    return None


@functools.cache
def _torch() -> Library:
    torch = sys.modules["torch"]

    def describe(tensor: Any) -> tuple[int, Hashable]:
        form = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_cuda, tensor.get_device()
        return tensor.data_ptr(), (form, tensor.is_conj(), tensor.is_neg())

    def current_handle(ordinal: int) -> Any:
        return torch.cuda.current_stream(ordinal).cuda_stream

    # The public way takes longer than a launch.
    return Library(describe, getattr(torch._C, "_cuda_getCurrentRawStream", current_handle))


@functools.cache
def _cupy() -> Library:
    current_stream = sys.modules["cupy"].cuda.get_current_stream

    def describe(array: Any) -> tuple[int, Hashable]:
        data = array.data
        return data.ptr, (array.dtype, array.shape, array.strides, data.device_id)

    return Library(describe, lambda ordinal: current_stream(ordinal).ptr)


_LIBRARIES: list[tuple[str, str, Callable[[], Library]]] = [
    ("torch", "Tensor", _torch),
    ("cupy", "ndarray", _cupy),
]

"""Describes our arrays to other libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ptxjit.runtime.data import dlpack as protocol, host_arrays
from ptxjit.runtime.data.dlpack import ExchangeError
from ptxjit.runtime.devices.interface import LEGACY_STREAM, Device
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.queueing.streams import Stream, wrap_stream
from ptxjit.types import from_dtype

if TYPE_CHECKING:
    from ptxjit.runtime.data.arrays import DeviceArray


def cuda_array_interface(array: DeviceArray, stream: Stream) -> dict[str, Any]:
    """Describe `array`, naming `stream`, which must follow the work that is queued on it."""
    array.note_exported(stream)
    interface = {
        "version": 3,
        "shape": array.shape,
        "typestr": array.dtype.str,
        "data": (array.address if array.size else 0, not array.writable),
        "strides": None if array.layout == "C" else array.strides,
        "stream": stream.handle or LEGACY_STREAM,
    }
    if array.dtype.names:
        interface["descr"] = array.dtype.descr
    return interface


def dlpack_device(device: Device) -> tuple[int, int]:
    return (protocol.CPU, 0) if device.target.name == "cpu" else (protocol.CUDA, device.id)


def dlpack(
    array: DeviceArray,
    stream: Stream,
    consumer: int | None,
    max_version: tuple[int, int] | None,
    wanted_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """A capsule, whose contents are ready for work on the stream `consumer`."""
    element = from_dtype(array.dtype)
    if element not in protocol.CODES:
        raise ExchangeError(f"DLPack has no type for {array.dtype}")
    place = dlpack_device(array.device)
    if wanted_device is not None and tuple(wanted_device) != place:
        if tuple(wanted_device) != (protocol.CPU, 0) or copy is False:
            raise ExchangeError(f"an array on DLPack device {place} is not on {wanted_device}")
        host = array.copy_to_host()
        address, strides, owner = host_arrays.address_of(host), host.strides, host
        return _capsule(array, address, strides, owner, (protocol.CPU, 0), max_version, True)
    array.note_exported(stream)
    if place[0] == protocol.CPU:
        stream.synchronize()  # The consumer has no stream to wait on.
    elif consumer != protocol.NO_ORDERING:
        target = wrap_stream(array.device, consumer or 0)
        if target.handle != stream.handle and not array.device.is_capturing(target.handle):
            target.wait_for(stream)
    return _capsule(array, array.address, array.strides, array, place, max_version, bool(copy))


def _capsule(
    array: DeviceArray,
    address: int,
    strides: layouts.Shape,
    owner: object,
    place: tuple[int, int],
    max_version: tuple[int, int] | None,
    is_copy: bool,
) -> Any:
    """NumPy makes the capsule, without reading the memory, and we correct its device and type.

    Its deleter is safe in any thread and at exit, which one written with ctypes is not.
    """
    carrier = np.dtype(array.dtype if array.dtype.kind == "c" else f"u{array.itemsize}")
    options: dict[str, Any] = {"max_version": max_version} if _NUMPY_HAS_VERSIONS else {}
    try:
        capsule = host_arrays.array_at(
            address, carrier, array.shape, strides, owner, array.writable or is_copy
        ).__dlpack__(**options)
    except BufferError as error:
        raise ExchangeError(str(error)) from None
    tensor, _ = protocol.opened(capsule)
    tensor.device_type, tensor.device_id = place
    tensor.code, tensor.bits = protocol.CODES[from_dtype(array.dtype)]  # type: ignore[index]
    if not array.size:
        tensor.data = 0
    if is_copy:
        protocol.mark_copied(capsule)
    return capsule


_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"

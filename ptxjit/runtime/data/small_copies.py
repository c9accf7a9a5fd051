"""Copies of small, contiguous arrays that the host waits for, where its own time is the cost.

Each goes through a pinned buffer in the order of its stream: one copy and one wait. Only a buffer
whose copy is known to have ended is used again.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxjit.runtime.data import host_arrays
from ptxjit.runtime.data.staging import Buffer
from ptxjit.runtime.data.views import View
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.types import Number

MOST_BYTES = 1 << 17


_idle: defaultdict[Device, list[Buffer]] = defaultdict(list)


def suits(array: View) -> bool:
    element = array.element
    is_plain = array.layout == "C" and type(element) is Number
    return is_plain and 0 < math.prod(array.shape) * element.itemsize <= MOST_BYTES


def suits_upload(array: View, host: Any) -> bool:
    """Also whether `host` matches exactly, and no queued work is still to write it."""
    return (
        type(host) is np.ndarray
        and host.shape == array.shape
        and host.dtype == array.element.dtype
        and array.writable
        and suits(array)
        and not host_arrays.expected
        and host_arrays.region_of(host) is None
    )


def download(source: View, stream: Stream) -> NDArray[Any]:
    buffer = _take(device := stream.device)
    staged: NDArray[Any] = np.ndarray(source.shape, source.element.dtype, buffer.bytes)
    stream.synchronize_by(device.fetch, buffer.address, source.address, staged.nbytes)
    result = staged.copy()
    _idle[device].append(buffer)
    return result


def upload(destination: View, host: NDArray[Any], stream: Stream, idle: bool) -> None:
    """`idle` says that nothing queued uses `destination`, so that the copy need not queue."""
    buffer = _take(device := stream.device)
    handle = buffer.stream if idle else stream.handle
    np.ndarray(host.shape, host.dtype, buffer.bytes)[...] = host
    device.copy(destination.address, buffer.address, host.nbytes, handle)
    device.wait(handle)
    _idle[device].append(buffer)


def _take(device: Device) -> Buffer:
    try:
        return _idle[device].pop()
    except IndexError:
        return Buffer(device, MOST_BYTES)

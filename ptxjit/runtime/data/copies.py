"""Copies to, from and between device arrays, each in the order of one stream.

Shapes and dtypes already match, and the stream is on the device of the array that is named first.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from ptxjit.runtime.data import host_arrays, staging, strided_copy
from ptxjit.runtime.devices.observers import current_observer, observers
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.queueing.ordering import Ordering
from ptxjit.runtime.queueing.streams import Stream, wrap_stream

if TYPE_CHECKING:
    from ptxjit.runtime.data.arrays import DeviceArray

_UNSIGNED: dict[int, Literal["B", "H", "I"]] = {1: "B", 2: "H", 4: "I"}  # By their bytes.


def copy(destination: DeviceArray, source: DeviceArray, stream: Stream) -> None:
    if observers and (observer := current_observer()):
        return observer.see("copy", copy, destination, source, stream)
    if not destination.size:
        return
    if source.device is not destination.device:
        stream.refuse_capture("a copy between devices")
        with Ordering([source], wrap_stream(source.device, 0), named=False, is_copy=True) as peer:
            return _copy_from_peer(destination, source, stream, peer)
    if max(source.span[0], destination.span[0]) < min(source.span[1], destination.span[1]):
        source = snapshot(source, stream)
    stream.keep(destination, source)
    if source.layout == destination.layout != "A":
        stream.device.copy(destination.address, source.address, source.nbytes, stream.handle)
    else:
        strided_copy.copy(destination, source, stream)


def snapshot(source: DeviceArray, stream: Stream, order: str = "K") -> DeviceArray:
    """A contiguous copy."""
    result = source.blank(order)
    copy(result, source, stream)
    return result


def _copy_from_peer(
    destination: DeviceArray, source: DeviceArray, stream: Stream, peer: Stream
) -> None:
    order = "F" if destination.layout == "F" else "C"
    if source.layout != order:
        source = snapshot(source, peer, order)
    landing = destination.blank(order) if destination.layout == "A" else destination
    stream.wait_for(peer)
    stream.device.copy_from_peer(
        landing.address, source.device, source.address, source.nbytes, stream.handle
    )
    peer.wait_for(stream)  # The source's pool watches only its own device.
    if landing is not destination:
        copy(destination, landing, stream)


def fill(destination: DeviceArray, pattern: bytes, stream: Stream) -> None:
    """Set each element to the bytes `pattern`."""
    if observers and (observer := current_observer()):
        return observer.see("fill", fill, destination, pattern, stream)
    if not (nbytes := len(pattern) * math.prod(destination.shape)):
        return
    stream.keep(destination)
    device, address = stream.device, destination.address
    unit = math.gcd(len(pattern), address, 4)
    units = memoryview(pattern).cast(_UNSIGNED[unit]).tolist()
    if destination.layout != "A" and len(set(units)) == 1:
        return device.memset(address, units[0], unit, nbytes // unit, stream.handle)
    # Unlike an upload, this way of placing one element can be captured in a graph.
    element = destination.blank(shape=())
    for index, bits in enumerate(units):
        device.memset(element.address + index * unit, bits, unit, 1, stream.handle)
    copy(destination, element.broadcast_to(destination.shape), stream)


def upload(destination: DeviceArray, host: NDArray[Any], stream: Stream, idle: bool) -> bool:
    """Copy `host` as it is now, or if it is pinned, as it is when the stream gets there.

    `idle` says that nothing queued uses `destination`. Returns whether this left work queued.
    """
    if observers and (observer := current_observer()):
        return observer.see("upload", upload, destination, host, stream, idle)
    stream.refuse_capture("a copy from the host")
    if not host.size:
        return False
    host_arrays.await_access(host)
    device, ordered = stream.device, in_memory_order(host, destination)
    direct = host_arrays.is_direct(ordered, device)
    if destination.layout == "A" or not (idle or direct):
        landing = destination.blank()
        upload(landing, host, stream, idle=True)
        copy(destination, landing, stream)
        return True
    if direct:
        source = host_arrays.address_of(host)
        device.copy(destination.address, source, host.nbytes, stream.handle)
        return True
    settle(host, stream)
    staging.upload(device, destination.address, [(0, ordered)])
    return False


def settle(host: NDArray[Any], stream: Stream) -> None:
    """Make `host` safe to read now. If it is pinned, the stream may have a copy into it queued."""
    if host_arrays.region_of(host):
        stream.stand_in()
        stream.device.wait(stream.handle)


def download(source: DeviceArray, host: NDArray[Any], stream: Stream, wait: bool) -> None:
    """Copy `source` to `host`. Without `wait`, a copy into pinned memory is only queued."""
    if observers and (observer := current_observer()):
        return observer.see("download", download, source, host, stream, wait)
    source, ordered = _prepare_download(source, host, stream, frozen=False)
    if not wait and host_arrays.is_direct(ordered, stream.device):
        return _queue_download(source, ordered, stream)
    stream.stand_in()
    stream.synchronize()  # Raises before the results of a kernel that failed reach `host`.
    staging.download(stream.device, source.address, [(0, ordered)])


def start_download(source: DeviceArray, host: NDArray[Any], stream: Stream) -> Callable[[], None]:
    """Queue a copy, and return what completes it once the stream has got that far."""
    if observers and (observer := current_observer()):
        return observer.see("start_download", start_download, source, host, stream)
    if host_arrays.is_direct(in_memory_order(host, source), stream.device):
        download(source, host, stream, wait=False)
        return lambda: None
    frozen, ordered = _prepare_download(source, host, stream, frozen=True)
    return lambda: staging.download(frozen.device, frozen.address, [(0, ordered)])


def _prepare_download(
    source: DeviceArray, host: NDArray[Any], stream: Stream, frozen: bool
) -> tuple[DeviceArray, NDArray[Any]]:
    """A contiguous source, which if `frozen` is safe from later work, and `host` in its order."""
    stream.refuse_capture("a copy to the host")
    host_arrays.await_access(host)
    if frozen or source.layout == "A":
        order = layouts.layout_of(host.shape, host.strides, host.itemsize)
        source = snapshot(source, stream, "K" if source.layout != "A" or order == "A" else order)
    return source, in_memory_order(host, source)


def _queue_download(source: DeviceArray, host: NDArray[Any], stream: Stream) -> None:
    stream.device.copy(host_arrays.address_of(host), source.address, host.nbytes, stream.handle)


def in_memory_order(host: NDArray[Any], array: DeviceArray) -> NDArray[Any]:
    """`host` turned so that its C order is the order in which `array` is stored."""
    return host.T if array.layout == "F" else host

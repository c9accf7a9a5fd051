"""Device arrays that are shared between the processes of one machine, through CUDA's IPC."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from ptxjit.errors import InvalidValueError, SetupError
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.data.views import View
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.memory.pools import Memory
from ptxjit.types import from_dtype

_HANDLE_BYTES = 64


class IpcArrayHandle:
    """Pickle it to another process, and use it there as `with handle as array:`.

    The first process must keep its array alive meanwhile.
    """

    def __init__(self, array: View, handle: bytes, offset: int) -> None:
        self._description = type(array), handle, array.shape, array.dtype, array.strides, offset
        self._opened = contextlib.ExitStack()

    def open(self) -> View:
        return self._opened.enter_context(opened(*self._description))

    def close(self) -> None:
        self._opened.close()

    __enter__ = open

    def __exit__(self, *exception: object) -> None:
        self.close()


def export(array: View) -> IpcArrayHandle:
    driver = _driver(array.device)
    if not array.size:
        raise InvalidValueError("an empty array has no memory to share")
    array.note_exported()
    with array.device:
        array.device.wait(None)  # The other process cannot wait for our streams.
        base, _ = driver.call(driver.api.cuMemGetAddressRange, array.address)
        handle = driver.call(driver.api.cuIpcGetMemHandle, base)
    raw = ctypes.string_at(handle.getPtr(), _HANDLE_BYTES)
    return IpcArrayHandle(array, raw, array.address - int(base))


@contextlib.contextmanager
def opened(
    cls: type[View],
    handle: Sequence[int],
    shape: Any,
    dtype: Any,
    strides: Any = None,
    offset: int = 0,
) -> Iterator[View]:
    """Another process's memory as a `cls`, given the bytes of its `CUipcMemHandle`."""
    device, element, shape = get_current_device(), from_dtype(dtype), layouts.as_shape(shape)
    driver, raw = _driver(device), bytes(each & 0xFF for each in handle)
    if len(raw) != _HANDLE_BYTES:
        raise InvalidValueError(f"an IPC handle has {_HANDLE_BYTES} bytes, not {len(raw)}")
    strides = tuple(strides or layouts.contiguous_strides(shape, element.itemsize, "C"))
    native = driver.api.CUipcMemHandle()
    ctypes.memmove(native.getPtr(), raw, _HANDLE_BYTES)
    flags = int(driver.api.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
    with device:
        base = driver.call(driver.api.cuIpcOpenMemHandle, native, flags)
    try:
        yield cls(Memory(device), int(base) + offset, element, shape, strides)
    finally:
        with device:
            device.wait(None)
            driver.call(driver.api.cuIpcCloseMemHandle, base)


def _driver(device: Device) -> Any:
    if device.target.name != "cuda":
        raise SetupError("sharing device memory between processes needs a GPU; pickle the array")
    from ptxjit.runtime.cuda import driver

    return driver

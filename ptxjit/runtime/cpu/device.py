"""The CPU as a device. Its memory is separate from the caller's arrays, as a GPU's is."""

from __future__ import annotations

import ctypes
import itertools
from typing import Any

from numpy.typing import NDArray

from ptxjit.compiler import Compiled
from ptxjit.errors import OutOfMemoryError
from ptxjit.lowering.cpu import CpuTarget
from ptxjit.runtime.cpu.program import CpuProgram, aligned_bytes
from ptxjit.runtime.device import Device, Program


class CpuDevice(Device):
    """Work is done by the time that it has been queued, so there is nothing to wait for."""

    name = "CPU"
    # It stands in for an H100.
    compute_capability = 9, 0
    max_shared_bytes = 227 * 1024
    target = CpuTarget()

    def __init__(self) -> None:
        self._allocations: dict[int, NDArray[Any]] = {}
        self._stream_handles = itertools.count(16)

    def allocate(self, nbytes: int) -> int:
        try:
            memory = aligned_bytes(nbytes)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"cannot allocate {nbytes} bytes on the CPU") from None
        self._allocations[memory.ctypes.data] = memory
        return int(memory.ctypes.data)

    def free(self, address: int) -> None:
        del self._allocations[address]

    def allocate_host(self, nbytes: int) -> int:
        return self.allocate(nbytes)

    def free_host(self, address: int) -> None:
        self.free(address)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        ctypes.memmove(destination, source, nbytes)

    def load(self, compiled: Compiled) -> Program:
        return CpuProgram(compiled)

    def create_stream(self) -> int:
        return next(self._stream_handles)

    def destroy_stream(self, stream: int) -> None:
        pass

    def wait(self, stream: int | None) -> None:
        pass

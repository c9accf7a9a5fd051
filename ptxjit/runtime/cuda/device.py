"""A GPU, used through its primary context so that PyTorch and CuPy share it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ptxjit.compiler import Compiled
from ptxjit.errors import DriverError, OutOfMemoryError, SetupError
from ptxjit.lowering.gpu import GpuTarget
from ptxjit.runtime.cuda import driver
from ptxjit.runtime.cuda.driver import api
from ptxjit.runtime.cuda.program import CudaProgram
from ptxjit.runtime.device import Device, Program


class CudaDevice(Device):
    def __init__(self, ordinal: int) -> None:
        driver.initialise()
        try:
            self.handle = driver.call(api.cuDeviceGet, ordinal)
            self.context = driver.call(api.cuDevicePrimaryCtxRetain, self.handle)
        except (DriverError, OutOfMemoryError) as error:
            raise SetupError(f"GPU {ordinal} cannot be opened ({error})") from error
        self.name = driver.call(api.cuDeviceGetName, 256, self.handle).split(b"\0")[0].decode()
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        if major < 7:
            raise SetupError(f"{self.name} has compute capability {major}.{minor}, below 7.0")
        self.compute_capability = major, minor
        self.max_shared_bytes = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.target = GpuTarget.for_capability(self.compute_capability)

    def attribute(self, name: str) -> int:
        which = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.call(api.cuDeviceGetAttribute, which, self.handle))

    def call(self, function: Any, *args: Any) -> Any:
        """Call the driver in this device's context, which any thread may have changed or lack."""
        driver.call(api.cuCtxSetCurrent, self.context)
        return driver.call(function, *args)

    def release(self, function: Any, handle: Any) -> None:
        """Give a resource back once queued work is done with it."""
        # This runs in finalizers. After a fault every call fails, and the next wait reports it.
        with suppress(DriverError):
            self.call(api.cuCtxSynchronize)
            self.call(function, handle)

    def allocate(self, nbytes: int) -> int:
        try:
            return int(self.call(api.cuMemAlloc, min(nbytes, 2**62)))
        except OutOfMemoryError:
            free, total = self.call(api.cuMemGetInfo)
            raise OutOfMemoryError(
                f"cannot allocate {nbytes} bytes on {self.name}, which has {free} free of {total}"
            ) from None

    def free(self, address: int) -> None:
        self.release(api.cuMemFree, address)

    def allocate_host(self, nbytes: int) -> int:
        return int(self.call(api.cuMemHostAlloc, nbytes, api.CU_MEMHOSTALLOC_DEVICEMAP))

    def free_host(self, address: int) -> None:
        self.release(api.cuMemFreeHost, address)

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        self.call(api.cuMemcpyAsync, destination, source, nbytes, stream)

    def load(self, compiled: Compiled) -> Program:
        return CudaProgram(self, compiled)

    def create_stream(self) -> int:
        return int(self.call(api.cuStreamCreate, 0))

    def destroy_stream(self, stream: int) -> None:
        with suppress(DriverError):
            self.call(api.cuStreamDestroy, stream)

    def wait(self, stream: int | None) -> None:
        if stream is None:
            self.call(api.cuCtxSynchronize)
        else:
            self.call(api.cuStreamSynchronize, stream)

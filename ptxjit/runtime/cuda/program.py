"""Loads PTX and cubins through the driver, and launches their functions."""

from __future__ import annotations

import weakref
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ptxjit.errors import DriverError, LaunchError, SetupError
from ptxjit.lowering.nvptx.overlap import waits_at_entry
from ptxjit.runtime.cuda.driver import JitLog, api, entry_point, explicit, version
from ptxjit.runtime.devices.interface import Function
from ptxjit.runtime.devices.launch_shape import LaunchShape

if TYPE_CHECKING:
    from ptxjit.compiler import Compiled
    from ptxjit.runtime.cuda.device import CudaDevice
    from ptxjit.runtime.cuda.tensor_maps import TensorMaps

# Nothing tells us when another library has replayed its graph for the last time.
_in_foreign_graphs: set[CudaModule] = set()


class CudaModule:
    """It is unloaded after the last reference goes, once queued work is done."""

    def __init__(self, device: CudaDevice, image: bytes) -> None:
        self.device = device
        if b"vprintf" in image:
            device.stop_polling()
        log = JitLog()
        device.primary.bound_retired()
        try:
            loaded = device.primary.call_relaxed(
                api.cuModuleLoadDataEx, image + b"\0", 2, log.options, log.values
            )
        except DriverError as error:
            raise DriverError(f"{error}\n{log}".rstrip(), error.code) from None
        self.handle = int(loaded)
        weakref.finalize(self, device.primary.retire, api.cuModuleUnload, loaded).atexit = False

    def function(self, symbol: str) -> CudaFunction:
        return CudaFunction(self, symbol)

    def kernel(self, compiled: Compiled, cooperative: bool) -> CudaFunction:
        function = CudaFunction(self, compiled.symbol, compiled.effects.reports, cooperative)
        function.overlaps = waits_at_entry(compiled.code.decode())
        if compiled.geometry.tensor_maps:
            from ptxjit.runtime.cuda.tensor_maps import TensorMaps

            function.maps = TensorMaps(compiled, function.handle)
        return function

    def parameter_sizes(self) -> dict[str, list[int]]:
        """By the symbol of each kernel."""
        if version() < 12040:
            raise SetupError("loading a cubin or a fatbin needs driver 550 or later; load its PTX")
        call = self.device.primary.call_relaxed
        count = call(api.cuModuleGetFunctionCount, self.handle)
        found: dict[str, list[int]] = {}
        for listed in call(api.cuModuleEnumerateFunctions, count, self.handle) if count else []:
            symbol = call(api.cuFuncGetName, listed)
            function = call(api.cuModuleGetFunction, self.handle, symbol)  # Which loads it.
            sizes = found[symbol.decode()] = []
            # Only the error for one too many tells how many there are.
            with suppress(DriverError):
                while True:
                    sizes.append(call(api.cuFuncGetParamInfo, function, len(sizes))[1])
        return found

    def variable(self, symbol: str) -> tuple[int, int]:
        """The address and size of a `__device__` or `__constant__` variable."""
        address, nbytes = self.device.primary.call_relaxed(
            api.cuModuleGetGlobal, self.handle, symbol.encode()
        )
        return int(address), nbytes


class CudaFunction(Function):
    maps: TensorMaps | None = None
    overlaps = False  # It waits for the kernel before it, and so may be launched early.

    def __init__(
        self, module: CudaModule, symbol: str, reports: bool = False, cooperative: bool = False
    ) -> None:
        self.module = module
        self.device = module.device
        self.reports = reports
        self.cooperative = cooperative
        self._primary = module.device.primary
        self._function = self._primary.call_relaxed(
            api.cuModuleGetFunction, module.handle, symbol.encode()
        )
        self.handle = int(self._function)
        self.max_threads = self.attribute("MAX_THREADS_PER_BLOCK")
        self._max_dynamic_bytes = self.device.max_shared_bytes - self.attribute("SHARED_SIZE_BYTES")
        # Without this, a launch is limited to 48 KB.
        self._primary.call_relaxed(
            api.cuFuncSetAttribute,
            self._function,
            api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            self._max_dynamic_bytes,
        )

    def attribute(self, name: str) -> int:
        which = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self._primary.call(api.cuFuncGetAttribute, which, self._function))

    def active_blocks(self, threads: int, shared_bytes: int) -> int:
        occupancy = api.cuOccupancyMaxActiveBlocksPerMultiprocessor
        return int(self._primary.call(occupancy, self._function, threads, shared_bytes))

    def best_block(self, shared_bytes: int, limit: int = 0) -> tuple[int, int]:
        blocks, threads = self._primary.call(
            api.cuOccupancyMaxPotentialBlockSize, self._function, 0, shared_bytes, limit
        )
        return blocks, threads

    def native(self) -> tuple[int, ...] | None:
        names = "cuLaunchKernelEx", "cuCtxGetCurrent", "cuStreamIsCapturing"
        launch, get_context, is_capturing = map(entry_point, names)
        if self.cooperative or not (launch and get_context and is_capturing):
            return None
        call = (launch, self.handle) if self.maps is None else self.maps.native()
        attribute = self.module.device.overlap.buffer_info()[0] if self.overlaps else 0
        return *call, attribute, get_context, self._primary.handle, is_capturing

    def launch(
        self, shape: LaunchShape, words: Sequence[int], stream: int, mailbox: int, token: int
    ) -> None:
        # The driver takes a pointer to each parameter. A narrow one is the low end of its word.
        values = array("Q", [*words, mailbox, token] if self.reports else words)
        start = values.buffer_info()[0]
        addresses: Sequence[int] = range(start, start + 8 * len(values), 8)
        if self.maps is not None:
            _memory, maps = self._primary.call(self.maps.make_tensor_maps, words)
            addresses = [*addresses, *maps]
        self.launch_at(shape, addresses, stream)

    def check_shape(self, shape: LaunchShape) -> None:
        if shape.threads > self.max_threads:
            raise LaunchError(
                f"a block of this kernel has at most {self.max_threads} threads, not "
                f"{shape.threads}, because of its launch bounds or its "
                f"{self.attribute('NUM_REGS')} registers a thread; "
                "use a smaller block, or compile it with `launch_bounds` for this one"
            )
        if shape.shared_bytes > self._max_dynamic_bytes:
            raise LaunchError(
                f"a block of this kernel has at most {self._max_dynamic_bytes} bytes of dynamic "
                f"shared memory on {self.device.name}, not {shape.shared_bytes}"
            )

    def launch_at(self, shape: LaunchShape, addresses: Sequence[int], stream: int) -> None:
        """Launch with the parameters at these host addresses. They are read at once."""
        self.check_shape(shape)
        if stream not in self._primary.captures and self.device.is_capturing(stream):
            _in_foreign_graphs.add(self.module)
        pointers = array("Q", addresses)
        parameters = pointers.buffer_info()[0] if pointers else 0
        sizes = *shape.grid, *shape.block, shape.shared_bytes
        launch = self._function, *sizes, explicit(stream), parameters
        self.device.last_stream[0] = stream
        if self.cooperative:
            self.check_cooperative(shape)
            self._primary.call(api.cuLaunchCooperativeKernel, *launch)
        else:
            self._primary.call(api.cuLaunchKernel, *launch, 0)

"""Loads PTX through the driver, and launches it."""

from __future__ import annotations

import weakref
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ptxjit.compiler import Compiled
from ptxjit.errors import DriverError, LaunchError
from ptxjit.runtime.cuda.driver import api
from ptxjit.runtime.device import Program
from ptxjit.runtime.launch_shape import LaunchShape

if TYPE_CHECKING:
    from ptxjit.runtime.cuda.device import CudaDevice

_LOG_BYTES = 16384


def load_module(device: CudaDevice, image: bytes) -> Any:
    log = bytearray(_LOG_BYTES)
    options = [
        api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
        api.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ]
    try:
        return device.call(api.cuModuleLoadDataEx, image + b"\0", 2, options, [log, _LOG_BYTES])
    except DriverError as error:
        text = log.split(b"\0")[0].decode(errors="replace")
        raise DriverError(f"{error}\n{text}".rstrip(), error.code) from None


class CudaProgram(Program):
    def __init__(self, device: CudaDevice, compiled: Compiled) -> None:
        self.device = device
        self.reports = compiled.effects.reports
        module = load_module(device, compiled.code)
        weakref.finalize(self, device.release, api.cuModuleUnload, module).atexit = False
        self.function = device.call(api.cuModuleGetFunction, module, compiled.symbol.encode())
        self.max_threads = self.attribute("MAX_THREADS_PER_BLOCK")
        # Without this, a launch is limited to 48 KB.
        device.call(
            api.cuFuncSetAttribute,
            self.function,
            api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            device.max_shared_bytes - self.attribute("SHARED_SIZE_BYTES"),
        )

    def attribute(self, name: str) -> int:
        which = getattr(api.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(self.device.call(api.cuFuncGetAttribute, which, self.function))

    def launch(
        self, shape: LaunchShape, words: Sequence[int], stream: int, mailbox: int, token: int
    ) -> None:
        if shape.threads > self.max_threads:
            raise LaunchError(
                f"with {self.attribute('NUM_REGS')} registers a thread, a block of this kernel has "
                f"at most {self.max_threads} threads, not {shape.threads}; "
                "use a smaller block, or the `launch_bounds` option"
            )
        # The driver takes a pointer to each parameter. A narrow one is the low end of its word.
        values = array("Q", [*words, mailbox, token] if self.reports else words)
        start = values.buffer_info()[0]
        pointers = array("Q", range(start, start + 8 * len(values), 8))
        self.device.call(
            api.cuLaunchKernel,
            *(self.function, *shape.grid, *shape.block, shape.shared_bytes, stream),
            *(pointers.buffer_info()[0] if values else 0, 0),
        )

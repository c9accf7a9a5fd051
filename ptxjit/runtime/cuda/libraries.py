"""Has the driver assemble PTX without loading it, which unlike a load waits for no kernel."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from ptxjit.compiler import Compiled
from ptxjit.errors import DriverError
from ptxjit.runtime.cuda.driver import api
from ptxjit.runtime.cuda.linking import outside_calls
from ptxjit.runtime.cuda.program import CudaModule
from ptxjit.runtime.devices.interface import Function

if TYPE_CHECKING:
    from ptxjit.runtime.cuda.device import CudaDevice


class Library(CudaModule):
    """It becomes a module, and has a `handle`, once `load` is called."""

    def __init__(self, device: CudaDevice, compiled: Compiled) -> None:
        self.device, self._compiled, self._library = device, compiled, None
        primary = device.primary
        if outside_calls(compiled):
            return
        try:
            library = primary.call_relaxed(
                api.cuLibraryLoadData, compiled.code + b"\0", [], [], 0, [], [], 0
            )
            weakref.finalize(self, primary.retire, api.cuLibraryUnload, library).atexit = False
            primary.call_relaxed(api.cuLibraryGetKernel, library, compiled.symbol.encode())
        except DriverError:
            return
        self._library = library

    def load(self) -> Function:
        compiled, primary = self._compiled, self.device.primary
        if self._library is None:  # It needs linking, or has a fault that a plain load explains.
            return self.device.load(compiled)
        primary.bound_retired()
        self.handle = int(primary.call_relaxed(api.cuLibraryGetModule, self._library))
        return self.kernel(compiled, compiled.effects.cooperative)

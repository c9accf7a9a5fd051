"""The members that a device array has only for programs that were written for Numba."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple, Self

from ptxjit.runtime.data.views import View
from ptxjit.runtime.memory.layouts import Window
from ptxjit.runtime.queueing.streams import Stream, as_stream
from ptxjit.type_names import for_caller
from ptxjit.types import Array


class _Pointer(NamedTuple):
    device_ctypes_pointer: ctypes.c_void_p
    size: int
    owner: object


class NumbaArray(View):
    @property
    def alloc_size(self) -> int:
        return self.span[1] - self.span[0]

    @property
    def gpu_data(self) -> _Pointer:
        self.note_exported()
        return _Pointer(ctypes.c_void_p(self.address), self.alloc_size, self)

    @property
    def _numba_type_(self) -> Any:  # What `numba.typeof` reads.
        return for_caller(Array(self.element, self.ndim, self.layout))

    @property
    def stream(self) -> Stream | int:
        return self.home or 0

    def bind(self, stream: Any = 0) -> Self:
        view = self._viewed(Window(self.shape, self.strides))
        view.home = as_stream(stream) if stream else None
        return view

    def get_ipc_handle(self) -> Any:
        from ptxjit.runtime.data.ipc import export

        return export(self)

"""Reads a few bytes from the GPU without the copy engine or the driver's wait.

A kernel copies them to pinned memory, fences at the scope of the system, and then writes a stamp
there which no earlier read has had. The host watches for that stamp. The fence also covers all that
the stream did earlier, so the stamp says as much as a wait for the stream would.

A stamp that is late, as after a long kernel or a fault, is left to the driver's wait.
"""

from __future__ import annotations

import ctypes
import platform
import struct
import weakref
from array import array
from time import perf_counter
from typing import TYPE_CHECKING

from ptxjit.lowering.nvptx import overlap
from ptxjit.options import environment_flag
from ptxjit.runtime.cuda.driver import api, entry_point, error_for
from ptxjit.runtime.cuda.program import CudaModule
from ptxjit.runtime.devices.launch_shape import CONFIGURATION, MAX_THREADS_PER_BLOCK
from ptxjit.runtime.devices.system import c_library

if TYPE_CHECKING:
    from ptxjit.runtime.cuda.device import CudaDevice

SECONDS_OF_POLLING = 2e-3

# One block, with a thread for each unit of 1 or 4 bytes.
_FETCH = """
.visible .entry ptxjit_fetch(
    .param .u64 to, .param .u64 from, .param .u32 unit, .param .u64 place, .param .u64 stamp)
{
    .reg .pred %wide, %first;
    .reg .b32 %thread, %unit, %value;
    .reg .b64 %to, %from, %offset, %place, %stamp;
    WAIT
    ld.param.u64 %to, [to];
    ld.param.u64 %from, [from];
    ld.param.u32 %unit, [unit];
    ld.param.u64 %place, [place];
    ld.param.u64 %stamp, [stamp];
    mov.u32 %thread, %tid.x;
    mul.wide.u32 %offset, %thread, %unit;
    add.u64 %to, %to, %offset;
    add.u64 %from, %from, %offset;
    setp.eq.u32 %wide, %unit, 4;
    @%wide ld.volatile.global.u32 %value, [%from];
    @!%wide ld.volatile.global.u8 %value, [%from];
    @%wide st.global.u32 [%to], %value;
    @!%wide st.global.u8 [%to], %value;
    bar.sync 0;
    setp.eq.u32 %first, %thread, 0;
    @%first st.release.sys.global.u64 [%place], %stamp;
    ret;
}
"""
_FILL = """
.visible .entry ptxjit_fill(.param .u64 to, .param .u32 value)
{
    .reg .b32 %thread, %value;
    .reg .b64 %to;
    WAIT
    ld.param.u64 %to, [to];
    ld.param.u32 %value, [value];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %to, %thread, 4, %to;
    st.global.u32 [%to], %value;
    ret;
}
"""
_PARAMETERS = struct.Struct("5Q")
_STAMP = 4  # Its place among them.
_SLEEPS = int(api.CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC) | int(api.CUctx_flags.CU_CTX_SCHED_YIELD)
_Launch = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)


def is_possible(device: CudaDevice) -> bool:
    return (
        environment_flag("PTXJIT_FAST_LAUNCH", True)
        # Elsewhere the host might load the bytes before it loads the stamp.
        and platform.machine() == "x86_64"
        # Without this, as under WSL2, launches are held back until the driver is asked to wait.
        and bool(device.attribute("CONCURRENT_MANAGED_ACCESS"))
        and not int(device.primary.call(api.cuCtxGetFlags)) & _SLEEPS
    )


def ptx_for(architecture: int) -> str:
    overlaps = architecture >= overlap.FIRST_ARCHITECTURE
    head = ".version 7.8\n.target sm_90" if overlaps else ".version 6.3\n.target sm_70"
    kernels = (_FETCH + _FILL).replace("WAIT", "griddepcontrol.wait;" if overlaps else "")
    return f"{head}\n.address_size 64\n{kernels}"


class _Slot:
    """What one launch at a time needs: its arguments, and a word of pinned memory for its stamp."""

    def __init__(self, device: CudaDevice) -> None:
        self.place = device.allocate_host(8)
        weakref.finalize(self, device.free_host, self.place).atexit = False
        ctypes.c_uint64.from_address(self.place).value = self.stamp = 0
        self.words = array("Q", bytes(_PARAMETERS.size))
        first = self.words.buffer_info()[0]
        self.pointers = (ctypes.c_uint64 * 5)(*range(first, first + _PARAMETERS.size, 8))
        seen, awaited = ctypes.c_void_p(self.place), ctypes.c_void_p(first + 8 * _STAMP)
        self.comparison = seen, awaited, ctypes.c_size_t(8)


class Poller:
    """Any thread may call any method. Making one loads a module, and so waits for the device."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        architecture = device.target.architecture
        self._module = module = CudaModule(device, ptx_for(architecture).encode())
        self._fetch, self._fill = (module.function(f"ptxjit_{n}").handle for n in ("fetch", "fill"))
        overlaps = architecture >= overlap.FIRST_ARCHITECTURE
        self._attributes = (device.overlap.buffer_info()[0], 1) if overlaps else (0, 0)
        self._launch = _Launch(entry_point("cuLaunchKernelEx"))
        self._differs = c_library().memcmp  # Unlike a read in Python, it lets go of the GIL.
        self._idle = [_Slot(device)]
        self.last_seen: dict[int, float] = {}  # When each stream's latest stamp was.

    def fetch(self, destination: int, source: int, nbytes: int, stream: int) -> bool:
        """Copy to aligned pinned memory, and wait. False if that is too much, and was not done."""
        unit = 1 if (source | nbytes) & 3 else 4
        if nbytes > unit * MAX_THREADS_PER_BLOCK:
            return False
        slot = self._take()
        slot.stamp += 1
        _PARAMETERS.pack_into(slot.words, 0, destination, source, unit, slot.place, slot.stamp)
        self._queue(self._fetch, nbytes // unit, stream, slot)
        now = perf_counter()
        deadline = now + SECONDS_OF_POLLING
        while self._differs(*slot.comparison):
            if (now := perf_counter()) > deadline:
                self._device.wait(stream)
                break
        self.last_seen[stream] = now
        self._idle.append(slot)  # Not after an exception, when the kernel may be still to run.
        return True

    def fill(self, address: int, value: int, count: int, stream: int) -> None:
        """Queue the setting of a block's worth of 4-byte words. Unlike a memset, it overlaps."""
        slot = self._take()
        slot.words[0], slot.words[1] = address, value
        self._queue(self._fill, count, stream, slot)
        self._idle.append(slot)

    def _take(self) -> _Slot:
        try:
            return self._idle.pop()
        except IndexError:
            return _Slot(self._device)

    def _queue(self, function: int, threads: int, stream: int, slot: _Slot) -> None:
        configuration = CONFIGURATION.pack(1, 1, 1, threads, 1, 1, 0, stream, *self._attributes)
        arguments = configuration, function, slot.pointers, None
        if self._device.primary.is_current():
            status = self._launch(*arguments)
        else:
            status = self._device.primary.call(lambda: (0, self._launch(*arguments)))
        if status:
            raise error_for(status, "cuLaunchKernelEx")

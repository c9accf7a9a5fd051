"""A GPU."""

from __future__ import annotations

import time
import uuid
import weakref
from array import array
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ptxjit.compiler import Compiled
from ptxjit.errors import (
    CaptureError,
    DriverError,
    InvalidValueError,
    OutOfMemoryError,
    PtxjitError,
    SetupError,
)
from ptxjit.lowering.nvptx.target import GpuTarget
from ptxjit.memo import cached_property
from ptxjit.runtime.cuda import driver, linking
from ptxjit.runtime.cuda.context import PrimaryContext, library_is_capturing
from ptxjit.runtime.cuda.driver import api, explicit
from ptxjit.runtime.cuda.libraries import Library
from ptxjit.runtime.cuda.managed import Attachments
from ptxjit.runtime.cuda.program import CudaModule
from ptxjit.runtime.devices.interface import (
    BRIEFLY,
    LEGACY_STREAM,
    NO_STREAM,
    Device,
    Fence,
    Function,
    MemoryInfo,
)
from ptxjit.runtime.devices.launch_shape import MAX_THREADS_PER_BLOCK

if TYPE_CHECKING:
    from ptxjit.runtime.cuda.polling import Poller

_NOT_READY = int(api.CUresult.CUDA_ERROR_NOT_READY)
_ALREADY_REGISTERED = int(api.CUresult.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
_MEMSETS = {1: api.cuMemsetD8Async, 2: api.cuMemsetD16Async, 4: api.cuMemsetD32Async}
_MOST_BYTES = 2**48  # The driver calls much larger sizes invalid, or overflows on them.
_CONTEXT_EVENTS = 12050  # The first version with cuCtxRecordEvent.
_NEW_ELAPSED_TIME = 12080  # The first with the cuEventElapsedTime that bindings for CUDA 13 call.
_OVERLAP = int(api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
_READS_BEFORE_POLLING = 16


def find_gpus() -> list[Device]:
    """Every visible GPU. None has a context until it is used."""
    driver.initialise()
    found = [CudaDevice(ordinal) for ordinal in range(driver.call(api.cuDeviceGetCount))]
    if not any(device.supported for device in found):
        raise found[0].too_old() if found else SetupError("no GPU is visible")
    return list(found)


class CudaDevice(Device):
    _attachments: Attachments | None = None  # Until there is unified memory that needs them.
    _poller: Poller | None = None  # Until the program has made enough small reads.
    _reads = 0
    _may_poll = True
    target: GpuTarget

    def __init__(self, ordinal: int) -> None:
        self.id = ordinal
        self._handle = driver.call(api.cuDeviceGet, ordinal)
        self._attributes: dict[str, int] = {}
        self._sizes: dict[int, int] = {}
        self.name = driver.call(api.cuDeviceGetName, 256, self._handle).split(b"\0")[0].decode()
        self.uuid = f"GPU-{uuid.UUID(bytes=driver.call(api.cuDeviceGetUuid, self._handle).bytes)}"
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.compute_capability = major, minor
        self.supported = major >= 7
        self.max_shared_bytes = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.target = GpuTarget.for_capability(max(self.code_capability, (7, 0)))

    def too_old(self) -> SetupError:
        major, minor = self.compute_capability
        return SetupError(f"{self.name} has compute capability {major}.{minor}, below 7.0")

    @cached_property
    def primary(self) -> PrimaryContext:
        if not self.supported:
            raise self.too_old()
        try:
            opened = PrimaryContext(self.id)
        except (DriverError, OutOfMemoryError) as error:
            raise SetupError(f"GPU {self.id} cannot be opened: {error}") from error
        return vars(self).setdefault("primary", opened)  # type: ignore[no-any-return]

    @property
    def context(self) -> int:
        return self.primary.handle

    @property
    def in_use(self) -> bool:
        return "primary" in vars(self)

    @cached_property
    def overlap(self) -> array[int]:
        # The CUlaunchAttribute of kernels that may start early. Its value is the second word.
        return array("Q", [_OVERLAP, 1, *[0] * 7])

    def attribute(self, name: str) -> int:
        if name not in self._attributes:
            which = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}", None)
            if which is None:
                raise AttributeError(f"CUDA has no device attribute {name}")
            self._attributes[name] = int(driver.call(api.cuDeviceGetAttribute, which, self._handle))
        return self._attributes[name]

    def load(self, compiled: Compiled) -> Function:
        image = compiled.code
        if callees := linking.outside_calls(compiled):
            major, minor = self.compute_capability
            image = linking.link(self.primary, compiled, 10 * major + minor)
        cooperative = compiled.effects.cooperative or any(callee.cooperative for callee in callees)
        return CudaModule(self, image).kernel(compiled, cooperative)

    def activate(self) -> int:
        return self.primary.make_current()

    def assemble(self, compiled: Compiled) -> Callable[[], Function]:
        return Library(self, compiled).load

    def restore(self, previous: int) -> None:
        driver.call(api.cuCtxSetCurrent, previous)

    # Memory

    def allocate(self, nbytes: int) -> int:
        try:
            return self._allocate(api.cuMemAlloc, nbytes)
        except OutOfMemoryError:
            raise self._no_room(nbytes) from None

    def _allocate(self, function: Any, nbytes: int, *flags: int) -> int:
        if nbytes > _MOST_BYTES:
            raise OutOfMemoryError(f"cannot allocate {nbytes} bytes")
        self.primary.bound_retired()
        address = int(self.primary.call_relaxed(function, max(nbytes, 1), *flags))
        self._sizes[address] = nbytes
        return address

    def _no_room(self, nbytes: int) -> OutOfMemoryError:
        free, total = self.memory_info()
        return OutOfMemoryError(
            f"cannot allocate {nbytes} bytes on {self.name}, which has {free} free of {total}"
        )

    def free(self, address: int) -> None:
        self.primary.retire(api.cuMemFree, address, self._sizes.pop(address))

    def allocate_host(self, nbytes: int, write_combined: bool = False) -> int:
        flags = api.CU_MEMHOSTALLOC_DEVICEMAP | api.CU_MEMHOSTALLOC_PORTABLE
        if write_combined:
            flags |= api.CU_MEMHOSTALLOC_WRITECOMBINED
        try:
            return self._allocate(api.cuMemHostAlloc, nbytes, flags)
        except OutOfMemoryError:
            raise OutOfMemoryError(f"cannot pin {nbytes} bytes of host memory") from None

    def mapped_address(self, address: int) -> int:
        return int(self.primary.call(api.cuMemHostGetDevicePointer, address, 0))

    def free_host(self, address: int) -> None:
        self.primary.retire(api.cuMemFreeHost, address, self._sizes.pop(address))

    def allocate_managed(self, nbytes: int, attach_global: bool = True) -> int:
        attach = api.CUmemAttach_flags
        flags = attach.CU_MEM_ATTACH_GLOBAL if attach_global else attach.CU_MEM_ATTACH_HOST
        address = self._allocate(api.cuMemAllocManaged, nbytes, int(flags))
        if not self.attribute("CONCURRENT_MANAGED_ACCESS"):
            attachments = vars(self).setdefault("_attachments", Attachments(self.primary))
            attachments.add(address, nbytes, attach_global)
        return address

    def attach_managed(self, address: int, stream: int) -> None:
        if self._attachments:
            self._attachments.attach(address, stream)

    def note_exported(self, address: int) -> None:
        if self._attachments:
            self._attachments.attach(address, None)

    def await_managed(self, address: int) -> None:
        if self._attachments:
            self._attachments.await_kernels(address)

    def free_managed(self, address: int) -> None:
        if self._attachments:
            self._attachments.remove(address)
        self.free(address)

    def register_host(self, address: int, nbytes: int) -> int:
        flags = api.CU_MEMHOSTREGISTER_DEVICEMAP | api.CU_MEMHOSTREGISTER_PORTABLE
        try:
            self.primary.call_relaxed(api.cuMemHostRegister, address, nbytes, flags)
        except DriverError as error:
            if error.code == _ALREADY_REGISTERED:
                raise InvalidValueError("this memory, or a part of it, is pinned already") from None
            raise
        try:
            return self.mapped_address(address)
        except DriverError:
            self.primary.call_quietly(api.cuMemHostUnregister, address)
            raise

    def unregister_host(self, address: int) -> None:
        with suppress(PtxjitError):
            self.primary.synchronize()
        self.primary.call_quietly(api.cuMemHostUnregister, address)

    def owner_of(self, address: int) -> int | None:
        # Unlike its singular, this answers 0 for an unknown address, and does not fail.
        asked = [
            getattr(api.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
            for name in ("MEMORY_TYPE", "IS_MANAGED", "DEVICE_ORDINAL")
        ]
        kind, managed, ordinal = self.primary.call(api.cuPointerGetAttributes, 3, asked, address)
        if not int(kind):
            return None
        on_host = int(kind) == int(api.CUmemorytype.CU_MEMORYTYPE_HOST)
        return self.id if on_host or managed else int(ordinal)

    def memory_info(self) -> MemoryInfo:
        return MemoryInfo(*self.primary.call_relaxed(api.cuMemGetInfo))

    # Queued work

    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        self.primary.call(api.cuMemcpyAsync, destination, source, nbytes, explicit(stream))

    def fetch(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        # Only behind a launch on this stream is polling any faster. Elsewhere its kernel could be
        # held up by one that fills the device, such as the one whose progress is being read.
        suits = self.last_stream[0] == stream and self._may_poll
        self.last_stream[0] = NO_STREAM
        if suits and self._poller and self._poller.fetch(destination, source, nbytes, stream):
            return
        super().fetch(destination, source, nbytes, stream)
        if suits and self._poller is None and nbytes <= 4 * MAX_THREADS_PER_BLOCK:
            self._reads = reads = self._reads + 1
            if reads >= _READS_BEFORE_POLLING and reads.bit_count() == 1:
                self._start_polling(stream)

    def stop_polling(self) -> None:
        """For code that calls C's `printf`, whose lines come out only when the driver waits."""
        self._may_poll = False

    def _start_polling(self, stream: int) -> None:
        from ptxjit.runtime.cuda import polling

        with suppress(PtxjitError):  # Reads work without it.
            if polling.is_possible(self) and self.becomes_idle(stream, 0):
                self._poller = polling.Poller(self)

    def copy_from_peer(
        self, destination: int, peer: Device, source: int, nbytes: int, stream: int
    ) -> None:
        self.primary.call(
            api.cuMemcpyPeerAsync,
            destination,
            self.context,
            source,
            peer.context,
            nbytes,
            explicit(stream),
        )

    def memset(self, address: int, value: int, itemsize: int, count: int, stream: int) -> None:
        # The default stream is never captured, and a graph would need the kernel's module.
        is_small = itemsize == 4 and 0 < count <= MAX_THREADS_PER_BLOCK
        if is_small and self._poller and stream == self.last_stream[0] == 0:
            return self._poller.fill(address, value, count, stream)
        self.primary.call(_MEMSETS[itemsize], address, value, count, explicit(stream))

    # Streams and events

    def create_stream(self, blocking: bool = True, priority: int = 0) -> int:
        flags = 0 if blocking else int(api.CUstream_flags.CU_STREAM_NON_BLOCKING)
        return int(self.primary.call_relaxed(api.cuStreamCreateWithPriority, flags, priority))

    def destroy_stream(self, stream: int) -> None:
        if self._attachments:
            self._attachments.forget_stream(stream)
        self.primary.call_quietly(api.cuStreamDestroy, stream)

    def wait(self, stream: int | None) -> None:
        self.last_stream[0] = NO_STREAM
        if stream is None:
            self.primary.synchronize()
        else:
            self.primary.call_relaxed(api.cuStreamSynchronize, explicit(stream))
            if self._attachments:
                self._attachments.await_kernels()

    def fence(self) -> Fence | None:
        fence = _Fence(self)
        try:
            if min(driver.version(), api.CUDA_VERSION) >= _CONTEXT_EVENTS:
                self.primary.outside_captures(
                    self.primary.call, api.cuCtxRecordEvent, self.context, fence.event
                )
            else:
                self.wait(None)
        except CaptureError:
            return None
        return fence

    def stream_done(self, stream: int) -> bool:
        # The kernel of a polled read ends just after its stamp is seen, and is not the user's work.
        seen = self._poller.last_seen.get(stream, 0.0) if self._poller else 0.0
        deadline = seen + BRIEFLY
        while not self._is_ready(api.cuStreamQuery, explicit(stream)):
            if time.perf_counter() > deadline:
                return False
        return True

    def _is_ready(self, query: Any, handle: int) -> bool:
        try:
            self.primary.call_relaxed(query, handle)
        except DriverError as error:
            if error.code != _NOT_READY:
                raise
            return False
        return True

    def create_event(self, timing: bool = False, sleeping: bool = False) -> int:
        flags = 0 if timing else int(api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        if sleeping:
            flags |= int(api.CUevent_flags.CU_EVENT_BLOCKING_SYNC)
        return int(self.primary.call(api.cuEventCreate, flags))

    def destroy_event(self, event: int) -> None:
        with suppress(PtxjitError):
            self.primary.call(api.cuEventDestroy, event)

    def record_event(self, event: int, stream: int) -> None:
        self.primary.call(api.cuEventRecord, event, explicit(stream))

    def event_done(self, event: int) -> bool:
        return self._is_ready(api.cuEventQuery, event)

    def wait_event(self, event: int) -> None:
        self.primary.call_relaxed(api.cuEventSynchronize, event)

    def stream_wait_event(self, stream: int, event: int) -> None:
        self.primary.call(api.cuStreamWaitEvent, explicit(stream), event, 0)

    def elapsed_ms(self, start: int, end: int) -> float:
        is_new = driver.version() >= _NEW_ELAPSED_TIME
        elapsed = api.cuEventElapsedTime if is_new else driver.first_elapsed_time
        return float(self.primary.call_relaxed(elapsed, start, end))

    # Graphs

    def is_capturing(self, stream: int) -> bool:
        # The legacy stream cannot be captured.
        return stream > LEGACY_STREAM and bool(self.primary.call(api.cuStreamIsCapturing, stream))

    def may_be_capturing(self) -> bool:
        return self.primary.may_be_capturing()

    library_is_capturing = staticmethod(library_is_capturing)

    def begin_capture(self, stream: int) -> None:
        self.primary.begin_capture(stream)

    def end_capture(self, stream: int) -> int:
        try:
            recorded = self.primary.call(api.cuStreamEndCapture, stream)
        finally:
            self.primary.captures.discard(stream)
        try:
            return int(self.primary.call_relaxed(api.cuGraphInstantiate, recorded, 0))
        finally:
            self.primary.call_quietly(api.cuGraphDestroy, recorded)

    def launch_graph(self, graph: int, stream: int) -> None:
        self.last_stream[0] = stream
        self.primary.call(api.cuGraphLaunch, graph, explicit(stream))

    def destroy_graph(self, graph: int) -> None:
        self.primary.call_quietly(api.cuGraphExecDestroy, graph)


class _Fence:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self.event = device.create_event()
        weakref.finalize(self, device.destroy_event, self.event).atexit = False

    def done(self) -> bool:
        return self._device.event_done(self.event)

    def wait(self) -> None:
        self._device.wait_event(self.event)

"""What a back end must provide.

Addresses, streams, events and graphs are integers. Stream 0 is CUDA's legacy default stream: its
work waits for, and is waited for by, that of every blocking stream.

Any thread may call any method. Those that give something back (`free*`, `destroy*`,
`unregister_host`) never raise, so finalizers can call them.
"""

from __future__ import annotations

import threading
import time
import weakref
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from ptxjit.errors import CaptureError, LaunchError
from ptxjit.ir.facts import Hardware
from ptxjit.memo import cached_property
from ptxjit.options import capped_capability
from ptxjit.runtime.devices.launch_shape import LaunchShape

if TYPE_CHECKING:
    from ptxjit.compiler import Compiled
    from ptxjit.lowering.common.target import Target
    from ptxjit.runtime.devices.observers import Observer
    from ptxjit.runtime.queueing.graphs import Graph
    from ptxjit.runtime.queueing.streams import Stream

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # CUDA's own handles for its default streams.
NO_STREAM = -1
BRIEFLY = 1e-4  # Seconds, within which an idle device passes a fence or retires a kernel.


class MemoryInfo(NamedTuple):
    """A device's memory, in bytes."""

    free: int
    total: int


class Fence(Protocol):
    def done(self) -> bool: ...
    def wait(self) -> None: ...


class _Choices:
    """One thread's attributes of `local`, where other threads can reach them."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.attributes = attributes


_threads: set[weakref.ref[_Choices]] = set()


class ThreadState(threading.local):
    """What each host thread has chosen."""

    device: Device | None = None  # None for the first.
    outer: tuple[tuple[Device | None, int], ...] = ()  # What each `with device:` goes back to.
    graph: Graph | None = None  # The one that is being captured.
    # What stream 0 stands for. While it is None, every launch takes the slow path.
    stream: Stream | None = None
    mailbox = 0  # The address at which its launches report, in place of their stream's.
    observer: Observer | None = None

    def __init__(self) -> None:
        self._choices = _Choices(vars(self))
        _threads.add(weakref.ref(self._choices, _threads.discard))


local = ThreadState()


def forget_default_streams() -> None:
    """Send the next operation of every thread by the slow path."""
    for reference in _threads.copy():
        if (choices := reference()) is not None:
            choices.attributes["stream"] = None


def poll(is_done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.perf_counter() + seconds
    while not is_done():
        if time.perf_counter() >= deadline:
            return is_done()  # Another thread may have had the GIL for all that time.
        time.sleep(0)
    return True


def wait_in_capture() -> CaptureError:
    return CaptureError(
        "the device cannot be waited for while a graph is being captured on it; "
        "wait before or after the capture, or in another thread, for one stream"
    )


def default_stream_in_capture() -> CaptureError:
    return CaptureError(
        "the default stream cannot be used while a stream that is ordered with it is being "
        "captured; give this thread a stream of its own, or call `capture()` with no stream"
    )


class Function(ABC):
    """A kernel that is loaded on a device."""

    device: Device
    handle: int  # The CUfunction. It is 0 on the CPU.
    max_threads: int  # In a block.
    cooperative: bool  # Its blocks wait for one another, so all must be resident at once.

    @abstractmethod
    def launch(
        self, shape: LaunchShape, words: Sequence[int], stream: int, mailbox: int, token: int
    ) -> None:
        """Queue a launch. `words` are the leaves of the arguments, as 64 unsigned bits each.

        `mailbox` and `token` matter only to a kernel that reports; see `lowering.common.checks`.
        """

    def native(self) -> tuple[int, ...] | None:
        """What native code needs to launch this itself, if `cuLaunchKernelEx` will do.

        That is the address of `cuLaunchKernelEx`, the `CUfunction`, the address of a
        `CUlaunchAttribute` or 0, that of `cuCtxGetCurrent`, the `CUcontext` that must be current,
        and the address of `cuStreamIsCapturing`.
        """
        return None

    @abstractmethod
    def attribute(self, name: str) -> int:
        """`CU_FUNC_ATTRIBUTE_<name>`, such as NUM_REGS."""

    @abstractmethod
    def active_blocks(self, threads: int, shared_bytes: int) -> int:
        """How many blocks of this size one multiprocessor holds at once."""

    @abstractmethod
    def best_block(self, shared_bytes: int, limit: int = 0) -> tuple[int, int]:
        """The fewest blocks that fill the device, and the block size with the most occupancy."""

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """How many blocks of this size the whole device holds at once."""
        multiprocessors = self.device.attribute("MULTIPROCESSOR_COUNT")
        return self.active_blocks(threads, shared_bytes) * multiprocessors

    def check_cooperative(self, shape: LaunchShape) -> None:
        """Refuse a launch whose blocks would wait for some that cannot start."""
        if shape.blocks > (most := self.resident_blocks(shape.threads, shape.shared_bytes)):
            raise LaunchError(
                "a kernel that calls `this_grid().sync()` needs all its blocks resident at once: "
                f"at most {most} blocks of {shape.threads} threads, not {shape.blocks}; "
                "see `max_cooperative_grid_blocks`"
            )


class _Name(str):
    """A device's name was bytes before numba-cuda, and many programs decode it."""

    def decode(self, *args: Any, **kwargs: Any) -> str:
        return str(self)


class Device(ABC):
    """A GPU, or the CPU in its place.

    Besides `id`, `name`, `uuid` and `compute_capability`, it has each of CUDA's device attributes,
    without the prefix: `device.MAX_THREADS_PER_BLOCK`, `device.MULTIPROCESSOR_COUNT`.
    `with device:` makes it the thread's current device.
    """

    id: int
    uuid: str
    compute_capability: tuple[int, int]
    max_shared_bytes: int  # For one block, static and dynamic together.
    target: Target
    supported = True
    # For programs that were written for Numba.
    supports_float16 = supports_bfloat16 = True
    supports_fp8 = False
    MAX_THREADS_PER_MULTI_PROCESSOR = property(lambda self: self.MAX_THREADS_PER_MULTIPROCESSOR)
    _device = property(lambda self: self)  # There, `gpus` holds a wrapper of each.
    IS_MULTI_GPU_BOARD = property(lambda self: self.MULTI_GPU_BOARD)

    @cached_property
    def direction(self) -> array[int]:
        # One word: -1 if the latest launch took its blocks in reverse, or 1. See `Geometry`.
        return array("q", [1])

    @cached_property
    def last_stream(self) -> array[int]:
        # One word: the stream of the latest launch, or NO_STREAM once something has been awaited.
        return array("q", [NO_STREAM])

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = _Name(name)

    def __repr__(self) -> str:
        return f"<ptxjit device {self.id}: {self.name}>"

    def __enter__(self) -> Device:
        local.outer += ((local.device, self.activate()),)
        local.device, local.stream = self, None
        return self

    def __exit__(self, *exception: object) -> None:
        local.device, previous = local.outer[-1]
        local.outer, local.stream = local.outer[:-1], None
        self.restore(previous)

    if not TYPE_CHECKING:  # Which keeps misspelt names an error for the type checker.

        def __getattr__(self, name):
            if not name.isupper():
                raise AttributeError(f"a device has no attribute {name!r}")
            return self.attribute(name)

    def reset(self) -> None:
        """Wait for all work, and give back all memory that no array uses."""
        self.get_primary_context().reset()

    # The rest is for the runtime.

    # `contexts.Context`, which is built on this class, and sets this when it is defined.
    context_class: ClassVar[Any]

    def get_primary_context(self) -> Any:
        return self.context_class(self)

    @property
    @abstractmethod
    def context(self) -> int:
        """The `CUcontext`, which is opened if need be. It is 0 on the CPU."""

    @property
    def in_use(self) -> bool:
        """Whether we have opened its context."""
        return True

    @abstractmethod
    def attribute(self, name: str) -> int:
        """`CU_DEVICE_ATTRIBUTE_<name>`. Raises `AttributeError` if there is none."""

    @property
    def code_capability(self) -> tuple[int, int]:
        """What its PTX is generated for."""
        return capped_capability(self.compute_capability)

    @property
    def hardware(self) -> Hardware:
        return Hardware(
            multiprocessors=self.attribute("MULTIPROCESSOR_COUNT"),
            resident_threads=self.attribute("MAX_THREADS_PER_MULTIPROCESSOR"),
            resident_shared_bytes=self.attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            block_shared_bytes=self.max_shared_bytes,
            cache_bytes=self.attribute("L2_CACHE_SIZE"),
            is_targeted=self.code_capability == self.compute_capability,
        )

    @abstractmethod
    def load(self, compiled: Compiled) -> Function: ...

    def assemble(self, compiled: Compiled) -> Callable[[], Function]:
        """Do the slow part of `load`, which waits for no kernel, and give what does the rest."""
        function = self.load(compiled)
        return lambda: function

    def activate(self) -> int:
        """Make this the thread's device for other libraries too. Returns what `restore` takes."""
        return 0

    def restore(self, previous: int) -> None:  # noqa: B027
        """Undo `activate`."""

    # Memory

    @abstractmethod
    def allocate(self, nbytes: int) -> int:
        """Device memory, aligned to 256 bytes."""

    @abstractmethod
    def free(self, address: int) -> None:
        """Release device memory once all queued work is done: by the next `wait(None)`."""

    def note_unwritten(self, address: int, nbytes: int) -> None:  # noqa: B027
        """For the sanitizer: this memory is a new array, whose contents mean nothing yet."""

    def note_exported(self, address: int) -> None:  # noqa: B027
        """The array around `address` may be written where we cannot see."""

    @abstractmethod
    def allocate_host(self, nbytes: int, write_combined: bool = False) -> int:
        """Pinned host memory. Unless it is write-combined, kernels use it at the same address."""

    def mapped_address(self, address: int) -> int:
        """Where kernels find the pinned memory at `address`."""
        return address

    @abstractmethod
    def free_host(self, address: int) -> None:
        """Release pinned memory, once all queued work is done."""

    @abstractmethod
    def allocate_managed(self, nbytes: int, attach_global: bool = True) -> int:
        """Unified memory, for the host and kernels at the same address."""

    def attach_managed(self, address: int, stream: int) -> None:  # noqa: B027
        """Get ready for a kernel on `stream` to use `address`, which may be unified memory."""

    def await_managed(self, address: int) -> None:  # noqa: B027
        """Wait until the host may touch `address`, which may be unified memory."""

    @abstractmethod
    def free_managed(self, address: int) -> None:
        """Release unified memory, once all queued work is done."""

    @abstractmethod
    def register_host(self, address: int, nbytes: int) -> int:
        """Pin and map the caller's memory. Returns the address at which kernels find it."""

    @abstractmethod
    def unregister_host(self, address: int) -> None:
        """Wait for all queued work, and unpin."""

    @abstractmethod
    def owner_of(self, address: int) -> int | None:
        """The `id` of the device that has this memory: our own for pinned or managed memory.

        None if kernels cannot reach it.
        """

    @abstractmethod
    def memory_info(self) -> MemoryInfo: ...

    # Queued work. Host memory must live, and a source stay unchanged, until the work is done.

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        """Queue a copy in any direction."""

    def fetch(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        """Copy to the start of an allocation of pinned memory, and wait for the stream."""
        self.copy(destination, source, nbytes, stream)
        self.wait(stream)

    @abstractmethod
    def copy_from_peer(
        self, destination: int, peer: Device, source: int, nbytes: int, stream: int
    ) -> None:
        """Queue a copy from the device `peer` to this one, on a stream of this one."""

    @abstractmethod
    def memset(self, address: int, value: int, itemsize: int, count: int, stream: int) -> None:
        """Queue the setting of `count` aligned items, of 1, 2 or 4 bytes, to the bits `value`."""

    # Streams and events

    @abstractmethod
    def create_stream(self, blocking: bool = True, priority: int = 0) -> int: ...

    @abstractmethod
    def destroy_stream(self, stream: int) -> None:
        """What is queued on it still runs."""

    @abstractmethod
    def wait(self, stream: int | None) -> None:
        """Block until a stream's work is done, or with None, all the device's work.

        That would spoil a capture, so during one it raises `CaptureError`.
        """

    @abstractmethod
    def fence(self) -> Fence | None:
        """Marks what is queued on every stream. None during a capture, which it would spoil."""

    @abstractmethod
    def stream_done(self, stream: int) -> bool: ...

    def becomes_idle(self, stream: int, patience: float) -> bool:
        """Whether it is idle once `stream` is, for which this waits so many seconds at most."""
        if self.may_be_capturing() or not poll(lambda: self.stream_done(stream), patience):
            return False
        fence = self.fence()
        return fence is not None and poll(fence.done, BRIEFLY)

    @abstractmethod
    def create_event(self, timing: bool = False, sleeping: bool = False) -> int:
        """With `sleeping`, a thread that waits for it sleeps, and does not spin."""

    @abstractmethod
    def destroy_event(self, event: int) -> None: ...

    @abstractmethod
    def record_event(self, event: int, stream: int) -> None: ...

    @abstractmethod
    def event_done(self, event: int) -> bool:
        """True too if it was never recorded."""

    @abstractmethod
    def wait_event(self, event: int) -> None: ...

    @abstractmethod
    def stream_wait_event(self, stream: int, event: int) -> None:
        """Later work on `stream` waits for the event's latest record. It may be any device's."""

    @abstractmethod
    def elapsed_ms(self, start: int, end: int) -> float: ...

    def order_after(self, stream: int, earlier: int, owner: Device | None = None) -> None:
        """Later work on `stream` waits for what `earlier` holds now. That may be `owner`'s."""
        owner = owner or self
        if owner is self and stream == earlier:
            return
        event = owner.create_event()
        try:
            owner.record_event(event, earlier)
            self.stream_wait_event(stream, event)
        finally:
            owner.destroy_event(event)

    # Graphs

    @abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Whether work on `stream` is being recorded, by us or by another library."""

    @abstractmethod
    def may_be_capturing(self) -> bool:
        """Whether a capture is known to be open. Waiting for the whole device would spoil it."""

    def library_is_capturing(self) -> bool:
        """Whether PyTorch or CuPy is capturing a graph on this thread's current stream."""
        return False

    @abstractmethod
    def begin_capture(self, stream: int) -> None: ...

    @abstractmethod
    def end_capture(self, stream: int) -> int:
        """The graph, ready to launch."""

    @abstractmethod
    def launch_graph(self, graph: int, stream: int) -> None: ...

    @abstractmethod
    def destroy_graph(self, graph: int) -> None:
        """Launches that are queued still run."""

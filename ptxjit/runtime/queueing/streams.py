"""Streams, and waiting for them. A kernel's failure is raised by the next wait."""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ptxjit.errors import ArgumentError, CaptureError, DriverError, InvalidValueError
from ptxjit.runtime.backend import get_current_device, gpus
from ptxjit.runtime.devices.interface import LEGACY_STREAM, PER_THREAD_STREAM, Device, local
from ptxjit.runtime.devices.observers import current_observer, observers
from ptxjit.runtime.memory import pools
from ptxjit.runtime.queueing import failures, host_tasks
from ptxjit.runtime.queueing.mailbox import Mailbox

if TYPE_CHECKING:
    from ptxjit.runtime.queueing.futures import Future
    from ptxjit.runtime.queueing.graphs import Graph

_known: weakref.WeakValueDictionary[tuple[Device, int], Stream] = weakref.WeakValueDictionary()
# So that a stream of another library is not wrapped anew for each launch.
_recently_wrapped: deque[Stream] = deque(maxlen=64)
_lock = threading.RLock()
after_synchronising: list[Callable[[Device], None]] = []  # Each is called with an idle device.


class Stream:
    """A queue of launches and copies, which run in order.

    `device` is where they run, and `handle` is the `CUstream`, as an integer.
    """

    # The native launch path reads these by their offsets.
    __slots__ = ("__dict__", "__weakref__", "device", "direct", "handle")

    def __init__(
        self, device: Device, handle: int, blocking: bool = True, external: bool = False
    ) -> None:
        self.device = device
        self.handle = handle
        self.blocking = blocking  # Known to be ordered with the default stream.
        self.external = external  # Its owner may wait for it without our knowing.
        self.owner: object = None  # The other library's object, without which the handle dies.
        self.graph: Graph | None = None  # What we are capturing from it.
        self.direct = True  # A launch needs no more than the call of the driver.
        self.failures = failures.failures_of(device, handle)
        self.host_tasks = host_tasks.HostTasks(device, handle, blocking, self.failures.post)

    def __repr__(self) -> str:
        what = f"stream {self.handle:#x}" if self.handle else "default stream"
        return f"<ptxjit {what} on device {self.device.id}>"

    def __int__(self) -> int:
        return self.handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle or LEGACY_STREAM

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("a stream belongs to its process, and cannot be pickled or copied")

    def synchronize(self) -> None:
        """Wait for all that is queued, callbacks included, and raise the first failure."""
        self.refuse_capture("waiting for a stream")
        self.synchronize_by(self.device.wait)

    def query(self) -> bool:
        """Whether all that is queued is done."""
        self.refuse_capture("asking whether a stream is done")
        return host_tasks.are_done(self.host_tasks.pending()) and self.device.stream_done(
            self.handle
        )

    @contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        """A context manager that waits for the stream at the end of the block."""
        try:
            yield self
        except Exception:
            # Its buffers may be about to go. A failure stays for the next wait.
            if not self.capturing:
                self.device.wait(self.handle)
                host_tasks.wait(self.host_tasks.pending())
            raise
        self.synchronize()

    def wait_for(self, other: Any) -> None:
        """Make later work here wait for what is now queued on `other`, of any device or library."""
        earlier = find_stream(other)
        if earlier is not self and self.may_follow(earlier.capturing, earlier.graph):
            self.device.order_after(self.handle, earlier.handle, earlier.device)
            self.follow(earlier.graph, earlier.host_tasks.pending())

    def add_callback(self, callback: Callable[[Stream, int, Any], object], arg: Any = None) -> None:
        """Call `callback(stream, status, arg)` on another thread when what is queued now is done.

        `status` is 0, or the `CUresult` of a fault. The callback may use the device. Later work on
        the stream does not wait for it. What it raises is raised by the next synchronisation.
        """
        if not callable(callback):
            raise ArgumentError(f"a callback must be callable, but this is {callback!r}")

        def call(fault: BaseException | None) -> None:
            if fault is not None:
                self.failures.post(fault)
            callback(self, 0 if fault is None else getattr(fault, "code", 999), arg)

        self.refuse_capture("a callback")
        self.host_tasks.submit(call)

    def async_done(self) -> Future[Stream]:
        """A future, which can be awaited, of this stream when what is queued now is done."""
        return self.when_done(lambda: self)

    # The rest is for the runtime.

    def synchronize_by(self, wait: Callable[..., None], *args: int) -> None:
        """`synchronize`, where `wait(*args, handle)` is what waits for the device."""
        tasks = self.host_tasks.pending()
        try:
            wait(*args, self.handle)
        except DriverError:
            failures.faulted.add(self.device)
            raise
        if tasks:
            host_tasks.wait(tasks)
        if failures.kept and (error := failures.take_any(self.heard(forget=True))) is not None:
            raise error

    def stand_in(self) -> None:
        """Queue one byte's copy, for a copy that the host makes after waiting for the stream.

        Only queued work is ordered with the default stream, and an event does not count as work.
        """
        self.device.copy(*_scratch_bytes(self.device), 1, self.handle)

    def when_done(
        self,
        finish: Callable[[], Any] | None = None,
        mailbox: Mailbox | None = None,
        claims_error: bool = True,
    ) -> Future[Any]:
        """The future of `finish()`, which is called after what is queued now, unless that fails.

        Given a borrowed `mailbox`, only a failure in that one counts. Without `claims_error`, any
        error is left for the next synchronisation too.
        """
        from ptxjit.runtime.queueing.futures import Future  # It imports logging, which is slow.

        future: Future[Any] = Future(self.failures.post if claims_error else None)
        heard = self.heard()

        def settle(error: BaseException | None) -> None:
            if mailbox is not None:
                error = mailbox.take() or error
                failures.return_mailbox(self.device, mailbox)
            elif error is None:
                error = failures.take_any(heard) if claims_error else self.failures.peek()
            if error is None:
                error = _fulfil(future, finish)
            if error is not None:
                if claims_error:
                    failures.failed_futures.add(future)
                else:
                    self.failures.post(error)
                future.set_exception(error)

        self.refuse_capture("a future")
        task = self.host_tasks.submit(settle)
        if claims_error and mailbox is None:
            self.failures.claimant = task
        return future

    def may_follow(self, captured: bool, graph: Graph | None) -> bool:
        """Whether to wait for a point on another stream, which may be in a capture."""
        if graph is not None and self.graph is not graph and (self.capturing or not self.handle):
            raise CaptureError(f"{self} cannot wait for work in this capture")
        # What ran before a capture began is done by then, and is no part of the graph.
        return captured or not self.capturing

    def follow(self, graph: Graph | None, pending: host_tasks.Pending) -> None:
        """Note that the device was told to wait for a point on another stream."""
        if graph is not None:
            graph.include(self)
        self.host_tasks.inherit(pending)

    def mailbox_address(self) -> int:
        """Where a kernel that this thread launches on this stream reports."""
        if local.mailbox:
            return local.mailbox
        if self.graph is not None:
            return self.graph.failures.mailbox_address()
        if self.blocking:
            self.failures.note_launch()
        return self.failures.mailbox_address()

    def heard(self, forget: bool = False) -> list[failures.Failures]:
        """Whose failures a wait by this thread raises. With `forget`, that wait has just ended."""
        others = failures.followed_by(self.device, self.handle, forget) if self.blocking else []
        if others and self.handle and wrap_stream(self.device, 0).host_tasks.has_own():
            others = []  # A future there has the first claim, and we do not wait for it.
        return [self.failures, *others]

    @property
    def capturing(self) -> bool:
        """Whether work here is being recorded in a graph, ours or another library's."""
        return self.graph is not None or (self.external and self.device.is_capturing(self.handle))

    def refuse_capture(self, what: str) -> None:
        if self.capturing:
            raise CaptureError(
                f"{what} cannot be captured in a graph, which holds only launches and copies "
                "on device arrays; do it before or after the capture"
            )

    def keep(self, *objects: object) -> None:
        """Keep what queued work uses alive with the graph that is being captured, if any."""
        if self.graph is not None:
            self.graph.keep(objects)


@functools.cache
def _scratch_bytes(device: Device) -> tuple[int, int]:
    """The addresses of a byte on the device and of a pinned one, for `Stream.stand_in`."""
    return device.allocate(1), device.allocate_host(1)


def _fulfil(future: Future[Any], finish: Callable[[], Any] | None) -> BaseException | None:
    try:
        result = None if finish is None else finish()
    except BaseException as error:
        return error
    future.set_result(result)
    return None


def stream(priority: int = 0) -> Stream:
    """A new stream on the current device. A lower `priority`, down to about -5, goes first.

    Its work is ordered with that of the default stream, and may overlap that of others.
    """
    if not isinstance(priority, int) or not -(2**31) <= priority < 2**31:
        raise ArgumentError(f"a stream's priority is a small integer, not {priority!r}")
    return new_stream(get_current_device(), blocking=True, priority=priority)


def new_stream(device: Device, blocking: bool, priority: int = 0) -> Stream:
    created = Stream(device, device.create_stream(blocking, priority), blocking)
    weakref.finalize(created, device.destroy_stream, created.handle).atexit = False
    _known[device, created.handle] = created
    return created


def default_stream() -> Stream:
    """The stream that work goes to when it names none."""
    if (known := local.stream) is not None:
        return known
    if local.graph is not None:
        return local.graph.stream_for(get_current_device())
    local.stream = found = wrap_stream(get_current_device(), 0)
    if observers and current_observer():
        local.stream = None
    return found


def legacy_default_stream() -> Stream:
    """CUDA's legacy default stream, which is the default stream here."""
    return default_stream()


def per_thread_default_stream() -> Stream:
    """A stream of this thread's own on the current device, the same at each call."""
    device = get_current_device()
    own: dict[Device, Stream] = vars(local).setdefault("own_streams", {})
    return own.get(device) or own.setdefault(device, new_stream(device, blocking=True))


def external_stream(ptr: Any) -> Stream:
    """A stream that another library owns, given as its object or as a handle on this device.

    An object is kept alive by this. A handle's owner must keep it valid while it is used.
    """
    if isinstance(ptr, int) and not isinstance(ptr, bool):
        if not (0 <= ptr <= PER_THREAD_STREAM or 16 <= ptr < 2**64):
            raise InvalidValueError(f"{ptr} is not the handle of a stream")
        return wrap_stream(get_current_device(), ptr)
    return find_stream(ptr)


def wrap_stream(device: Device, handle: int) -> Stream:
    """The one `Stream` for a handle."""
    key = device, 0 if handle == LEGACY_STREAM else handle
    if (found := _known.get(key)) is not None:
        return found
    with _lock:
        external = bool(key[1])
        found = _known.setdefault(key, Stream(*key, blocking=not external, external=external))
        _recently_wrapped.append(found)
    return found


def find_stream(given: Any) -> Stream:
    """Ours or another library's. 0 and None stand for the default stream."""
    if isinstance(given, Stream):
        found = given
    elif given is None or (type(given) is int and given == 0):
        return default_stream()
    else:
        found = _foreign_stream(given)
    if not found.handle and local.graph is not None:
        return local.graph.stream_for(found.device)
    return found


def as_stream(given: Any) -> Stream:
    """The stream on which to queue work that names `given`."""
    if type(given) is int and not given and (known := local.stream) is not None:
        return known  # A thread has none while it captures.
    found = find_stream(given)
    if local.graph is not None and found.graph is not local.graph:
        raise CaptureError(
            f"{found} is not a part of the capture, so this would run now and not in the graph; "
            "name no stream, or first call `stream.wait_for(graph.stream)`"
        )
    return found


def _foreign_stream(given: Any) -> Stream:
    library = type(given).__module__.partition(".")[0]
    if hasattr(given, "cuda_stream"):  # PyTorch
        handle, ordinal = given.cuda_stream, given.device_index
    elif library == "cupy" and hasattr(given, "device_id") and hasattr(given, "synchronize"):
        handle, ordinal = given.ptr, given.device_id
    elif hasattr(given, "__cuda_stream__"):
        described = given.__cuda_stream__
        handle, ordinal = (described() if callable(described) else described)[1], -1
    elif type(given).__name__ in ("CUstream", "cudaStream_t"):
        handle, ordinal = int(given), -1
    else:
        advice = "; wrap a handle with `external_stream`" if isinstance(given, int) else ""
        raise ArgumentError(f"expected a stream, or 0 for the default, but got {given!r}{advice}")
    device = get_current_device() if ordinal < 0 else gpus[ordinal]
    found = wrap_stream(device, operator.index(handle))
    if found.external and found.owner is None:
        found.owner = given
    return found


def synchronize() -> None:
    """Wait for all work on the current device, callbacks included, and raise the first failure."""
    synchronize_device(get_current_device())


def synchronize_device(device: Device) -> None:
    tasks = host_tasks.pending_on(device)
    with pools.pool_of(device).settling():
        try:
            device.wait(None)
        except DriverError:
            failures.faulted.add(device)
            raise
    for notify in after_synchronising:
        notify(device)
    host_tasks.wait(tasks)
    if errors := failures.take_all(device):
        raise errors[0]  # The rest are dropped, as those of a kernel's other threads are.

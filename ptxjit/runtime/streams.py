"""Streams, and waiting for them. A kernel's failure is raised by the next wait.

The host's part of a stream (callbacks, futures, results that go to NumPy arrays) runs on a Python
thread that waits for an event. CUDA's own host functions would not do: they stall the stream until
they get the GIL, which a thread that waits for that stream may hold, they may not call CUDA, and
after a fault they never run.
"""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.runtime import failures
from ptxjit.runtime.backend import get_current_device, gpus
from ptxjit.runtime.device import Device, local
from ptxjit.runtime.mailbox import Mailbox
from ptxjit.runtime.workers import Task, Worker

if TYPE_CHECKING:
    from ptxjit.runtime.futures import Future
    from ptxjit.runtime.graphs import Graph

_LEGACY, _PER_THREAD = 1, 2  # CUDA's handles for the default streams.

_lock = threading.RLock()
_owned: weakref.WeakValueDictionary[tuple[Device, int], Stream] = weakref.WeakValueDictionary()
_wrapped: dict[tuple[Device, int], Stream] = {}
_last_host_tasks: dict[Worker, tuple[Device, Task]] = {}
_in_host_task = threading.local()


class CaptureError(InvalidValueError, RuntimeError):
    """Something was asked for that cannot be a part of a graph."""


class Stream:
    """A queue of launches and copies, which run in order.

    `device` is where they run, and `handle` is the `CUstream`, as an integer.
    """

    def __init__(
        self, device: Device, handle: int, blocking: bool = True, external: bool = False
    ) -> None:
        self.device = device
        self.handle = handle
        self.blocking = blocking  # Known to be ordered with the default stream.
        self.external = external  # Its owner may wait for it without our knowing.
        self.graph: Graph | None = None  # What we are capturing from it.
        self.direct = True  # A launch needs no more than the call of the driver.
        self.failures = failures.failures_of(device, handle)
        self._worker = Worker("ptxjit callbacks")
        self._host_tasks: dict[Worker, Task] = {}  # The last of each worker that a wait includes.

    def __repr__(self) -> str:
        what = f"stream {self.handle:#x}" if self.handle else "default stream"
        return f"<ptxjit {what} on device {self.device.id}>"

    def __int__(self) -> int:
        return self.handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("a stream belongs to its process, and cannot be pickled or copied")

    def synchronize(self) -> None:
        """Wait for all that is queued, callbacks included, and raise the first failure."""
        self.refuse_capture("waiting for a stream")
        tasks = self.host_tasks()
        self.device.wait(self.handle)
        wait_for_host(tasks.values())
        if (error := self.failures.take()) is not None:
            raise error

    def query(self) -> bool:
        """Whether all that is queued is done."""
        self.refuse_capture("asking whether a stream is done")
        return not self.host_tasks() and self.device.stream_done(self.handle)

    @contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        """A context manager that waits for the stream at the end of the block."""
        try:
            yield self
        except Exception:
            # Its buffers may be about to go. A failure stays for the next wait.
            if not self.capturing:
                self.device.wait(self.handle)
                wait_for_host(self.host_tasks().values())
            raise
        self.synchronize()

    def wait_for(self, other: Any) -> None:
        """Make later work here wait for what is now queued on `other`, of any device or library."""
        earlier = find_stream(other)
        if earlier is not self and self.may_follow(earlier.capturing, earlier.graph):
            self.device.order_after(self.handle, earlier.handle, earlier.device)
            self.follow(earlier.graph, earlier.host_tasks())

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

        self._after_queued_work("a callback", call)

    def async_done(self) -> Future[Stream]:
        """A future, which can be awaited, of this stream when what is queued now is done."""
        return self.when_done(lambda: self)

    # The rest is for the runtime.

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
        from ptxjit.runtime.futures import Future  # It imports logging, which is slow.

        future: Future[Any] = Future(self.failures.post if claims_error else None)

        def settle(error: BaseException | None) -> None:
            if mailbox is not None:
                error = mailbox.take() or error
                failures.return_mailbox(self.device, mailbox)
            elif error is None:
                error = self.failures.take() if claims_error else self.failures.peek()
            if error is None:
                error = _fulfil(future, finish)
            if error is not None:
                if not claims_error:
                    self.failures.post(error)
                future.set_exception(error)

        self._after_queued_work("a future", settle)
        return future

    def _after_queued_work(self, what: str, act: Callable[[BaseException | None], None]) -> None:
        """Call `act` with the device's fault, or None."""
        self.refuse_capture(what)
        device = self.device
        event = device.create_event(sleeping=True)

        def work() -> None:
            _in_host_task.flag = True
            # This picks the callback's device. The stream's is the one that it would expect.
            local.device, local.stream = device, None
            try:
                fault = _fault_before(device, event)
                for other in earlier:
                    other.wait()
                act(fault)
            except BaseException as error:
                self.failures.post(error)
            finally:
                _in_host_task.flag = False
                device.destroy_event(event)

        with _lock:
            try:
                device.record_event(event, self.handle)
            except BaseException:
                device.destroy_event(event)
                raise
            earlier = list(self.host_tasks().values())
            self._host_tasks[self._worker] = task = Task(work)
            for worker, (_, last) in _last_host_tasks.copy().items():
                if last.done():
                    del _last_host_tasks[worker]
            _last_host_tasks[self._worker] = device, task
            self._worker.submit(task)

    def host_tasks(self) -> dict[Worker, Task]:
        """The host's work that a wait for this stream must include."""
        if not self._host_tasks:
            return {}
        with _lock:
            self._host_tasks = {k: task for k, task in self._host_tasks.items() if not task.done()}
            return self._host_tasks.copy()

    def may_follow(self, captured: bool, graph: Graph | None) -> bool:
        """Whether to wait for a point on another stream, which may be in a capture."""
        if graph is not None and self.graph is not graph and (self.capturing or not self.handle):
            raise CaptureError(f"{self} cannot wait for work in this capture")
        # What ran before a capture began is done by then, and is no part of the graph.
        return captured or not self.capturing

    def follow(self, graph: Graph | None, tasks: dict[Worker, Task]) -> None:
        """Note that the device was told to wait for a point on another stream."""
        if graph is not None:
            graph.include(self)
        with _lock:
            for worker, task in tasks.items():
                known = self._host_tasks.get(worker)
                if known is None or known.number < task.number:
                    self._host_tasks[worker] = task

    def mailbox_address(self) -> int:
        """Where kernels on this stream report. It changes only during a capture of ours."""
        return (self.graph or self).failures.mailbox_address()

    def borrow_mailbox(self) -> Mailbox:
        """A mailbox for one launch. Hand it to `when_done`."""
        return failures.borrow_mailbox(self.device)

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


def _fault_before(device: Device, event: int) -> BaseException | None:
    try:
        device.wait_event(event)
    except Exception as error:
        return error.with_traceback(None)
    return None


def _fulfil(future: Future[Any], finish: Callable[[], Any] | None) -> BaseException | None:
    try:
        result = None if finish is None else finish()
    except BaseException as error:
        return error
    future.set_result(result)
    return None


def wait_for_host(tasks: Iterable[Task]) -> None:
    # A callback that waited for callbacks could be waiting for itself.
    if not getattr(_in_host_task, "flag", False):
        for task in tasks:
            task.wait()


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
    _owned[device, created.handle] = created
    return created


def default_stream() -> Stream:
    """The stream that work goes to when it names none."""
    if (known := local.stream) is not None:
        return known
    if local.graph is not None:
        return local.graph.stream_for(get_current_device())
    local.stream = found = wrap_stream(get_current_device(), 0)
    return found


def legacy_default_stream() -> Stream:
    """CUDA's legacy default stream, which is the default stream here."""
    return default_stream()


def per_thread_default_stream() -> Stream:
    """A stream of this thread's own on the current device, the same at each call."""
    device = get_current_device()
    own = vars(local).setdefault("own_streams", {})
    return own.get(device) or own.setdefault(device, new_stream(device, blocking=True))  # type: ignore[no-any-return]


def external_stream(ptr: Any) -> Stream:
    """A stream that another library owns, given as its object or as a handle on this device.

    The owner must keep it alive while it is used.
    """
    if isinstance(ptr, int) and not isinstance(ptr, bool):
        if not (0 <= ptr <= _PER_THREAD or 16 <= ptr < 2**64):
            raise InvalidValueError(f"{ptr} is not the handle of a stream")
        return wrap_stream(get_current_device(), ptr)
    return find_stream(ptr)


def wrap_stream(device: Device, handle: int) -> Stream:
    """The one `Stream` for a handle."""
    key = device, 0 if handle == _LEGACY else handle
    found = _owned.get(key) or _wrapped.get(key)
    if found is None:
        external = bool(key[1])
        found = _wrapped.setdefault(key, Stream(*key, blocking=not external, external=external))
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
        advice = "; wrap a handle with `external_stream`" * isinstance(given, int)
        raise ArgumentError(f"expected a stream, or 0 for the default, but got {given!r}{advice}")
    return wrap_stream(
        get_current_device() if ordinal < 0 else gpus[ordinal], operator.index(handle)
    )


def synchronize() -> None:
    """Wait for all work on the current device, callbacks included, and raise the first failure."""
    synchronize_device(get_current_device())


def synchronize_device(device: Device) -> None:
    if device.may_be_capturing():
        raise CaptureError(
            "the device cannot be waited for while a graph is being captured on it; "
            "wait before or after the capture, or in another thread, for one stream"
        )
    tasks = [task for owner, task in _last_host_tasks.copy().values() if owner is device]
    device.wait(None)
    wait_for_host(tasks)
    if (error := failures.take_first_failure(device)) is not None:
        raise error

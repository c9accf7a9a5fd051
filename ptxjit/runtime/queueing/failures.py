"""Keeps what went wrong on each stream until something waits for it."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.queueing.mailbox import Mailbox

if TYPE_CHECKING:
    from ptxjit.runtime.devices.workers import Task
    from ptxjit.runtime.queueing.futures import Future
    from ptxjit.runtime.queueing.graphs import Graph

_lock = threading.RLock()


class Failures:
    """The first unread failure of one stream or graph."""

    def __init__(self, device: Device, keeper: set[Failures] | None = None) -> None:
        """It joins `keeper` once it may have something to tell."""
        self._device = device
        self._keeper = keeper
        self.launcher = 0  # The thread that last queued a kernel that can fail.
        self.claimant: Task | None = None  # The last whose future is to get any failure.
        self._mailbox: Mailbox | None = None
        self._errors: deque[BaseException] = deque()
        self._watched: dict[Failures, weakref.ref[Graph]] = {}

    def mailbox_address(self) -> int:
        if self._mailbox is None:
            with _lock:
                self._stay()
                self._mailbox = self._mailbox or Mailbox(self._device)
        return self._mailbox.address

    def note_launch(self) -> None:
        """Call this for a blocking stream, when a kernel that can fail is queued on it."""
        self.launcher = threading.get_ident()
        _mine.unheard[self._device].add(self)

    def watch(self, graph: Graph, stream: int) -> None:
        """Count the failures of a graph that is about to be launched here as the stream's."""
        if graph.failures._mailbox is None or graph.failures in self._watched:
            return
        gone = [failures for failures, owner in self._watched.copy().items() if owner() is None]
        if gone and self._device.stream_done(stream):
            self.peek()
            for failures in gone:
                self._watched.pop(failures, None)
        self._stay()
        self._watched[graph.failures] = weakref.ref(graph)

    def post(self, error: BaseException) -> None:
        """Keep `error`, if it is the first. This takes no lock, so a finaliser may call it."""
        if not self._errors:
            self._stay()
            self._errors.append(error)

    def peek(self) -> BaseException | None:
        if self._mailbox is not None and (error := self._mailbox.take()):
            self.post(error)
        for graph in self._watched.copy() if self._watched else ():
            if (failure := graph.take()) is not None:
                self.post(failure)
        return next(iter(self._errors.copy()), None) if self._errors else None

    def take(self) -> BaseException | None:
        if self.peek() is None:
            return None
        try:
            return self._errors.popleft()
        except IndexError:  # Another thread took it first.
            return None

    def _stay(self) -> None:
        if self._keeper is not None:
            self._keeper.add(self)


class _Mine(threading.local):
    def __init__(self) -> None:
        self.unheard: defaultdict[Device, set[Failures]] = defaultdict(set)


_mine = _Mine()
_by_stream: defaultdict[Device, weakref.WeakValueDictionary[int, Failures]]
_by_stream = defaultdict(weakref.WeakValueDictionary)
# Those that may have something to tell, so that a failure outlives its stream. Handles are reused.
kept: set[Failures] = set()
faulted: set[Device] = set()  # Those whose fault a wait has raised.
# The streams that have had work on other libraries' arrays.
_shared: defaultdict[Device, list[Failures]] = defaultdict(list)
failed_futures: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
_spare_mailboxes: defaultdict[Device, list[Mailbox]] = defaultdict(list)


def failures_of(device: Device, stream: int) -> Failures:
    with _lock:
        return _by_stream[device].setdefault(stream, Failures(device, kept))


def followed_by(device: Device, stream: int, forget: bool) -> list[Failures]:
    """The failures of the streams that the blocking `stream` waits for, where this thread launched.

    Their results may be about to be read. Other threads' failures are left for those threads.
    With `forget`, a wait for `stream` has just ended, and what it covered is not given again.
    """
    if not (unheard := _mine.unheard[device]):
        return []
    default = _by_stream[device].get(0)
    followed = [each for each in unheard if (each is default) == bool(stream)]
    if forget:
        # A stream that is idle has not waited for the default one.
        if stream:
            unheard.discard(_by_stream[device][stream])
        else:
            unheard.clear()
    return [each for each in followed if each.launcher == threading.get_ident()]


def arrived(device: Device, stream: Failures) -> Failures | None:
    """Ask this before work on another library's arrays goes to `stream`. It does not wait.

    Such a program waits through that library, and never through us. So the work is to raise a
    failure that has arrived from any stream that has had work of the kind. This gives that stream.
    """
    shared = _shared[device]
    if stream not in shared:
        shared.append(stream)
    for each in shared:
        if each.peek() is not None and (each.claimant is None or each.claimant.done()):
            return each
    return None


def raise_arrived(device: Device, stream: Failures) -> None:
    if (source := arrived(device, stream)) is not None and (error := source.take()) is not None:
        raise error


def take_any(sources: Iterable[Failures]) -> BaseException | None:
    for failures in sources:
        if (error := failures.take()) is not None:
            return error
    return None


def take_all(device: Device) -> list[BaseException]:
    """The first failure of each of the device's streams, after a wait for them all."""
    _mine.unheard[device].clear()
    with _lock:
        streams = list(_by_stream[device].values())
    return [error for failures in streams if (error := failures.take()) is not None]


def borrow_mailbox(device: Device) -> Mailbox:
    """A mailbox for one launch, which is to be returned once its failure has been taken."""
    with _lock:
        spare = _spare_mailboxes[device]
        return spare.pop() if spare else Mailbox(device)


def return_mailbox(device: Device, mailbox: Mailbox) -> None:
    with _lock:
        _spare_mailboxes[device].append(mailbox)

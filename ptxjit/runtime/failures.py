"""Keeps what went wrong on each stream until something waits for it."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict, deque
from typing import TYPE_CHECKING

from ptxjit.runtime.device import Device
from ptxjit.runtime.mailbox import Mailbox

if TYPE_CHECKING:
    from ptxjit.runtime.graphs import Graph

_lock = threading.RLock()


class Failures:
    """The first unread failure of one stream or graph."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._mailbox: Mailbox | None = None
        self._errors: deque[BaseException] = deque()
        self._watched: dict[Failures, weakref.ref[Graph]] = {}

    def mailbox_address(self) -> int:
        if self._mailbox is None:
            with _lock:
                self._mailbox = self._mailbox or Mailbox(self._device)
        return self._mailbox.address

    def watch(self, graph: Graph, stream: int) -> None:
        """Count the failures of a graph that is about to be launched here as the stream's."""
        if graph.failures._mailbox is None or graph.failures in self._watched:
            return
        gone = [failures for failures, owner in self._watched.copy().items() if owner() is None]
        if gone and self._device.stream_done(stream):
            self.peek()
            for failures in gone:
                self._watched.pop(failures, None)
        self._watched[graph.failures] = weakref.ref(graph)

    def post(self, error: BaseException) -> None:
        """It takes no lock, so a finalizer may call it."""
        if not self._errors:
            self._errors.append(error)

    def peek(self) -> BaseException | None:
        if self._mailbox is not None and (error := self._mailbox.take()):
            self.post(error)
        for graph in self._watched.copy() if self._watched else ():
            if (failure := graph.take()) is not None:
                self.post(failure)
        return next(iter(self._errors.copy()), None)

    def take(self) -> BaseException | None:
        if self.peek() is None:
            return None
        try:
            return self._errors.popleft()
        except IndexError:  # Another thread took it first.
            return None


# By handle, so that a failure outlives its stream. Handles are reused, which bounds this.
_by_stream: defaultdict[Device, dict[int, Failures]] = defaultdict(dict)
_spare_mailboxes: defaultdict[Device, list[Mailbox]] = defaultdict(list)


def failures_of(device: Device, stream: int) -> Failures:
    with _lock:
        return _by_stream[device].setdefault(stream, Failures(device))


def take_first_failure(device: Device) -> BaseException | None:
    """Of any stream. The others are dropped, as those of a kernel's other threads are."""
    with _lock:
        streams = list(_by_stream[device].values())
    errors = [error for failures in streams if (error := failures.take()) is not None]
    return errors[0] if errors else None


def borrow_mailbox(device: Device) -> Mailbox:
    with _lock:
        spare = _spare_mailboxes[device]
        return spare.pop() if spare else Mailbox(device)


def return_mailbox(device: Device, mailbox: Mailbox) -> None:
    with _lock:
        _spare_mailboxes[device].append(mailbox)

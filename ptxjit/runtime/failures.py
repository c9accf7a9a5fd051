"""Keeps what went wrong on each stream until something waits for it."""

from __future__ import annotations

import threading
from collections import defaultdict, deque

from ptxjit.runtime.device import Device
from ptxjit.runtime.mailbox import Mailbox

_lock = threading.RLock()


class Failures:
    """The first unread failure of one stream or graph."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._mailbox: Mailbox | None = None
        self._errors: deque[BaseException] = deque()
        self._watched: set[Failures] = set()

    def mailbox_address(self) -> int:
        if self._mailbox is None:
            with _lock:
                self._mailbox = self._mailbox or Mailbox(self._device)
        return self._mailbox.address

    def watch(self, graph: Failures) -> None:
        """Count the failures of a graph that is launched on this stream as the stream's."""
        if graph._mailbox is not None:
            self._watched.add(graph)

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

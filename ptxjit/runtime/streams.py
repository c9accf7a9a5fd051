"""Streams, and waiting for them. A kernel's failure is raised by the next wait."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from ptxjit.errors import ArgumentError
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.device import Device
from ptxjit.runtime.mailbox import Mailbox

_lock = threading.RLock()
_defaults: dict[Device, Stream] = {}
# Kept until the device is next waited for, so that a failure outlives its stream.
_unread: dict[Device, dict[Mailbox, None]] = {}


class Stream:
    """A queue of launches and copies, which run in order."""

    def __init__(self, device: Device, handle: int) -> None:
        self.device = device
        self.handle = handle
        self._mailbox: Mailbox | None = None

    def __repr__(self) -> str:
        return f"<ptxjit stream {self.handle:#x}>" if self.handle else "<ptxjit default stream>"

    def synchronize(self) -> None:
        """Wait for all that is queued, and raise the first failure of its kernels."""
        self.device.wait(self.handle)
        if self._mailbox is not None and (error := self._mailbox.take()):
            raise error

    def mailbox_address(self) -> int:
        """Where a kernel that is about to be queued here reports."""
        with _lock:
            self._mailbox = self._mailbox or Mailbox(self.device)
            _unread.setdefault(self.device, {})[self._mailbox] = None
            return self._mailbox.address


def stream() -> Stream:
    """A new stream on the current device."""
    device = get_current_device()
    created = Stream(device, device.create_stream())
    weakref.finalize(created, device.destroy_stream, created.handle).atexit = False
    return created


def default_stream() -> Stream:
    """The stream that work goes to when it names none."""
    device = get_current_device()
    return _defaults.get(device) or _defaults.setdefault(device, Stream(device, 0))


def as_stream(given: Any) -> Stream:
    """0 and None stand for the default stream."""
    if isinstance(given, Stream):
        return given
    if given is None or (type(given) is int and given == 0):
        return default_stream()
    raise ArgumentError(f"expected a stream, or 0 for the default one, but got {given!r}")


def synchronize() -> None:
    """Wait for all work on the current device, and raise the first failure of its kernels."""
    device = get_current_device()
    with _lock:
        mailboxes = _unread.pop(device, {})
    device.wait(None)
    errors = [error for mailbox in mailboxes if (error := mailbox.take())]
    if errors:
        raise errors[0]

"""The host's side of the mailbox that failing threads report to; see `lowering.common.checks`."""

from __future__ import annotations

import ctypes
import threading
import weakref
from typing import Any

from ptxjit.compiler import Compiled
from ptxjit.errors import KernelError, kernel_error
from ptxjit.frontend.typing import reports
from ptxjit.ir import ops
from ptxjit.lowering.common import checks
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.queueing.log import Log
from ptxjit.types import Number

_lock = threading.RLock()
# Every check and `print` of every loaded kernel, by the number that it reports, with the types of
# its values. Entries stay, since a kernel may be dropped before it is heard. 0 means no report.
_reports: dict[int, tuple[Any, list[Number]]] = {}
_mailboxes: weakref.WeakSet[Mailbox] = weakref.WeakSet()
_failures_taken = 0
_logs: dict[Device, Log] = {}
_any_kernel_prints = False  # Until one is loaded, there are no logs.


def register(compiled: Compiled) -> int:
    """Make a kernel's checks known, and return the token to launch it with."""
    global _any_kernel_prints
    with _lock:
        token = len(_reports) + 1
        _reports.update(enumerate(compiled.checks, token))
        if any(isinstance(attr, reports.Line) for attr, _ in compiled.checks):
            _any_kernel_prints = True
            for mailbox in list(_mailboxes):
                mailbox.open_log()
    return token


def failures_taken() -> int:
    """How many failures have been handed over so far, by all mailboxes."""
    return _failures_taken


def has_log(device: Device) -> bool:
    """Whether kernels on `device` may have printed."""
    return device in _logs


class Mailbox:
    """Pinned memory, in which the first thread to fail leaves its report."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.address = device.allocate_host(8 * checks.MAILBOX_WORDS)
        self._words = (ctypes.c_int64 * checks.MAILBOX_WORDS).from_address(self.address)
        self._words[checks.CLAIMED] = self._words[checks.FAILURE] = 0
        self._log: Log | None = None
        weakref.finalize(self, device.free_host, self.address).atexit = False
        with _lock:
            _mailboxes.add(self)
            if _any_kernel_prints:
                self.open_log()

    def open_log(self) -> None:
        if self._device not in _logs:
            _logs[self._device] = Log(self._device, lambda number: _reports[number][0])
        self._log = _logs[self._device]
        self._words[checks.LOG] = self._log.address

    def take(self) -> KernelError | None:
        """Print what kernels have logged, and hand over the failure that was posted, if any."""
        global _failures_taken
        if self._log is not None:
            self._log.flush()
        if not self._words[checks.FAILURE]:
            return None
        with _lock:
            words = list(self._words)
            if not words[checks.FAILURE]:
                return None  # Another thread took it first.
            failure, types = _reports[words[checks.FAILURE]]
            error = _error(failure, types, words[checks.VALUES :])
            error.at = failure.span
            error.block = tuple(words[checks.BLOCK : checks.BLOCK + 3])
            error.thread = tuple(words[checks.THREAD : checks.THREAD + 3])
            _failures_taken += 1
            # Only now, so that Ctrl-C leaves the failure here.
            self._words[checks.FAILURE] = self._words[checks.CLAIMED] = 0
        return error


def _error(failure: ops.Failure, types: list[Number], words: list[int]) -> KernelError:
    if isinstance(failure, reports.Raise):
        try:
            return kernel_error(failure.error, *reports.rebuild(failure.exception, iter(words)))
        except Exception as error:  # A format that suits only some values.
            return kernel_error(failure.error, (f"<making the message raised {error!r}>",))
    parts = (
        part if isinstance(part, str) else reports.rebuild(types[part], iter(words[part:]))
        for part in failure.message
    )
    return kernel_error(failure.error, ("".join(map(str, parts)),) if failure.message else ())

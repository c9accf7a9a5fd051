"""The host's side of the mailbox in which a failing thread reports; see `lowering.checks`."""

from __future__ import annotations

import ctypes
import threading
import weakref

from ptxjit.compiler import Compiled
from ptxjit.errors import KernelError, kernel_error
from ptxjit.frontend.ir import ops
from ptxjit.lowering import checks
from ptxjit.runtime.device import Device
from ptxjit.types import Number

_lock = threading.Lock()
# Every check of every loaded kernel, by the number that it reports, with the types of its values.
# Entries stay, since a kernel may be dropped before its failure is read. 0 means no failure.
_failures: list[tuple[ops.Failure, list[Number]] | None] = [None]


def register(compiled: Compiled) -> int:
    """Make a kernel's checks known, and return the token to launch it with."""
    value_types = {
        node.attr: [value.type for value in node.args[1:]]
        for node in compiled.function.nodes()
        if node.op is ops.CHECK
    }
    with _lock:
        token = len(_failures)
        _failures.extend((failure, value_types[failure]) for failure in compiled.module.failures)
    return token


class Mailbox:
    def __init__(self, device: Device) -> None:
        self.address = device.allocate_host(8 * checks.MAILBOX_WORDS)
        self._words = (ctypes.c_int64 * checks.MAILBOX_WORDS).from_address(self.address)
        self._words[checks.CLAIMED] = self._words[checks.FAILURE] = 0
        weakref.finalize(self, device.free_host, self.address).atexit = False

    def take(self) -> KernelError | None:
        """The failure that was posted, if any. The mailbox is then empty."""
        if not self._words[checks.FAILURE]:
            return None
        with _lock:
            words = list(self._words)
            self._words[checks.FAILURE] = 0
            self._words[checks.CLAIMED] = 0
        found = _failures[words[checks.FAILURE]]
        if found is None:
            return None  # Another thread took it first.
        failure, types = found
        values = [
            type.wrap(word) for type, word in zip(types, words[checks.VALUES :], strict=False)
        ]
        text = "".join(
            part if isinstance(part, str) else str(values[part]) for part in failure.message
        )
        error = kernel_error(failure.error, (text,) if failure.message else ())
        error.at = failure.span
        error.block = tuple(words[checks.BLOCK : checks.BLOCK + 3])
        error.thread = tuple(words[checks.THREAD : checks.THREAD + 3])
        return error

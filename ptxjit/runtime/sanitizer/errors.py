"""What the sanitizer raises."""

from __future__ import annotations

from ptxjit.errors import KernelError
from ptxjit.runtime.cpu.deadlock import DeadlockError, Place, ThreadsError


class SanitizerError(ThreadsError, RuntimeError):
    """The sanitizer found a fault in a kernel.

    `places` has the `block`, `thread`, `action` and source (`at`) of each thread involved, earliest
    first. `array` and `index` name the element of a race or of a bad read, and are otherwise None.
    """

    array: str | None = None
    index: tuple[int, ...] | None = None


class SanitizerDeadlockError(SanitizerError, DeadlockError):
    """A deadlock in a sanitized kernel."""


class _FailedCheck(KernelError, SanitizerError):
    """It comes through the mailbox, which sets what a `KernelError` has."""

    hint = None

    @property
    def message(self) -> str:  # type: ignore[override]
        return str(self.args[0])

    @property
    def places(self) -> tuple[Place, ...]:  # type: ignore[override]
        return (Place(self.block, self.thread, "fails here", self.at),)

    def __str__(self) -> str:
        return SanitizerError.__str__(self)


class SanitizerIndexError(_FailedCheck, IndexError):
    """An index out of range in a sanitized kernel."""


class SanitizerZeroDivisionError(_FailedCheck, ZeroDivisionError):
    """An integer division by zero in a sanitized kernel."""

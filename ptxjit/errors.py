"""Every exception and warning of ptxjit.

Each error derives from `PtxjitError`, and from the built-in that a caller would catch.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from ptxjit.source import Span


class PtxjitError(Exception):
    """The base of every error that ptxjit raises."""


class PtxjitWarning(UserWarning):
    """The category of every warning that ptxjit gives."""


class CompileError(PtxjitError):
    """A kernel cannot be compiled. `at` is the place in its source, and `hint` a remedy."""

    def __init__(self, message: str, at: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.at = at
        self.hint = hint

    def __str__(self) -> str:
        lines = [self.message]
        if self.at is not None:
            lines.append(self.at.render())
        if self.hint is not None:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)


class TypingError(CompileError, TypeError):
    """An operation in a kernel was given values of types that it does not take."""


class ExtentsNeeded(TypingError):
    """Typing needs some extents of the arguments to be constant, which a launch can arrange.

    `places` has the position of each among the arguments' leaves, and the place that needs it.
    """

    def __init__(self, message: str, places: dict[int, Span | None] | None = None) -> None:
        self.places = places or {}
        hint = "write the extent in the array's type, as in `float32[:, 3]`"
        super().__init__(message, next(iter(self.places.values()), None), hint)


class UnsupportedError(CompileError):
    """A kernel uses a part of Python, or of a GPU, that is not there for it."""


class GradientError(CompileError):
    """A gradient depends on something that has no derivative, or that cannot be repeated."""


class InternalError(PtxjitError):
    """A bug in ptxjit itself."""


class ArgumentError(PtxjitError, TypeError):
    """A call on the host has the wrong number or the wrong kinds of arguments."""


class InvalidValueError(PtxjitError, ValueError):
    """A call on the host has an argument of the right kind and an unusable value."""


class CaptureError(InvalidValueError, RuntimeError):
    """Something was asked for that cannot be a part of a graph."""


class LaunchError(InvalidValueError):
    """A grid, block or shared-memory size cannot be launched."""


class SetupError(PtxjitError, RuntimeError):
    """Something that ptxjit needs is missing from this machine: a driver, a GPU or libdevice."""


class CudaError(PtxjitError):
    """The device could not do what was asked. `code` is the `CUresult`."""

    code: int


class DriverError(CudaError, RuntimeError):
    """The CUDA driver reported a failure. `code` is its `CUresult`."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class OutOfMemoryError(CudaError, MemoryError):
    """The device has no room for an allocation."""

    code = 2


class KernelError(PtxjitError):
    """A thread failed as it ran. The error is also of the class that the kernel raised."""

    at: Span | None = None
    block: tuple[int, ...] = ()
    thread: tuple[int, ...] = ()

    def __str__(self) -> str:
        lines = [super().__str__(), f"  in block {self.block}, thread {self.thread}"]
        if self.at is not None:
            lines.append(self.at.render())
        return "\n".join(lines)

    def __reduce__(self) -> tuple[Any, ...]:
        # The class is made at run time, so pickle cannot find it by name.
        return kernel_error, (type(self).__bases__[-1], self.args), self.__dict__


def kernel_error(
    raised: type[BaseException], args: tuple[object, ...], keywords: dict[str, Any] | None = None
) -> KernelError:
    """An exception that is both a `KernelError` and a `raised`.

    With `keywords`, even none, `raised.__init__` makes what it will of the arguments.
    """
    cls: Any = _kernel_error_class(cast(Any, raised))
    # The `__new__` of the built-in that gives the layout. A user's own may want other arguments.
    builtin = cls
    while builtin.__module__ != "builtins":
        builtin = builtin.__base__
    error: KernelError = builtin.__new__(cls)
    error.args = args
    if keywords is not None:
        with suppress(Exception):  # The failure is still worth raising, with the bare arguments.
            raised.__init__(error, *args, **keywords)
    return error


@functools.cache
def _kernel_error_class(raised: Any) -> type[KernelError]:
    bases = (raised,) if issubclass(raised, KernelError) else (KernelError, raised)
    if issubclass(KernelError, raised):
        bases = (KernelError,)
    return type(raised.__name__, bases, {"__module__": "ptxjit"})


@contextmanager
def stage(name: str, kernel: str) -> Iterator[None]:
    """Report anything unforeseen in a compiler stage as our bug, keeping its traceback."""
    try:
        yield
    except (PtxjitError, MemoryError, Warning):
        raise
    except Exception as error:
        raise InternalError(
            f"ptxjit failed while {name} `{kernel}`; this is a bug in ptxjit: {error!r}"
        ) from error


def counted(count: int, noun: str) -> str:
    """For messages: "1 device", "2 devices"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"

"""The future of work on a stream."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Generator
from typing import Any, TypeVar

T = TypeVar("T")


class Future(concurrent.futures.Future[T]):
    """A `concurrent.futures.Future` that can also be awaited. Queued work cannot be cancelled.

    If it fails and is dropped with its error unread, the stream's next synchronisation raises it.
    """

    def __init__(self, unread: Callable[[BaseException], None] | None = None) -> None:
        super().__init__()
        self._unread = unread
        self.set_running_or_notify_cancel()

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio  # It is slow to import.

        return asyncio.wrap_future(self).__await__()

    def result(self, timeout: float | None = None) -> T:
        """Wait, and return the result or raise the error."""
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait, and return the error, if there is one."""
        error = super().exception(timeout)
        self._unread = None
        return error

    def _get_snapshot(self) -> Any:
        """From Python 3.15, asyncio reads the error through this, and not `exception`."""
        if self.done():
            self._unread = None
        return super()._get_snapshot()  # type: ignore[misc]

    def __del__(self) -> None:
        if self._unread is not None and self._exception is not None:
            self._unread(self._exception)

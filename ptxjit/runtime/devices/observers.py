"""Lets a later layer, such as a gradient tape, stand between a thread and the work that it queues.

Each operation that can be observed starts with the same test, which costs a look at an empty list
when nothing observes:

    if observers and (observer := current_observer()):
        return observer.see("fill", fill, destination, pattern, stream)

An observed thread has no `local.stream`, so every native or cached shortcut declines.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from ptxjit.runtime.devices.interface import forget_default_streams, local

T = TypeVar("T")

observers: list[Observer] = []  # Those that are open, in any thread.
_serials = itertools.count()


class Observer:
    """A subclass has a method `on_<event>(run, *arguments)` for each event that it wants.

    It is called unobserved, so that it may queue work of its own. `run()` does what was asked.
    """

    elsewhere: Observer | None = None  # What sees the threads that have no observer, meanwhile.

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.outer: Observer | None = None  # That of its thread before it was opened.

    def open(self) -> None:
        self.outer, local.observer = local.observer, self
        observers.append(self)
        local.stream = None
        if self.elsewhere is not None:
            forget_default_streams()

    def close(self) -> None:
        local.observer = self.outer
        observers.remove(self)

    def see(self, event: str, operation: Callable[..., T], *arguments: Any) -> T:
        own = local.observer
        try:
            local.observer = _NOBODY
            run = partial(operation, *arguments)
            if self.outer is not None and self.outer is not _NOBODY:
                run = partial(self.outer.see, event, operation, *arguments)
            handler = getattr(self, "on_" + event, None)
            result: T = run() if handler is None else handler(run, *arguments)
            return result
        finally:
            local.observer, local.stream = own, None


_NOBODY = Observer()


def current_observer() -> Observer | None:
    """What sees this thread's work."""
    own = local.observer
    if own is None:
        return next((each.elsewhere for each in observers.copy() if each.elsewhere), None)
    return None if own is _NOBODY else own


def show_operands(values: Iterable[Any]) -> None:
    """Let the observer see the user's own numbers, before they are converted for a launch."""
    if observers and (observer := current_observer()):
        observer.see("operands", len, tuple(values))


@contextmanager
def unobserved() -> Iterator[None]:
    """For work that leaves the contents of every existing array as they were."""
    own = local.observer
    try:
        local.observer = _NOBODY
        yield
    finally:
        local.observer = own
        if observers:
            local.stream = None

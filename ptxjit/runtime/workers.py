"""Threads that run tasks in order: the CPU's streams, and the host's part of any stream.

The standard executor will not do, since it keeps idle threads and refuses work in `atexit`.
"""

from __future__ import annotations

import atexit
import itertools
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from ptxjit.runtime import forking

_IDLE_SECONDS = 2.0

next_number = itertools.count().__next__


class Task:
    """`work` must not raise. It is dropped, with all that it holds, before the task is done."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self.number = next_number()  # Later tasks have higher ones.
        self._kept: list[object] = []
        self._finished = False
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        """A second call does nothing."""
        if self._work is None:
            return
        try:
            work, self._work = self._work, None
            work()
            del work
        finally:
            self._finished = True
            self._kept.clear()
            self._running.release()

    def done(self) -> bool:
        return self._finished

    def wait(self) -> None:
        if not self._finished:
            forking.check()
            with self._running:
                pass

    def keep(self, what: object) -> None:
        """Hold `what` until this is done. It takes no lock, so a finalizer may call it."""
        self._kept.append(what)
        if self._finished:
            self._kept.clear()


class Worker:
    """Has a thread only while it has had a task lately."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._last: Task | None = None

    def submit(self, task: Task) -> None:
        self.put(task)
        self.wake()

    def put(self, task: Task) -> None:
        """Call `wake` after this, holding no lock, since it may have to run the task itself."""
        with self._lock:
            self._last = task
            self._tasks.put(task)

    def wake(self) -> None:
        with self._lock:
            if self in _busy:
                return
            _busy.add(self)
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:  # No thread can start while the interpreter exits.
            self._serve(idle_seconds=0)

    def _serve(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        while True:
            try:
                task = self._tasks.get(timeout=idle_seconds)
            except queue.Empty:
                with self._lock:
                    if self._tasks.empty():
                        _busy.remove(self)
                        return
            else:
                task.run()


_busy: set[Worker] = set()


@atexit.register
def _finish_queued_work() -> None:
    """Work that outlived the interpreter would run on freed memory."""
    if forking.forked or isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        return
    with suppress(KeyboardInterrupt):
        while tasks := [w._last for w in _busy.copy() if w._last and not w._last.done()]:
            for task in tasks:
                task.wait()

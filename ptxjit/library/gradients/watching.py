"""Notices the writes that a tape does not record: other libraries', and other threads'."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ptxjit.errors import GradientError
from ptxjit.intrinsics import atomic
from ptxjit.intrinsics.grid import grid, gridsize
from ptxjit.library.broadcasting import loop_views, unravelled
from ptxjit.library.gradients.calls import Call
from ptxjit.library.gradients.entries import Line, span_of, users_line
from ptxjit.library.gradients.sites import Site
from ptxjit.library.ndarray.creation import zeros
from ptxjit.library.ndarray.queueing import queue_for
from ptxjit.library.universal import BLOCK
from ptxjit.runtime.data import copies, host_arrays
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.observers import Observer, observers
from ptxjit.runtime.jit import jit
from ptxjit.runtime.launcher import Launcher
from ptxjit.runtime.memory.layouts import Window
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.types import integer_type, uint64

_ODD = np.uint64(0x9E3779B97F4A7C15)
_MOST_BLOCKS = 256


class _Thread(threading.local):
    stops_gradients = False  # It is inside `no_gradient`.


this_thread = _Thread()


@jit
def _compare(mirror: Any, words: Any, verdict: Any, number: int) -> None:
    flat = grid(1)
    if flat < words.size:
        index = unravelled(flat, words.shape, words.ndim)
        if words[index] != mirror[index]:
            mirror[index] = words[index]
            atomic.max(verdict, 0, number)


@jit
def _add_mixed(words: Any, total: Any) -> None:
    flat, mixed = grid(1), uint64(0)
    for at in range(flat, words.size, gridsize(1)):
        word = uint64(words[unravelled(at, words.shape, words.ndim)])
        word = (word ^ (word >> uint64(29)) ^ (uint64(at) * _ODD)) * _ODD
        mixed += word ^ (word >> uint64(32))
    atomic.add(total, 0, mixed)


def checksum(array: DeviceArray) -> int:
    """Of its elements and their places. It waits for the device."""
    with queue_for(array) as stream:
        total = zeros(1, np.uint64, stream=stream)
        blocks = min(array.size // BLOCK + 1, _MOST_BLOCKS)
        _add_mixed[blocks, BLOCK, stream](as_words(array), total)
        return int(total.getitem(0, stream))


def as_words(array: DeviceArray) -> DeviceArray:
    size = math.gcd(8, array.itemsize, array.address, *array.strides)
    window = Window((*array.shape, array.itemsize // size), (*array.strides, size))
    return array._viewed(window, integer_type(8 * size, signed=False))


class Mirrors:
    """A copy of each array that others can write, as the tape last saw it."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._copies: dict[Site, Any] = {}
        self._checks: list[tuple[int, Line]] = []  # When and where. They count from 1.
        # For each site, the number of the last check that failed, or 0.
        self._verdicts: dict[Site, Any] = {}

    def check(self, sites: Iterable[Site], line: Line, stream: Stream) -> None:
        self._checks.append((self._clock(), line))
        number = len(self._checks)
        for site in self._copies.keys() & sites:
            array, mirror = site.array(), self._copies[site]
            if isinstance(array, np.ndarray):
                if (now := bytes_of(array)) != mirror:
                    self._verdicts[site], self._copies[site] = number, now
                continue
            if site not in self._verdicts:
                self._verdicts[site] = zeros(1, np.int64, stream=stream)
            words = as_words(array)
            views = loop_views([as_words(mirror), words], (0, 0), words.shape)
            _compare[-(-words.size // BLOCK), BLOCK, stream](*views, self._verdicts[site], number)

    def refresh(self, sites: Iterable[Site], stream: Stream) -> None:
        for site in sites:
            if isinstance(array := site.array(), np.ndarray):
                self._copies[site] = bytes_of(array)
            else:
                self._copies[site] = copies.snapshot(array, stream)
                settle(array, stream)

    def forget(self, sites: Iterable[Site]) -> None:
        for site in sites:
            self._copies.pop(site, None)

    def __contains__(self, site: Site) -> bool:
        return site in self._copies

    def finish(self, line: Line, stream: Stream) -> None:
        for site in self._copies:
            if isinstance(site.array(), np.ndarray):
                self.check([site], line, stream)
            else:
                with queue_for(site.array()) as queue:
                    queue.wait_for(stream)
                    self.check([site], line, queue)
                    stream.wait_for(queue)
        self._copies.clear()

    def find_change(
        self, since: Callable[[Site], float | None], stream: Stream
    ) -> tuple[Site, Line] | None:
        """`since` gives the time from which a change to a site matters, if one ever does."""
        for site, verdict in self._verdicts.items():
            if (start := since(site)) is None:
                continue
            if isinstance(verdict, DeviceArray):
                stream.refuse_capture("the gradient of an array that another library can write")
                verdict = verdict.getitem(0, stream)
            if verdict and self._checks[verdict - 1][0] >= start:
                return site, self._checks[verdict - 1][1]
        return None

    def refuse_changes(self, since: Callable[[Site], int | None], stream: Stream) -> None:
        if (change := self.find_change(since, stream)) is not None:
            site, line = change
            raise GradientError(
                f"an array of shape {site.shape} that depends on a source was changed "
                "outside ptxjit while the tape recorded, before this line",
                span_of(line),
                "change it with a kernel, or with the operators of a device array",
            )


def settle(array: DeviceArray, stream: Stream) -> None:
    """Wait for a copy of `array`, if the host can write that as soon as we return."""
    if isinstance(array.memory, host_arrays.Region) and not stream.capturing:
        stream.synchronize()


def bytes_of(array: Any) -> bytes:
    host_arrays.await_access(array)
    result: bytes = array.tobytes()
    return result


class Strays(Observer):
    """What other threads write, or take to the host, while a tape is open.

    `clock` counts the tape's entries.
    """

    def __init__(self, clock: Callable[[], int]) -> None:
        super().__init__()
        self._clock = clock
        self._writes: dict[tuple[Any, ...], tuple[int, Line]] = {}
        self._reads: dict[weakref.ref[Any], int] = {}  # When each memory was first read.

    def on_launch(self, run: Callable[[], Any], launcher: Launcher, *arguments: Any) -> Any:
        call = Call.of(launcher, *arguments)
        note_strays([call.values[at] for at in call.form.written], is_computed=True)
        return run()

    def on_copy(self, run: Callable[[], Any], destination: DeviceArray, *rest: Any) -> Any:
        note_strays([destination], is_computed=True)
        return run()

    def on_fill(self, run: Callable[[], Any], destination: DeviceArray, *rest: Any) -> Any:
        note_strays([destination], is_computed=False)
        return run()

    def on_download(self, run: Callable[[], Any], *arguments: Any) -> Any:
        for each in arguments:
            if isinstance(each, DeviceArray) and not this_thread.stops_gradients:
                self._reads.setdefault(weakref.ref(each.memory), self._clock())
        return run()

    on_spawn, on_upload = on_launch, on_fill
    on_start_download = on_element = on_total = on_product = on_export = on_download

    def first_read(self, site: Site) -> int | None:
        return self._reads.get(site.memory) if self._reads and site.memory else None

    def note(self, array: DeviceArray, is_computed: bool) -> None:
        key = weakref.ref(array.memory), array.span, is_computed
        self._writes[key] = self._clock(), users_line()

    def refuse(self, sites: Iterable[Site]) -> None:
        """Raise if one wrote to a site once the tape knew it, or may have computed its floats."""
        if not self._writes:
            return
        by_memory: dict[int, list[Site]] = {}
        for site in sites:
            by_memory.setdefault(id(site.memory), []).append(site)
        for (memory, (start, end), is_computed), (clock, line) in self._writes.copy().items():
            for site in by_memory.get(id(memory), ()):
                matters = site.first_seen < clock or (is_computed and site.is_real)
                if matters and max(start, site.start) < min(end, site.end):
                    raise GradientError(
                        "another thread wrote to one of the tape's arrays here, while it recorded",
                        span_of(line),
                        "a tape records only its own thread; others may make new arrays for it "
                        "inside `with ptxjit.no_gradient():`",
                    )


def note_strays(arrays: Iterable[Any], is_computed: bool, but: Strays | None = None) -> None:
    """Tell the open tapes that this thread is about to write `arrays`."""
    on_device = [each for each in arrays if isinstance(each, DeviceArray)]
    for observer in observers.copy():
        if isinstance(strays := observer.elsewhere, Strays) and strays is not but:
            for array in on_device:
                strays.note(array, is_computed and not this_thread.stops_gradients)

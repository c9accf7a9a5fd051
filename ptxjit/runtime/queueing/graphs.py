"""Graphs: work that is recorded once, and replayed with one call of the driver."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from ptxjit.errors import ArgumentError, CaptureError, InvalidValueError, PtxjitError
from ptxjit.runtime.devices.interface import Device, local
from ptxjit.runtime.devices.observers import current_observer, observers
from ptxjit.runtime.memory.pools import Borrowed
from ptxjit.runtime.queueing.failures import Failures, raise_arrived
from ptxjit.runtime.queueing.ordering import names_a_stream
from ptxjit.runtime.queueing.streams import Stream, as_stream, find_stream, new_stream

if TYPE_CHECKING:
    from ptxjit.runtime.data.views import View


class Graph:
    """Launches and copies that `capture` recorded. It keeps their arrays and kernels alive.

    `stream` is the stream that was captured, and `handle` is the `CUgraphExec`, as an integer.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.device = stream.device
        self.handle = 0
        self.failures = Failures(self.device)  # Its kernels report here, on whichever stream.
        self.streams: list[Stream] = []
        self.on_replay: dict[int, Callable[[], None]] = {}  # Each tells a library of a write.
        self._kept: dict[int, object] = {}
        self._libraries: dict[object, Callable[[], Stream]] = {}  # Each gives its current stream.
        # When the graph goes, this holds them until its queued replays are done.
        self._holder = Borrowed(self.device, self._kept, 0)

    def __repr__(self) -> str:
        return f"<ptxjit graph on device {self.device.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("a graph belongs to its process, and cannot be pickled or copied")

    def launch(self, stream: Any = 0) -> None:
        """Queue the recorded work, which sees what its arrays hold by then."""
        if observers and (observer := current_observer()):
            return observer.see("graph", Graph.launch, self, stream)
        if not self.handle:
            raise CaptureError("a graph can be launched only once its capture has ended well")
        queue = as_stream(stream)
        queue.refuse_capture("the launch of a graph")
        if queue.device is not self.device:
            raise InvalidValueError(f"the graph is for {self.device}, not for {queue.device}")
        others: Iterable[Stream] = ()
        if self._libraries:
            raise_arrived(self.device, queue.failures)
            others = self._unordered_with(queue)
        for other in others:
            other.refuse_capture("the launch of a graph")
            queue.wait_for(other)
        queue.failures.watch(self, queue.handle)
        if queue.blocking:
            queue.failures.note_launch()
        self.device.launch_graph(self.handle, queue.handle)
        for notify in self.on_replay.values():
            notify()
        if others and not names_a_stream(stream):
            for other in others:
                other.wait_for(queue)

    # The rest is for the runtime.

    def stream_for(self, device: Device) -> Stream:
        """What the default stream stands for during the capture."""
        if device is not self.device:
            raise CaptureError(f"the capture is on {self.device}, so it cannot use {device}")
        return self.stream

    def include(self, stream: Stream) -> None:
        if stream.graph is None:
            stream.graph, stream.direct = self, False
            self.streams.append(stream)

    def keep(self, objects: Iterable[object]) -> None:
        self._kept.update((id(each), each) for each in objects)

    def order_with(self, arrays: Iterable[View]) -> None:
        """A replay is ordered with the libraries that own these, as a launch on them is."""
        for array in arrays:
            if array.follows:
                self._libraries[type(array.memory.owner), array.follows()] = array.follows

    def _unordered_with(self, queue: Stream) -> set[Stream]:
        streams = {current() for current in self._libraries.values()} - {queue}
        return {each for each in streams if each.handle or not queue.blocking}

    def end(self) -> int:
        """Join the captured streams and end the capture. Gives the graph's handle."""
        try:
            for branch in self.streams[1:]:
                self.device.order_after(self.stream.handle, branch.handle)
        finally:
            handle = self.device.end_capture(self.stream.handle)
        weakref.finalize(self, self.device.destroy_graph, handle).atexit = False
        return handle


@contextmanager
def capture(stream: Any = None) -> Iterator[Graph]:
    """Record this thread's launches and device copies in a `Graph`, and run none of them.

    Work that names no stream is recorded, and so is work on `stream`, if one is given.
    """
    if local.graph is not None:
        raise CaptureError("this thread is capturing a graph already")
    origin = find_stream(stream)
    origin.refuse_capture("another capture")
    device = origin.device
    if not origin.handle:
        origin = new_stream(device, blocking=False)
    with suppress(CaptureError):
        device.wait(None)  # The graph cannot depend on work from before it.
    graph = Graph(origin)
    try:
        device.begin_capture(origin.handle)
        graph.include(origin)
        local.graph, local.stream = graph, None
        yield graph
        graph.handle = graph.end()
    except BaseException:
        with suppress(PtxjitError):
            if device.is_capturing(origin.handle):
                graph.end()
        raise
    finally:
        local.graph = None
        for each in graph.streams:
            each.graph, each.direct = None, True

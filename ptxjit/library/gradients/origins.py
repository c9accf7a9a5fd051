"""Refuses a gradient that may have a path through another library, which a tape cannot record.

Floats *arrive* when an entry first reads an array that others can write, or finds it changed. An
arrival is harmless unless, by then, another library could read floats that depend on a source.
After that it must be shown to be a constant: a tensor by its history, and anything else by
holding what it held when the tape began.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from ptxjit.errors import GradientError
from ptxjit.library.gradients import baselines
from ptxjit.library.gradients.entries import Entry, Line, span_of
from ptxjit.library.gradients.images import Image
from ptxjit.library.gradients.reachable import held_by
from ptxjit.library.gradients.sites import Site
from ptxjit.library.gradients.tensor_history import (
    Making,
    Read,
    TensorHistory,
    is_tensor,
    owns_its_memory,
)
from ptxjit.library.gradients.watching import Mirrors, Strays
from ptxjit.runtime.data import copies
from ptxjit.runtime.dispatch.dispatcher import Dispatcher
from ptxjit.runtime.queueing.streams import Stream

_WAYS_OUT = (
    "compute it with kernels or with the operators of device arrays; "
    "if it is a constant, use `ptxjit.stop_gradient` of it"
)


class _Arrival(NamedTuple):
    """A `site` of None stands for floats that the entry numbered `clock` took as constants."""

    what: str
    site: Site | None
    clock: int
    line: Line
    making: Making | None = None  # If it is known.
    has_changed: bool = False  # It is older than the tape, and holds something else now.


class Origins:
    def __init__(self, entries: Sequence[Entry], mirrors: Mirrors, strays: Strays) -> None:
        self._entries, self._mirrors, self._strays = entries, mirrors, strays
        self.baselines = baselines.Baselines()
        self._history = TensorHistory(entries.__len__)
        self._arrivals: list[_Arrival] = []
        self._makings: dict[Site, Making] = {}  # The latest that has arrived at each.
        self._followed: dict[Site, int] = {}  # Tensors that PyTorch alone has, and since when.
        self._zeros: set[Site] = set()  # They held nothing else when they arrived.
        self._captures: dict[object, list[Any]] = {}  # The host's floats that each kernel holds.
        self._old_tables: set[int] = set()  # The arrays among those that have baselines, by `id`.
        self.constants: list[Any] = []  # The host's floats for the next launch or fill.

    def open(self, frame: FrameType) -> None:
        self.baselines.add_reachable(frame)
        self._history.open(self.baselines.has_number)

    def close(self) -> None:
        self._history.close()
        self.baselines, self._captures = baselines.Baselines(), {}

    def note_arrays(self, entry: Entry, stream: Stream) -> None:
        """`entry` is about to run, and is yet to be mirrored."""
        clock, replaced = len(self._entries), entry.written if entry.overwrites else ()
        for at, site in entry.sites.items():
            if at in replaced or not (site.is_exposed and site.is_real):
                continue
            if (tensor := _tensor_of(site)) is not None and self._history.is_complete:
                making = self._history.making_of(tensor)
                if making is not None and self._makings.get(site) is not making:
                    self._makings[site] = making
                    what = f"a tensor of shape {site.shape}"
                    self._arrivals.append(_Arrival(what, site, clock, entry.line, making))
                if owns_its_memory(tensor):
                    self._followed.setdefault(site, len(self._entries))
                    continue
                self._followed.pop(site, None)
            if site not in self._mirrors:
                self._note_new(site, entry.line, stream)

    def _note_new(self, site: Site, line: Line, stream: Stream) -> None:
        watched = [each for each in site.overlapping if each in self._mirrors]
        if watched:
            self._mirrors.check(watched, line, stream)
        if any(each.covers(site) for each in watched):
            return
        is_unchanged = None
        if not stream.capturing:
            array = site.array()
            if baselines.is_zero(array):
                self._zeros.add(site)
            else:
                self._zeros.discard(site)
            is_unchanged = self.baselines.is_unchanged(array, [each.array() for each in watched])
        if not is_unchanged:
            what, clock = f"an array of shape {site.shape}", len(self._entries)
            self._arrivals.append(_Arrival(what, site, clock, line, None, is_unchanged is False))

    def note_constants(self, dispatcher: Dispatcher, form: object, args: Iterable[Any]) -> None:
        """A launch is about to take `args`, and what its kernel has read from its globals."""
        self.constants += self._captured(dispatcher, form)
        if not str(dispatcher.function.__module__).startswith("ptxjit."):
            self.note_numbers(args)

    def has_constants(self, dispatcher: Dispatcher, form: object, args: Iterable[Any]) -> bool:
        """Whether `note_constants` may have anything to note of launches like this one."""
        return bool(self._captured(dispatcher, form)) or any(
            isinstance(a, np.floating) for a in args
        )

    def _captured(self, dispatcher: Dispatcher, form: object) -> list[Any]:
        if form not in self._captures:
            readings = (each for each in dispatcher.readings if type(each.holder) is not np.finfo)
            self._captures[form] = list(_host_floats(each.value for each in readings))
        return self._captures[form]

    def note_numbers(self, values: Iterable[Any]) -> None:
        self.constants += (each for each in _host_floats(values) if isinstance(each, np.generic))

    def give_constants_to(self, entry: Entry) -> None:
        clock, line = len(self._entries), entry.line
        for value in self.constants:
            if isinstance(value, np.generic):
                if not self.baselines.has_number(value):
                    self._arrivals.append(_Arrival(f"the NumPy scalar {value}", None, clock, line))
                continue
            what = f"a captured array of shape {value.shape}"
            making = Making(clock, line, [Read(*baselines.span_of(value))])
            self._arrivals.append(_Arrival(what, None, clock, line, making))
            if id(value) not in self._old_tables:
                if self.baselines.is_unchanged(value, []):
                    self._old_tables.add(id(value))
                else:
                    self._arrivals.append(_Arrival(what, None, clock, line))
        self.constants = []

    def refuse(self, paths: Paths, first_needed: Callable[[list[Site]], Site | None]) -> None:
        """`first_needed` gives one on whose first contents the output really depends, if any."""
        exposure = _Exposure(paths.varied, self._history, self._strays, self._followed)
        if not exposure.since:
            return
        for making in self._history.escapes:
            if making.clock <= paths.last_step and exposure.affects(making):
                raise GradientError(
                    "this takes floats that depend on a source out of dense tensors, and the tape "
                    "cannot tell whether they come back in the work that follows",
                    span_of(making.line),
                    "to look at values, do it inside `with ptxjit.no_gradient():`",
                )
        written = {entry.sites[at] for entry in self._entries for at in entry.written}
        fresh = self._zeros & written if self._zeros.isdisjoint(paths.sources) else set()
        doubtful: dict[Site, _Arrival] = {}
        for arrival in self._arrivals:
            site, is_source = arrival.site, arrival.site in paths.sources
            if arrival.making is not None:
                is_suspect = exposure.affects(arrival.making)
            else:  # A new array cannot have been computed from itself.
                own = site if is_source and not arrival.has_changed else None
                is_suspect = site not in fresh and exposure.start(but=own) <= arrival.clock
            if not (is_suspect and self._is_useful(arrival, paths.useful)):
                continue
            # It may be an output, which a kernel fills.
            if site is None or site not in written or site.first_seen < arrival.clock or is_source:
                raise _refusal(arrival)
            doubtful[site] = arrival
        if doubtful and (site := first_needed(list(doubtful))) is not None:
            raise _refusal(doubtful[site])
        self._refuse_changes(paths, exposure.start())
        self._refuse_unwatched_output(paths.output, exposure, paths.stream)

    def _is_useful(self, arrival: _Arrival, useful: set[Site]) -> bool:
        if arrival.site is not None:
            return not useful.isdisjoint(arrival.site.overlapping)
        launched = self._entries[arrival.clock : arrival.clock + 1]  # It may have been refused.
        written = (entry.sites[at] for entry in launched for at in entry.written)
        return any(not useful.isdisjoint(site.kin) for site in written)

    def _refuse_changes(self, paths: Paths, start: float) -> None:
        def since(site: Site) -> float | None:
            seen = self._followed.get(site)
            if seen is not None and self._history.last_write(_tensor_of(site)) > seen:
                return None
            return None if paths.useful.isdisjoint(site.overlapping) else start

        if (change := self._mirrors.find_change(since, paths.stream)) is not None:
            site, line = change
            raise _refusal(_Arrival(f"an array of shape {site.shape}", site, 0, line, None, True))

    def _refuse_unwatched_output(self, output: Site, exposure: _Exposure, stream: Stream) -> None:
        """Another library may have computed the elements that no entry was given."""
        seen = [each for each in output.kin if each.first_seen < len(self._entries)]
        if not (output.is_exposed and output.is_real) or any(each.covers(output) for each in seen):
            return
        if seen and not any(each.is_exposed for each in seen):  # It was exported after the block.
            return
        tensor = _tensor_of(output)
        if tensor is not None and self._history.is_complete and owns_its_memory(tensor):
            making = self._history.making_of(tensor)
            if making is None or not exposure.affects(making):
                return
            if making not in map(self._makings.get, seen):
                raise _unwatched_output(making.line)
        stream.refuse_capture("the gradient of an output that was only used in parts")
        rest = Image(stream, is_shadow=False)
        rest[output].copy_to_device(output.array(), stream)
        for site in seen:
            copies.fill(rest[site], bytes(site.element.itemsize), stream)
        if not baselines.is_zero(rest[output]):
            raise _unwatched_output(None)


class Paths(NamedTuple):
    """What the backward sweep has found. `varied` has the time at which each site became so."""

    sources: Collection[Site]
    output: Site
    varied: Mapping[Site, int]
    useful: set[Site]
    last_step: int
    stream: Stream


class _Exposure:
    """`since` has the time from which another library could read each site that is varied."""

    def __init__(
        self,
        varied: Mapping[Site, int],
        history: TensorHistory,
        strays: Strays,
        followed: Collection[Site],
    ) -> None:
        self.since = {s: time for s, time in varied.items() if s.is_exposed and s.is_real}
        for site in varied.keys() - self.since.keys():
            if site.is_real and (time := strays.first_read(site)) is not None:
                self.since[site] = max(time, varied[site])
        self._earliest = sorted(self.since.items(), key=lambda pair: pair[1])
        self._affected: set[Making] = set()
        # Until then, PyTorch alone had these floats, and so none could be imported.
        shared = (time for site, time in self._earliest if not any(k in followed for k in site.kin))
        self._shared_from = next(shared, math.inf)
        for making in history.makings if self.since else ():
            if self.affects(making):
                self._affected.add(making)
                if making in history.exports:
                    self._shared_from = min(self._shared_from, making.clock)

    def start(self, but: Site | None = None) -> float:
        others = (time for site, time in self._earliest if but is None or site not in but.kin)
        return next(others, math.inf)

    def affects(self, making: Making) -> bool:
        if making.is_imported and self._shared_from <= making.clock:
            return True
        reads = [
            each for each in making.reads if each.storage is None or each.storage() is not None
        ]
        return not self._affected.isdisjoint(making.parents) or any(
            time <= making.clock and max(site.start, read.start) < min(site.end, read.end)
            for read in reads
            for site, time in self._earliest
        )


def _refusal(arrival: _Arrival) -> GradientError:
    if arrival.making is None:
        how = "was changed outside ptxjit" if arrival.has_changed else "may have been computed"
        return GradientError(
            f"this uses {arrival.what} that {how} after floats that depend on a source came "
            "within reach of NumPy or another library, whose work a tape cannot see",
            span_of(arrival.line),
            _WAYS_OUT,
        )
    if arrival.site is None:
        return GradientError(
            f"{arrival.what} depends on a source, but a kernel holds a NumPy array as a constant",
            span_of(arrival.line),
            "pass it as an argument",
        )
    used = span_of(arrival.line)
    return GradientError(
        f"PyTorch computes {arrival.what} here from floats that may depend on a source, and "
        f"line {used.line} uses it, but a tape cannot differentiate PyTorch's operations",
        span_of(arrival.making.line),
        f"{_WAYS_OUT}; to mix the two, use `ptxjit.torch_op` and PyTorch's autograd",
    )


def _unwatched_output(line: Line | None) -> GradientError:
    return GradientError(
        "NumPy or another library may have computed some of the output from a source, "
        "in elements that nothing on the tape was given",
        line and span_of(line),
        "make the output the part that kernels wrote, or keep it in a device array",
    )


def _host_floats(values: Iterable[Any]) -> list[Any]:
    """NumPy's floats and arrays of floats among `values`, and in what those hold."""
    found, seen, work = [], set[int](), deque(values)
    while work:
        if id(value := work.popleft()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray | np.generic):
            found += [value] if value.dtype.kind in "fc" and value.size else []
        else:
            work += held_by(value) or ()
    return found


def _tensor_of(site: Site) -> Any:
    """The tensor whose memory it is, if there is one."""
    holder = site.array()
    while (base := getattr(holder, "base", None)) is not None:
        holder = base
    if not is_tensor(holder):
        holder = getattr(getattr(holder, "memory", holder), "owner", None)
    return holder if is_tensor(holder) else None

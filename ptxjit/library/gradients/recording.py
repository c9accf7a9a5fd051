"""Turns what a thread queues into entries, and saves the contents that their backward needs.

All recorded work runs in the order in which it was queued, whatever its streams.

With checkpoints, the entries come in segments. One that can be run again saves only what is first
read in its segment, and the rest is recomputed from that when the backward pass gets there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from ptxjit.errors import GradientError, KernelError, PtxjitError
from ptxjit.library import operands
from ptxjit.library.gradients import entries
from ptxjit.library.gradients.calls import Call
from ptxjit.library.gradients.elements import holds_floats, is_float
from ptxjit.library.gradients.entries import Arrays, Entry, Line, span_of, users_line
from ptxjit.library.gradients.images import Keeper
from ptxjit.library.gradients.legacies import Heir
from ptxjit.library.gradients.origins import Origins
from ptxjit.library.gradients.repeats import Repeat
from ptxjit.library.gradients.scalars import TapeScalar
from ptxjit.library.gradients.sites import Site, Sites
from ptxjit.library.gradients.watching import Mirrors, Strays, note_strays, settle, this_thread
from ptxjit.library.ndarray.queueing import queue_for
from ptxjit.runtime.data import copies
from ptxjit.runtime.data.arrays import DeviceArray, adopt, device_array
from ptxjit.runtime.data.importing import host_array
from ptxjit.runtime.devices.interface import local
from ptxjit.runtime.devices.observers import Observer, observers
from ptxjit.runtime.launcher import Launcher
from ptxjit.runtime.memory.layouts import as_axes
from ptxjit.runtime.memory.pools import Allocation
from ptxjit.runtime.passing.transfers import HostArray
from ptxjit.runtime.queueing import mailbox
from ptxjit.runtime.queueing.ordering import Ordering, stream_on
from ptxjit.runtime.queueing.streams import Stream, as_stream
from ptxjit.types import Number, from_dtype, int64

Run = Callable[[], Any]
T = TypeVar("T")

_follows = attrgetter("follows")


def _nothing() -> None:
    pass


class Recording(Observer):
    def __init__(self, segment_length: int | None) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        self.heir = heir = Heir()
        self.sites = Sites(heir.own.sites, lambda: heir.claim().sites)
        self.keeper, self.mirrors = Keeper(heir.blank), Mirrors(self.entries.__len__)
        self.elsewhere = self.strays = Strays(self.entries.__len__)
        self.origins = Origins(self.entries, self.mirrors, self.strays)
        self.segment_starts = [0]
        self.sweep: Any = None  # For `find_steps`.
        self.stream: Stream | None = None  # That of the latest entry.
        self.flaw: GradientError | None = None  # Why it can give no gradient at all.
        self.has_checkpoints = segment_length is not None
        self._segment_length, self._launches = segment_length, 0
        self._recomputed: set[Site] = set()  # What a repeat of this segment would have by now.
        self._graph, self._failures = local.graph, mailbox.failures_taken()
        self._must_wait = False
        self._operands: Sequence[Any] = ()  # The user's, for the next entry.
        self._repeats: dict[tuple[Any, ...], Repeat] = heir.own.repeats

    def site_of(self, array: Any) -> Site:
        return self.sites.of(array, len(self.entries))

    def spoil(self, reason: str, hint: str | None = None) -> None:
        self.flaw = self.flaw or GradientError(reason, span_of(users_line()), hint)

    def finish(self) -> None:
        self.heir.finish()
        if (stream := self.stream) is None:
            return
        self.mirrors.finish(users_line(), stream)
        # A backward kernel checks no index, so it must not follow a launch whose check failed.
        if (self._must_wait or stream.device.target.name == "cpu") and not stream.capturing:
            stream.synchronize()
        if mailbox.failures_taken() != self._failures:
            self.spoil("a kernel failed while the tape recorded")

    # The events

    def see(self, event: str, operation: Callable[..., T], *arguments: Any) -> T:
        """A plain launch on our own arrays goes to a `Repeat`, if nothing else needs attention."""
        is_watched = self.sites.held or len(observers) > 1 or this_thread.stops_gradients
        if event == "launch" and not (is_watched or self.has_checkpoints):
            launcher, args, kwargs = arguments
            if not kwargs and local.graph is self._graph and self._repeat(launcher, args):
                return None  # type: ignore[return-value]
        return super().see(event, operation, *arguments)

    def _repeat(self, launcher: Launcher, args: Sequence[Any]) -> bool:
        kernel, line = launcher._kernel, users_line(3)
        key: list[Any] = [kernel, launcher._configuration, local.device]
        for each in args:
            if (cls := type(each)) is DeviceArray:
                key.append(ref(each))
            else:
                key.append(cls if cls is not int or each <= int64.max else None)
        repeat = self._repeats.get(tuple(key))
        if repeat is None or repeat.notes is not kernel.dispatcher.notes:
            if (repeat := self._new_repeat(tuple(key), launcher, args, line)) is None:
                return False
            self._must_wait |= bool(repeat.form.options.boundscheck)
            self._repeats[tuple(key)] = repeat
        try:
            if repeat.stream is not self.stream:
                self._follow(repeat.stream)
            if (entry := repeat.launch(launcher, args, line, self.keeper)) is None:
                return False
            if repeat.has_constants:
                self.origins.note_constants(kernel.dispatcher, repeat.form, args)
            if self.origins.constants:
                self.origins.give_constants_to(entry)
            self._operands = ()
            self.entries.append(entry)
        except BaseException as error:
            self._note_error(error)
            raise
        return True

    def _new_repeat(
        self, key: tuple[Any, ...], launcher: Launcher, args: Sequence[Any], line: Line
    ) -> Repeat | None:
        dispatcher, clock, site_of = launcher._kernel.dispatcher, len(self.entries), self.sites.of
        old: Repeat | None = self.heir.claim().repeats.get(key)
        if old is not None and old.notes is dispatcher.notes:
            if all(site_of(args[at], clock) is site for at, site in old.model.sites.items()):
                return old
        notes, call = dispatcher.notes, Call.if_familiar(launcher, args)
        if call is None or (form := call.form).captured or form.has_address:
            return None
        model = entries.Launch(call, {at: site_of(args[at], clock) for at in form.arrays}, line)
        if model.after or self.sites.held:
            return None
        return Repeat(model, call, notes, self.origins.has_constants(dispatcher, form, args))

    def on_launch(self, run: Run, launcher: Launcher, args: Any, kwargs: dict[str, Any]) -> Any:
        if local.graph is not self._graph:  # It is only captured.
            return run()
        call = Call.of(launcher, args, kwargs)
        if not this_thread.stops_gradients:
            self.origins.note_constants(launcher._kernel.dispatcher, call.form, call.constants)
        return self._any_launch(call, run)

    on_spawn = on_launch

    def _any_launch(self, call: Call, run: Run) -> Any:
        self._launches += 1
        arrays, stream = call.arrays, as_stream(call.named or 0)
        self._must_wait |= bool(call.form.options.boundscheck)
        if call.form.has_address:
            self.spoil(f"`{call.form.name}` takes an address, so a tape cannot tell what it uses")
        if call.transfers is not None or any(map(_follows, arrays.values())):
            on_device = [each for each in arrays.values() if isinstance(each, DeviceArray)]
            with Ordering(on_device, stream, call.named is not None) as stream:
                launch = self._launch if call.transfers is None else self._launch_from_host
                return launch(call, arrays, stream, run)
        return self._launch(call, arrays, stream, run)

    def _launch(self, call: Call, arrays: dict[int, Any], stream: Stream, run: Run) -> Any:
        if this_thread.stops_gradients:
            return self._constant([arrays[at] for at in call.form.written], stream, run)
        entry = entries.Launch(call, {at: self.site_of(each) for at, each in arrays.items()})
        return self._record(entry, arrays, stream, run)

    def _launch_from_host(self, call: Call, given: dict[int, Any], stream: Stream, run: Run) -> Any:
        """As copies to the device, a launch on those, and copies back."""
        assert call.transfers is not None
        stream.refuse_capture("a launch with NumPy arguments")
        hosts = {at: each for at, each in given.items() if isinstance(each, HostArray)}
        if this_thread.stops_gradients:
            written = [hosts[at].array if at in hosts else given[at] for at in call.form.written]
            return self._constant(written, stream, run)
        memory = call.transfers.upload(stream)
        held = {at: each.on_device(memory) for at, each in hosts.items()}
        for at in hosts.keys() & call.form.real:
            self._copy(entries.Copy, held[at], hosts[at].array, stream, _nothing, watches=True)
        results = [(held[at], hosts[at].array) for at in hosts.keys() & call.form.written]

        def launch() -> Any:
            result = run()
            for copy, host in results:
                copies.upload(copy, host, stream, idle=False)
            return result

        whole: dict[int, Any] = {
            at: operands.restrided(held[at], h.shape, h.strides) for at, h in hosts.items()
        }
        result = self._launch(call, {**given, **whole}, stream, launch)
        self.mirrors.forget(n for _, host in results for n in self.site_of(host).overlapping)
        for copy, host in results:
            self._copy(entries.Copy, host, copy, stream, _nothing, watches=True)
        return result

    def on_module_launch(self, run: Run, launcher: Any, *args: Any) -> Any:
        if local.graph is not self._graph:
            return run()
        arrays = launcher.arrays(args)
        written = frozenset(at for at, (_, is_written) in enumerate(arrays) if is_written)
        found = {at: _existing(value) for at, (value, _) in enumerate(arrays)}
        with operands.ordered(found.values(), launcher.stream) as stream:
            if this_thread.stops_gradients:
                return self._constant([found[at] for at in written], stream, run)
            sites = {at: self.site_of(each) for at, each in found.items()}
            entry = entries.Opaque(sites, written, "code from another compiler has no derivative")
            return self._record(entry, found, stream, run)

    def on_operands(self, run: Run, values: Any) -> None:
        if not this_thread.stops_gradients:
            self.origins.note_numbers(values)
            self._operands = values

    def on_graph(self, run: Run, *arguments: Any) -> None:
        raise GradientError(
            "a tape cannot record the launch of a graph",
            span_of(users_line()),
            "launch its kernels instead; a whole tape and its `gradient` can be captured",
        )

    def on_copy(self, run: Run, destination: DeviceArray, source: Any, stream: Stream) -> Any:
        return self._copy(entries.Copy, destination, source, stream, run, watches=True)

    def on_upload(
        self, run: Run, destination: DeviceArray, host: NDArray[Any], stream: Stream, idle: bool
    ) -> Any:
        return self._copy(entries.Upload, destination, host, stream, run, watches=False)

    def on_fill(self, run: Run, destination: DeviceArray, pattern: bytes, stream: Stream) -> Any:
        if is_float(destination.element) and (host := _lone_float(self._operands)) is not None:
            source = np.broadcast_to(host, destination.shape)
            return self._copy(entries.Copy, destination, source, stream, run, watches=False)
        entry = entries.Fill(self.site_of(destination), pattern)
        return self._record(entry, {0: destination}, stream, run)

    def on_download(
        self, run: Run, source: DeviceArray, host: NDArray[Any], stream: Stream, *rest: Any
    ) -> Any:
        self._escape(source, stream)
        result = run()
        if holds_floats(source.element):  # It may be the output.
            self.mirrors.forget(self.site_of(host).overlapping)
            self._copy(entries.Download, host, source, stream, _nothing, watches=False)
        return result

    on_start_download = on_download

    def on_export(self, run: Run, array: DeviceArray, given: Stream | None) -> Any:
        stream = given or stream_on(array.device, 0)
        self._escape(array, stream)
        shared = [site for site in self.site_of(array).region.sites if not site.is_exposed]
        self._follow(stream)
        for site in shared:
            self.sites.expose(site, stream.device)
        self.mirrors.refresh([site for site in shared if site.is_real], stream)
        return run()

    def on_element(self, run: Run, view: DeviceArray, given: Any) -> Any:
        value = run()
        if this_thread.stops_gradients or not holds_floats(view.element):
            return value
        with view._ordering(given) as stream:
            if not is_float(view.element):
                self._escape(view, stream)
                return value
            kept = view.blank()
            self.on_copy(lambda: copies.copy(kept, view, stream), kept, view, stream)
        return TapeScalar(kept, value)

    def on_total(self, run: Run, name: str, operand: DeviceArray, axis: Any, *rest: Any) -> Any:
        def make(result: DeviceArray) -> tuple[Entry, Arrays]:
            folded = range(operand.ndim) if axis is None else as_axes(axis, operand.ndim)
            result = result.reshape(
                [1 if at in folded else n for at, n in enumerate(operand.shape)]
            )
            entry = entries.Total(name, self.site_of(result), self.site_of(operand))
            return entry, {0: result, 1: operand}

        return self._fold(run(), [operand], make)

    def on_product(self, run: Run, left: DeviceArray, right: DeviceArray) -> Any:
        def make(result: DeviceArray) -> tuple[Entry, Arrays]:
            arrays = {0: result, 1: left, 2: right}
            return entries.Product(*map(self.site_of, arrays.values())), arrays

        return self._fold(run(), [left, right], make)

    def _fold(
        self, found: Any, inputs: list[DeviceArray], make: Callable[[Any], tuple[Entry, Arrays]]
    ) -> Any:
        """Record a total that has been `found`, and give what the user is to get."""
        element = from_dtype(found.dtype)
        has_floats = holds_floats(element) and any(holds_floats(each.element) for each in inputs)
        if this_thread.stops_gradients or not has_floats or local.graph is not self._graph:
            return found
        with queue_for(*inputs) as stream:
            if isinstance(element, Number) and element.is_complex:
                for each in inputs:
                    self._escape(each, stream)
                return found
            if not isinstance(result := found, DeviceArray):
                result = device_array((), element, stream=stream)
                result.fill(found, stream)
                found = TapeScalar(result, found)
            assert isinstance(result.memory, Allocation)
            result.memory.made_under = self.serial
            self._record(*make(result), stream, _nothing)
        return found

    # What they share

    def _copy(
        self, kind: Any, destination: Any, source: Any, stream: Stream, run: Run, watches: bool
    ) -> Any:
        is_from_host = isinstance(source, np.ndarray)
        if this_thread.stops_gradients or (is_from_host and not holds_floats(destination.element)):
            return self._constant([destination], stream, run)
        entry = kind(self.site_of(destination), self.site_of(source))
        return self._record(entry, {0: destination, 1: source}, stream, run, watches)

    def _constant(self, written: list[Any], stream: Stream, run: Run) -> Any:
        arrays = dict(enumerate(written))
        entry = entries.Constant({at: self.site_of(each) for at, each in arrays.items()})
        return self._record(entry, arrays, stream, run)

    def _escape(self, array: DeviceArray, stream: Stream) -> None:
        if holds_floats(array.element) and not this_thread.stops_gradients:
            self._record(entries.Escape({0: self.site_of(array)}), {0: array}, stream, _nothing)

    def _record(
        self,
        entry: Entry,
        arrays: Mapping[int, Any],
        stream: Stream,
        run: Run,
        watches: bool = True,
    ) -> Any:
        """Do `run`, which `entry` describes. With `watches`, mirror what others can write."""
        self._operands = ()
        if local.graph is not self._graph:
            return run()
        if stream is not self.stream:
            self._follow(stream)
        sites, keeper = entry.sites, self.keeper
        written = [sites[at] for at in entry.written]
        if len(observers) > 1:
            note_strays([arrays[at] for at in entry.written], bool(entry.read), but=self.strays)
        entry.is_initial = entry.overwrites and all(map(self._is_new, written))
        if self.origins.constants and isinstance(entry, entries.Launch | entries.Fill):
            self.origins.give_constants_to(entry)
        if exposed := _exposed(sites.values(), written) if self.sites.held else []:
            self.mirrors.check(exposed, entry.line, stream)
            self.origins.note_arrays(entry, stream)
        before, after = entry.before, entry.after
        if self._segment_length:
            before, after = self._for_checkpoints(entry)
        self._keep(entry, before, arrays, stream)
        for site in written:
            keeper.note_write(site)
        try:
            result = run()
            self.entries.append(entry)
            if after:
                self._keep(entry, after - before, arrays, stream)
            if self._segment_length:
                self._note_recomputed(entry, written)
            if exposed:
                self._mirror(exposed, written, watches, stream)
        except BaseException as error:
            self._note_error(error)
            raise
        return result

    def _note_error(self, error: BaseException) -> None:
        # A refusal comes before anything is queued, but after these the arrays may hold anything.
        if not isinstance(error, PtxjitError) or isinstance(error, KernelError):
            self.spoil(f"this raised {type(error).__name__} while the tape recorded")

    def _keep(self, entry: Entry, indices: Iterable[int], arrays: Arrays, stream: Stream) -> None:
        for at in indices:
            site = entry.sites[at]
            entry.saved[at] = self.keeper.keep(site, arrays[at], stream)
            if site.is_exposed:
                settle(arrays[at], stream)

    def _mirror(
        self, sites: list[Site], written: list[Site], watches: bool, stream: Stream
    ) -> None:
        stale = {other for site in written for other in site.overlapping}
        wanted = (s for s in sites if (s in stale if s in self.mirrors else watches))
        self.mirrors.refresh(set(wanted), stream)

    def _is_new(self, site: Site) -> bool:
        """Whether its array was made under this tape, and no entry has used it."""
        clock = len(self.entries)
        is_ours = site.made_under == self.serial
        return is_ours and all(each.first_seen == clock for each in site.overlapping)

    def _follow(self, stream: Stream) -> None:
        if self.stream is not None and stream.device is not self.stream.device:
            self.spoil("a tape records the work of one device, and this is on another")
        elif self.stream is not None:
            stream.wait_for(self.stream)
        self.stream = stream

    def _for_checkpoints(self, entry: Entry) -> tuple[frozenset[int], frozenset[int]]:
        """What `entry` is to save from before it and after it. It may start a segment."""
        assert self._segment_length is not None
        if self._launches > self._segment_length:
            self._launches, self._recomputed = 1, set()
            self.segment_starts.append(len(self.entries))
        sites = entry.sites
        # What is needed from after a launch was written by whichever thread came last.
        if (
            not entry.is_repeatable
            or entry.after
            or any(each.is_exposed for each in sites.values())
        ):
            return entry.before, entry.after
        entry.is_repeated = True
        used = entry.read | entry.before
        lacking = (at for at in used if sites[at] not in self._recomputed)
        return frozenset(at for at in lacking if not self._is_new(sites[at])), entries.NONE

    def _note_recomputed(self, entry: Entry, written: list[Site]) -> None:
        if not entry.is_repeated:
            self._recomputed.difference_update(*(site.overlapping for site in written))
            return
        clock = len(self.entries) - 1
        self._recomputed.update(entry.sites[at] for at in entry.saved)
        for site in written:
            is_new = all(each.first_seen == clock for each in site.overlapping)
            if entry.overwrites or (is_new and site.made_under == self.serial):
                self._recomputed.add(site)


def _existing(value: Any) -> Any:
    return host_array(value) if (found := adopt(value)) is None else found


def _lone_float(operands: Sequence[Any]) -> NDArray[Any] | None:
    """The only operand, if it is a host's array of floats with no axes. It may be a source."""
    if len(operands) != 1 or isinstance(value := operands[0], int | float | np.generic):
        return None
    host = host_array(value)
    is_lone = host is not None and not host.shape and is_float(from_dtype(host.dtype))
    return host if is_lone else None


def _exposed(sites: Iterable[Site], written: list[Site]) -> list[Site]:
    """The floats that others can write, among `sites` and all that overlap the `written`."""
    near = (each for site in sites for each in (site.overlapping if site in written else [site]))
    return [each for each in near if each.is_exposed and each.is_real]

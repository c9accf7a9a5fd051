"""`Tape` and `no_gradient`."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ptxjit.errors import ArgumentError, GradientError, InvalidValueError
from ptxjit.library import operands
from ptxjit.library.gradients import sweep
from ptxjit.library.gradients.adding import add_into
from ptxjit.library.gradients.baselines import is_zero
from ptxjit.library.gradients.elements import holds_floats, is_float, shadow_element
from ptxjit.library.gradients.entries import Entry, span_of
from ptxjit.library.gradients.images import Image
from ptxjit.library.gradients.recording import Recording
from ptxjit.library.gradients.sites import Site
from ptxjit.library.gradients.sweep import Steps
from ptxjit.library.gradients.watching import this_thread
from ptxjit.runtime.data import copies, wrapping
from ptxjit.runtime.data.arrays import DeviceArray, to_device
from ptxjit.runtime.devices.interface import local
from ptxjit.runtime.devices.observers import unobserved
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.queueing.ordering import stream_on
from ptxjit.runtime.queueing.streams import Stream, default_stream
from ptxjit.types import from_dtype


class Tape:
    """Records this thread's launches, copies and array operations, inside a `with` block.

    `gradient` then differentiates them. With `checkpoint_every`, the tape saves the arrays' state
    only once in that many launches, and `gradient` runs the launches again to get the rest.
    """

    def __init__(self, checkpoint_every: int | None = None) -> None:
        if checkpoint_every is not None:
            if not isinstance(checkpoint_every, int | np.integer):
                raise ArgumentError(f"`checkpoint_every` is an integer, not {checkpoint_every!r}")
            if checkpoint_every < 1:
                raise InvalidValueError(f"`checkpoint_every` cannot be {checkpoint_every}")
        self._checkpoint_every = checkpoint_every
        self._recording: Recording | None = None
        self._is_open = self._stopped_gradients = False
        self._lock = threading.Lock()  # `gradient` adds the sites of its sources.
        self._steps: list[tuple[Entry, Any]] = []  # Each with its plan.

    def __enter__(self) -> Tape:
        if self._recording is not None:
            raise GradientError("a tape records only once; make a new one")
        if open_recording():
            raise GradientError("this thread has a tape open already, and tapes do not nest")
        self._recording = recording = Recording(self._checkpoint_every)
        with unobserved():
            recording.origins.open(sys._getframe(1))
        self._stopped_gradients, this_thread.stops_gradients = this_thread.stops_gradients, False
        self._is_open = True
        recording.open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        recording = self._recording
        assert recording is not None
        recording.close()
        recording.origins.close()
        self._is_open, this_thread.stops_gradients = False, self._stopped_gradients
        if kind is not None:
            return recording.spoil(f"the tape's block ended with {kind.__name__}")
        try:
            with unobserved():
                recording.finish()
        except BaseException as error:
            recording.spoil(f"closing the tape raised {type(error).__name__}")
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("a tape belongs to its process, and cannot be pickled or copied")

    @property
    def saved_bytes(self) -> int:
        """The device memory in which the tape has saved the contents of arrays."""
        return 0 if self._recording is None else self._recording.keeper.copied_bytes

    @property
    def backward_kernels(self) -> list[Kernel]:
        """Those that the latest `gradient` launched, in order, each once. Inspect them as usual."""
        return list({k: None for entry, plan in self._steps for k in entry.kernels(plan)})

    def gradient(self, output: Any, sources: Any, seed: Any = None) -> Any:
        """The gradient of the sum of `output`, or of `output * seed`, for each of `sources`.

        It is with respect to what a source held when the tape began, and of what `output` held
        when it ended. Each is a new device array like its source, and they come in a list, unless
        `sources` is a single array. No other array changes, and this can be called again.
        """
        recording = self._finished()
        is_single = not isinstance(sources, list | tuple)
        with self._lock, unobserved():
            stream = default_stream()
            if recording.stream is not None:
                stream = stream_on(recording.stream.device, 0)
                stream.wait_for(recording.stream)
                recording.heir.note_use(stream)
            arrays = [_existing("a source", each) for each in ([sources] if is_single else sources)]
            wanted = [_source(recording, each, at) for at, each in enumerate(arrays)]
            end = _output(recording, _existing("the output", output), wanted)
            recording.strays.refuse(recording.sites)
            probe = functools.partial(_first_needed, recording, end, seed, stream)
            steps = sweep.find_steps(recording, wanted, end, stream, probe)
            self._steps, results = _run(recording, steps, wanted, end, seed, stream)
        return results[0] if is_single else results

    def _finished(self) -> Recording:
        if self._recording is None or self._is_open:
            raise GradientError("call `gradient` after the tape's `with` block has ended")
        if open_recording() and not this_thread.stops_gradients:
            raise GradientError(
                "a tape cannot record `gradient`, which has no derivative of its own",
                hint="if the result is a constant, call it inside `with ptxjit.no_gradient():`",
            )
        if (flaw := self._recording.flaw) is not None:
            raise GradientError(flaw.message, flaw.at, flaw.hint)
        return self._recording


def open_recording() -> Recording | None:
    observer = local.observer
    while observer is not None and not isinstance(observer, Recording):
        observer = observer.outer
    return observer


@contextmanager
def no_gradient() -> Iterator[None]:
    """Inside this block, every array that is written becomes a constant to the tape, as a whole.

    Values may also be read on the host there, and totals are NumPy scalars.
    """
    before, this_thread.stops_gradients = this_thread.stops_gradients, True
    try:
        yield
    finally:
        this_thread.stops_gradients = before


def _existing(what: str, value: Any) -> Any:
    array: Any = wrapping.adopt(value)
    if array is None and not isinstance(value, np.generic):
        array = wrapping.host_array(value)
    if array is None:
        raise ArgumentError(
            f"{what} must be an array, or a total that was taken under the tape, but this is "
            f"a {type(value).__name__}; keep a number in an array of one element"
        )
    return array


def _source(recording: Recording, array: Any, at: int) -> Site:
    if not holds_floats(element := from_dtype(array.dtype)) or array.dtype.kind == "c":
        raise ArgumentError(f"source {at} holds {element}, but only real floats have gradients")
    site = recording.site_of(array)
    if site.overlaps_itself:
        raise InvalidValueError(
            f"the elements of source {at} share memory; give the array that it is a view of"
        )
    if site.made_under == recording.serial and site.is_real:
        first = min(each.first_seen for each in site.kin)
        entry = recording.entries[first] if first < len(recording.entries) else None
        if entry is None or not (
            entry.is_initial and any(entry.sites[each].covers(site) for each in entry.written)
        ):
            raise GradientError(
                f"source {at} was computed under the tape, so it held nothing when that began",
                None if entry is None else span_of(entry.line),
                "make it before the tape",
            )
    return site


def _output(recording: Recording, array: Any, sources: list[Site]) -> Site:
    if not is_float(element := from_dtype(array.dtype)):
        raise ArgumentError(f"the output holds {element}, but only real floats have gradients")
    site, count = recording.site_of(array), len(recording.entries)
    is_known = any(each.first_seen < count or each in sources for each in site.overlapping)
    if site.is_real and not is_known:
        raise GradientError(
            "nothing that the tape recorded has used the output",
            hint="compute it inside the `with` block, with kernels or operators of device arrays",
        )
    return site


def _run(
    recording: Recording,
    steps: Steps,
    sources: list[Site],
    output: Site,
    seed: Any,
    stream: Stream,
) -> tuple[list[tuple[Entry, Any]], list[DeviceArray]]:
    """The entries with their plans, and the gradient of each source."""
    shadows, kept = Image(stream, is_shadow=True), {site.region for site in sources}
    with operands.ordered([seed], stream):
        is_only_read = output.region not in kept and not sweep.changes(steps, output.region)
        _plant(seed, output, shadows, is_only_read, stream)
        done = sweep.run_backward(recording, steps, shadows, kept, stream)
    return done, [_result(site, shadows, sources, stream) for site in sources]


def _first_needed(
    recording: Recording, output: Site, seed: Any, stream: Stream, sites: list[Site]
) -> Site | None:
    """One whose first contents have a gradient, as they do not if kernels overwrite them all."""
    steps = sweep.find_steps(recording, sites, output, stream, None)
    gradients = _run(recording, steps, sites, output, seed, stream)[1]
    pairs = zip(sites, gradients, strict=True)
    return next((site for site, each in pairs if not is_zero(each)), None)


def _plant(seed: Any, output: Site, shadows: Image, is_only_read: bool, stream: Stream) -> None:
    """Start the output's shadow. If that `is_only_read`, a seed of its layout can be the shadow."""
    element = shadow_element(output.element)
    given = operands.as_array("seed", 1 if seed is None else seed)
    if given.dtype.kind not in "biuf" and not is_float(from_dtype(given.dtype)):
        raise ArgumentError(f"`seed` holds {given.dtype}, and not real numbers")
    if given.shape and given.shape != output.shape:
        raise InvalidValueError(f"`seed` has shape {given.shape}, but the output {output.shape}")
    if isinstance(given, np.ndarray):
        if not given.shape and not output.overlaps_itself:
            shadows.add_unzeroed(output)
            return shadows[output].fill(given, stream)
        given = to_device(given.astype(element.dtype), stream)
    values = given.astype(element.dtype, copy=False)
    is_alike = (values.shape, values.strides) == (output.shape, output.strides)
    if is_only_read and is_alike and element is output.element:
        if shadows.borrow(output, values):
            return
    if is_alike and shadows.add_unzeroed(output):
        copies.copy(shadows[output], values, stream)
    else:
        add_into(shadows[output], values, stream)


def _result(source: Site, shadows: Image, sources: list[Site], stream: Stream) -> DeviceArray:
    shadow, region = shadows[source], source.region
    if not source.fills_region or sum(each.region is region for each in sources) > 1:
        shadow = copies.snapshot(shadow, stream)
    return shadow.astype(source.element.dtype, copy=False)

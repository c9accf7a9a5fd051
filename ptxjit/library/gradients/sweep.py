"""The backward pass over a recording: which entries matter, and running them in reverse.

A site is *varied* once its floats, or the bits in its integers, may depend on a source. It is
*useful* while the output may depend on it. An array that is both is active, and gets a shadow.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

from ptxjit.errors import GradientError
from ptxjit.library.gradients.backward import Indices, linked, reached
from ptxjit.library.gradients.clearing import Clearing
from ptxjit.library.gradients.elements import holds_floats
from ptxjit.library.gradients.entries import NONE, Download, Entry, Escape, Step
from ptxjit.library.gradients.images import Image, Keeper, laid_out
from ptxjit.library.gradients.origins import Paths
from ptxjit.library.gradients.recording import Recording
from ptxjit.library.gradients.sites import Region, Site
from ptxjit.runtime.data import copies
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.queueing.streams import Stream


class Steps(NamedTuple):
    """The entries to run backward, the last first: their numbers, and the step for each."""

    numbers: list[int]
    steps: list[Step]


def find_steps(
    recording: Recording,
    sources: Sequence[Site],
    output: Site,
    stream: Stream,
    first_needed: Callable[[list[Site]], Site | None] | None,
) -> Steps:
    """Raises if a gradient would be wrong.

    `first_needed` is for `Origins.refuse`. Without it, other libraries' work is not considered.
    """
    steps, useful, variation = _walk_or_recall(recording, sources, output)

    def varied_since(site: Site) -> int | None:
        times = (variation.ever[each] for each in site.kin if each in variation.ever)
        return None if useful.isdisjoint(site.kin) else min(times, default=None)

    if first_needed is not None:
        recording.mirrors.refuse_changes(varied_since, stream)
        _refuse_lost_paths(sources, useful, variation)
        pairs = zip(*steps, strict=True)
        last = next((number for number, step in pairs if not isinstance(step.entry, Download)), -1)
        paths = Paths(sources, output, variation.ever, useful, last, stream)
        recording.origins.refuse(paths, first_needed)
    return steps


_Walk = tuple[Steps, set[Site], "_Variation"]


def _walk_or_recall(recording: Recording, sources: Sequence[Site], output: Site) -> _Walk:
    """With no overlap and no other library, the entries or their models decide the walk."""
    if recording.sites.held or not recording.sites.are_apart:
        return _walk_back(recording.entries, sources, output)
    models = [entry.model for entry in recording.entries]
    # No later tape will have an entry that has no model.
    holder = recording if None in models else recording.heir.own
    question = models, list(sources), output
    if (known := holder.sweep) is None or known[0] != question:
        known = holder.sweep = question, _walk_back(recording.entries, sources, output)
    return cast(_Walk, known[1])


def _walk_back(entries: Sequence[Entry], sources: Sequence[Site], output: Site) -> _Walk:
    """The steps, the sites that are useful at the start, and what is varied."""
    variation = _Variation(entries, sources)
    if not output.aliens.isdisjoint(variation.ever):
        raise GradientError("the output is a view, as another type, of floats that have gradients")
    useful, numbers, steps = {output}, list[int](), list[Step]()
    is_followed = False  # By an entry on which the output depends.
    # For launches that repeat, while nothing more becomes useful.
    known: dict[tuple[Entry | None, Indices], Step] = {}
    for number, entry, found, reach in reversed(variation.of_entries):
        if (same := known.get((entry.model, found))) and number not in variation.reads_bits:
            numbers.append(number)
            steps.append(same)
            continue
        if isinstance(entry, Escape) and found and is_followed:
            raise entry.refusal(
                "this takes floats that depend on a source out of ptxjit, and the tape cannot "
                "tell whether they come back in the work that follows",
                "compute with device arrays; to look at values, use `ptxjit.stop_gradient(x)`",
            )
        if number in variation.writes_bits:
            _refuse_bits(entry, useful)
        sites = entry.sites
        wanted = frozenset(at for at in entry.written if not useful.isdisjoint(sites[at].kin))
        if not wanted:
            continue
        is_followed |= not isinstance(entry, Download)
        needed = reached(wanted, entry.flows, True)
        if not needed.isdisjoint(variation.reads_bits.get(number, ())):
            raise entry.refusal("this reads, as another type, floats that depend on a source")
        count = len(useful)
        useful.update(map(sites.__getitem__, needed))
        if len(useful) > count:
            known.clear()
        if not reach.isdisjoint(wanted):
            numbers.append(number)
            steps.append(Step(entry.model or entry, *_planned(entry, reach & needed, found)))
            if entry.model and len(useful) == count:
                known[entry.model, found] = steps[-1]
    variation.of_entries.clear()  # The result may outlive them.
    return Steps(numbers, steps), useful, variation


def _planned(entry: Entry, active: Indices, found: Indices) -> tuple[Indices, Any]:
    """The arrays that get shadows, and the plan. Those in `found` were varied beforehand."""
    if not all(holds_floats(entry.sites[at].element) for at in active):
        raise entry.refusal("this passes the bits of floats through an array of integers")
    active = linked(active, entry.overlapping)
    for one, other in entry.overlapping:
        site, partner = entry.sites[one], entry.sites[other]
        if one in active and not (partner in site.kin and site.element == partner.element):
            raise entry.refusal("this is given overlapping arrays of different types")
    return active, entry.plan(active, (active & entry.written) - linked(found, entry.overlapping))


class _Variation:
    """For each numbered entry: the arrays that it finds varied, and those and all it varies."""

    def __init__(self, entries: Sequence[Entry], sources: Sequence[Site]) -> None:
        self.of_entries: list[tuple[int, Entry, Indices, Indices]] = []
        self.ever = dict.fromkeys(sources, 0)  # With the number of entries by then.
        # The entries that may read varied floats as other floats, or write them as another type.
        self.reads_bits: dict[int, Indices] = {}
        self.writes_bits: set[int] = set()
        self.last_exposed: Entry | None = None  # It left varied floats where others can read.
        varied, have_leaked = set(sources), False
        settled: dict[Entry, tuple[Indices, Indices]] = {}  # Launches that would change nothing.
        for number, entry in enumerate(entries):
            if entry.model in settled:
                self.of_entries.append((number, entry, *settled[entry.model]))
                continue
            sites, count = entry.sites, len(varied)
            found = frozenset(at for at, site in sites.items() if not varied.isdisjoint(site.kin))
            reach = reached(found, entry.flows) if found else NONE
            self.of_entries.append((number, entry, found, reach))
            if mixed := [at for at, site in sites.items() if site.aliens]:
                over_varied = frozenset(at for at in mixed if varied & sites[at].aliens)
                self.reads_bits[number] = over_varied & entry.read
                have_leaked |= bool(self.reads_bits[number])
                if have_leaked or over_varied or found & entry.read:
                    self.writes_bits.add(number)
            for at in entry.written:
                site = sites[at]
                if entry.overwrites and not entry.is_initial:
                    varied -= {each for each in site.kin if site.covers(each)}
                if at in reach and not (entry.overwrites and found.isdisjoint(entry.read)):
                    varied.add(site)
                    self.ever.setdefault(site, number + 1)
                    self.last_exposed = entry if site.is_exposed else self.last_exposed
            if entry.overwrites or len(varied) != count:
                settled.clear()
            elif not mixed:
                settled[entry.model or entry] = found, reach


def _refuse_bits(entry: Entry, useful: set[Site]) -> None:
    if any(not useful.isdisjoint(entry.sites[at].aliens) for at in entry.written):
        raise entry.refusal(
            "this writes floats as another type, which has no derivative",
            "for `sort(a)`, use `a[ptxjit.argsort(a)]`",
        )


def _refuse_lost_paths(sources: Sequence[Site], useful: set[Site], variation: _Variation) -> None:
    """A gradient of zeros is not to be trusted, if another library may have carried the values."""
    for at, source in enumerate(sources):
        if not source.is_real or not useful.isdisjoint(source.kin):
            continue
        message = (
            f"nothing that the tape recorded leads from source {at} to the output, "
            "but it cannot see what NumPy or another library computes"
        )
        hint = "use device arrays for all that lies between them"
        if variation.last_exposed is not None:
            raise variation.last_exposed.refusal(f"{message} from the results of this", hint)
        if source.memory is None:
            raise GradientError(message, hint=hint)


def changes(steps: Steps, region: Region) -> bool:
    """Whether any of `steps` writes to the shadow of `region`."""
    return any(
        step.entry.sites[at].region is region
        for step in steps.steps
        for at in step.entry.changed(step.plan, step.active)
    )


def run_backward(
    recording: Recording, steps: Steps, shadows: Image, kept: set[Region], stream: Stream
) -> list[tuple[Entry, Any]]:
    """Queue `steps`, and give the entry of each with the plan that really ran.

    A shadow is dropped after its last use, unless its region is in `kept`.
    """
    entries, starts, device = recording.entries, recording.segment_starts, stream.device
    # The stand-ins and the shadows, which are the same for each repeat of a launch.
    of_repeats: dict[Step, tuple[dict[int, Any], dict[int, Any]]] = {}
    clearing, done = Clearing(steps.steps, shadows), []
    start = len(entries) if recording.has_checkpoints else 0  # Of the latest segment.
    recomputed: dict[int, dict[int, DeviceArray]] = {}
    for index, (number, step) in enumerate(zip(*steps, strict=True)):
        if number < start:
            start = starts[bisect.bisect(starts, number) - 1]
            later = map(steps.numbers.__getitem__, range(index, len(steps.numbers)))
            recomputed = _repeat(entries, start, itertools.takewhile(start.__le__, later), stream)
        entry = entries[number]
        plan = clearing.plan_of(index, entry)
        saved, sites = recomputed.pop(number, entry.saved), entry.sites
        if (known := of_repeats.get(step)) is None:
            unsaved = sites.keys() - saved.keys() if entry.takes_every_array else ()
            stand_ins = {at: sites[at].stand_in(device) for at in unsaved}
            known = stand_ins, {at: shadows[sites[at]] for at in step.active}
            if entry.model is not None:
                of_repeats[step] = known
        arrays = known[0].copy()
        for at, each in saved.items():
            arrays[at] = laid_out(each, sites[at], stream)
        entry.backward(plan, arrays, known[1], stream)
        done.append((entry, plan))
        if not index:  # Once the device has work.
            endings = _endings(steps, kept)
        for region in endings.get(number, ()):
            of_repeats.clear()
            shadows.release(region)
    return done


def _endings(steps: Steps, kept: set[Region]) -> dict[int, list[Region]]:
    """By the number of an entry, the regions whose shadows it is the last to use."""
    last_runs = dict(zip(steps.steps, steps.numbers, strict=True))
    last_uses = {
        step.entry.sites[at].region: last_runs[step]
        for step in sorted(last_runs, key=last_runs.__getitem__, reverse=True)
        for at in step.active
    }
    endings: dict[int, list[Region]] = {}
    for region in last_uses.keys() - kept:
        endings.setdefault(last_uses[region], []).append(region)
    return endings


def _repeat(
    entries: Sequence[Entry], first: int, numbers: Iterable[int], stream: Stream
) -> dict[int, dict[int, DeviceArray]]:
    """Run the segment from `first` again in scratch memory. Gives what the steps `numbers` need."""
    needy = (each for each in numbers if entries[each].is_repeated and entries[each].before)
    found: dict[int, dict[int, DeviceArray]] = {number: {} for number in needy}
    scratch, keeper = Image(stream, is_shadow=False), Keeper()
    for number in range(first, max(found, default=-1) + 1):
        if not (entry := entries[number]).is_repeated:
            continue
        sites = entry.sites
        arrays = {at: scratch[site] for at, site in sites.items()}
        for at, saved in entry.saved.items():
            keeper.note_write(sites[at])
            copies.copy(arrays[at], saved, stream)
        if number in found:
            found[number] = {at: keeper.keep(sites[at], arrays[at], stream) for at in entry.before}
        for at in entry.written:
            keeper.note_write(sites[at])
        entry.forward(arrays, stream)
    return found

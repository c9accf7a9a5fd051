"""Finds the variant for a launch, and decides when a better one is worth making.

A signature's first launch compiles the variant that suits it. The first that this cannot run
compiles the general one, which runs anything. From then on, reviews of a few launches add up the
time that a better variant would have saved. Once that matches the cost of compiling, the variant is
made in the background, which is the classic answer to whether to rent or to buy.
"""

from __future__ import annotations

import math
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from ptxjit.analysis.workload import seconds_of
from ptxjit.errors import PtxjitWarning
from ptxjit.ir.facts import NO_FACTS, Facts, LaunchValues
from ptxjit.memo import cached_property
from ptxjit.runtime.backend import depth_of_user
from ptxjit.runtime.cache.favourites import Favourites
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.dispatch import background, loading
from ptxjit.runtime.dispatch.meters import LEAST_WEIGHT, weight_of
from ptxjit.runtime.dispatch.programs import Programs, Variant
from ptxjit.runtime.dispatch.variants import (
    choose_facts,
    has_variants,
    is_like,
    plain_facts,
    precedence,
)
from ptxjit.runtime.queueing.streams import Stream

MAX_VARIANTS = 16

# What a variant costs the program, in seconds.
STALL_SECONDS = 60e-3  # If a launch waits for its compile.
BACKGROUND_SECONDS = 20e-3  # If none does, since the compiler still takes the GIL.
LOAD_SECONDS = 1e-3  # If the disk cache has it, or the program can spare the GIL.
# A program whose launches would each gain so much is waiting for the device, and can spare it.
_SAVING_OF_LONG_LAUNCH = 20e-6

# The share of a launch's time that a variant is taken to save.
_GAIN_OVER_GENERAL = 0.5
_GAIN_OF_EXACT_SIZES = 0.15
_LEAST_SECONDS = 1e-6  # Of any launch.
_MOST_BETWEEN_REVIEWS = 2048  # Launches.
_WEIGHT_OF_LONG_LAUNCH = 2**26  # A lighter one with no long loop does not repay a stall.
_MOST_CANDIDATES = 64
# The device stays busy while a launch waits for its own stream, so that costs less than it takes.
_PATIENCE = 4
_LONGEST_WAIT = 0.5


class Selection:
    """The variants of one specialisation on one device. Any thread may call any method."""

    def __init__(self, programs: Programs, device: Device) -> None:
        self.variants: tuple[Variant, ...] = ()  # In the order in which a launch tries them.
        self._programs = programs
        self._device = device
        self._hardware = device.hardware
        self._outline = programs.typed.outline
        self._has_variants = has_variants(self._outline, programs.options, device.target)
        self._lock = threading.RLock()  # Never held during a compile.
        self._wanted: list[Facts] = []  # All that launches have asked for, made or not.
        self._savings: dict[Facts, float] = {}
        self._requested: set[Facts] = set()
        self._recent: list[Variant] = []  # The one that was reviewed or made last is last.
        self._assembled: deque[Facts] = deque()  # Made in the background, and not yet loaded.
        self._lost = self._lost_at_last_wait = 0.0  # Seconds, for want of requested variants.
        self._evictions = 0
        self._failure: Exception | None = None
        self._is_declared = self._has_launched = False

    def choose(self, launch: LaunchValues, stream: Stream) -> Variant:
        """The variant to run. A graph keeps it for good, and so waits for a suitable one."""
        if stream.capturing and self._has_variants:
            suited = self._suited_to(launch)
            return self._at_least(suited if suited.block else self._exact(launch), launch)
        running = self._first_to_take(launch)
        # After a plan that was made ahead, only the meters know of earlier launches.
        is_first = not (self._has_launched or any(each.meter.used for each in self.variants))
        self._has_launched = True
        if running is not None and running.meter.take(launch):
            return running
        if running is None or (self._assembled and self._waits_until_idle(stream)):
            running = self._after_loading(launch, is_first)
        if self._has_variants and background.enabled():
            if not is_first or running.facts.block is None:
                running = self._review(running, launch, is_first)
            else:  # It was made for this launch.
                running.meter.allow(weight_of(launch) * _MOST_BETWEEN_REVIEWS)
        return running

    def best(self, launch: LaunchValues) -> Variant:
        """The variant for exactly this launch, which is compiled now if need be."""
        return self._at_least(self._exact(launch), launch)

    def preload(self, when_loaded: Callable[[], None] = lambda: None) -> None:
        """Start on the general variant, and on those that served earlier runs.

        Until Python has seen a launch, `when_loaded` is called each time that some come into use.
        """
        self._is_declared, self._when_loaded = True, when_loaded
        if not self._outline.has_tiles:
            self._request(NO_FACTS)
        if self._has_variants:
            background.kernels.submit(self._request_favourites)

    def load_assembled(self) -> None:
        """Bring into use what the background has made. This waits for the device to be idle."""
        before = self.variants
        with suppress(IndexError):
            while True:
                facts = self._assembled.popleft()
                with self._noting_failure():
                    self._make(facts)
        if self._is_declared and not self._has_launched and self.variants != before:
            self._put_off_reviews()
            self._when_loaded()

    @cached_property
    def _favourites(self) -> Favourites:
        typed, options = self._programs.typed, self._programs.options
        return Favourites(typed, self._device.target, self._hardware, options)

    def _first_to_take(self, launch: LaunchValues) -> Variant | None:
        if not self._has_variants:  # A block that is too large is for the launch to refuse.
            return next((each for each in self.variants if each.facts.hold(launch)), None)
        return next((each for each in self.variants if each.takes(launch)), None)

    def _at_least(self, facts: Facts, launch: LaunchValues) -> Variant:
        running = self._first_to_take(launch)
        if running is not None and precedence(running.facts) >= precedence(facts):
            return running
        return self._make(facts)

    def _after_loading(self, launch: LaunchValues, is_first: bool) -> Variant:
        self.load_assembled()
        running = self._first_to_take(launch) or self._make(self._after_miss(launch, is_first))
        if self._has_variants and not running.takes(launch):
            return self._make(self._exact(launch))
        return running

    def _waits_until_idle(self, stream: Stream) -> bool:
        """A launch may wait for its own stream, each time that the loss by not loading doubles."""
        if self._lost < 2 * self._lost_at_last_wait:
            return self._device.becomes_idle(stream.handle, 0)
        self._lost_at_last_wait = self._lost
        return self._device.becomes_idle(stream.handle, min(_PATIENCE * self._lost, _LONGEST_WAIT))

    def _after_miss(self, launch: LaunchValues, is_first: bool) -> Facts:
        """What to compile for a launch that no variant takes."""
        if not self._has_variants:
            return plain_facts(self._outline, self._hardware, launch.block)
        wanted = self._suited_to(launch)
        if self._outline.has_tiles:  # It has no general variant.
            return wanted
        general = next((each for each in self.variants if each.facts == NO_FACTS), None)
        if general is not None:  # It has too many registers for this block.
            return wanted if wanted.block else self._exact(launch)
        if not background.enabled():
            return wanted if len(self.variants) < MAX_VARIANTS - 1 else NO_FACTS
        if is_first and self._is_declared:
            if not wanted.typical.is_large:
                return NO_FACTS
            self._favourites.add(wanted)  # Or a later run would find the general one ready first.
        if is_first:
            return wanted
        if (favourite := self._favourite_for(launch)) is not None:
            self._request_favourites()
            return favourite
        is_repaid = _GAIN_OVER_GENERAL * self._seconds(launch, True) >= STALL_SECONDS
        return wanted if is_repaid else NO_FACTS

    def _review(self, running: Variant, launch: LaunchValues, is_first: bool) -> Variant:
        """Count what better variants would have saved, and give the one to run now."""
        self._warn_of_failure()
        weight = weight_of(launch)
        launches = min(1 + running.meter.used / weight, _MOST_BETWEEN_REVIEWS)
        if running.facts.block is None:  # Any other takes only one class of sizes.
            running.meter.admit(launch)
        with self._lock:
            self._recent.sort(key=lambda each: each is running)
        if (better := self._better_than(running.facts, launch)) is None:
            running.meter.allow(weight * _MOST_BETWEEN_REVIEWS)
            return running

        is_general = running.facts.block is None or better.disjoint > running.facts.disjoint
        gain = _GAIN_OVER_GENERAL if is_general else _GAIN_OF_EXACT_SIZES
        saving = gain * self._seconds(launch, is_general)
        # A review costs half as much as a load, so they are sparse once a run has had its say.
        between = BACKGROUND_SECONDS / 2 if self._favourites.were_listed else LOAD_SECONDS
        running.meter.allow(int(weight * min(between / saving, _MOST_BETWEEN_REVIEWS)))
        is_favourite = better in self._favourites.facts
        if is_general and saving >= (LOAD_SECONDS if is_favourite else STALL_SECONDS):
            made = self._make(better)
            self._favourites.add(better)
            return made
        is_large_first = better.typical.is_large and is_first
        if better in self._requested:
            self._lost += saving * launches
        elif is_favourite:
            self._request_favourites()
        elif self._is_repaid(better, saving, launches, is_general) or is_large_first:
            self._request(better)
        return running

    def _better_than(self, running: Facts, launch: LaunchValues) -> Facts | None:
        for find in self._favourite_for, self._suited_to, self._exact:
            if (facts := find(launch)) is not None and precedence(facts) > precedence(running):
                return facts
        return None

    def _is_repaid(self, facts: Facts, saving: float, launches: float, is_general: bool) -> bool:
        """Credit `facts` with `saving` for each of the launches that this review stands for."""
        with self._lock:
            before = self._savings.pop(facts, None)
            self._savings[facts] = total = (before or 0.0) + saving * launches
            if len(self._savings) > _MOST_CANDIDATES:
                del self._savings[next(iter(self._savings))]
        if before is None:  # Until they come again, nothing shows that other launches had them.
            return False
        if total >= LOAD_SECONDS and self._favourites.are_kept:
            job = partial(_compile_for_later_runs, weakref.ref(self), facts)
            background.at_exit((id(self), facts), job)
        # Other kernels may be launched too often to spare the GIL, so only a first run risks that.
        is_long = is_general and saving >= _SAVING_OF_LONG_LAUNCH
        price = LOAD_SECONDS if is_long and not self._favourites.were_listed else BACKGROUND_SECONDS
        # Each eviction raises the price, so that more shapes than variants cannot thrash.
        return total >= price * 2 ** min(self._evictions / MAX_VARIANTS, 64)

    def _request(self, facts: Facts) -> None:
        def job() -> None:
            with self._noting_failure():  # It stays requested, and so is not tried again.
                self._programs.assemble(self._device, facts)
                if facts != NO_FACTS:
                    self._favourites.add(facts)
                self._assembled.append(facts)
                loading.when_idle(self._device, self.load_assembled)
                self._review_those_below(facts)

        if facts not in self._requested:
            self._requested.add(facts)
            background.kernels.submit(job)

    def _request_favourites(self) -> None:
        for facts in self._favourites.facts:
            self._request(facts)

    def _make(self, facts: Facts) -> Variant:
        made = self._programs.load(self._device, facts)
        with self._lock:
            if made in self.variants:
                return made
            self._recent.append(made)
            self._lost = self._lost_at_last_wait = 0.0
            if len(self._recent) > MAX_VARIANTS:
                self._evict(next(each for each in self._recent if each.facts != NO_FACTS))
            others = [each for each in self.variants if each in self._recent]
            self.variants = tuple(
                sorted([*others, made], key=lambda each: precedence(each.facts), reverse=True)
            )
            if self._has_variants and background.enabled():
                self._schedule_reviews(made)
        return made

    def _schedule_reviews(self, new: Variant) -> None:
        if new.facts.block is None or new.facts.blocks is None:
            new.meter.make_due()
        else:
            new.meter.allow(_weight_between_reviews(new.facts))
        self._review_those_below(new.facts)

    def _put_off_reviews(self) -> None:
        """An earlier run has listed what pays, so only a launch that may be long needs one soon."""
        if self._has_variants and self._favourites.were_listed and self._outline.work.is_bounded:
            for each in self.variants:
                each.meter.allow(max(_weight_between_reviews(each.facts), _WEIGHT_OF_LONG_LAUNCH))

    def _review_those_below(self, facts: Facts) -> None:
        """A review is also when the fast path learns of a variant that should take over."""
        for each in self.variants:
            one, other = each.facts.blocks, facts.blocks
            are_apart = one and other and max(one[0], other[0]) > min(one[1], other[1])
            if precedence(each.facts) < precedence(facts) and not are_apart:
                each.meter.make_due()

    def _evict(self, variant: Variant) -> None:
        self._recent.remove(variant)
        self._evictions += 1
        self._requested.discard(variant.facts)
        self._savings.pop(variant.facts, None)
        self._favourites.pass_over(variant.facts)
        self._programs.forget(self._device, variant.facts)
        variant.meter.make_due()

    def _suited_to(self, launch: LaunchValues) -> Facts:
        """Facts that hold for `launch`, and that assume nothing which has been seen to change."""
        with self._lock:
            alike = [each for each in self._wanted if is_like(each, self._outline, launch)]
            facts = next((each for each in alike if each.hold(launch)), None)
            if facts is None:
                facts = self._facts_after(alike, launch)
                self._wanted = [*self._wanted, facts][-_MOST_CANDIDATES:]
            return facts

    def _favourite_for(self, launch: LaunchValues) -> Facts | None:
        holding = (each for each in self._favourites.facts if each.hold(launch))
        return max(holding, key=precedence, default=None)

    def _exact(self, launch: LaunchValues) -> Facts:
        return self._facts_after([], launch)

    def _facts_after(self, earlier: list[Facts], launch: LaunchValues) -> Facts:
        target, options = self._device.target, self._programs.options
        return choose_facts(self._outline, options, target, self._hardware, launch, earlier)

    def _seconds(self, launch: LaunchValues, is_general: bool) -> float:
        return max(seconds_of(self._outline.work, launch, is_general), _LEAST_SECONDS)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure = error.with_traceback(None)

    def _warn_of_failure(self) -> None:
        error, self._failure = self._failure, None
        if error is not None:
            message = f"a faster variant of `{self._programs.name}` could not be made: {error}"
            warnings.warn(message, PtxjitWarning, stacklevel=depth_of_user())


def _weight_between_reviews(facts: Facts) -> int:
    threads = facts.blocks[0] * math.prod(facts.block) if facts.blocks and facts.block else 0
    return (LEAST_WEIGHT + threads) * _MOST_BETWEEN_REVIEWS


def _compile_for_later_runs(reference: weakref.ref[Selection], facts: Facts) -> None:
    """For a variant that would have repaid its load, though not its compile."""
    selection = reference()
    if selection is None or selection._outline.depends_on_device:
        return
    if facts not in selection._favourites.facts:
        selection._programs.compiled_for(selection._device.target, facts)
        selection._favourites.add(facts)

"""Accounts for a program's time, for `ptxjit run --profile`.

`Profile.start` wraps the runtime's own functions, so that a program which is not profiled pays
nothing. On the host each moment counts once, for the innermost of them. Events time the kernels.
"""

from __future__ import annotations

import functools
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ptxjit.errors import PtxjitError
from ptxjit.runtime import backend, contexts
from ptxjit.runtime.data import staging
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.workers import exits_by_interrupt
from ptxjit.runtime.dispatch import dispatcher
from ptxjit.runtime.dispatch.programs import Programs
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.launcher import Launchable, Launcher
from ptxjit.runtime.memory.pools import Pool
from ptxjit.runtime.queueing import streams
from ptxjit.runtime.queueing.events import Event

STARTING, COMPILES, COPIES, LAUNCHES = "Opening the device", "Compiles", "Copies", "Launches"
WAITS, PROFILING = "Waits for the device", "Profiling"
ELSEWHERE, KERNELS = "Compiles in the background", "Kernels, on the device"

_MOST_PENDING = 512  # Pairs of events.
_MOST_NAMES = 12  # Under one heading.

Entry = tuple[str, str]  # A heading and a name.


class _Stack(threading.local):
    entry: Entry | None = None
    inner_seconds = 0.0


class Profile:
    def __init__(self) -> None:
        self.seconds: defaultdict[Entry, float] = defaultdict(float)
        self.calls: Counter[Entry] = Counter()
        self._stack = _Stack()
        self._lock = threading.RLock()
        self._pending: deque[tuple[str, Device, int, int]] = deque()
        self._started = time.perf_counter()

    def start(self) -> None:
        """From now on, and for the rest of the process."""
        wrapped: list[tuple[Any, str, str, Callable[..., str] | str]] = [
            (backend, "_find_devices", STARTING, ""),
            (Pool, "__init__", STARTING, ""),
            (dispatcher, "type_cached", COMPILES, lambda function, *_: function.__name__),
            (Programs, "_program", COMPILES, _name_of),
            (Programs, "assemble", COMPILES, _name_of),
            (Programs, "compiled_for", COMPILES, _name_of),
            (DeviceArray, "_fetch", COPIES, "to the host"),
            (DeviceArray, "_overwrite", COPIES, "to the device"),
            (DeviceArray, "fill", COPIES, "fills"),
            (staging, "download", COPIES, "to the host"),
            (staging, "upload", COPIES, "to the device"),
            (streams, "synchronize_device", WAITS, ""),
            (contexts, "synchronize_device", WAITS, ""),
            (streams.Stream, "synchronize_by", WAITS, ""),
            (Event, "synchronize", WAITS, ""),
        ]
        for owner, attribute, heading, name in wrapped:
            setattr(owner, attribute, self.timed(getattr(owner, attribute), heading, name))
        make_program = Programs._program

        def program(programs: Programs, *args: Any) -> Any:
            made = make_program(programs, *args)
            self._time_on_device(made[1], programs.name)
            return made

        def subscript(kernel: Kernel, configuration: Any) -> _TimedLauncher:
            return _TimedLauncher(self, Launchable.__getitem__(kernel, configuration), kernel)

        Programs._program = program  # type: ignore[method-assign, assignment]
        Kernel.__getitem__ = subscript  # type: ignore[method-assign, assignment]

    def timed(
        self,
        function: Callable[..., Any],
        heading: str,
        name: Callable[..., str] | str,
        counts: bool = True,
    ) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            stack, entry = self._stack, (heading, name if isinstance(name, str) else name(*args))
            if threading.current_thread().name == "ptxjit":
                if heading != COMPILES:
                    return function(*args, **kwargs)
                entry = ELSEWHERE, entry[1]
            outer, beside, start = stack.entry, stack.inner_seconds, time.perf_counter()
            stack.entry, stack.inner_seconds = entry, 0.0
            try:
                return function(*args, **kwargs)
            finally:
                seconds = time.perf_counter() - start
                self._count(entry, seconds - stack.inner_seconds, counts and entry != outer)
                stack.entry, stack.inner_seconds = outer, beside + seconds

        return call

    def report(self) -> str:
        """It waits for the kernels that are still running."""
        total = time.perf_counter() - self._started
        with suppress(PtxjitError):  # After a fault, the rest cannot be timed.
            self._collect(wait=not exits_by_interrupt())
        with self._lock:
            on_host = [STARTING, COMPILES, COPIES, LAUNCHES, WAITS, PROFILING]
            ours = sum(seconds for entry, seconds in self.seconds.items() if entry[0] in on_host)
            lines = [f"{'Where the time went':<44}{'ms':>10}{'calls':>10}"]
            lines += (line for heading in on_host for line in self._section(heading))
            lines += _line("The rest of the program", max(total - ours, 0)), _line("In all", total)
            if beside := [*self._section(KERNELS), *self._section(ELSEWHERE)]:
                lines += "", "Meanwhile", *beside
        return "\n".join(lines)

    def _section(self, heading: str) -> list[str]:
        entries = [entry for entry in self.seconds if entry[0] == heading]
        if not entries:
            return []

        def line(label: str, among: list[Entry]) -> str:
            seconds = sum(self.seconds[each] for each in among)
            return _line(label, seconds, sum(self.calls[each] for each in among))

        named = sorted((each for each in entries if each[1]), key=lambda e: -self.seconds[e])
        lines = [line(f"  {each[1]}", [each]) for each in named[:_MOST_NAMES]]
        if others := named[_MOST_NAMES:]:
            lines.append(line(f"  {len(others)} more", others))
        return [line(heading, entries), *lines]

    def _count(self, entry: Entry, seconds: float, calls: int) -> None:
        with self._lock:
            self.seconds[entry] += seconds
            self.calls[entry] += calls

    def _time_on_device(self, program: Any, name: str) -> None:
        device, launch = program.device, self.timed(program.launch, LAUNCHES, name, counts=False)

        def between_events(shape: Any, words: Any, stream: int, *rest: int) -> None:
            if device.is_capturing(stream):
                launch(shape, words, stream, *rest)
                return
            start, end = device.create_event(timing=True), device.create_event(timing=True)
            device.record_event(start, stream)
            launch(shape, words, stream, *rest)
            device.record_event(end, stream)
            self._pending.append((name, device, start, end))
            if len(self._pending) > _MOST_PENDING and not device.may_be_capturing():
                self._collect(wait=False)

        program.launch = self.timed(between_events, PROFILING, "")
        program.native = lambda: None  # So that the fast path calls `launch` too.

    def _collect(self, wait: bool) -> None:
        """Count the kernels that have ended, or with `wait`, all of them."""
        with self._lock:
            while self._pending:
                name, device, start, end = self._pending[0]
                if wait:
                    device.wait_event(end)
                elif not device.event_done(end):
                    return
                self._count((KERNELS, name), device.elapsed_ms(start, end) / 1e3, 1)
                self._pending.popleft()
                device.destroy_event(start)
                device.destroy_event(end)


class _TimedLauncher:
    def __init__(self, profile: Profile, launcher: Launcher, kernel: Kernel) -> None:
        self._launcher = launcher
        self._timed = functools.partial(profile.timed, heading=LAUNCHES, name=kernel.__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        self._timed(self._launcher)(*args, **kwargs)

    def spawn(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._timed(self._launcher.spawn)(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._launcher.__reduce__()


def _name_of(programs: Programs, *_: Any) -> str:
    return programs.name


def _line(label: str, seconds: float, calls: int | None = None) -> str:
    return f"{label:<44}{1e3 * seconds:>10.1f}{'' if calls is None else calls:>10}".rstrip()

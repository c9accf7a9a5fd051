"""Compiles and loads the variants of one specialisation, each once."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from ptxjit.compiler import Compiled
from ptxjit.ir.facts import NO_FACTS, Facts, LaunchValues
from ptxjit.lowering.common.target import Target
from ptxjit.options import Options
from ptxjit.runtime.cache.code import compile_cached
from ptxjit.runtime.cache.outlines import Typed
from ptxjit.runtime.data.captures import bound_to
from ptxjit.runtime.devices.interface import Device, Function
from ptxjit.runtime.dispatch.meters import Meter
from ptxjit.runtime.queueing import mailbox


@dataclass(frozen=True, eq=False)
class Variant:
    """One compiled form of a specialisation, loaded on one device."""

    facts: Facts
    compiled: Compiled
    program: Function
    token: int
    meter: Meter = field(default_factory=Meter)

    def takes(self, launch: LaunchValues) -> bool:
        """One that does not know the block may have too many registers for a large one."""
        x, y, z = launch.block
        fits = self.facts.block is not None or x * y * z <= self.program.max_threads
        return fits and self.facts.hold(launch)


class Programs:
    """Any thread may call any method. It waits only for a compile of the same facts."""

    def __init__(self, name: str, typed: Typed, options: Options) -> None:
        self.name = name
        self.typed = typed
        self.options = options
        self._locks: dict[Facts, threading.RLock] = {}
        self._compiled: dict[tuple[Target, Facts], Compiled] = {}
        self._assembled: dict[tuple[Device, Facts], tuple[Compiled, Callable[[], Function]]] = {}
        self._loaded: dict[tuple[Device, Facts], Variant] = {}

    def load(self, device: Device, facts: Facts = NO_FACTS) -> Variant:
        """The variant for `facts`, whether or not launches try it."""
        with self._lock(facts):
            if (found := self._loaded.get((device, facts))) is None:
                compiled, program = self._program(device, facts)
                token = mailbox.register(compiled) if compiled.effects.reports else 0
                found = self._loaded[device, facts] = Variant(facts, compiled, program, token)
            return found

    def assemble(self, device: Device, facts: Facts) -> None:
        """Do all of `load` that neither waits for the device nor holds up its launches."""
        with self._lock(facts):
            if (device, facts) not in self._loaded and (device, facts) not in self._assembled:
                compiled = self.compiled_on(device, device.target, facts)
                self._assembled[device, facts] = compiled, device.assemble(compiled)

    def forget(self, device: Device, facts: Facts) -> None:
        self._loaded.pop((device, facts), None)
        self._compiled.pop((device.target, facts), None)
        self._locks.pop(facts, None)

    def compiled_on(self, device: Device, target: Target, facts: Facts) -> Compiled:
        """With the addresses that the arrays which it captures have on `device`."""
        typed = self.typed
        bound = bound_to(typed.function, device) if typed.outline.depends_on_device else None
        if bound is None or bound is typed.function:
            return self.compiled_for(target, facts)
        return compile_cached(Typed(lambda: bound), target, self.options, facts)

    def compiled_for(self, target: Target, facts: Facts = NO_FACTS) -> Compiled:
        with self._lock(facts):
            if (found := self._compiled.get((target, facts))) is None:
                found = compile_cached(self.typed, target, self.options, facts)
                self._compiled[target, facts] = found
            return found

    def _lock(self, facts: Facts) -> threading.RLock:
        return self._locks.setdefault(facts, threading.RLock())

    def _program(self, device: Device, facts: Facts) -> tuple[Compiled, Function]:
        if self.options.sanitize:
            from ptxjit.runtime.sanitizer.program import SanitizedFunction

            sanitized = SanitizedFunction(self.typed.function, self.options, device, facts)
            return sanitized.compiled, sanitized
        if (assembled := self._assembled.pop((device, facts), None)) is not None:
            return assembled[0], assembled[1]()
        compiled = self.compiled_on(device, device.target, facts)
        return compiled, device.load(compiled)

"""A kernel for one set of argument types, and the programs that were compiled from it."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from ptxjit.compiler import Compiled
from ptxjit.frontend.facts import NO_FACTS, Facts, Launch
from ptxjit.frontend.ir.nodes import Function
from ptxjit.frontend.passes.effects import find_effects
from ptxjit.lowering.target import Target
from ptxjit.options import Options
from ptxjit.runtime import mailbox
from ptxjit.runtime.code_cache import compile_cached
from ptxjit.runtime.device import Device, Program
from ptxjit.runtime.variants import choose_facts


@dataclass(frozen=True)
class Variant:
    """One compiled form of a specialisation, loaded on one device."""

    facts: Facts
    compiled: Compiled
    program: Program
    token: int


class Specialisation:
    def __init__(self, typed: Function, options: Options) -> None:
        self.typed = typed
        self.options = options
        self.parameters = typed.signature.args
        self.effects = find_effects(typed)
        self._lock = threading.RLock()
        self._compiled: dict[tuple[Target, Facts], Compiled] = {}
        self._variants: dict[Device, list[Variant]] = {}

    def compiled_for(self, target: Target, facts: Facts = NO_FACTS) -> Compiled:
        with self._lock:
            if (target, facts) not in self._compiled:
                compiled = compile_cached(self.typed, target, self.options, facts)
                self._compiled[target, facts] = compiled
            return self._compiled[target, facts]

    def variants(self, device: Device) -> list[Variant]:
        """Those that are loaded on `device`, in the order in which a launch tries them."""
        return list(self._variants.get(device, ()))

    def variant(self, device: Device, launch: Launch) -> Variant:
        """The first variant whose facts hold, which is compiled if there is none."""
        with self._lock:
            loaded = self._variants.setdefault(device, [])
            for variant in loaded:
                if variant.facts.hold(launch):
                    return variant
            earlier = [variant.facts for variant in loaded]
            facts = choose_facts(self.typed, self.options, device.target, launch, earlier)
            assert facts.hold(launch)
            compiled = self.compiled_for(device.target, facts)
            loaded.append(
                Variant(facts, compiled, device.load(compiled), mailbox.register(compiled))
            )
            return loaded[-1]


@dataclass(frozen=True)
class Launched:
    """A launch that has been made, kept so that it can be inspected."""

    specialisation: Specialisation
    variant: Variant
    device: Device
    launch: Launch

    def compiled_for(self, target: Target) -> Compiled:
        """What ran, or if that was on the CPU, what `target` would have been given."""
        kernel, facts = self.specialisation, self.variant.facts
        if self.device.target.name != target.name:
            facts = choose_facts(kernel.typed, kernel.options, target, self.launch, ())
        return kernel.compiled_for(target, facts)

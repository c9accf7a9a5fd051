"""A kernel for one set of argument types, and the programs that were compiled from it."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from ptxjit.compiler import Compiled, compile_function
from ptxjit.frontend.ir.nodes import Function
from ptxjit.frontend.passes.effects import find_effects
from ptxjit.lowering.target import Target
from ptxjit.options import Options
from ptxjit.runtime import mailbox
from ptxjit.runtime.device import Device, Program


@dataclass(frozen=True)
class Variant:
    """One compiled form of a specialisation, loaded on one device."""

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
        self._compiled: dict[Target, Compiled] = {}
        self._variants: dict[Device, Variant] = {}

    def compiled_for(self, target: Target) -> Compiled:
        with self._lock:
            if target not in self._compiled:
                self._compiled[target] = compile_function(self.typed, target, self.options)
            return self._compiled[target]

    def variant(self, device: Device) -> Variant:
        with self._lock:
            if device not in self._variants:
                compiled = self.compiled_for(device.target)
                program = device.load(compiled)
                self._variants[device] = Variant(compiled, program, mailbox.register(compiled))
            return self._variants[device]

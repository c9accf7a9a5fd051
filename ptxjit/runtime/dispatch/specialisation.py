"""A kernel for one set of argument types, and the programs that were compiled from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from ptxjit.compiler import Compiled
from ptxjit.ir import nodes
from ptxjit.ir.facts import LaunchValues
from ptxjit.lowering.common.target import Target
from ptxjit.memo import cached_property
from ptxjit.options import Options
from ptxjit.runtime.cache.outlines import Typed
from ptxjit.runtime.data import captures
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.launch_shape import MAX_THREADS_PER_BLOCK, LaunchShape
from ptxjit.runtime.dispatch.programs import Programs, Variant
from ptxjit.runtime.dispatch.selection import Selection
from ptxjit.runtime.dispatch.variants import choose_facts, plain_facts
from ptxjit.runtime.passing.transfers import Transfer
from ptxjit.types import Type


class Specialisation:
    def __init__(
        self, name: str, declared: tuple[Type, ...], typed: Typed, options: Options
    ) -> None:
        self.declared = declared  # `parameters` differ where the host can convert for the kernel.
        self.outline = typed.outline
        self.options = options
        self.parameters = typed.outline.parameters
        self.effects = typed.outline.effects
        self.max_threads = (
            options.launch_bounds[0] if options.launch_bounds else MAX_THREADS_PER_BLOCK
        )
        self.programs = Programs(name, typed, options)
        self._selections: dict[Device, Selection] = {}

    @property
    def typed(self) -> nodes.Function:
        return self.programs.typed.function

    @cached_property
    def written_arguments(self) -> frozenset[int]:
        owners = [index for index, type in enumerate(self.parameters) for _ in type.leaves]
        return frozenset(owners[position] for position in self.effects.written)

    @cached_property
    def written_tensors(self) -> list[object]:
        """Those that it captures, whose versions only the plain path bumps."""
        return captures.written_tensors(self.typed) if self.outline.depends_on_device else []

    def max_dynamic_shared_bytes(self, device: Device, variant: Variant | None = None) -> int:
        """How much the tiles take is known only for a `variant`."""
        if variant is None or not self.outline.has_tiles:
            return device.max_shared_bytes - self.effects.static_shared_bytes
        effects, geometry = variant.compiled.effects, variant.compiled.geometry
        return device.max_shared_bytes - effects.static_shared_bytes - geometry.added_shared_bytes

    def resident_blocks(self, device: Device, shape: LaunchShape) -> int:
        """How many blocks of its plain variant fit on `device` at once."""
        facts = plain_facts(self.outline, device.hardware, shape.block)
        variant = self.programs.load(device, facts)
        shape = shape.resized(variant.compiled.geometry)
        return variant.program.resident_blocks(shape.threads, shape.shared_bytes)

    def selection(self, device: Device) -> Selection:
        known = self._selections
        return known.get(device) or known.setdefault(device, Selection(self.programs, device))

    def variants(self, device: Device) -> tuple[Variant, ...]:
        """Those that are loaded on `device`, in the order in which a launch tries them."""
        return self.selection(device).variants


class Trace(Protocol):
    """What a launch leaves. Fast and packed ones work out their `LaunchRecord` only if asked."""

    @property
    def specialisation(self) -> Specialisation: ...
    def record(self) -> LaunchRecord: ...


@dataclass(frozen=True)
class LaunchRecord:
    """A launch that has been made, kept so that it can be inspected."""

    specialisation: Specialisation
    variant: Variant
    device: Device
    launch: LaunchValues
    shape: LaunchShape  # As the user gave it.
    transfers: tuple[Transfer, ...] = ()

    def record(self) -> LaunchRecord:
        return self

    def compiled_for(self, target: Target) -> Compiled:
        """What ran, or if that was on the CPU, what `target` would have been given."""
        kernel, facts = self.specialisation, self.variant.facts
        if self.device.target == target and not kernel.options.sanitize:
            return self.variant.compiled
        if self.device.target.name != target.name:
            facts = choose_facts(
                kernel.outline, kernel.options, target, self.device.hardware, self.launch, ()
            )
        return kernel.programs.compiled_on(self.device, target, facts)

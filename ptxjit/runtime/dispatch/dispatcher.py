"""Keeps a function's specialisations, and finds the one for the arguments of a launch."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, Protocol

from ptxjit.compiler import Compiled
from ptxjit.errors import ArgumentError, ExtentsNeeded, PtxjitWarning
from ptxjit.frontend.typing.snapshot import Reading, Snapshot
from ptxjit.lowering.nvptx.target import GpuTarget
from ptxjit.options import Options
from ptxjit.runtime.backend import default_capability, depth_of_user, opened_devices
from ptxjit.runtime.cache.outlines import type_cached
from ptxjit.runtime.devices import forking
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.observers import unobserved
from ptxjit.runtime.dispatch import background, loading
from ptxjit.runtime.dispatch.extents import needed_extents, short_extents, with_extents
from ptxjit.runtime.dispatch.parameters import Parameters
from ptxjit.runtime.dispatch.specialisation import LaunchRecord, Specialisation, Trace
from ptxjit.runtime.passing.arguments import Arguments
from ptxjit.signatures import parse_signature
from ptxjit.types import Signature, Static, Tuple, Type

_RECOMPILES_BEFORE_WARNING = 5
# Any kernel can run a block of this size, however many registers its variant turns out to use.
_LARGEST_SAFE_BLOCK = 256

Plans = tuple[Any, ...]  # Those of the fast path, which alone knows what is in one.


class Leniency(Protocol):
    """Fits a launch to the only signature of a kernel with `numba_rules`."""

    def values(self, given: Sequence[Any]) -> Sequence[Any]: ...
    def signature(self, arguments: Arguments) -> Signature | None: ...


_leniency_rules: list[Callable[[str, Signature], Leniency]] = []
leniency_rule = _leniency_rules.append  # Takes what makes one of a kernel's name and signature.


class Dispatcher:
    """All that a `Kernel` has compiled. Any thread may call any method."""

    __slots__ = ("__dict__", "__weakref__", "last", "plans")  # The fast path knows the offsets.

    def __init__(
        self, function: FunctionType, declared: Sequence[Signature], options: Options
    ) -> None:
        self.function = function
        self.name = function.__name__
        self.declared = declared
        self.options = options
        self.parameters = Parameters(function)
        self.specialisations: dict[tuple[Type, ...], Specialisation] = {}
        self.plans: Plans | None = None if options.device else ()
        self.last: Trace | None = None  # What the latest launch left.
        self.derivative: Any = None  # The user's own backward kernel.
        self.notes: dict[Any, Any] = {}  # See `current_notes`.
        self.follows_globals = not declared and not options.numba_rules
        self._lock = threading.RLock()
        self._snapshot = Snapshot()
        self._stood_in_for: Snapshot | None = None
        self._unsized: dict[tuple[Type, ...], ExtentsNeeded] = {}  # Types that lack an extent.
        self._recompiles = 0
        is_lenient = options.numba_rules and len(declared) == 1 and not options.device
        self._leniency = _leniency_rules[-1](self.name, declared[0]) if is_lenient else None
        self._best_blocks: dict[tuple[Device, int], int] = {}
        _dispatchers.add(weakref.ref(self, _dispatchers.discard))

    @property
    def latest(self) -> LaunchRecord | None:
        last = self.last
        return None if last is None else last.record()

    def arguments(self, values: Sequence[Any]) -> Arguments:
        """Classify `values`, which are as `Parameters.bind` gives them."""
        values = self._leniency.values(values) if self._leniency else values
        return Arguments(values, self.parameters.names(len(values)), self.options.weak_floats)

    def type_declared(self, like: Dispatcher | None = None) -> None:
        """Type the declared signatures, to find faults and fix the globals at the definition.

        If `like` has fixed its globals already, they keep the values that they have there.
        """
        if like is not None and like.declared:
            self._snapshot = like._snapshot
        for signature in self.declared:
            self.parameters.bind(*self.parameters.unbind(signature.args))
            if not self.options.device:
                self._find(signature)

    def share_globals(self, other: Dispatcher) -> None:
        """Fix the globals at what `other` has read. It will watch any more that are read here."""
        with other._lock:
            self._snapshot, self.follows_globals = other._snapshot, False
            if other.function is self.function and other.options == self.options:
                self.specialisations = other.specialisations.copy()

    @property
    def readings(self) -> list[Reading]:
        """What typing has taken from globals, closures and attributes."""
        return self._snapshot.readings

    def forget_plans(self) -> None:
        """The fast path checks only the globals that had been read when it made a plan."""
        with self._lock:
            self.plans = ()

    def settle(self) -> None:
        """Make the best variant for the latest launch, for the next one like it to run."""
        if (latest := self.latest) is not None and background.enabled():
            latest.specialisation.selection(latest.device).best(latest.launch)

    def choose(self, arguments: Arguments) -> Specialisation:
        if self.declared:
            adapted = self._leniency.signature(arguments) if self._leniency else None
            return self._with_extents(adapted or self.closest_declared(arguments), arguments)
        arguments.refuse_lists()
        found = self._with_extents(Signature(None, arguments.types), arguments)
        if (
            found.outline.takes_python_ints
            and (exact := arguments.exact_types()) != arguments.types
        ):
            return self._with_extents(Signature(None, exact), arguments)
        return found

    def _with_extents(self, signature: Signature, arguments: Arguments) -> Specialisation:
        while True:
            found = self._find(signature)
            if isinstance(found, ExtentsNeeded):
                extents = needed_extents(signature, found, arguments)
            elif not (extents := short_extents(signature, found.outline, arguments)):
                return found
            signature = with_extents(signature, extents)

    def closest_declared(self, arguments: Arguments) -> Signature:
        fitting = [each for each in self.declared if arguments.fit(each.args)]
        if not fitting:
            if not any(isinstance(type, Tuple) for each in self.declared for type in each.args):
                arguments.refuse_lists()
            raise ArgumentError(
                f"`{self.name}` was given {Signature(None, arguments.types)}, "
                f"but is declared for {' and '.join(map(repr, self.declared))}"
            )

        def conversions(signature: Signature) -> int:
            pairs = zip(signature.args, arguments.types, strict=True)
            return sum(declared.leaves != given.leaves for declared, given in pairs)

        return min(fitting, key=conversions)

    def specialise(self, signature: Signature) -> Specialisation:
        found = self._find(signature)
        if isinstance(found, ExtentsNeeded):
            raise ExtentsNeeded(found.message, found.places)
        return found

    def _find(self, signature: Signature) -> Specialisation | ExtentsNeeded:
        with self._lock:
            self._heed_globals()
            found = self.specialisations.get(signature.args)
            if found is None:
                if signature.args in self._unsized:
                    return self._unsized[signature.args]
                if (
                    self.options.numba_rules and not self.declared
                ):  # It sees the globals of its day.
                    self._snapshot = Snapshot()
                self._notice_new_functions(signature.args)
                try:
                    typed = type_cached(self.function, signature, self.options, self._snapshot)
                except ExtentsNeeded as needed:
                    self._unsized[signature.args] = ExtentsNeeded(needed.message, needed.places)
                    return needed
                found = Specialisation(self.name, signature.args, typed, self.options)
                self.specialisations[signature.args] = found
            return found

    def current_notes(self) -> dict[Any, Any]:
        """A table for what later layers learn of its specialisations, which goes when they do."""
        with self._lock:
            self._heed_globals()
            return self.notes

    def stand_in_for(self, other: Dispatcher) -> None:
        """Have the fast path decline once a global that `other` has read is rebound.

        Call it before the first launch. The plain path takes no notice of those globals.
        """
        if other.follows_globals and self._stood_in_for is None:
            self._stood_in_for = other._snapshot

    def _heed_globals(self) -> None:
        if self.follows_globals and (name := self._snapshot.rebound()):
            self._start_afresh(name)

    def replan(
        self, specialisation: Specialisation, change: Callable[[Plans, Snapshot | None], Plans]
    ) -> None:
        """Replace `plans` by `change(plans, snapshot)`, unless `specialisation` has gone stale.

        The snapshot has the globals that a launch must check, and is None if they are fixed.
        """
        with self._lock:
            if specialisation in self.specialisations.values():
                watched = self._snapshot if self.follows_globals else self._stood_in_for
                self.plans = change(self.plans or (), watched)

    def best_block(
        self, device: Device, shared_bytes: int, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> int:
        """The block size that keeps `device` fullest. It is kept, since asking is slow."""
        key = device, shared_bytes
        if key not in self._best_blocks:
            with unobserved():
                specialisation = self.choose(self.arguments(self.parameters.bind(args, kwargs)))
            block = min(specialisation.max_threads, _LARGEST_SAFE_BLOCK)
            # Too much shared memory is for the launch to explain.
            if shared_bytes <= specialisation.max_dynamic_shared_bytes(device):
                program = specialisation.programs.load(device).program
                block = program.best_block(shared_bytes, block)[1]
            self._best_blocks[key] = block
        return self._best_blocks[key]

    def compiled_for_gpu(self, args: Sequence[Any], cc: tuple[int, int] | None) -> Compiled:
        """The latest launch's variant, or given `args`, the plain one of `for_examples(args)`."""
        target = GpuTarget.for_capability(default_capability() if cc is None else cc)
        if not args and (latest := self.latest) is not None:
            return latest.compiled_for(target)
        return self.for_examples(args).programs.compiled_for(target)

    def for_examples(self, args: Sequence[Any]) -> Specialisation:
        """The one for example arguments, types or a signature; with none, the latest launch's."""
        if len(args) == 1 and _is_signature(args[0]):
            args = parse_signature(args[0]).args
        if not args and self.last is not None:
            return self.last.specialisation
        if not args and self.declared:
            return self.specialise(self.declared[-1])
        if not args and self.function.__code__.co_argcount:
            raise ArgumentError(
                f"`{self.name}` has not been launched; give example arguments or their types"
            )
        values = self.parameters.bind([None if isinstance(arg, Type) else arg for arg in args], {})
        examples = self.arguments(values)
        if not any(isinstance(arg, Type) for arg in args):
            return self.choose(examples)
        types = [
            arg if isinstance(arg, Type) else type
            for arg, type in zip(args, examples.types, strict=False)
        ]
        return self.specialise(Signature(None, (*types, *examples.types[len(args) :])))

    def _start_afresh(self, rebound: str) -> None:
        was_compiled = bool(self.specialisations)
        # The snapshot goes last, so that after Ctrl-C it still shows that the rest is stale.
        self.plans = None if self.options.device else ()
        self.specialisations, self._unsized, self.notes = {}, {}, {}
        self._snapshot = Snapshot()
        if was_compiled:
            self._count_recompile(f"{rebound} was rebound; pass what changes as an argument")

    def _notice_new_functions(self, types: tuple[Type, ...]) -> None:
        """A `lambda` that is written in a loop is a new function, and so a new type, each time."""
        codes = _function_codes(types)
        if codes != list(types) and codes in map(_function_codes, self.specialisations):
            self._count_recompile(
                "it was given a new function with the code of an earlier one; "
                "define that once, and pass what changes as an argument"
            )

    def _count_recompile(self, reason: str) -> None:
        self._recompiles += 1
        if self._recompiles == _RECOMPILES_BEFORE_WARNING:
            warnings.warn(
                f"`{self.name}` keeps being recompiled, most recently because {reason}",
                PtxjitWarning,
                stacklevel=depth_of_user(),
            )


_dispatchers: set[weakref.ref[Dispatcher]] = set()


def wait_for_compiles() -> None:
    """Finish all compiles in the background, and give each kernel's latest launch its best variant.

    Call this between warming up and timing. Loading a variant waits for running kernels.
    """
    forking.check()
    background.runtime.wait()
    background.kernels.wait()
    for device in opened_devices():
        loading.load_all(device)
    for reference in _dispatchers.copy():
        if (dispatcher := reference()) is not None:
            dispatcher.settle()


def _function_codes(types: tuple[Type, ...]) -> list[object]:
    """`types`, with each function's code in its place."""
    return [
        each.value.__code__
        if isinstance(each, Static) and type(each.value) is FunctionType
        else each
        for each in types
    ]


def _is_signature(value: Any) -> bool:
    of_types = (
        isinstance(value, tuple) and bool(value) and all(isinstance(each, Type) for each in value)
    )
    return of_types or type(value) is str or isinstance(value, Signature)

"""`kernel[grid, block](...)`: sends each launch by the quickest route that can take it.

The fast path comes first, in native code that stands in for the two methods here. Then small NumPy
arrays are packed. All else takes the plain path, which teaches the fast one for the next time.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ptxjit.errors import LaunchError
from ptxjit.runtime.backend import before_opening
from ptxjit.runtime.devices.interface import Device, local
from ptxjit.runtime.devices.launch_shape import (
    LaunchShape,
    block_for,
    checked_extents,
    checked_integer,
)
from ptxjit.runtime.devices.observers import current_observer, observers
from ptxjit.runtime.dispatch import ahead, background, submission
from ptxjit.runtime.dispatch.dispatcher import Dispatcher
from ptxjit.runtime.dispatch.specialisation import LaunchRecord, Specialisation, Trace
from ptxjit.runtime.passing.packing import is_plain, launch_packed
from ptxjit.runtime.passing.transfers import Transfer
from ptxjit.runtime.queueing.ordering import names_a_stream
from ptxjit.runtime.queueing.streams import Stream, as_stream, default_stream, find_stream
from ptxjit.types import Type

if TYPE_CHECKING:
    from ptxjit.runtime.queueing.futures import Future

T = TypeVar("T")

_attempt_fast: Callable[..., Trace | None] | None = None  # Until the fast path is installed.


class Launchable:
    """The part of a `Kernel` that launches."""

    __slots__ = ("__dict__", "__weakref__", "dispatcher")  # The fast path knows the offset.
    __iter__ = None  # Or Python would iterate over it through `__getitem__`.
    dispatcher: Dispatcher

    def __getitem__(self, configuration: tuple[Any, ...]) -> Launcher:
        """`kernel[grid, block]`, which may go on with a stream and the bytes of shared memory."""
        self._refuse_device_function()
        return configured(Launcher, self, configuration)

    def forall(self, ntasks: Any, tpb: Any = 0, stream: Any = 0, sharedmem: int = 0) -> ForAll:
        """A launch of at least `ntasks` threads along x, or of none if that is 0.

        `ntasks` may be a shape of up to three axes, which go along x, y and z. Blocks have `tpb`
        threads, a number or a shape, or as many as keep the device fullest. The last blocks may
        have threads to spare, so the kernel must check its index.
        """
        self._refuse_device_function()
        return configured(ForAll, self, ntasks, tpb, stream, sharedmem)

    def _refuse_device_function(self) -> None:
        if self.dispatcher.options.device:
            name = self.dispatcher.name
            raise LaunchError(f"`{name}` is a device function, which cannot be launched")


class Launcher:
    """What `kernel[grid, block]` gives. It may be kept, and called many times from any thread."""

    # The fast path makes these too, and reads them.
    __slots__ = ("_configuration", "_kernel")

    def __init__(self, kernel: Launchable, configuration: tuple[Any, ...]) -> None:
        shape, stream = read_configuration(kernel.dispatcher.name, configuration)
        self._kernel = kernel
        self._configuration = shape.grid, shape.block, stream, shape.shared_bytes

    def __repr__(self) -> str:
        shape = self._unpacked()[0]
        return f"<ptxjit launcher {self._kernel.dispatcher.name}[{shape.grid}, {shape.block}]>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Launcher, (self._kernel, self._configuration)

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Launch. This waits only with `debug=True`, or with NumPy arguments and no stream."""
        if observers and (observer := current_observer()):
            return observer.see("launch", _call, self, args, kwargs)
        dispatcher = self._kernel.dispatcher
        if kwargs and not dispatcher.function.__code__.co_kwonlyargcount:
            return self(*dispatcher.parameters.bind(args, kwargs))  # Quick routes take no keywords.
        if kwargs or self._names_a_stream() or not self._launch_packed(args):
            self._launch_plainly(args, kwargs)

    def spawn(self, /, *args: Any, **kwargs: Any) -> Future[None]:
        """Launch, and return at once with a future, which can also be awaited.

        When it is done, the results are in the NumPy arguments, or it holds the kernel's error.
        """
        if observers and (observer := current_observer()):
            return observer.see("spawn", _spawn, self, args, kwargs)
        dispatcher = self._kernel.dispatcher
        arguments = dispatcher.arguments(dispatcher.parameters.bind(args, kwargs))
        chosen = dispatcher.choose(arguments)
        dispatcher.last, future = submission.spawn(chosen, *self._unpacked(), arguments)
        return future

    # For programs that were written for Numba.
    griddim = property(lambda self: self._unpacked()[0].grid)
    blockdim = property(lambda self: self._unpacked()[0].block)
    sharedmem = property(lambda self: self._unpacked()[0].shared_bytes)
    stream = property(lambda self: self._unpacked()[1] or 0)

    def _launch_packed(self, args: Sequence[Any]) -> bool:
        """Launch with device arrays standing in for small NumPy ones. False if that cannot be."""
        dispatcher, traces = self._kernel.dispatcher, []
        # Packing sees only what a launch gives, which may overlap an array among the defaults.
        if dispatcher.options.sanitize or not all(
            map(_holds_no_array, dispatcher.parameters.defaults)
        ):
            return False

        def run(*stand_ins: Any) -> frozenset[int]:
            trace = attempt_fast(self, stand_ins)
            traces.append(trace or self._launch_plainly(stand_ins, {}))
            return traces[0].specialisation.written_arguments

        transfers = launch_packed(run, args)
        if transfers is not None:
            dispatcher.last = _Packed(traces[0], transfers, dispatcher.parameters.names)
        return transfers is not None

    def _launch_plainly(self, args: Sequence[Any], kwargs: dict[str, Any]) -> LaunchRecord:
        dispatcher = self._kernel.dispatcher
        values, options = dispatcher.parameters.bind(args, kwargs), dispatcher.options
        arguments = dispatcher.arguments(values)
        chosen, is_repeat = dispatcher.choose(arguments), dispatcher.last is not None
        dispatcher.last = record = submission.launch(chosen, *self._unpacked(), arguments)
        if not (kwargs or arguments.host_arrays or options.debug or options.sanitize):
            _plan(dispatcher, record, values, len(args), is_repeat)
        return record

    def _unpacked(self) -> tuple[LaunchShape, Stream | None]:
        return read_configuration(self._kernel.dispatcher.name, self._configuration)

    def _names_a_stream(self) -> bool:
        return len(self._configuration) > 2 and isinstance(self._configuration[2], Stream)


def start_ahead(dispatcher: Dispatcher) -> None:
    """Compile the declared signatures in the background, and then plan their likeliest launches."""
    for types, declared in dispatcher.specialisations.items():
        ahead.prepare(declared, functools.partial(_plan_ahead, weakref.ref(dispatcher), types))


def _plan_ahead(reference: weakref.ref[Dispatcher], types: Sequence[Type], device: Device) -> None:
    from ptxjit.runtime.fast.rehearsal import rehearse

    if (dispatcher := reference()) and (rehearsed := rehearse(dispatcher, types, device)):
        _plan(dispatcher, *rehearsed, len(types), is_repeat=False)


def _plan(
    dispatcher: Dispatcher, model: LaunchRecord, values: Sequence[Any], given: int, is_repeat: bool
) -> None:
    """Let the fast path repeat `model`. Its `values` past `given` are defaults."""
    from ptxjit.runtime.fast.install import install
    from ptxjit.runtime.fast.plans import with_plan

    global _attempt_fast
    if model.specialisation.written_tensors:
        return
    if (installed := install(Launchable, Launcher, is_repeat)) is None:
        return
    _attempt_fast = installed.attempt
    if local.graph is None:
        default_stream()  # The stub declines in a thread without one, even for a named stream.
    dispatcher.replan(
        model.specialisation,
        lambda plans, watched: with_plan(plans, installed, model, values, given, watched),
    )


def configured(make: Callable[..., T], kernel: object, *configuration: Any) -> T:
    """`make(kernel, *configuration)`, a launcher. An observer may give one of its own instead."""
    if observers and (observer := current_observer()):
        return observer.see("configure", make, kernel, *configuration)
    return make(kernel, *configuration)


def attempt_fast(launcher: Launcher, args: Sequence[Any]) -> Trace | None:
    """Launch by the fast path, or do nothing and give None."""
    return _attempt_fast(launcher, *args) if _attempt_fast else None


def _call(launcher: Launcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    default_stream()  # An observed thread has none, and the fast path would decline.
    launcher(*args, **kwargs)


def _spawn(launcher: Launcher, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Future[None]:
    return launcher.spawn(*args, **kwargs)


class ForAll:
    """What `kernel.forall(n)` gives. It is called, or spawned, as a `Launcher` is."""

    def __init__(
        self, kernel: Launchable, count: Any, block: Any, stream: Any, shared: Any
    ) -> None:
        self._kernel = kernel
        self._extents = checked_extents("the number of threads", count)
        self._block = checked_extents("the size of a block", block)
        self._stream = _named(stream)
        self._shared_bytes = checked_integer("the size of shared memory", shared)
        if self._block != (0,) or self._shared_bytes:
            LaunchShape.checked(1, 1 if self._block == (0,) else block, shared)
        if min(self._extents) < 0:
            raise LaunchError(f"the number of threads cannot be {count}")
        if len(self._block) not in (1, len(self._extents)):
            raise LaunchError(f"the block {block} and the shape {count} differ in their axes")

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if all(self._extents):
            self._launcher(args, kwargs)(*args, **kwargs)

    def spawn(self, /, *args: Any, **kwargs: Any) -> Future[None]:
        if not all(self._extents):
            return as_stream(self._stream).when_done()
        return self._launcher(args, kwargs).spawn(*args, **kwargs)

    def _launcher(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launcher:
        extents, block = self._extents, self._block
        if len(block) == 1:
            threads = block[0] or self._kernel.dispatcher.best_block(
                as_stream(self._stream).device, self._shared_bytes, args, kwargs
            )
            if len(extents) == 1:
                blocks = -(-extents[0] // threads)
                return self._kernel[blocks, threads, self._stream, self._shared_bytes]
            block = block_for(extents, threads)
        grid = tuple(-(-extent // side) for extent, side in zip(extents, block, strict=True))
        return self._kernel[grid, block, self._stream, self._shared_bytes]


class _Packed(NamedTuple):
    """The trace of a launch on stand-ins, whose transfers are named by position."""

    inner: Trace
    transfers: tuple[Transfer, ...]
    names: Callable[[int], list[str]]

    @property
    def specialisation(self) -> Specialisation:
        return self.inner.specialisation

    def record(self) -> LaunchRecord:
        names = self.names(len(self.specialisation.parameters))
        transfers = tuple(each._replace(name=names[int(each.name)]) for each in self.transfers)
        return dataclasses.replace(self.inner.record(), transfers=transfers)


def _holds_no_array(default: Any) -> bool:
    return is_plain(default) or isinstance(default, str | type | FunctionType | Launchable)


def read_configuration(name: str, configuration: Any) -> tuple[LaunchShape, Stream | None]:
    """Check the subscript of the kernel called `name`. The stream is None if it names none."""
    if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
        raise LaunchError(
            f"a launch is `{name}[grid, block]`, which may go on with a stream "
            f"and the bytes of shared memory, but this is [{configuration!r}]"
        )
    grid, block, stream, shared_bytes, *_ = *configuration, 0, 0
    return LaunchShape.checked(grid, block, shared_bytes), _named(stream)


def _named(stream: Any) -> Stream | None:
    """None for the default stream, since which stream that is can differ at each launch."""
    if not names_a_stream(stream):
        return None
    return stream if isinstance(stream, Stream) else find_stream(stream)


def _warm_up() -> None:
    """Load the fast path and the compiler while the driver, which needs no GIL, starts."""

    def job() -> None:
        from ptxjit.runtime.fast import install, plans, rehearsal  # noqa: F401

        install.load_if_compiled()
        install.install(Launchable, Launcher, is_repeat=False)
        importlib.import_module("ptxjit.passes.pipeline")

    if background.enabled():
        background.runtime.submit(job)


before_opening.append(_warm_up)

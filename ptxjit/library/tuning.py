"""`autotune`: times a kernel's block shapes and constants, and remembers the fastest."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ptxjit import store
from ptxjit.errors import ArgumentError, CompileError, InvalidValueError, LaunchError, TypingError
from ptxjit.intrinsics.memory.tables import CAPTURED
from ptxjit.library.constants import Const
from ptxjit.library.operands import copied, ordered
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.cache.code import code_digest
from ptxjit.runtime.data.arrays import DeviceArray, to_device
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.devices.observers import unobserved
from ptxjit.runtime.jit import jit
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.launcher import configured
from ptxjit.runtime.passing.arguments import typeof
from ptxjit.runtime.queueing.events import event
from ptxjit.runtime.queueing.streams import Stream

_MOST_TRIALS = 7
_ENOUGH_MILLISECONDS = 50


class Config(SimpleNamespace):
    """One candidate: its `block`, and each tuned constant under its name."""


class Request(NamedTuple):
    """What the user gives of a launch."""

    grid: Any
    stream: Any = 0
    shared_bytes: Any = 0

    def launcher(self, kernel: Kernel, config: Config) -> Callable[..., None]:
        grid, nbytes = (x(config) if callable(x) else x for x in (self.grid, self.shared_bytes))
        return kernel[grid, config.block, self.stream, nbytes]


class Tuned:
    """What `autotune` makes of a kernel. Launch it as `tuned[grid](*args)`.

    `grid` and `sharedmem` may be functions of the `Config`. The tuned constants are left out
    of the arguments. After a launch, `config` is the candidate that it used, and after tuning,
    `timings` pairs each candidate with its milliseconds, or with the error that ruled it out.
    """

    def __init__(self, kernel: Kernel, configs: list[Config], key: Any, bucket: Any = None) -> None:
        functools.update_wrapper(self, kernel, updated=())
        self.kernel = kernel
        self.configs = configs
        self.config: Config | None = None
        self.timings: list[tuple[Config, float | Exception]] = []
        self._key = key
        self._bucket = bucket
        self._lock = threading.RLock()
        self._winners: dict[Hashable, Config] = {}
        self._constants = [name for name in vars(configs[0]) if name != "block"]
        parameters = kernel.dispatcher.parameters.by_name
        keyed = set() if key is None or callable(key) else set(key)
        for name in (*self._constants, *keyed):
            if name not in parameters or name in keyed.intersection(self._constants):
                raise ArgumentError(f"`{kernel.__name__}` has no parameter `{name}` to go by")
        if any(
            each.kind in (each.VAR_POSITIONAL, each.KEYWORD_ONLY) for each in parameters.values()
        ):
            raise ArgumentError("an autotuned kernel cannot have `*` among its parameters")
        given = [each for name, each in parameters.items() if name not in self._constants]
        self._signature = kernel.dispatcher.parameters.signature.replace(parameters=given)

    def __repr__(self) -> str:
        return f"<ptxjit autotuned kernel {self.kernel.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Tuned, (self.kernel, self.configs, self._key, self._bucket)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        raise LaunchError(f"an autotuned kernel is launched as `{self.kernel.__name__}[grid](...)`")

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        if isinstance(grid, tuple):  # `tuned[grid, block]` would quietly be a grid of two axes.
            raise LaunchError(
                f"`{self.kernel.__name__}[grid]` takes no block, since that is tuned; "
                "for a fixed grid of several axes, use `.configure(grid)`"
            )
        return self.configure(grid)

    def configure(self, grid: Any, stream: Any = 0, sharedmem: Any = 0) -> Callable[..., None]:
        """`tuned[grid]`, with a stream and the bytes of dynamic shared memory."""
        return configured(Tuned._launcher, self, grid, stream, sharedmem)

    def forall(self, ntasks: Any, stream: Any = 0, sharedmem: Any = 0) -> Callable[..., None]:
        """A launch with a thread for each of `ntasks`, or for each position of a tuple, x first."""
        return configured(Tuned._launcher_for_all, self, ntasks, stream, sharedmem)

    def _launcher(self, grid: Any, stream: Any, sharedmem: Any) -> Callable[..., None]:
        return functools.partial(self._launch, Request(grid, stream, sharedmem))

    def _launcher_for_all(self, ntasks: Any, stream: Any, sharedmem: Any) -> Callable[..., None]:
        extents = ntasks if isinstance(ntasks, tuple) else (ntasks,)
        if len(extents) > 3 or not all(hasattr(n, "__index__") and n >= 0 for n in extents):
            raise LaunchError(f"`forall` takes a count or a tuple of up to 3, not {ntasks!r}")
        if not all(extents):
            return lambda *args, **kwargs: None

        def grid(config: Config) -> tuple[int, ...]:
            block = LaunchShape.checked(1, config.block).block
            return tuple(-(-n // each) for n, each in zip(extents, block, strict=False))

        return self._launcher(grid, stream, sharedmem)

    def _launch(self, request: Request, /, *args: Any, **kwargs: Any) -> None:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"`{self.kernel.__name__}` was called wrongly: {error}") from None
        bound.apply_defaults()
        with self._lock, unobserved():
            key = get_current_device(), self._key_for(bound)
            if key not in self._winners:
                with ordered(bound.arguments.values(), request.stream) as queue:
                    tuning = request._replace(stream=queue)
                    self._winners[key] = self._choose(tuning, bound.arguments, key[1])
            self.config = config = self._winners[key]
        request.launcher(self.kernel, config)(*self._values(bound.arguments, config))

    def _key_for(self, bound: inspect.BoundArguments) -> Hashable:
        """What sets a launch apart for tuning: its types, and its shapes or the user's `key`."""
        values = tuple(bound.arguments.values())
        if self._key is None:
            own = _summary(values, self._bucket, scalars=False)
        elif callable(self._key):
            own = _summary(self._key(*bound.args, **bound.kwargs), self._bucket, scalars=True)
        else:
            named = tuple(bound.arguments[name] for name in self._key)
            own = _summary(named, self._bucket, scalars=True)
        return tuple(map(typeof, values)), own

    def _values(self, arguments: Mapping[str, Any], config: Config) -> list[Any]:
        return [
            Const(getattr(config, name)) if name in self._constants else arguments[name]
            for name in self.kernel.dispatcher.parameters.by_name
        ]

    def _choose(self, request: Request, arguments: Mapping[str, Any], key: Hashable) -> Config:
        device = request.stream.device
        stored = self._stored_under(arguments, device, key)
        remembered = stored and store.read(stored)
        for index, config in enumerate(self.configs):
            if remembered == str(index).encode():
                return config
        request.stream.refuse_capture("tuning a kernel")
        # Trials are to time the kernel, and not the transfers.
        trial = {
            name: to_device(value, request.stream) if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        }
        self.timings = []
        for config in _with_progress(self.configs, self.kernel.__name__):
            try:
                self.timings.append((config, self._time(request, trial, config)))
            except (LaunchError, CompileError) as error:
                if isinstance(error, TypingError):
                    raise
                self.timings.append((config, error))
        timed = [(time, at) for at, (_, time) in enumerate(self.timings) if isinstance(time, float)]
        if not timed:
            reasons = "".join(f"\n{config}: {error}" for config, error in self.timings)
            raise LaunchError(f"no candidate for `{self.kernel.__name__}` can launch:{reasons}")
        if stored:
            store.write(stored, str(min(timed)[1]).encode())
        return self.configs[min(timed)[1]]

    def _stored_under(
        self, arguments: Mapping[str, Any], device: Device, key: Hashable
    ) -> str | None:
        """The key in the disk cache. The first candidate that compiles stands for the code."""
        if not self.kernel.options.cache:
            return None
        for config in self.configs:
            with suppress(CompileError):
                typed = self.kernel.dispatcher.for_examples(self._values(arguments, config)).typed
                digest = code_digest(typed, device.target, self.kernel.options)
                return digest and f"autotune {digest} {device.name} {self.configs} {key}"
        return None

    def _time(self, request: Request, arguments: Mapping[str, Any], config: Config) -> float:
        """The least of a few trials, each of which starts from the same data."""
        launch, queue = request.launcher(self.kernel, config), request.stream
        values = self._values(arguments, config)
        restore = _restorer(self.kernel, values, queue)
        start, end = event(), event()
        times: list[float] = []
        # The first trial compiles, and does not count.
        while len(times) <= _MOST_TRIALS and sum(times[1:]) < _ENOUGH_MILLISECONDS:
            try:
                start.record(queue)
                launch(*values)
                end.record(queue)
                queue.synchronize()
            finally:
                restore()
            self.kernel.dispatcher.settle()
            times.append(float(start.elapsed_time(end)))
        return min(times[1:])


def _summary(value: Any, bucket: Any, scalars: bool) -> Hashable:
    """An array counts by its shape, and anything else by its value or not at all."""
    if isinstance(value, tuple | list):
        return tuple(_summary(each, bucket, scalars) for each in value)
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return tuple(_bucket_of(extent, bucket) for extent in value.shape)
    if scalars and bucket and isinstance(value, int | np.integer):
        return _bucket_of(int(value), bucket)
    return repr(value) if scalars else None


def _bucket_of(size: int, bucket: Any) -> Hashable:
    if not bucket:
        return size
    if bucket is True:
        return 1 << (size - 1).bit_length() if size > 0 else size
    return repr(bucket(size))


def _restorer(kernel: Kernel, values: Sequence[Any], queue: Stream) -> Callable[[], None]:
    """Saves the arrays that the kernel can write, and returns what puts them back."""
    arguments = kernel.dispatcher.arguments(values)
    specialisation = kernel.dispatcher.choose(arguments)
    written: list[Any] = [
        array if isinstance(array, DeviceArray) else array.array
        for position, _, array in arguments.arrays(specialisation.parameters)
        if position in specialisation.effects.written and array.writable
    ]
    captured = {node.attr for node in specialisation.typed.nodes() if node.op is CAPTURED}
    written += [each.owner for each in captured if each.writable]
    saved = [copied(array, queue) for array in written]

    def restore() -> None:
        for array, copy in zip(written, saved, strict=True):
            if isinstance(array, DeviceArray):
                array.copy_to_device(copy, queue)
            else:
                array[...] = copy

    return restore


def _with_progress(configs: Sequence[Config], name: str) -> Iterator[Config]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield from configs
        return
    try:
        for done, config in enumerate(configs):
            print(
                f"\rptxjit: tuning {name}, {done + 1} of {len(configs)}",
                end="",
                file=sys.stderr,
                flush=True,
            )
            yield config
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def autotune(
    block: Any,
    *,
    key: Any = None,
    bucket: Any = None,
    where: Callable[[Config], bool] | None = None,
    **constants: Any,
) -> Callable[[Callable[..., Any]], Tuned]:
    """Make a kernel choose its block shape and its constants by trying them.

    The first launch for each key times every combination, restoring the arrays that the kernel
    writes after each trial, and skipping those that cannot launch. The winner is kept, in the
    disk cache too.

    Args:
        block: A list of block shapes, or a function that gives one from a `Config`'s constants.
        key: What makes launches differ, besides their types: the names of parameters, or a
            function of the arguments. An array counts by its shape. By default, every array does.
        bucket: Lets nearby sizes share a winner. It applies to each extent and integer of the key.
            True rounds them up to a power of two, and a function gives the bucket of a size.
        where: Says which `Config`s are worth trying.
        constants: For parameters of the kernel, lists of values, which it gets as `Const`.
    """
    if isinstance(bucket, list | range):  # Candidates, for a parameter of that name.
        constants, bucket = {**constants, "bucket": bucket}, None
    if callable(block) and not constants:
        raise ArgumentError("`autotune` needs candidates, as in `@autotune(block=[128, 256])`")
    for name, values in {**constants, "block": [block] if callable(block) else block}.items():
        if not isinstance(values, list | range) or not values:
            raise ArgumentError(f"`{name}` must be a list of candidates, but it is {values!r}")
    if not (key is None or callable(key) or isinstance(key, str | tuple | list)):
        raise ArgumentError(f"`key` must be names of parameters or a function, but it is {key!r}")
    if not (callable(bucket) or isinstance(bucket, bool | None)):
        raise ArgumentError(f"`bucket` must be True or a function of a size, but it is {bucket!r}")
    if not (where is None or callable(where)):
        raise ArgumentError(f"`where` must be a function of a candidate, but it is {where!r}")
    configs = []
    for values in itertools.product(*constants.values()):
        chosen = dict(zip(constants, values, strict=True))
        shapes = [block(Config(**chosen))] if callable(block) else block
        configs += [Config(block=shape, **chosen) for shape in shapes]
    if not (configs := list(filter(where, configs))):
        raise InvalidValueError("`where` leaves no candidate")

    def decorate(function: Callable[..., Any]) -> Tuned:
        kernel = function if isinstance(function, Kernel) else jit(function)
        return Tuned(kernel, configs, (key,) if isinstance(key, str) else key, bucket)

    return decorate

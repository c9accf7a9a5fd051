"""`load_module`, and the launch of its kernels."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ptxjit.errors import (
    ArgumentError,
    DriverError,
    InvalidValueError,
    LaunchError,
    SetupError,
    counted,
)
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.cuda import images
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.observers import current_observer, observers
from ptxjit.runtime.launcher import configured, read_configuration
from ptxjit.runtime.memory.pools import Memory
from ptxjit.runtime.passing.arguments import Arguments, ArrayArgument, note_write
from ptxjit.runtime.passing.transfers import HostArray
from ptxjit.runtime.prebuilt.entries import (
    Entry,
    NoSuchEntryError,
    Parameter,
    find_entry,
    ptx_entries,
)
from ptxjit.types import Array, from_dtype

if TYPE_CHECKING:
    from ptxjit.runtime.cuda.program import CudaFunction, CudaModule
    from ptxjit.runtime.queueing.futures import Future

_NOT_FOUND = 500  # CUDA_ERROR_NOT_FOUND
_BY_VALUE = int | float | np.generic | bytes | ctypes.c_void_p | ctypes.Structure | ctypes.Union


def load_module(source: str | bytes | os.PathLike[str]) -> Module:
    """Load PTX, a cubin or a fatbin on the current device, from its text, its bytes or its path.

    Launch its kernels as `module["name"][grid, block](*args)`.
    """
    return Module(images.read_image(source))


class Module:
    """Kernels that another compiler built. Index it by name; iterating gives their symbols.

    It is unloaded by `unload`, at the end of a `with` block, or when it is dropped.
    """

    def __init__(self, image: bytes) -> None:
        self.device = get_current_device()
        self._loaded: CudaModule | None = None
        self._unloaded = False
        self._functions: dict[str, CudaFunction] = {}
        if self.device.target.name == "cuda":
            from ptxjit.runtime.cuda.device import CudaDevice
            from ptxjit.runtime.cuda.program import CudaModule

            assert isinstance(self.device, CudaDevice)
            self._loaded = CudaModule(self.device, image)
        if images.is_binary(image):
            sizes = self._on_gpu().parameter_sizes()
            self._entries = [Entry.of(name, [*map(Parameter, sizes[name])]) for name in sizes]
        else:
            self._entries = ptx_entries(image.decode(errors="replace"))

    def __repr__(self) -> str:
        return f"<ptxjit module of {len(self._entries)} kernels on device {self.device.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise ArgumentError("a module belongs to its process, and cannot be pickled or copied")

    def __getitem__(self, name: str) -> ModuleKernel:
        return ModuleKernel(self, find_entry(self._entries, name))

    def __iter__(self) -> Iterator[str]:
        return (entry.symbol for entry in self._entries)

    def __contains__(self, name: str) -> bool:
        try:
            find_entry(self._entries, name)
        except NoSuchEntryError:
            return False
        return True

    def __enter__(self) -> Module:
        return self

    def __exit__(self, *exception: object) -> None:
        self.unload()

    @property
    def handle(self) -> int:
        """The `CUmodule`, as an integer."""
        return self._on_gpu().handle

    def variable(self, name: str, dtype: Any = np.uint8) -> DeviceArray:
        """A `__device__` or `__constant__` variable, as a one-dimensional device array."""
        loaded, element = self._on_gpu(), from_dtype(dtype)
        try:
            address, nbytes = loaded.variable(name)
        except DriverError as error:
            if error.code == _NOT_FOUND:
                raise NoSuchEntryError(f"the module has no variable {name!r}") from None
            raise
        if nbytes % element.itemsize or address % element.alignment:
            raise InvalidValueError(f"the {nbytes} bytes of {name!r} are not made of {element}")
        shape, strides = (nbytes // element.itemsize,), (element.itemsize,)
        return DeviceArray(Memory(self.device, loaded), address, element, shape, strides)

    def unload(self) -> None:
        """Refuse further use. Queued work, graphs and variables keep the code until they go."""
        self._unloaded, self._loaded, self._functions = True, None, {}

    def _on_gpu(self) -> CudaModule:
        if self._unloaded:
            raise InvalidValueError("this module has been unloaded")
        if self._loaded is None:
            raise SetupError("code from another compiler needs a GPU; this is the CPU back end")
        return self._loaded

    def _function(self, symbol: str) -> CudaFunction:
        loaded, functions = self._on_gpu(), self._functions
        return functions.get(symbol) or functions.setdefault(symbol, loaded.function(symbol))


class ModuleKernel:
    """One kernel of a `Module`. Launch it as `kernel[grid, block, stream, shared_bytes](*args)`."""

    def __init__(self, module: Module, entry: Entry) -> None:
        self.module = module
        self.entry = entry
        self.symbol = entry.symbol

    def __repr__(self) -> str:
        return f"<ptxjit module kernel {self.entry}>"

    def __call__(self, *args: Any) -> None:
        raise LaunchError(f"`{self.entry}` needs a launch shape: kernel[grid, block](...)")

    def __getitem__(self, configuration: tuple[Any, ...]) -> _ModuleLauncher:
        return configured(_ModuleLauncher, self, configuration)

    @property
    def handle(self) -> int:
        """The `CUfunction`, as an integer."""
        return self.module._function(self.symbol).handle


class _ModuleLauncher:
    def __init__(self, kernel: ModuleKernel, configuration: tuple[Any, ...]) -> None:
        self._kernel = kernel
        self._shape, self.stream = read_configuration("kernel", configuration)

    def __call__(self, *args: Any) -> None:
        if observers and (observer := current_observer()):
            return observer.see("module_launch", _ModuleLauncher.__call__, self, *args)
        self._queue(args, spawning=False).finish()

    def spawn(self, *args: Any) -> Future[None]:
        """Launch, and return the future of the NumPy outputs being in place."""
        if observers and (observer := current_observer()):
            return observer.see("module_launch", _ModuleLauncher.spawn, self, *args)
        return self._queue(args, spawning=True).future(None)

    def arrays(self, args: Sequence[Any]) -> list[tuple[Any, bool]]:
        """Each array among `args`, and whether the kernel may write it."""
        entry = self._kernel.entry
        bound = zip(args, _bind(entry, args)[1], entry.parameters, strict=True)
        return [(arg, not to.const) for arg, value, to in bound if not isinstance(value, bytes)]

    def _queue(self, args: Sequence[Any], spawning: bool) -> Arguments:
        module, entry = self._kernel.module, self._kernel.entry
        arrays, values = _bind(entry, args)
        function = module._function(entry.symbol)
        function.check_shape(self._shape)
        stream = arrays.stream_for(self.stream)
        if stream.device is not module.device:
            raise InvalidValueError(
                f"the module is on device {module.device.id}, "
                f"but the launch is on device {stream.device.id}"
            )
        if spawning:
            stream.refuse_capture("a future")
        arrays.upload(arrays.types)
        for parameter, value in zip(entry.parameters, values, strict=True):
            if parameter.c_type and not parameter.const and not isinstance(value, bytes):
                note_write(value)
        stream.keep(function, arrays)
        packed = [each if isinstance(each, bytes) else _pointer(each.address) for each in values]
        memory = ctypes.create_string_buffer(b"".join(packed))
        starts = itertools.accumulate(map(len, packed), initial=ctypes.addressof(memory))
        function.launch_at(self._shape, list(starts)[:-1], stream.handle)
        return arrays


def _pointer(address: int) -> bytes:
    return bytes(ctypes.c_void_p(address))


def _bind(entry: Entry, args: Sequence[Any]) -> tuple[Arguments, list[bytes | ArrayArgument]]:
    """The arrays alone, to be moved; and for each parameter, its bytes or its array."""
    if len(args) != (count := len(entry.parameters)):
        raise ArgumentError(
            f"`{entry}` takes {counted(count, 'argument')}, but was given {len(args)}"
        )
    named = {str(number): value for number, value in enumerate(args, 1)}
    others = {k: v for k, v in named.items() if v is not None and not isinstance(v, _BY_VALUE)}
    arrays = Arguments(list(others.values()), list(others), weak_floats=True)
    arrays.refuse_lists()
    array_names = [k for k, t in zip(others, arrays.types, strict=True) if isinstance(t, Array)]
    found = {name: array for _, name, array in arrays.arrays(arrays.types) if name in array_names}
    values: list[bytes | ArrayArgument] = []
    for (name, value), parameter in zip(named.items(), entry.parameters, strict=True):
        with _naming(f"argument {name} of `{entry}`"):
            values.append(
                _array(parameter, found[name]) if name in found else parameter.encode(value)
            )
    return arrays, values


def _array(parameter: Parameter, array: ArrayArgument) -> ArrayArgument:
    parameter.check_array(array.element.dtype)
    if array.layout == "A":
        raise InvalidValueError(
            "the kernel gets only an address, so the array must be contiguous; pass a copy"
        )
    if parameter.c_type and not parameter.const and not array.writable:
        raise InvalidValueError(f"the array is read-only, but {parameter} is not `const`")
    if parameter.const and isinstance(array, HostArray):
        array.writable = False  # So that it is not copied back.
    return array


@contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except (ArgumentError, InvalidValueError) as error:
        raise type(error)(f"{what}: {error}") from None

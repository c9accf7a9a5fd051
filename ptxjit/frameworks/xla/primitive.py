"""Makes a function of device arrays and a stream into an operation that JAX can trace."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import jax

from ptxjit.errors import SetupError
from ptxjit.frameworks.xla import ffi
from ptxjit.runtime.backend import backend_name, get_current_device, gpus
from ptxjit.runtime.data import host_arrays
from ptxjit.runtime.data.arrays import DeviceArray, to_device
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.memory.layouts import contiguous_strides
from ptxjit.runtime.memory.pools import Memory
from ptxjit.runtime.queueing.failures import raise_arrived
from ptxjit.runtime.queueing.streams import Stream, new_stream, wrap_stream
from ptxjit.types import Element

_STAND_IN_ADDRESS = 256  # Aligned as XLA's buffers are.

_idle_streams: defaultdict[Device, list[Stream]] = defaultdict(list)


class Slot(NamedTuple):
    """One array of an operation. If it is an operand and a result, it is updated in place."""

    element: Element
    shape: tuple[int, ...]
    is_operand: bool
    is_result: bool

    def array(self, device: Device, address: int = _STAND_IN_ADDRESS) -> DeviceArray:
        """With no address, one that has only a type and a shape."""
        strides = contiguous_strides(self.shape, self.element.itemsize, "C")
        return DeviceArray(
            Memory(device), address, self.element, self.shape, strides, self.is_result
        )


class Primitive:
    """`work(arrays, stream)` queues the operation. It is given an array for each of `slots`."""

    def __init__(
        self,
        work: Callable[[Sequence[DeviceArray], Stream], None],
        slots: Sequence[Slot],
        description: str,
    ) -> None:
        self._work = work
        self._slots = slots
        self._operands = [at for at, slot in enumerate(slots) if slot.is_operand]
        self._results = [at for at, slot in enumerate(slots) if slot.is_result]
        self._name = ffi.register(self._serve, f"{description} {slots}")

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        """Given something for each slot, of which only operands count, gives the results."""
        results = [self._slots[at] for at in self._results]
        call = jax.ffi.ffi_call(
            ffi.TARGET,
            [jax.ShapeDtypeStruct(each.shape, each.element.dtype) for each in results],
            vmap_method="sequential",
            # XLA copies such an operand first, but only if its value is needed again.
            input_output_aliases={
                number: self._results.index(at)
                for number, at in enumerate(self._operands)
                if self._slots[at].is_result
            },
        )
        operands = [arrays[at] for at in self._operands]
        return varying_as(operands, call(*varying_as(operands, operands), server=self._name))

    def _serve(self, call: ffi.Call) -> None:
        buffers = dict(zip(self._operands, call.operands, strict=True))
        buffers.update(zip(self._results, call.results, strict=True))
        addresses = {at: buffer.address for at, buffer in buffers.items()}
        if call.ordinal is not None:
            self._serve_gpu(addresses, call.ordinal, call.stream or 0)
        elif backend_name() == "cpu":
            with _completed() as stream:
                self._work(self._arrays(stream.device, addresses), stream)
        else:
            self._serve_through_copies(addresses)

    def _serve_gpu(self, addresses: dict[int, int], ordinal: int, handle: int) -> None:
        if backend_name() != "cuda":
            raise SetupError("JAX is computing on a GPU, but kernels are running on the CPU")
        device = gpus[ordinal]
        with nullcontext() if device is get_current_device() else device:
            stream = wrap_stream(device, handle)
            raise_arrived(device, stream.failures)
            self._work(self._arrays(device, addresses), stream)

    def _serve_through_copies(self, addresses: dict[int, int]) -> None:
        """JAX is computing on the host, and kernels on a GPU."""
        with _completed() as stream:
            arrays, on_host = self._arrays(stream.device, {}), {}
            for at, address in addresses.items():
                slot = self._slots[at]
                on_host[at] = host_arrays.array_at(address, slot.element.dtype, slot.shape)
                arrays[at] = to_device(on_host[at], stream, copy=slot.is_operand)
            self._work(arrays, stream)
            for at in self._results:
                arrays[at].copy_to_host(on_host[at], stream)

    def _arrays(self, device: Device, addresses: dict[int, int]) -> list[DeviceArray]:
        return [
            slot.array(device, addresses.get(at, _STAND_IN_ADDRESS))
            for at, slot in enumerate(self._slots)
        ]


def varying_as(models: Sequence[Any], arrays: Sequence[Any]) -> list[Any]:
    """Under `shard_map`, marks `arrays` as differing between devices wherever any model does."""
    axes = frozenset[Any]().union(*map(_varying_axes, models))
    marked = list(arrays)
    for at, array in enumerate(arrays if axes else ()):
        if array is not None and (missing := axes - _varying_axes(array)):
            marked[at] = jax.lax.pcast(array, tuple(sorted(missing)), to="varying")
    return marked


def _varying_axes(array: Any) -> frozenset[Any]:
    type = None if array is None else jax.typeof(array)
    if hasattr(type, "manual_axis_type"):
        return frozenset(type.manual_axis_type.varying)  # type: ignore[union-attr]
    return frozenset(getattr(type, "vma", ()))  # Before JAX 0.10.


@contextmanager
def _completed() -> Iterator[Stream]:
    """A stream that nothing else uses, so that a failure goes to the call that caused it."""
    idle = _idle_streams[device := get_current_device()]
    try:
        stream = idle.pop()
    except IndexError:
        stream = new_stream(device, blocking=False)
    with stream.auto_synchronize():
        yield stream
    idle.append(stream)

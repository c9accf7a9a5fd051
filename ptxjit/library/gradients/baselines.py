"""What the arrays of other libraries held when a tape began, which no source can have affected."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from ptxjit.errors import PtxjitError
from ptxjit.library.gradients.elements import holds_floats
from ptxjit.library.gradients.images import duplicate
from ptxjit.library.gradients.reachable import reachable_from_block
from ptxjit.library.gradients.tensor_history import is_dense, is_tensor, owns_its_memory
from ptxjit.library.gradients.watching import as_words, bytes_of
from ptxjit.library.ndarray.queueing import queue_for
from ptxjit.runtime.data import copies, host_arrays
from ptxjit.runtime.data.arrays import DeviceArray, adopt
from ptxjit.runtime.data.importing import host_array
from ptxjit.runtime.devices.interface import local
from ptxjit.runtime.memory.pools import Allocation
from ptxjit.types import from_dtype

# A block may name a whole data set, of which it uses little.
_MOST_BYTES = 64 << 20
_FOREIGN_CLASSES = ("torch", "Tensor"), ("cupy", "ndarray")


@dataclass(eq=False)
class _Baseline:
    start: int
    end: int
    array: Any  # Holding it keeps a newer array from taking its address.
    copy: Any  # Of all the bytes from `start` to `end`. None if they cannot change.

    def view(self, like: Any) -> Any:
        """What `like`, which lies within it, held."""
        if isinstance(like, DeviceArray):
            address = self.copy.span[0] + like.address - self.start
            return DeviceArray(self.copy.memory, address, like.element, like.shape, like.strides)
        offset = host_arrays.address_of(like) - self.start
        return np.ndarray(like.shape, like.dtype, self.copy, offset, like.strides)


class Baselines:
    def __init__(self) -> None:
        self._all: list[_Baseline] = []
        self._numbers: dict[int, np.generic] = {}

    def add_reachable(self, frame: FrameType) -> None:
        """Take those that the block which `frame` is entering seems to use, the smallest first."""
        foreign = (getattr(sys.modules.get(module), name, ()) for module, name in _FOREIGN_CLASSES)
        immutable = getattr(sys.modules.get("jax"), "Array", ())
        wanted: Any = np.ndarray, np.floating, DeviceArray, immutable, *foreign
        sized = []
        for value in reachable_from_block(frame, wanted):
            if isinstance(value, np.generic):
                self._numbers[id(value)] = value
            elif (array := _exposed_floats(value)) is not None:
                start, end = span_of(array)
                if isinstance(value, immutable):
                    self._all.append(_Baseline(start, end, array, None))
                else:
                    sized.append((end - start, array))
        room = _MOST_BYTES
        for nbytes, array in sorted(sized, key=lambda pair: pair[0]):
            if (room := room - nbytes) >= 0:
                self._add_array(array)

    def add(self, value: Any) -> None:
        """`value` is a constant as it stands."""
        if isinstance(value, np.generic):
            self._numbers[id(value)] = value
        elif (array := _exposed_floats(value)) is not None:
            self._add_array(array)

    def _add_array(self, array: Any) -> None:
        start, end = span_of(array)
        copy: Any
        if isinstance(array, np.ndarray):
            host_arrays.await_access(array)
            copy = host_arrays.array_at(start, np.dtype(np.uint8), (end - start,)).copy()
        else:
            with queue_for(array) as stream:
                if stream.capturing:
                    return
                copy = duplicate(array, stream)
                stream.synchronize()  # The other library may write it from any stream.
        self._all.append(_Baseline(start, end, array, copy))

    def has_number(self, number: np.generic) -> bool:
        return id(number) in self._numbers

    def is_unchanged(self, array: Any, excused: list[Any]) -> bool | None:
        """None if it has no baseline. Changes to the arrays in `excused` do not count."""
        found = self._around(array)
        for baseline in found:
            if baseline.copy is None:
                return True
            for part in excused:
                if baseline in self._around(part):
                    _assign(baseline.view(part), part)
            if _are_equal(baseline.view(array), array):
                return True
        return False if found else None

    def _around(self, array: Any) -> list[_Baseline]:
        (start, end), is_host = span_of(array), isinstance(array, np.ndarray)
        return [
            each
            for each in reversed(self._all)
            if each.start <= start and end <= each.end
            if isinstance(each.array, np.ndarray) == is_host
        ]


def span_of(array: Any) -> tuple[int, int]:
    return host_arrays.span_of(array) if isinstance(array, np.ndarray) else array.span


def _exposed_floats(value: Any) -> Any:
    """`value` as a device array or NumPy's, if it has floats that can change unseen."""
    if isinstance(value, DeviceArray):
        if type(value.memory) is Allocation and not value.memory.is_exported:
            return None
    elif is_tensor(value) and (not is_dense(value) or owns_its_memory(value)):
        return None
    try:
        array: Any = host_array(value) if (found := adopt(value)) is None else found
        is_usable = array is not None and array.size and holds_floats(from_dtype(array.dtype))
    except (PtxjitError, TypeError, ValueError, RuntimeError):  # No kernel could take it.
        return None
    if is_usable and isinstance(array, DeviceArray):
        is_usable = local.graph is None and not array.memory.closed
    return array if is_usable else None


def _assign(destination: Any, source: Any) -> None:
    if isinstance(source, np.ndarray):
        host_arrays.await_access(source)
        destination[...] = source
    else:
        with queue_for(source) as stream:
            copies.copy(destination, source, stream)


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray):
        return bytes_of(one) == bytes_of(other)
    return not (as_words(one) != as_words(other)).any()


def is_zero(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return not bytes_of(array).lstrip(b"\0")
    return not as_words(array).any()

"""Host and device arrays, handled alike, for the functions that take whole arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.runtime.data import versions, wrapping
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.memory.layouts import Window, byte_span
from ptxjit.runtime.memory.pools import Allocation
from ptxjit.runtime.queueing.ordering import Ordering, names_a_stream
from ptxjit.runtime.queueing.streams import Stream, as_stream
from ptxjit.types import Signature, Type

AnyArray = DeviceArray | NDArray[Any]

_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "V": 2, "c": 3}
_PLAIN = {int, float, type(None), np.ndarray}  # No library's stream goes with these.


def as_array(name: str, value: Any) -> AnyArray:
    """A device array, another library's included, or else whatever NumPy makes an array of."""
    try:
        found = _existing(value)
        return np.asarray(wrapping.host_array(np.array(value))) if found is None else found
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"`{name}` cannot be used as an array: {error}") from None


def as_output(name: str, value: Any) -> AnyArray:
    """The same memory as `value`, which is to be written."""
    array = _existing(value)
    if array is None:
        raise ArgumentError(f"`{name}` must be an array, but it is a {type(value).__name__}")
    if not (array.writable if isinstance(array, DeviceArray) else array.flags.writeable):
        raise InvalidValueError(f"`{name}` is read-only")
    if 0 in array.strides and array.size:
        if any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True)):
            raise InvalidValueError(f"`{name}` is broadcast, so its elements share memory")
    # A launch would not know whose a NumPy array is, and some results arrive by a copy.
    versions.note_write(value)
    return array


def _existing(value: Any) -> AnyArray | None:
    adopted = value if type(value) is DeviceArray else wrapping.adopt(value)
    return wrapping.host_array(value) if adopted is None else adopted


def ordered(values: Iterable[Any], stream: Any) -> AbstractContextManager[Stream]:
    """The stream for work on `values`, ordered with other libraries' streams as a launch is."""
    values = list(values)
    if all(type(v) in _PLAIN or (type(v) is DeviceArray and not v.follows) for v in values):
        return nullcontext(as_stream(stream))
    return _ordered_with_libraries(values, stream)


@contextmanager
def _ordered_with_libraries(values: Iterable[Any], stream: Any) -> Iterator[Stream]:
    given, named = as_stream(stream), names_a_stream(stream)
    arrays = [array for value in values if (array := wrapping.adopt(value, hold=False)) is not None]
    with Ordering(arrays, given, named) as queue:
        yield queue
    if queue is not given and not queue.capturing:
        given.wait_for(queue)  # A result that is made here is ours, and follows no library.


def result_type(function: Kernel, types: tuple[Type, ...]) -> Any:
    """What a device function returns for arguments of these types."""
    return function.dispatcher.specialise(Signature(None, types)).typed.signature.return_type


def can_store(result: np.dtype[Any], into: np.dtype[Any]) -> bool:
    """NumPy's "same kind" rule, in which bfloat16 counts as a float and all integers are alike."""
    if result.kind in "mMSU" or into.kind in "MSU":
        return result.kind == into.kind
    return _KIND_RANKS.get(result.kind, 0) <= _KIND_RANKS.get(into.kind, 3)


def check_storable(name: str, result: np.dtype[Any], out: AnyArray) -> None:
    if not can_store(result, out.dtype):
        raise ArgumentError(f"`{name}` holds {out.dtype}, which cannot take a result of {result}")


def restrided(array: AnyArray, shape: Sequence[int], strides: Sequence[int]) -> AnyArray:
    """A view of the same elements, or of some of them repeated."""
    if (tuple(shape), tuple(strides)) == (array.shape, array.strides):
        return array
    if isinstance(array, DeviceArray):
        return array._viewed(Window(tuple(shape), tuple(strides)))
    bits = array.view(f"V{array.itemsize}")  # `as_strided` knows only NumPy's own dtypes.
    return np.lib.stride_tricks.as_strided(bits, shape, strides).view(array.dtype)


def address_of(array: AnyArray) -> int:
    return array.address if isinstance(array, DeviceArray) else int(array.ctypes.data)


def is_same_view(one: AnyArray, other: AnyArray) -> bool:
    places = [(address_of(x), x.shape, x.strides, x.dtype.itemsize) for x in (one, other)]
    return places[0] == places[1]


def may_overlap(one: AnyArray, other: AnyArray) -> bool:
    if isinstance(one, DeviceArray) and isinstance(other, DeviceArray):
        if type(one.memory) is type(other.memory) is Allocation and one.memory is not other.memory:
            return False
    (start, end), (other_start, other_end) = _span(one), _span(other)
    return max(start, other_start) < min(end, other_end)


def _span(array: AnyArray) -> tuple[int, int]:
    return byte_span(address_of(array), array.shape, array.strides, array.dtype.itemsize)


def copied(array: AnyArray, stream: Any) -> AnyArray:
    """A C-contiguous copy, in the same memory as `array`."""
    return array.copy(order="C", stream=stream) if isinstance(array, DeviceArray) else array.copy()


def on_host(array: DeviceArray, stream: Stream) -> NDArray[Any]:
    result: NDArray[Any] = array.copy_to_host(stream=stream)
    stream.synchronize()
    return result


def as_results(given: Sequence[Any], outputs: Sequence[AnyArray], numba_rules: bool) -> list[Any]:
    """What a ufunc returns: the outputs as they were `given`. Numba gives its own view of one."""
    if not given:
        return list(outputs)
    pairs = zip(given, outputs, strict=True)
    return [ours if numba_rules and isinstance(ours, DeviceArray) else each for each, ours in pairs]

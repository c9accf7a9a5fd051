"""`sum`, `min`, `max`, `argmin`, `argmax`, `any`, `all` and `@`. The kernels are in `folding`."""

from __future__ import annotations

import functools
import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.library.ndarray import folding
from ptxjit.library.ndarray.elementwise import astype, is_arithmetic
from ptxjit.library.ndarray.folding import BATCH, THREADS, Fold
from ptxjit.library.ndarray.queueing import queue_for
from ptxjit.runtime.data import host_arrays
from ptxjit.runtime.data.arrays import DeviceArray, device_array
from ptxjit.runtime.devices.interface import Device, local
from ptxjit.runtime.devices.observers import current_observer, observers
from ptxjit.runtime.memory.layouts import Shape, as_axes
from ptxjit.runtime.memory.pools import Memory
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.types import from_dtype

_MOST_BLOCKS = 1024  # Enough to fill a GPU.
_SHORT_ROW = 64  # One thread folds a row of up to this many elements.
_POSITION = np.dtype(np.int64)
_OF_NOTHING = {"sum": 0, "any": False, "all": True}
_ON_HOST: dict[str, Any] = {
    "sum": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "all": np.logical_and,
    "any": np.logical_or,
}


class _Parts:
    """Pinned memory in which a kernel leaves the parts of a total, which spares a copy."""

    def __init__(self, device: Device, dtypes: tuple[np.dtype[Any], ...]) -> None:
        self.on_host: list[NDArray[Any]] = []
        self.on_device: tuple[DeviceArray, ...] = ()
        for dtype in dtypes:
            address = device.allocate_host(_MOST_BLOCKS * dtype.itemsize)
            weakref.finalize(self, device.free_host, address).atexit = False
            form = from_dtype(dtype), (_MOST_BLOCKS,), (dtype.itemsize,)
            self.on_host.append(host_arrays.array_at(address, dtype, (_MOST_BLOCKS,)))
            self.on_device += (DeviceArray(Memory(device), device.mapped_address(address), *form),)


_idle: defaultdict[tuple[Device, Fold], list[_Parts]] = defaultdict(list)


def total(name: str, array: DeviceArray, axis: Any, dtype: Any, keepdims: bool) -> Any:
    """What NumPy's method `name` gives: a NumPy scalar if no axis is left, or a device array."""
    if observers and (observer := current_observer()):
        return observer.see("total", total, name, array, axis, dtype, keepdims)
    if name in ("any", "all") and array.dtype.kind in "mM":
        array = array.view(np.int64)
    fold, result_type = _plan(name, array.dtype, None if dtype is None else from_dtype(dtype).dtype)
    if dtype is not None and fold.dtype != result_type:
        array = astype(array, result_type, copy=False)  # Each element rounds before it is added.
    if axis is None and not keepdims and len(array.shape) == 1 and array.shape[0]:
        return _as_scalar(_whole(fold, (array,)), result_type)
    if name.startswith("arg") and isinstance(axis, tuple):
        raise ArgumentError(f"`{name}` takes one axis, or None")
    folded = list(range(array.ndim)) if axis is None else sorted(as_axes(axis, array.ndim))
    kept = [each for each in range(array.ndim) if each not in folded]
    length = math.prod(array.shape[each] for each in folded)
    if not length and name not in _OF_NOTHING:
        raise InvalidValueError(f"there is no `{name}` of no elements")
    if not name.startswith("arg"):  # In the order of memory, the axes can more often be merged.
        folded.sort(key=lambda each: -abs(array.strides[each]))
    ordered = array.transpose(kept + folded)
    if not kept and not keepdims:
        found = _whole(fold, (ordered.reshape(-1),)) if length else _OF_NOTHING[name]
        return _as_scalar(found, result_type)
    shape: Shape = ordered.shape[: len(kept)]
    if keepdims:
        shape = tuple(1 if at in folded else extent for at, extent in enumerate(array.shape))
    with queue_for(array) as queue:
        if array.size:
            result = _of_rows(fold, (ordered.reshape(-1, length, stream=queue),), queue)
        else:
            result = device_array(shape, result_type, stream=queue)
            result.fill(_OF_NOTHING.get(name, 0), queue)
    return astype(result.reshape(shape), result_type, copy=False)


def matmul(left: DeviceArray, right: Any) -> Any:
    if not isinstance(right, DeviceArray):
        return NotImplemented
    if observers and (observer := current_observer()):
        return observer.see("product", matmul, left, right)
    if len(left.shape) != 1 or left.shape != right.shape:
        advice = "for matrices, use CuPy or PyTorch on the same memory"
        raise InvalidValueError(
            f"`@` takes two vectors of one length, not shapes {left.shape} and {right.shape}"
            + (f"; {advice}" if max(left.ndim, right.ndim) > 1 else "")
        )
    fold, result_type = _product_plan(left.dtype, right.dtype)
    return _as_scalar(_whole(fold, (left, right)) if left.shape[0] else 0, result_type)


@functools.cache
def _plan(name: str, own: np.dtype[Any], asked: np.dtype[Any] | None) -> tuple[Fold, np.dtype[Any]]:
    """The fold for elements of type `own`, and the type of its result."""
    wanted = own if asked is None else asked
    kinds = {own.kind, wanted.kind}
    misuses_time = name == "sum" and kinds & {"m", "M"} and kinds != {"m"}
    drops_part = own.kind == "c" and wanted.kind not in "cb"
    if not (is_arithmetic(own) and is_arithmetic(wanted)) or misuses_time or drops_part:
        as_what = "" if asked is None else f" as {asked}"
        raise ArgumentError(f"`{name}` cannot take an array of {own}{as_what}")
    if name.startswith("arg"):
        return Fold(name, folding.element_and_position, own), _POSITION
    if name == "sum":
        result = np.zeros(1, own).sum(dtype=asked).dtype
        return Fold(name, folding.element, _working_type(result)), result
    result = np.dtype(bool) if name in ("any", "all") else own
    return Fold(name, folding.element, result), result


@functools.cache
def _product_plan(left: np.dtype[Any], right: np.dtype[Any]) -> tuple[Fold, np.dtype[Any]]:
    if not all(is_arithmetic(each) and each.kind not in "mM" for each in (left, right)):
        raise ArgumentError(f"`@` cannot take {left} and {right}")
    result = (np.zeros(1, left) @ np.zeros(1, right)).dtype
    return Fold("sum", folding.product, _working_type(result)), result


def _working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Half precision, or less, is added up in single."""
    return np.dtype(np.float32) if dtype.kind in "fV" and dtype.itemsize <= 2 else dtype


def _as_scalar(value: Any, dtype: np.dtype[Any]) -> Any:
    return value if type(value) is dtype.type else np.array(value).astype(dtype)[()]


def _carried(fold: Fold) -> tuple[np.dtype[Any], ...]:
    return (fold.dtype, _POSITION) if fold.name.startswith("arg") else (fold.dtype,)


def _whole(fold: Fold, vectors: tuple[DeviceArray, ...]) -> Any:
    queue = local.stream
    for each in vectors:
        if queue is None or each.follows or each.home or each.device is not queue.device:
            with queue_for(*vectors) as queue:
                queue.refuse_capture("a total that goes to the host")
                return _whole_on(queue, fold, vectors)
    assert queue is not None
    return _whole_on(queue, fold, vectors)


def _whole_on(queue: Stream, fold: Fold, vectors: tuple[DeviceArray, ...]) -> Any:
    idle = _idle[queue.device, fold]
    try:
        parts = idle.pop()
    except IndexError:
        parts = _Parts(queue.device, _carried(fold))
    count = min(-(-vectors[0].shape[0] // (THREADS * BATCH)), _MOST_BLOCKS)
    folding.by_blocks(fold)[count, THREADS, queue](vectors, parts.on_device, count)
    queue.synchronize()
    if count == 1:
        found = parts.on_host[-1][0]
    else:
        found = _finished(fold, *(each[:count] for each in parts.on_host))
    idle.append(parts)  # Only once its kernel is known to have ended.
    return found


def _finished(fold: Fold, values: NDArray[Any], positions: NDArray[Any] | None = None) -> Any:
    if positions is not None:
        order = positions.argsort()
        return positions[order[getattr(values[order], fold.name)()]]
    with np.errstate(all="ignore"):
        return _ON_HOST[fold.name].reduce(values, dtype=type(values.dtype))


def _of_rows(fold: Fold, arrays: tuple[DeviceArray, ...], queue: Stream) -> DeviceArray:
    """A column with the total of each row."""
    (rows, length), (between_rows, within_row) = arrays[0].shape, arrays[0].strides
    if length <= _SHORT_ROW or (rows >= _SHORT_ROW and abs(between_rows) < abs(within_row)):
        parts = min(-(-length // _SHORT_ROW), -(-_MOST_BLOCKS * THREADS // rows))
        kernel, blocks = folding.by_threads(fold), -(-rows * parts // THREADS)
    else:
        parts = min(-(-length // (THREADS * BATCH)), -(-_MOST_BLOCKS // rows))
        kernel, blocks = folding.by_blocks(fold), rows * parts
    outs = tuple(device_array((rows, parts), each, stream=queue) for each in _carried(fold))
    kernel[blocks, THREADS, queue](arrays, outs, parts)
    if parts == 1:
        return outs[-1]
    read = folding.element if len(outs) == 1 else folding.part_and_position
    return _of_rows(fold._replace(read=read), outs, queue)

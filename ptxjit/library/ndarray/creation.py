"""New device arrays with NumPy's initial values."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.intrinsics.grid import grid
from ptxjit.library import operands
from ptxjit.library.ndarray.elementwise import astype
from ptxjit.library.universal import BLOCK
from ptxjit.library.words import converted
from ptxjit.runtime.data.arrays import DeviceArray, described, device_array
from ptxjit.runtime.devices.observers import show_operands
from ptxjit.runtime.jit import jit
from ptxjit.runtime.memory.layouts import Shape
from ptxjit.runtime.queueing.ordering import names_a_stream, stream_on
from ptxjit.types import FROM_ML_DTYPES, from_dtype


def zeros(
    shape: int | Shape, dtype: Any = np.float64, order: str = "C", *, stream: Any = 0
) -> DeviceArray:
    """A device array of zeros."""
    return _full_of(shape, np.zeros((), _dtype(dtype)), order, stream)


def ones(
    shape: int | Shape, dtype: Any = np.float64, order: str = "C", *, stream: Any = 0
) -> DeviceArray:
    """A device array of ones."""
    return _full_of(shape, np.ones((), _dtype(dtype)), order, stream)


def _full_of(shape: int | Shape, element: Any, order: str, stream: Any) -> DeviceArray:
    # A tape trusts Python's numbers to be constants, and not NumPy's.
    value = element.item() if element.dtype.fields is None else element
    return full(shape, value, element.dtype, order, stream=stream)


def full(
    shape: int | Shape, fill_value: Any, dtype: Any = None, order: str = "C", *, stream: Any = 0
) -> DeviceArray:
    """A device array of `fill_value`, which is broadcast, and gives the dtype if none is given."""
    if dtype is None:
        dtype = operands.as_array("fill_value", fill_value).dtype
    result = device_array(shape, dtype, order=order, stream=stream)
    if isinstance(fill_value, DeviceArray):
        fill_value = astype(fill_value, dtype, copy=False)
    result.setitem(..., fill_value, stream)
    return result


def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None, stream: Any = 0) -> DeviceArray:
    """`zeros` with the shape, dtype and order of `a`, and on its device if it has one."""
    return zeros(**_like(a, dtype, shape, stream))


def ones_like(a: Any, dtype: Any = None, *, shape: Any = None, stream: Any = 0) -> DeviceArray:
    """`ones` with the shape, dtype and order of `a`, and on its device if it has one."""
    return ones(**_like(a, dtype, shape, stream))


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, stream: Any = 0
) -> DeviceArray:
    """`full` with the shape, dtype and order of `a`, and on its device if it has one."""
    return full(fill_value=fill_value, **_like(a, dtype, shape, stream))


def _dtype(dtype: Any) -> np.dtype[Any]:
    return from_dtype(np.float64 if dtype is None else dtype).dtype


def _like(a: Any, dtype: Any, shape: Any, stream: Any) -> dict[str, Any]:
    model = operands.as_array("a", a)
    if isinstance(model, DeviceArray) and not names_a_stream(stream):
        stream = stream_on(model.device, 0)
    given = {"dtype": dtype, "shape": shape, "stream": stream}
    return described(model) | {name: each for name, each in given.items() if each is not None}


@jit(fma=False)
def _count_up(out: Any, first: Any, second: Any) -> None:
    at = grid(1)
    if at < len(out):
        value = converted(first + converted(at, first) * (second - first), first)
        out[at] = value if at > 1 else second if at else first


def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, stream: Any = 0
) -> DeviceArray:
    """The real numbers that `np.arange` gives, in a device array."""
    if stop is None:
        start, stop = 0, start
    bounds = start, stop, 1 if step is None else step
    if not all(isinstance(each, numbers.Real) for each in bounds):
        raise ArgumentError(f"`arange` takes real numbers, but was given {bounds}")
    if dtype is None:
        dtype = np.result_type(np.int64, *(np.array(each).dtype for each in bounds))
    dtype = _dtype(dtype)
    if dtype.kind not in "iufc" and from_dtype(dtype) not in FROM_ML_DTYPES:
        raise ArgumentError(f"`arange` cannot give {dtype}")
    # The difference of two narrow integers could wrap.
    start, stop, step = (int(x) if isinstance(x, np.integer) else x for x in bounds)
    if not step or not math.isfinite(steps := (stop - start) / step):
        raise InvalidValueError(f"`arange` cannot count from {start} to {stop} in steps of {step}")
    count = max(math.ceil(steps), int(start < stop if step > 0 else start > stop))
    result = device_array(count, dtype, stream=stream)
    if count:
        show_operands(bounds)
        leading = np.array([start, start + step if count > 1 else start], dtype)
        if dtype.kind in "fV" and dtype.itemsize <= 2:
            leading = leading.astype(np.float32)
        _count_up[-(-count // BLOCK), BLOCK, stream](result, *leading)
    return result

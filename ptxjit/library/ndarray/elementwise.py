"""The operators of device arrays, and `astype`. NumPy itself says which types they work in."""

from __future__ import annotations

import functools
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptxjit.errors import ArgumentError, InvalidValueError, PtxjitError
from ptxjit.intrinsics.iterators import unroll
from ptxjit.library import operands
from ptxjit.library.broadcasting import Shape, common_shape
from ptxjit.library.ndarray.queueing import queue_for, uploaded
from ptxjit.library.ufuncs import order_of, safe_from
from ptxjit.library.universal import BLOCK, Mapped, Universal, is_array, shape_of
from ptxjit.library.words import converted
from ptxjit.runtime.data.arrays import DeviceArray, device_array
from ptxjit.runtime.devices.interface import Device, local
from ptxjit.runtime.devices.observers import show_operands
from ptxjit.runtime.fast import records
from ptxjit.runtime.launcher import Launcher
from ptxjit.runtime.memory.layouts import Window
from ptxjit.runtime.memory.pools import Allocation
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.types import Element, Layout, Number, Time, from_dtype, int64, uint64

_MOST_REPEATS = 1024
_WEAK = int, float, complex
_NUMBERS = {bool, *_WEAK, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")}
_COMPARISONS = np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal
_POWERS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}  # NumPy's own shortcuts.

Cast = Callable[[Any], Any]


class ScalarOverflowError(PtxjitError, OverflowError):
    """A Python integer does not fit the type of the array that it meets."""


class _Repeat(NamedTuple):
    """How to make a call whose operands are laid out like those of an earlier one."""

    device: Device
    launch: Launcher
    casts: list[tuple[int, Cast]]  # For the scalars, by position.
    windows: list[tuple[int, Window]]
    nbytes: int
    form: tuple[Element, Shape, Shape, bool, Layout]  # Of the result.
    record: tuple[bytes, bytes]  # Its launch record, before and after the address.


_repeats: dict[tuple[Any, ...], _Repeat] = {}


class _Loop(Universal):
    """A function of scalars. Its array operands, and then its result, convert to `dtypes`."""

    def __init__(self, function: Any, name: str, dtypes: Sequence[np.dtype[Any]]) -> None:
        models = tuple(np.zeros((), dtype)[()] for dtype in dtypes)

        def compute(items: Any, are_arrays: Any) -> Any:
            typed: Any = ()
            for at in unroll(range(len(items))):
                typed += (converted(items[at], models[at]) if are_arrays[at] else items[at],)
            return converted(function(*typed), models[-1])

        compute.__name__ = name
        super().__init__(compute, None, {})

    def run(self, values: Sequence[Any], updates: bool, queue: Stream) -> Mapped | None:
        """The last of `values` gets the result. If this `updates` it, it is the first operand."""
        key = self.py_func, tuple(map(is_array, values[:-1])), updates
        return self._map(_computing, key, values, [0] * len(values), values[-1].shape, queue)


_loop = functools.cache(_Loop)


def _computing(compute: Any, are_arrays: tuple[bool, ...], updates: bool) -> Any:
    def visit(index: Any, values: Any) -> None:
        items: Any = (values[-1][index],) if updates else ()
        for at in unroll(range(len(are_arrays))):
            items += (values[at][index] if are_arrays[at] else values[at],)
        values[-1][index] = compute(items, (True,) + are_arrays if updates else are_arrays)

    return visit


def _key(purpose: Any, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """All that decides how a call is checked and launched. It is empty for an unusual call."""
    key: tuple[Any, ...] = (purpose,)
    for each in inputs:
        cls = type(each)
        if cls is DeviceArray and not (each.follows or each.home):
            key += each.device, each.element, each.shape, each.strides
        elif cls in _NUMBERS:
            key += (cls,)
        else:
            return ()
    return key


def apply(ufunc: np.ufunc, *inputs: Any) -> Any:
    """`ufunc(*inputs)` in a new device array, or NotImplemented if an operand is not for us."""
    key = _key(ufunc, inputs)
    known, queue = _repeats.get(key), local.stream
    if known is None or queue is None or queue.device is not known.device:
        return _apply(ufunc, inputs, key)
    device, launch, casts, windows, nbytes, form, (before, after) = known
    memory = Allocation(device, nbytes)
    result = DeviceArray(memory, address := memory.address, *form)
    result.launch_record = before + records.pack_address(address) + after
    device.note_unwritten(address, nbytes)
    if casts or windows:
        launch(*_prepared([*inputs, result], known))
    else:
        launch(*inputs, result)
    return result


def update(ufunc: np.ufunc, array: DeviceArray, *others: Any) -> DeviceArray:
    """`ufunc(array, *others, out=array)`."""
    key = _key((update, ufunc), (array, *others))
    known, queue = _repeats.get(key), local.stream
    if known is None or queue is None or queue.device is not known.device or not array.writable:
        return _update(ufunc, array, others, key)
    for other in others:
        if type(other) is DeviceArray and operands.may_overlap(other, array):
            return _update(ufunc, array, others, ())
    known.launch(*_prepared([*others, array], known))
    return array


def _prepared(values: list[Any], known: _Repeat) -> list[Any]:
    for at, cast in known.casts:
        values[at] = cast(values[at])
    for at, window in known.windows:
        values[at] = values[at]._viewed(window)
    return values


def _apply(ufunc: np.ufunc, given: Sequence[Any], key: tuple[Any, ...]) -> Any:
    show_operands(given)
    inputs = list(map(_operand, given))
    if any(each is None for each in inputs):
        return NotImplemented
    with queue_for(*inputs) as queue:
        dtypes = _loop_types(ufunc, inputs, None)
        shape = common_shape(list(map(shape_of, inputs)))
        result = device_array(shape, dtypes[-1], order=order_of(inputs, shape), stream=queue)
        _run(ufunc, dtypes, inputs, result, False, key, queue)
    return result


def _update(
    ufunc: np.ufunc, array: DeviceArray, given: Sequence[Any], key: tuple[Any, ...]
) -> DeviceArray:
    show_operands(given)
    # To decline an operand would let Python rebind the name, and leave the array as it was.
    others = [x if (x := _operand(each)) is not None else _any_array(each) for each in given]
    array._check_writable()
    operands.as_output("the left operand", array)
    with queue_for(array, *others) as queue:
        dtypes = _loop_types(ufunc, [array, *others], array.dtype)
        shape = common_shape([array.shape, *map(shape_of, others)])
        if shape != array.shape:
            raise InvalidValueError(f"an array of shape {array.shape} cannot hold one of {shape}")
        safe = [safe_from([array], each, queue) for each in others]
        is_copied = any(one is not other for one, other in zip(safe, others, strict=True))
        _run(ufunc, dtypes, safe, array, True, () if is_copied else key, queue)
    return array


def _run(
    ufunc: np.ufunc,
    dtypes: tuple[np.dtype[Any], ...],
    inputs: list[Any],
    out: DeviceArray,
    updates: bool,
    key: tuple[Any, ...],
    queue: Stream,
) -> None:
    """Launch, and remember how under `key`. If this `updates`, `inputs` lacks the first, `out`."""
    values, casts = [*inputs, out], []
    for at, (each, dtype) in enumerate(zip(inputs, dtypes[-1 - len(inputs) : -1], strict=True)):
        if isinstance(each, np.ndarray):
            values[at] = uploaded(each, queue)
        elif not is_array(each):
            is_by_value = ufunc in _COMPARISONS and type(each) is int and dtype.kind in "iu"
            cast = _compared if is_by_value else _cast_to(dtype)
            values[at] = cast(each)
            if cast is not type(each):
                casts.append((at, cast))
    checks_values = ufunc is np.power and dtypes[1].kind == "i"
    if checks_values and out.size and values[-2].min() < 0:
        raise InvalidValueError("integers cannot be raised to negative integer powers")
    mapped = _loop(ufunc, ufunc.__name__, dtypes).run(values, updates, queue)
    if mapped and key and not checks_values:
        if len(_repeats) >= _MOST_REPEATS:
            _repeats.clear()
        launch, windows = mapped.kernel[mapped.blocks, BLOCK], list(mapped.windows.items())
        form = out.element, out.shape, out.strides, True, out.layout
        record = records.around_address(out)
        _repeats[key] = _Repeat(out.device, launch, casts, windows, out.nbytes, form, record)


def _operand(value: Any) -> Any:
    """A scalar, a device array, or the array for a list. None leaves it to the other operand."""
    if type(value) in _WEAK or isinstance(value, DeviceArray | np.generic):
        return value
    if isinstance(value, (*_WEAK, list, tuple, range)):
        try:
            array = np.array(value)
        except ValueError:
            return None
        return array[()] if array.dtype.kind in "biufcmM" else None
    return None


def _any_array(value: Any) -> Any:
    array = operands.as_array("the right operand", value)
    if not isinstance(array, DeviceArray):
        from_dtype(array.dtype)
    return array


def _loop_types(
    ufunc: np.ufunc, inputs: Sequence[Any], out: np.dtype[Any] | None
) -> tuple[np.dtype[Any], ...]:
    """The types to which NumPy converts the inputs, and that of the result."""
    kinds: list[Any] = [type(each) if type(each) in _WEAK else each.dtype for each in inputs]
    listed = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
    try:
        dtypes: tuple[np.dtype[Any], ...] = ufunc.resolve_dtypes((*kinds, None))
    except TypeError as error:
        raise ArgumentError(f"`{ufunc.__name__}` cannot take {listed}: {error}") from None
    if not all(map(is_arithmetic, dtypes)):
        raise ArgumentError(f"`{ufunc.__name__}` cannot take {listed} on the device")
    if out is not None and not np.can_cast(dtypes[-1], out, "same_kind"):
        raise ArgumentError(
            f"`{ufunc.__name__}` of {listed} gives {dtypes[-1]}, which an array of {out} "
            "cannot take in place; convert one with `astype`"
        )
    return dtypes


def is_arithmetic(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "OSUT" and isinstance(from_dtype(dtype), Number | Time)


def _cast_to(dtype: np.dtype[Any]) -> Cast:
    if dtype.kind in "fc":
        return dtype.type

    def cast(value: Any) -> Any:
        try:
            return np.array(value, dtype)[()]
        except OverflowError:
            raise ScalarOverflowError(f"the integer {value} does not fit in {dtype}") from None

    return cast


def _compared(value: int) -> Any:
    """A scalar that compares with any integer as `value` does, since kernels compare by value."""
    if int64.min <= value <= uint64.max:
        return np.int64(value) if value <= int64.max else np.uint64(value)
    return np.float64(np.inf if value > 0 else -np.inf)


def compare(ufunc: np.ufunc, array: DeviceArray, other: Any) -> Any:
    """`==` or `!=`. With an unrelated object, Python's own answer stands."""
    if type(other) in _NUMBERS and type(array.element) is Number:
        return apply(ufunc, array, other)
    has_numbers = is_arithmetic(array.dtype)
    if other is array and not has_numbers:
        return ufunc is np.equal
    if isinstance(other, np.flexible) or (isinstance(other, np.generic) and not has_numbers):
        on_host = array.copy_to_host()
        return on_host == other if ufunc is np.equal else on_host != other
    result = apply(ufunc, array, other)
    if result is NotImplemented:
        is_text = array.dtype.kind in "SU" and isinstance(other, str | bytes)
        if is_text or isinstance(other, numbers.Number | list):
            # Python's own answer would pass for one about the elements.
            raise ArgumentError(
                f"a device array of {array.dtype} cannot be compared with this "
                f"{type(other).__name__}; compare its `copy_to_host()`"
            )
    elif other is array:
        result._truth = ufunc is np.equal
    return result


def power(array: DeviceArray, exponent: Any, in_place: bool) -> Any:
    operate = update if in_place else apply
    is_root = isinstance(exponent, np.floating) and exponent == 0.5
    if is_root and array.dtype.kind in ("f" if in_place else "biuf"):
        root = apply(np.sqrt, astype(array, np.result_type(array.dtype, exponent), copy=False))
        if in_place:
            array[...] = astype(root, array.dtype, copy=False)
        return array if in_place else root
    if type(exponent) in (int, float) and exponent in _POWERS:
        is_integer_square = array.dtype.kind in "biu" and type(exponent) is int and exponent == 2
        if array.dtype.kind in "fc" or is_integer_square:
            return operate(_POWERS[exponent], array)
    return operate(np.power, array, exponent)


def astype(array: DeviceArray, dtype: Any, copy: bool) -> DeviceArray:
    own, wanted = array.dtype, from_dtype(dtype).dtype
    if own == wanted:
        return array.copy() if copy else array
    if own.kind in "mM" and wanted.kind in "biufc":
        return astype(array.view(np.int64), wanted, copy=True)
    if own.kind in "biu" and wanted.kind in "mM":
        return astype(array, np.int64, copy=True).view(wanted)
    is_time = own.kind in "mM" or wanted.kind in "mM"
    if not (is_arithmetic(own) and is_arithmetic(wanted)) or (is_time and own.kind != wanted.kind):
        raise ArgumentError(f"an array of {own} cannot be converted to {wanted} on the device")
    function = _unchanged
    if own.kind == "c" and wanted.kind not in "cb":
        message = f"converting {own} to {wanted} discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=3)
        function = _real_part
    with queue_for(array) as queue:
        order = order_of([array], array.shape)
        result = device_array(array.shape, wanted, order=order, stream=queue)
        _loop(function, "astype", (own, wanted)).run([array, result], False, queue)
    return result


def _unchanged(value: Any) -> Any:
    return value


def _real_part(value: Any) -> Any:
    return value.real

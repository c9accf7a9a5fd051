"""Arrays in device memory."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ptxjit.errors import ArgumentError, InvalidValueError, PtxjitError
from ptxjit.runtime.data import copies, exporting, host_arrays, importing, small_copies, versions
from ptxjit.runtime.data.operators import Operators, library
from ptxjit.runtime.devices.observers import current_observer, observers, show_operands
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.memory.layouts import Shape, Window
from ptxjit.runtime.memory.pools import Allocation, Borrowed, Lent
from ptxjit.runtime.queueing.ordering import Ordering, names_a_stream, stream_on
from ptxjit.runtime.queueing.streams import Stream, as_stream
from ptxjit.types import Element, Layout, Number, from_dtype

if TYPE_CHECKING:
    from ptxjit.runtime.queueing.futures import Future

AnyArray = TypeVar("AnyArray", bound="DeviceArray | NDArray[Any]")


class DeviceArray(Operators):
    """An array in device memory. Make one with `to_device` or `device_array`.

    It has NumPy's `shape` and `strides`, the `device` that it is on, and the `address` of its
    first element. Indexing gives views, as in NumPy, and one element comes back as a NumPy scalar.
    Operators, masks and arrays of indices give new device arrays.
    """

    def __repr__(self) -> str:
        layout = {"C": "", "F": ", order='F'", "A": f", strides={self.strides}"}[self.layout]
        place = f"device={self.device.id}{'' if self.writable else ', read-only'}"
        return f"<DeviceArray shape={self.shape}, dtype={self.dtype}{layout}, {place}>"

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and len(self.shape) == 1:
            return self.getitem(index)
        part = self._part(index)
        if part is not None:
            return part
        return library.select(self, index) if _is_array_index(index) else self.getitem(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.setitem(index, value)

    def __iter__(self) -> Iterator[Any]:
        if self.ndim == 1:
            return iter(self._fetch(None, 0, wait=True))
        return map(self.getitem, range(len(self)))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InvalidValueError("a device array cannot become a NumPy array without a copy")
        return np.asarray(self.copy_to_host(), dtype)

    def __copy__(self) -> DeviceArray:
        return self.copy()

    def __deepcopy__(self, memo: object) -> DeviceArray:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.copy_to_host(),)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return exporting.cuda_array_interface(self, self._ordering(0).begin())

    def __dlpack_device__(self) -> tuple[int, int]:
        return exporting.dlpack_device(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        array = self.copy() if copy else self
        return exporting.dlpack(
            array, array._ordering(0).begin(), stream, max_version, dl_device, copy
        )

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        """The `address`, for ctypes."""
        self.note_exported()
        return ctypes.c_void_p(self.address)

    def getitem(self, index: Any, stream: Any = 0) -> Any:
        """`self[index]`, with a single element read in the order of `stream`."""
        view = self._selected(index)
        if view.shape or (type(index) is not int and _gives_a_view(index)):
            return view
        if observers and (observer := current_observer()):
            return observer.see("element", DeviceArray._element, view, stream)
        return view._element(stream)

    def setitem(self, index: Any, value: Any, stream: Any = 0) -> None:
        """`self[index] = value`, in the order of `stream`. `value` is broadcast, as in NumPy."""
        view = self._selected(index) if (part := self._part(index)) is None else part
        if type(value) in (int, float):
            return view.fill(value, stream)
        if type(value) is DeviceArray and _place(value) == _place(view):
            return view._check_writable()  # The last step of `d[index] += 1`.
        source = adopt(value)
        if source is not None:
            source = source[...].astype(view.dtype, copy=False) if source.is_scalar else source
            return view.copy_to_device(_broadcast(source, view.shape), stream)
        host = view._converted(value, stream)
        if not host.shape:
            return view.fill(value, stream)
        if host.shape == view.shape:
            return view.copy_to_device(host, stream)
        uploaded = view.blank("C", host.shape)
        uploaded.follows, uploaded.home = view.follows, view.home
        source = _broadcast(uploaded, view.shape)
        uploaded._overwrite(host, stream, wait=not names_a_stream(stream), idle=True)
        view.copy_to_device(source, stream)

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise InvalidValueError(f"an array of shape {self.shape} is not a single value")
        return self.copy_to_host().item()

    def tolist(self) -> Any:
        """The elements, as nested lists of Python numbers."""
        return self.copy_to_host().tolist()

    def fill(self, value: Any, stream: Any = 0) -> None:
        """Queue the setting of every element to `value`."""
        if isinstance(value, DeviceArray) and value.is_scalar:
            return self.setitem(..., value, stream)
        self._check_writable()
        element = self._converted(value, stream)
        if element.shape:
            raise InvalidValueError(f"fill takes one value, but this has shape {element.shape}")
        versions.note_write(self.memory.owner)
        if queue := self._lone_stream(stream):
            return copies.fill(self, element.tobytes(), queue)
        with self._ordering(stream) as queue:
            copies.fill(self, element.tobytes(), queue)

    def copy(self, order: str = "K", stream: Any = 0) -> DeviceArray:
        """A contiguous copy on the same device. Order "K" keeps a Fortran order."""
        result = self.blank(order)
        queue = result._overwrite(self, stream, wait=False, idle=True)
        result.home = queue if queue.external and names_a_stream(stream) else self.home
        return result

    def reshape(
        self, *shape: Any, order: str = "C", copy: bool | None = None, stream: Any = 0
    ) -> DeviceArray:
        """A view with another shape if the strides allow one, and otherwise a copy, as in NumPy."""
        wanted = layouts.resolved_shape(shape[0] if len(shape) == 1 else shape, self.size)
        if self._order(order) == "F":
            return self.T.reshape(wanted[::-1], copy=copy, stream=stream).T
        strides = layouts.reshaped_strides(self.shape, self.strides, self.itemsize, wanted)
        if strides is not None and not copy:
            return self._viewed(Window(wanted, strides))
        if copy is False:
            raise InvalidValueError(f"{self!r} cannot take shape {wanted} without a copy")
        return self.copy("C", stream).reshape(wanted)

    def ravel(self, order: str = "C", stream: Any = 0) -> DeviceArray:
        """The elements on one contiguous axis: a view if they are so already, or else a copy."""
        source = self.T if self._order(order) == "F" else self
        if order == "K":
            source = self.transpose(sorted(range(self.ndim), key=lambda at: -abs(self.strides[at])))
        return source.reshape(-1, copy=source.layout != "C", stream=stream)

    def split(self, section: int, stream: Any = 0) -> Iterator[DeviceArray]:
        """Views of `section` rows each. The last may be shorter."""
        if not isinstance(section, int | np.integer) or section < 1:
            raise InvalidValueError(f"a section is a positive number of rows, not {section!r}")
        return (self[first : first + section] for first in range(0, len(self), section))

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """The contents, in a new NumPy array or in `ary`, which must match in shape and dtype.

        This waits for the copy, unless `ary` is pinned and a stream is given.
        """
        host = self._fetch(ary, stream, wait=not names_a_stream(stream))
        return host if ary is None else ary

    def copy_to_host_async(self, ary: Any = None, stream: Any = 0) -> Future[Any]:
        """Queue `copy_to_host`, and return a future of its result. The future is awaitable."""
        host = self._host_destination(ary)
        with self._ordering(stream) as queue:
            complete = copies.start_download(self, host, queue)

        def finish() -> Any:
            complete()
            return host if ary is None else ary

        future = queue.when_done(finish)
        host_arrays.expect([host], future)
        return future

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """Overwrite the contents with those of a host or device array of this shape and dtype.

        A host array may be changed as soon as this returns, unless it is pinned and a stream is
        given. The source may be on another device.
        """
        self._overwrite(ary, stream, wait=not names_a_stream(stream), idle=False)

    def copy_to_device_async(self, ary: Any, stream: Any = 0) -> Future[DeviceArray]:
        """Queue `copy_to_device`, and return a future of this array. The future is awaitable."""
        return self._overwrite(ary, stream, wait=False, idle=False).when_done(lambda: self)

    def _element(self, stream: Any) -> Any:
        element = self._fetch(None, stream, wait=True)
        if type(self.element) is not Number:
            element.flags.writeable = False  # A record is a copy, so a write to it would be lost.
        return element[()]

    def _fetch(self, ary: Any, stream: Any, wait: bool) -> NDArray[Any]:
        if ary is None and small_copies.suits(self) and (queue := self._lone_stream(stream)):
            return small_copies.download(self, queue)
        host = self._host_destination(ary)
        with self._ordering(stream) as queue:
            copies.download(self, host, queue, wait)
        return host

    def _host_destination(self, ary: Any) -> NDArray[Any]:
        if ary is None:
            return np.empty(self.shape, self.dtype, self._order("K"))
        host = importing.host_array(ary)
        if host is None:
            raise ArgumentError(f"expected an array on the host, but got {type(ary).__name__}")
        host = self._matched(host)
        if not host_arrays.is_writable(host):
            raise InvalidValueError("cannot copy into a read-only array")
        versions.note_write(ary)
        return host

    def _overwrite(self, value: Any, stream: Any, wait: bool, idle: bool) -> Stream:
        """Copy `value` here, and give the stream that was used.

        With `wait`, a copy from the host is complete on return. `idle`: nothing queued uses this.
        """
        if wait and small_copies.suits_upload(self, value):
            if queue := self._lone_stream(stream):
                versions.note_write(self.memory.owner)
                small_copies.upload(self, value, queue, idle)
                return queue
        source = _as_array(value)
        self._check_writable()
        source = self._matched(source)
        versions.note_write(self.memory.owner)
        if isinstance(source, DeviceArray):
            with self._ordering(stream, source) as queue:
                copies.copy(self, source, queue)
            return queue
        with self._ordering(stream) as queue:
            if wait and not idle:
                queue.refuse_capture("a copy from the host")
                queue.stand_in()
                queue.device.wait(queue.handle)  # Spares a second copy on the device.
            if copies.upload(self, source, queue, idle or wait) and wait:
                queue.device.wait(queue.handle)
        return queue

    def _lone_stream(self, given: Any) -> Stream | None:
        """The stream for a copy, if that needs ordering with no other and is not being captured."""
        if self.follows or self.home or self.memory.closed or (observers and current_observer()):
            return None
        queue = stream_on(self.device, given)
        return None if queue.capturing else queue

    def _ordering(self, given: Any, *sources: DeviceArray) -> Ordering:
        arrays = [each for each in (self, *sources) if each.device is self.device]
        return Ordering(arrays, stream_on(self.device, given), names_a_stream(given), is_copy=True)

    def _selected(self, index: Any) -> DeviceArray:
        if isinstance(index, str):
            return self._field(index)
        shape = self.shape
        if type(index) is int and len(shape) == 1 and -shape[0] <= index < shape[0]:
            return self._at(index % shape[0] * self.strides[0], self.element, (), (), "C")
        items = index if isinstance(index, tuple) else (index,)
        return self._viewed(layouts.indexed(self.shape, self.strides, items))

    def _converted(self, value: Any, stream: Any) -> NDArray[Any]:
        show_operands([value])
        is_array = isinstance(value, np.ndarray) or hasattr(value, "__dlpack__")
        if is_array and (host := importing.host_array(value)) is not None:
            value = host
            host_arrays.await_results(host)
            is_read_now = host.dtype != self.dtype or not host.shape
            if is_read_now and host_arrays.region_of(host):
                with self._ordering(stream) as queue:
                    queue.refuse_capture("a copy from the host")
                    copies.settle(host, queue)
        try:
            return np.asarray(value, self.dtype)
        except PtxjitError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            kind = ArgumentError if isinstance(error, TypeError) else InvalidValueError
            raise kind(f"cannot store this in an array of {self.dtype}: {error}") from None

    def _check_writable(self) -> None:
        if not self.writable:
            raise InvalidValueError(f"this device array is read-only{self.why_read_only}")

    def _matched(self, other: AnyArray) -> AnyArray:
        """`other` in this array's shape, from which it may differ only by axes of length one."""
        if from_dtype(other.dtype).dtype != self.dtype:
            raise ArgumentError(f"cannot copy between arrays of {self.dtype} and {other.dtype}")
        if other.shape == self.shape:
            return other
        if [n for n in other.shape if n != 1] != [n for n in self.shape if n != 1]:
            raise InvalidValueError(f"cannot copy between shapes {self.shape} and {other.shape}")
        return cast(AnyArray, other.reshape(self.shape))


def _place(array: DeviceArray) -> tuple[Any, ...]:
    return array.device, array.address, array.element, array.shape, array.strides


def _gives_a_view(index: Any) -> bool:
    """Even of a single element, as a field's name or an ellipsis does."""
    return isinstance(index, str) or Ellipsis in (index if isinstance(index, tuple) else (index,))


def _is_array_index(index: Any) -> bool:
    """NumPy's array of one integer and no axes is an integer, which can give a view."""
    if isinstance(index, np.ndarray):
        return index.ndim > 0 or index.dtype.kind == "b"
    return isinstance(index, DeviceArray | list)


def _broadcast(source: DeviceArray, shape: Shape) -> DeviceArray:
    """In an assignment, NumPy also drops leading axes of length one."""
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source[0, ...]
    return source.broadcast_to(shape)


def adopt(value: Any, hold: bool = True) -> DeviceArray | None:
    """`value` as a device array over the same memory, or None if it is not on a device.

    Without `hold`, the caller must keep the result until queued work is done with it.
    """
    if isinstance(value, DeviceArray):
        return value
    foreign = importing.device_array(value)
    return None if foreign is None else wrap(foreign, hold)


def wrap(foreign: importing.Foreign, hold: bool = True) -> DeviceArray:
    device, owner, shape = foreign.device, foreign.owner, foreign.shape
    nbytes = math.prod(shape) * foreign.element.itemsize
    ordered_with = foreign.follows if importing.has_current_stream(owner) else None
    memory = Borrowed(device, owner, nbytes) if hold else Lent(device, owner, ordered_with)
    array = DeviceArray(
        memory, foreign.address, foreign.element, shape, foreign.strides, foreign.writable
    )
    array.follows, array.why_read_only = foreign.follows, foreign.why_read_only
    return array.checked_alignment()


def _as_array(value: Any) -> DeviceArray | NDArray[Any]:
    array = None if isinstance(value, np.ndarray) else adopt(value)
    found = importing.host_array(value) if array is None else array
    if found is None:
        raise ArgumentError(
            f"expected an array, but got {type(value).__name__}; make it one with `np.array(...)`"
        )
    return found


def checked_order(shape: Shape, strides: Any, itemsize: int, order: str) -> Layout:
    """The order of a new array, which its `strides` may give instead."""
    if strides is not None:
        strides = layouts.integers(strides, "a list of strides")
        order = layouts.layout_of(shape, strides, itemsize) if len(strides) == len(shape) else "A"
    if order not in ("C", "F"):
        raise InvalidValueError('a new array must be contiguous, in order "C" or "F"')
    return "C" if order == "C" else "F"


def described(ary: Any) -> dict[str, Any]:
    """The shape, dtype and order for a new array like `ary`, as keywords."""
    like = _as_array(ary)
    layout = layouts.layout_of(like.shape, like.strides, like.itemsize)
    return {"shape": like.shape, "dtype": like.dtype, "order": "F" if layout == "F" else "C"}


def _form(
    shape: Any, dtype: Any, strides: Any, order: str
) -> tuple[Element, Shape, Shape, Layout, int]:
    """The element, shape, strides, layout and bytes of a new array."""
    element, shape = from_dtype(dtype), layouts.as_shape(shape)
    itemsize = element.itemsize
    strides = layouts.contiguous_strides(
        shape, itemsize, checked_order(shape, strides, itemsize, order)
    )
    layout = layouts.layout_of(shape, strides, itemsize)
    return element, shape, strides, layout, math.prod(shape) * itemsize


# Only for arguments that mean the same whenever they are equal, as 1 and 1.0 do not.
_known_form = functools.lru_cache(maxsize=256, typed=True)(_form)
_PLAIN_DTYPES = {type, str, *(type(np.dtype(code)) for code in "?bhilBHILefdFD")}
_INT = {int}


def device_array(
    shape: int | Shape,
    dtype: Any = np.float64,
    strides: Shape | None = None,
    order: str = "C",
    stream: Any = 0,
) -> DeviceArray:
    """An uninitialised array on the current device, or on that of `stream`."""
    is_plain = strides is None and type(order) is str and type(dtype) in _PLAIN_DTYPES
    if is_plain and (type(shape) is int or (type(shape) is tuple and {*map(type, shape)} <= _INT)):
        element, shape, strides, layout, nbytes = _known_form(shape, dtype, None, order)
    else:
        element, shape, strides, layout, nbytes = _form(shape, dtype, strides, order)
    queue = as_stream(stream)
    memory = Allocation(device := queue.device, nbytes)
    array = DeviceArray(memory, memory.address, element, shape, strides, True, layout)
    device.note_unwritten(memory.address, nbytes)
    if queue.external:
        array.home = queue
    return array


def device_array_like(ary: Any, stream: Any = 0) -> DeviceArray:
    """An uninitialised device array with the shape, dtype and order of `ary`."""
    return device_array(**described(ary), stream=stream)


def to_device(
    obj: Any, stream: Any = 0, copy: bool = True, to: DeviceArray | None = None
) -> DeviceArray:
    """A copy of `obj` on the device: a new array, or `to`. `copy=False` only allocates.

    `obj` is any array on the host or on a device, or what `np.array` takes.
    """
    return _send(obj, stream, copy, to, wait=not names_a_stream(stream))[0]


def to_device_async(
    obj: Any, stream: Any = 0, to: DeviceArray | None = None
) -> Future[DeviceArray]:
    """Queue `to_device`, and return a future of its result. The future is awaitable."""
    result, queue = _send(obj, stream, True, to, wait=False)
    return queue.when_done(lambda: result)


def _send(
    obj: Any, stream: Any, copy: bool, to: DeviceArray | None, wait: bool
) -> tuple[DeviceArray, Stream]:
    is_plain = type(obj) is np.ndarray and obj.dtype.kind in "biufc" and obj.flags.c_contiguous
    if is_plain and copy and to is None:
        result = device_array(obj.shape, obj.dtype, stream=stream)
        return result, result._overwrite(obj, stream, wait, idle=True)
    if isinstance(obj, list | tuple | range | int | float | complex):
        try:
            obj = np.array(obj, getattr(to, "dtype", None))
        except (ValueError, OverflowError) as error:
            raise InvalidValueError(f"this is not an array: {error}") from None
    if not isinstance(to, DeviceArray | None):
        raise ArgumentError(f"`to` must be a device array, but it is a {type(to).__name__}")
    source = _as_array(obj)
    result = device_array_like(source, stream) if to is None else to
    queue = result._overwrite(source, stream, wait, idle=to is None) if copy else as_stream(stream)
    return result, queue

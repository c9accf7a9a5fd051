"""The part of a device array that describes memory, and the views that move none of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from ptxjit.errors import ArgumentError, InvalidValueError, PtxjitError
from ptxjit.records import aligned_to
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.observers import current_observer, observers
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.memory.layouts import ArrayIndexError, Shape, Window
from ptxjit.runtime.memory.pools import Allocation, Memory
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.types import Element, Layout, from_dtype

_MOST_PARTS = 64


class Flags(NamedTuple):
    """NumPy's flags, as attributes or as keys: `flags.c_contiguous`, `flags["C_CONTIGUOUS"]`."""

    c_contiguous: bool
    f_contiguous: bool
    writeable: bool

    def __getitem__(self, name: Any) -> Any:
        return self._asdict()[name.lower()]


class _Fixed:
    """Refuses assignment. With no `__get__`, reading finds the instance's value at full speed."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: object) -> None:
        raise FixedAttributeError(
            f"the {self._name} of a device array cannot be changed; "
            "make a view of it, as with `reshape`"
        )


class FixedAttributeError(PtxjitError, AttributeError):
    """Something was assigned to an attribute that describes a device array."""


class View:
    """Elements in device memory. What a view describes never changes, so launches may cache it."""

    device: Device
    address: int
    shape: Shape
    strides: Shape
    memory: Memory
    element: Element
    writable: bool
    layout: Layout
    if not TYPE_CHECKING:
        device, address, shape, strides = _Fixed(), _Fixed(), _Fixed(), _Fixed()

    # Set once the native launch path has worked it out. That reads it by its offset.
    __slots__ = ("__dict__", "__weakref__", "launch_record")
    launch_record: bytes
    # For the array of a library that has a current stream, what gives that stream.
    follows: Callable[[], Stream] | None = None
    # The stream that it was made on, if that is not ordered with the default one.
    home: Stream | None = None
    why_read_only = ""
    is_scalar = False  # It stands for a NumPy scalar, and converts as one does.
    owner: object = None  # Another library's array that this stands for, if not `memory.owner`.
    # The latest rows and slices that were taken, since a loop tends to take the same ones again.
    # A key is a start, a stop and a step, which is 0 for a row.
    _parts: dict[Shape, Self] | None = None

    def __init__(
        self,
        memory: Memory,
        address: int,
        element: Element,
        shape: Shape,
        strides: Shape,
        writable: bool = True,
        layout: Layout | None = None,
    ) -> None:
        self.__dict__ = {
            "device": memory.device,
            "address": address,
            "shape": shape,
            "strides": strides,
            "memory": memory,
            "element": element,
            "writable": writable,
            "layout": layout or layouts.layout_of(shape, strides, element.itemsize),
        }

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentError("an array with no axes has no len()")
        return self.shape[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the elements."""
        return self.element.dtype

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self.element.itemsize

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return self.size * self.element.itemsize

    @property
    def span(self) -> tuple[int, int]:
        """The address of the lowest byte, and of the one past the highest."""
        if self.layout != "A":
            return self.address, self.address + math.prod(self.shape) * self.element.itemsize
        return layouts.byte_span(self.address, self.shape, self.strides, self.element.itemsize)

    @property
    def flags(self) -> Flags:
        """`c_contiguous`, `f_contiguous` and `writeable`, as in NumPy."""
        return Flags(self.is_c_contiguous(), self.is_f_contiguous(), self.writable)

    def is_c_contiguous(self) -> bool:
        """Whether the elements are packed with the last axis fastest."""
        return self.layout == "C"

    def is_f_contiguous(self) -> bool:
        """Whether the elements are packed with the first axis fastest."""
        return layouts.is_contiguous(self.shape, self.strides, self.itemsize, "F")

    @property
    def T(self) -> Self:
        """A view with the axes reversed."""
        return self._viewed(Window(self.shape[::-1], self.strides[::-1]))

    def transpose(self, *axes: Any) -> Self:
        """A view with the axes in this order, or with none given, reversed."""
        given = axes[0] if len(axes) == 1 else axes or None
        if given is None:
            return self.T
        order = layouts.as_axes(given, self.ndim)
        if len(order) != self.ndim:
            raise InvalidValueError(f"{order} does not name each of {self.ndim} axes")
        return self._with_axes(order)

    def squeeze(self, axis: int | Shape | None = None, stream: Any = 0) -> Self:
        """A view without the axes of length one, or without those in `axis`."""
        ones = {index for index, extent in enumerate(self.shape) if extent == 1}
        dropped = ones if axis is None else set(layouts.as_axes(axis, self.ndim))
        if dropped - ones:
            raise InvalidValueError(f"cannot squeeze axis {axis} out of shape {self.shape}")
        return self._with_axes(tuple(index for index in range(self.ndim) if index not in dropped))

    def view(self, dtype: Any = None) -> Self:
        """The same bytes as another dtype. For another size, the last axis must be contiguous."""
        element = self.element if dtype is None else _native_element(dtype)
        shape, strides = self.shape, self.strides
        if element.itemsize != self.itemsize:
            if not shape or (shape[-1] > 1 and self.size and strides[-1] != self.itemsize):
                raise InvalidValueError(
                    f"to be viewed as {element}, an array of {self.dtype} "
                    "needs a contiguous last axis"
                )
            extent, spare = divmod(shape[-1] * self.itemsize, element.itemsize)
            if spare:
                raise InvalidValueError(
                    f"a last axis of {shape[-1]} {self.dtype} is not a whole number of {element}"
                )
            shape, strides = (*shape[:-1], extent), (*strides[:-1], element.itemsize)
        return self._viewed(Window(shape, strides), element).checked_alignment()

    def broadcast_to(self, shape: int | Shape) -> Self:
        """A read-only view that repeats the elements, as `np.broadcast_to` gives."""
        shape = layouts.as_shape(shape)
        result = self._viewed(
            Window(shape, layouts.broadcast_strides(self.shape, self.strides, shape))
        )
        result.writable = False
        return result

    def as_strided(self, shape: int | Shape, strides: int | Shape, offset: int = 0) -> Self:
        """Any view within the bytes that this one spans. `strides` and `offset` are in bytes."""
        shape, strides = layouts.as_shape(shape), layouts.integers(strides, "a list of strides")
        if len(shape) != len(strides):
            raise InvalidValueError(f"the shape {shape} does not match the strides {strides}")
        result = self._viewed(Window(shape, strides, *layouts.integers(offset, "an offset")))
        if result.size and not self.span[0] <= result.span[0] <= result.span[1] <= self.span[1]:
            raise InvalidValueError(f"shape {shape} with strides {strides} leaves the array")
        return result.checked_alignment()

    # The rest is for the runtime.

    def blank(self, order: str = "K", shape: Shape | None = None) -> Self:
        """A new, uninitialised and contiguous array with this one's dtype, device and shape."""
        shape = self.shape if shape is None else shape
        memory = Allocation(self.device, math.prod(shape) * self.itemsize)
        strides = layouts.contiguous_strides(shape, self.itemsize, self._order(order))
        return type(self)(memory, memory.address, self.element, shape, strides)

    def note_exported(self, stream: Stream | None = None) -> None:
        """Its memory may be used where we cannot see, after what `stream` now holds."""
        if observers and (observer := current_observer()):
            return observer.see("export", View.note_exported, self, stream)
        self.memory.is_exported = True
        self.device.note_exported(self.address)

    def checked_alignment(self) -> Self:
        """This array, unless a kernel would fault on its elements."""
        alignment = self.element.alignment
        if not layouts.is_aligned(self.address, self.shape, self.strides, alignment):
            raise InvalidValueError(
                f"elements of {self.dtype} must be aligned to {alignment} bytes on the device, "
                f"but these are at {self.address:#x} with strides {self.strides}; use a copy"
            )
        return self

    def _order(self, order: str) -> Literal["C", "F"]:
        if order not in ("C", "F", "A", "K"):
            raise InvalidValueError(f'an order is "C", "F", "A" or "K", but this is {order!r}')
        return "F" if order == "F" or (order != "C" and self.layout == "F") else "C"

    def _field(self, name: str) -> Self:
        fields: Any = self.dtype.fields or {}
        if name not in fields:
            raise ArrayIndexError(f"an array of {self.dtype} has no field {name!r}")
        dtype, offset, *_ = fields[name]
        element = from_dtype(dtype.base)
        shape = *self.shape, *dtype.shape
        strides = *self.strides, *layouts.contiguous_strides(dtype.shape, element.itemsize, "C")
        alignment = math.gcd(element.alignment, self.address + offset, *self.strides)
        return self._viewed(Window(shape, strides, offset), aligned_to(element, alignment))

    def _with_axes(self, axes: Shape) -> Self:
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return self._viewed(Window(shape, strides))

    def _viewed(self, window: Window, element: Element | None = None) -> Self:
        shape, strides, offset = window
        return self._at(offset, element or self.element, shape, strides, None)

    def _at(
        self, offset: int, element: Element, shape: Shape, strides: Shape, layout: Layout | None
    ) -> Self:
        address = self.address + offset
        result = type(self)(self.memory, address, element, shape, strides, self.writable, layout)
        if self.follows or self.home or self.why_read_only:
            result.follows, result.home = self.follows, self.home
            result.why_read_only = self.why_read_only
        return result

    def _part(self, index: Any) -> Self | None:
        """`self[index]` for a row, or for a slice in steps of one. None leaves it to `indexed`."""
        shape = self.shape
        if type(index) is slice:
            try:
                key = index.indices(shape[0])
            except (TypeError, ValueError, IndexError):
                return None
        elif type(index) is int and len(shape) > 1 and -shape[0] <= index < shape[0]:
            key = index % shape[0], 0, 0
        else:
            return None
        if (parts := self._parts) is None or len(parts) > _MOST_PARTS:
            parts = self._parts = {}
        elif (part := parts.get(key)) is not None:
            return part
        (start, stop, step), strides = key, self.strides
        offset, layout = start * strides[0], self.layout if self.layout == "C" else None
        if not step:
            shape, strides = shape[1:], strides[1:]
        elif step == 1 and start < stop:
            shape = (stop - start,) + shape[1:]
        else:
            return None
        part = parts[key] = self._at(offset, self.element, shape, strides, layout)
        return part


def _native_element(dtype: Any) -> Element:
    element = from_dtype(dtype)
    if isinstance(dtype, str | np.dtype) and not np.dtype(dtype).isnative:
        raise ArgumentError(f"device memory cannot be viewed in another byte order, as {dtype}")
    return element

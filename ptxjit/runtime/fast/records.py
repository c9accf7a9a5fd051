"""Describes arrays to the stub."""

from __future__ import annotations

import itertools
from typing import Any

from ptxjit.runtime import layouts
from ptxjit.runtime.arrays import DeviceArray
from ptxjit.runtime.fast.tables import Record, packed, row

_kinds: dict[object, int] = {}
_serials = itertools.count(1)


def kind_of(array: DeviceArray) -> int:
    """Equal for arrays that the plain path treats alike, whatever their places and extents."""
    key = array.element, len(array.shape), array.layout, array.memory.device, array.writable
    return _kinds.get(key) or _kinds.setdefault(key, next(_serials))


def record_of(array: DeviceArray) -> bytes:
    address = array.address
    start, end = layouts.byte_span(address, array.shape, array.strides, array.element.itemsize)
    head = row(
        Record, KIND=kind_of(array), BELOW=address - start, SIZE=end - start, POINTER=address
    )
    return packed([*head, *array.shape, *array.strides])


def note_record(array: DeviceArray) -> bytes:
    """Our arrays never change, so the stub need not ask again."""
    array.launch_record = record = record_of(array)
    return record


class Library:
    record: Any
    stream: Any


def library_of(value: Any) -> Library | None:
    return None

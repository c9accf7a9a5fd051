"""Knows which bytes of each `device_array` nothing has written, for the sanitizer.

A kernel that is not sanitized counts as writing the whole of each array that it may write. Until
the sanitizer asks, an array costs only a list of the stretches that were copied into it.
"""

from __future__ import annotations

import bisect
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_STRETCHES = 1024


class _Array:
    def __init__(self, start: int, nbytes: int) -> None:
        self.start, self.end = start, start + nbytes
        self.written: list[tuple[int, int]] = []
        self.bits: NDArray[Any] | None = None

    def bitmap(self) -> NDArray[Any]:
        nbytes = self.end - self.start
        if self.bits is None:
            self.bits = np.full(-(-nbytes // 8), 255, np.uint8)
            self.written.append((nbytes, 8 * self.bits.size))
        for first, end in self.written:
            self.bits[-(-first // 8) : end // 8] = 0
            for byte in (*range(first, end)[:7], *range(first, end)[-7:]):
                self.bits[byte // 8] &= 255 ^ 1 << byte % 8
        self.written.clear()
        return self.bits


_lock = threading.RLock()
_starts: list[int] = []  # Sorted.
_arrays: dict[int, _Array] = {}


def _find(address: int) -> _Array | None:
    at = bisect.bisect_right(_starts, address)
    array = _arrays.get(_starts[at - 1]) if at else None
    return array if array and address < array.end else None


def add(address: int, nbytes: int) -> None:
    with _lock:
        if address not in _arrays:
            bisect.insort(_starts, address)
        _arrays[address] = _Array(address, nbytes)


def forget(address: int) -> None:
    """Count the whole of the array around `address` as written."""
    if _starts:
        with _lock:
            if (array := _find(address)) and _arrays.pop(array.start, None):
                del _starts[bisect.bisect_left(_starts, array.start)]


def note_written(address: int, nbytes: int) -> None:
    with _lock:
        if (array := _find(address)) is None:
            return
        if address == array.start and address + nbytes >= array.end:
            return forget(address)
        array.written.append(
            (address - array.start, min(address + nbytes, array.end) - array.start)
        )
        if array.bits is not None or len(array.written) > _MOST_STRETCHES:
            array.bitmap()


def bitmap(start: int, end: int) -> NDArray[Any] | None:
    """A bit for each byte from `start`, a multiple of 8, which a kernel clears as it writes."""
    with _lock:
        array = _find(start)
        if array is not None and end <= array.end:
            return array.bitmap()[(start - array.start) // 8 :]
        forget(start)  # The pool has given the memory to a longer array.
        return None


def forget_if_filled(address: int) -> None:
    with _lock:
        if (array := _find(address)) and not array.bitmap().any():
            forget(address)

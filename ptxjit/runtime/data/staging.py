"""Moves NumPy arrays of any layout to and from packed device memory, through pinned buffers.

A device copies pinned memory several times as fast as ordinary memory, and faster than one core
can fill it. So a transfer is cut into chunks, which several threads take in turn. Each thread has
a channel: a stream, and two buffers, one of which it works on while the device copies the other.

Channels are ordered with no other stream, and a transfer is complete when its function returns. So
the device memory must be idle, and no user's queue can hold up a channel.
"""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxjit.runtime.data import host_arrays
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.workers import CORES, Worker, share

ALIGNMENT = 256  # Of the arrays that share an allocation.
BUFFER_BYTES = 4 << 20  # Smaller chunks lose more in handing over the GIL than they gain.
# A device has no more channels than this, which bounds the memory that staging pins.
CHANNELS = min(8, CORES)
_WORTH_A_COPY = 1 << 20  # A smaller pinned array is staged with its neighbours.

# An offset in an allocation, and the array whose elements lie there, in C order.
Placed = tuple[int, NDArray[Any]]


@dataclass
class _Chunk:
    """A stretch of device memory that moves in one copy."""

    offset: int
    nbytes: int
    pieces: list[Placed]  # From the start of the chunk.


class Buffer:
    """Pinned memory, and a stream that is ordered with no other."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.device = device
        self.address = device.allocate_host(nbytes)
        self.bytes = host_arrays.array_at(self.address, np.dtype(np.uint8), (nbytes,))
        self.stream = device.create_stream(blocking=False)
        weakref.finalize(self, device.free_host, self.address).atexit = False
        weakref.finalize(self, device.destroy_stream, self.stream).atexit = False


class _Channel(Buffer):
    def upload(self, base: int, chunks: Iterator[_Chunk]) -> None:
        for index, chunk in enumerate(chunks):
            buffer = index % 2 * BUFFER_BYTES
            for offset, piece in chunk.pieces:
                self._like(piece, buffer + offset)[...] = piece
            if index:
                self.device.wait(self.stream)  # Frees the other buffer for the next chunk.
            self.device.copy(base + chunk.offset, self.address + buffer, chunk.nbytes, self.stream)
        self.device.wait(self.stream)

    def download(self, base: int, chunks: Iterator[_Chunk]) -> None:
        arrived: list[Placed] = []
        for index, chunk in enumerate(chunks):
            buffer = index % 2 * BUFFER_BYTES
            self.device.copy(self.address + buffer, base + chunk.offset, chunk.nbytes, self.stream)
            self._unpack(arrived)
            self.device.wait(self.stream)
            arrived = [(buffer + offset, piece) for offset, piece in chunk.pieces]
        self._unpack(arrived)

    def download_pinned(self, source: int, array: NDArray[Any]) -> None:
        self.device.copy(host_arrays.address_of(array), source, array.nbytes, self.stream)
        self.device.wait(self.stream)

    def _unpack(self, pieces: list[Placed]) -> None:
        for offset, piece in pieces:
            piece[...] = self._like(piece, offset)

    def _like(self, piece: NDArray[Any], offset: int) -> NDArray[Any]:
        dtype = piece.dtype if piece.dtype.isnative else piece.dtype.newbyteorder("=")
        return np.ndarray(piece.shape, dtype, self.bytes, offset)


class _Channels:
    """Those of one device. Each has a plain lock, which unlike a semaphore Ctrl-C cannot leak."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._locks = [threading.Lock() for _ in range(CHANNELS)]
        self._rotation = itertools.cycle(range(CHANNELS))
        self._idle: dict[int, _Channel] = {}

    def run(self, move: Callable[..., None], *args: Any) -> None:
        """Call `move(channel, *args)` when a channel is free."""
        free = (index for index, lock in enumerate(self._locks) if not lock.locked())
        index = next(free, next(self._rotation))
        with self._locks[index]:
            channel = self._idle.pop(index, None) or _Channel(self._device, 2 * BUFFER_BYTES)
            try:
                move(channel, *args)
            except BaseException:
                self._device.wait(channel.stream)  # If this fails too, the channel is dropped.
                self._idle[index] = channel
                raise
            self._idle[index] = channel


_channels: dict[Device, _Channels] = {}


def _channels_of(device: Device) -> _Channels:
    return _channels.get(device) or _channels.setdefault(device, _Channels(device))


_helpers = [Worker() for _ in range(CHANNELS - 1)]


def upload(device: Device, base: int, arrays: Sequence[Placed]) -> None:
    """Copy `arrays`, given in order of offset. The padding between them may be overwritten."""
    # NumPy would copy a record field by field, and leave out its gaps.
    raw = [
        (at, each.view(f"V{each.itemsize}") if each.dtype.names else each) for at, each in arrays
    ]
    _share_out(device, _Channel.upload, base, _chunks(raw))


def download(device: Device, base: int, arrays: Sequence[Placed]) -> None:
    """Fill in the elements of `arrays`, given in order of offset."""
    staged = []
    for offset, array in arrays:
        if array.nbytes >= _WORTH_A_COPY and host_arrays.is_direct(array, device):
            _channels_of(device).run(_Channel.download_pinned, base + offset, array)
        else:
            staged.append((offset, array))
    _share_out(device, _Channel.download, base, _chunks(staged))


def _share_out(
    device: Device,
    move: Callable[[_Channel, int, Iterator[_Chunk]], None],
    base: int,
    chunks: list[_Chunk],
) -> None:
    """Have this thread and some helpers each `move` chunks, until there are none left."""
    remaining = iter(chunks)
    work = functools.partial(_channels_of(device).run, move, base, remaining)
    if len(chunks) <= 1:
        return work() if chunks else None
    share(work, _helpers[: len(chunks) - 1], stop=lambda: deque(remaining, maxlen=0))


def _chunks(arrays: Sequence[Placed]) -> list[_Chunk]:
    if len(arrays) == 1 and 0 < (nbytes := arrays[0][1].nbytes) <= BUFFER_BYTES:
        [(offset, array)] = arrays
        return [_Chunk(offset, nbytes, [(0, array)])]
    chunks: list[_Chunk] = []
    for start, array in arrays:
        for offset, piece in _pieces(start, array, BUFFER_BYTES):
            last = chunks[-1] if chunks else None
            within = offset - last.offset if last else 0
            if last and within - last.nbytes < ALIGNMENT and within + piece.nbytes <= BUFFER_BYTES:
                last.pieces.append((within, piece))
                last.nbytes = within + piece.nbytes
            else:
                chunks.append(_Chunk(offset, piece.nbytes, [(0, piece)]))
    return chunks


def _pieces(offset: int, array: NDArray[Any], limit: int) -> Iterator[Placed]:
    """Views of at most `limit` bytes that make up `array` in C order."""
    if array.nbytes <= limit:
        if array.nbytes:
            yield offset, array
        return
    if array.flags.c_contiguous:
        array = array.reshape(-1)
    row_bytes = array.nbytes // len(array)
    if array.size == 1:  # One enormous record.
        yield from _pieces(offset, array.view(np.uint8), limit)
    elif row_bytes > limit:
        for row in range(len(array)):
            yield from _pieces(offset + row * row_bytes, array[row, ...], limit)
    else:
        rows = limit // row_bytes
        for first in range(0, len(array), rows):
            yield offset + first * row_bytes, array[first : first + rows]

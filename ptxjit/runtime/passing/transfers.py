"""Moves the NumPy arguments of a launch to the device, and those that it writes back.

All of them share one allocation, in parcels that have no byte in common on the host. An array on
its own travels packed, whatever its strides. Arrays that overlap are laid out to overlap in the
same way on the device. Results come back element by element, so gaps are left alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxjit.errors import ArgumentError
from ptxjit.runtime.data import copies, host_arrays, staging
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.data.staging import Placed
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.memory.pools import Allocation
from ptxjit.runtime.passing import overlaps
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.types import Layout, from_dtype

_SLACK = 1 << 16  # Moving this much more than needed is cheaper than picking the elements out.


class Transfer(NamedTuple):
    """What moved for one NumPy argument, in bytes. `name` may be the argument's position."""

    name: str | int
    uploaded: int
    downloaded: int
    note: str = ""

    def __str__(self) -> str:
        note = f" ({self.note})" if self.note else ""
        return f"{self.name}: {self.uploaded} bytes to the device, {self.downloaded} back{note}"


class HostArray:
    """A NumPy argument. `strides`, `layout` and `address` describe its copy on the device."""

    name = ""
    owner: object = None  # Another library's array, which this stands for.
    why_read_only = ""
    address = 0
    written = False
    overwritten = False  # The kernel stores to every element, and reads none.

    def __init__(self, array: NDArray[Any], by_reference: bool = False) -> None:
        self.element = from_dtype(array.dtype)
        self.by_reference = by_reference  # It is a lone record, which is passed as its address.
        self.shape = array.shape
        self.writable = host_arrays.is_writable(array)
        if 0 in array.strides:  # What is broadcast travels once.
            array = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        self.array = array.view()  # Results may come after the caller has changed its attributes.
        self.offset = 0  # In the launch's allocation.
        self.strides: layouts.Shape = ()
        self.layout: Layout = "C"

    def lay_out(self, strides: layouts.Shape) -> None:
        """Fix the strides that `array` has on the device."""
        axes = zip(strides, self.array.shape, self.shape, strict=True)
        self.strides = tuple(stride if held == extent else 0 for stride, held, extent in axes)
        self.layout = layouts.layout_of(self.shape, self.strides, self.array.itemsize)

    def on_device(self, memory: Allocation) -> DeviceArray:
        return DeviceArray(memory, self.address, self.element, self.array.shape, self.strides)


class _Moves:
    """The copies of one direction, gathered so that small ones travel together."""

    def __init__(self, memory: Allocation, stream: Stream) -> None:
        self.memory = memory
        self.stream = stream
        self.staged: list[Placed] = []
        self.afterwards: list[Callable[[], None]] = []

    def run(self, move: Callable[..., None]) -> None:
        self.staged.sort(key=lambda placed: placed[0])
        move(self.memory.device, self.memory.address, self.staged)
        for step in self.afterwards:
            step()


class _Packed:
    """One array, or one view that was passed several times."""

    shift = 0

    def __init__(self, members: list[HostArray]) -> None:
        self.members = members
        array = members[0].array
        order: Layout = "F" if array.flags.fnc else "C"
        self.ordered = array.T if order == "F" else array
        self.nbytes = array.nbytes
        for member in members:
            member.lay_out(layouts.contiguous_strides(array.shape, array.itemsize, order))

    def upload(self, moves: _Moves) -> None:
        first, stream = self.members[0], moves.stream
        if self._skips_upload():
            return
        if host_arrays.is_direct(self.ordered, stream.device):
            source = host_arrays.address_of(self.ordered)
            stream.device.copy(first.address, source, self.nbytes, stream.handle)
        else:
            copies.settle(first.array, stream)
            moves.staged.append((first.offset, self.ordered))

    def download(self, moves: _Moves) -> None:
        if any(member.written for member in self.members):
            moves.staged.append((self.members[0].offset, self.ordered))

    def report(self) -> list[Transfer]:
        first, *repeats = self.members
        back = self.nbytes if any(member.written for member in self.members) else 0
        if self._skips_upload():
            return [Transfer(first.name, 0, back, "the kernel writes every element")]
        same = [Transfer(each.name, 0, 0, f"the same array as {first.name}") for each in repeats]
        return [Transfer(first.name, self.nbytes, back), *same]

    def _skips_upload(self) -> bool:
        return len(self.members) == 1 and self.members[0].overwritten


class _Overlapping:
    """Arrays that share memory. If they fill most of their stretch, it travels as one image."""

    def __init__(self, members: list[HostArray], arrangement: overlaps.Arrangement) -> None:
        self.members = members
        self.windows, self.nbytes, self.verbatim, self.shift = arrangement
        self.dense = self.nbytes <= 2 * sum(member.array.nbytes for member in members) + _SLACK
        for member, window in zip(members, self.windows, strict=True):
            member.lay_out(window.strides)
            member.offset = window.offset

    def upload(self, moves: _Moves) -> None:
        if not self.dense:
            for member in self.members:
                copies.upload(member.on_device(moves.memory), member.array, moves.stream, True)
            return
        for member in self.members:
            copies.settle(member.array, moves.stream)
        if self.verbatim:
            start = min(host_arrays.span_of(member.array)[0] for member in self.members)
            image = host_arrays.array_at(start, np.dtype(np.uint8), (self.nbytes,))
        else:
            image = np.zeros(self.nbytes, np.uint8)
            for member, view in self._views(image):
                view[...] = member.array
        moves.staged.append((self._start(), image))

    def download(self, moves: _Moves) -> None:
        written = [member for member in self.members if member.written]
        if self._comes_back_whole():
            image = np.empty(self.nbytes, np.uint8)
            moves.staged.append((self._start(), image))
            moves.afterwards.append(lambda: self._unpack(image))
            return
        for member in written:
            source = member.on_device(moves.memory)
            if source.layout == "A":
                moves.afterwards.append(copies.start_download(source, member.array, moves.stream))
            else:
                placed = [(member.offset, copies.in_memory_order(member.array, source))]
                device, base = source.device, moves.memory.address
                moves.afterwards.append(functools.partial(staging.download, device, base, placed))

    def report(self) -> list[Transfer]:
        whole, first = self._comes_back_whole(), self.members[0]
        transfers = []
        for member in self.members:
            others = ", ".join(each.name for each in self.members if each is not member)
            image = self.nbytes if member is first else 0  # It is counted once.
            up = image if self.dense else member.array.nbytes
            own_back = member.array.nbytes if member.written else 0
            back = image if whole else own_back
            transfers.append(Transfer(member.name, up, back, f"overlaps {others or 'itself'}"))
        return transfers

    def _comes_back_whole(self) -> bool:
        return self.dense and any(each.written and each.layout == "A" for each in self.members)

    def _start(self) -> int:
        return self.members[0].offset - self.windows[0].offset

    def _views(self, image: NDArray[Any]) -> list[tuple[HostArray, NDArray[Any]]]:
        return [
            (member, np.ndarray(shape, member.element.dtype, image, offset, strides))
            for member, (shape, strides, offset) in zip(self.members, self.windows, strict=True)
        ]

    def _unpack(self, image: NDArray[Any]) -> None:
        for member, view in self._views(image):
            if member.written:
                member.array[...] = view


class Transfers:
    """Making the plan fixes each array's layout on the device, and moves nothing yet."""

    def __init__(self, arrays: Sequence[HostArray]) -> None:
        self.arrays = arrays
        self._parcels: list[_Packed | _Overlapping] = []
        self._separated: list[list[HostArray]] = []  # They overlap in a way that no device can.
        for group in overlaps.overlapping_groups([each.array for each in arrays]):
            self._plan([arrays[index] for index in group])
        self._parcels.sort(key=lambda parcel: parcel.nbytes)  # The small ones become neighbours.
        self._nbytes = 0
        for parcel in self._parcels:
            self._nbytes += -self._nbytes % staging.ALIGNMENT + parcel.shift
            for member in parcel.members:
                member.offset += self._nbytes
            self._nbytes += parcel.nbytes

    def _plan(self, members: list[HostArray]) -> None:
        first = members[0].array
        if not layouts.may_overlap_itself(first.shape, first.strides, first.itemsize) and all(
            _same_view(member.array, first) for member in members[1:]
        ):
            return self._parcels.append(_Packed(members))
        alignments = [member.element.alignment for member in members]
        arrangement = overlaps.arrange([member.array for member in members], alignments)
        if arrangement is not None:
            return self._parcels.append(_Overlapping(members, arrangement))
        self._separated.append(members)
        self._parcels += (_Packed([member]) for member in members)

    def upload(self, stream: Stream) -> Allocation:
        for members in self._separated:
            if any(member.written for member in members):
                names = " and ".join(f"`{member.name}`" for member in members)
                raise ArgumentError(
                    f"the overlap in {names} is unaligned or mixes byte orders, "
                    "so the device cannot reproduce it; pass a copy"
                )
        self._memory = Allocation(stream.device, self._nbytes)
        for member in self.arrays:
            member.address = self._memory.address + member.offset
            host_arrays.await_results(member.array)
        moves = _Moves(self._memory, stream)
        for parcel in self._parcels:
            parcel.upload(moves)
        moves.run(staging.upload)
        return self._memory

    def start_download(self, stream: Stream) -> Callable[[], None]:
        """Call this after queueing the kernel, and call its result once the stream has finished."""
        moves = _Moves(self._memory, stream)
        for parcel in self._parcels:
            parcel.download(moves)

        def complete() -> None:
            moves.run(staging.download)
            moves.memory.release_idle()

        del self._memory
        return complete

    def report(self) -> tuple[Transfer, ...]:
        found = {each.name: each for parcel in self._parcels for each in parcel.report()}
        return tuple(found[member.name] for member in self.arrays)


def _same_view(left: NDArray[Any], right: NDArray[Any]) -> bool:
    alike = (left.dtype, left.shape, left.strides) == (right.dtype, right.shape, right.strides)
    return alike and host_arrays.address_of(left) == host_arrays.address_of(right)

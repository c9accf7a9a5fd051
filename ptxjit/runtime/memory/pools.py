"""Owners of the memory that arrays view, and the pool that device memory comes from.

A launch records nothing about its arrays, so a block that is dropped may be in use on any stream,
another library's included. It is reused only after a fence, set later, has seen all of them finish.
In return, a block from the pool is idle, and any stream may use it at once.

Dropping never calls the driver: the garbage collector may run in the middle of a graph capture.
"""

from __future__ import annotations

import functools
import gc
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter, countOf
from typing import Any, NamedTuple

from ptxjit.errors import CaptureError, OutOfMemoryError
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.devices.finalising import HandsOver
from ptxjit.runtime.devices.interface import Device, Fence, local
from ptxjit.runtime.devices.observers import observers

_SMALLEST_BLOCK = 512
_COARSEST_STEP = 2 << 20
# Below all of these, allocating afresh is cheaper than a fence.
_BYTES_WORTH_A_FENCE = 1 << 20
_BLOCKS_WORTH_A_FENCE = 128
_BORROWED_WORTH_A_FENCE = 16  # Their owners may hold more than their bytes show.
# Each fence adds this share of its bytes to the first of those, so that a loop over large
# temporaries comes to need few fences. That ends at this share of what the pool may keep idle.
_GROWTH_SHARE = 4
_LARGEST_BATCH_SHARE = 64
# The pool keeps this share of the device's memory idle, and as much again waiting for fences.
_SPARE_SHARE = 8
_MOST_FENCES = 256


class Memory:
    """Memory that stays valid for as long as `owner` lives."""

    closed = False  # The device can no longer reach it.
    is_exported = False  # Another library has been told of it, and may write it at any time.

    def __init__(self, device: Device, owner: object = None) -> None:
        self.device = device
        self.owner = owner


class Allocation(Memory, HandsOver):
    """A block from the device's pool, which goes back with the last reference to this."""

    address = 0
    owner = None
    made_under = 0  # The `serial` of its thread's observer at the time.
    _block: _Block | None = None

    def __init__(self, device: Device, nbytes: int, is_private: bool = False) -> None:
        """If it `is_private`, no other library's graph will use it, which is slow to ask."""
        self.device = device
        if observers and local.observer:
            self.made_under = local.observer.serial
        if nbytes:
            try:
                block = (pool := _pools[device]).idle[_block_size(nbytes)].pop()
            except LookupError:
                block = (pool := pool_of(device)).take(nbytes)
            self.address = block.address
            # One in another library's graph is never reused: we cannot know of the last replay.
            if is_private or local.graph is not None or not device.library_is_capturing():
                self._block = block
                self._hand_over_when_dropped(pool.dropped, block)

    def release_idle(self) -> None:
        """Give the block back with no fence. Nothing queued may use it, now or later."""
        self._hand_nothing_over()
        block, self._block = self._block, None
        if block is not None:
            pool_of(self.device).recycle([block])


class Lent(Memory):
    """Another library's memory for one launch, which must hold it if it is not safe.

    `ordered_with` gives the stream in whose order the library reuses memory, if it has one.
    """

    def __init__(
        self, device: Device, owner: object, ordered_with: Callable[[], object] | None
    ) -> None:
        super().__init__(device, owner)
        self._ordered_with = ordered_with

    def is_safe_on(self, stream: object) -> bool:
        return self._ordered_with is not None and self._ordered_with() is stream


class Borrowed(Memory, HandsOver):
    """Another library's memory, which is held until queued work is done with it."""

    def __init__(self, device: Device, owner: object, nbytes: int) -> None:
        super().__init__(device, owner)
        self._hand_over_when_dropped(pool_of(device).dropped, _Block(0, nbytes, owner))
        pool_of(device).collect()  # Or a program that never allocates would never let go.


class _Block(NamedTuple):
    address: int  # 0 for borrowed memory.
    size: int
    owner: object = None


_address_of, _size_of = attrgetter("address"), attrgetter("size")


class _Batch(NamedTuple):
    fence: Fence
    blocks: list[_Block]
    nbytes: int


class Pool:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.spare_limit = device.memory_info().total // _SPARE_SHARE
        self.held_bytes = 0  # All that the device has given us.
        # By size, the longest unused size first. A block may be popped without the lock.
        self.idle: dict[int, list[_Block]] = {}
        self._lock = threading.RLock()
        self._batch_bytes = _BYTES_WORTH_A_FENCE
        self.dropped: deque[_Block] = deque()  # Finalisers add to it, in any thread.
        self._unfenced: list[_Block] = []
        self._fenced: deque[_Batch] = deque()
        self._bequests: list[tuple[weakref.ref[Any], Any]] = []

    def bequeath(self, owner: object, holder: object) -> None:
        """Keep what holds some memory until `owner` has gone, and then until the next collection.

        Meanwhile someone may `inherit` it, who knows how to use it with no fence.
        """
        with self._lock:
            self._bequests.append((weakref.ref(owner), holder))

    def inherit(self) -> Any:
        """The latest holder whose owner has gone, if there is one. The others are dropped."""
        with self._lock:
            bequests = [(owner, owner() is None, holder) for owner, holder in self._bequests]
            self._bequests = [(owner, holder) for owner, is_gone, holder in bequests if not is_gone]
        return next((holder for _, is_gone, holder in reversed(bequests) if is_gone), None)

    def take(self, nbytes: int) -> _Block:
        """A block for an array of `nbytes`, when none is idle yet."""
        self.collect()
        if block := self._reuse(size := _block_size(nbytes)):
            return block
        self._shrink_to(self.spare_limit)
        try:
            address = self.device.allocate(size)
        except OutOfMemoryError:
            address = self._allocate_after_releasing(size, nbytes)
        with self._lock:
            self.held_bytes += size
        return _Block(address, size)

    def recycle(self, blocks: list[_Block]) -> None:
        with self._lock:
            for size, run in itertools.groupby(filter(_address_of, blocks), _size_of):
                self.idle[size] = idle = self.idle.pop(size, [])
                idle += list(run)

    def collect(self) -> None:
        """Fence what was dropped, and recycle what has passed its fence."""
        if self.device.may_be_capturing():
            return
        with self._lock:
            blocks = self._gather()
            nbytes = sum(map(_size_of, blocks))
            borrowed = countOf(map(_address_of, blocks), 0)
            are_many = len(blocks) >= _BLOCKS_WORTH_A_FENCE or borrowed >= _BORROWED_WORTH_A_FENCE
            worthwhile = nbytes >= (_BYTES_WORTH_A_FENCE if borrowed else self._batch_bytes)
            if (worthwhile or are_many) and (fence := self.device.fence()):
                batch = _Batch(fence, blocks, nbytes)
                self._unfenced = []  # First, so that Ctrl-C cannot leave a block in both.
                self._fenced.append(batch)
                grown = self._batch_bytes + nbytes // _GROWTH_SHARE
                self._batch_bytes = min(grown, self.spare_limit // _LARGEST_BATCH_SHARE)
        while fence := self._recycle_finished():
            fence.wait()

    def _recycle_finished(self) -> Fence | None:
        """Gives the fence to wait for, if the host has run too far ahead of the device."""
        with self._lock:
            while self._fenced and self._fenced[0].fence.done():
                self.recycle(self._fenced.popleft().blocks)
            crowded = len(self._fenced) > _MOST_FENCES
            if crowded or sum(batch.nbytes for batch in self._fenced) > self.spare_limit:
                return self._fenced[0].fence
        return None

    @contextmanager
    def settling(self) -> Iterator[None]:
        """Put this around a wait for the whole device, to recycle all that was dropped before."""
        blocks: list[_Block] = []
        try:
            with self._lock:
                blocks, self._unfenced = self._gather(), []
                for batch in list(self._fenced):
                    del self._fenced[0]
                    blocks += batch.blocks
            yield
        except BaseException:
            self.dropped.extend(blocks)
            raise
        self.recycle(blocks)
        self._shrink_to(self.spare_limit)

    def release_unused(self) -> None:
        with suppress(CaptureError):
            with self.settling():
                self.device.wait(None)
            self._shrink_to(0)
        self._batch_bytes = _BYTES_WORTH_A_FENCE

    def _gather(self) -> list[_Block]:
        if self._bequests:
            self.inherit()
        # No Python code runs in this, so Ctrl-C cannot leave a block in both or in neither.
        self._unfenced += itertools.starmap(self.dropped.popleft, [()] * len(self.dropped))
        return self._unfenced

    def _reuse(self, size: int) -> _Block | None:
        try:
            return self.idle[size].pop()
        except LookupError:
            return None

    def _shrink_to(self, limit: int) -> None:
        if self.held_bytes <= limit and limit:  # Ctrl-C may have left that count short.
            return
        with self._lock:
            excess = sum(size * len(each) for size, each in self.idle.items()) - limit
            if excess <= 0 or self.device.may_be_capturing():
                return
            for size in list(self.idle):
                while excess > 0 and (block := self._reuse(size)):
                    self.device.free(block.address)
                    self.held_bytes -= size
                    excess -= size
                if not self.idle[size]:
                    del self.idle[size]
        with suppress(CaptureError):
            self.device.wait(None)  # Only now does the device release them.

    def _allocate_after_releasing(self, size: int, wanted: int) -> int:
        gc.collect()
        self.release_unused()
        with suppress(OutOfMemoryError):
            return self.device.allocate(size)
        free, total = self.device.memory_info()
        raise OutOfMemoryError(
            f"cannot allocate {wanted} bytes on {self.device.name}, which has {free} free of "
            f"{total}; ptxjit's arrays hold {self.held_bytes}"
        ) from None


@functools.lru_cache(maxsize=256)
def _block_size(nbytes: int) -> int:
    """Sizes come in eight steps to a power of two, so that nearly equal requests share blocks."""
    step = min(max((1 << nbytes.bit_length()) >> 4, _SMALLEST_BLOCK), _COARSEST_STEP)
    return nbytes + -nbytes % step


_pools: dict[Device, Pool] = {}
when_first_used: list[Callable[[Device], None]] = []  # Each is called once a device has a pool.


def pool_of(device: Device) -> Pool:
    if (pool := _pools.get(device)) is None:
        pool = _pools.setdefault(device, Pool(device))
        for notify in when_first_used:
            notify(device)
    return pool


def has_pool(device: Device) -> bool:
    return device in _pools


def release_unused_memory() -> None:
    """Wait for the current device, and give back the memory that no array uses.

    Dropped arrays stay in a pool for reuse. Call this to make room for another library.
    """
    pool_of(get_current_device()).release_unused()

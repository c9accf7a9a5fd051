"""The views of memory that a tape has seen, and which of them overlap.

A site does not keep one of our own arrays alive. Once that is gone its address may be used again,
by a site that overlaps none of the old ones.
"""

from __future__ import annotations

import bisect
import math
import weakref
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from ptxjit.library.gradients.elements import agree, holds_floats
from ptxjit.runtime.data import host_arrays
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.memory.pools import Allocation
from ptxjit.types import Element, from_dtype

ALIGNMENT = 256  # A copy keeps its array's own, so the same variants and wide accesses suit it.
_start = attrgetter("start")


class Region:
    """The bytes that some sites span together, for which a shadow has one block."""

    def __init__(self, site: Site) -> None:
        self.start, self.end = site.start, site.end
        self.sites = [site]

    def absorb(self, other: Region) -> None:
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.sites += other.sites
        for site in other.sites:
            site.region = self


class Site:
    """The elements of a device array or a NumPy array.

    `kin` are the sites that share numbers with it, itself among them. `aliens` share bytes, and
    take them for other types. It `is_exposed` if others can write it unseen, and its `array`
    is then kept alive.
    """

    def __init__(self, array: Any, address: int, element: Element, clock: int) -> None:
        self.address, self.element = address, element
        self.shape: layouts.Shape = array.shape
        self.strides: layouts.Shape = array.strides
        geometry = self.shape, self.strides, element.itemsize
        if isinstance(array, DeviceArray):
            (self.start, self.end), self.layout = array.span, array.layout
        else:
            self.start, self.end = layouts.byte_span(address, *geometry)
            self.layout = layouts.layout_of(*geometry)
        self.overlaps_itself = self.layout == "A" and layouts.may_overlap_itself(*geometry)
        self.is_real = holds_floats(element) and self.start < self.end
        self.first_seen = clock
        self.form = (
            element,
            self.shape,
            self.strides,
            self.start % ALIGNMENT,
        )  # A copy's is the same.
        self.kin, self.aliens = {self}, set[Site]()
        self.is_tangled = self.overlaps_itself  # Or any other site.
        self.region = Region(self)
        memory = getattr(array, "memory", None)
        is_ours = type(memory) is Allocation
        self.memory = weakref.ref(memory) if is_ours else None
        self.made_under: int = memory.made_under if memory and is_ours else 0
        self.is_exposed = not (memory and is_ours) or memory.is_exported
        self.array: Callable[[], Any] = weakref.ref(array)

    def renew(self, array: Any, clock: int) -> bool:
        """Become the new site of `array` in another tape, if this is just what that would be."""
        memory = None if self.memory is None else self.memory()
        if memory is None or memory.is_exported or getattr(array, "memory", None) is not memory:
            return False
        if self.is_exposed or self.is_tangled or len(self.region.sites) > 1:
            return False
        self.first_seen, self.array = clock, weakref.ref(array)
        return True

    @property
    def is_alive(self) -> bool:
        return self.memory is None or self.memory() is not None

    @property
    def overlapping(self) -> set[Site]:
        return self.kin | self.aliens if self.aliens else self.kin

    @property
    def fills_region(self) -> bool:
        return self.layout != "A" and (self.start, self.end) == (self.region.start, self.region.end)

    def stand_in(self, device: Device) -> DeviceArray:
        """Its device array, or if that has gone, one of the same form."""
        array = self.array()
        if isinstance(array, DeviceArray) and not (array.follows or array.memory.closed):
            return array
        memory = None if self.memory is None else self.memory()
        address = self.address
        if memory is None:
            memory = Allocation(device, self.end - self.start + (shift := self.start % ALIGNMENT))
            address += memory.address + shift - self.start
        return DeviceArray(memory, address, self.element, self.shape, self.strides)

    def covers(self, other: Site) -> bool:
        is_within = self.start <= other.start and other.end <= self.end
        return other is self or (self.layout != "A" and is_within)

    def meets(self, other: Site) -> bool:
        """Whether it may share a byte with `other`, whose span overlaps its own."""
        if self.layout != "A" and other.layout != "A":
            return True
        period = math.gcd(*self.strides, *other.strides) or 1
        ahead = (other.address - self.address) % period
        if self.element.itemsize <= ahead <= period - other.element.itemsize:
            return False  # As for columns, and far sooner than NumPy would say so.
        return host_arrays.may_overlap(self._outline(), other._outline())

    def _outline(self) -> Any:
        """An array for NumPy to reason about, which must never be read."""
        return host_arrays.array_at(self.address, self.element.dtype, self.shape, self.strides)


_Table = dict[tuple[Any, ...], Site]


class Sites:
    def __init__(self, known: _Table, inherited: Callable[[], _Table]) -> None:
        """It fills `known`. `inherited` gives that of a tape which has gone."""
        self.all: list[Site] = []
        self.held: list[Any] = []  # The exposed arrays. Sites are freed only by the collector.
        self.are_apart = True  # None is tangled.
        self._known, self._inherited = known, inherited
        # By the bit length of their spans, and then in order of address.
        self._by_width: dict[int, list[Site]] = {}

    def __iter__(self) -> Iterator[Site]:
        return iter(self.all)

    def of(self, array: Any, clock: int) -> Site:
        """The site of `array`. If it is new, it is first seen by entry number `clock`."""
        if isinstance(array, np.ndarray):
            address, element = host_arrays.address_of(array), from_dtype(array.dtype)
        else:
            assert isinstance(array, DeviceArray)
            address, element = array.address, array.element
        key = address, element, array.shape, array.strides
        site = self._known.get(key)
        if site is None or not site.is_alive:
            site = self._inherited().get(key)
            if site is None or not site.renew(array, clock):
                site = Site(array, address, element, clock)
            self._known[key] = site
            self.all.append(site)
            self.are_apart &= not site.is_tangled
            if site.is_exposed:
                self.held.append(array)
            if site.start < site.end:
                self._place(site)
        return site

    def expose(self, site: Site, device: Device) -> None:
        self.held.append(array := site.stand_in(device))
        site.is_exposed, site.array = True, weakref.ref(array)

    def _place(self, site: Site) -> None:
        for other in list(self._spanning(site)):
            # Interleaved views share a region too, or each would have a shadow as wide as all.
            if other.region is not site.region:
                smaller, larger = sorted((site.region, other.region), key=lambda r: len(r.sites))
                larger.absorb(smaller)
            if site.meets(other):
                site.is_tangled = other.is_tangled = True
                self.are_apart = False
                are_kin = agree(site, other)
                (site.kin if are_kin else site.aliens).add(other)
                (other.kin if are_kin else other.aliens).add(site)
        alike = self._by_width.setdefault((site.end - site.start).bit_length(), [])
        bisect.insort(alike, site, key=_start)

    def _spanning(self, site: Site) -> Iterator[Site]:
        """The live sites whose spans overlap that of `site`. Dead ones are dropped on the way."""
        for bits, alike in self._by_width.items():
            first = bisect.bisect_right(alike, site.start - (1 << bits), key=_start)
            last = bisect.bisect_left(alike, site.end, key=_start)
            if first == last:
                continue
            alike[first:last] = near = [each for each in alike[first:last] if each.is_alive]
            yield from (each for each in near if each.end > site.start)

"""New memory that is laid out as old memory is: saved contents, scratch copies and shadows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.library.gradients.elements import Placed, shadow_element
from ptxjit.library.gradients.sites import ALIGNMENT, Region, Site
from ptxjit.runtime.data import copies
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.observers import unobserved
from ptxjit.runtime.fast import records
from ptxjit.runtime.memory.layouts import Shape, Window
from ptxjit.runtime.memory.pools import Allocation, Memory
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.types import Element, Layout


class Block:
    """Memory that stands for the addresses from `start` to `end`, with `scale` bytes for each."""

    def __init__(self, device: Device, start: int, end: int, scale: int = 1) -> None:
        self._origin, self._scale = start - start % ALIGNMENT, scale
        self._nbytes = (end - self._origin) * scale if start < end else 0
        self._memory = Allocation(device, self._nbytes + -self._nbytes % 4)

    def clear(self, stream: Stream) -> None:
        if self._nbytes:
            stream.keep(self._memory)
            stream.device.memset(self._memory.address, 0, 4, -(-self._nbytes // 4), stream.handle)

    def view(self, like: Placed) -> DeviceArray:
        scale, element, strides = self._scale, like.element, like.strides
        if scale > 1:
            element, strides = shadow_element(element), tuple(scale * step for step in strides)
        memory = self._memory
        address = memory.address + (like.address - self._origin) * scale
        return outline_of(memory.device, element, like.shape, strides).array(memory, address)


class _Outline(NamedTuple):
    """All of an array but its place. Working this out would take longer than a launch."""

    element: Element
    shape: Shape
    strides: Shape
    layout: Layout
    before_address: bytes  # In its record for the fast path.
    after_address: bytes

    def array(self, memory: Memory, address: int) -> DeviceArray:
        element, shape, strides, layout, before, after = self
        array = DeviceArray(memory, address, element, shape, strides, True, layout)
        array.launch_record = before + records.pack_address(address) + after
        return array


@functools.lru_cache(maxsize=1024)
def outline_of(device: Device, element: Element, shape: Shape, strides: Shape) -> _Outline:
    model = DeviceArray(Allocation(device, 0), 0, element, shape, strides)
    return _Outline(element, shape, strides, model.layout, *records.around_address(model))


def scale_of(like: Placed) -> int:
    return shadow_element(like.element).itemsize // like.element.itemsize


def blank_like(like: Placed, start: int, end: int, stream: Stream) -> DeviceArray:
    """New memory with the strides and the alignment of `like`, which has this span."""
    device, origin = stream.device, start - start % ALIGNMENT
    memory = Allocation(device, end - origin, not stream.external)
    outline = outline_of(device, like.element, like.shape, like.strides)
    return outline.array(memory, memory.address + like.address - origin)


def duplicate(array: DeviceArray, stream: Stream, copy: DeviceArray | None = None) -> DeviceArray:
    """A copy with the same strides, gaps included. It goes to `copy`, if that is given."""
    start, end = array.span
    if copy is None:
        copy = blank_like(array, start, end, stream)
    if start < end:
        stream.keep(copy, array)
        stream.device.copy(copy.address + start - array.address, start, end - start, stream.handle)
    return copy


class Image:
    """An array for each site, in which sites overlap as they really do. Shadows start as zeros."""

    def __init__(self, stream: Stream, is_shadow: bool) -> None:
        self._stream, self._is_shadow = stream, is_shadow
        self._blocks: dict[Region, dict[int, Block]] = {}
        self._views: dict[Site, DeviceArray] = {}

    def __getitem__(self, site: Site) -> DeviceArray:
        if (view := self._views.get(site)) is None:
            region, scale = site.region, scale_of(site) if self._is_shadow else 1
            blocks = self._blocks.setdefault(region, {})
            if scale not in blocks:
                blocks[scale] = Block(self._stream.device, region.start, region.end, scale)
                if self._is_shadow:
                    blocks[scale].clear(self._stream)
            view = self._views[site] = blocks[scale].view(site)
        return view

    def __contains__(self, region: Region) -> bool:
        return region in self._blocks

    def add_unzeroed(self, site: Site) -> bool:
        """Make its shadow with anything in it, if it fills a region that has none yet."""
        region = site.region
        if region in self._blocks or not site.fills_region:
            return False
        scale = scale_of(site)
        self._blocks[region] = {scale: Block(self._stream.device, site.start, site.end, scale)}
        return True

    def borrow(self, site: Site, array: DeviceArray) -> bool:
        """Let `array`, which is laid out as `site` is, stand for its whole region, if it can."""
        is_aligned = (array.address - site.address) % WIDEST_ACCESS == 0
        if not (is_aligned and site.fills_region):
            return False
        self._blocks[site.region] = {}
        for each in site.kin:
            window = Window(each.shape, each.strides, each.address - site.address)
            self._views[each] = array._viewed(window, each.element)
        return True

    def release(self, region: Region) -> None:
        self._blocks.pop(region, None)
        for site in region.sites:
            self._views.pop(site, None)


def laid_out(saved: DeviceArray, site: Site, stream: Stream) -> DeviceArray:
    """`saved` with the strides of its site, which the copy of a sparse view lacks."""
    if saved.strides == site.strides:
        return saved
    spread = Block(stream.device, site.start, site.end).view(site)
    copies.copy(spread, saved, stream)
    return spread


class Keeper:
    """Saves the contents of sites. One copy serves until its site is written."""

    def __init__(self, blank: Callable[[Site, Stream], DeviceArray] | None = None) -> None:
        """`blank` gives the array for a copy."""
        self.copied_bytes = 0
        self.current: dict[Site, DeviceArray] = {}
        self.blank = blank or (lambda site, stream: blank_like(site, site.start, site.end, stream))

    def keep(self, site: Site, array: DeviceArray, stream: Stream) -> DeviceArray:
        if site.is_exposed or (saved := self.current.get(site)) is None:
            nbytes = site.end - site.start
            if site.layout == "A" and 2 * array.nbytes < nbytes:
                with unobserved():
                    saved, nbytes = copies.snapshot(array, stream), array.nbytes
            else:
                saved = duplicate(array, stream, self.blank(site, stream))
            self.current[site] = saved
            self.copied_bytes += nbytes
        return saved

    def note_write(self, site: Site) -> None:
        for each in site.overlapping:
            self.current.pop(each, None)

"""New memory that is laid out as old memory is: saved contents, scratch copies and shadows."""

from __future__ import annotations

from collections.abc import Iterable

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.library.gradients.elements import Placed, shadow_element
from ptxjit.library.gradients.sites import ALIGNMENT, Region, Site
from ptxjit.runtime.data import copies
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.memory.layouts import Window
from ptxjit.runtime.memory.pools import Allocation
from ptxjit.runtime.queueing.streams import Stream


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
        address = self._memory.address + (like.address - self._origin) * scale
        return DeviceArray(self._memory, address, element, like.shape, strides)


def scale_of(like: Placed) -> int:
    return shadow_element(like.element).itemsize // like.element.itemsize


def duplicate(array: DeviceArray, stream: Stream) -> DeviceArray:
    """A copy with the same strides, gaps included."""
    (start, end), device = array.span, stream.device
    memory = Allocation(device, end - start + start % ALIGNMENT)
    address = memory.address + start % ALIGNMENT + array.address - start
    copy = DeviceArray(
        memory, address, array.element, array.shape, array.strides, True, array.layout
    )
    if start < end:
        stream.keep(copy, array)
        device.copy(address + start - array.address, start, end - start, stream.handle)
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

    def borrow(self, site: Site, array: DeviceArray) -> bool:
        """Let `array`, which is laid out as `site` is, stand for its whole region, if it can."""
        region = site.region
        is_aligned = (array.address - site.address) % WIDEST_ACCESS == 0
        if not (is_aligned and (site.start, site.end) == (region.start, region.end)):
            return False
        for each in site.kin:
            window = Window(each.shape, each.strides, each.address - site.address)
            self._views[each] = array._viewed(window, each.element)
        return True

    def release(self, region: Region) -> None:
        self._blocks.pop(region, None)
        for site in region.sites:
            self._views.pop(site, None)


class Saved:
    """What an array held at some moment. It is the array itself, until that is about to change."""

    __slots__ = ("array",)

    def __init__(self, array: DeviceArray) -> None:
        self.array = array

    def laid_out_as(self, site: Site, stream: Stream) -> DeviceArray:
        """With the strides of `site`, which the copy of a sparse view lacks."""
        if self.array.strides == site.strides:
            return self.array
        spread = Block(stream.device, site.start, site.end).view(site)
        copies.copy(spread, self.array, stream)
        return spread


class Keeper:
    """Copies an array only when contents that were asked for are about to be overwritten."""

    def __init__(self) -> None:
        self.copied_bytes = 0
        self._pending: dict[Site, Saved] = {}

    def keep(self, site: Site, array: DeviceArray) -> Saved:
        if (saved := self._pending.get(site)) is None:
            saved = self._pending[site] = Saved(array)
        return saved

    def before_writing(self, site: Site, stream: Stream) -> None:
        if shared := site.overlapping & self._pending.keys():
            self.detach(shared, stream)

    def detach(self, sites: Iterable[Site] | None, stream: Stream) -> None:
        """Copy what is kept of `sites`, or with None, of all."""
        for site in list(self._pending) if sites is None else sites:
            saved = self._pending[site]
            nbytes = site.end - site.start
            if site.layout == "A" and 2 * saved.array.nbytes < nbytes:
                saved.array = copies.snapshot(saved.array, stream)
                nbytes = saved.array.nbytes
            else:
                saved.array = duplicate(saved.array, stream)
            self.copied_bytes += nbytes
            del self._pending[site]

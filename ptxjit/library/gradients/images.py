"""New memory that is laid out as old memory is: saved contents, scratch copies and shadows."""

from __future__ import annotations

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.library.gradients.elements import Placed, shadow_element
from ptxjit.library.gradients.sites import ALIGNMENT, Region, Site
from ptxjit.runtime.data import copies
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.fast import records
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


def _copy_of_span(array: DeviceArray, start: int, end: int, stream: Stream) -> Allocation:
    device, shift = stream.device, start % ALIGNMENT
    memory = Allocation(device, shift + end - start, is_private=not stream.external)
    if start < end:
        stream.keep(memory, array)
        device.copy(memory.address + shift, start, end - start, stream.handle)
    return memory


def _view_of_copy(memory: Allocation, like: DeviceArray | Site, start: int) -> DeviceArray:
    address = memory.address + start % ALIGNMENT + like.address - start
    return DeviceArray(memory, address, like.element, like.shape, like.strides, True, like.layout)


def duplicate(array: DeviceArray, stream: Stream) -> DeviceArray:
    """A copy with the same strides, gaps included."""
    start, end = array.span
    return _view_of_copy(_copy_of_span(array, start, end, stream), array, start)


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


class Saved:
    """A copy of what a site holds. It becomes an array only when it is used, to record quickly."""

    __slots__ = ("_copy", "_site", "nbytes")

    def __init__(self, site: Site, array: DeviceArray | None, stream: Stream) -> None:
        """With no `array`, it is for the caller to fill."""
        self._site, self.nbytes = site, site.end - site.start
        self._copy: Allocation | DeviceArray
        if array is None:
            nbytes = site.start % ALIGNMENT + self.nbytes
            self._copy = Allocation(stream.device, nbytes, not stream.external)
        elif site.layout == "A" and 2 * array.nbytes < self.nbytes:
            self._copy, self.nbytes = copies.snapshot(array, stream), array.nbytes
        else:
            start = site.start + array.address - site.address  # It may be in scratch memory.
            self._copy = _copy_of_span(array, start, start + self.nbytes, stream)

    def array(self) -> DeviceArray:
        if not isinstance(self._copy, DeviceArray):
            site = self._site
            self._copy = view = _view_of_copy(self._copy, site, site.start)
            before, after = site.record = site.record or records.around_address(view)
            view.launch_record = before + records.pack_address(view.address) + after
        return self._copy

    def laid_out(self, stream: Stream) -> DeviceArray:
        """With the strides of its site, which the copy of a sparse view lacks."""
        array, site = self.array(), self._site
        if array.strides == site.strides:
            return array
        spread = Block(stream.device, site.start, site.end).view(site)
        copies.copy(spread, array, stream)
        return spread


class Keeper:
    """Saves the contents of sites. One copy serves until its site is written."""

    def __init__(self) -> None:
        self.copied_bytes = 0
        self.current: dict[Site, Saved] = {}

    def keep(self, site: Site, array: DeviceArray, stream: Stream) -> Saved:
        if site.is_exposed or (saved := self.current.get(site)) is None:
            self.add(site, saved := Saved(site, array, stream))
        return saved

    def add(self, site: Site, saved: Saved) -> None:
        self.current[site] = saved
        self.copied_bytes += saved.nbytes

    def note_write(self, site: Site) -> None:
        for each in site.overlapping:
            self.current.pop(each, None)

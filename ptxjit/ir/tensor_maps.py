"""Tensor maps, by which the copy engine of sm_90 finds boxes of an array and masks their edges.

The host makes each from the words of a launch, and passes it after the kernel's other parameters.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

MAP_BYTES, MAP_ALIGNMENT = 128, 64
# Addresses and strides are multiples of this many bytes, and so is the start of every box.
GRANULE = 16
MOST_BOX_EXTENT = 256
ENDLESS = 2**31  # An extent that no coordinate, which is an int32, can reach.
MOST_EXTENT = 2**30
MOST_STRIDE = 2**64 // MOST_EXTENT - GRANULE


class Size(NamedTuple):
    """A constant times some of the launch's words, which are named by position."""

    factor: int
    positions: tuple[int, ...] = ()

    def at(self, words: Sequence[int]) -> int:
        return self.factor * math.prod(words[position] for position in self.positions) % 2**64


class TensorMap(NamedTuple):
    """A map has four axes. Along the first, elements are contiguous, and the second counts rows.

    The third steps by `GRANULE` bytes and has no end, so that one map serves every view that has
    these extents and this stride, wherever in the array it starts. Along the fourth, addresses
    wrap, so that `MOST_EXTENT` steps go back by that many rows and that many granules. With it, a
    kernel can put the far corner of a map wherever that of a view is, and so mask one of any shape.
    """

    pointer: int  # The position of the array's.
    itemsize: int
    columns: Size
    rows: Size
    row_stride: Size  # In bytes.
    box: tuple[int, int]  # Columns and rows. A row has 32, 64 or 128 bytes, and is `swizzled`.

    @property
    def width(self) -> int:
        return self.box[0] * self.itemsize

    def resolved(self, words: Sequence[int]) -> tuple[int, ...]:
        sizes = (each.at(words) for each in (self.columns, self.rows, self.row_stride))
        return describe(words[self.pointer], *sizes)


def describe(address: int, columns: int, rows: int, row_stride: int) -> tuple[int, ...]:
    """A map's address, its four extents, and the last three strides. Host code compiles this.

    No map can be empty, so a kernel keeps every box outside that of an empty array.
    """
    extents = max(columns, 1), max(rows, 1), ENDLESS, ENDLESS
    return address or GRANULE, *extents, row_stride, GRANULE, MOST_STRIDE - row_stride


def swizzled(offset: int, width: int) -> int:
    """Where the byte at this offset of shared memory is really kept, in rows of `width` bytes.

    The pieces of a row change places, so that a column of eight rows lies in eight sets of banks.
    Host code compiles this too.
    """
    return offset ^ (offset >> 3 & width - GRANULE)

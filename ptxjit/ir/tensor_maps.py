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
MOST_EXTENT = 2**31  # Coordinates are int32.
MOST_STRIDE = 2**40 - GRANULE


class Size(NamedTuple):
    """A constant times some of the launch's words, which are named by position."""

    factor: int
    positions: tuple[int, ...] = ()

    def at(self, words: Sequence[int]) -> int:
        return self.factor * math.prod(words[position] for position in self.positions) % 2**64


class TensorMap(NamedTuple):
    """A map has three axes. Along the first, elements are contiguous, and the second counts rows.

    The third steps by `GRANULE` bytes and has no end, so that one map serves every view that has
    these extents and this stride, wherever in the array it starts.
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

    def resolved(self, words: Sequence[int]) -> tuple[int, int, int, int]:
        """The address, the columns, the rows and the stride.

        No map can be empty, so a kernel keeps every box outside that of an empty array.
        """
        columns, rows = max(self.columns.at(words), 1), max(self.rows.at(words), 1)
        return words[self.pointer] or GRANULE, columns, rows, self.row_stride.at(words)


def swizzled(offset: int, width: int) -> int:
    """Where the byte at this offset of shared memory is really kept, in rows of `width` bytes.

    The pieces of a row change places, so that a column of eight rows lies in eight sets of banks.
    Host code compiles this too.
    """
    return offset ^ (offset >> 3 & width - GRANULE)

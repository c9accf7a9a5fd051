"""Where a tile's elements are: in which thread's registers, or at which place in shared memory.

Both kinds of layout are linear maps over bits, as in Zhou et al., "Linear Layouts". So each extent
is padded to a power of two. An element beyond the tile's own shape is padding, and holds anything.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

from ptxjit.ir.ops import WARP_SIZE

Shape = tuple[int, ...]
Point = tuple[int, ...]  # An index for each axis. A "bit" is a point with one bit of one index set.

LANE_BITS = WARP_SIZE.bit_length() - 1


def log2(count: int) -> int:
    """Rounded up: the number of bits that tell `count` things apart."""
    return (count - 1).bit_length()


def bits_along(shape: Shape, axis: int) -> list[Point]:
    """The bits of one index, lowest first."""
    return [along(len(shape), axis, 1 << power) for power in range(log2(shape[axis]))]


def bits_of(shape: Shape) -> list[Point]:
    """The bits of every index, in the order of a C array's offsets."""
    return [bit for axis in reversed(range(len(shape))) for bit in bits_along(shape, axis)]


def along(ndim: int, axis: int, index: int) -> Point:
    return tuple(index if each == axis else 0 for each in range(ndim))


def plus(left: Point, right: Point) -> Point:
    return tuple(map(operator.add, left, right))


def spanned(ndim: int, bits: Iterable[Point]) -> list[Point]:
    """Every sum of some of `bits`. The first bit changes fastest."""
    points = [(0,) * ndim]
    for bit in bits:
        points += [plus(point, bit) for point in points]
    return points


def is_within(point: Point, shape: Shape) -> bool:
    return all(map(operator.lt, point, shape))


def without(point: Point, axis: int) -> Point:
    return point[:axis] + point[axis + 1 :]


def replaced(point: Point, axis: int, index: int) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


@dataclass(frozen=True)
class Layout:
    """How a tile is dealt out to registers.

    `threads` has what each bit of a thread's rank adds to the indices of its elements, the five
    bits of the lane first. The other bits of the indices tell one thread's elements apart, so a
    register is named by the point that it holds in thread 0. Threads that differ only in bits that
    add nothing hold copies. With `mma.m16n8k16`, one warp holds a 16 x 8 sum as

        Layout((16, 8), ((0, 2), (0, 4), (1, 0), (2, 0), (4, 0)))

    and its registers are (0, 0), (0, 1), (8, 0) and (8, 1).
    """

    shape: Shape
    threads: tuple[Point, ...]

    @cached_property
    def register_bits(self) -> list[Point]:
        return [bit for bit in bits_of(self.shape) if bit not in self.threads]

    @cached_property
    def registers(self) -> list[Point]:
        """In C order, and without those that are padding in every thread."""
        indices = []
        for axis, extent in enumerate(self.shape):
            own = [0]
            for step in (bit[axis] for bit in self.register_bits if bit[axis]):
                own += [index + step for index in own if index + step < extent]
            indices.append(own)
        return list(itertools.product(*indices))

    @cached_property
    def reach(self) -> Point:
        """The most that a thread's rank adds to each index."""
        return reduce(plus, self.threads, (0,) * len(self.shape))

    @property
    def copy_bits(self) -> int:
        """The bits of a rank that make no difference to what a thread holds."""
        return sum(1 << at for at, bit in enumerate(self.threads) if not any(bit))

    def run_along(self, axis: int) -> int:
        """How many neighbours along `axis` lie in one thread, as a power of two."""
        own = itertools.takewhile(self.register_bits.__contains__, bits_along(self.shape, axis))
        return 1 << len(list(own))

    def transposed(self) -> Layout:
        return Layout(self.shape[::-1], tuple(bit[::-1] for bit in self.threads))

    def without_axis(self, axis: int) -> Layout:
        """That of a reduction, whose result is in every thread that had a part of it."""
        return Layout(without(self.shape, axis), tuple(without(b, axis) for b in self.threads))


@lru_cache(maxsize=256)
def blocked(
    shape: Shape, threads: int, axis: int, run: int, lanes: int = WARP_SIZE, stretch: int = 1
) -> Layout:
    """Each thread has `run` neighbours along `axis`, and up to `lanes` lanes have the next runs.

    The other lanes and the warps go across `axis` first, so a warp keeps whole rows if it can.
    Along `axis`, a warp has up to `stretch` such rows of runs before the next warp has any.
    Runs are shortened rather than leave threads idle.
    """
    count = threads.bit_length() - 1
    inner = bits_along(shape, axis)
    outer = [bit for bit in bits_of(shape) if bit not in inner]
    kept = max(min(log2(run), len(inner) + len(outer) - count), 0)
    beside = kept + log2(lanes)
    beyond = beside + log2(stretch)
    order = [*inner[kept:beside], *outer, *inner[beyond:], *reversed(inner[beside:beyond])]
    order += [(0,) * len(shape)] * count
    return Layout(shape, tuple(order[:count]))


@dataclass(frozen=True)
class SharedLayout:
    """Where a tile lies in shared memory. Its extents are powers of two.

    An element's offset, in elements, is the exclusive or of the `offsets` of its indices' bits,
    which are in the order of `bits_of(shape)`.
    """

    shape: Shape
    offsets: tuple[int, ...]

    @classmethod
    def in_order(cls, shape: Shape, bits: Sequence[Point]) -> SharedLayout:
        """`bits` are 1, 2, 4 and so on elements apart. Any bit that is left out adds nothing."""
        offsets = {bit: 1 << power for power, bit in enumerate(bits)}
        return cls(shape, tuple(offsets.get(bit, 0) for bit in bits_of(shape)))

    def swizzled(self, low: int, high: int, count: int) -> SharedLayout:
        """With `count` bits of each offset, from bit `high` on, folded into those from `low` on."""
        mask = (1 << count) - 1
        folded = (offset ^ (offset >> high & mask) << low for offset in self.offsets)
        return SharedLayout(self.shape, tuple(folded))

    @cached_property
    def of_bits(self) -> dict[Point, int]:
        return dict(zip(bits_of(self.shape), self.offsets, strict=True))

    @cached_property
    def _of_indices(self) -> list[list[int]]:
        tables = []
        for axis in range(len(self.shape)):
            table = [0]
            for bit in bits_along(self.shape, axis):
                table += [offset ^ self.of_bits[bit] for offset in table]
            tables.append(table)
        return tables

    def offset(self, point: Point) -> int:
        return reduce(operator.xor, map(operator.getitem, self._of_indices, point), 0)

    @property
    def size(self) -> int:
        """In elements."""
        return 1 << max(self.offsets, default=0).bit_length()

    def transposed(self) -> SharedLayout:
        shape = self.shape[::-1]
        return SharedLayout(shape, tuple(self.of_bits[bit[::-1]] for bit in bits_of(shape)))


def padded(shape: Shape) -> Shape:
    return tuple(1 << log2(extent) for extent in shape)

"""The grid, the block and the dynamic shared memory of a launch, checked."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from ptxjit.errors import LaunchError
from ptxjit.intrinsics.grid import MAX_BLOCK, MAX_GRID
from ptxjit.ir.facts import Dims
from ptxjit.ir.geometry import Geometry

# A CUlaunchConfig: the grid, the block, shared bytes, the stream, attributes and their count.
CONFIGURATION = struct.Struct("7I3Q")
MAX_THREADS_PER_BLOCK = 1024


class LaunchShape(NamedTuple):
    grid: Dims
    block: Dims
    shared_bytes: int

    @classmethod
    def checked(cls, grid: Any, block: Any, shared_bytes: Any = 0) -> LaunchShape:
        shape = cls(
            _dims("grid", grid, MAX_GRID),
            _dims("block", block, MAX_BLOCK),
            checked_integer("the size of shared memory", shared_bytes),
        )
        if shape.threads > MAX_THREADS_PER_BLOCK:
            raise LaunchError(
                f"a block has at most {MAX_THREADS_PER_BLOCK} threads, "
                f"but {block!r} makes {shape.threads}"
            )
        if shape.shared_bytes < 0:
            raise LaunchError(f"the size of shared memory cannot be {shared_bytes}")
        return shape

    @classmethod
    def from_sizes(cls, sizes: Sequence[int]) -> LaunchShape:
        x, y, z, width, height, depth, shared_bytes, *_ = sizes
        return cls((x, y, z), (width, height, depth), shared_bytes)

    def resized(self, geometry: Geometry) -> LaunchShape:
        return self.from_sizes(geometry.apply([*self.grid, *self.block, self.shared_bytes]))

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        """In one block."""
        return math.prod(self.block)


def _dims(what: str, given: Any, limits: Dims) -> Dims:
    is_sequence = isinstance(given, tuple | list) or getattr(given, "ndim", 0) == 1
    extents = [
        checked_integer(f"each dimension of the {what}", each)
        for each in (given if is_sequence else [given])
    ]
    if not 1 <= len(extents) <= 3:
        raise LaunchError(f"the {what} has 1 to 3 dimensions, but {given!r} has {len(extents)}")
    for axis, extent, limit in zip("xyz", extents, limits, strict=False):
        if not 1 <= extent <= limit:
            raise LaunchError(f"the {what}'s {axis} must be from 1 to {limit}, but it is {extent}")
    x, y, z, *_ = *extents, 1, 1
    return x, y, z


def checked_extents(what: str, given: Any) -> tuple[int, ...]:
    """One integer, or a shape of up to three."""
    if not isinstance(given, tuple | list):
        return (checked_integer(what, given),)
    if not 1 <= len(given) <= 3:
        raise LaunchError(f"{what} has 1 to 3 dimensions, but {given!r} has {len(given)}")
    return tuple(checked_integer(what, each) for each in given)


def block_for(extents: Sequence[int], threads: int) -> tuple[int, ...]:
    """A block of at most `threads`, as near a square or a cube as suits a launch over `extents`."""
    block = [1] * len(extents)
    while 2 * math.prod(block) <= threads:
        growing = [at for at, side in enumerate(block) if side < min(extents[at], MAX_BLOCK[at])]
        if not growing:
            break
        too_long = [at for at in growing if extents[at] > block[at] * MAX_GRID[at]]
        block[min(too_long or growing, key=block.__getitem__)] *= 2
    return tuple(block)


def checked_integer(what: str, value: Any) -> int:
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    advice = "; round up with `(n + block - 1) // block`" if isinstance(value, float) else ""
    raise LaunchError(f"{what} must be an integer, but this is {value!r}{advice}")

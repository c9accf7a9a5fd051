"""The shape of the launch that runs, where a pass has dealt the user's threads out differently."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ptxjit.ir.facts import Dims
from ptxjit.ir.tensor_maps import TensorMap


@dataclass(frozen=True)
class Geometry:
    """A kernel with any geometry but `AS_LAUNCHED` takes the user's grid as three more words,
    straight after the arguments.
    """

    merged: Dims = (1, 1, 1)  # One block does the work of this many of the user's, on each axis.
    # Each of these replaces the user's, unless it is zero.
    grid: Dims = (0, 0, 0)
    block: Dims = (0, 0, 0)
    shared_bytes: int = 0
    added_shared_bytes: int = 0  # Beyond the dynamic shared memory that the user asks for.
    resident_blocks: int = 0  # The fewest that registers should leave room for on a multiprocessor.
    tile_threads: int = 0  # How many threads hold the tiles, if not those of the user's block.
    is_paired: bool = False  # Blocks run in clusters of two; see `ir.hopper`.
    tensor_maps: tuple[TensorMap, ...] = ()  # Its last parameters, which the back end supplies.
    # A launch may negate the last of the three words, and blocks then take their work from the far
    # end. Going the opposite way to the launch before, it starts on data that is still in cache.
    is_reversible: bool = False

    @property
    def takes_grid(self) -> bool:
        return self != AS_LAUNCHED

    @property
    def rules(self) -> list[tuple[int, int, int]]:
        """What `resized` needs for the grid's extents, the block's, and the shared bytes."""
        divisors = *self.merged, 1, 1, 1, 1
        additions = 0, 0, 0, 0, 0, 0, self.added_shared_bytes
        replacements = *self.grid, *self.block, self.shared_bytes
        return list(zip(divisors, replacements, additions, strict=True))

    def apply(self, sizes: Sequence[int]) -> list[int]:
        """From the user's seven sizes, in the order of `rules`, to those that are launched."""
        return [resized(size, *rule) for size, rule in zip(sizes, self.rules, strict=True)]


AS_LAUNCHED = Geometry()


def resized(size: int, divisor: int, replacement: int, addition: int) -> int:
    """The native launch stub compiles this too."""
    return replacement if replacement else (size + divisor - 1) // divisor + addition

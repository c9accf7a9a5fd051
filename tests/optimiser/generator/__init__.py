"""Random race-free kernels of the kinds that the optimiser rewrites, and their near misses.

Each runs at several sizes, specialised and not, and must give the same bytes. To add a family,
subclass `Program` in a module of its own and list it here. `__main__.py` makes long runs.
"""

from optimiser.generator.atomics import Atomics, Marginals, RowTotals
from optimiser.generator.blocks import Barriers, Warps
from optimiser.generator.dense import Convolutions, Products
from optimiser.generator.grids import Grids
from optimiser.generator.rows import Elements, Rows
from optimiser.generator.spellings import Breaks, Locals, NarrowRows, Uniforms
from optimiser.generator.tiles import Tiles

FAMILIES = {
    family.__name__.lower(): family
    for family in (
        Grids,
        Atomics,
        Marginals,
        RowTotals,
        Rows,
        Elements,
        Barriers,
        Warps,
        Tiles,
        Products,
        Convolutions,
        Breaks,
        Uniforms,
        Locals,
        NarrowRows,
    )
}

"""The form of an operand in shared memory, which every copy and every product uses.

The contiguous axis is cut into panels of at most 128 bytes, which follow one another. In a panel,
the 16-byte pieces of each line are permuted by the line's number, so that the same piece of eight
lines lies in all the banks. The copy engine and `wgmma` of sm_90 call this a swizzle.
"""

from __future__ import annotations

from ptxjit.passes.tiles.layouts import Shape, SharedLayout, bits_along, log2, padded

PIECE_BYTES = 16
WIDEST_PANEL = 128


def panel_width(extent: int, itemsize: int) -> int:
    """In bytes, for a contiguous axis of this extent."""
    return min(itemsize << log2(extent), WIDEST_PANEL)


def in_panels(shape: Shape, itemsize: int, axis: int, width: int | None = None) -> SharedLayout:
    """`axis` is the contiguous one. `width` asks for narrower panels than `panel_width` gives."""
    shape = padded(shape)
    width = width or panel_width(shape[axis], itemsize)
    along, inner = bits_along(shape, axis), log2(width // itemsize)
    order = [*along[:inner], *bits_along(shape, 1 - axis), *along[inner:]]
    return SharedLayout.in_order(shape, order).swizzled(
        log2(PIECE_BYTES // itemsize),
        log2(WIDEST_PANEL // itemsize),
        log2(max(width // PIECE_BYTES, 1)),
    )

"""Multiplies tiles by `mma.sync`, in the blocks and words of `ir.matrices`.

The warps form a grid over the result. For each step along the depth, a warp fetches the blocks of
its own rows and columns, and multiplies each of the first by each of the second.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ptxjit.ir import matrices, ops
from ptxjit.ir.matrices import BLOCK_LINES, FIRST_ARCHITECTURES, LINE_WORDS, WarpProduct
from ptxjit.ir.nodes import Node, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.passes.tiles.layouts import LANE_BITS, Layout, Point, Shape, log2, plus, spanned
from ptxjit.passes.tiles.products.operands import DEPTH, LINE, Staged
from ptxjit.passes.tiles.team import Registers, Team
from ptxjit.types import Number, float32, float64, uint32

_STEP_BLOCKS = 2
_WARP_LINES = 2 * BLOCK_LINES  # The rows of one instruction, and the columns of one `ldmatrix`.
_FAST_AT_FLOAT64 = 80, 90, 100  # Other GPUs have the instruction, and gain nothing by it.

Words = dict[Point, Node]  # By the line and the depth at which each block starts.


def obstacle(team: Team, product: Node) -> str | None:
    """Why the tensor cores cannot do `product`, or None if they can."""
    element = product.args[0].type.element
    if element is float32 and not product.attr.tf32:
        return "float32 stays exact unless `tile.dot(a, b, tf32=True)` is used"
    has_type = element in FIRST_ARCHITECTURES and team.architecture >= FIRST_ARCHITECTURES[element]
    if not has_type or (element is float64 and team.architecture not in _FAST_AT_FLOAT64):
        return f"this device has no fast tensor cores for {element}"
    if team.threads % WARP_SIZE:
        return "the block is not made of whole warps"
    return None


class Side(NamedTuple):
    """How the rows of the result, or its columns, are dealt out."""

    extent: int
    warps: tuple[int, ...]  # What each bit of a warp's number adds to its lines.
    spacing: int = 1  # Between the lines of a block. With 2, two blocks are interleaved.

    @property
    def starts(self) -> list[int]:
        """The first line of each block of the first warp."""
        taken = (BLOCK_LINES - 1) * self.spacing | sum(self.warps)
        return [line for line in range(self.extent) if not line & taken]

    @property
    def warp_bits(self) -> list[Point]:
        return [(lines, 0) for lines in self.warps]

    @property
    def line_bits(self) -> list[Point]:
        return [(self.spacing << power, 0) for power in range(log2(BLOCK_LINES))]


def deal_warps(shape: Shape, workers: int, keeps_rows: bool) -> tuple[Side, Side]:
    """A warp's part is nearly square, which needs the fewest loads, unless it `keeps_rows`."""
    parts = [1 << log2(extent) for extent in shape]
    dealt: list[list[int]] = [[], []]
    for _ in range(log2(workers) - LANE_BITS):
        divisible = [axis for axis in (0, 1) if parts[axis] > _WARP_LINES]
        axis = (
            0
            if keeps_rows and 0 in divisible
            else max(divisible, key=parts.__getitem__, default=-1)
        )
        for each, lines in enumerate(dealt):
            lines.append(_WARP_LINES + sum(lines) if each == axis else 0)
        if divisible:
            parts[axis] //= 2
    return Side(shape[0], tuple(dealt[0])), Side(shape[1], tuple(dealt[1]))


def multiply(
    team: Team, product: Node, sides: Sequence[Side], left: Staged | None, right: Staged
) -> Node:
    """With no `left`, that operand is taken from registers."""
    a, b, c = product.args
    rows, columns = (
        side._replace(spacing=2) if operand and _loads_pairs(operand) else side
        for side, operand in zip(sides, (left, right), strict=True)
    )
    layout = _layout_of_sums(rows, columns)
    row_starts, column_starts = rows.starts, columns.starts
    if len(row_starts) % 2:
        row_starts.append(rows.extent)  # Nothing is there, so it is multiplied as zeros.
    cells = [
        (row, column + odd * columns.spacing)
        for row, column, odd in itertools.product(row_starts, column_starts, range(2))
    ]
    given, element = team.unpack(c, layout), a.type.element
    sums = [given.get(cell, const(c.type.element, 0)) for cell in cells]
    held = {} if left else _from_registers(team, a, rows)
    zero = const(float64 if element is float64 else uint32, 0)
    step = WarpProduct(element, b.type.element, len(row_starts), _STEP_BLOCKS, len(column_starts))
    block_depth = _block_depth(element)
    for first in range(0, a.type.shape[1], _STEP_BLOCKS * block_depth):
        depths = first, first + block_depth
        a_words = _fetch(team, left, rows, depths, across_first=True) if left else held
        b_words = _fetch(team, right, columns, depths, across_first=False)
        sums = matrices.multiply(
            team,
            step,
            [a_words.get((row, k), zero) for row in row_starts for k in depths],
            [b_words.get((column, k), zero) for k in depths for column in column_starts],
            sums,
        )
    return team.pack(dict(zip(cells, sums, strict=True)), layout)


def _block_depth(element: Number) -> int:
    return LINE_WORDS * matrices.word_length(element)


def _layout_of_sums(rows: Side, columns: Side) -> Layout:
    pairs = [(0, 2 * columns.spacing), (0, 4 * columns.spacing)]
    warps = zip(rows.warps, columns.warps, strict=True)
    return Layout((rows.extent, columns.extent), (*pairs, *rows.line_bits, *warps))


def _bits_of_words(side: Side, element: Number) -> tuple[Point, ...]:
    """What each bit of the rank adds to the place of a thread's words."""
    length = matrices.word_length(element)
    return (0, length), (0, 2 * length), *side.line_bits, *side.warp_bits


def _from_registers(team: Team, tile: Node, rows: Side) -> Words:
    element = tile.type.element
    layout = Layout(tile.type.shape, _bits_of_words(rows, element))
    zero = const(element, 0)
    held: Registers = team.padded_with(zero, team.unpack(tile, layout), layout, [DEPTH])
    within = range(matrices.word_length(element))
    return {
        (row, k): _word(team, [held.get((row, k + at), zero) for at in within])
        for row in rows.starts
        for k in range(0, tile.type.shape[DEPTH], _block_depth(element))
    }


def _word(team: Team, elements: Sequence[Node]) -> Node:
    is_whole = elements[0].type is float64
    return elements[0] if is_whole else team.op(matrices.PACK_WORD, uint32, *elements)


def _loads_pairs(operand: Staged) -> bool:
    """`ldmatrix` transposes 16 bits at a time, which for bytes are parts of two lines."""
    return operand.axis == LINE and operand.element.itemsize == 1


def _fetch(
    team: Team, operand: Staged, side: Side, depths: Sequence[int], across_first: bool
) -> Words:
    """The blocks at two depths. `across_first` is the order that suits the left operand."""
    size = operand.element.itemsize
    if _loads_pairs(operand):
        words = _fetch_pairs(team, operand, side, depths)
    elif size == 2 or (size < 8 and operand.axis == DEPTH):
        words = _fetch_squares(team, operand, side, depths, across_first)
    else:
        bits = _bits_of_words(side, operand.element)
        words = {}
        for point in itertools.product(side.starts, depths):
            address = operand.address(team, bits, point, team.rank())
            words[point] = _word(team, team.load_run(operand.element, address, 1))
    depth = operand.layout.shape[DEPTH]
    return {
        point: word
        for point, word in words.items()
        if point[DEPTH] < depth and point[LINE] < side.extent
    }


def _fetch_squares(
    team: Team, operand: Staged, side: Side, depths: Sequence[int], across_first: bool
) -> Words:
    """Two neighbouring blocks at both depths, in the order in which an instruction takes them."""
    steps = [(BLOCK_LINES, 0), (0, depths[1] - depths[0])]
    first, second = steps if across_first else reversed(steps)
    lanes = side.line_bits if operand.axis == DEPTH else [bit[::-1] for bit in side.line_bits]
    bits = [*lanes, first, second, *side.warp_bits]
    words: Words = {}
    for line in side.starts[::2]:
        corner = line, depths[0]
        points = [plus(corner, step) for step in spanned(2, [first, second])]
        words.update(zip(points, _load_blocks(team, operand, bits, corner), strict=True))
    return words


def _fetch_pairs(team: Team, operand: Staged, side: Side, depths: Sequence[int]) -> Words:
    """Two interleaved blocks at both depths, from bytes that are contiguous across the lines.

    Two loaded words have four depths of two lines between them, and are then parted by line. Half
    the lanes load theirs in the other order, which keeps each load to different banks.
    """
    bits = [(0, 1), (0, 4), (0, 8 | 2), (0, 2), (0, depths[1] - depths[0]), *side.warp_bits]
    is_swapped = team.compare(team.binary(ops.AND, team.rank(), 2), "!=", 0)
    even = team.select(is_swapped, const(uint32, 0x2064), 0x6420)
    selectors = even, team.binary(ops.OR, even, 0x1111)
    words: Words = {}
    for line in side.starts[::2]:
        loaded = _load_blocks(team, operand, bits, (line, depths[0]))
        for k, halves in zip(depths, (loaded[:2], loaded[2:]), strict=True):
            for odd, selector in enumerate(selectors):
                words[line + odd, k] = team.op(matrices.PERMUTE_BYTES, uint32, *halves, selector)
    return words


def _load_blocks(team: Team, operand: Staged, bits: Sequence[Point], corner: Point) -> list[Node]:
    is_transposed, rank = operand.axis == LINE, team.rank()
    if team.function.architecture:
        return matrices.load_blocks(team, operand.address(team, bits, corner, rank), is_transposed)
    warp = team.binary(ops.AND, rank, -WARP_SIZE)

    def line_of(lane: Node) -> Node:
        return operand.address(team, bits, corner, team.binary(ops.OR, warp, lane))

    lane = team.binary(ops.AND, rank, WARP_SIZE - 1)
    return matrices.load_blocks_by_lane(team, lane, line_of, is_transposed)

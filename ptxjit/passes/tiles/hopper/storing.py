"""Stores a product's result by the copy engine, so that the warps need not wait for memory.

Each warp has 16 rows of every 64. It writes them to a small buffer of its own, a few panels at a
time, and needs no barrier with any other.
"""

from __future__ import annotations

import itertools

from ptxjit.ir import hopper, ops, tiles
from ptxjit.ir.nodes import Node
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.tiles import Tile
from ptxjit.passes.tiles.hopper.boxes import Mapped
from ptxjit.passes.tiles.hopper.multiplying import Form, Split
from ptxjit.passes.tiles.layouts import LANE_BITS
from ptxjit.passes.tiles.panels import WIDEST_PANEL
from ptxjit.passes.tiles.team import Team
from ptxjit.types import boolean

_WARP_ROWS = 16
_PANELS = 2
WARP_BYTES = _PANELS * _WARP_ROWS * WIDEST_PANEL


def fits_panels(type: Tile, split: Split) -> bool:
    """Whether every box is whole, since only the array's edges are masked."""
    rows, columns = type.shape
    has_whole_rows = rows % (hopper.PRODUCT_ROWS * split.row_groups) == 0
    width = min(split.columns * type.element.itemsize, WIDEST_PANEL)
    has_all_columns = split.columns * split.warpgroups // split.row_groups == columns
    has_whole_panels = split.columns * type.element.itemsize % width == 0
    is_swizzled = width in (32, 64, 128) and type.element is not boolean
    return has_whole_rows and has_all_columns and has_whole_panels and is_swizzled


def buffer_bytes(threads: int) -> int:
    return WARP_BYTES * threads // WARP_SIZE


def store(team: Team, access: Node, target: Mapped, buffer: Node, warp: Node) -> None:
    type = tiles.accessed_type(access)
    split, size = Split(type.shape, team.threads // hopper.WARPGROUP_SIZE), type.element.itemsize
    width = min(split.columns * size, WIDEST_PANEL)
    box = Form(Tile(type.element, (_WARP_ROWS, width // size)), 1, width)
    box_columns, lanes = box.type.shape[1], split.layout.threads[:LANE_BITS]
    registers = team.unpack(access.args[-1], split.layout)
    own = team.offset(buffer, warp, WARP_BYTES)
    descriptor = target.descriptor(team, box_columns, _WARP_ROWS)
    warps = split.layout.threads[LANE_BITS:]
    row, column = (team.spread([bit[axis] for bit in warps], warp) for axis in (0, 1))

    corners = list(itertools.product(split.first_rows, range(0, split.columns, box_columns)))
    per_turn = WARP_BYTES // box.nbytes
    for turn in range(0, len(corners), per_turn):
        boxes = {
            corner: team.offset(own, at * box.nbytes)
            for at, corner in enumerate(corners[turn : turn + per_turn])
        }
        team.op(hopper.AWAIT_STORES, None)
        team.sync_warp()
        for (top, left), memory in boxes.items():
            for point in itertools.product((0, 8), range(0, box_columns, 8)):
                pair = [registers[top + point[0], left + point[1] + at] for at in (0, 1)]
                team.store_run(team.shared_address(memory, box.layout, size, lanes, point), pair)
        team.op(hopper.FENCE_ASYNC, None)
        team.sync_warp()

        def start(boxes: dict[tuple[int, int], Node] = boxes) -> None:
            for corner, memory in boxes.items():
                x, y, *rest = target.coordinates(team, access, corner)
                x, y = team.binary(ops.ADD, x, column), team.binary(ops.ADD, y, row)
                team.op(hopper.TENSOR_STORE, None, descriptor, memory, x, y, *rest, target.array)

        team.when(team.op(hopper.ELECT, boolean), start)

"""One product of tiles, as the `wgmma` instructions of each warpgroup.

Warpgroups take the rows in turns of 64. If there are more of them than that needs, they share out
the columns too.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ptxjit.ir import hopper, ops
from ptxjit.ir.hopper import PRODUCT_ROWS, STEP_BYTES, WARPGROUP_SIZE, Panels, WarpgroupProduct
from ptxjit.ir.matrices import PACK_WORD
from ptxjit.ir.nodes import Node, const
from ptxjit.ir.tiles import SPLAT, TRANSPOSE, Tile
from ptxjit.passes.tiles.ahead import operand_source
from ptxjit.passes.tiles.layouts import Layout, SharedLayout, log2, padded
from ptxjit.passes.tiles.panels import in_panels
from ptxjit.passes.tiles.team import KEEP, Registers, Team
from ptxjit.types import Number, float32, int32, uint32

_WARPS = 4  # In a warpgroup.
_ROW_BITS = (1, 0), (2, 0), (4, 0), (16, 0), (32, 0)  # Of the last three lane bits, and the warp.
_WORD_BYTES = 4
_NARROW_FLOAT_COLUMNS = 128


class Form(NamedTuple):
    """How a tile lies in shared memory: in panels of `width` bytes along `axis`."""

    type: Tile
    axis: int
    width: int

    @property
    def layout(self) -> SharedLayout:
        return in_panels(self.type.shape, self.type.element.itemsize, self.axis, self.width)

    @property
    def panel_bytes(self) -> int:
        return self.width * padded(self.type.shape)[1 - self.axis]

    @property
    def nbytes(self) -> int:
        nbytes = self.layout.size * self.type.element.itemsize
        return nbytes + -nbytes % hopper.SWIZZLE_PERIOD

    def transposed(self) -> Form:
        return Form(Tile(self.type.element, self.type.shape[::-1]), 1 - self.axis, self.width)

    def offset(self, axis: int, index: int) -> int:
        """In bytes, of the row or the panel that starts at `index`."""
        if axis != self.axis:
            return index * self.width
        return index * self.type.element.itemsize // self.width * self.panel_bytes


class InMemory(NamedTuple):
    pointer: Node
    form: Form


@dataclass(frozen=True)
class Split:
    """Which sums of a product each warpgroup has."""

    shape: tuple[int, ...]
    warpgroups: int

    @property
    def row_groups(self) -> int:
        return min(self.warpgroups, padded(self.shape)[0] // PRODUCT_ROWS)

    @property
    def columns(self) -> int:
        """Of one warpgroup."""
        if self.row_groups == self.warpgroups:
            return self.shape[1] + -self.shape[1] % 8
        return padded(self.shape)[1] * self.row_groups // self.warpgroups

    @property
    def first_rows(self) -> range:
        """Where each of the first warpgroup's turns starts."""
        return range(0, self.shape[0], PRODUCT_ROWS * self.row_groups)

    @cached_property
    def layout(self) -> Layout:
        count = log2(self.warpgroups // self.row_groups)
        across = ((0, self.columns << power) for power in range(count))
        return Layout(self.shape, ((0, 2), (0, 4), *_ROW_BITS, *self._down, *across))

    def left_layout(self, type: Tile) -> Layout:
        """That in which `wgmma` takes its first operand from registers."""
        run, copies = _WORD_BYTES // type.element.itemsize, log2(self.warpgroups // self.row_groups)
        bits = (0, run), (0, 2 * run), *_ROW_BITS, *self._down, *((0, 0) for _ in range(copies))
        return Layout(type.shape, bits)

    @property
    def _down(self) -> list[tuple[int, int]]:
        return [(PRODUCT_ROWS << power, 0) for power in range(log2(self.row_groups))]


def steps_of(left: Tile) -> int:
    return -(-left.shape[1] * left.element.itemsize // STEP_BYTES)


def why_not_by_warpgroups(dot: Node, split: Split, most_sums: int) -> str | None:
    a, (rows, columns) = dot.args[0].type, padded(split.shape)
    is_narrow = a.element.bits == 8 or (a.element.bits == 16 and a.element.is_float)
    if not is_narrow and not (a.element is float32 and dot.attr.tf32):
        return f"it does not multiply {a.element}"
    if rows < PRODUCT_ROWS or padded(a.shape)[1] * a.element.itemsize < STEP_BYTES:
        return f"it needs {PRODUCT_ROWS} rows of {STEP_BYTES} bytes"
    if min(split.columns, columns) < 16:
        return "a warpgroup would have fewer than 16 columns"
    if len(split.layout.registers) > most_sums:
        return f"a thread would have more than {most_sums} sums"
    return None


def multiply(
    team: Team, dot: Node, a: InMemory | None, b: InMemory, warpgroup: Node, most_columns: int
) -> Node:
    """The tile that stands for `dot`. Without `a`, that operand comes from registers."""
    left, right, start = dot.args
    element, sum_type = left.type.element, dot.type.element
    split = Split(dot.type.shape, team.threads // WARPGROUP_SIZE)
    steps = steps_of(left.type)
    zero = const(sum_type, 0)
    source = operand_source(start)[0]
    is_zero = source.op is SPLAT and source.args[0] is zero
    before = {} if is_zero else team.unpack(start, split.layout)
    words = {} if a else _left_words(team, left, split, steps)
    # The sums of 8-bit floats keep only about 14 bits, so each product's are added outside.
    adds_outside = element.is_float and element.bits == 8
    most_columns = min(most_columns, _NARROW_FLOAT_COLUMNS) if adds_outside else most_columns

    def place(operand: InMemory, axis: int, group: Node, size: int, first: int) -> Node:
        own = team.offset(operand.pointer, group, operand.form.offset(axis, size))
        return team.offset(own, operand.form.offset(axis, first))

    row_group = team.binary(ops.AND, warpgroup, split.row_groups - 1)
    column_group = team.binary(ops.SHR, warpgroup, log2(split.row_groups))
    if split.row_groups == split.warpgroups:
        column_group = const(int32, 0)
    parts = []
    for row in split.first_rows:
        for column in range(0, split.columns, most_columns):
            columns = min(split.columns - column, most_columns)
            panels = a and _panels(a.form, summed=1), _panels(b.form, summed=0)
            product = WarpgroupProduct(element, right.type.element, columns, steps, *panels)
            operands = [place(b, 1, column_group, split.columns, column)]
            operands += [place(a, 0, row_group, PRODUCT_ROWS, row)] if a else words[row]
            points = [
                (row + 4 * (at & 2), column + 8 * (at // 4) + at % 2)
                for at in range(product.sum_count)
            ]
            if before and not adds_outside:
                operands += [before.get(point, zero) for point in points]
            parts.append((product, operands, points))

    sums: Registers = {}
    for batch in [[part] for part in parts] if adds_outside else [parts]:
        started: Registers = {}
        for product, operands, points in batch:
            types = [sum_type] * len(points)
            values = team.op_with_results(hopper.START_PRODUCT, types, *operands, attr=product)
            started.update(zip(points, values, strict=True))
        types = [sum_type] * len(started)
        values = team.op_with_results(hopper.AWAIT_PRODUCTS, types, *started.values())
        for point, value in zip(started, values, strict=True):
            is_added = adds_outside and point in before
            sums[point] = team.binary(ops.ADD, before[point], value) if is_added else value
    return team.pack(sums, split.layout)


def transpose_products(team: Team, dots: Collection[Node]) -> None:
    """`a @ b + c`   ->   `(b.T @ a.T + c.T).T`"""

    def turned(tile: Node) -> Node:
        return team.op(TRANSPOSE, Tile(tile.type.element, tile.type.shape[::-1]), tile)

    def rule(node: Node) -> Node:
        if node not in dots:
            return KEEP
        a, b, c = map(turned, node.args)
        return turned(team.op(node.op, c.type, b, a, c, attr=node.attr))

    team.rewrite(rule)


def warpgroup_of(team: Team, warp: Node) -> Node:
    return team.binary(ops.SHR, warp, log2(_WARPS))


def _panels(form: Form, summed: int) -> Panels:
    return Panels(form.width, form.panel_bytes, is_transposed=form.axis != summed)


def _left_words(team: Team, tile: Node, split: Split, steps: int) -> dict[int, list[Node]]:
    """For each turn, the registers of all its steps."""
    element: Number = tile.type.element
    run, zero = _WORD_BYTES // element.itemsize, const(element, 0)
    layout = split.left_layout(tile.type)
    registers = team.padded_with(zero, team.unpack(tile, layout), layout, axes=[1])
    return {
        row: [
            team.op(
                PACK_WORD,
                uint32,
                *(registers.get((row + down, column + at), zero) for at in range(run)),
            )
            for column in range(0, 8 * run * steps, 4 * run)
            for down in (0, 8)
        ]
        for row in split.first_rows
    }

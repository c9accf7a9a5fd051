"""Changes which of the user's blocks a block of the launch runs, and when.

    body(blockIdx)      ->      for n in range(blockIdx.x, users_blocks, multiprocessors):
                                    body(in_groups(n))

Blocks may run in any order. If a block stays for many, its producer loads for the next while the
others store the last. That suits blocks of equal length, or many whose length grows with their
index, since a long and a short one then add up alike. Others are left for the device to deal out,
the longest first. Blocks that run together are chosen to read the same tiles, and where two that
stay always do, each loads half of such a tile for both.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from ptxjit.analysis.loops import rising_loops
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.facts import Facts
from ptxjit.ir.flow import reverse_postorder
from ptxjit.ir.nodes import BRANCH, CONST, RETURN, Block, Function, Node
from ptxjit.ir.writer import Writer
from ptxjit.passes.scalar.simplify import substitute
from ptxjit.passes.threads.thread import Entry
from ptxjit.passes.tiles.hopper.slices import Slicer
from ptxjit.types import int32, int64, uint32, uint64

_GROUP = 8  # So many indices of the other axes run together, or so many pairs of them.
_MOST_IDLE = 0.1  # About what it costs to start each block anew.


class Order(NamedTuple):
    resident: int = 0  # How many blocks stay to run all of the user's, or 0 to launch one for each.
    slow_axis: int | None = None  # It changes only after a group of the others' indices.
    is_reversed: bool = False  # That axis counts down.
    common_loads: tuple[Node, ...] = ()  # The same along the fastest axis, so made by a pair.
    folded_axis: int | None = None  # A block runs two at a time, one from each end of this axis.

    @property
    def fastest_axis(self) -> int:
        return 1 if self.slow_axis == 0 else 0


class Pair(NamedTuple):
    """A cluster's two blocks, while they each run one of the user's."""

    member: Node  # Which of the two this is.
    partner: Node  # The other, or if that has run out of work, this one again.
    is_alike: Node  # Whether the `common_loads` really are the same in both.


def choose_order(
    function: Function, slicer: Slicer, loads: Sequence[Node], resident: int, may_stay: bool
) -> Order:
    """`resident` is how many blocks the device holds at once."""
    facts = function.facts
    if not (facts.blocks and facts.max_grid):
        return Order()
    most = _most_blocks(facts)
    if most == 1:
        return Order()
    needed = slicer.slice(loads)
    branches = [node for node in needed if node.op is BRANCH]
    if uneven := _axes_in(slicer.slice(branches)):
        loops = (loop for loop in rising_loops(function) if loop.header.exit in needed)
        for loop, axis in itertools.product(loops, sorted(uneven)):
            if trend := _trend(loop.stop, axis) - _trend(loop.start, axis):
                is_computed = all(node.op is not ops.LOAD for node in slicer.slice(branches))
                if may_stay and is_computed and _fills_rounds(facts.blocks[0], most, resident):
                    return Order(resident, folded_axis=axis)
                return Order(0, axis, is_reversed=trend > 0)
        return Order()

    # In a product, one operand is the same along x and the other along y.
    axes = {load: _axes_in(slicer.slice([load])) for load in loads}
    along_x, along_y = (
        [load for load in loads if axis not in axes[load] and facts.max_grid[axis] > 1]
        for axis in (0, 1)
    )
    slow_axis, common = (1 if along_y else None), along_x
    if _bytes_of(along_y) > _bytes_of(along_x):
        slow_axis, common = 0, along_y
    halved = tuple(load for load in common if load.type.shape[1 - load.attr.axis] % 16 == 0)
    if may_stay and halved and resident > 1:
        return Order(min(resident - resident % 2, most + most % 2), slow_axis, common_loads=halved)
    return Order(resident if may_stay else 0, slow_axis) if most > resident else Order()


def _most_blocks(facts: Facts) -> int:
    assert facts.blocks and facts.max_grid
    return min(facts.blocks[1], math.prod(facts.max_grid))


def _fills_rounds(fewest: int, most: int, resident: int) -> bool:
    """Whether few resident blocks are ever idle, if each takes two of the user's at a time."""
    idle = -most % (2 * resident) if fewest == most else 2 * resident
    return idle <= _MOST_IDLE * fewest


def _bytes_of(loads: Iterable[Node]) -> int:
    return sum(load.type.size * load.type.element.itemsize for load in loads)


def _axes_in(nodes: Iterable[Node]) -> set[int]:
    names = (node.attr for node in nodes if node.op is ops.REGISTER)
    return {"xyz".index(name[-1]) for name in names if name.startswith("ctaid")}


def _trend(node: Node, axis: int) -> int:
    """1 if `node` seems to rise with the block's index along `axis`, -1 to fall, and else 0."""
    if node.op is ops.REGISTER:
        return int(node.attr == f"ctaid.{'xyz'[axis]}")
    if node.op is ops.SUB:
        return _trend(node.args[0], axis) or -_trend(node.args[1], axis)
    if node.op in (ops.CAST, ops.SHL, ops.SHR, ops.FLOORDIV):
        return _trend(node.args[0], axis)
    if node.op in (ops.ADD, ops.MUL, ops.MIN, ops.MAX):
        negates = node.op is ops.MUL and any(arg.op is CONST and arg.attr < 0 for arg in node.args)
        trend = _trend(node.args[0], axis) or _trend(node.args[1], axis)
        return -trend if negates else trend
    return 0


def run_in_order(function: Function, entry: Entry, body: Block, order: Order) -> Pair | None:
    """Goes on from `entry` into `body`, which is the kernel as it was."""
    build = entry.build
    if order == Order():
        build.jump(body)
        return None
    blocks = reverse_postorder(body)
    registers = {f"nctaid.{axis}": extent for axis, extent in zip("xyz", entry.grid, strict=True)}
    type = uint32 if _most_blocks(function.facts) <= int32.max else uint64
    extents = [build.cast(extent, type) for extent in entry.grid]
    has_shared = any(node.op is ops.SHARED for block in blocks for node in block.nodes)
    pairs: list[Pair] = []

    def run(number: Node, _: Sequence[Node] = ()) -> None:
        indices = _indices(build, build.cast(number, type), extents, order)
        for axis, index in zip("xyz", indices, strict=True):
            registers[f"ctaid.{axis}"] = build.cast(index, int32)
        if order.common_loads:
            pairs.append(_pair(build, entry, build.cast(number, type), extents, order))
        after = Block()
        for block in blocks:
            if block.exit.op is RETURN:
                Builder(block).jump(after)
        build.jump(body)
        build.block = after
        if order.resident and has_shared:
            build.barrier()

    if order.resident:
        count = build.cast(_count(build, extents), int64)
        first = build.cast(entry.register("ctaid.x"), int64)

        def run_two(number: Node, _: Sequence[Node]) -> None:
            build.repeat(
                number, build.binary(ops.MIN, build.add(number, 2), count), run, rolled=True
            )

        step, each = (1, run) if order.folded_axis is None else (2, run_two)
        build.repeat(build.mul(first, step), count, each, step=step * order.resident, rolled=True)
    else:
        x, y, z = (build.cast(entry.register(f"ctaid.{axis}"), type) for axis in "xyz")
        run(_flattened(build, x, extents[0], _flattened(build, y, extents[1], z)))
    entry.finish()
    nodes = (node for block in blocks for node in block.nodes if node.op is ops.REGISTER)
    replaced = {node: registers[node.attr] for node in nodes if node.attr in registers}
    for old, new in replaced.items():
        new.range = old.range if new.op is ops.CAST else new.range
    substitute(function, replaced)
    return pairs[0] if pairs else None


def _count(build: Writer, extents: Sequence[Node]) -> Node:
    return reduce(partial(build.binary, ops.MUL), extents)


def _pair(build: Writer, entry: Entry, number: Node, extents: Sequence[Node], order: Order) -> Pair:
    member = build.binary(ops.AND, entry.register("ctaid.x"), 1)
    others_number = build.binary(ops.XOR, number, 1)
    is_busy = build.compare(others_number, "<", _count(build, extents))
    ours, theirs = (_indices(build, each, extents, order) for each in (number, others_number))
    axes = (axis for axis in range(3) if axis != order.fastest_axis)
    is_alike = build.all([is_busy, *(build.compare(ours[at], "==", theirs[at]) for at in axes)])
    return Pair(member, build.binary(ops.XOR, member, build.cast(is_busy, int32)), is_alike)


def _mirrored(build: Writer, index: Node, extent: Node) -> Node:
    return build.binary(ops.SUB, build.binary(ops.SUB, extent, 1), index)


def _flattened(build: Writer, index: Node, extent: Node, outer: Node) -> Node:
    return build.binary(ops.ADD, index, build.binary(ops.MUL, extent, outer))


def _indices(build: Writer, number: Node, extents: Sequence[Node], order: Order) -> list[Node]:
    """Of the user's block that runs as the `number`th."""
    if order.folded_axis is not None:
        others = list(extents)
        length = others.pop(order.folded_axis)
        place, *indices = build.unflatten(number, [length, *others])
        depth = build.binary(ops.SHR, place, 1)
        is_near = build.compare(build.binary(ops.AND, place, 1), "!=", 0)
        indices.insert(
            order.folded_axis, build.select(is_near, depth, _mirrored(build, depth, length))
        )
        return indices
    if order.slow_axis is None:
        return build.unflatten(number, extents)
    others, group = list(extents), 2 * _GROUP if order.common_loads else _GROUP
    length = others.pop(order.slow_axis)
    # The last group may be smaller. Dividing twice leaves no product to overflow.
    first = build.binary(ops.AND, build.binary(ops.FLOORDIV, number, length), -group)
    left = build.binary(ops.SUB, _count(build, others), first)
    within = build.binary(ops.SUB, number, build.binary(ops.MUL, first, length))
    member, slow = build.unflatten(within, [build.binary(ops.MIN, left, group), length])
    if order.is_reversed:
        slow = _mirrored(build, slow, length)
    indices = build.unflatten(build.binary(ops.ADD, first, member), others)
    indices.insert(order.slow_axis, slow)
    return indices

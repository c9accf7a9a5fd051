"""Rings of stages in shared memory, through which the producer hands each load's tiles over.

    producer: wait(empty[s]); copy(stage[s], full[s])
    others:   wait(full[s]); use(stage[s]); arrive(empty[s])

Both sides count the times that they have reached the load, and so agree on `s`. A tile is dead by
the time that its load comes again, so even a ring of one stage cannot deadlock.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ptxjit.errors import counted
from ptxjit.ir import hopper, ops
from ptxjit.ir.flow import loop_nest, predecessors
from ptxjit.ir.hopper import MBARRIER_BYTES, SWIZZLE_PERIOD
from ptxjit.ir.nodes import PARAM, Block, Function, Node, Op, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.writer import Writer
from ptxjit.passes.scalar.simplify import substitute
from ptxjit.passes.tiles.buffers import shared_bytes_needed
from ptxjit.passes.tiles.hopper.block_order import Pair
from ptxjit.passes.tiles.hopper.boxes import Mapped
from ptxjit.passes.tiles.hopper.multiplying import Form
from ptxjit.passes.tiles.layouts import along
from ptxjit.passes.tiles.team import Team
from ptxjit.types import boolean, int32

_MOST_STAGES = 8
_RESERVED_BYTES = 1024  # The system's, of each block's shared memory.

# (buffer) gives how many times its size the buffer is to be, once the other buffers are known.
# attr: the most.
STAGE_COUNT = Op("stage_count")


@dataclass(eq=False)
class Ring:
    load: Node
    source: Mapped
    form: Form
    is_deep: bool  # Its load is in an innermost loop, and so has first call on shared memory.
    is_common: bool = False  # Both blocks of a `Pair` fill each stage, so both must free it.


class Stages(NamedTuple):
    """A ring's place in shared memory."""

    length: Node
    first: Node
    stride: int
    barriers: Node  # Each stage's `full`, and then its `empty`.


class Stage(NamedTuple):
    memory: Node
    full: Node
    empty: Node
    parity: Node  # Of the phase of `full` that brings this tile.


def set_up(team: Team, rings: Sequence[Ring], warp: Node, stays: bool) -> dict[Ring, Stages]:
    """Every thread must come here, the producer's too, and then pass a barrier."""
    found = {}
    for is_deep, most in (True, _MOST_STAGES), (False, 2 if stays else 1):
        if group := [ring for ring in rings if ring.is_deep == is_deep]:
            stride = sum(ring.form.nbytes for ring in group)
            memory = team.buffer(stride, SWIZZLE_PERIOD, lasting=True)
            count = team.op(STAGE_COUNT, int32, memory, attr=most, range=(1, most))
            for ring in group:
                barriers = team.buffer(2 * MBARRIER_BYTES * most, lasting=True)
                found[ring] = Stages(count, memory, stride, barriers)
                memory = team.offset(memory, ring.form.nbytes)

    def initialise() -> None:
        for ring, stages in found.items():
            arrivals = team.threads // WARP_SIZE * (2 if ring.is_common else 1)
            for index in range(2 * stages.length.attr):
                barrier = team.offset(stages.barriers, index, MBARRIER_BYTES)
                team.op(hopper.MBARRIER_INIT, None, barrier, attr=arrivals if index % 2 else 1)
        team.op(hopper.FENCE_ASYNC, None)

    team.when(team.all([team.compare(warp, "==", 0), team.op(hopper.ELECT, boolean)]), initialise)
    return found


def stage_at(team: Team, stages: Stages, turn: Node) -> Stage:
    """`turn` counts up to twice the number of stages, and then starts again."""
    is_odd = team.compare(turn, ">=", stages.length)
    index = team.select(is_odd, team.binary(ops.SUB, turn, stages.length), turn)
    full = team.offset(stages.barriers, index, 2 * MBARRIER_BYTES)
    memory = team.offset(stages.first, index, stages.stride)
    return Stage(memory, full, team.offset(full, MBARRIER_BYTES), team.cast(is_odd, int32))


def count_turns(blocks: Sequence[Block], load: Node, stages: Stages) -> Node:
    """Adds a variable that `load` advances, and gives its value there. `blocks` are in order."""
    before, after = predecessors(blocks), dict[Block, Node]()
    loops = loop_nest(blocks).nested()
    headers = {loop.header for loop in loops if any(load in block.nodes for block in loop.body)}
    first, merging = const(int32, 0), list[Block]()
    for block in blocks:
        [turn, *others] = {after[each] for each in before[block] if each in after} or [first]
        if others or block in headers:
            block.params.append(turn := Node(PARAM, int32))
            merging += before[block]
        if load in block.nodes:
            found, build = turn, Writer(Block())
            following = build.binary(ops.ADD, turn, 1)
            wraps = build.compare(following, "==", build.binary(ops.MUL, stages.length, 2))
            turn = build.select(wraps, 0, following)
            block.nodes += build.block.nodes
        after[block] = turn
    for block in merging:
        block.exit.args = [*block.exit.args, after[block]]
    return found


def produce(team: Team, ring: Ring, load: Node, stage: Stage, pair: Pair | None) -> None:
    """`load` is the producer's own copy of the ring's."""
    form = ring.form
    columns, rows = form.width // form.type.element.itemsize, form.type.shape[1 - form.axis]
    starts = range(0, form.type.shape[form.axis], columns)
    # A new barrier is as if an odd phase had just ended, so the first round does not wait.
    team.op(hopper.MBARRIER_WAIT, None, stage.empty, team.binary(ops.XOR, stage.parity, 1))
    team.op(hopper.MBARRIER_EXPECT, None, stage.full, attr=len(starts) * rows * form.width)

    def copy(first_row: Node, count: int, to_both: bool = False) -> None:
        descriptor = ring.source.descriptor(team, columns, count)
        memory = team.offset(stage.memory, first_row, form.width)
        for start in starts:
            x, y, *rest = ring.source.coordinates(team, load, along(2, form.axis, start))
            panel = team.offset(memory, form.offset(form.axis, start))
            corner = x, team.binary(ops.ADD, y, first_row), *rest
            team.op(hopper.TENSOR_LOAD, None, descriptor, panel, *corner, stage.full, attr=to_both)

    whole = partial(copy, const(int32, 0), rows)
    if pair and ring.is_common:
        half = partial(copy, team.binary(ops.MUL, pair.member, rows // 2), rows // 2, to_both=True)
        team.either(pair.is_alike, half, whole)
    else:
        whole()


def free(team: Team, ring: Ring, stage: Stage, pair: Pair | None) -> None:
    team.op(hopper.MBARRIER_ARRIVE, None, stage.empty)
    if pair and ring.is_common:
        team.op(hopper.MBARRIER_ARRIVE, None, stage.empty, pair.partner)


def last_uses(blocks: Sequence[Block], load: Node, users: Collection[Node]) -> list[Node | Block]:
    """The nodes after which a load's tile is dead, and the blocks at whose start it dies."""
    live_in: set[Block] = set()
    size = -1
    while size != (size := len(live_in)):
        for block in reversed(blocks):
            is_needed = any(node in users for node in block.nodes)
            if load not in block.nodes and (is_needed or live_in.intersection(block.successors)):
                live_in.add(block)
    found: list[Node | Block] = []
    for block in blocks:
        if block in live_in or load in block.nodes:
            if live_in.intersection(block.successors):
                found += (each for each in block.successors if each not in live_in)
            else:
                found.append([node for node in block.nodes if node is load or node in users][-1])
    return found


def choose_stage_count(function: Function) -> None:
    """As many as fit in the block's share of a multiprocessor, the deep rings' first."""
    nodes, hardware = [n for n in function.nodes() if n.op is STAGE_COUNT], function.facts.hardware
    if not nodes:
        return
    share = hardware.resident_shared_bytes // function.geometry.resident_blocks - _RESERVED_BYTES
    share, needed = min(share, hardware.block_shared_bytes), shared_bytes_needed(function)
    if needed + nodes[0].args[0].attr.nbytes > share:  # A second stage is worth a second block.
        share = hardware.block_shared_bytes
    counts = {}
    for node in nodes:
        [buffer] = node.args
        count = min(1 + max(share - needed, 0) // buffer.attr.nbytes, node.attr)
        needed += (count - 1) * buffer.attr.nbytes
        buffer.attr = buffer.attr._replace(nbytes=count * buffer.attr.nbytes)
        counts[node] = const(int32, count)
    substitute(function, counts)
    function.entry.nodes = [node for node in function.entry.nodes if node not in counts]
    stages = counted(counts[nodes[0]].attr, "stage")
    text = f"An added warpgroup has the copy engine load tiles ahead, into {stages}."
    function.remark("load ahead", True, text, nodes[0].span)

"""Gives each buffer its place in shared memory.

Buffers that are never live together may share memory. A barrier then goes where the later one
begins, unless one has come since the memory was last touched. The same holds for a buffer in a
loop, from one iteration to the next.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.analysis.effects import MAX_STATIC_SHARED_BYTES, pointer_roots, shared_layout
from ptxjit.analysis.phases import is_block_barrier
from ptxjit.errors import CompileError
from ptxjit.ir import ops
from ptxjit.ir.nodes import Block, Function, Node
from ptxjit.passes.tiles.team import BUFFER, KEEP, KEEP_BUFFER, Team
from ptxjit.types import Pointer, Space

_SMALL_BYTES = 1024  # A barrier would cost more than it saves to reuse so little.

Uses = dict[Node, set[Node]]  # The buffers that each node touches.


class TooLarge(CompileError):
    """The buffers need more shared memory than a block may have."""


def place_buffers(function: Function, is_static: bool = False) -> None:
    """Unless `is_static`, they go before the user's dynamic memory if they are too large."""
    buffers = [node for node in function.nodes() if node.op is BUFFER]
    if not buffers:
        return
    blocks, uses = function.blocks(), _find_uses(function)
    offsets = _choose_offsets(buffers, _find_conflicts(blocks, uses))
    waiting = _find_waits(blocks, uses, offsets)
    nbytes, alignment, total = _measure(function, offsets)
    if total > (most := function.facts.hardware.block_shared_bytes):
        raise TooLarge(
            f"the tiles of `{function.name}` bring its shared memory to {total} bytes, "
            f"but a block may have at most {most}",
            at=max(buffers, key=lambda each: each.attr.nbytes).span,
            hint="use smaller tiles",
        )
    is_static = is_static or total <= MAX_STATIC_SHARED_BYTES
    allocation = ops.Allocation(None, nbytes if is_static else None, alignment)
    if not is_static:
        function.geometry = replace(function.geometry, added_shared_bytes=nbytes)
    team = Team(function)

    def start() -> Node:
        return team.op(ops.SHARED, Pointer(Space.SHARED), attr=allocation)

    def rule(node: Node) -> Node | None:
        if node.op is BUFFER:
            if node in waiting:
                team.barrier()
            return team.offset(start(), offsets[node])
        if not is_static and node.op is ops.SHARED and node.attr.nbytes is None:
            return team.offset(start(), nbytes)
        if not is_static and node.op is ops.REGISTER and node.attr == "dynamic_smem_size":
            return team.binary(ops.SUB, team.op(node.op, node.type, attr=node.attr), nbytes)
        return None if node.op is KEEP_BUFFER else KEEP

    team.rewrite(rule)


def shared_bytes_needed(function: Function) -> int:
    """What `place_buffers` would bring the total to, the user's dynamic memory aside."""
    buffers = [node for node in function.nodes() if node.op is BUFFER]
    offsets = _choose_offsets(buffers, _find_conflicts(function.blocks(), _find_uses(function)))
    return _measure(function, offsets)[2]


def _measure(function: Function, offsets: dict[Node, int]) -> tuple[int, int, int]:
    """The size and the alignment of the buffers together, and the total with static memory."""
    users = [n.attr for n in function.nodes() if n.op is ops.SHARED and n.attr.nbytes is None]
    following = max([WIDEST_ACCESS, *(each.alignment for each in users)])
    alignment = max([following, *(each.attr.alignment for each in offsets)])
    nbytes = max(offset + each.attr.nbytes for each, offset in offsets.items())
    nbytes += -nbytes % following
    static_bytes = shared_layout(function)[1]
    return nbytes, alignment, static_bytes + -static_bytes % alignment + nbytes


def _find_uses(function: Function) -> Uses:
    roots = pointer_roots(function)
    found = {}
    for node in function.nodes():
        if node.op.reads or node.op.writes or node.op is ops.BITCAST:
            touched = (root for arg in node.args for root in roots.get(arg, ()))
            found[node] = {each for each in touched if each.op is BUFFER and not each.attr.lasting}
    return {node: buffers for node, buffers in found.items() if buffers}


def _find_conflicts(blocks: list[Block], uses: Uses) -> dict[Node, set[Node]]:
    """For each buffer, those that are live at some time when it is."""
    conflicts: dict[Node, set[Node]] = defaultdict(set)
    live_in: dict[Block, set[Node]] = {block: set() for block in blocks}
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            live = set().union(*(live_in[each] for each in block.successors))
            for node in reversed(block.nodes):
                if node.op is BUFFER:
                    live.discard(node)
                    conflicts[node] |= live
                    for other in live:
                        conflicts[other].add(node)
                elif node in uses:
                    live |= uses[node]
            changed |= live != live_in[block]
            live_in[block] = live
    return conflicts


def _choose_offsets(buffers: list[Node], conflicts: dict[Node, set[Node]]) -> dict[Node, int]:
    def is_private(buffer: Node) -> bool:
        return bool(buffer.attr.lasting or buffer.attr.nbytes <= _SMALL_BYTES)

    offsets: dict[Node, int] = {}
    for buffer in sorted(buffers, key=lambda each: -each.attr.nbytes):
        others = [
            each
            for each in offsets
            if each in conflicts[buffer] or is_private(each) or is_private(buffer)
        ]
        start = 0
        for other in sorted(others, key=offsets.__getitem__):
            if start + buffer.attr.nbytes > offsets[other]:
                start = max(start, offsets[other] + other.attr.nbytes)
                start += -start % buffer.attr.alignment
        offsets[buffer] = start
    return offsets


def _find_waits(blocks: list[Block], uses: Uses, offsets: dict[Node, int]) -> set[Node]:
    """The buffers whose memory another thread may still be using when they begin."""

    def overlap(one: Node, other: Node) -> bool:
        ends = (offsets[each] + each.attr.nbytes for each in (one, other))
        return bool(max(offsets[one], offsets[other]) < min(ends))

    waiting: set[Node] = set()
    touched_before: dict[Block, set[Node]] = {block: set() for block in blocks}
    changed = True
    while changed:
        changed = False
        for block in blocks:
            touched = set(touched_before[block])
            for node in block.nodes:
                if node.op is BUFFER and any(overlap(node, each) for each in touched):
                    waiting.add(node)
                if node in waiting or (node.op.orders and is_block_barrier(node)):
                    touched = set()
                elif node in uses:
                    touched |= uses[node]
            for successor in block.successors:
                changed |= not touched <= touched_before[successor]
                touched_before[successor] |= touched
    return waiting

"""Gives a whole block to the lanes of one warp, each of which stands for several of its threads.

    s[t] = x[i]                             a, b = x[i], x[i + 32]
    syncthreads()
    if t < 32: s[t] += s[t + 32]            a += b
    syncthreads()
    if t < 16: s[t] += s[t + 16]            a += shfl_down_sync(FULL, a, 16)

The lanes run in lockstep, so no barrier is needed, and shared memory becomes registers and
shuffles. Every operation keeps its operands. A hardware block holds several such warps, and a small
block takes only a part of one.
"""

from __future__ import annotations

import math
from dataclasses import replace

from ptxjit.analysis.grid import AXES
from ptxjit.analysis.intervals import recorded
from ptxjit.ir import ops
from ptxjit.ir.geometry import Geometry
from ptxjit.ir.nodes import Function
from ptxjit.ir.writer import TRUE
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.threads.blocks import costs
from ptxjit.passes.threads.blocks.cooperation import Cooperation, cooperates, is_global_access
from ptxjit.passes.threads.blocks.dealing import choose_deal
from ptxjit.passes.threads.blocks.lanes import MOVE, shuffle_for_moves
from ptxjit.passes.threads.blocks.registers import IS_LAUNCHED, InRegisters
from ptxjit.passes.threads.combining.accumulators import accumulate
from ptxjit.passes.threads.combining.block_plan import plan_blocks
from ptxjit.passes.threads.combining.legality import find_atomics, is_fixed
from ptxjit.passes.threads.program import Declined
from ptxjit.passes.threads.thread import Entry
from ptxjit.types import int32, int64

REWRITE = "fold blocks into warps"
THREADS = 256  # In a hardware block.


def fold(block: Cooperation) -> Function:
    loop_alike = _blocks_loop_alike(block)
    lanes = costs.choose_lanes(block, needs_whole_warp=not loop_alike)
    if _crowds_a_table(block):
        raise Declined("combining its atomics gains more")
    deal, groups, grid = choose_deal(block, lanes), THREADS // lanes, block.typical_grid
    along = next((axis for axis in AXES if grid[axis] >= 4 * groups), grid.index(max(grid)))
    if grid[along] < min(groups, math.prod(grid)):
        raise Declined("no axis of the grid is long enough to share out")
    x, y, z = (groups if axis == along else 1 for axis in AXES)
    kernel = block.blank()
    entry = Entry(kernel, Geometry(merged=(x, y, z), block=(THREADS, 1, 1)))
    build, name = entry.build, f"ctaid.{'xyz'[along]}"
    group, lane = build.divmod(entry.position("tid.x"), lanes)
    number = build.add(build.mul(entry.position(name), groups), group)
    is_launched = build.compare(number, "<", build.cast(entry.grid[along], int64))
    fewest, most = recorded(entry.grid[along])
    if fewest == most and most % groups == 0:
        is_launched = TRUE
    most_moves, registers = costs.most_shuffles(block, lanes), {name: build.cast(number, int32)}
    # Some moves turn out to be unused, but with far too many there is no point in going on.
    folder = InRegisters(block, deal, entry, lane, registers, 2 * most_moves + deal.replicas)
    if is_launched is TRUE or not loop_alike:
        build.when(is_launched, lambda: folder.run(block.program.body))
    else:
        folder.params[IS_LAUNCHED] = is_launched  # A branch would make the shuffles slower.
        for replica in folder.replicas:
            replica.bind({IS_LAUNCHED: is_launched})
        folder.run(block.program.body, (IS_LAUNCHED,))
    entry.finish()
    simplify(kernel)
    held = sum(each.type.itemsize for each in folder.memory if each is not None)
    moves = sum(node.op is MOVE for node in kernel.nodes())
    if held > costs.MAX_HELD_BYTES or moves > most_moves:
        raise Declined("its shared memory would take too many registers or shuffles")
    shuffle_for_moves(kernel)
    if not any(node.op is ops.REGISTER and "smem" in node.attr for node in kernel.nodes()):
        kernel.geometry = replace(kernel.geometry, shared_bytes=1)  # Zero would keep the user's.
        _accumulate_totals(kernel, block.kernel)
    text = f"{lanes} lanes do the work of a block, with shuffles for shared memory and no barrier"
    kernel.remark(REWRITE, True, text, block.span)
    return kernel


def _crowds_a_table(block: Cooperation) -> bool:
    """Whether whole warps update an array that a block which is not folded would keep on chip."""
    crowds = (
        block.tables.split(block.program.guards[each])[0].sum()
        for each in block.statements
        if each.op is ops.ATOMIC and is_global_access(each)
    )
    if max(crowds, default=0) < ops.WARP_SIZE:
        return False
    try:
        plan = plan_blocks(block.kernel, find_atomics(block.kernel), [])
    except Declined:
        return False
    return plan is not None and any(plan.windows.values())


def _accumulate_totals(kernel: Function, original: Function) -> None:
    """An atomic for each of the user's blocks would now be the slowest part."""
    params, deferrable = original.entry.params, find_atomics(original).deferrable
    totals = [
        target
        for target, nodes in deferrable.items()
        if any(is_fixed(node.args[0], params) for node in nodes)
    ]
    if totals:
        accumulate(kernel, dict.fromkeys(totals))


def _blocks_loop_alike(block: Cooperation) -> bool:
    """Only then can they share a warp, all of whose lanes must come to each shuffle."""
    loops = [each for each in block.loops if cooperates(each) and not block.varies(each.count)]
    deciding = [node for each in loops for node in (each.count, *block.program.guards[each])]
    return all(block.is_fixed(node) or block.varies(node) for node in deciding)

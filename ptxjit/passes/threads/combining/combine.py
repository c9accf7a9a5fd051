"""Makes a kernel whose threads each send an atomic into one whose blocks each send a few.

    i = grid(1)                             total = -0.0
    if i < n:                               for i in this thread's share of range(n):
        atomic.add(result, 0, a[i])             total += a[i]
                                            atomic.add(result, 0, sum of the block's totals)

Atomics have no order, so those that nothing observes during the launch can be merged in any way:
`legality` finds them. A small grid then loops over the user's threads, by `tiles` if the kernel is
simple and else by `blocks`, and `accumulators` keeps each block's partial results on chip. Within
a tile, `collectives` serves claims from a counter, and updates of a table too large for that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ptxjit.analysis.loops import nodes_in
from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import Function, Node
from ptxjit.passes.loops.unrolling import unroll_tiny_loops
from ptxjit.passes.running import Pass
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.scalar.strength import reduce_strength
from ptxjit.passes.threads.blocks.shrinking import widened_for_combining
from ptxjit.passes.threads.combining.accumulators import accumulate, dynamic_bytes
from ptxjit.passes.threads.combining.block_plan import choose_windows, crowded_targets, plan_blocks
from ptxjit.passes.threads.combining.blocks import (
    loop_over_blocks,
    needs_its_block,
    uses_dynamic_memory,
)
from ptxjit.passes.threads.combining.collectives import merge_in_full_warps
from ptxjit.passes.threads.combining.demand import Plan, find_demands, launched_threads, repetitions
from ptxjit.passes.threads.combining.legality import (
    Atomics,
    Target,
    check_runs_to_its_end,
    find_unobserved,
    target_of,
)
from ptxjit.passes.threads.combining.tile_plan import plan_tiles
from ptxjit.passes.threads.combining.tiles import loop_over_tiles
from ptxjit.passes.threads.program import Declined

REWRITE = "combine atomics"
_CONTENTION = 16  # An atomic that waits its turn takes at least as long as this many accesses.
_UNROLLED_ITERATIONS = 16
_MAX_NODES = 2000


def combine_atomics(kernel: Function, for_loops: Sequence[Pass] = ()) -> None:
    """`for_loops` has the passes that go first if threads loop, and make their atomics outside."""
    facts = kernel.facts
    if kernel.geometry.takes_grid or facts.block is None or facts.blocks is None:
        return
    nodes = list(kernel.nodes())
    candidates = [node for node in nodes if target_of(node, kernel.entry.params)]
    if not candidates or len(nodes) > _MAX_NODES:
        return
    updates = launched_threads(facts) * repetitions(kernel, candidates)
    if updates * _CONTENTION < facts.hardware.brief_work:
        return
    body = kernel.copy()
    unroll_tiny_loops(body, _UNROLLED_ITERATIONS)
    reduce_strength(body)
    simplify(body)
    try:
        atomics = find_unobserved(body)
    except Declined as declined:
        kernel.remark(REWRITE, False, declined.reason, declined.span)
        return

    obstacle = Declined("the array is too large for each block to keep a copy")
    plan, in_warps = None, crowded_targets(body, atomics)
    try:
        check_runs_to_its_end(body)
        if _rewrite_loops(kernel, body, for_loops):
            in_warps, plan = [], _plan_within(kernel, body, atomics)
        elif plan := plan_tiles(body, atomics):
            in_warps = []
        else:
            plan = plan_blocks(body, atomics, in_warps)
    except Declined as declined:
        obstacle = declined
    in_warps = [target for target in in_warps if not plan or target not in plan.windows]
    if plan and not (plan.tiling or in_warps or kernel.geometry.takes_grid):
        body, plan = _with_wider_accesses(kernel, plan) or (body, plan)
    _explain(kernel, atomics, plan, in_warps, obstacle)

    if plan and plan.tiling:
        loop_over_tiles(kernel, plan.tiling, plan.geometry)
    elif plan and kernel.geometry.takes_grid:
        kernel.geometry = plan.geometry
    elif plan:
        loop_over_blocks(kernel, body, plan.geometry)
    if in_warps:
        merge_in_full_warps(kernel, in_warps)
    if plan and plan.windows:
        accumulate(kernel, plan.windows)


def _rewrite_loops(kernel: Function, body: Function, passes: Sequence[Pass]) -> bool:
    loops, remarks = list(loop_nest(body.blocks()).nested()), kernel.remarks
    if not loops or any(node.op is ops.ATOMIC for loop in loops for node in nodes_in(loop)):
        return False
    for rewrite in passes:
        rewrite(kernel)
    if not kernel.geometry.takes_grid:
        kernel.remarks = remarks
    return kernel.geometry.takes_grid


def _with_wider_accesses(kernel: Function, plan: Plan) -> tuple[Function, Plan] | None:
    """A body whose threads are merged, and its plan, if that keeps the same targets on chip.

    Blocks that do not cooperate would be packed together, and then queue for each element.
    """
    if not needs_its_block(kernel) or (body := widened_for_combining(kernel)) is None:
        return None
    try:
        atomics = find_unobserved(body)
        widened = plan_blocks(body, atomics, crowded_targets(body, atomics), is_merged=True)
    except Declined:
        return None
    if widened is None or widened.windows.keys() != plan.windows.keys():
        return None
    kernel.remarks = body.remarks
    return body, widened


def _plan_within(kernel: Function, body: Function, atomics: Atomics) -> Plan | None:
    """For a kernel to which another pass has given a launch of its own."""
    geometry = kernel.geometry
    blocks, (threads, *others) = geometry.grid[0], geometry.block
    if not blocks or threads % ops.WARP_SIZE or others != [1, 1]:
        return None
    if any(map(uses_dynamic_memory, kernel.nodes())):
        raise Declined("another rewrite has taken the shared memory")
    demands = [each for each in find_demands(body, atomics) if each.cells or each.window]
    for each in demands:
        if each.window and each.window.length * blocks > each.updates:
            each.window = None
    windows = choose_windows(kernel, demands, threads, blocks)
    return Plan(replace(geometry, shared_bytes=dynamic_bytes(windows)), windows)


def _explain(
    kernel: Function,
    atomics: Atomics,
    plan: Plan | None,
    in_warps: list[Target],
    obstacle: Declined,
) -> None:
    in_runs = "neighbouring threads that update one element send one atomic"
    served: dict[Target | None, tuple[str, Node]] = {
        target: (in_runs, atomics.deferrable[target][0]) for target in in_warps
    }
    for target, window in plan.windows.items() if plan else ():
        text = "each block merges its updates in registers, and sends one atomic"
        if window:
            text = (
                f"each block keeps {window.length} elements in shared memory, and sends them once"
            )
        served[target] = text, atomics.deferrable[target][0]
    if plan and (tiling := plan.tiling):
        params = tiling.domain.program.params
        for node in tiling.claims:
            served[target_of(node, params)] = "each block claims many slots with one atomic", node
        served.update({target_of(node, params): (in_runs, node) for node in tiling.runs})
    for text, node in served.values():
        kernel.remark(REWRITE, True, text, node.span)
    for target, declined in atomics.observed.items():
        if target not in served:
            kernel.remark(REWRITE, False, declined.reason, declined.span)
    for target, nodes in atomics.deferrable.items():
        if target not in served:
            kernel.remark(REWRITE, False, obstacle.reason, obstacle.span or nodes[0].span)

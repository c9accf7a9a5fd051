"""Chooses the launch for `blocks`, and the atomics for `merge_in_full_warps`."""

from __future__ import annotations

import math

from ptxjit.analysis.effects import shared_layout
from ptxjit.analysis.ranges import is_integral
from ptxjit.analysis.uniformity import Uniformity
from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.geometry import Geometry
from ptxjit.ir.nodes import Function, Scope
from ptxjit.passes.threads.combining import demand
from ptxjit.passes.threads.combining.accumulators import Window, dynamic_bytes, static_bytes
from ptxjit.passes.threads.combining.blocks import check_blocks_can_loop, needs_its_block
from ptxjit.passes.threads.combining.demand import Demand, Plan
from ptxjit.passes.threads.combining.legality import Atomics, Target
from ptxjit.passes.threads.program import Declined

# Blocks are balanced by launching more than fit at once, above all where threads loop.
WAVES = 2
LOOPING_WAVES = 16
LOOPING_WINDOW_WAVES = 4  # Each block has its windows to clear and send.
_MAX_SHARED_BYTES = 48 * 1024  # More would leave room for too few blocks of this size.


def plan_blocks(
    body: Function, atomics: Atomics, in_warps: list[Target], is_merged: bool = False
) -> Plan | None:
    facts, hardware = body.facts, body.facts.hardware
    assert facts.block is not None and facts.blocks is not None
    demands = [each for each in demand.find_demands(body, atomics) if each.cells or each.window]
    demands = [each for each in demands if each.window_bytes < _MAX_SHARED_BYTES]
    if not demands:
        return None
    threads = math.prod(facts.block)
    bytes_each = hardware.resident_shared_bytes // hardware.resident_threads
    if not needs_its_block(body):
        wanted = sum(each.window_bytes for each in demands) // bytes_each
        if threads % ops.WARP_SIZE or threads < min(wanted, 256):
            threads = 256 if wanted > 128 else 128
    resident = min(hardware.resident_threads // threads, demand.MAX_RESIDENT_BLOCKS)
    waves = WAVES
    has_loops = any(loop_nest(body.blocks()).nested())
    if has_loops:
        waves = LOOPING_WINDOW_WAVES if any(each.window for each in demands) else LOOPING_WAVES
    if is_merged:  # Its blocks are smaller, so more fit at once, and each sends all it has kept.
        waves = 1
    if any(each.target.operation.is_retried for each in demands):
        waves = resident = 2
    most = demand.limit_blocks(waves * resident * hardware.multiprocessors, demands, hardware)
    if has_loops:  # A thread's own work may outweigh its atomics, and needs a full device.
        most = max(most, resident * hardware.multiprocessors)
    # A variant for many sizes has enough blocks to fill the device, if any of them could.
    users = max(-(-demand.launched_threads(facts) // threads), resident * hardware.multiprocessors)
    users = min(users, -(-facts.blocks[1] * math.prod(facts.block) // threads))
    iterations = -(-users // most)
    blocks = -(-users // iterations)
    if iterations > 1:  # With an odd number, a block does not keep to one column of an image.
        blocks |= 1
    if has_loops and all(d.window and d.window.length * blocks >= d.updates for d in demands):
        raise Declined("a block updates each element about once, which leaves nothing to merge")
    windows = choose_windows(body, demands, threads, blocks)
    for target in in_warps:  # Their lanes would queue for one copy.
        if (window := windows.get(target)) and window.copies < ops.WARP_SIZE:
            del windows[target]
    if not windows:
        return None
    check_blocks_can_loop(body)
    geometry = Geometry(
        grid=(blocks, 1, 1), block=(threads, 1, 1), shared_bytes=dynamic_bytes(windows)
    )
    return Plan(geometry, windows)


def choose_windows(
    kernel: Function, demands: list[Demand], threads: int, blocks: int
) -> dict[Target, Window | None]:
    """Those that fit beside the kernel's own shared memory."""
    hardware, used = kernel.facts.hardware, shared_layout(kernel)[1] + static_bytes(threads)
    if used > _MAX_SHARED_BYTES:
        raise Declined("too little shared memory is left")
    share = hardware.resident_shared_bytes * threads // hardware.resident_threads
    room = share - used - demand.DRIVER_SHARED_BYTES
    return demand.deal_shared_memory(demands, threads, _MAX_SHARED_BYTES - used, room, blocks)


def crowded_targets(body: Function, atomics: Atomics) -> list[Target]:
    """Those of which a warp's lanes all update one element, unless a test picks out one lane."""
    assert body.facts.block is not None
    if not atomics.deferrable or math.prod(body.facts.block) < ops.WARP_SIZE:
        return []
    uniformity = Uniformity(body)
    picked = {
        node
        for branch, region in uniformity.variance.regions.items()
        if (test := branch.exit.args[0]).attr in ("==", "!=") and uniformity[test] is Scope.THREAD
        if is_integral(test.args[0])
        for block in region.blocks
        for node in block.nodes
    }
    return [
        target
        for target, nodes in atomics.deferrable.items()
        if all(node not in picked and uniformity[node.args[0]] >= Scope.WARP for node in nodes)
    ]

"""Gives each thread the work of several in its block, keeping shared memory and the barriers.

    tile[y, x] = a[top + y, left + x]       tile[y, x : x + 4] = a[top + y, left + x : left + x + 4]
    syncthreads()                           syncthreads()

Each then has several loads in flight, fewer warps meet at a barrier, and more blocks fit on a
multiprocessor. The block is also turned round if its `x` does not run along memory.
"""

from __future__ import annotations

import math
from dataclasses import replace

from ptxjit.ir import ops
from ptxjit.ir.geometry import AS_LAUNCHED, Geometry
from ptxjit.ir.nodes import Function
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.threads.blocks import costs
from ptxjit.passes.threads.blocks.cooperation import Cooperation, is_global_access, uses_warps
from ptxjit.passes.threads.blocks.dealing import choose_deal, widens_narrow_accesses
from ptxjit.passes.threads.blocks.lanes import shuffle_for_moves
from ptxjit.passes.threads.blocks.lockstep import Lockstep
from ptxjit.passes.threads.blocks.shuffling import InGroups, keeps_warps_together
from ptxjit.passes.threads.program import Declined
from ptxjit.passes.threads.thread import Entry

REWRITE = "merge threads across barriers"


def merge(block: Cooperation) -> Function:
    """A block that `is_combined` gives an ordinary kernel, with the smaller block as a fact."""
    has_atomics = any(e.op is ops.ATOMIC and is_global_access(e) for e in block.statements)
    if has_atomics and not block.is_combined:
        raise Declined("combining its atomics gains more")
    threads = math.prod(block.block)
    hands = threads // costs.choose_replicas(block)
    deal = choose_deal(block, hands)
    is_turned = list(deal.order) != sorted(deal.order)
    if hands == threads and not is_turned:
        raise Declined("its threads have enough to do already")
    shuffles = uses_warps(block)
    if shuffles and not (keeps_warps_together(deal) and widens_narrow_accesses(block, deal)):
        raise Declined("the lanes of a warp deal with one another")
    kernel, geometry = block.blank(), Geometry(block=(hands, 1, 1))
    if block.is_combined:
        if not (widens_narrow_accesses(block, deal) and costs.has_short_rows(block)):
            raise Declined("its threads have enough to do already")
        kernel.facts, geometry = replace(kernel.facts, block=geometry.block), AS_LAUNCHED
    entry = Entry(kernel, geometry)
    lockstep = InGroups if shuffles else Lockstep
    lockstep(block, deal, entry, entry.position("tid.x")).run(block.program.body)
    entry.finish()
    if shuffles:
        simplify(kernel)
        shuffle_for_moves(kernel)
    phrases = [f"each thread does the work of {deal.replicas}"] if hands < threads else []
    phrases += ["warps are laid along memory"] if is_turned else []
    kernel.remark(REWRITE, True, ", and ".join(phrases), block.span)
    return kernel

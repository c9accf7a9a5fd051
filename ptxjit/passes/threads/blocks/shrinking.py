"""Runs a block with fewer threads than the user gave it, by `folding` or else by `merging`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from ptxjit.analysis.accesses import access_size
from ptxjit.analysis.loops import nodes_in
from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import Block, Function
from ptxjit.ir.writer import Writer
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.scalar.strength import reduce_strength
from ptxjit.passes.threads.blocks import folding, merging
from ptxjit.passes.threads.blocks.cooperation import (
    Cooperation,
    adopt,
    is_candidate,
    is_global_access,
)
from ptxjit.passes.threads.blocks.steps import split_divisions, unroll_steps
from ptxjit.passes.threads.program import Declined, conjuncts
from ptxjit.passes.threads.speculation import within_array


def shrink_blocks(kernel: Function) -> None:
    if any(node.op.waits for node in kernel.nodes()) and is_candidate(kernel):
        _shrink(kernel, (folding.fold, merging.merge))


def widen_narrow_loops(kernel: Function) -> None:
    """For threads that never wait, but share out rows of 8-bit or 16-bit numbers."""
    if _has_narrow_rows(kernel) and not any(node.op.waits for node in kernel.nodes()):
        _shrink(kernel, [merging.merge])


def widened_for_combining(kernel: Function) -> Function | None:
    """The same work by a smaller block, which is among the result's facts, with wider accesses."""
    if not _has_narrow_rows(kernel):
        return None
    widened = kernel.copy()
    _shrink(widened, [merging.merge], is_combined=True)
    return None if widened.facts.block == kernel.facts.block else widened


def _has_narrow_rows(kernel: Function) -> bool:
    if not is_candidate(kernel):
        return False
    looping = (node for loop in loop_nest(kernel.blocks()).nested() for node in nodes_in(loop))
    return any(is_global_access(node) and access_size(node) < 4 for node in looping)


def _shrink(
    kernel: Function,
    rewrites: Sequence[Callable[[Cooperation], Function]],
    is_combined: bool = False,
) -> None:
    unrolled = kernel.copy()
    unroll_steps(unrolled)
    split_divisions(unrolled)
    reasons = []
    try:
        block = Cooperation(unrolled, is_combined)
        _share_common_loads(block)
    except Declined as declined:
        reasons, rewrites = [declined], ()
    for rewrite in rewrites:
        try:
            adopt(kernel, rewrite(block))
        except Declined as declined:
            reasons.append(declined)
            continue
        simplify(kernel)
        reduce_strength(kernel)
        return
    if barrier := next((node for node in kernel.nodes() if node.op is ops.BARRIER), None):
        kernel.remark(folding.REWRITE, False, reasons[0].reason, reasons[0].span or barrier.span)


def _share_common_loads(block: Cooperation) -> None:
    """Under `if i < n`, each replica would make its own load of a filter's `weights[k]`."""
    program, build = block.program, Writer(Block())  # Pure nodes float.
    for load in (each for each in block.statements if each.op is ops.LOAD):
        guard = program.guards[load]
        kept = [term for term in guard if block.tables[term] is not None or not block.varies(term)]
        is_common = is_global_access(load) and block.is_fixed(load.args[0])
        if len(kept) < len(guard) and is_common and block.is_unchanging(load):
            with suppress(Declined):
                inside = within_array(block.kernel, program, load, build)
                program.guard(load, conjuncts([*kept, *inside]))

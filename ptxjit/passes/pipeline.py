"""The passes that make a typed function fast, in order. None changes what it means."""

from __future__ import annotations

from functools import partial

from ptxjit.ir.facts import Facts
from ptxjit.passes.loops.breaks import count_to_breaks
from ptxjit.passes.loops.counters import count_together, open_single_iterations
from ptxjit.passes.loops.invariants import hoist_invariants
from ptxjit.passes.loops.latches import join_back_edges
from ptxjit.passes.loops.unrolling import leave_many_loops_rolled, unroll_loops
from ptxjit.passes.memory.addressing import describe_accesses, split_addresses
from ptxjit.passes.memory.alignment_tests import decide_alignment_tests
from ptxjit.passes.memory.banks import pad_shared_memory
from ptxjit.passes.memory.local_arrays import select_from_local_arrays
from ptxjit.passes.running import Pass
from ptxjit.passes.scalar.assumptions import assume_facts
from ptxjit.passes.scalar.narrowing import narrow_integers
from ptxjit.passes.scalar.quotients import divide_as_integers
from ptxjit.passes.scalar.selection import select_instead_of_branching
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.scalar.strength import reduce_strength
from ptxjit.passes.scalar.uniform.sharing import share_uniform_values
from ptxjit.passes.threads.barriers import drop_needless_barriers
from ptxjit.passes.threads.blocks.forwarding import forward_shared_memory
from ptxjit.passes.threads.blocks.shrinking import shrink_blocks, widen_narrow_loops
from ptxjit.passes.threads.coarsening.coarsen import coarsen
from ptxjit.passes.threads.combining.combine import combine_atomics
from ptxjit.passes.threads.rows.share import share_out_rows
from ptxjit.passes.threads.tiling.rewrite import tile_loops

_lower_divisions = partial(reduce_strength, lower_divisions=True)


def basic_passes() -> list[Pass]:
    # The first round finds the sign of each loop's step, which the second needs.
    rounds = reduce_strength, simplify, _lower_divisions, decide_alignment_tests, simplify
    return [join_back_edges, *rounds, leave_many_loops_rolled]


def specialising_passes(facts: Facts) -> list[Pass]:
    # The first of these that deals the threads out anew leaves nothing for the others.
    of_independent_threads: list[Pass] = [
        partial(combine_atomics, for_loops=[tile_loops, share_out_rows]),
        tile_loops,
        share_out_rows,
        coarsen,
    ]
    return [
        *_learning_passes(facts),
        partial(forward_shared_memory, then=of_independent_threads),
        *(shrink_blocks, drop_needless_barriers, pad_shared_memory),
        *of_independent_threads,
        widen_narrow_loops,
        # Loops are unrolled after merging, and addresses split once counters are constant.
        *(simplify, share_uniform_values),
        *_finishing_passes(),
    ]


def passes_for_tiles(facts: Facts, finishes: bool = True, is_sanitized: bool = False) -> list[Pass]:
    """For a kernel with tiles, whose threads are dealt out already. `facts` must have its block."""
    from ptxjit.passes.tiles.lower import lower_tiles  # Other kernels need not wait for these.

    lowering = partial(lower_tiles, is_sanitized=is_sanitized)
    return [
        *_learning_passes(facts),
        lowering,
        simplify,
        *(_finishing_passes() if finishes else []),
    ]


def _learning_passes(facts: Facts) -> list[Pass]:
    return [
        partial(assume_facts, facts=facts),
        join_back_edges,
        # A quotient of constants would fold to a float, which hides what it is compared with.
        *(divide_as_integers, simplify, open_single_iterations, hoist_invariants),
        *(reduce_strength, simplify, count_together, count_to_breaks, reduce_strength, simplify),
        *(decide_alignment_tests, simplify),
    ]


def _finishing_passes() -> list[Pass]:
    return [
        *(unroll_loops, leave_many_loops_rolled, _lower_divisions, simplify),
        select_from_local_arrays,
        *(split_addresses, decide_alignment_tests, simplify, describe_accesses),
        # Late, since narrowing hides from the others that an index is a sum.
        *(narrow_integers, simplify, select_instead_of_branching),
    ]

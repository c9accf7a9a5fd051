"""The passes that make a typed function fast, in order. None changes what it means."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ptxjit.frontend.facts import Facts
from ptxjit.frontend.ir.nodes import Function
from ptxjit.frontend.passes.addressing import describe_accesses, split_addresses
from ptxjit.frontend.passes.assumptions import assume_facts
from ptxjit.frontend.passes.coarsening.coarsen import coarsen
from ptxjit.frontend.passes.invariants import hoist_invariants
from ptxjit.frontend.passes.latches import join_back_edges
from ptxjit.frontend.passes.narrowing import narrow_integers
from ptxjit.frontend.passes.selection import select_instead_of_branching
from ptxjit.frontend.passes.simplify import simplify
from ptxjit.frontend.passes.strength import reduce_strength
from ptxjit.frontend.passes.unrolling import leave_many_loops_rolled, unroll_loops

Pass = Callable[[Function], None]

_lower_divisions = partial(reduce_strength, lower_divisions=True)


def basic_passes() -> list[Pass]:
    # The first round finds the sign of each loop's step, which the second needs.
    rounds = reduce_strength, simplify, _lower_divisions, simplify
    return [join_back_edges, *rounds, leave_many_loops_rolled]


def specialising_passes(facts: Facts) -> list[Pass]:
    return [
        partial(assume_facts, facts=facts),
        join_back_edges,
        *(simplify, hoist_invariants, reduce_strength, simplify, reduce_strength, simplify),
        # Loops are unrolled with all their lanes, and addresses split once counters are constant.
        *(coarsen, simplify, unroll_loops, leave_many_loops_rolled, _lower_divisions, simplify),
        *(split_addresses, simplify, describe_accesses),
        # Late, since narrowing hides from the others that an index is a sum.
        *(narrow_integers, simplify, select_instead_of_branching),
    ]

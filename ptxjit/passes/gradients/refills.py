"""Finds the shared arrays that a loop fills anew in every iteration, as a tiled product does.

    for start in range(0, n, 16):
        tile[y, x] = a[i, start + x]
        syncthreads()
        ...
        syncthreads()

Going back over an iteration can then fill the array again, and none of its loads is saved. That
holds if each iteration stores to the same elements, in every run of the loop, and does so before it
loads any.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, Node
from ptxjit.passes.gradients.convergence import BARRIERS
from ptxjit.passes.gradients.form import Guard, Repeat, nodes_in
from ptxjit.passes.gradients.memory import MemoryUse
from ptxjit.types import boolean

_MOST_CONDITIONS = 8


def find_refills(memory: MemoryUse) -> dict[Node, Repeat]:
    """For each such array, its loop. That has the stores and its barriers in its own body."""
    found = {}
    for root, accesses in memory.accesses.items():
        loops = memory.kernel.places[accesses[0]].loops
        if root.op is ops.SHARED and loops and _refills(memory, loops[-1], accesses):
            found[root] = loops[-1]
    return found


def _refills(memory: MemoryUse, loop: Repeat, accesses: list[Node]) -> bool:
    kernel = memory.kernel
    stores = list(itertools.takewhile(lambda node: node.op is ops.STORE, accesses))
    barriers = [node for node in nodes_in(loop.body) if node.op in BARRIERS]
    if not stores or not barriers or any(node.op is ops.SYNC_WARP for node in barriers):
        return False
    if any(kernel.places[node].loops[-1:] != (loop,) for node in (*stores, *barriers)):
        return False
    loads = accesses[len(stores) :]
    if any(node.op is not ops.LOAD or loop not in kernel.places[node].loops for node in loads):
        return False
    guards: dict[Node, list[Guard]] = defaultdict(list)
    for store in stores:
        guards[store.args[0]].append(kernel.places[store].step.guard)
    # Otherwise a load may see what an earlier run of the loop left.
    outermost = kernel.places[stores[0]].loops[0]
    return all(
        not kernel.changes_in(outermost, pointer) and _is_any_steady(memory, outermost, options)
        for pointer, options in guards.items()
    )


def _is_any_steady(memory: MemoryUse, loop: Repeat, guards: list[Guard]) -> bool:
    """Whether it is the same in every iteration that one of `guards` holds, by a truth table."""

    def parts(node: Node) -> Sequence[Node]:
        is_logic = node.op in (ops.AND, ops.OR, ops.XOR) and node.type is boolean
        return node.args if is_logic and memory.kernel.is_formula(node) else ()

    def holds(node: Node, given: Mapping[Node, bool]) -> bool:
        if not parts(node):
            return bool(node.attr) if node.op is CONST else given[node]
        left, right = (holds(each, given) for each in node.args)
        return {ops.AND: left and right, ops.OR: left or right, ops.XOR: left != right}[node.op]

    conditions = reachable(itertools.chain(*guards), parts)
    atoms = [node for node in conditions if not parts(node) and node.op is not CONST]
    steady = [atom for atom in atoms if not memory.kernel.changes_in(loop, atom)]
    if len(atoms) > _MOST_CONDITIONS:
        return len(steady) == len(atoms)
    outcomes: dict[tuple[bool, ...], bool] = {}
    for values in itertools.product((False, True), repeat=len(atoms)):
        given = dict(zip(atoms, values, strict=True))
        outcome = any(all(holds(each, given) for each in guard) for guard in guards)
        if outcomes.setdefault(tuple(given[atom] for atom in steady), outcome) != outcome:
            return False
    return True

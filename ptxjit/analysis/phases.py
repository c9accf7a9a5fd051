"""The accesses on each side of a barrier, up to the barriers beside it."""

from __future__ import annotations

from dataclasses import dataclass

from ptxjit.ir import ops
from ptxjit.ir.flow import predecessors
from ptxjit.ir.nodes import Function, Node, Scope
from ptxjit.ir.uses import nodes_after


@dataclass
class Phases:
    """What a thread may do that is not pure, nearest first. A barrier orders these two lists."""

    before: list[Node]
    after: list[Node]


def is_block_barrier(node: Node) -> bool:
    return node.op.waits and node.op.orders and ops.scope_of(node) >= Scope.BLOCK


def find_phases(function: Function) -> dict[Node, Phases]:
    """For each barrier that the whole block waits at."""
    order = function.blocks()
    before = predecessors(order)
    found = {}
    for block in order:
        for barrier in filter(is_block_barrier, block.nodes):
            sides = (nodes_after(block, barrier, is_block_barrier, way) for way in (before, None))
            effects = ([node for node in dict.fromkeys(side) if not node.op.pure] for side in sides)
            found[barrier] = Phases(*effects)
    return found

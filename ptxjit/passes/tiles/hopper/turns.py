"""Has two warpgroups take turns at the arithmetic between a loop's products.

    s = q @ k                   s = q @ k; wait_for_my_turn()
    p = softmax(s)      ->      p = softmax(s); pass_the_turn()
    total += p @ v              total += p @ v

Left alone, both tend to want the tensor cores at once, and then to leave them idle at once. See
Shah et al., "FlashAttention-3". Both make the same iterations, and neither waits for the other
during its turn, so this cannot deadlock.
"""

from __future__ import annotations

import itertools
from functools import partial

from ptxjit.ir import hopper, ops
from ptxjit.ir.flow import Loop, immediate_dominators, loop_nest
from ptxjit.ir.hopper import WARPGROUP_SIZE
from ptxjit.ir.nodes import Block, Function, Node, Op
from ptxjit.passes.tiles.hopper.multiplying import warpgroup_of
from ptxjit.passes.tiles.team import Team

_FIRST_BARRIER = 4  # Of two, at each of which one warpgroup waits.
_LEAST_WORK = 64  # In nodes, each of which takes about a cycle.


def take_turns(function: Function) -> None:
    team = Team(function)
    warp = next((node for node in function.nodes() if node.op is hopper.WARP_INDEX), None)
    if warp is None or team.threads != 2 * WARPGROUP_SIZE:
        return
    order = function.blocks()
    dominators = immediate_dominators(order)
    found = (_section_of(loop, dominators) for loop in loop_nest(order).nested())
    if not (sections := dict(each for each in found if each)):
        return

    def barrier(op: Op, is_own: bool) -> None:
        group = team.binary(ops.XOR, warpgroup_of(team, warp), int(not is_own))
        team.op(op, None, team.binary(ops.ADD, group, _FIRST_BARRIER), attr=team.threads)

    def give_first_turn() -> None:
        is_second = team.compare(warpgroup_of(team, warp), "==", 1)
        team.when(is_second, partial(barrier, hopper.TEAM_ARRIVE, is_own=False))

    def rule(node: Node) -> None:
        if node in sections.values():
            barrier(hopper.TEAM_ARRIVE, is_own=False)
        team.block.nodes.append(node)
        if node in sections:
            barrier(hopper.TEAM_BARRIER, is_own=True)
        elif node.op is hopper.TAKE_REGISTERS:  # The first that the user's threads do alone.
            give_first_turn()

    team.rewrite(rule)
    for start in sections:
        text = "Two warpgroups take turns, so that one multiplies while the other does the rest."
        function.remark("take turns", True, text, start.span)


def _section_of(loop: Loop[Block], dominators: dict[Block, Block]) -> tuple[Node, Node] | None:
    """The ends of the most work between two products that every iteration makes."""
    blocks = [item for item in loop.items if isinstance(item, Block)]
    latches = [block for block in blocks if loop.header in block.successors]
    leaves = any(not block.successors or {*block.successors} - loop.body for block in blocks[1:])
    nodes = [node for block in blocks for node in block.nodes]
    is_waiting = any(node.op is ops.BARRIER for node in nodes)
    if len(blocks) != len(loop.body) or len(latches) != 1 or leaves or is_waiting:
        return None
    [block], always = latches, set[Node]()
    while block is not loop.header:
        always.update(block.nodes)
        block = dominators[block]
    products = hopper.START_PRODUCT, hopper.AWAIT_PRODUCTS
    places = [at for at, node in enumerate(nodes) if node.op in products]
    work = {
        (nodes[start], nodes[end]): sum(node.op is not ops.EXTRACT for node in nodes[start:end])
        for start, end in itertools.pairwise(places)
        if nodes[start].op is hopper.AWAIT_PRODUCTS and {nodes[start], nodes[end]} <= always
    }
    section = max(work, key=work.__getitem__, default=None)
    started = (node.attr for node in nodes if node.op is hopper.START_PRODUCT)
    cycles = sum(product.steps * product.columns // 2 for product in started)
    # If the products cannot hide it, the work is the bottleneck, and both should be at it at once.
    return section if section and _LEAST_WORK <= work[section] <= cycles else None

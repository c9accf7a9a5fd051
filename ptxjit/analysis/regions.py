"""Where the arms of each branch meet again, and the blocks in between."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import Block


@dataclass
class Region:
    """What a thread may run after a branch, before it must be at `join` whichever way it went."""

    blocks: list[Block]  # In order. If the branch can leave a loop, they include the whole loop.
    join: Block | None  # None if the arms need not meet, as when one returns.


def postdominators(order: Sequence[Block]) -> dict[Block, Block]:
    """For each block, the first that every way on from it goes through, where there is one."""
    bit = {block: 1 << at for at, block in enumerate(order)}
    through = dict.fromkeys(order, (1 << len(order)) - 1)  # Sets of blocks, as bits.
    changed = True
    while changed:
        changed = False
        for block in reversed(order):
            common = -1 if block.successors else 0
            for successor in block.successors:
                common &= through[successor]
            changed |= through[block] != common | bit[block]
            through[block] = common | bit[block]
    owners = {blocks: block for block, blocks in through.items()}
    later = {block: through[block] & ~bit[block] for block in order}
    return {block: owners[blocks] for block, blocks in later.items() if blocks in owners}


def region_after(branch: Block, join: Block | None, order: Sequence[Block]) -> Region:
    reached = set(reachable(branch.successors, lambda b: () if b is join else b.successors))
    return Region([block for block in order if block in reached and block is not join], join)

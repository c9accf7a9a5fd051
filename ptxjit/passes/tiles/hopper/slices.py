"""The part of a kernel that decides whether some nodes run, and computes their operands.

See Weiser, "Program Slicing". The producer runs such a slice ahead of the other threads, so it
may hold only what gives the same answer in any thread at any time.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ptxjit.analysis.aliasing import Aliasing
from ptxjit.analysis.regions import postdominators, region_after
from ptxjit.analysis.uniformity import SAME_IN_A_BLOCK
from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import predecessors
from ptxjit.ir.nodes import BRANCH, CONST, JUMP, PARAM, RETURN, Block, Copies, Function, Node
from ptxjit.ir.uses import parameter_sources


class Slicer:
    def __init__(self, function: Function) -> None:
        self._blocks = order = function.blocks()
        self._joins = postdominators(order)
        self._before = predecessors(order)
        self._sources = parameter_sources(self._before)
        self._homes = {
            n: block for block in order for n in (*block.params, *block.nodes, block.exit)
        }
        self._deciding: dict[Block, list[Node]] = {block: [] for block in order}
        for branch in order:
            if branch.exit.op is BRANCH:
                for block in region_after(branch, self._joins.get(branch), order).blocks:
                    self._deciding[block].append(branch.exit)

    def slice(self, roots: Iterable[Node]) -> set[Node]:
        """`roots`, the values that they need, and the branches on which any of those depend."""
        found: set[Node] = set()
        work = list(roots)
        while work:
            node = work.pop()
            if node not in found and node.op is not CONST:
                found.add(node)
                home = self._homes[node]
                work += [*self._sources.get(node, node.args), *self._deciding[home]]
                if node.op is PARAM:  # Its value depends on the way by which its block is entered.
                    work += [exit for each in self._before[home] for exit in self._deciding[each]]
        return found

    def copy(self, kept: Collection[Node], start: Block, copies: Copies) -> Block:
        """Blocks with only the `kept` nodes, from `start` on. Other branches are passed over."""
        clones = {block: Block() for block in self._blocks[self._blocks.index(start) :]}

        def duplicate(node: Node) -> Node:
            copies[node] = copy = node.with_args([copies[arg] for arg in node.args])
            return copy

        for old, new in clones.items():
            new.params = [duplicate(param) for param in old.params if param in kept]
            new.nodes = [duplicate(node) for node in old.nodes if node in kept]
            new.counted, new.cold = old.counted, True
            if old.exit.op is JUMP:
                pairs = zip(old.successors[0].params, old.exit.args, strict=True)
                new.exit = old.exit.with_args([copies[arg] for to, arg in pairs if to in kept])
                new.successors = [clones[old.successors[0]]]
            elif old.exit in kept:
                new.exit, new.successors = (
                    duplicate(old.exit),
                    [clones[to] for to in old.successors],
                )
            elif old.exit.op is BRANCH and old in self._joins:
                new.exit, new.successors = Node(JUMP, None), [clones[self._joins[old]]]
            else:
                new.exit = Node(RETURN, None)
        return clones[start]


def can_run_ahead(node: Node, aliasing: Aliasing) -> bool:
    if node.op is ops.REGISTER:
        return bool(node.attr.startswith(SAME_IN_A_BLOCK))
    if node.op is ops.LOAD:
        return aliasing.is_unchanging(node.args[0])
    is_tile = node.op in tiles.OPS or tiles.is_tile(node)
    return node.op is ops.CHECK or (node.op.pure and not node.op.opaque and not is_tile)

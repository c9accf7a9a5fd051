"""The part of a kernel that decides whether some nodes run, and computes their operands.

See Weiser, "Program Slicing". The producer runs such a slice ahead of the other threads, so it
may hold only what gives the same answer in any thread at any time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from ptxjit.analysis.aliasing import Aliasing
from ptxjit.analysis.regions import postdominators, region_after
from ptxjit.analysis.uniformity import SAME_IN_A_BLOCK
from ptxjit.ir import ops
from ptxjit.ir.flow import predecessors
from ptxjit.ir.nodes import BRANCH, CONST, JUMP, RETURN, Block, Copies, Function, Node
from ptxjit.ir.uses import parameter_sources
from ptxjit.passes.tiles.ahead import is_plain_arithmetic


class Slicer:
    def __init__(self, function: Function) -> None:
        self._blocks = order = function.blocks()
        self._joins = postdominators(order)
        self._sources = parameter_sources(predecessors(order))
        self._homes = {
            n: block for block in order for n in (*block.params, *block.nodes, block.exit)
        }
        self._deciding: dict[Block, list[Node]] = {block: [] for block in order}
        # For each parameter where a branch's arms meet, the values that they may give it.
        self._given: dict[Node, dict[Node, set[Node]]] = defaultdict(lambda: defaultdict(set))
        for branch in (block for block in order if block.exit.op is BRANCH):
            region = region_after(branch, self._joins.get(branch), order)
            for block in region.blocks:
                self._deciding[block].append(branch.exit)
                for param, arg in block.passed() if region.join in block.successors else ():
                    self._given[param][branch.exit].add(arg)

    def slice(self, roots: Iterable[Node]) -> set[Node]:
        """`roots`, the values that they need, and the branches on which any of those depend."""
        found: set[Node] = set()
        work = list(roots)
        while work:
            node = work.pop()
            if node not in found and node.op is not CONST:
                found.add(node)
                work += [*self._sources.get(node, node.args), *self._deciding[self._homes[node]]]
                work += (exit for exit, args in self._given.get(node, {}).items() if len(args) > 1)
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
                passed = [copies[arg] for param, arg in old.passed() if param in kept]
                new.exit = old.exit.with_args(passed)
                new.successors = [clones[old.successors[0]]]
            elif old.exit in kept:
                new.exit = duplicate(old.exit)
                new.successors = [clones[to] for to in old.successors]
            elif old.exit.op is BRANCH and old in self._joins:
                join = self._joins[old]
                given = (self._given[param][old.exit] for param in join.params if param in kept)
                new.exit = Node(JUMP, None, [copies[only] for [only] in given])
                new.successors = [clones[join]]
            else:
                new.exit = Node(RETURN, None)
        return clones[start]


def can_run_ahead(node: Node, aliasing: Aliasing) -> bool:
    if node.op is ops.REGISTER:
        return bool(node.attr.startswith(SAME_IN_A_BLOCK))
    if node.op is ops.LOAD:
        return aliasing.is_unchanging(node.args[0])
    return node.op is ops.CHECK or is_plain_arithmetic(node)

"""Which values differ between threads, and along what.

A value varies with whatever its operands vary with. One that is chosen where the arms of a branch
meet, or carried round a loop that the branch can leave, also varies with that branch's condition.
See Coutinho et al., "Divergence Analysis and Optimizations".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ptxjit.analysis.aliasing import find_aliasing
from ptxjit.analysis.alignment import Multiples
from ptxjit.analysis.linear import Forms
from ptxjit.analysis.regions import Region, postdominators, region_after
from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import BRANCH, CONST, Block, Function, Node, Scope
from ptxjit.ir.ops import WARP_SIZE

Sources = frozenset[int]  # What a value varies with. The caller says what each number stands for.
NO_SOURCE: Sources = frozenset()
_THREAD: Sources = frozenset([0])
SAME_IN_A_BLOCK = "ntid", "nctaid", "ctaid", "dynamic_smem"  # How such registers' names start.


@dataclass
class Variance:
    sources: dict[Node, Sources]
    regions: dict[Block, Region] = field(default_factory=dict)  # Of the branches that vary.

    def __getitem__(self, node: Node) -> Sources:
        return self.sources.get(node, NO_SOURCE)


def find_variance(
    function: Function, seeds: Mapping[Node, Sources], rule: Callable[[Node, Variance], Sources]
) -> Variance:
    """`seeds` has the parameters that vary, and `rule` gives what any other node varies with."""
    order = function.blocks()
    loops = {loop.header: loop.body for loop in loop_nest(order).nested()}
    joins = postdominators(order)
    found = Variance(dict(seeds))
    size = -1
    while size != (size := sum(map(len, found.sources.values()))):
        for block in order:
            for node in block.nodes:
                found.sources[node] = rule(node, found)
            for param, arg in block.passed():
                found.sources[param] = found[param] | found[arg]
            if block.exit.op is BRANCH and (condition := found[block.exit.args[0]]):
                if block not in found.regions:
                    found.regions[block] = region_after(block, joins.get(block), order)
                for param in _chosen(block, found.regions[block], loops):
                    found.sources[param] = found[param] | condition
    return found


def inherited(node: Node, variance: Variance) -> Sources:
    return NO_SOURCE.union(*(variance[arg] for arg in node.args))


def varies_in_block(node: Node, variance: Variance) -> Sources:
    """A rule for `find_variance`.

    Threads that read one address get one value, in a kernel that has no race.
    """
    if node.op is ops.REGISTER:
        return NO_SOURCE if node.attr.startswith(SAME_IN_A_BLOCK) else _THREAD
    if node.op in tiles.OPS or node.op is ops.COUNTING_BARRIER:
        return NO_SOURCE
    return _THREAD if node.op.must_run or node.op.opaque else inherited(node, variance)


def _chosen(branch: Block, region: Region, loops: Mapping[Block, set[Block]]) -> list[Node]:
    """The parameters whose values may depend on the way that `branch` goes."""
    inner = [block for block in region.blocks if branch in loops.get(block, [branch])]
    chosen = [param for block in inner for param in block.params]
    if region.join is not None:
        inside = {node for block in region.blocks for node in (*block.params, *block.nodes)}
        edges = [block.exit for block in region.blocks if region.join in block.successors]
        for index, param in enumerate(region.join.params):
            values = {edge.args[index] for edge in edges}
            if len(values) > 1 or not inside.isdisjoint(values):
                chosen.append(param)
    return chosen


class Uniformity:
    """`uniformity[node]` is the widest group of threads that all get the same value from it."""

    def __init__(self, kernel: Function) -> None:
        self._aliasing = find_aliasing(kernel)
        self._forms, self._multiples = Forms(), Multiples(kernel)
        block = kernel.facts.block
        self._warps_lie_along_x = block is not None and block[0] % WARP_SIZE == 0
        # A source is the scope within which a value stays the same.
        self.variance = find_variance(kernel, {}, self._sources)

    def __getitem__(self, node: Node) -> Scope:
        return Scope(min(self.variance[node], default=Scope.DEVICE))

    def of_block(self, block: Block) -> Scope:
        """The widest group of threads that either all run `block` or all do not."""
        regions = self.variance.regions.items()
        deciding = [branch for branch, region in regions if block in region.blocks]
        return min((self[branch.exit.args[0]] for branch in deciding), default=Scope.DEVICE)

    def _sources(self, node: Node, variance: Variance) -> Sources:
        if node.op is ops.REGISTER:
            return frozenset([self._register_scope(node.attr)]) - {Scope.DEVICE}
        if node.op is ops.SHARED or node.op is ops.COUNTING_BARRIER:
            return frozenset([Scope.BLOCK])
        if node.op is ops.LOAD and self._aliasing.is_unchanging(node.args[0]):
            return inherited(node, variance)
        if not node.op.pure or node.op.opaque:
            return frozenset([Scope.THREAD])
        if self._numbers_a_warp(node, variance):
            return frozenset([Scope.WARP])
        return inherited(node, variance)

    def _register_scope(self, name: str) -> Scope:
        if name.startswith(("ntid", "nctaid", "dynamic_smem")):
            return Scope.DEVICE
        if name.startswith("ctaid"):
            return Scope.BLOCK
        is_row = name in ("tid.y", "tid.z") and self._warps_lie_along_x
        return Scope.WARP if is_row else Scope.THREAD

    def _numbers_a_warp(self, node: Node, variance: Variance) -> bool:
        """Whether `node` is like `grid(1) // 32`."""
        if node.op not in (ops.FLOORDIV, ops.SHR) or node.args[1].op is not CONST:
            return False
        amount = node.args[1].attr
        divisor = amount if node.op is ops.FLOORDIV else 1 << amount % 64
        form = self._forms(node.args[0])
        is_whole_warps = divisor > 0 and math.gcd(divisor, form.constant) % WARP_SIZE == 0
        if not (self._warps_lie_along_x and is_whole_warps):
            return False
        lanes = [atom for atom in form.terms if Scope.THREAD in variance[atom]]
        if [(atom.attr, form.terms[atom]) for atom in lanes] != [("tid.x", 1)]:
            return False
        others = [atom for atom in form.terms if atom not in lanes]
        return all(form.terms[atom] * self._multiples[atom] % WARP_SIZE == 0 for atom in others)

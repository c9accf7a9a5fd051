"""Turns a small tangle of branches over plain arithmetic into selects.

LLVM does so for one `if`, but not for `and`, `or` and `elif` together, where a warp would split
and meet again for the sake of two or three instructions.
"""

from __future__ import annotations

from ptxjit.analysis.cost import is_single_instruction
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.flow import predecessors
from ptxjit.ir.nodes import BRANCH, JUMP, Block, Function, Node, const
from ptxjit.passes.scalar.simplify import substitute
from ptxjit.types import boolean

_MAX_NODES = 12
_MAX_BLOCKS = 16


def select_instead_of_branching(function: Function) -> None:
    """Run last: nodes leave the tests on which their ranges rest."""
    order = function.blocks()
    before, rank = predecessors(order), {block: at for at, block in enumerate(order)}
    gone: set[Block] = set()
    replacements: dict[Node, Node] = {}
    for block in order:
        if block not in gone and block.exit.op is BRANCH:
            region = _region(block, before, rank)
            if any(each.exit.op is BRANCH for each in region):
                join = _flatten(block, region, replacements)
                before[join] = [block, *(each for each in before[join] if each not in region)]
                gone.update(region)
    substitute(function, replacements)


def _region(top: Block, before: dict[Block, list[Block]], rank: dict[Block, int]) -> list[Block]:
    """The blocks from `top` to where its arms meet, in order. Empty unless all may run untested."""
    region: list[Block] = []
    frontier, size = set(top.successors), 0
    while len(frontier) > 1:
        block = min(frontier, key=rank.__getitem__)
        size += sum(node.op is not ops.CAST for node in block.nodes)
        if size > _MAX_NODES or len(region) == _MAX_BLOCKS or rank[block] <= rank[top]:
            return []
        if not block.successors or not {top, *region}.issuperset(before[block]):
            return []
        if not all(map(_may_run_untested, block.nodes)):
            return []
        region.append(block)
        frontier = frontier - {block} | set(block.successors)
    return region


def _may_run_untested(node: Node) -> bool:
    is_fast = isinstance(node.attr, ops.Mode) and node.attr.fast  # It may assume there is no NaN.
    is_address = node.op in (ops.ADDRESS, ops.OFFSET)
    return node.op.pure and is_single_instruction(node) and not is_fast and not is_address


def _flatten(top: Block, region: list[Block], replacements: dict[Node, Node]) -> Block:
    """Moves `region` into `top`, and returns the block that follows."""
    build = Builder(top)
    build.span = top.exit.span
    edges: dict[Block, list[tuple[Node, list[Node]]]] = {}  # When each is taken, and with what.

    def leave(block: Block, reached: Node) -> None:
        if block.exit.op is JUMP:
            edges.setdefault(block.successors[0], []).append((reached, list(block.exit.args)))
            return
        [test] = block.exit.args
        for successor, outcome in zip(block.successors, (test, build.invert(test)), strict=True):
            edges[successor] = [(build.binary(ops.AND, reached, outcome), [])]

    def passed(ways: list[tuple[Node, list[Node]]]) -> list[Node]:
        values = ways[-1][1]
        for taken, own in ways[:-1]:
            values = [build.select(taken, *pair) for pair in zip(own, values, strict=True)]
        return values

    leave(top, const(boolean, 1))
    for block in region:
        ways = edges.pop(block)
        replacements.update(zip(block.params, passed(ways), strict=True))
        for node in block.nodes:
            node.range, node.attr = None, None if node.attr == ops.EXACT else node.attr
        top.nodes += block.nodes
        leave(block, build.any(way[0] for way in ways))
    [(join, ways)] = edges.items()
    build.jump(join, passed(ways))
    return join

"""Which nodes use or follow a value, and which values a block's parameter may hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import JUMP, Block, Node


def direct_users(order: Sequence[Block]) -> defaultdict[Node, list[Node]]:
    """The nodes and exits that have each value as an operand."""
    users = defaultdict(list)
    for block in order:
        for node in (*block.nodes, block.exit):
            for arg in node.args:
                users[arg].append(node)
    return users


def users_across_jumps(order: Sequence[Block]) -> defaultdict[Node, list[Node]]:
    """As `direct_users`, but what a jump passes is used by the parameter that receives it."""
    users = defaultdict(list)
    for block in order:
        for param, arg in block.passed():
            users[arg].append(param)
        for node in block.nodes if block.exit.op is JUMP else [*block.nodes, block.exit]:
            for arg in node.args:
                users[arg].append(node)
    return users


def used_values(order: Iterable[Block]) -> set[Node]:
    return {arg for block in order for node in (*block.nodes, block.exit) for arg in node.args}


def parameter_sources(order: Iterable[Block]) -> dict[Node, list[Node]]:
    """What jumps pass to each parameter."""
    sources: dict[Node, list[Node]] = {}
    for block in order:
        for param, arg in block.passed():
            sources.setdefault(param, []).append(arg)
    return sources


def ingredients(roots: Iterable[Node]) -> Iterator[Node]:
    """`roots`, and all that they are computed from."""
    return reachable(roots, lambda node: node.args)


def dependents(
    nodes: Iterable[Node], seeds: Iterable[Node], is_seed: Callable[[Node], bool] = lambda _: False
) -> set[Node]:
    """The seeds, and those of `nodes`, which are in order, that are computed from any."""
    found = set(seeds)
    for node in nodes:
        if is_seed(node) or not found.isdisjoint(node.args):
            found.add(node)
    return found


def nodes_after(
    block: Block,
    start: Node,
    stops: Callable[[Node], bool],
    before: Mapping[Block, Sequence[Block]] | None = None,
) -> Iterator[Node]:
    """What may run after `start`, nearest first, up to a node that `stops`. Some may come twice.

    Given every block's predecessors as `before`, it is what may run ahead of `start`.
    """
    direction = 1 if before is None else -1
    first = block.nodes[::direction]
    seen, work = set[Block](), [(block, first[first.index(start) + 1 :])]
    for block, nodes in work:
        for node in nodes:
            if stops(node):
                break
            yield node
        else:
            neighbours = block.successors if before is None else before[block]
            work += [(each, each.nodes[::direction]) for each in neighbours if each not in seen]
            seen.update(neighbours)

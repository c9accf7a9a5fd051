"""Folds constants, drops what is dead or repeated, and straightens control flow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.flow import predecessors, walk_dominator_tree
from ptxjit.ir.nodes import BRANCH, CONST, JUMP, UNREACHABLE, Block, Function, Node
from ptxjit.ir.uses import parameter_sources


def simplify(function: Function, share: bool = True) -> None:
    """With `share`, a pure node that repeats one which dominates it is replaced by that one."""
    while _fold(order := function.blocks(), share):
        pass
    _remove_dead(_merge_chains(order))


def substitute(function: Function, replacements: Mapping[Node, Node]) -> None:
    """Makes every use of a key a use of its value."""
    is_settled = replacements.keys().isdisjoint
    for block in function.blocks() if replacements else ():
        for node in (*block.nodes, block.exit):
            while not is_settled(node.args):
                node.args = list(map(replacements.get, node.args, node.args))


def replace_nodes(
    function: Function,
    rewrite: Callable[[Any, Node], Node | None],
    builder: type[Builder] = Builder,
) -> bool:
    """`rewrite(build, node)` may write ahead of `node`, and gives what replaces it, if anything.

    Returns whether any node was replaced.
    """
    replacements = {}
    for block in function.blocks():
        nodes, block.nodes, build = block.nodes, [], builder(block)
        for node in nodes:
            build.span = node.span
            replacement = rewrite(build, node) or node
            if replacement is node:
                block.nodes.append(node)
            else:
                replacements[node] = replacement
    substitute(function, replacements)
    return bool(replacements)


def _fold(order: list[Block], share: bool) -> bool:
    """One sweep. Returns whether another could find more, as it could if an edge has gone."""
    replacements = _redundant_params(order)
    again = False
    available: dict[Hashable, Node] = {}
    added: dict[Block, list[Hashable]] = {}
    is_settled = replacements.keys().isdisjoint

    def resolve(node: Node) -> Node:
        while node in replacements:
            node = replacements[node]
        return node

    for block, entering in walk_dominator_tree(order):
        if not entering:
            for key in added.pop(block):
                del available[key]
            continue
        added[block] = keys = []
        kept = []
        for node in block.nodes:
            if not is_settled(node.args):
                node.args = list(map(resolve, node.args))
            op = node.op
            same = op.fold and op.fold(node)
            if same is None and share and op.pure:
                key = op, node.type, node.attr, *node.args
                if (first := available.setdefault(key, node)) is node:
                    keys.append(key)
                else:
                    same = first
            if same is not None:
                replacements[node] = same
            elif op is not ops.CHECK or node.args[0].op is not CONST:
                kept.append(node)
            elif not node.args[0].attr:
                kept.append(node)
                if node.attr.level is ops.Level.ALWAYS:
                    again |= bool(block.successors)
                    block.exit, block.successors = Node(UNREACHABLE, None), []
                    break
        block.nodes = kept
        passed = list(block.exit.args)
        if not is_settled(passed):
            passed = list(map(resolve, passed))
            again |= block.exit.op is JUMP
        block.exit.args = passed
        if block.exit.op is BRANCH and passed[0].op is CONST:
            block.exit = Node(JUMP, None, span=block.exit.span)
            block.successors = [block.successors[0 if passed[0].attr else 1]]
            again = True
    return again


def _redundant_params(order: list[Block]) -> dict[Node, Node]:
    """Removes the parameters that only ever get one value, and maps each to that value."""
    found: dict[Node, Node] = {}

    def resolve(node: Node) -> Node:
        while node in found:
            node = found[node]
        return node

    given = parameter_sources(order)
    count = -1
    while count != len(found):
        count = len(found)
        for param, args in given.items():
            if param not in found:
                values = set(map(resolve, args) if found else args)
                values.discard(param)
                if len(values) == 1:
                    found[param] = values.pop()
    if found:
        _keep_params(order, predecessors(order), given.keys() - found.keys())
    return found


def _keep_params(order: list[Block], before: dict[Block, list[Block]], wanted: set[Node]) -> None:
    for block in order[1:]:
        keep = [index for index, param in enumerate(block.params) if param in wanted]
        if len(keep) != len(block.params):
            block.params = [block.params[index] for index in keep]
            for source in before[block]:
                source.exit.args = [source.exit.args[index] for index in keep]


def _merge_chains(order: list[Block]) -> list[Block]:
    """Returns the blocks that are left."""
    before = predecessors(order)
    absorbed = set()
    for block in order:
        while block not in absorbed and block.exit.op is JUMP:
            [following] = block.successors
            if len(before[following]) != 1 or following.params:
                break
            absorbed.add(following)
            block.nodes += following.nodes
            block.exit, block.successors = following.exit, following.successors
    return [block for block in order if block not in absorbed]


def _remove_dead(order: list[Block]) -> None:
    sources = parameter_sources(order)
    work = [node for block in order for node in block.nodes if node.op.must_run]
    work += [block.exit for block in order if block.exit.op is not JUMP]
    live = set(work)
    while work:
        node = work.pop()
        for arg in node.args or sources.get(node, ()):
            if arg not in live:
                live.add(arg)
                work.append(arg)
    for block in order:
        block.nodes = [node for node in block.nodes if node in live]
    if not live.issuperset(sources):
        _keep_params(order, predecessors(order), live)

"""Joins operations on tiles where that changes rounding, so that every variant rounds alike.

    c + a @ b                 ->   one product that adds into c
    t = x * y; u = t + z      ->   one map, in which the product and the sum become an `fma`

Either needs the inner result to have no other use, and to be in the same block.
"""

from __future__ import annotations

from collections import Counter

from ptxjit.ir import ops, tiles
from ptxjit.ir.builder import Builder
from ptxjit.ir.formulas import Formula
from ptxjit.ir.nodes import CONST, PARAM, RETURN, Block, Function, Node
from ptxjit.passes.scalar.float_checks import count_uses
from ptxjit.passes.scalar.fusion import fuse_multiply_add
from ptxjit.passes.scalar.simplify import simplify, substitute
from ptxjit.types import Signature


def add_into_products(function: Function) -> None:
    uses = count_uses(function)
    for block in function.blocks():
        for node in [each for each in block.nodes if _is_sum(each)]:
            left, right = node.args
            for product, addend in (right, left), (left, right):
                if chain := _chain_from_zero(product, block, uses):
                    # The products move down to the sum, where the addend is sure to be known.
                    block.nodes = [each for each in block.nodes if each not in chain]
                    at = block.nodes.index(node)
                    block.nodes[at : at + 1] = chain
                    chain[0].args = [*chain[0].args[:2], addend]
                    substitute(function, {node: product})
                    uses[product] = uses[node]
                    break


def _is_sum(node: Node) -> bool:
    """Whether it adds two tiles of its own type. Integers are added as int64, and cast back."""
    if node.op is not tiles.MAP or [arg.type for arg in node.args] != [node.type] * 2:
        return False
    body = node.attr.function.entry
    if not node.attr.is_straight:
        return False

    def uncast(value: Node) -> Node:
        is_widening = value.op is ops.CAST and node.type.element.is_integer
        return value.args[0] if is_widening and value.args[0].type.is_integer else value

    total = uncast(body.exit.args[0])
    is_wide_enough = total.type.bits >= node.type.element.bits
    return total.op is ops.ADD and is_wide_enough and set(map(uncast, total.args)) == {*body.params}


def _chain_from_zero(node: Node, block: Block, uses: Counter[Node]) -> list[Node]:
    """Products that each add into the one before, of which the first starts from zero."""
    chain: list[Node] = []
    while node.op is tiles.DOT and uses[node] == 1 and node in block.nodes:
        chain.insert(0, node)
        node = node.args[2]
    is_zero = node.op is tiles.SPLAT and node.args[0].op is CONST and node.args[0].attr == 0
    return chain if is_zero else []


def merge_maps(function: Function) -> None:
    uses = count_uses(function)
    copies = {}
    for block in function.blocks():
        maps = dict.fromkeys(node for node in block.nodes if node.op is tiles.MAP)
        inner = {arg for node in maps for arg in node.args if arg in maps and uses[arg] == 1}
        for node in maps:
            if node not in inner:
                node.attr, node.args = _merged(node, inner)
                if node.attr.function.entry.exit.args == node.attr.function.entry.params:
                    copies[node] = node.args[0]
        block.nodes = [node for node in block.nodes if node not in inner]
    substitute(function, copies)


def _merged(root: Node, inner: set[Node]) -> tuple[Formula, list[Node]]:
    entry = Block()
    build = Builder(entry)
    params: dict[Node, Node] = {}

    def element(node: Node) -> Node:
        if node.op is CONST:
            return node
        if node is root or node in inner:
            result: Node = node.attr.apply(build, [element(arg) for arg in node.args])
            return result
        return params.setdefault(
            node, Node(PARAM, node.type.element if tiles.is_tile(node) else node.type)
        )

    result = element(root)
    build.block.exit = Node(RETURN, None, [result])
    entry.params = list(params.values())
    signature = Signature(root.type.element, tuple(param.type for param in entry.params))
    function = Function("element", signature, entry, is_kernel=False)
    simplify(function, share=False)
    fuse_multiply_add(function)
    simplify(function)
    return Formula.of(function), list(params)

"""Rewrites each address as a base and a constant, and says what is known of each access.

Neighbouring accesses then share one base, so they cost no arithmetic, and LLVM merges those that
are adjacent and aligned into loads and stores of 64 and 128 bits.
"""

from __future__ import annotations

from collections.abc import Hashable

from ptxjit.analysis.aliasing import find_aliasing
from ptxjit.analysis.alignment import Multiples
from ptxjit.analysis.linear import Forms, Linear
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import CONST, Function, Node, const
from ptxjit.passes.scalar.simplify import replace_nodes
from ptxjit.types import int64

# With arrays of at most 2**30 units, this leaves the base within 32 bits.
_MAX_CONSTANT = 2**28

_Terms = tuple[tuple[Node, int], ...]


def split_addresses(function: Function) -> None:
    nodes = (node for block in function.blocks() for node in (*block.params, *block.nodes))
    rank = {node: index for index, node in enumerate(nodes)}
    forms = Forms()
    bases: dict[Hashable, Node] = {}  # Neighbours would each write the same sums.

    def split(build: Builder, address: Node) -> Node | None:
        if address.op is not ops.ADDRESS:
            return None
        indices, constant = _without_constants(address, forms, rank)
        pointer, strides = address.args[0], address.args[2::2]
        key = build.block, pointer, address.attr, *indices, *strides
        if key not in bases:
            terms: list[Node] = []
            for index, stride in zip(indices, strides, strict=True):
                value = index if isinstance(index, Node) else Linear(dict(index)).emit(build)
                terms += value, stride
            bases[key] = build.op(ops.OFFSET, address.type, pointer, *terms, attr=address.attr)
        steps = const(int64, constant), const(int64, 1)
        return build.op(ops.OFFSET, address.type, bases[key], *steps, attr=address.attr)

    replace_nodes(function, split)


def _without_constants(
    address: Node, forms: Forms, rank: dict[Node, int]
) -> tuple[list[Node | _Terms], int]:
    """Each index as it is, or as the terms that are not constant; and the offset taken out."""
    indices: list[Node | _Terms] = []
    constant, allowance = 0, _MAX_CONSTANT
    for index, stride in zip(address.args[1::2], address.args[2::2], strict=True):
        form = forms(index)
        if stride.op is CONST and abs(form.constant * stride.attr) <= allowance:
            constant += form.constant * stride.attr
            allowance -= abs(form.constant * stride.attr)
            # One order makes equal sums equal nodes, and puts what a loop changes last.
            indices.append(tuple(sorted(form.terms.items(), key=lambda term: rank[term[0]])))
        else:
            indices.append(index)
    return indices, constant


def describe_accesses(function: Function) -> None:
    multiples, aliasing = Multiples(function), find_aliasing(function)
    for node in function.nodes():
        if node.op in (ops.LOAD, ops.STORE):
            access = ops.access(node)
            node.attr = access._replace(
                alignment=max(access.alignment, multiples[node.args[0]]),
                unchanging=node.op is ops.LOAD and aliasing.is_unchanging(node.args[0]),
            )

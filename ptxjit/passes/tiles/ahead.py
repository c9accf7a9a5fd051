"""Which loads feed products, and whether they may be made before their turn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ptxjit.analysis.aliasing import Aliasing
from ptxjit.ir import ops, tiles
from ptxjit.ir.nodes import CONST, Node, Scope, const
from ptxjit.types import Pointer, Space


def operand_source(tile: Node) -> tuple[Node, bool]:
    """The tile under any transposes, and whether their number is odd."""
    is_transposed = False
    while tile.op is tiles.TRANSPOSE:
        tile, is_transposed = tile.args[0], not is_transposed
    return tile, is_transposed


def loads_under(tile: Node) -> Iterator[Node]:
    """The loads from which `tile` is computed element by element, or which it is."""
    seen, work = {tile}, [tile]
    while work:
        node = work.pop()
        if node.op is tiles.LOAD:
            yield node
        elif node.op in (tiles.MAP, tiles.TRANSPOSE):
            fresh = [arg for arg in node.args if tiles.is_tile(arg) and arg not in seen]
            seen.update(fresh)
            work += fresh


def can_be_copied(load: Node) -> bool:
    """Whether a tile's load is from global memory and fills with zeros, as copies do."""
    pointer, fill = load.args[0], load.args[-1]
    return pointer.type.space is Space.GLOBAL and fill.op is CONST and fill is const(fill.type, 0)


def is_plain_arithmetic(node: Node) -> bool:
    """Whether `node` can be computed again, at any time, from its operands and with no tile."""
    is_of_tiles = node.op in tiles.OPS or tiles.is_tile(node)
    return node.op.pure and not node.op.opaque and not is_of_tiles


def may_load_early(load: Node, others: Iterable[Node], aliasing: Aliasing) -> bool:
    """Whether a load from global memory finds the same before `others` as after them.

    It must still follow any barrier among them that orders an earlier write.
    """
    pointer = load.args[0]
    if aliasing.is_unchanging(pointer):
        return True
    return not any(_may_change(node, pointer, aliasing) for node in others)


def _may_change(node: Node, pointer: Node, aliasing: Aliasing) -> bool:
    if ops.scope_of(node) > Scope.BLOCK and (node.op.orders or node.op.reads):
        return True  # It may be how this block learns that another has written.
    targets = [arg for arg in node.args if isinstance(arg.type, Pointer)] if node.op.writes else []
    return any(
        each.type.space in (Space.GLOBAL, Space.GENERIC) and aliasing.may_overlap(each, pointer)
        for each in targets
    )

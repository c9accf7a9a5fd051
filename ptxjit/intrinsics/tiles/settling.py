"""What is checked and decided about tiles once the whole function has been typed."""

from __future__ import annotations

from functools import partial

from ptxjit.errors import TypingError
from ptxjit.intrinsics.tiles.aliases import check_updates
from ptxjit.intrinsics.tiles.divergence import check_uniform_use
from ptxjit.intrinsics.tiles.fusion import add_into_products, merge_maps
from ptxjit.ir import ops, tiles
from ptxjit.ir.builder import Builder
from ptxjit.ir.formulas import Formula
from ptxjit.ir.nodes import CONST, RETURN, Block, Function, Node, const
from ptxjit.passes.running import run_passes
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.types import Signature, boolean


def settle_tiles(function: Function) -> None:
    """Equal nodes must not have been shared yet, since NumPy would make two arrays of them."""
    if not tiles.has_tiles(function):
        return
    tidy = partial(simplify, share=False)
    run_passes(function, check_updates, tidy, _use_tile_operations)
    if function.is_kernel:
        check_uniform_use(function)
    run_passes(function, _define_unassigned, add_into_products, merge_maps, tidy)


def _use_tile_operations(function: Function) -> None:
    """Code that works leaf by leaf may have given a tile to an operation on numbers."""
    for node in function.nodes():
        if node.op is ops.SELECT and tiles.is_tile(node):
            node.op, node.attr = tiles.MAP, _selection(node.type)
        elif node.op not in tiles.OPS and any(map(tiles.is_tile, (node, *node.args))):
            raise TypingError(
                "a tile cannot be kept in memory or handed to one thread, as this would need",
                at=node.span,
                hint="write it to an array with `tile.store`",
            )


def _selection(type: tiles.Tile) -> Formula:
    build, signature = Builder(Block()), (boolean, type.element, type.element)
    params = [build.add_param(build.block, each) for each in signature]
    build.block.exit = Node(RETURN, None, [build.select(*params)])
    return Formula.of(Function("element", Signature(type.element, signature), build.block, False))


def _define_unassigned(function: Function) -> None:
    """Where a variable has no tile, as when it is None, the frontend passes a constant."""
    for block in function.blocks():
        nodes, block.nodes = block.nodes, []
        for node in (*nodes, block.exit):
            node.args = [_defined(arg, block, node) for arg in node.args]
            if node is not block.exit:
                block.nodes.append(node)


def _defined(operand: Node, block: Block, user: Node) -> Node:
    if operand.op is not CONST or not tiles.is_tile(operand):
        return operand
    zero = const(operand.type.element, 0)
    block.nodes.append(Node(tiles.SPLAT, operand.type, [zero], span=user.span))
    return block.nodes[-1]

"""Gives a block more threads, if the sums of its products would not fit in their registers.

    kernel[grid, 128]   ->   kernel[grid, 256]

That is legal if no thread does anything of its own, since nothing says which holds an element of a
tile. `blockDim` is a constant by now, and keeps the user's value.
"""

from __future__ import annotations

import math
from dataclasses import replace

from ptxjit.analysis.uniformity import SAME_IN_A_BLOCK
from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import Function, Node

MOST_SUMS = 192  # For one thread, which needs other registers too.
_MOST_THREADS = 256  # More would each have fewer registers.


def widen_block(function: Function) -> None:
    facts = function.facts
    assert facts.block is not None
    threads, words = math.prod(facts.block), _most_words(function)
    if facts.max_grid is None or threads >= _MOST_THREADS or words <= MOST_SUMS * threads:
        return
    if own := next(filter(_is_of_one_thread, function.nodes()), None):
        text = "The sums need more threads, but each has work of its own; launch 256."
        function.remark("widen block", False, text, own.span)
        return
    block = _MOST_THREADS, 1, 1
    function.geometry = replace(function.geometry, block=block, tile_threads=_MOST_THREADS)
    text = f"A block has {_MOST_THREADS} threads, since {threads} would have too few registers."
    function.remark("widen block", True, text)


def _most_words(function: Function) -> int:
    """Of the block's registers, that a loop carries and that one of its products starts anew."""
    blocks, most = function.blocks(), 0
    whole = loop_nest(blocks)
    for loop in whole, *whole.nested():
        dots = [node for block in loop.body for node in block.nodes if node.op is tiles.DOT]
        if dots:
            fresh = max(_words(dot) if dot.args[2].op is tiles.SPLAT else 0 for dot in dots)
            most = max(most, fresh + sum(map(_words, filter(tiles.is_tile, loop.header.params))))
    return most


def _words(tile: Node) -> int:
    return int(tile.type.size * tile.type.element.itemsize // 4)


def _is_of_one_thread(node: Node) -> bool:
    if node.op is ops.REGISTER:
        return not node.attr.startswith(SAME_IN_A_BLOCK)
    is_common = node.op in tiles.OPS or node.op is ops.BARRIER
    return not is_common and (node.op.must_run or node.op.opaque)

"""Refuses a use of a tile that the threads of a block may not all make alike."""

from __future__ import annotations

from ptxjit.analysis.uniformity import find_variance, varies_in_block
from ptxjit.errors import TypingError
from ptxjit.ir import tiles
from ptxjit.ir.nodes import BRANCH, JUMP, UNREACHABLE, Block, Function, Node
from ptxjit.source import Span


def check_uniform_use(kernel: Function) -> None:
    kernel = _without_failures(kernel)
    variance = find_variance(kernel, {}, varies_in_block)
    for block in kernel.blocks():
        uses = [node for node in block.nodes if node.op in tiles.OPS]
        for branch, region in variance.regions.items() if uses else ():
            if block in region.blocks:
                raise TypingError(
                    "every thread of the block must reach each use of a tile, but threads may go "
                    f"different ways{_place(branch.exit.span, uses[0].span)}",
                    at=uses[0].span,
                    hint="branch on `blockIdx` and the arguments alone; "
                    "`tile.load` and `tile.store` need no test for the edges"
                    if any(node.op in tiles.ACCESSES for node in uses)
                    else "compute it before the branch, as in `total = t.sum()`",
                )
        for node in uses:
            if varying := [arg for arg in node.args if variance[arg]]:
                raise _differs(node, varying[0])


def _without_failures(kernel: Function) -> Function:
    """A copy with no branch towards a `raise`. A thread that takes one ends the whole launch."""
    kernel = kernel.copy()
    doomed: set[Block] = set()
    for block in reversed(kernel.blocks()):
        going_on = [each for each in block.successors if each not in doomed]
        is_doomed = not going_on if block.successors else block.exit.op is UNREACHABLE
        if is_doomed and not any(node.op in tiles.OPS for node in block.nodes):
            doomed.add(block)
        elif block.exit.op is BRANCH and len(going_on) == 1:
            block.exit, block.successors = Node(JUMP, None), going_on
    return kernel


def _place(cause: Span | None, use: Span | None) -> str:
    if cause is None or use is None:
        return ""
    file = "" if cause.file == use.file else f" of {cause.file}"
    return f" at line {cause.line}{file}"


def _differs(use: Node, operand: Node) -> TypingError:
    if tiles.is_tile(operand):
        what = "threads may have come here with different tiles"
    elif use.op in tiles.ACCESSES and operand is not use.args[-1]:
        is_origin = operand in tiles.window_of(use).origin
        what = f"this {'origin' if is_origin else 'array'} may differ between its threads"
    else:
        what = "a number here may differ between its threads"
    return TypingError(
        f"a tile belongs to the whole block, but {what}",
        at=use.span,
        hint="compute it from `blockIdx` and the arguments, or pass it through a `shared.array`",
    )

"""Makes each block that is launched run many of the user's, one after another.

    body(blockIdx, threadIdx)               for b in range(blockIdx.x, users_blocks, gridDim.x):
                                                body(b, threadIdx)

The body is copied as it is, so it may have any loops. Blocks may run in any order, which makes
this legal once threads that wait for one another are sure to be in the same one of the user's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ptxjit.analysis.uniformity import Uniformity
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.geometry import Geometry
from ptxjit.ir.nodes import RETURN, Block, Copies, Function, Node, clone_blocks
from ptxjit.ir.writer import Writer, index
from ptxjit.passes.scalar.simplify import substitute
from ptxjit.passes.threads.program import Declined
from ptxjit.passes.threads.thread import Entry
from ptxjit.types import int32, int64


def needs_its_block(kernel: Function) -> bool:
    return any(
        node.op.waits or node.op is ops.SHARED or uses_dynamic_memory(node)
        for node in kernel.nodes()
    )


def uses_dynamic_memory(node: Node) -> bool:
    if node.op is ops.REGISTER:
        return bool(node.attr == "dynamic_smem_size")
    return node.op is ops.SHARED and node.attr.nbytes is None


def check_blocks_can_loop(kernel: Function) -> None:
    """A thread that skipped a barrier by returning would now meet the others at a later one."""
    if not needs_its_block(kernel):
        return
    assert kernel.facts.block is not None
    if math.prod(kernel.facts.block) % ops.WARP_SIZE:
        raise Declined("threads cooperate in blocks that are not whole warps")
    uniformity = Uniformity(kernel)
    for block in kernel.blocks():
        for node in block.nodes:
            if uses_dynamic_memory(node):
                raise Declined("the launch decides how much shared memory is left", node.span)
            if node.op.waits and uniformity.of_block(block) < node.op.scope:
                raise Declined("some threads may not come here with the others", node.span)


def loop_over_blocks(kernel: Function, body: Function, geometry: Geometry) -> None:
    """`body` does what `kernel` does. If it `needs_its_block`, `geometry` must keep that size."""
    shape = body.facts.block
    assert shape is not None
    entry = Entry(kernel, geometry)
    build, threads, users = entry.build, geometry.block[0], math.prod(shape)
    grid = [build.cast(extent, int64) for extent in entry.grid]
    blocks, rank = build.mul(build.mul(grid[0], grid[1]), grid[2]), entry.position("tid.x")
    registers = {f"nctaid.{axis}": extent for axis, extent in zip("xyz", grid, strict=True)}
    clones = clone_blocks(body.blocks(), Copies())
    replacements = {}

    def run_thread(block: Node, thread: Node) -> None:
        registers.update(_coordinates(build, "ctaid", block, grid))
        registers.update(_coordinates(build, "tid", thread, [index(size) for size in shape]))
        after = Block()
        for clone in clones.values():
            for node in clone.nodes:
                if node.op is ops.REGISTER and node.attr in registers:
                    replacements[node] = build.cast(registers[node.attr], int32)
            if clone.exit.op is RETURN:
                Builder(clone).jump(after)
        build.jump(clones[body.entry], entry.params)
        build.block = after

    def run_block(number: Node, _: Sequence[Node]) -> None:
        if threads == users:
            run_thread(number, rank)
        else:
            block, thread = build.divmod(build.add(build.mul(number, threads), rank), users)
            build.when(build.compare(block, "<", blocks), lambda: run_thread(block, thread))
        # Warps that drift apart no longer share the sectors of a tile's columns.
        if shape[0] < users or any(node.op is ops.SHARED for node in body.nodes()):
            build.barrier()

    count = blocks
    if threads != users:
        count = build.divmod(build.add(build.mul(blocks, users), threads - 1), threads)[0]
    build.repeat(entry.position("ctaid.x"), count, run_block, step=geometry.grid[0], rolled=True)
    entry.finish()
    substitute(kernel, replacements)


def _coordinates(build: Writer, name: str, number: Node, extents: list[Node]) -> dict[str, Node]:
    values = build.unflatten(number, extents)
    return {f"{name}.{axis}": value for axis, value in zip("xyz", values, strict=True)}

"""Takes four steps of a float64 product at once, on the tensor cores of sm_90.

Their instruction gives the bits of four fused multiply-adds made in order, subnormals and NaN
included. A warp's lanes form eight groups of four. Lane `q` of group `g` brings step `q` of row `g`
and of column `g`, and holds the results in row `g` and columns `2q` and `2q + 1`.
"""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.ir import ops
from ptxjit.ir.matrices import WarpProduct, multiply
from ptxjit.ir.nodes import Node
from ptxjit.passes.threads.tiling.contraction import SIDE_USES, Contraction, Sum
from ptxjit.passes.threads.tiling.sides import COLUMNS, ROWS
from ptxjit.passes.threads.tiling.staging import Stage
from ptxjit.passes.threads.tiling.tile import Tile
from ptxjit.types import float64

DEPTH = 4
_NATIVE, _CPU = 90, 0  # Other GPUs lack the instruction, or gain nothing by it.


def can_multiply(contraction: Contraction) -> bool:
    def is_product(total: Sum) -> bool:
        if len(total.nest.carried) != 1:
            return False
        variable, step = total.nest.carried[0].param, total.nest.carried[0].following
        if step.op is not ops.FMA or step.type is not float64 or step.args[2] is not variable:
            return False
        sides = {total.operands[arg].side for arg in step.args[:2] if arg in total.operands}
        return len(sides) == 2 and all(each in contraction.uses(variable) for each in SIDE_USES)

    has_instruction = contraction.kernel.architecture in (_NATIVE, _CPU)
    return has_instruction and all(map(is_product, contraction.sums))


class MatrixSteps:
    """Like `summing.Steps`. The operands are one for each row, then one for each two columns."""

    length = DEPTH

    def __init__(self, tile: Tile, stages: Sequence[Stage]) -> None:
        self.tile, self.build = tile, tile.build
        self.stages = {each.layout.side: each for each in stages}
        lane = self.build.divmod(tile.thread, ops.WARP_SIZE)[1]
        self.group, self.member = self.build.divmod(lane, DEPTH)

    def read(self, position: Node) -> list[Node]:
        build, owned = self.build, self.tile.owned[COLUMNS]
        step = build.add(position, self.member)
        [left] = self.stages[ROWS].read(step).values()
        warp = build.binary(ops.SUB, owned.position, self.member)
        column = build.add(build.mul(warp, owned.run), self.group)
        [right] = self.stages[COLUMNS].read_at(step, column, owned.offsets()[::2]).values()
        return left + right

    def take(self, round: Node, step: Node, operands: list[Node], values: list[Node]) -> list[Node]:
        rows, columns = self.tile.shape.elements
        left, right = operands[:rows], operands[rows:]
        product = WarpProduct(float64, float64, rows, 1, columns // 2)
        return multiply(self.build, product, left, right, values)

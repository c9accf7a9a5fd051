"""Multiplies tiles with each thread's own arithmetic, which is exact for every type.

for k in range(0, depth, step):  # Not unrolled.
    a, b = wide loads of the thread's rows and columns, from shared memory
    for each of the step's k, and each of the thread's sums: total = fma(a, b, total)
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.passes.tiles.layouts import Layout, Point, Shape, along, log2
from ptxjit.passes.tiles.panels import PIECE_BYTES
from ptxjit.passes.tiles.products.operands import DEPTH, LINE, Staged
from ptxjit.passes.tiles.team import Team
from ptxjit.types import Number, int32

_LONGEST_RUN = 4
_LONGEST_STEP = 16  # Within a step, the assembler moves loads ahead of the arithmetic.
_MOST_UNROLLED = 1024  # Multiplications in one iteration.


def multiply(team: Team, product: Node, operands: Sequence[Staged]) -> Node:
    type, depth = product.type, product.args[0].type.shape[1]
    run = min(PIECE_BYTES // operands[0].element.itemsize, _LONGEST_RUN)
    layout = _layout(type.shape, team.workers, [run if x.axis == LINE else 1 for x in operands])
    cells = layout.registers
    # The host gains nothing by wide loads, and would take longer to compile.
    step = max(math.gcd(depth, _LONGEST_STEP), run) if team.architecture else 1
    while step > 1 and step * len(cells) > _MOST_UNROLLED:
        step //= 2
    iterations = -(-depth // step)

    def iteration(counter: Node, sums: list[Node]) -> list[Node]:
        # The counter's bits follow those of the rank, and move an address in the same way.
        above = team.binary(ops.SHL, team.cast(counter, int32), len(layout.threads))
        rank = team.binary(ops.OR, team.rank(), above)
        steps = [(0, step << power) for power in range(log2(iterations))]
        factors = []
        for axis, operand in enumerate(operands):
            bits = [*((bit[axis], 0) for bit in layout.threads), *steps]
            points = itertools.product(sorted({cell[axis] for cell in cells}), range(step))
            length = min(run, step if operand.axis == DEPTH else layout.run_along(axis))
            factors.append(_read(team, operand, bits, rank, list(points), length, type.element))
        left, right = factors
        for k in range(step):
            sums = [
                _multiply_add(team, left[row, k], right[column, k], total)
                for (row, column), total in zip(cells, sums, strict=True)
            ]
        return sums

    initial = list(team.unpack(product.args[2], layout).values())
    sums = team.repeat(0, iterations, iteration, initial, rolled=True)
    return team.pack(dict(zip(cells, sums, strict=True)), layout)


def _layout(shape: Shape, workers: int, runs: Sequence[int]) -> Layout:
    """Gives each thread a part that is nearly square, since that needs the fewest loads."""
    spare = [log2(extent) for extent in shape]
    axes: list[int] = []
    while len(axes) < log2(workers) and any(spare):
        axes.append(int(spare[1] >= spare[0]))
        spare[axes[-1]] -= 1
    powers = [itertools.count(min(log2(run), left)) for run, left in zip(runs, spare, strict=True)]
    bits = [along(2, axis, 1 << next(powers[axis])) for axis in axes]
    return Layout(shape, (*bits, *[(0, 0)] * (log2(workers) - len(bits))))


def _read(
    team: Team,
    operand: Staged,
    bits: Sequence[Point],
    rank: Node,
    points: Sequence[Point],
    length: int,
    type: Number,
) -> dict[Point, Node]:
    """The elements at `points` as `type`, loaded in runs of `length`."""
    found: dict[Point, Node] = {}
    for line, k in points:
        if (line, k) not in found:
            address = operand.address(team, bits, (line, k), rank)
            for at, value in enumerate(team.load_run(operand.element, address, length)):
                point = (line + at, k) if operand.axis == LINE else (line, k + at)
                found[point] = team.cast(value, type)
    return found


def _multiply_add(team: Team, a: Node, b: Node, total: Node) -> Node:
    if total.type.is_float:
        return team.op(ops.FMA, total.type, a, b, total)
    return team.binary(ops.ADD, team.binary(ops.MUL, a, b), total)

"""Runs a nest for a tile. While one round of steps is summed, the next is being loaded."""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.ir.writer import index
from ptxjit.passes.threads.program import constant
from ptxjit.passes.threads.tiling.contraction import Sum
from ptxjit.passes.threads.tiling.indices import Points
from ptxjit.passes.threads.tiling.matrices import MatrixSteps
from ptxjit.passes.threads.tiling.staging import Fetched, Stage
from ptxjit.passes.threads.tiling.tile import Round, Tile


class Steps:
    """Takes the source's steps one at a time. Values are in the order of `variables`."""

    length = 1

    def __init__(
        self, tile: Tile, total: Sum, points: Points, depth: int, stages: Sequence[Stage]
    ) -> None:
        self.tile, self.points, self.depth, self.stages = tile, points, depth, stages
        carried = total.nest.carried
        self.variables = [(each, cell) for each in carried for cell in tile.cells_of(each.param)]
        self.constants = {node: tile.evaluate(node) for node in total.constants}

    def read(self, position: Node) -> list[Node]:
        """The operands of the step at `position` in shared memory."""
        reads = [each for stage in self.stages for each in stage.read(position).values()]
        return [value for each in reads for value in each]

    def take(self, round: Node, step: Node, operands: list[Node], values: list[Node]) -> list[Node]:
        tile, remaining, staged = self.tile, iter(operands), []
        for stage in self.stages:
            side = stage.layout.side
            for node in stage.arrays:
                staged.append(
                    (node, side, [next(remaining) for _ in range(tile.owned[side].count)])
                )
        held = dict(self.constants)
        for (each, cell), value in zip(self.variables, values, strict=True):
            held.setdefault(each.param, {})[cell] = value
        [counters] = self.points.run(round, self.depth, step, 1)
        replicas = {}
        for cell in tile.cells:
            known = {node: own[tile.stand_in(node, cell)] for node, own in held.items()}
            known |= {node: own[cell[side]] for node, side, own in staged}
            replicas[cell] = tile.batch.at(known | counters)
        return [replicas[cell][each.following] for each, cell in self.variables]


class Summer:
    """Shared memory is a ring of two rounds."""

    def __init__(self, tile: Tile, total: Sum, points: Points, round: Round, name: str) -> None:
        self.tile, self.build, self.total = tile, tile.build, total
        self.depth, self.unrolled = round
        self.stages = [
            Stage(tile, total, points, self.depth, layout, f"{name} {at}")
            for at, layout in enumerate(dict.fromkeys(total.operands.values()))
        ]
        self.single = Steps(tile, total, points, self.depth, self.stages)
        self.steps = MatrixSteps(tile, self.stages) if tile.shape.uses_matrices else self.single
        self.rounds, self.left_over = self.build.divmod(points.count, self.depth)

    def write(self) -> None:
        """Leaves the results with the tile."""
        build, tile, variables = self.build, self.tile, self.single.variables
        self._stage(index(0), index(0), is_whole=bool(constant(self.rounds)))
        initial = {each: tile.evaluate(each.initial) for each in self.total.nest.carried}
        values = [initial[each][tile.stand_in(each.initial, cell)] for each, cell in variables]
        values += self.steps.read(index(0))
        values = build.repeat(0, self.rounds, self._round, values, rolled=True)[: len(variables)]
        if constant(self.left_over) != 0:
            is_needed = build.compare(self.left_over, ">", 0)
            values = build.when(is_needed, lambda: self._last_steps(values), values)
        for (each, cell), value in zip(variables, values, strict=True):
            tile.results.setdefault(each.result, {})[cell] = value

    def _stage(self, round: Node, position: Node, is_whole: bool) -> None:
        self._store([stage.fetch(round, is_whole) for stage in self.stages], position)

    def _store(self, fetched: Sequence[Fetched], position: Node) -> None:
        for stage, each in zip(self.stages, fetched, strict=True):
            stage.store(each, position)
        self.build.barrier()

    def _start(self, round: Node) -> Node:
        return self.build.mul(self.build.binary(ops.AND, round, 1), self.depth)

    def _round(self, round: Node, carried: list[Node]) -> list[Node]:
        """Operands are read a step ahead, so the barrier comes before the round's last step."""
        build, steps, split = self.build, self.steps, len(self.single.variables)
        following, last = build.add(round, 1), build.binary(ops.MAX, build.add(self.rounds, -1), 0)
        start, other = self._start(round), self._start(following)
        wanted = build.binary(ops.MIN, following, last)
        fetched = [stage.fetch(wanted, is_whole=True) for stage in self.stages]

        def one_step(step: Node, current: list[Node], next_position: Node) -> list[Node]:
            ahead = steps.read(next_position)
            return steps.take(round, step, current[split:], current[:split]) + ahead

        def some_steps(first: Node, current: list[Node]) -> list[Node]:
            def early_step(at: Node, current: list[Node]) -> list[Node]:
                step = build.add(first, at)
                return one_step(step, current, build.add(start, step, steps.length))

            final = self.unrolled - steps.length
            current = build.repeat_unrolled(final, steps.length, early_step, current)
            is_last = build.compare(first, "==", self.depth - self.unrolled)
            build.when(is_last, lambda: self._store(fetched, other))
            position = build.select(is_last, other, build.add(start, first, self.unrolled))
            return one_step(build.add(first, final), current, position)

        return build.repeat(0, self.depth, some_steps, carried, self.unrolled, rolled=True)

    def _last_steps(self, values: list[Node]) -> list[Node]:
        # The last round ended by reading ahead from the other half of the ring.
        build, single = self.build, self.single
        start = self._start(build.add(self.rounds, 1))
        self._stage(self.rounds, start, is_whole=False)

        def one_step(step: Node, current: list[Node]) -> list[Node]:
            return single.take(self.rounds, step, single.read(build.add(start, step)), current)

        return build.repeat(0, self.left_over, one_step, values, rolled=True)

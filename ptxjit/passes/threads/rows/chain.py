"""Writes the serial part of a loop, which takes its inputs from a tile in shared memory.

One thread for each row runs it, a float addition taking four cycles. Where that is too slow, a warp
runs a sum by speculation. Each lane takes a 32nd of the tile, in order, from a guess at the total
before it. If every lane began with just the bits that the lane before it ended with, the whole is
the serial sum. If not, the differences correct the guesses, and the lanes go again. Each round
settles at least one more lane, and a sum of terms of one sign needs two or three. This is the
parareal method (Lions, Maday and Turinici), run until it is exact.
"""

from __future__ import annotations

from functools import partial

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.analysis.cost import code_size
from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import Node, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.writer import index
from ptxjit.passes.threads.program import constant
from ptxjit.passes.threads.replicas import Replica
from ptxjit.passes.threads.rows.stages import Stages
from ptxjit.passes.threads.rows.team import Team
from ptxjit.types import uint8

_UNROLLING = 32
_MAX_UNROLLED_NODES = 128


class Buffers:
    """Where a loop's inputs and outputs lie. Tiles alternate between two halves of `memory`."""

    def __init__(self, stages: Stages, team: Team, memory: Node) -> None:
        self.stages, self.build, self.plan, self.memory = stages, team.build, team.plan, memory
        self._offsets, self._tile_bytes = self.plan.buffers(stages)

    def run(self, node: Node, tile: Node, row: Node, place: Node) -> Node:
        """The address of `node`'s value at `place`. Those up to the next segment follow it."""
        build, plan = self.build, self.plan
        terms = [build.mul(build.divmod(tile, 2)[1], self._tile_bytes), index(self._offsets[node])]
        if node not in self.stages.common_inputs:
            terms.append(build.mul(row, plan.pitch(node)))
        if plan.speculates:
            terms.append(build.mul(build.divmod(place, plan.segment)[0], plan.padding(node)))
        at = build.add(*terms, build.mul(place, node.type.itemsize))
        return build.element(self.memory, uint8, at)


class Chain:
    def __init__(self, buffers: Buffers, team: Team, row: Replica, launch: Replica, start: int):
        """Posts what the chain needs of the `row`. A barrier must follow before it runs."""
        self.buffers, self.stages, self.team, self.launch = buffers, buffers.stages, team, launch
        self.build, self.plan, self.start = team.build, team.plan, start
        values = [row[node] for node in self.stages.constants]
        self._posted = team.post(values, team.is_leader, team.row)

    def initial(self) -> list[Node]:
        replica = self._replica()
        return [replica[each.initial] for each in self.stages.chain]

    def advance(self, tile: Node, values: list[Node]) -> list[Node]:
        """Takes the chain's variables through `tile`."""
        build, plan, count = self.build, self.plan, self.launch[self.stages.loop.count]
        end = index(plan.width)
        if constant(count) is None or (self.start + count.attr) % plan.width:
            left = build.add(count, build.mul(tile, -plan.width), self.start)
            end = build.binary(ops.MIN, left, end)
        if plan.speculates:
            return self._speculate(tile, end, values)
        return self._serial(tile, index(0), end, values, gives_outputs=True)

    def _speculate(self, tile: Node, end: Node, before: list[Node]) -> list[Node]:
        build, lane, segment = self.build, self.team.lane, self.plan.segment
        first = build.mul(lane, segment)
        length = index(segment)
        if constant(end) != self.plan.width:
            length = build.binary(ops.MAX, build.binary(ops.SUB, end, first), 0)
            length = build.binary(ops.MIN, length, segment)

        def round(values: list[Node]) -> tuple[Node, list[Node]]:
            guesses = values[: len(before)]
            ends = self._serial(tile, first, length, guesses, gives_outputs=False)
            verdicts = [self._corrected(*each) for each in zip(before, guesses, ends, strict=True)]
            is_right = build.all([was_right for was_right, _ in verdicts])
            wrong_lanes = build.ballot(build.invert(is_right))
            return build.compare(wrong_lanes, "==", 0), [*(new for _, new in verdicts), *ends]

        values = build.until(round, [*before, *before])
        if self.stages.outputs:
            self._serial(tile, first, length, values[: len(before)], gives_outputs=True)
        return [build.shuffle(value, "idx", WARP_SIZE - 1) for value in values[len(before) :]]

    def _corrected(self, before: Node, guess: Node, end: Node) -> tuple[Node, Node]:
        """Whether this lane began where the one before it ended, and its next guess."""
        build, lane, zero = self.build, self.team.lane, const(guess.type, 0)
        wanted = build.select(build.compare(lane, "==", 0), before, build.shuffle(end, "up", 1))
        was_right = build.compare(build.as_bits(guess), "==", build.as_bits(wanted))
        error = build.select(was_right, zero, build.binary(ops.SUB, wanted, guess))
        for distance in (1, 2, 4, 8, 16):
            total = build.binary(ops.ADD, error, build.shuffle(error, "up", distance))
            error = build.select(build.compare(lane, ">=", distance), total, error)
        earlier = build.shuffle(error, "up", 1)
        # Up to the first wrong lane the guess must be exact, and adding 0.0 would change a -0.0.
        moved = build.binary(ops.ADD, wanted, earlier)
        return was_right, build.select(build.compare(earlier, "==", zero), wanted, moved)

    def _serial(
        self, tile: Node, first: Node, length: Node, values: list[Node], gives_outputs: bool
    ) -> list[Node]:
        """Runs the iterations at `length` places from `first`, but for those before `start`."""
        build, stages, replica = self.build, self.stages, self._replica()
        inputs = [*stages.inputs, *stages.common_inputs]
        outputs = stages.outputs if gives_outputs else []
        runs = {n: self.buffers.run(n, tile, self.team.chain_row, first) for n in inputs + outputs}

        def several(count: int, place: Node, values: list[Node]) -> list[Node]:
            places = [build.add(place, offset) for offset in range(count)]
            loaded = {n: [build.load(runs[n], n.type, at) for at in places] for n in inputs}
            steps = []
            for offset in range(count):
                known = {node: loaded[node][offset] for node in inputs}
                known |= zip((each.param for each in stages.chain), values, strict=True)
                steps.append(replica.at(known))
                values = [steps[-1][each.following] for each in stages.chain]
            for node in outputs:
                for at, value in zip(places, [step[node] for step in steps], strict=True):
                    build.store(runs[node], at, value)
            return values

        vector = WIDEST_ACCESS // min((node.type.itemsize for node in runs), default=4)
        unrolled = min(_UNROLLING, self.plan.segment) if self.plan.speculates else _UNROLLING
        while unrolled > vector and unrolled * (len(runs) + self._size()) > _MAX_UNROLLED_NODES:
            unrolled //= 2
        # Single iterations up to a vector's boundary, and then the longest strides that fit.
        place = head = index(self.start)
        if self.start % vector:
            head = build.binary(ops.MIN, index(self.start + -self.start % vector), length)
        for stride, stop in (
            (1, head),
            (max(unrolled, vector), length),
            (vector, length),
            (1, length),
        ):
            strides = build.divmod(build.binary(ops.SUB, stop, place), stride)[0]
            stop = build.add(place, build.mul(strides, stride))
            values = build.repeat(
                place, stop, partial(several, stride), values, stride, rolled=True
            )
            place = stop
        return values

    def _size(self) -> int:
        """Of the chain's own work in one iteration."""
        stages = self.stages
        given = {*stages.inputs, *stages.common_inputs, *stages.constants}
        ends = (each.following for each in stages.chain)
        parts = reachable(ends, lambda node: () if node in given else node.args)
        return code_size(node for node in parts if node.args and node not in given)

    def _replica(self) -> Replica:
        constants = self.stages.constants
        values = self.team.fetch(self._posted, constants, self.team.chain_row)
        return self.launch.at(dict(zip(constants, values, strict=True)))

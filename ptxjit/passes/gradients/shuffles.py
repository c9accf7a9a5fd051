"""Sends gradients back to the lanes that their values were shuffled from. All lanes take part."""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.writer import index
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.types import int32, int64


class Warp:
    def __init__(self, out: Emitter) -> None:
        self._out = out
        self.lane = out.binary(ops.AND, out.rank_in_block(), WARP_SIZE - 1)

    def _exists(self, lane: Node) -> Node:
        return self._out.compare(lane, "<", self._out.warp_lanes())

    def total_in_first_lane(self, value: Node, width: int = WARP_SIZE) -> Node:
        """The sum over each group of `width` lanes. The others get partial sums, or worse."""
        out, distance = self._out, width // 2
        while distance:
            other = out.shuffle(value, "down", distance, width)
            other = out.select(self._exists(out.add(self.lane, distance)), other, 0)
            value, distance = out.binary(ops.ADD, value, other), distance // 2
        return value

    def send_back(
        self, gradient: Node, mode: str, width: int, operand: Node, is_uniform: bool
    ) -> Node:
        """The sum of `gradient` over the lanes whose shuffle read this one."""
        out, lane = self._out, self.lane
        operand = out.binary(ops.AND, out.cast(operand, int64), WARP_SIZE - 1)
        source = self._source(lane, mode, width, operand)
        if not is_uniform:
            return self._ask_every_lane(gradient, source)
        is_own = out.compare(source, "==", lane)
        if mode == "idx":
            total = out.shuffle(self.total_in_first_lane(gradient, width), "idx", 0, width)
            return out.select(is_own, total, 0)
        reader = out.binary({"up": ops.ADD, "down": ops.SUB, "bfly": ops.XOR}[mode], lane, operand)
        taken = out.shuffle(gradient, {"up": "down", "down": "up", "bfly": "bfly"}[mode], operand)
        conditions = [
            out.compare(reader, ">=", 0),
            self._exists(reader),
            out.compare(operand, "!=", 0),
            out.compare(self._source(reader, mode, width, operand), "==", lane),
        ]
        taken = out.select(out.all(conditions), taken, 0)
        return out.binary(ops.ADD, taken, out.select(is_own, gradient, 0))

    def _source(self, lane: Node, mode: str, width: int, operand: Node) -> Node:
        """The lane that `lane` reads, as the PTX manual defines `shfl.sync`."""
        out = self._out
        first = out.binary(ops.AND, lane, -width)
        if mode == "idx":
            return out.add(first, out.binary(ops.AND, operand, width - 1))
        source = out.binary({"up": ops.SUB, "down": ops.ADD, "bfly": ops.XOR}[mode], lane, operand)
        if mode == "up":
            return out.select(out.compare(source, ">=", first), source, lane)
        return out.select(out.compare(source, "<", out.add(first, width)), source, lane)

    def _ask_every_lane(self, gradient: Node, source: Node) -> Node:
        out = self._out

        def ask(reader: Node, totals: list[Node]) -> list[Node]:
            wanted = out.cast(out.shuffle(out.cast(source, int32), "idx", reader), int64)
            is_ours = out.all([out.compare(wanted, "==", self.lane), self._exists(reader)])
            share = out.select(is_ours, out.shuffle(gradient, "idx", reader), 0)
            return [out.binary(ops.ADD, totals[0], share)]

        return out.repeat(index(0), WARP_SIZE, ask, [const(gradient.type, 0)], rolled=True)[0]

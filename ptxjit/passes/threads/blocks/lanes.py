"""Moves values between the lanes that stand for one block, as tables made at compile time say."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ptxjit.analysis.tables import Table, Tables
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Function, Node, Op, const
from ptxjit.ir.writer import TRUE, Writer, index
from ptxjit.passes.scalar.simplify import replace_nodes
from ptxjit.passes.threads.program import Declined
from ptxjit.types import Number, uint32

# (value, lane); attr: the width. It is pure, so that repeated and unused ones go, and must become a
# shuffle before any pass could move it.
MOVE = Op("move")


@dataclass
class Places:
    """Where each of some things is held: in which register (-1 for none), and in which lane."""

    registers: Table
    lanes: Table

    def __getitem__(self, things: Table) -> Places:
        """For -1, no place."""
        return Places(np.where(things >= 0, self.registers[things], -1), self.lanes[things])


class Lanes:
    """Groups of `count` lanes. `lane` is a thread's place in its group."""

    def __init__(self, build: Writer, lane: Node, count: int) -> None:
        self.build, self.lane, self.numbers = build, lane, np.arange(count)
        self._bits = np.left_shift(1, self.numbers, dtype=np.int64)
        self.moves: set[Node] = set()

    def among(self, wanted: Table, matters: Table) -> Node:
        """True in the `wanted` lanes, and false in the others of those that `matters` has."""
        if wanted[matters].all():
            return TRUE
        build, mask = self.build, int(self._bits @ wanted)
        bit = build.binary(ops.SHL, 1, build.cast(self.lane, uint32))
        return build.compare(build.binary(ops.AND, bit, mask), "!=", 0)

    def gather(self, registers: Sequence[Node | None], places: Places, type: Number) -> Node:
        """In each lane, the value at its place. Where there is none, any value."""
        found, covered = None, np.zeros(len(self.numbers), bool)
        for register in sorted(set(places.registers.tolist()) - {-1}):
            if (value := registers[register]) is None:
                continue
            wanted = places.registers == register
            covered |= wanted
            value = self._moved(value, places.lanes, wanted)
            found = self.build.select(self.among(wanted, covered), value, found or value)
        return found or const(type, 0)

    def _moved(self, value: Node, sources: Table, wanted: Table) -> Node:
        if value.op is CONST or (sources == self.numbers)[wanted].all():
            return value
        source = self._source(sources, wanted)
        self.moves.add(move := self.build.op(MOVE, value.type, value, source, attr=len(sources)))
        return move

    def _source(self, sources: Table, wanted: Table) -> Node:
        """A shuffle reads it modulo the width."""
        build, count = self.build, len(sources)
        if len(shifts := set(((sources - self.numbers) % count)[wanted].tolist())) == 1:
            return build.add(self.lane, shifts.pop())
        if len(lanes := set(sources[wanted].tolist())) == 1:
            return index(lanes.pop())
        if len(flips := set((sources ^ self.numbers)[wanted].tolist())) == 1:
            return build.binary(ops.XOR, self.lane, flips.pop())
        bits = [1 << at for at in range(count.bit_length() - 1)]
        tests = [self.among(sources & bit > 0, wanted) for bit in bits]
        return build.add(*(build.select(t, index(b), 0) for t, b in zip(tests, bits, strict=True)))


def shuffle_sources(shuffle: Node, tables: Tables) -> Table:
    """The thread that each reads from, as PTX defines `shfl.sync`."""
    (mode, width), operands = shuffle.attr, tables[shuffle.args[2]]
    if operands is None:
        raise Declined("the lane of a shuffle is only known at run time", shuffle.span)
    own, operands = tables.threads, (operands % ops.WARP_SIZE).astype(np.int32)
    first = own - own % width
    sources = {
        "idx": first + operands % width,
        "up": np.where(own - operands >= first, own - operands, own),
        "down": own + operands,
        "bfly": own ^ operands,
    }[mode]
    return np.where(sources < first + width, sources, own)


def shuffle_for_moves(kernel: Function) -> None:
    def shuffle(build: Writer, node: Node) -> Node | None:
        is_move = node.op is MOVE
        return build.shuffle(node.args[0], "idx", node.args[1], node.attr) if is_move else None

    replace_nodes(kernel, shuffle, Writer)

"""Moves a tile from global to shared memory, by `cp.async` or else through registers."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from ptxjit.ir import copies
from ptxjit.ir.nodes import Node, const
from ptxjit.ir.writer import TRUE
from ptxjit.passes.tiles.ahead import can_be_copied
from ptxjit.passes.tiles.layouts import Layout, Point, blocked
from ptxjit.passes.tiles.products.operands import staged_bytes, staged_layout
from ptxjit.passes.tiles.team import Team
from ptxjit.passes.tiles.windows import Placed
from ptxjit.types import int32, integer_type


class Held(NamedTuple):
    """A run that is yet to be stored, if the condition holds."""

    point: Point
    numbers: list[Node]
    condition: Node = TRUE


class Transfer:
    """What is outside the tile becomes zero, and what is only outside the array the load's fill."""

    def __init__(self, team: Team, load: Node, summed_axes: Collection[int]) -> None:
        self._team, self.load = team, load
        axis, self._itemsize = load.attr.axis, load.type.element.itemsize
        self.layout = staged_layout(load.type, axis, summed_axes)
        self.nbytes = staged_bytes(load.type, self.layout)
        self._dealt = blocked(self.layout.shape, team.workers, axis, load.attr.whole_run)
        run = min(load.attr.whole_run, self._dealt.run_along(axis))
        self._points = [point for point in self._dealt.registers if point[axis] % run == 0]
        self._run, self.run_bytes = run, run * self._itemsize
        self._word = integer_type(8 * min(self.run_bytes, 4), signed=False)
        self._run_words = self.run_bytes // self._word.itemsize
        has_copies = team.architecture >= copies.FIRST_ARCHITECTURE
        self.is_asynchronous = has_copies and self.run_bytes in copies.SIZES

    @property
    def registers(self) -> int:
        """How many a thread needs between `start` and `finish`."""
        return 0 if self.is_asynchronous else len(self._points) * self._run_words

    def start(self, access: Node, happens: Node, to: Node) -> list[Held]:
        """`access` is the load with another window. Nothing is read unless it `happens`."""
        team = self._team
        placed = Placed(team, access, self._dealt)
        runs = [
            (point, placed.address(point), team.all([happens, placed.condition(point)]))
            for point in self._points
        ]
        # A copy that reads nothing writes zeros, so it must be skipped if there is another fill.
        fills_itself = can_be_copied(self.load)
        held = [] if fills_itself else [self._fill(access, x, wanted) for x, _, wanted in runs]
        if not self.is_asynchronous:
            return [Held(point, self._read(*source)) for point, *source in runs] + held

        def copy_all() -> None:
            for point, source, is_wanted in runs:
                copy = partial(self._copy, self._address(to, point), source, is_wanted)
                team.when(TRUE if fills_itself else is_wanted, copy)

        team.when(team.is_first_holder(self._dealt.copy_bits), copy_all)
        return held

    def finish(self, held: list[Held], to: Node) -> None:
        team = self._team
        is_first = team.is_first_holder(self._dealt.copy_bits)
        for point, numbers, condition in held:
            team.store_run(self._address(to, point), numbers, team.all([is_first, condition]))

    def _fill(self, access: Node, point: Point, is_wanted: Node) -> Held:
        team, fill = self._team, access.args[-1]
        is_in_tile = team.is_in_shape(Layout(access.type.shape, self._dealt.threads), point)
        value = team.select(is_in_tile, fill, const(fill.type, 0))
        return Held(point, [value] * self._run, team.invert(is_wanted))

    def _address(self, start: Node, point: Point) -> Node:
        bits = self._dealt.threads
        return self._team.shared_address(start, self.layout, self._itemsize, bits, point)

    def _read(self, source: Node, is_wanted: Node) -> list[Node]:
        unchanging = self.load.attr.unchanging
        return self._team.load_run(self._word, source, self._run_words, is_wanted, None, unchanging)

    def _copy(self, to: Node, source: Node, is_wanted: Node) -> None:
        team, nbytes = self._team, self.run_bytes
        if team.function.architecture:
            copies.start_copy(
                team, to, source, nbytes, team.select(is_wanted, const(int32, nbytes), 0)
            )
        else:
            team.store_run(to, self._read(source, is_wanted))
            team.op(copies.COPY_STARTED, None, to, attr=nbytes)

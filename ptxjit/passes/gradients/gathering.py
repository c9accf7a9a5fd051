"""Gathers the gradient of a stencil, where going back over its loads would scatter with atomics.

    out[i] = f(u[i - 1], u[i + 1])      du[i] += (what thread i + 1 owes) + (what thread i - 1 owes)

Each element has one owner, which works out its neighbours' shares for itself. Nothing may clear the
gradients that they start from meanwhile, so a second stage sees to the arrays that were written. It
also scatters what had no owner: shares that wrap round, are clamped, or fall beyond the grid.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.ir.writer import index
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.form import root_of
from ptxjit.passes.gradients.shadows import Shadows
from ptxjit.passes.gradients.slopes import working_type
from ptxjit.passes.gradients.statements import Accesses
from ptxjit.passes.gradients.stencils import Stencil, Tap
from ptxjit.types import boolean


class Gathering:
    """As `Accesses`, this is the second stage."""

    def __init__(self, shadows: Shadows, stencil: Stencil) -> None:
        self._shadows, (self._axes, self._taps) = shadows, stencil

    def write(self, out: Emitter, go_back: Callable[[Emitter, Accesses], None]) -> None:
        """The first stage."""
        owed: dict[Node, tuple[Node, Node]] = {}  # By element: the sum, and whether there is any.
        here = tuple(index(0) for _ in self._axes)
        for shift in dict.fromkeys([here, *(tap.shift for tap in self._taps.values())]):
            taps = {load: tap for load, tap in self._taps.items() if tap.shift == shift}
            neighbour = Neighbour(self._shadows, taps, self._taps if shift == here else None)
            distances = [out.binary(ops.SUB, 0, out.value(each)) for each in shift]
            body = partial(self._visit, out, neighbour, distances, go_back)
            shares = out.when(self._is_in_grid(out, distances), body)
            for element, share, is_any in zip(
                neighbour.elements, shares[::2], shares[1::2], strict=True
            ):
                if element in owed:
                    share = out.binary(ops.ADD, owed[element][0], share)
                    is_any = out.binary(ops.OR, owed[element][1], is_any)
                owed[element] = share, is_any
        owner = Neighbour(self._shadows, self._taps, None)
        for element, (total, is_any) in owed.items():
            owner.deposit(out, element, total, is_any)

    def _visit(
        self,
        out: Emitter,
        neighbour: Neighbour,
        distances: list[Node],
        go_back: Callable[[Emitter, Accesses], None],
    ) -> list[Node]:
        pairs = zip(self._axes, distances, strict=True)
        with out.nested({axis.finest: out.add(out.value(axis.finest), by) for axis, by in pairs}):
            return neighbour.collect(out, partial(go_back, out, neighbour))

    def _is_in_grid(self, out: Emitter, distances: list[Node]) -> Node:
        tests = []
        for axis, distance in zip(self._axes, distances, strict=True):
            position = out.add(out.value(axis.position), distance)
            if distance.op is not CONST or distance.attr < 0:
                tests.append(out.compare(position, ">=", 0))
            if distance.op is not CONST or distance.attr > 0:
                tests.append(out.compare(position, "<", out.value(axis.extent)))
        return out.all(tests)

    def give(self, out: Emitter, load: Node, gradient: Node) -> None:
        if (tap := self._taps.get(load)) is not None:
            has_owner = self._is_in_grid(out, [out.value(each) for each in tap.shift])
            is_left = out.invert(out.all([has_owner, out.value(tap.is_nominal)]))
            out.when(is_left, lambda: self._shadows.give(out, load, gradient))
        elif self._shadows.memory.writes_near(root_of(load.args[0])):
            self._shadows.give(out, load, gradient)

    def take(self, out: Emitter, write: Node) -> Node:
        return self._shadows.take(out, write)


class Neighbour:
    """Goes back over another thread's work, and only collects what that owes by `taps`.

    Given `all_taps`, the thread is this one, and also sees to its other loads of unwritten arrays.
    """

    def __init__(
        self, shadows: Shadows, taps: dict[Node, Tap], all_taps: dict[Node, Tap] | None
    ) -> None:
        self._shadows, self._taps, self._all_taps = shadows, taps, all_taps
        self.elements = {tap.element: working_type(load.type) for load, tap in taps.items()}

    def collect(self, out: Emitter, go_back: Callable[[], None]) -> list[Node]:
        """For each of `elements`, what is owed and then whether anything is."""
        for element, type in self.elements.items():
            out.values["owed", element] = const(type, 0)
            out.values["owes", element] = const(boolean, False)
        go_back()
        return [out.values[key, each] for each in self.elements for key in ("owed", "owes")]

    def deposit(self, out: Emitter, element: Node, total: Node, is_any: Node) -> None:
        """An element that no thread loaded may lie outside the array."""
        shadows = self._shadows
        load = next(load for load, tap in self._taps.items() if tap.element is element)
        out.span = load.span
        out.when(
            is_any, lambda: shadows.add_alone(out, load, shadows.address(out, load, element), total)
        )

    def give(self, out: Emitter, load: Node, gradient: Node) -> None:
        if (tap := self._taps.get(load)) is not None:
            owed, owes = ("owed", tap.element), ("owes", tap.element)
            is_ours = out.value(tap.is_nominal)
            share, earlier = out.select(is_ours, gradient, 0), out.values[owed]
            is_first = earlier is const(share.type, 0)
            out.assign(owed, share if is_first else out.binary(ops.ADD, earlier, share))
            out.assign(owes, out.binary(ops.OR, out.values[owes], is_ours))
        elif self._all_taps is not None and load not in self._all_taps:
            if not self._shadows.memory.writes_near(root_of(load.args[0])):
                self._shadows.give(out, load, gradient)

    def take(self, out: Emitter, write: Node) -> Node:
        return self._shadows.peek(out, write)

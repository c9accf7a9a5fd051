"""Says which elements a launch reaches, where each thread keeps to the one at its own position.

    if 0 < i < n - 1:               `out` is written in a box, one element in from each end.
        out[i] = f(a[i])            Whoever owns `a[i]` can zero its shadow before adding to it.

Going back over a store zeroes its shadow, and the next launch to use that shadow reads the zeros
only to add to them. Both trips to memory are saved if that launch zeroes the box itself.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ptxjit.analysis.intervals import NEGATED
from ptxjit.analysis.linear import Linear
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.memory import MemoryUse
from ptxjit.passes.gradients.shadows import Shadows
from ptxjit.passes.gradients.stencils import GridAxis, Stencil
from ptxjit.types import Number

Extents = tuple[int, ...]
# A box in an array: for each axis, how many elements lie before it and how many after it.
Margins = tuple[tuple[int, int], ...]

# Sums of numbers below the first, with factors below the second, do not wrap.
_LARGEST, _LARGEST_FACTOR = 2**44, 2**12


class Placement(NamedTuple):
    """For each axis of an array, the axis of the grid that runs along it, and at what offset."""

    axes: tuple[int, ...]
    offsets: tuple[int, ...]

    def reach(self, threads: Extents) -> list[list[int]]:
        """The start and the stop on each axis, for a grid with so many `threads` along its own."""
        return [[by, by + threads[axis]] for axis, by in zip(self.axes, self.offsets, strict=True)]


class Limit(NamedTuple):
    """`sign * subscript + constant + sum(factor * argument) >= 0`, on one axis of an array."""

    axis: int
    sign: int  # 0 if the test is the same in every thread.
    constant: int
    factors: tuple[tuple[int, int], ...]  # By position among the leaves of the arguments.


class Footprint(NamedTuple):
    """The elements that a store writes."""

    placement: Placement
    limits: tuple[Limit, ...]
    arguments: tuple[int, ...]  # The positions of those that the tests use.


@functools.lru_cache(maxsize=1024)
def covers(
    placement: Placement, shape: Extents, threads: Extents, margins: Margins | None = None
) -> bool:
    """Whether a thread owns each element of the box, or of the whole array."""
    rows = zip(placement.reach(threads), shape, margins or [(0, 0)] * len(shape), strict=True)
    return all(
        start <= before and extent - after <= stop
        for (start, stop), extent, (before, after) in rows
    )


@functools.lru_cache(maxsize=1024)
def margins_of(
    footprint: Footprint, shape: Extents, threads: Extents, numbers: tuple[int | None, ...]
) -> Margins | None:
    """Given the `numbers` of its `arguments`. None if the box is empty, or in any doubt."""
    given = zip(footprint.arguments, numbers, strict=True)
    known = {at: number for at, number in given if number is not None and abs(number) < _LARGEST}
    if len(known) < len(numbers):
        return None
    box = footprint.placement.reach(threads)
    for axis, sign, constant, factors in footprint.limits:
        rest = constant + sum(factor * known[at] for at, factor in factors)
        if sign > 0:
            box[axis][0] = max(box[axis][0], -rest)
        elif sign < 0:
            box[axis][1] = min(box[axis][1], rest + 1)
        elif rest < 0:
            return None
    pairs = list(zip(box, shape, strict=True))
    if not all(0 <= start < stop <= extent for (start, stop), extent in pairs):
        return None
    return tuple((start, extent - stop) for (start, stop), extent in pairs)


class Owners:
    """`placements` has the arrays whose shadows the first stage reaches only through their owners.

    In a `stencil`, neighbours also read the shadows of whatever is written.
    """

    def __init__(self, shadows: Shadows, axes: list[GridAxis], stencil: Stencil | None) -> None:
        self._shadows, self._memory, self._axes = shadows, shadows.memory, axes
        self.placements: dict[Node, Placement] = {}
        self._models: dict[Node, tuple[Node, Node]] = {}  # An access, and the thread's element.
        taps = stencil.taps if stencil else {}
        for root in self._alone():
            if stencil and self._memory.writes_near(root):
                continue
            accesses = self._memory.accesses[root]
            elements = [(load, taps[load].element) for load in accesses if load in taps]
            elements = elements or [(each, each.args[0]) for each in accesses]
            found = {self._placement(*each) for each in elements}
            if len(found) == 1 and (placement := found.pop()):
                self.placements[root], self._models[root] = placement, elements[0]

    def _alone(self) -> Iterator[Node]:
        shadows, memory = self._shadows, self._memory
        for root in shadows.roots:
            if root in shadows.given and memory.is_alone(root):
                if all(each.op in (ops.LOAD, ops.STORE) for each in memory.accesses[root]):
                    yield root

    def _placement(self, access: Node, element: Node) -> Placement | None:
        kernel = self._memory.kernel
        if not set(kernel.leaves([element])).issubset(kernel.params):
            return None
        subscripts = self._memory.indexing.subscripts(access.with_args([element, *access.args[1:]]))
        along = [
            axis.number for each in subscripts for axis in self._axes if _follows(each, axis.form)
        ]
        is_one_to_one = sorted(along) == [axis.number for axis in self._axes]
        if not (along and is_one_to_one and len(along) == len(subscripts)):
            return None
        return Placement(tuple(along), tuple(each.constant for each in subscripts))

    def footprints(self) -> Iterator[tuple[Node, Footprint]]:
        """Of each array whose only access is a store, under tests that bound a box."""
        for root in self._alone():
            store, *others = self._memory.accesses[root]
            step, loops, _ = self._memory.kernel.places[store]
            if store.op is not ops.STORE or others or loops:
                continue
            tests = [each for test in step.guard for each in _comparisons(test, holds=True)]
            if placement := self._placement(store, store.args[0]):
                if footprint := self._footprint(placement, tests):
                    yield root, footprint

    def _footprint(self, placement: Placement, tests: list[tuple[Node, bool]]) -> Footprint | None:
        params, limits, used = self._memory.kernel.params, [], set[Node]()
        by_number = {axis.number: axis.form for axis in self._axes}
        for test, holds in tests:
            if (sides := _sides(self._memory, test, holds)) is None:
                return None
            used.update(
                atom for side in sides for atom in side.terms if atom.op is not ops.REGISTER
            )
            gap = sides[1] - sides[0]
            options = [(0, 0, gap)] + [
                (axis, sign, gap - (by_number[number] + offset) * sign)
                for axis, (number, offset) in enumerate(zip(*placement, strict=True))
                for sign in (1, -1)
            ]
            fitting = [each for each in options if set(each[2].terms).issubset(params)]
            if not fitting or not used.issubset(params):
                return None
            axis, sign, rest = fitting[0]
            factors = tuple((params.index(atom), factor) for atom, factor in rest.terms.items())
            limits.append(Limit(axis, sign, rest.constant, factors))
        return Footprint(placement, tuple(limits), tuple(sorted(map(params.index, used))))

    def clear(self, out: Emitter, stale: Mapping[Node, Margins]) -> None:
        """Zero this thread's element of each shadow, if it is in the box."""
        params = self._memory.kernel.params
        positions = {axis.number: axis.position for axis in self._axes}
        for root, margins in stale.items():
            access, element = self._models[root]
            out.span, tests = access.span, []
            extents = params[params.index(root) + 1 :][: len(margins)]
            rows = zip(*self.placements[root], margins, extents, strict=True)
            for number, offset, (before, after), extent in rows:
                position = out.value(positions[number])
                if before > offset:
                    tests.append(out.compare(position, ">=", before - offset))
                stop = out.binary(ops.SUB, out.value(extent), after + offset)
                tests.append(out.compare(position, "<", stop))
            out.when(out.all(tests), functools.partial(self._shadows.clear, out, access, element))


def _follows(subscript: Linear, position: Linear) -> bool:
    return subscript.terms == position.terms and abs(subscript.constant) < _LARGEST


def _comparisons(test: Node, holds: bool) -> Iterator[tuple[Node, bool]]:
    """Tests with their outcomes, which together say that `test` has this one."""
    if test.op is ops.XOR and test.args[1].op is CONST and test.args[1].attr:
        yield from _comparisons(test.args[0], not holds)
    elif test.op is (ops.AND if holds else ops.OR):
        for each in test.args:
            yield from _comparisons(each, holds)
    else:
        yield test, holds


def _sides(memory: MemoryUse, test: Node, holds: bool) -> tuple[Linear, Linear] | None:
    """Two sums that do not wrap, such that the test says that the first is at most the second."""
    if test.op is not ops.COMPARE:
        return None
    type = test.args[0].type
    if not (isinstance(type, Number) and type.is_integer and type.min < 0):
        return None
    predicate = test.attr if holds else NEGATED[test.attr]
    low, high = map(memory.indexing.forms, test.args)
    factors = [*low.terms.values(), *high.terms.values()]
    is_small = max(abs(low.constant), abs(high.constant)) < _LARGEST
    if predicate[0] not in "<>" or not is_small or any(abs(n) > _LARGEST_FACTOR for n in factors):
        return None
    if predicate[0] == ">":
        low, high = high, low
    return low if "=" in predicate else low + 1, high

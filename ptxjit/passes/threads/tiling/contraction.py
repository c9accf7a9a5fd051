"""Divides the work of each step by what it depends on, and checks that it may be shared."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from ptxjit.analysis import alignment
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Block, Function, Node
from ptxjit.ir.uses import ingredients
from ptxjit.ir.writer import Writer
from ptxjit.passes.threads.domain import Axis, Domain
from ptxjit.passes.threads.program import Declined, Repeat, conjuncts, effects
from ptxjit.passes.threads.speculation import within_array
from ptxjit.passes.threads.tiling.nests import Nest, flatten
from ptxjit.passes.threads.tiling.sides import (
    COLUMNS,
    ROWS,
    SIDES,
    find_sides,
    likely_size,
    stride,
)
from ptxjit.types import Number

_WIDEST_RUN = 4  # Elements.


class Uses(enum.Flag):
    """What a value changes with, within one tile."""

    NOTHING = 0
    ROW = enum.auto()
    COLUMN = enum.auto()
    STEP = enum.auto()
    VARIABLE = enum.auto()  # Of a loop, during it or after.


SIDE_USES = Uses.ROW, Uses.COLUMN


class Layout(NamedTuple):
    """An operand lies in memory along its side or the steps, in aligned runs of `width`."""

    side: int
    along_steps: bool
    width: int


@dataclass
class Sum:
    """A nest, with the nodes of its step. Any operation may combine them, not only addition."""

    nest: Nest
    operands: dict[Node, Layout] = field(default_factory=dict)  # Threads share these.
    constants: list[Node] = field(default_factory=list)  # The same at every step.
    work: list[Node] = field(default_factory=list)  # What is left for each step.


class Contraction:
    """Changes `domain`. Raises `Unrelated` if nothing is shared, or `Declined` if it may not be."""

    def __init__(self, kernel: Function, domain: Domain) -> None:
        self.kernel, self.domain, self.program = kernel, domain, domain.program
        self._build = Writer(Block())  # Pure nodes float.
        loops = [each for each in self.program.body if isinstance(each, Repeat)]
        self.ending = [each for each in self.program.body if isinstance(each, Node)]
        try:
            self.sums = [Sum(flatten(domain, loop)) for loop in loops]
        finally:  # For another kind of kernel, `Unrelated` replaces any reason for declining.
            self.sides = find_sides(domain, loops)
        self.batch = [a for a in domain.axes if all(a not in side for side in self.sides)]
        self.is_exact = all(axis.extent.op is CONST for axis in domain.axes)
        self._uses = {a.index: SIDE_USES[side] for side in SIDES for a in self.sides[side]}
        self._variables = set(self.program.loops)
        self._variables.update(*(loop.variables for loop in self.program.loops.values()))
        self._check_order(loops)
        for loop, total in zip(loops, self.sums, strict=True):
            self._check_guard(loop)
            self._uses |= {each.index: Uses.STEP for each in total.nest.loops}
            self._variables.update(each.param for each in total.nest.carried)
            seen: set[Node] = set()
            for each in total.nest.carried:
                each.following = self._join_tests(each.following, each.param)
                self._free_loads(each.following, seen)
            self._settle_variables(total.nest)
            self._divide(total)

    def uses(self, node: Node) -> Uses:
        if node not in self._uses:
            operands = map(self.uses, self.program.operands(node))
            self._uses[node] = reduce(operator.or_, operands, Uses.NOTHING)
        return self._uses[node]

    def size(self, axes: Iterable[Axis]) -> int:
        return likely_size(self.domain, axes)

    def multiple(self, node: Node, assumed: Mapping[Node, int] = {}) -> int:
        """A power of two that an integer or an address is a multiple of."""
        known = alignment.of_parameters(self.kernel.facts, self.program.params)
        return alignment.of_floating(node, {**known, **assumed})

    def loads_in(self, *nodes: Node) -> list[Node]:
        return [each for each in self.program.nodes(nodes) if each.op is ops.LOAD]

    def _check_order(self, loops: Sequence[Repeat]) -> None:
        """All that is not in a loop is run after the last, so no loop may need it in memory."""
        body, dependence = self.program.body, self.domain.dependence
        loads = self.loads_in(*(each.result for loop in loops for each in loop.carried))
        for write in effects(body[: body.index(loops[-1])]):
            if write.op.must_run and any(dependence.may_share_array(write, each) for each in loads):
                raise Declined("a store before the loop may change what it reads", write.span)

    def _check_guard(self, loop: Repeat) -> None:
        """The whole tile is computed, which is a waste if few of the threads would have looped."""
        for term in self.program.guards[loop]:
            is_rare = term.op is ops.COMPARE and term.attr == "=="
            if (is_rare or self.loads_in(term)) and not self.domain.is_fixed(term):
                raise Declined("a test may keep most threads out of the loop", term.span)

    def _join_tests(self, node: Node, variable: Node) -> Node:
        """Nested tests that leave `variable` as it is become one for each side."""
        build, terms = self._build, []
        while node.op is ops.SELECT and variable in node.args[1:]:
            test, then, otherwise = node.args
            terms.append(test if otherwise is variable else build.invert(test))
            node = then if otherwise is variable else otherwise
        groups: dict[frozenset[int], list[Node]] = {}
        for term in conjuncts(terms):
            groups.setdefault(self._sides_of(term), []).append(term)
        return build.select(
            build.all([build.all(each) for each in groups.values()]), node, variable
        )

    def _sides_of(self, node: Node) -> frozenset[int]:
        found = set(ingredients([node]))
        return frozenset(s for s in SIDES if any(axis.index in found for axis in self.sides[s]))

    def _free_loads(self, node: Node, seen: set[Node]) -> None:
        """Frees the loads that `node` uses from tests on the other side, or on a variable.

        Whatever such a load gives where the test fails is never used.
        """
        if node in seen:
            return
        seen.add(node)
        for arg in node.args:
            self._free_loads(arg, seen)
        if node.op is not ops.LOAD:
            return
        if not self._variables.isdisjoint(ingredients([node])):
            raise Declined("an index depends on what a loop has summed", node.span)
        sides, guard = self._sides_of(node), self.program.guards[node]
        kept = [term for term in guard if self._variables.isdisjoint(ingredients([term]))]
        kept = [term for term in kept if self._sides_of(term) <= sides]
        for term in kept:
            self._free_loads(term, seen)
        if len(kept) < len(guard):
            self._build.span = node.span
            kept += within_array(self.kernel, self.program, node, self._build)
            self.program.guard(node, conjuncts(kept))

    def _settle_variables(self, nest: Nest) -> None:
        """One that depends on a single side, such as a row's norm, is kept once for each row."""
        settled, found = dict(self._uses), {each.param: Uses.VARIABLE for each in nest.carried}
        while True:
            self._uses = settled | found
            following = {}
            for each in nest.carried:
                uses = found[each.param] | self.uses(each.initial) | self.uses(each.following)
                following[each.param] = uses & ~Uses.STEP
            if following == found:
                break
            found = following
        self._uses |= {each.result: found[each.param] for each in nest.carried}

    def _divide(self, total: Sum) -> None:
        variables = {each.param for each in total.nest.carried}
        seen: set[Node] = set()

        def visit(node: Node) -> None:
            if node in seen or node.op is CONST:
                return
            seen.add(node)
            uses = self.uses(node)
            if Uses.STEP not in uses and variables.isdisjoint(self.program.sources(node)):
                total.constants.append(node)
            elif self._is_operand(node):
                total.operands[node] = self._layout(node, total.nest)
            elif not node.op.pure:
                raise Declined("a load depends on both of the result's indices", node.span)
            elif node.args:
                for arg in node.args:
                    visit(arg)
                total.work.append(node)

        for each in total.nest.carried:
            visit(each.following)

    def _is_operand(self, node: Node) -> bool:
        uses = self.uses(node)
        if Uses.VARIABLE in uses or Uses.ROW | Uses.COLUMN in uses:
            return False
        return isinstance(node.type, Number) and (
            uses is not Uses.STEP or bool(self.loads_in(node))
        )

    def _layout(self, operand: Node, nest: Nest) -> Layout:
        side = COLUMNS if Uses.COLUMN in self.uses(operand) else ROWS
        loads = [each for each in self.loads_in(operand) if Uses.STEP in self.uses(each)]
        loads = [each for each in loads if SIDE_USES[side] in self.uses(each)] or loads
        for axis in self.sides[side][0], nest.loops[0]:
            if width := max((self._width(each, axis) for each in loads), default=0):
                return Layout(side, axis is nest.loops[0], width)
        return Layout(side, along_steps=False, width=1)

    def _width(self, load: Node, axis: Axis) -> int:
        """How many points of `axis` one aligned load can serve, or 0 if they lie apart."""
        size = load.type.itemsize
        if stride(self.domain, load, axis) != size:
            return 0
        if any(axis.index in self.program.sources(term) for term in self.program.guards[load]):
            return 1
        width = min(_WIDEST_RUN, alignment.WIDEST_ACCESS // size, self.multiple(axis.extent))
        return max(min(width, self.multiple(load.args[0], {axis.index: width}) // size), 1)

"""A kernel with barriers as a `Program` that the threads of a block may run in lockstep.

Running each statement in every thread before the next is one of the orders that the barriers allow,
so it gives the result of any kernel that has no race.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ptxjit.analysis.accesses import access_size, base_of, is_access
from ptxjit.analysis.aliasing import find_aliasing
from ptxjit.analysis.cost import code_size
from ptxjit.analysis.dependence import Dependence
from ptxjit.analysis.tables import Tables
from ptxjit.ir import ops
from ptxjit.ir.nodes import Block, Function, Node
from ptxjit.passes.threads.predication import as_program
from ptxjit.passes.threads.program import Declined, Repeat, Statement, effects, walk
from ptxjit.passes.threads.promotion import keep_in_registers
from ptxjit.types import Pointer, Space, int64

_MAX_NODES = 1500
_STATEMENTS = ops.LOAD, ops.STORE, ops.ATOMIC, ops.BARRIER, ops.SYNC_WARP, ops.SHUFFLE
_FREE = ops.CAST, ops.ADDRESS, ops.BARRIER
_OF_THREAD = "tid.x", "tid.y", "tid.z", "laneid"
_OF_BLOCK = "ctaid", "nctaid", "dynamic_smem"


def is_candidate(kernel: Function) -> bool:
    """Whether it is a large launch, as the user made it, and does nothing that lockstep cannot."""
    facts = kernel.facts
    if kernel.geometry.takes_grid or not (facts.block and facts.blocks and facts.max_grid):
        return False
    return facts.typical.is_large and is_understood(kernel)


def is_understood(kernel: Function) -> bool:
    nodes = list(kernel.nodes())
    return len(nodes) <= _MAX_NODES and all(map(_is_understood, nodes))


def has_barrier(kernel: Function) -> bool:
    return any(node.op is ops.BARRIER for node in kernel.nodes())


def _is_understood(node: Node) -> bool:
    if node.op is ops.REGISTER:
        return bool(node.attr.startswith(_OF_THREAD + _OF_BLOCK))
    if isinstance(node.type, Pointer) and node.type.space in (Space.LOCAL, Space.GENERIC):
        return False
    return node.op in _STATEMENTS or (node.op.pure and not node.op.opaque)


def is_shared_access(node: Node) -> bool:
    return is_access(node) and node.args[0].type.space is Space.SHARED


def is_global_access(node: Node) -> bool:
    return is_access(node) and node.args[0].type.space in (Space.GLOBAL, Space.GENERIC)


def cooperates(statement: Statement) -> bool:
    return any(each.op.waits or is_shared_access(each) for each in effects([statement]))


def _updates_alone(loop: Repeat) -> bool:
    """Whether it loads and stores shared memory, and waits for no other thread."""
    return {each.op for each in effects(loop.body) if cooperates(each)} == {ops.LOAD, ops.STORE}


def uses_warps(block: Cooperation) -> bool:
    return any(each.op.waits and each.op is not ops.BARRIER for each in block.statements)


def adopt(kernel: Function, rewritten: Function) -> None:
    """A rewrite works on a copy, since it may find out late that it does not pay."""
    vars(kernel).update(vars(rewritten))


class Cooperation:
    """`kernel` is left as it is. Raises `Declined` if its barriers may forbid lockstep.

    If it `is_combined`, a later rewrite launches it, and keeps its global atomics on chip.
    """

    def __init__(self, kernel: Function, is_combined: bool = False) -> None:
        assert kernel.facts.block is not None and kernel.facts.max_grid is not None
        self.kernel, self.block, self.is_combined = kernel, kernel.facts.block, is_combined
        self.tables = Tables(self.block)
        self.program = program = as_program(kernel)
        self.dependence = Dependence(find_aliasing(kernel))
        if any(isinstance(each, Repeat) and _updates_alone(each) for each in program.body):
            keep_in_registers(program, self.dependence.aliasing)
        self.statements = effects(program.body)
        self.loops = [each for each in walk(program.body) if isinstance(each, Repeat)]
        self.around = dict(_with_loops_around(program.body, ()))
        self._carried = {variable for loop in self.loops for variable in loop.variables}
        barriers = (each for each in self.statements if each.op is ops.BARRIER)
        self.span = next((each.span for each in (*barriers, *self.statements)), None)
        self._check_barriers()
        self._check_shuffles()
        self.conflicts = list(self._global_conflicts())
        # Roughly the code for each replica. What has a table is mostly constant in one.
        own = (n for n in kernel.nodes() if n.op not in _FREE and self.tables[n] is None)
        self.size = max(code_size(own), 1)
        self.typical_grid = list(map(min, kernel.facts.typical.grid, kernel.facts.max_grid))

    def blank(self) -> Function:
        """A copy of the kernel, for an `Entry` to fill."""
        entry = Block()
        entry.params = list(self.kernel.entry.params)
        return replace(self.kernel, entry=entry)

    def varies(self, node: Node) -> bool:
        """Whether `node` may differ between the threads of a block."""
        return any(
            source in self._carried
            or source.op in (ops.ATOMIC, ops.SHUFFLE)
            or (source.op is ops.REGISTER and source.attr in _OF_THREAD)
            for source in self.program.sources(node)
        )

    def is_fixed(self, node: Node) -> bool:
        """Whether `node` is computed from the launch's arguments and sizes alone."""
        return all(
            each in self.program.params or (each.op is ops.REGISTER and "nctaid" in each.attr)
            for each in self.program.sources(node)
        )

    def is_steady(self, node: Node) -> bool:
        """Whether `node` has one value in a block, for all its threads and all along."""
        return all(
            each in self.program.params
            or (each.op is ops.REGISTER and each.attr.startswith(_OF_BLOCK))
            for each in self.program.sources(node)
        )

    def repetitions(self, statement: Node, within_phase: bool = False) -> int:
        """The most times that a thread runs it: in all, or between two barriers."""
        loops = self.around[statement]
        if within_phase:
            loops = tuple(x for x in loops if not any(each.op.waits for each in effects(x.body)))
        return math.prod(loop.iterations[1] for loop in loops)

    def array_of(self, access: Node) -> Node:
        return base_of(access.args[0])

    def is_unchanging(self, access: Node) -> bool:
        return self.dependence.aliasing.is_unchanging(self.array_of(access))

    def _global_conflicts(self) -> Iterator[tuple[Node, Node]]:
        """The pairs of accesses to global memory that a barrier might be there to order."""
        accesses = list(filter(is_global_access, self.statements))
        for write in (each for each in accesses if each.op.writes):
            for other in accesses:
                commute = write.op is other.op is ops.ATOMIC and write.attr == other.attr == "add"
                if commute and not (self.program.is_used(write) or self.program.is_used(other)):
                    continue
                if not self.dependence.may_share_array(write, other):
                    continue
                if not (self.dependence.is_same_place(write, other) and self._is_private(write)):
                    yield write, other

    def _is_private(self, access: Node) -> bool:
        """Whether each thread of a block has an element of its own, the same all along."""
        address = self.dependence.addresses(access.args[0])
        offsets = np.zeros(len(self.tables.threads), np.int64)
        for atom in address.atoms():
            if (table := self.tables[atom]) is None:
                if not self.is_steady(atom):
                    return False
            elif any(atom in form.terms for form in address.scaled.values()):
                return False
        for atom, factor in address.offset.terms.items():
            if (table := self.tables[atom]) is not None:
                offsets += table.astype(np.int64) * int64.wrap(factor)
        return bool((np.diff(np.sort(offsets)) >= access_size(access)).all())

    def _check_barriers(self) -> None:
        """What threads do on their way out is over before the others pass the barrier."""
        guards, needed = self.program.guards, set[Node]()
        for each in self.statements:
            if not needed.issubset(guards[each]):
                raise Declined("only some of a block's threads come to a barrier", each.span)
            if each.op.orders:
                splits = self.varies if each.op is ops.BARRIER else self._splits_warps
                needed.update(filter(splits, guards[each]))
                for loop in self.around[each]:
                    if self.varies(loop.count):
                        raise Declined("threads may differ in how often they loop", loop.span)
            # What comes before a barrier in a loop also comes after it.
            for other in effects(self.around[each][:1]) if each.op is ops.BARRIER else ():
                if not needed.issubset(guards[other]):
                    raise Declined("only some of a block's threads come to a barrier", each.span)

    def _check_shuffles(self) -> None:
        """Lanes in different arms of a branch may exchange values, each at a shuffle of its own."""
        shuffles = [each for each in self.statements if each.op is ops.SHUFFLE]
        arms = {frozenset(filter(self._splits_warps, self.program.guards[e])): e for e in shuffles}
        for one, other in itertools.combinations(arms, 2):
            if one - other and other - one:
                raise Declined("a warp's lanes may be at different shuffles", arms[other].span)

    def _splits_warps(self, condition: Node) -> bool:
        table, threads = self.tables[condition], self.tables.threads
        if table is None:
            return self.varies(condition)
        return bool((table != table[threads - threads % ops.WARP_SIZE]).any())


def _with_loops_around(
    body: Iterable[Statement], around: tuple[Repeat, ...]
) -> Iterator[tuple[Statement, tuple[Repeat, ...]]]:
    for each in body:
        yield each, around
        if isinstance(each, Repeat):
            yield from _with_loops_around(each.body, (*around, each))

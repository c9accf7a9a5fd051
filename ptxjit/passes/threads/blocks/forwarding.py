"""Reads global memory in place of a shared copy of it.

    tile[ty, tx] = a[row, start + tx]
    syncthreads()
    for k in range(16):                     for k in range(16):
        total += tile[ty, k]                    total += a[row, start + k]
    syncthreads()

Each load becomes what its writer stored, computed with the writer's indices. That is the same value
if it comes from memory that never changes. The barriers then order nothing, and the passes for
independent threads can choose tiles of their own. Unless one of them does, the kernel is kept.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ptxjit.analysis.accesses import access_size
from ptxjit.analysis.cost import code_size
from ptxjit.analysis.linear import Forms, Linear
from ptxjit.analysis.ranges import is_integral
from ptxjit.analysis.tables import Table, Tables
from ptxjit.ir import ops
from ptxjit.ir.geometry import AS_LAUNCHED
from ptxjit.ir.nodes import CONST, PARAM, Block, Function, Node, const
from ptxjit.ir.writer import Writer
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.scalar.strength import reduce_strength
from ptxjit.passes.threads.blocks.conditions import implies_any, without_implied
from ptxjit.passes.threads.blocks.cooperation import (
    Cooperation,
    adopt,
    cooperates,
    has_barrier,
    is_candidate,
    is_shared_access,
)
from ptxjit.passes.threads.blocks.joining import join_tile_loops
from ptxjit.passes.threads.program import Declined, Guard, Repeat, Statement, conjuncts, effects
from ptxjit.passes.threads.replicas import Replica, run
from ptxjit.passes.threads.rows import share
from ptxjit.passes.threads.thread import Entry
from ptxjit.types import int32, int64

REWRITE = "forward shared memory"
_MAX_POINTS = 2**17
_MAX_REPEATED_WORK = 6  # Of the arithmetic on data that each reader does again for the writer.
_FEWEST_REPLICAS = 4  # With fewer, reading through the cache is no faster than shared memory was.


class _Stale(Declined):
    """The one near miss that a small change to the kernel mends."""


def forward_shared_memory(kernel: Function, then: Sequence[Callable[[Function], None]]) -> None:
    """`then` has the passes for independent threads."""
    if not has_barrier(kernel) or not is_candidate(kernel):
        return
    try:
        block = Cooperation(kernel)
        is_serial = _one_thread_loops(block)
        rewritten = forwarded(block)
    except _Stale as declined:
        kernel.remark(REWRITE, False, declined.reason, declined.span)
        return
    except Declined:
        return  # The other rewrites of blocks have their turn, and say what stops them.
    for rewrite in then:
        rewrite(rewritten)
    geometry = rewritten.geometry
    if is_serial and not any(e.applied and e.rewrite == share.REWRITE for e in rewritten.remarks):
        return  # That thread would wait for all the loads that its block made side by side.
    if geometry.block[0] or math.prod(geometry.merged) >= _FEWEST_REPLICAS:
        adopt(kernel, rewritten)


def _one_thread_loops(block: Cooperation) -> bool:
    """Whether a single thread of the block reads shared memory in a loop."""
    loads = (each for each in block.statements if each.op is ops.LOAD and is_shared_access(each))
    guards = (block.program.guards[each] for each in loads if block.around[each])
    return any(block.tables.split(guard)[0].sum() == 1 for guard in guards)


def forwarded(block: Cooperation, joins_loops: bool = False) -> Function:
    """The kernel with independent threads. Raises `Declined` if there is none."""
    program, shared = block.program, list(filter(is_shared_access, block.statements))
    if any(each.op is ops.SHUFFLE or each.op is ops.SYNC_WARP for each in block.statements):
        raise Declined("the lanes of a warp deal with one another")
    if any(each.op is ops.ATOMIC or block.array_of(each).op is not ops.SHARED for each in shared):
        raise Declined("shared memory is more than a copy")
    _check_global_order(block)
    forwarder = _Forwarder(block)
    values = {each: forwarder.value_of(each) for each in shared if each.op is ops.LOAD}
    program.body = _replaced(program.body, forwarder.loads)
    program.substitute(values)
    needed = [each for each in effects(program.body) if each.op.writes]
    for loop in {loop for each in needed for loop in block.around[each]}:
        # A statement's sources stop at the variables of the loops around it.
        needed += [loop.count, *(end for e in loop.carried for end in (e.initial, e.following))]
    program.body = _only(program.body, set().union(*map(program.sources, needed)))
    # The tiles of a product are laid over a nest as it is.
    if joins_loops or block.block[1:] == (1, 1):
        join_tile_loops(program)
    kernel = block.blank()
    entry = Entry(kernel, AS_LAUNCHED)
    run([Replica(entry.build, program, {param: param for param in entry.params})], program.body)
    entry.finish()
    for rewrite in simplify, reduce_strength, simplify:
        rewrite(kernel)
    kernel.remark(REWRITE, True, "shared memory held only copies, so no thread waits", block.span)
    return kernel


def _replaced(body: list[Statement], loads: dict[Statement, list[Node]]) -> list[Statement]:
    """With `loads` in place of the loads of shared memory, and without its stores and barriers."""
    kept: list[Statement] = []
    for each in body:
        if isinstance(each, Repeat):
            each.body = _replaced(each.body, loads)
        kept += loads.get(each, []) if cooperates(each) else [each]
    return kept


def _only(body: list[Statement], needed: set[Node]) -> list[Statement]:
    """Without the loads and loops that only filled shared memory."""

    def is_needed(each: Statement) -> bool:
        if isinstance(each, Node):
            return each in needed
        each.body = _only(each.body, needed)
        return bool(each.body) or any(carried.result in needed for carried in each.carried)

    return list(filter(is_needed, body))


def _check_global_order(block: Cooperation) -> None:
    barriers = [each for each in block.statements if each.op is ops.BARRIER]
    for pair in block.conflicts:
        first, last = sorted(map(block.statements.index, pair))
        loops = [loop for loop in block.around[pair[0]] if loop in block.around[pair[1]]]
        between = effects(loops[:1]) or block.statements[first:last]
        if any(each in barriers for each in between):
            raise Declined("a barrier may order accesses to global memory")


class _Points:
    """Every thread, in every iteration of `loops`, that may make a shared access."""

    def __init__(self, block: Cooperation, access: Node, loops: Sequence[Repeat]) -> None:
        counts = [loop.iterations[1] for loop in loops]
        copies, threads = math.prod(counts), math.prod(block.block)
        if not 0 < copies * threads <= _MAX_POINTS:
            raise Declined("a loop over shared memory is long")
        iterations = np.array([*itertools.product(*map(range, counts))]).repeat(threads, axis=0)
        self.counters = {loop.counter: iterations[:, at] for at, loop in enumerate(loops)}
        self.tables = Tables(block.block, self.counters, copies)
        self.runs, self.guard = self.tables.split(block.program.guards[access])
        self.has_known_counts = True
        for loop in loops:
            count = self.tables[loop.count]
            if count is None:
                self.has_known_counts = False
            else:
                self.runs &= self.counters[loop.counter] < count
        offsets, self.size = self.tables.offsets(access.args[0]), access_size(access)
        if offsets is None or (offsets % self.size).any():
            raise Declined("an index of shared memory is only known at run time")
        self.offsets = offsets[self.runs]
        self.is_repeated = len(loops) < len(block.around[access])  # In loops beside `loops`.

    def find(self, offsets: Table) -> Table | None:
        """The point that writes each of `offsets`, or None if none of them is written."""
        if not len(self.offsets):
            return None
        order = np.argsort(self.offsets)
        cells = self.offsets[order]
        places = np.searchsorted(cells, offsets).clip(max=len(cells) - 1)
        is_written = cells[places] == offsets
        if not is_written.any():
            return None
        if not np.diff(cells).all() or not is_written.all() or not self.has_known_counts:
            raise Declined("the elements that a load sees are not written alike")
        return np.asarray(np.flatnonzero(self.runs)[order[places]])


class _Forwarder:
    def __init__(self, block: Cooperation) -> None:
        self.block, self.program = block, block.program
        self.build, self.forms = Writer(Block()), Forms()  # Its nodes float.
        self.loads: dict[Statement, list[Node]] = {}  # Those that replace each shared load.
        self.positions = [
            self.build.op(ops.REGISTER, int32, attr=f"tid.{axis}", range=(0, size - 1))
            for axis, size in zip("xyz", block.block, strict=True)
            if size > 1
        ]
        self.ranks: dict[Node, int] = {}

    def value_of(self, load: Node) -> Node:
        block, build = self.block, self.build
        around, order = block.around[load], block.statements.index
        stores = [
            each
            for each in filter(is_shared_access, block.statements)
            if each.op is ops.STORE and block.array_of(each).attr == block.array_of(load).attr
        ]
        # Each iteration of these loops fills the array anew.
        outer = [loop for loop in around if any(loop in block.around[each] for each in stores)]
        indices = self.program.sources(load.args[0])
        inner = [loop for loop in around[len(outer) :] if loop.counter in indices]
        reader = _Points(block, load, inner)
        self.loads[load] = []
        if not reader.runs.any():
            return const(load.type, 0)
        written: list[tuple[Guard, Node]] = []
        has_other_writers = False
        for store in stores:
            if store.args[1].type is not load.type:
                raise Declined("shared memory is read as another type")
            if order(store) > order(load) or list(block.around[store][: len(outer)]) != outer:
                has_other_writers = True
                continue
            writer = _Points(block, store, block.around[store][len(outer) :])
            if (points := writer.find(reader.offsets)) is not None:
                seen = _Translation(self, load, reader, writer, points)
                written.append((conjuncts(map(seen, writer.guard)), seen(store.args[1])))
        guards = [guard for guard, _ in written]
        # An element that nothing wrote may have any value, so what all its stores need is moot.
        moot = [term for term in guards[0] if all(term in g for g in guards)] if guards else []
        if outer:
            moot = [
                term
                for term in filter(self._is_arithmetic, [] if has_other_writers else moot)
                if self.program.sources(term).isdisjoint(loop.counter for loop in outer)
            ]
            own = _Translation(self, load, reader, reader, np.flatnonzero(reader.runs))
            known = map(own, filter(self._is_arithmetic, reader.guard))
            if not implies_any([*known, *moot], guards):
                reason = "an element may be left from an earlier iteration; store zero to it first"
                raise (Declined if has_other_writers else _Stale)(reason, load.span)
        value = written[0][1] if written else const(load.type, 0)
        for guard, later in written[1:]:
            value = build.select(build.all([t for t in guard if t not in moot]), later, value)
        return value

    def _is_arithmetic(self, node: Node) -> bool:
        known = *self.program.params, *(loop.counter for loop in self.block.loops)
        return all(each.op is ops.REGISTER or each in known for each in self.program.sources(node))


class _Translation:
    """Gives a writer's value as an expression of the reader. `points` pairs the two up."""

    def __init__(
        self, forwarder: _Forwarder, load: Node, reader: _Points, writer: _Points, points: Table
    ) -> None:
        self.forwarder, self.load, self.writer, self.points = forwarder, load, writer, points
        self.variables = [*forwarder.positions, *reader.counters]
        columns = [*(reader.tables[each] for each in self.variables), np.ones(len(reader.runs))]
        self.columns = np.array(columns, float).T[reader.runs]
        self.copies: dict[Node, Node] = {}
        self.work = 0
        self.is_repeated = bool(np.bincount(points).max() > 1) or reader.is_repeated

    def __call__(self, node: Node) -> Node:
        if node.op is not CONST and node not in self.copies:
            self.copies[node] = self._translate(node)
        return self.copies.get(node, node)

    def _translate(self, node: Node) -> Node:
        forwarder, build = self.forwarder, self.forwarder.build
        block, program = forwarder.block, forwarder.program
        if is_integral(node) and node.type.is_integer:
            form = forwarder.forms(node)
            if node not in form.terms or self.writer.tables[node] is not None:
                return build.cast(self._sum(form), node.type)
        if node.op is PARAM:
            counters = [loop.counter for loop in block.around[self.load]]
            if node not in (*program.params, *counters):
                raise Declined("what is stored comes from a loop")
            return node
        if node.op is ops.REGISTER:
            return build.op(ops.REGISTER, int32, attr=node.attr, range=node.range)
        if not node.op.pure:
            return self._load(node)
        if node.op is not ops.SELECT and getattr(node.type, "is_float", False):
            self.work += code_size([node])
            if self.work > _MAX_REPEATED_WORK and self.is_repeated:
                raise Declined("what is stored is costly to compute again")
        args = [self(arg) for arg in node.args]
        build.span = node.span
        return build.op(node.op, node.type, *args, attr=node.attr)

    def _load(self, load: Node) -> Node:
        forwarder, guards = self.forwarder, self.forwarder.program.guards
        if load.op is not ops.LOAD or not forwarder.block.is_unchanging(load):
            raise Declined("what is stored may change")
        holds, others = self.writer.tables.split(guards[load])
        terms = [self(term) for term in (others if holds[self.points].all() else guards[load])]
        copy = load.with_args([self(load.args[0])])
        guards[copy] = conjuncts([*guards[self.load], *without_implied(conjuncts(terms))])
        forwarder.loads[self.load].append(copy)
        return copy

    def _sum(self, form: Linear) -> Node:
        """The part that the writer's indices decide must be linear in the reader's."""
        total, known = Linear({}, form.constant), np.zeros(len(self.points), np.int64)
        for atom, factor in form.terms.items():
            if (table := self.writer.tables[atom]) is None:
                total += Linear({self(atom): factor})
            else:
                known += table[self.points].astype(np.int64) * np.int64(int64.wrap(factor))
        total += self._fit(known)
        # In one order, equal sums are one node.
        ranks = self.forwarder.ranks
        terms = sorted(total.terms.items(), key=lambda term: ranks.setdefault(term[0], len(ranks)))
        return Linear(dict(terms), total.constant).emit(self.forwarder.build)

    def _fit(self, known: Table) -> Linear:
        if (known == known[0]).all():
            return Linear({}, int(known[0]))
        steps, columns = (known - known[0]).astype(float), self.columns
        factors = np.rint(np.linalg.lstsq(columns.T @ columns, columns.T @ steps)[0])
        if abs(steps).max() >= 2**50 or (columns @ factors != steps).any():
            raise Declined("the writer's index is not linear in the reader's")
        *slopes, start = map(int, factors)
        return Linear(dict(zip(self.variables, slopes, strict=True)), int(known[0]) + start)

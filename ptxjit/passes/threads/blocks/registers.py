"""Runs a block in the lanes of one warp, with its shared memory in their registers.

An element of shared memory lives in the lane of the thread that first stores to it. Each later
store is computed in that lane, whichever thread makes it, so only its operands may have to move.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ptxjit.analysis.tables import Table
from ptxjit.ir import ops
from ptxjit.ir.nodes import PARAM, Node, const
from ptxjit.passes.threads.blocks.cooperation import (
    Cooperation,
    cooperates,
    is_global_access,
    is_shared_access,
)
from ptxjit.passes.threads.blocks.dealing import Deal
from ptxjit.passes.threads.blocks.lanes import Lanes, Places, shuffle_sources
from ptxjit.passes.threads.blocks.lockstep import Lockstep, Threads
from ptxjit.passes.threads.combining.operations import Operation
from ptxjit.passes.threads.domain import COMMUTING_ATOMICS
from ptxjit.passes.threads.program import Declined, Guard, Repeat, Statement, effects, walk
from ptxjit.passes.threads.thread import Entry
from ptxjit.types import Number, boolean, uint32

IS_LAUNCHED = Node(PARAM, boolean)  # In a guard: whether the lanes stand for any block at all.

_MANY_MOVES = "its shared memory would take too many shuffles"


class InRegisters(Lockstep):
    def __init__(
        self,
        block: Cooperation,
        deal: Deal,
        entry: Entry,
        lane: Node,
        registers: Mapping[str, Node],
        most_moves: int,
    ) -> None:
        super().__init__(block, deal, entry, lane, registers)
        self.lanes, self.most_moves = Lanes(self.build, lane, deal.hands), most_moves
        order = np.argsort(np.concatenate([each.numbers for each in self.replicas]))
        self.homes = Places(*np.divmod(order, deal.hands))  # Of the user's threads.
        self.arrays: dict[ops.Allocation, tuple[Any, Places]] = {}  # The elements' type and homes.
        self.memory: list[Node | None] = []  # What each register holds, if anything yet.
        self.occupied: list[Table] = []  # The lanes in which it stands for an element.
        # The registers that each load or shuffle saw, and the place that each thread read.
        self.seen: dict[Node, tuple[Sequence[Node | None], Places]] = {}
        self.others: dict[bytes, Threads] = {}
        self.orders_global_memory = any(a is not b or block.around[a] for a, b in block.conflicts)
        self._check_outgoing_moves()

    def _check_outgoing_moves(self) -> None:
        """Declines a transposition, or the like, before its code is written."""
        statements = self.block.statements
        stores = (each for each in statements if each.op is ops.STORE and is_global_access(each))
        copied_out = {each.args[1] for each in stores}
        shared = [each for each in statements if is_shared_access(each)]
        if copied_out.isdisjoint(shared):
            return
        moves = set()
        for access in shared:
            if access.op.writes:
                self._targets(access)
            elif access in copied_out:
                homes, elements = self._elements(access)
                for replica in self.replicas:
                    places = homes[elements[replica.numbers]]
                    away = set(places.registers[places.lanes != self.lanes.numbers].tolist())
                    moves |= {(register, places.lanes.tobytes()) for register in away - {-1}}
            if len(moves) > self.most_moves:
                raise Declined(_MANY_MOVES, access.span)

    def is_special(self, statement: Node) -> bool:
        return statement.op.waits or is_shared_access(statement)

    def needs_all_hands(self, loop: Repeat) -> bool:
        return cooperates(loop)

    def run_special(self, statement: Node, guard: Guard) -> None:
        # Nothing sees the shared memory of a block that was never launched.
        guard = tuple(term for term in guard if term is not IS_LAUNCHED)
        if statement.op is ops.STORE:
            self._store(statement, guard)
        elif statement.op is ops.LOAD:
            homes, elements = self._elements(statement)
            self.seen[statement] = tuple(self.memory), homes[elements]
        elif statement.op is ops.SHUFFLE:
            places = self.homes[self._shuffled(statement)]
            self.seen[statement] = self._held(statement.args[1], places), places
        elif statement.op is ops.ATOMIC:
            self._update(statement, guard)
        elif self.orders_global_memory:
            self.build.op(ops.SYNC_WARP, None, const(uint32, -1))

    def shortcut(self, threads: Threads, node: Node) -> Node | None:
        if (value := super().shortcut(threads, node)) is not None:
            return value
        if node.type is boolean and (table := self.tables[node]) is not None:
            return self.lanes.among(table[threads.numbers], threads.numbers >= 0)
        if node in self.seen:
            return self._gather(*self.seen[node], threads, node)
        is_source = node.op in (PARAM, ops.REGISTER) or not node.op.pure
        if threads in self.replicas or not is_source:
            return None
        values = self._held(node, self.homes[threads.numbers])
        if not self.block.varies(node):
            return next(filter(None, values))
        return self._gather(values, self.homes, threads, node)

    def before_diverging(self, replicas: Sequence[Threads], body: Sequence[Statement]) -> None:
        """All lanes must take part in a shuffle, so whatever `body` has read is fetched now."""
        used, inside = list(effects(body)), set(effects(body))
        for loop in (each for each in walk(body) if isinstance(each, Repeat)):
            used += [loop.count, *self.program.guards[loop], *(e.result for e in loop.carried)]
        sources = set().union(*map(self.program.sources, used))
        for node in [each for each in self.seen if each in sources and each not in inside]:
            for replica in replicas:
                replica[node]

    def state(self, loop: Repeat) -> list[Node]:
        return [self.memory[at] or const(type, 0) for at, type in self._written_in(loop).items()]

    def set_state(self, loop: Repeat, values: list[Node]) -> None:
        for at, value in zip(self._written_in(loop), values, strict=True):
            self.memory[at] = value
        for each in effects(loop.body):
            self.seen.pop(each, None)

    def _written_in(self, loop: Repeat) -> dict[int, Number]:
        found: dict[int, Number] = {}
        for each in effects(loop.body):
            if each.op.writes and is_shared_access(each):
                registers = set(self._targets(each).registers.tolist()) - {-1}
                found |= dict.fromkeys(sorted(registers), each.args[1].type)
        return found

    def _held(self, node: Node, places: Places) -> list[Node | None]:
        """Its value in each replica that is among `places`."""
        needed = set(places.registers.tolist())
        return [each[node] if at in needed else None for at, each in enumerate(self.replicas)]

    def _gather(
        self, registers: Sequence[Node | None], places: Places, threads: Threads, node: Node
    ) -> Node:
        places = places[threads.numbers]
        stays = (places.registers < 0) | (places.lanes == self.lanes.numbers)
        if not stays.all() and (self.is_diverged or not isinstance(node.type, Number)):
            raise Declined("threads pass values on in a loop whose length differs", node.span)
        if len(self.lanes.moves) > self.most_moves:
            raise Declined(_MANY_MOVES, node.span)
        return self.lanes.gather(registers, places, node.type)

    def _elements(self, access: Node) -> tuple[Places, Table]:
        """The homes of the array's elements, and which of them each thread may touch, or -1."""
        offsets = self.tables.offsets(access.args[0])
        if offsets is None:
            raise Declined("an index of shared memory is only known at run time", access.span)
        allocation = self.block.array_of(access).attr
        type = access.type or access.args[1].type
        if allocation not in self.arrays and isinstance(type, Number):
            nbytes = allocation.nbytes or self.block.kernel.facts.hardware.block_shared_bytes
            nowhere = np.full(nbytes // type.itemsize + 1, -1, np.int16)
            self.arrays[allocation] = type, Places(nowhere, nowhere.copy())
        known, homes = self.arrays.get(allocation, (None, self.homes))
        if known is not type or (offsets % type.itemsize).any():
            raise Declined("shared memory holds elements of several types", access.span)
        elements, runs = offsets // type.itemsize, self.tables.split(self.program.guards[access])[0]
        return homes, np.where(runs & (elements >= 0) & (elements < len(homes.lanes)), elements, -1)

    def _targets(self, store: Node) -> Places:
        """Where each thread's store goes. Elements that have no home yet get one."""
        homes, elements = self._elements(store)
        for replica in self.replicas:
            own = elements[replica.numbers]
            is_new = (own >= 0) & (homes.registers[own] < 0)
            if is_new.any():
                homes.registers[own[is_new]] = len(self.memory)
                homes.lanes[own[is_new]] = np.flatnonzero(is_new)
                self.memory.append(None)
                self.occupied.append(is_new)
        return homes[elements]

    def _store(self, store: Node, guard: Guard) -> None:
        build, targets = self.build, self._targets(store)
        conditions = self.tables.split(guard)[1]
        is_selective = self.is_diverged or any(map(self.block.varies, conditions))
        for at in sorted(set(targets.registers.tolist()) - {-1}):
            writers, numbers = np.flatnonzero(targets.registers == at), np.full(self.deal.hands, -1)
            numbers[targets.lanes[writers]] = writers
            if is_selective and (numbers >= 0).sum() < len(writers):
                raise Declined("data decide which thread stores to an element", store.span)
            threads = self._threads(numbers, store)
            value = threads[store.args[1]]
            tests = self.lanes.among(numbers >= 0, self.occupied[at]), threads.holds(conditions)
            self.memory[at] = build.select(build.all(tests), value, self.memory[at] or value)

    def _update(self, atomic: Node, guard: Guard) -> None:
        """Atomics on one element have no order, so their operands are merged first."""
        build, operation = self.build, Operation(atomic.attr, atomic.type)
        targets = self._targets(atomic)
        places = {
            each for each in zip(targets.registers, targets.lanes, strict=True) if each[0] >= 0
        }
        commutes = atomic.attr in COMMUTING_ATOMICS and atomic.type.bits >= 32
        if len(places) > 1 or not commutes or self.is_diverged or self.program.is_used(atomic):
            raise Declined("an atomic on shared memory is more than a total", atomic.span)
        for at, lane in places:
            total = operation.identity
            for replica in self._taking_part(atomic):
                operand = build.select(
                    replica.holds(guard), replica[atomic.args[1]], operation.identity
                )
                total = operation.merge(build, total, operand)
            total, old = operation.across_lanes(build, total, self.deal.hands), self.memory[at]
            new = operation.merge(build, old or total, total)
            if old and atomic.type.is_float and atomic.attr in ("min", "max"):
                new = build.select(build.compare(old, "==", old), new, old)  # A NaN stays.
            is_home = self.lanes.among(self.lanes.numbers == lane, self.occupied[at])
            self.memory[at] = build.select(is_home, new, old or new)

    def _threads(self, numbers: Table, store: Node) -> Threads:
        replica = self.replicas[int(self.homes.registers[numbers.max()])]
        if ((numbers < 0) | (numbers == replica.numbers)).all():
            return replica
        if self.is_diverged:
            raise Declined("threads pass values on in a loop whose length differs", store.span)
        return self.others.setdefault(numbers.tobytes(), Threads(self, numbers, self.registers))

    def _shuffled(self, shuffle: Node) -> Table:
        """The thread that each reads from, or -1 unless both make the shuffle."""
        own, sources = self.tables.threads, shuffle_sources(shuffle, self.tables)
        runs = self.tables.split(self.program.guards[shuffle])[0]
        return np.where(runs & np.isin(sources, own[runs]), sources, -1)

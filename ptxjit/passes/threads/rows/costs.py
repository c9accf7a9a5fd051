"""Chooses how many rows a block takes and how many threads each gets, if that pays at all.

Times are in cycles of one multiprocessor. They need only rank the choices.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ptxjit.analysis.cost import code_size
from ptxjit.ir import ops
from ptxjit.ir.facts import Facts
from ptxjit.ir.nodes import CONST, Node
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.passes.threads.program import Declined, constant, effects
from ptxjit.passes.threads.rows.plan import Plan
from ptxjit.passes.threads.rows.stages import Stages
from ptxjit.passes.threads.rows.traffic import Traffic, Walk

_MAX_TILE_BYTES = 44 * 1024
_MAX_SHARED_BYTES = 48 * 1024 - 16  # Of a kernel's static memory, which has each row's results too.
_REGISTERS = 2**16
_MOST_REGISTERS = 128  # For a thread.
_MAX_CODE = 1600  # In instructions, which keeps compiling quick.
_MEMORY_LATENCY = 1200  # Under load.
_BYTES_PER_CYCLE = 16  # A multiprocessor's share of the bandwidth, when all are loading.
_MOST_BYTES_PER_CYCLE = 48
_SHARED_BYTES_PER_CYCLE = 128
_ISSUES_PER_CYCLE = 4
_LINE, _SECTOR = 128, 32
_LEAST_CACHE = 28 * 1024
# Of speculation, for a row's first tile and for the others, by whether the terms have one sign.
_ROUNDS = {True: (4.5, 2.3), False: (16, 9)}
_ROUND_LATENCY = 300
_ATOMIC_CYCLES = 3  # If all are on one cell. `combine_atomics` would spare them.
_MERGED = 4  # Threads that `coarsen` makes one of.
_MARGIN = 0.8  # Of the plain kernel's time, since both are estimates.
_LEAST_GAIN = 1 / 64  # Cycles for each access of `brief_work`. A launch itself takes longer.


@dataclass
class _Work:
    """What one iteration of a loop costs."""

    stages: Stages
    length: int
    parallel: int  # Instructions.
    serial: int
    latency: int  # Of the chain.
    loaded: int  # Bytes that do not come from the cache.


def choose_plan(facts: Facts, traffic: Traffic, stages: list[Stages], threads: int) -> Plan | None:
    """None where the user's own launch, with `threads` for each row, is about as good."""
    model = Model(facts, traffic, stages, threads)
    best = min(model.plans(), key=model.rank, default=None)
    if best is None:
        if not traffic.main:
            return None
        raise Declined("an iteration does too much to repeat in each thread", stages[0].loop.span)
    least_gain = facts.hardware.brief_work * _LEAST_GAIN
    if model.time(best) + least_gain > _MARGIN * model.plain_time():
        return None
    return replace(best, resident_blocks=min(model.resident_blocks(best), model.queued(best)))


class Model:
    def __init__(self, facts: Facts, traffic: Traffic, stages: list[Stages], threads: int) -> None:
        assert facts.block is not None
        self.hardware, self.users_block = facts.hardware, math.prod(facts.block)
        self.traffic, self.stages, self.users_threads = traffic, stages, threads
        # As under `if threadIdx.x == 0`. The rest of the block then only takes up room.
        is_one_to_a_block = facts.blocks is not None and 1 < traffic.rows <= facts.blocks[0]
        self.users_rows = 1 if is_one_to_a_block else self.users_block
        self.work = [self._work(each) for each in stages]
        self.atomics = sum(each.op is ops.ATOMIC for each in effects(traffic.domain.program.body))
        self.item = min((each.size for each in traffic.main), default=4)

    def plans(self) -> Iterator[Plan]:
        traffic = self.traffic
        counts = [constant(each.loop.count) for each in self.stages]
        ends = [(n or 0) + traffic.starts[e.loop] for n, e in zip(counts, self.stages, strict=True)]
        run, longest_run = traffic.run_length(), max(map(traffic.run_length, traffic.lengths))
        chains = [each for each in self.stages if each.chain]
        may_speculate = all(each.are_sums and not traffic.starts[each.loop] for each in chains)
        for members, doublings in itertools.product((128, 256, 512), range(8)):
            rows = 1 << doublings
            team = members // rows
            if team < 2 or rows >= 2 * traffic.rows:
                continue
            depths = [(depth, False) for depth in (4, 8, 16, 32) if depth >= longest_run]
            if all(counts):
                depths.append((-(-max(ends) // (team * run)) * run, True))
            for depth, resident in depths:
                choices = [rows] if chains else [0]
                if chains and may_speculate and team >= WARP_SIZE and team * depth % 256 == 0:
                    choices.append(rows * WARP_SIZE)
                for chain_threads in choices:
                    plan = Plan(rows, team, depth, resident, chain_threads)
                    if self._fits(plan):
                        yield plan

    def _fits(self, plan: Plan) -> bool:
        code = plan.depth * sum(each.parallel for each in self.work)
        is_small = plan.depth <= 32 and code <= _MAX_CODE and plan.threads <= 1024
        tiles = plan.shared_bytes(self.stages)
        posted = plan.posted_bytes(self.stages, self.traffic.walk is Walk.ACROSS)
        has_room = tiles <= _MAX_TILE_BYTES and tiles + posted <= _MAX_SHARED_BYTES
        return is_small and has_room and self.resident_blocks(plan) > 0

    def rank(self, plan: Plan) -> float:
        """Of plans that look as fast, small blocks and long pieces of memory measure faster."""
        narrowness = 16 / self._piece(plan)
        # A few blocks that only read columns leave bandwidth to spare. Narrow stores always cost.
        only_reads = not any(each.node.op.writes for each in self.traffic.accesses)
        if self.queued(plan) == 1 and only_reads and self.traffic.walk is Walk.ACROSS:
            narrowness /= 16
        return self.time(plan) * (1 + plan.threads / 6000) * (1 + narrowness)

    def time(self, plan: Plan) -> float:
        hardware, traffic = self.hardware, self.traffic
        blocks = -(-traffic.rows // plan.rows)
        queued, resident = self.queued(plan), self.resident_blocks(plan)
        latency, issues, shared_bytes = _MEMORY_LATENCY if plan.resident else 300.0, 0.0, 0.0
        for each in self.work:
            tiles = -(-each.length // plan.width)
            chain, passes = float(min(plan.width, each.length) * each.latency), 1.0
            if plan.speculates and each.latency:
                first, later = _ROUNDS[each.stages.is_rising]
                passes = (first + later * (tiles - 1)) / tiles + bool(each.stages.outputs)
                chain = passes * (plan.segment * each.latency + _ROUND_LATENCY)
                issues += tiles * passes * (plan.segment * each.serial + 30) * plan.rows
            else:
                issues += each.length * each.serial * -(-plan.rows // WARP_SIZE)
            produce = plan.depth * each.parallel * 2 + 60
            if plan.resident:
                latency += produce + chain + 200
            else:
                latency += tiles * max(_MEMORY_LATENCY + produce, chain + 60) + 200
                latency += min(_MEMORY_LATENCY, chain)
            issues += tiles * (plan.depth * each.parallel + 12) * plan.members / WARP_SIZE
            issues += 30 * len(each.stages.reductions) * plan.members / WARP_SIZE
            staged = sum(node.type.itemsize for node in (*each.stages.inputs, *each.stages.outputs))
            shared_bytes += (1 + passes) * each.length * plan.rows * staged
        moved = self._bytes_of_a_row(plan, min(queued, resident)) * plan.rows
        share = _BYTES_PER_CYCLE * hardware.multiprocessors * queued / blocks
        # A load in flight holds a whole line of L1, which has only what shared memory leaves.
        taken = resident * (plan.shared_bytes(self.stages) + 2048) * 1.1  # It comes in steps.
        cache = _LEAST_CACHE + max(hardware.resident_shared_bytes - taken, 0)
        piece = self._piece(plan)
        lines = -(-piece // _LINE) + (0 if traffic.is_aligned else 0.75)
        other = Walk.ACROSS if traffic.walk is Walk.ALONG else Walk.ALONG
        return _overlapped(
            -(-queued // resident) * latency,
            queued * moved * max(1, _SECTOR / piece) / min(share, _MOST_BYTES_PER_CYCLE),
            queued * moved * (lines * _LINE / piece) * _MEMORY_LATENCY / cache,
            queued * issues / _ISSUES_PER_CYCLE,
            queued * shared_bytes / _SHARED_BYTES_PER_CYCLE,
            queued * plan.rows * self._scattered(other),
            self.atomics * traffic.rows * _ATOMIC_CYCLES,
        )

    def plain_time(self) -> float:
        hardware, traffic = self.hardware, self.traffic
        moved = traffic.rows * sum(map(traffic.bytes_of_a_row, (Walk.ALONG, Walk.ACROSS)))
        memory = moved / (_BYTES_PER_CYCLE * hardware.multiprocessors)
        if self.users_threads > 1:  # Each repeats all loops but the last, though some are merged.
            each_row = sum(each.length * (each.parallel + each.serial) for each in self.work[:-1])
            repeats = traffic.rows * self.users_threads / (_MERGED * WARP_SIZE)
            return max(memory, each_row * repeats / hardware.multiprocessors / _ISSUES_PER_CYCLE)
        blocks = -(-traffic.rows // (self.users_rows * hardware.multiprocessors))
        threads = blocks * min(self.users_rows, traffic.rows)
        warps = max(-(-threads // WARP_SIZE), blocks)
        latency = issues = 0.0
        for each in self.work:
            # Unrolling keeps several loads in flight, and a line serves several iterations.
            wait = (
                _MEMORY_LATENCY / (16 if traffic.walk is Walk.ACROSS else 32) if each.loaded else 0
            )
            latency += each.length * (wait + max(each.latency, each.parallel + each.serial))
            issues += each.length * (each.parallel + each.serial) * warps
        return _overlapped(
            -(-blocks * self.users_block // hardware.resident_threads) * latency,
            memory,
            issues / _ISSUES_PER_CYCLE,
            threads * self._scattered(Walk.ALONG),
        )

    def _scattered(self, walk: Walk) -> float:
        """The time of a row's accesses of one kind, where each lane touches a line of its own."""
        traffic, total = self.traffic, 0.0
        for access in (each for each in traffic.accesses if each.walk is walk):
            length = traffic.lengths[access.loop]
            cost = 0.2 / traffic.run_length(access.loop) + 0.1 * min(access.size, 4)
            # Short rows share lines with their neighbours.
            cost *= min(1, length * access.size / (2 * _LINE)) if walk is Walk.ALONG else 4
            total += length * cost * (2 if access.node.op.writes else 1)
        return total

    def queued(self, plan: Plan) -> int:
        """The blocks that the busiest multiprocessor gets."""
        return -(-self.traffic.rows // (plan.rows * self.hardware.multiprocessors))

    def resident_blocks(self, plan: Plan) -> int:
        """How many blocks a multiprocessor holds at once."""
        loaded = [each.loaded or 4 for each in self.work]
        arrays = {a.place.base: max(a.size, 4) for a in self.traffic.main if a.node.op.reads}
        held = max(sum(arrays.values()), *loaded) if plan.resident else max(loaded)
        longest = max(each.parallel + each.serial for each in self.work)
        # With fewer than these the assembler waits for each load, or spills.
        fewest = 48 if longest <= 24 and not plan.speculates else 64 if longest <= 60 else 96
        registers = max(fewest, 28 + plan.depth * held // 4)
        if registers > _MOST_REGISTERS:
            return 0
        # Each variable of a loop is live in two copies while a team pools them.
        words = max(sum(-(-v.type.itemsize // 4) for v in e.loop.variables) for e in self.stages)
        registers = min(registers + max(2 * words - 8, 0), _MOST_REGISTERS)
        return min(
            self.hardware.resident_threads // plan.threads,
            self.hardware.resident_shared_bytes // (plan.shared_bytes(self.stages) + 2048),
            _REGISTERS // (registers * plan.threads),
        )

    def _bytes_of_a_row(self, plan: Plan, resident_blocks: int) -> float:
        """Those that a later loop touches again are in registers, or may be in the L2 cache."""
        traffic, hardware = self.traffic, self.hardware
        distinct: dict[object, int] = {}
        total = 0
        for each in (each for each in traffic.accesses if each.walk is not Walk.CACHED):
            key, nbytes = (each.place.base, each.node.op), each.size * traffic.lengths[each.loop]
            distinct[key] = max(distinct.get(key, 0), nbytes)
            total += nbytes
        once = sum(distinct.values())
        in_use = once * plan.rows * resident_blocks * hardware.multiprocessors
        cost = 0 if plan.resident else min(0.2 + 0.6 * in_use / hardware.cache_bytes, 1)
        return once + cost * (total - once)

    def _piece(self, plan: Plan) -> int:
        """The bytes side by side in one access of a warp."""
        traffic = self.traffic
        if traffic.walk is Walk.ACROSS:
            is_whole = plan.rows >= traffic.rows  # Then each line follows the one before.
            return self.item * (WARP_SIZE if is_whole else min(plan.rows, WARP_SIZE))
        runs = map(traffic.run_length, [None] if plan.resident else traffic.lengths)
        return self.item * min(plan.team, WARP_SIZE) * min(runs)

    def _work(self, stages: Stages) -> _Work:
        program, loop = self.traffic.domain.program, stages.loop
        chain = {each.param for each in stages.chain}
        # For each node of the loop, the cycles since the start of the chain's iteration.
        depths: dict[Node, int] = {}

        def visit(node: Node) -> int:
            if node not in depths and node.op is not CONST and program.changes_in(node, loop):
                before = max(map(visit, program.operands(node)), default=0)
                is_serial = (
                    node.args and node.op.pure and not chain.isdisjoint(program.sources(node))
                )
                depths[node] = before + _latency(node) if is_serial else 0
            return depths.get(node, 0)

        latency = max((visit(each.following) for each in stages.chain), default=0)
        serial = code_size(node for node, depth in depths.items() if depth)
        for node in (*stages.early, *stages.late, *(each.following for each in loop.carried)):
            visit(node)
        rest = [node for node in depths if node.args and node.op is not ops.ADDRESS]
        streamed = [
            a for a in self.traffic.accesses if a.loop is loop and a.walk is not Walk.CACHED
        ]
        staged = len(stages.inputs) + len(stages.common_inputs) + len(stages.outputs)
        return _Work(
            stages,
            self.traffic.lengths[loop],
            parallel=max(code_size(rest) - serial, 1),
            serial=serial + -(-staged // 4),
            latency=max(latency + 1, 2 * serial + staged) if chain else 0,
            loaded=sum(each.size for each in streamed if each.node.op.reads),
        )


def _latency(node: Node) -> int:
    return code_size([node]) * (8 if node.args[-1].type.itemsize == 8 else 4)


def _overlapped(*times: float) -> float:
    """The time of things that overlap, though never quite."""
    return float(sum(time**3 for time in times) ** (1 / 3))

"""Chooses the tile, by a rough count of the cycles that the busiest multiprocessor would take."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.analysis.cost import code_size
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.passes.threads.program import constant
from ptxjit.passes.threads.tiling import matrices
from ptxjit.passes.threads.tiling.contraction import SIDE_USES, Contraction, Sum, Uses
from ptxjit.passes.threads.tiling.sides import SIDES
from ptxjit.passes.threads.tiling.tile import Ring, Round, Shape, run_length, stored_type
from ptxjit.types import boolean

_WARPS = (4, 2), (2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1)
_ELEMENTS = (8, 8), (16, 4), (4, 16), (12, 6), (8, 6), (4, 8), (8, 4), (4, 4), (4, 2)
_FEW_ELEMENTS = (2, 2), (2, 1), (1, 1)
_MATRIX_ELEMENTS = (4, 8), (4, 4), (2, 4), (2, 2)
_DEPTHS = 8, 16, 32, 64

_SHARED_BYTES = 47 * 1024
_REGISTERS = 2**16  # Of a multiprocessor.
_MOST_REGISTERS = 192  # Of a thread, leaving room for a poor estimate.
_SPARE_REGISTERS = 18
_SIZE_REGISTERS = 12  # For sizes that are not constants.
_SCHEDULERS = 4
_MOST_RESIDENT_BLOCKS = 16
_LATENCY = 800  # Cycles for a load from global memory.
_SLOWEST_LOAD = 1300  # Of a lone block's round, if that comes from beyond the L2 cache.
_LOAD_CYCLES = 4  # Of a scheduler, for each load of a warp that finds its line in L1.
_BUSY = 0.8, 0.96, 0.98  # How busy a scheduler is kept by one warp, by two, and by more.
_LONE_BLOCK = 1.04  # Nothing else runs while it waits at a barrier.
_SMALL_BLOCK = 1.08  # Measured, for one with fewer warps than there are schedulers.
_ITERATION = 32  # Cycles lost at the end of a loop's body, which reads cannot move across.
_UNTILED_BYTES = 6  # That a multiprocessor draws from memory in a cycle, with few loads in flight.
_DEPTH_PENALTY = 0.002  # Settles near ties in favour of less code.
_DIVISION = 12  # Instructions that take a step's number apart.
_MATRIX_CYCLES = 4  # For each of a thread's results.

_UNROLLED_SIZE = 700  # Instructions. Compile time grows with it.
_MAX_STEP_SIZE = 24  # With more arithmetic than this, loads are not what takes the time.
_MAX_TILE_WORK = 100  # Of a thread in one step. A larger tile saves next to nothing more.
_MOST_SLOTS = 32
_FEWEST_POINTS = 4  # On each side.
_FEWEST_STEPS = 12
_BRIEF_STEPS = 128  # For each access of `Hardware.brief_work`, since these mostly hit the cache.


def choose_shape(contraction: Contraction) -> Shape | None:
    """None if the kernel is better left as it is."""
    model = Model(contraction)
    steps = sum(each.steps for each in model.sums)
    if min(model.sizes) < _FEWEST_POINTS or steps < _FEWEST_STEPS:
        return None
    if model.points * steps < _BRIEF_STEPS * model.hardware.brief_work:
        return None
    if any(code_size(each.work) > _MAX_STEP_SIZE for each in contraction.sums):
        return None
    fewest, best = model.untiled_cycles(), None
    for outline in model.outlines():
        if model.fewest_cycles(outline) < fewest:
            for cycles, shape in model.choices(outline):
                if cycles < fewest:
                    fewest, best = cycles, shape
    return best


class _Costs(NamedTuple):
    """Of one round, for one warp."""

    issue: float  # Cycles of its scheduler.
    shared: float  # Cycles of the L1 cache, which is also the shared memory.
    registers: int
    shared_bytes: int  # For the block.


@dataclass
class _Weights:
    """A total in which each part counts once for each of a thread's rows and columns it uses."""

    parts: Counter[tuple[bool, bool]]

    @staticmethod
    def of(parts: Iterable[tuple[Uses, int]]) -> _Weights:
        found = Counter[tuple[bool, bool]]()
        for uses, weight in parts:
            found[SIDE_USES[0] in uses, SIDE_USES[1] in uses] += weight
        return _Weights(found)

    def total(self, shape: Shape) -> int:
        rows, columns = shape.elements
        return sum(
            weight * (rows if by_row else 1) * (columns if by_column else 1)
            for (by_row, by_column), weight in self.parts.items()
        )


class _SumModel:
    def __init__(self, contraction: Contraction, total: Sum) -> None:
        self.operands, uses = total.operands, contraction.uses
        self.counts = [constant(loop.extent) for loop in total.nest.loops]
        self.steps = contraction.size(total.nest.loops)
        self.loads = {each: len(contraction.loads_in(each)) for each in total.operands}
        # A staged test around a step costs one comparison, and then predicates the rest.
        tested = [n for n in total.work if n.op is ops.SELECT and n.args[0] in total.operands]
        work = [(uses(n), code_size([n]) * _words(n)) for n in total.work if n not in tested]
        self.work = _Weights.of(work + [(uses(each.args[0]), 1) for each in tested])
        held = [*(each.param for each in total.nest.carried), *total.constants]
        self.held = _Weights.of((uses(node), _words(node)) for node in held)

    def round(self, shape: Shape, wanted: int) -> Round:
        """If it can, a round makes whole passes of the inner loops, whose counters then fold."""
        whole = 1
        for count in self.counts[:-1]:
            if not count or whole * count > 2 * wanted:
                break
            whole *= count
        depth = whole * max(round(wanted / whole), 1)
        units = [each.width for each in self.operands.values() if each.along_steps]
        if shape.uses_matrices:
            return Round(wanted, wanted)
        if any(depth % each for each in units):
            depth = wanted
        # Two sets of registers take turns to hold the operands, so even numbers do best.
        even = [steps for steps in range(2, depth + 1, 2) if depth % steps == 0]
        choices = even or [steps for steps in range(2, depth + 1) if depth % steps == 0]
        reads = sum(shape.elements[layout.side] for layout in self.operands.values())
        size = self.work.total(shape) + reads
        short = [steps for steps in choices if steps * size <= _UNROLLED_SIZE]
        return Round(depth, max(short, default=choices[0]))

    def step_cycles(self, shape: Shape) -> int:
        """Those in which a warp issues one step's arithmetic, and reads its operands."""
        reads = (shape.elements[own.side] * _words(node) for node, own in self.operands.items())
        return self.work.total(shape) + sum(reads)

    def costs(self, shape: Shape, round: Round) -> _Costs | None:
        depth, first = round.depth, self.counts[0]
        divides = len(self.counts) > 1 and not (
            first and (depth % first == 0 or first % depth == 0)
        )
        work = self.work.total(shape)
        if work > _MAX_TILE_WORK:
            return None
        if shape.uses_matrices:
            work = math.prod(shape.elements) * _MATRIX_CYCLES // matrices.DEPTH
        issue, shared, size = depth * work + _ITERATION * (depth / round.unrolled - 0.5), 0.0, 0
        registers = _SPARE_REGISTERS + self.held.total(shape)
        for operand, layout in self.operands.items():
            side, along_steps, width = layout
            ring = Ring.of(shape, layout, depth)
            transposes = along_steps and ring.step > 1
            count, words = shape.elements[side], _words(operand)
            slots = -(-shape.size(side) * depth // (width * shape.threads))
            if slots > _MOST_SLOTS:
                return None
            reads = depth * count / (matrices.DEPTH if shape.uses_matrices else 1)
            # What arrives from memory competes with arithmetic for the register file.
            issue += 0 if shape.uses_matrices else reads * words
            issue += slots * (4 * self.loads[operand] + width * words * (2 + transposes))
            issue += slots * _DIVISION * divides
            shared += reads * max(words / 2, 1 / run_length(count, [operand]))
            shared += slots * width * words * (5 if transposes else 2)
            is_held = operand.type is not boolean  # A test is soon a predicate.
            registers += (2 * count + slots * width) * words + slots if is_held else count
            size += ring.length * stored_type(operand).itemsize
        return _Costs(issue, shared, registers, size + WIDEST_ACCESS * len(self.operands))


class Model:
    def __init__(self, contraction: Contraction) -> None:
        self.hardware = contraction.kernel.facts.hardware
        self.sizes = [contraction.size(side) for side in contraction.sides]
        self.batch = contraction.size(contraction.batch)
        self.points = math.prod(self.sizes) * self.batch
        self.sums = [_SumModel(contraction, each) for each in contraction.sums]
        self.is_exact, self.can_merge = contraction.is_exact, not contraction.domain.is_split
        self.uses_matrices = matrices.can_multiply(contraction)

    def outlines(self) -> list[Shape]:
        """The shapes to consider, without their rounds."""
        tiles: tuple[tuple[int, int], ...]
        tiles = _MATRIX_ELEMENTS if self.uses_matrices else _ELEMENTS + _FEW_ELEMENTS
        if not self.is_exact:  # The others serve only to fit a size that is known.
            tiles = tuple(each for each in tiles if math.prod(each).bit_count() == 1)
        pairs = itertools.product(_WARPS, tiles)
        return [Shape(*pair, uses_matrices=self.uses_matrices) for pair in pairs]

    def choices(self, outline: Shape) -> Iterator[tuple[float, Shape]]:
        """`outline` at each depth that fits, after its cycles."""
        # Tensor cores finish a shallow round before the next has arrived.
        is_long = self.uses_matrices and all(each.steps >= _DEPTHS[1] for each in self.sums)
        for depth in _DEPTHS[1:] if is_long else _DEPTHS:
            rounds = tuple(each.round(outline, depth) for each in self.sums)
            if (choice := self.estimate(replace(outline, rounds=rounds))) is None:
                break
            yield choice

    def fewest_cycles(self, shape: Shape) -> float:
        """A bound under `estimate` for any rounds, from the arithmetic and the reads alone."""
        if self.uses_matrices:
            return 0
        issue = sum(each.steps * each.step_cycles(shape) for each in self.sums)
        return self._blocks(shape) * math.prod(shape.warps) / _SCHEDULERS / _BUSY[-1] * issue

    def _blocks(self, shape: Shape) -> float:
        """How many the busiest multiprocessor runs."""
        multiprocessors = self.hardware.multiprocessors
        if self.is_exact:
            return -(-self.batch * shape.tiles(self.sizes) // multiprocessors)
        # Sizes were rounded up to powers of two. On average, half a tile hangs over each edge.
        tiles = math.prod(0.75 * self.sizes[side] / shape.size(side) + 0.5 for side in SIDES)
        return self.batch * tiles / multiprocessors + 0.5

    def estimate(self, shape: Shape) -> tuple[float, Shape] | None:
        """The cycles, and the shape with how many of its blocks are resident."""
        hardware, costs = self.hardware, []
        for each, round in zip(self.sums, shape.rounds, strict=True):
            if round.depth > each.steps or (own := each.costs(shape, round)) is None:
                return None
            costs.append(own)
        registers = max(each.registers for each in costs) + (
            0 if self.is_exact else _SIZE_REGISTERS
        )
        registers += -registers % 8
        shared_bytes = sum(each.shared_bytes for each in costs)
        if (
            registers > min(_MOST_REGISTERS, hardware.thread_registers)
            or shared_bytes > _SHARED_BYTES
        ):
            return None
        blocks = -(-self.batch * shape.tiles(self.sizes) // hardware.multiprocessors)
        resident = min(
            _REGISTERS // (registers * shape.threads),
            max(hardware.resident_shared_bytes // (shared_bytes + 1024), 1),
            hardware.resident_threads // shape.threads,
            _MOST_RESIDENT_BLOCKS,
            blocks,
        )
        waves: float
        waves, rest = divmod(blocks, resident)
        if not self.is_exact:
            waves, rest = max(self._blocks(shape) / resident, 1), 0
        cycles = waves * self._wave(shape, costs, resident)
        cycles += self._wave(shape, costs, rest) if rest else 0
        return cycles, replace(shape, resident_blocks=resident)

    def untiled_cycles(self) -> float:
        """At best. Merged threads share many loads, unless a division hides who is near."""
        warps = self.points / ops.WARP_SIZE / self.hardware.multiprocessors / _SCHEDULERS
        total = 2.0 * _LATENCY
        for each in self.sums:
            loads = sum(count * _words(operand) for operand, count in each.loads.items())
            loads *= 1 if self.can_merge else _LOAD_CYCLES
            issue = warps * (sum(each.work.parts.values()) + loads)
            memory = self._bytes_of_a_step(each) / _UNTILED_BYTES / self.hardware.multiprocessors
            total += each.steps * max(issue, memory, _LATENCY / 16)
        return total

    def _bytes_of_a_step(self, total: _SumModel) -> int:
        operands = total.operands.items()
        return self.batch * sum(self.sizes[own.side] * int(n.type.itemsize) for n, own in operands)

    def _wave(self, shape: Shape, costs: list[_Costs], blocks: int) -> float:
        warps = blocks * math.prod(shape.warps)
        sharing = -(-warps // _SCHEDULERS)
        pace = sharing / _BUSY[min(sharing, len(_BUSY)) - 1]
        pace *= _SMALL_BLOCK if math.prod(shape.warps) < _SCHEDULERS else 1
        pace *= _LONE_BLOCK if blocks == 1 else 1
        total = 2 * _LATENCY + pace * (100 + (4 + shape.elements[0]) * math.prod(shape.elements))
        for each, (depth, _), own in zip(self.sums, shape.rounds, costs, strict=True):
            busy = max(pace * own.issue, warps * own.shared) * (1 + depth * _DEPTH_PENALTY)
            is_far = (
                blocks == 1 and each.steps * self._bytes_of_a_step(each) > self.hardware.cache_bytes
            )
            total += (each.steps / depth + 0.5) * max(busy, _SLOWEST_LOAD if is_far else _LATENCY)
        return total


def _words(node: Node) -> int:
    return -(-getattr(node.type, "itemsize", 8) // 4)

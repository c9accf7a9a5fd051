"""Builds the coarsened kernel: lanes in lockstep in the interior, and one by one elsewhere."""

from __future__ import annotations

import math
from functools import reduce

from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.builder import Builder
from ptxjit.frontend.ir.nodes import RETURN, Block, Copies, Function, Node, clone_blocks, const
from ptxjit.frontend.passes.assumptions import register_ranges
from ptxjit.frontend.passes.coarsening.interior import Interior
from ptxjit.frontend.passes.coarsening.layout import Layout, choose_layout
from ptxjit.frontend.passes.coarsening.lockstep import Lockstep
from ptxjit.frontend.passes.coarsening.thread import AXES, Thread, as_thread, is_independent
from ptxjit.frontend.passes.coarsening.variance import find_variance
from ptxjit.frontend.passes.linear import Linear
from ptxjit.frontend.passes.simplify import simplify
from ptxjit.frontend.passes.strength import reduce_strength
from ptxjit.types import boolean, int32, int64

FEWEST_THREADS = 2**14  # A smaller launch is over before this could repay its compile.
_MAX_NODES = 600
_MAX_BLOCKS = 150


def coarsen(kernel: Function) -> None:
    facts = kernel.facts
    if facts.block is None or facts.max_grid is None or facts.blocks is None:
        return
    if facts.blocks[0] * math.prod(facts.block) < FEWEST_THREADS or not is_independent(kernel):
        return
    if len(kernel.blocks()) > _MAX_BLOCKS or len(list(kernel.nodes())) > _MAX_NODES:
        return
    anywhere = as_thread(kernel)
    if anywhere is None:
        return
    reduce_strength(anywhere.function)
    simplify(anywhere.function)
    interior = Interior(anywhere.copy())
    variance = find_variance(interior.thread)
    layout = None if variance is None else choose_layout(interior, variance)
    if variance is None or layout is None:
        return

    start = _Start(kernel, layout)
    inside, outside = start.build.branch(start.test(interior))
    lanes = layout.all_lanes()
    start.build.block = inside
    arguments = {lane: start.arguments([const(int64, n) for n in lane]) for lane in lanes}
    Lockstep(interior.thread, variance, lanes).emit(inside, arguments)
    start.build.block = outside
    _one_by_one(start, anywhere)


class _Start:
    """Gives the kernel a new entry, which finds the index of its first lane."""

    def __init__(self, kernel: Function, layout: Layout) -> None:
        assert kernel.facts.block is not None
        self.layout = layout
        self.block = kernel.facts.block
        self.params = kernel.entry.params
        kernel.entry = Block()
        kernel.entry.params = list(self.params)
        kernel.coarsening = layout.lanes
        self.build = build = Builder(kernel.entry)
        ranges = register_ranges(kernel.facts)

        def register(name: str, divisor: int = 1) -> Node:
            low, high = ranges[name]
            return build.op(ops.REGISTER, int32, attr=name, range=(low, high // divisor))

        if layout.lanes == (1, 1, 1):
            self.grid = [register(f"nctaid.{axis}") for axis in "xyz"]
        else:
            self.grid = [build.add_param(kernel.entry, int32, f"gridDim.{axis}") for axis in "xyz"]
            kernel.signature = kernel.signature._replace(
                args=(*kernel.signature.args, *[int32] * 3)
            )
            for extent, name in zip(self.grid, "xyz", strict=True):
                extent.range = ranges[f"nctaid.{name}"]

        places = self._places([register(f"tid.{axis}") for axis in "xyz"])
        self.first = []
        for axis, name in enumerate("xyz"):
            lanes = layout.lanes[axis]
            tile = Linear({register(f"ctaid.{name}", lanes): self.block[axis] * lanes})
            spread = lanes if axis in layout.adjacent else 1
            self.first.append((tile + places[axis] * spread).emit(build))

    def _places(self, registers: list[Node]) -> list[Linear]:
        """Where this thread is in its block, on each axis."""
        if self.layout.digits == tuple((axis, n) for axis, n in enumerate(self.block) if n > 1):
            return [Linear({register: 1}) for register in registers]
        strides = 1, self.block[0], self.block[0] * self.block[1]
        number = Linear(dict(zip(registers, strides, strict=True))).emit(self.build)
        places, weights = [Linear()] * 3, [1, 1, 1]
        for axis, radix in self.layout.digits:
            places[axis] += Linear({self.build.binary(ops.MOD, number, radix): weights[axis]})
            number = self.build.binary(ops.FLOORDIV, number, radix)
            weights[axis] *= radix
        return places

    def gap(self, axis: int) -> int:
        """From one lane's index to the next."""
        return 1 if axis in self.layout.adjacent else self.block[axis]

    def arguments(self, lane: list[Node]) -> list[Node]:
        """The parameters of a `Thread`."""
        build = self.build
        offsets = [build.binary(ops.MUL, lane[axis], self.gap(axis), ops.EXACT) for axis in AXES]
        pairs = zip(self.first, offsets, strict=True)
        return [*self.params, *self.grid, *(build.binary(ops.ADD, *p, ops.EXACT) for p in pairs)]

    def is_launched(self, indices: list[Node]) -> Node:
        """The grid was rounded up, so the last lanes may be threads that the user never had."""
        build = self.build
        sizes = [Linear({self.grid[axis]: self.block[axis]}).emit(build) for axis in AXES]
        return self._all([build.compare(indices[axis], "<", sizes[axis]) for axis in AXES])

    def test(self, interior: Interior) -> Node:
        """Whether every lane is launched and in the interior."""
        build, thread = self.build, interior.thread
        last = [const(int64, lanes - 1) for lanes in self.layout.lanes]
        tests = [self.is_launched(self.arguments(last)[-3:])]
        known = Copies(zip(thread.function.entry.params, [*self.params, *self.grid], strict=False))

        def computed(node: Node) -> Node:
            # What was known of it where it stood, such as that it does not wrap, is not known here.
            if node.args and node not in known:
                known[node] = build.op(node.op, node.type, *map(computed, node.args))
            return known[node]

        for form in interior.conditions:
            on_indices, rest = Linear(), Linear({}, form.constant)
            for atom, factor in form.terms.items():
                if atom in thread.indices:
                    axis = thread.indices.index(atom)
                    on_indices += Linear({self.first[axis]: factor})
                    rest += min(0, factor * self.gap(axis) * (self.layout.lanes[axis] - 1))
                else:
                    rest += Linear({computed(atom): factor})
            if min(on_indices.terms.values()) > 0:
                tests.append(build.compare(on_indices.emit(build), ">=", (rest * -1).emit(build)))
            else:
                tests.append(build.compare((on_indices * -1).emit(build), "<=", rest.emit(build)))
        return self._all(tests)

    def _all(self, tests: list[Node]) -> Node:
        return reduce(lambda a, b: self.build.binary(ops.AND, a, b), tests, const(boolean, 1))


def _one_by_one(start: _Start, thread: Thread) -> None:
    build, lanes = start.build, start.layout.lanes
    header, latch = Block(), Block()
    build.jump(header, [const(int64, 0)])
    build.block = header
    rest = number = build.add_param(header, int64)
    lane = []
    for count in lanes:
        lane.append(build.binary(ops.MOD, rest, count))
        rest = build.binary(ops.FLOORDIV, rest, count)
    arguments = start.arguments(lane)
    run, skip = build.branch(start.is_launched(arguments[-3:]))
    Builder(skip).jump(latch)

    clones = clone_blocks(thread.function.blocks(), Copies())
    Builder(run).jump(clones[thread.function.entry], arguments)
    for block in clones.values():
        block.cold = True
        if block.exit.op is RETURN:
            Builder(block).jump(latch)

    build.block = latch
    following = build.binary(ops.ADD, number, 1)
    build.block, done = build.branch(build.compare(following, "<", math.prod(lanes)))
    build.jump(header, [following])
    done.exit = Node(RETURN, None)
    header.cold = header.counted = True

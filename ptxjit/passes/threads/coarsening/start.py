"""Gives a coarsened kernel a new entry, which finds its replicas and tests where they lie."""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.analysis.grid import AXES
from ptxjit.analysis.intervals import recorded
from ptxjit.analysis.linear import Linear
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder, Operand
from ptxjit.ir.geometry import Geometry
from ptxjit.ir.nodes import Copies, Function, Node, const
from ptxjit.passes.threads.coarsening.interior import Interior
from ptxjit.passes.threads.coarsening.layout import Layout
from ptxjit.passes.threads.thread import Entry
from ptxjit.types import int64


class Start:
    def __init__(self, kernel: Function, layout: Layout) -> None:
        assert kernel.facts.block is not None
        self.layout = layout
        self.block = kernel.facts.block
        entry = Entry(kernel, Geometry(layout.replicas, is_reversible=layout.is_reversible))
        self.params, self.grid = entry.params, entry.grid
        self.build = build = Builder(kernel.entry)
        places = self._places([entry.register(f"tid.{axis}") for axis in "xyz"])
        self.origin, self.first = [], []  # The first index of the block, and of this thread.
        for axis, name in enumerate("xyz"):
            replicas = layout.replicas[axis]
            tile = Linear({entry.register(f"ctaid.{name}"): self.block[axis] * replicas})
            spread = replicas if axis in layout.adjacent else 1
            self.origin.append(tile.emit(build))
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

    def fills_tiles(self, axis: int) -> bool:
        """Whether the user's grid is known to need no rounding up."""
        low, high = recorded(self.grid[axis])
        return low == high and low % self.layout.replicas[axis] == 0

    def indices(self, replica: Sequence[Operand]) -> list[Node]:
        build, found = self.build, []
        for axis in AXES:
            gap = const(int64, 1 if axis in self.layout.adjacent else self.block[axis])
            offset = build.binary(ops.MUL, replica[axis], gap, ops.EXACT)
            found.append(build.binary(ops.ADD, self.first[axis], offset, ops.EXACT))
        return found

    def arguments(self, indices: list[Node]) -> list[Node]:
        """The parameters of a `Thread`."""
        return [*self.params, *self.grid, *indices]

    def is_launched(self, indices: list[Node]) -> Node:
        """The grid was rounded up, so the last replicas may be threads that the user never had."""
        build = self.build
        sizes = [Linear({self.grid[axis]: self.block[axis]}).emit(build) for axis in AXES]
        return build.all([build.compare(indices[axis], "<", sizes[axis]) for axis in AXES])

    def all_inside(self, interior: Interior, by_block: bool) -> Node:
        """Whether all this thread's replicas are in the interior; with `by_block`, the block's."""
        replicas = self.layout.replicas
        lows, highs = list(self.first), self.indices([count - 1 for count in replicas])
        for axis in AXES:
            if by_block and replicas[axis] > 1 and axis not in self.layout.adjacent:
                lows[axis], size = self.origin[axis], self.block[axis] * replicas[axis]
                highs[axis] = self.build.binary(ops.ADD, lows[axis], size - 1, ops.EXACT)
        return self.is_inside(interior, lows, highs)

    def is_inside(
        self, interior: Interior, lows: list[Node], highs: list[Node] | None = None
    ) -> Node:
        """Whether the threads from `lows` to `highs` are launched and in the interior."""
        build, thread, highs = self.build, interior.thread, highs or lows
        tests = [self.is_launched(highs)]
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
                    worst = (lows if factor > 0 else highs)[thread.indices.index(atom)]
                    on_indices += Linear({worst: factor})
                else:
                    rest += Linear({computed(atom): factor})
            if min(on_indices.terms.values(), default=1) > 0:
                tests.append(build.compare(on_indices.emit(build), ">=", (rest * -1).emit(build)))
            else:
                tests.append(build.compare((on_indices * -1).emit(build), "<=", rest.emit(build)))
        return build.all(tests)

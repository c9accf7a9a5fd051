"""A kernel as a function of one thread's index in the whole grid."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ptxjit.analysis.grid import AXES, register_ranges, split_grid_indices
from ptxjit.analysis.intervals import recorded
from ptxjit.analysis.linear import Forms, Linear
from ptxjit.analysis.uniformity import Sources, Variance, find_variance, inherited
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.geometry import Geometry, resized
from ptxjit.ir.nodes import RETURN, Block, Function, Node, const
from ptxjit.ir.writer import Writer
from ptxjit.passes.scalar.simplify import replace_nodes, simplify
from ptxjit.types import Pointer, Space, int32, int64


@dataclass
class Thread:
    """The function's parameters are the kernel's, then the grid's extents, then the indices."""

    function: Function

    @property
    def indices(self) -> list[Node]:
        return self.function.entry.params[-3:]

    def copy(self) -> Thread:
        return Thread(self.function.copy())

    def variance(self) -> Variance:
        """The axes along which each value differs from one thread to the next."""

        def rule(node: Node, variance: Variance) -> Sources:
            return frozenset(AXES) if node.op.must_run else inherited(node, variance)

        seeds = {index: frozenset([axis]) for axis, index in enumerate(self.indices)}
        return find_variance(self.function, seeds, rule)


class Entry:
    """Gives `kernel` a new, empty entry for a launch of `geometry`, which `build` goes on from."""

    def __init__(self, kernel: Function, geometry: Geometry) -> None:
        self.params = kernel.entry.params
        kernel.entry, kernel.geometry = Block(), geometry
        kernel.entry.params = list(self.params)
        self.build = Writer(kernel.entry)
        users = register_ranges(kernel.facts)
        self._ranges = dict(users)
        self._mirrored: dict[str, Node] = {}
        for at, axis in enumerate("xyz"):
            ends = (resized(end, *geometry.rules[at]) for end in users[f"nctaid.{axis}"])
            self._ranges[f"ctaid.{axis}"] = 0, max(ends) - 1
            if geometry.block[at]:
                self._ranges[f"tid.{axis}"] = 0, geometry.block[at] - 1
        # The extents of the user's grid, as int32.
        if not geometry.takes_grid:
            self.grid = [self.register(f"nctaid.{axis}") for axis in "xyz"]
            return
        self.grid = [self.build.add_param(kernel.entry, int32, f"gridDim.{axis}") for axis in "xyz"]
        kernel.signature = kernel.signature._replace(args=(*kernel.signature.args, *[int32] * 3))
        for extent, axis in zip(self.grid, "xyz", strict=True):
            extent.range = users[f"nctaid.{axis}"]
        if geometry.is_reversible:
            self._number_blocks_either_way(geometry)

    def _number_blocks_either_way(self, geometry: Geometry) -> None:
        build, signed = self.build, self.grid[2]
        depth, signed.range = recorded(signed), None
        is_backwards = build.compare(signed, "<", 0)

        def either(backwards: Node, forwards: Node, known: tuple[int, int]) -> Node:
            return build.op(ops.SELECT, int32, is_backwards, backwards, forwards, range=known)

        self.grid[2] = either(build.binary(ops.SUB, const(int32, 0), signed), signed, depth)
        for extent, merged, axis in zip(self.grid, geometry.merged, "xyz", strict=True):
            index = self.register(name := f"ctaid.{axis}")
            last = build.binary(ops.FLOORDIV, build.binary(ops.SUB, extent, 1), merged)
            mirrored = build.binary(ops.SUB, last, index)
            self._mirrored[name] = either(mirrored, index, self._ranges[name])

    def register(self, name: str) -> Node:
        if name in self._mirrored:
            return self._mirrored[name]
        return self.build.op(ops.REGISTER, int32, attr=name, range=self._ranges[name])

    def position(self, name: str) -> Node:
        """A register such as "tid.x" or "ctaid.x", as an int64."""
        return self.build.cast(self.register(name), int64)

    def finish(self) -> None:
        self.build.block.exit = Node(RETURN, None)


def is_independent(function: Function, ignoring: Collection[Node] = ()) -> bool:
    """Whether threads neither deal with one another, nor can fail, nor have memory of their own."""
    return not any(
        node.op.communicates
        or node.op.waits
        or node.op.reports
        or node.op.opaque
        or (isinstance(node.type, Pointer) and node.type.space in (Space.SHARED, Space.LOCAL))
        or (node.op.writes and node.type is not None)
        for node in function.nodes()
        if node not in ignoring
    )


def as_thread(kernel: Function, divide: bool = False) -> Thread | None:
    """None if the kernel uses the index in the block, or of the block, for more than that.

    With `divide`, those become the remainder and the quotient of the index in the grid.
    """
    function = kernel.copy()
    block = function.facts.block
    assert block is not None
    ranges = register_ranges(function.facts)
    build = Builder(function.entry)
    extents = {f"nctaid.{axis}": build.add_param(function.entry, int32) for axis in "xyz"}
    indices = [build.add_param(function.entry, int64) for _ in AXES]
    for (name, extent), index, size in zip(extents.items(), indices, block, strict=True):
        extent.range = ranges[name]
        index.range = 0, ranges[name][1] * size - 1

    def globalised(form: Linear) -> Linear | None:
        """`form` without registers, if they come only as `blockIdx * blockDim + threadIdx`."""
        split = split_grid_indices(form, function.facts)
        if split is None:
            return None
        factors, rest = split
        return rest + Linear(dict(zip(indices, factors, strict=True)))

    parts = {
        f"{register}.{name}": (op, index, size)
        for register, op in (("tid", ops.MOD), ("ctaid", ops.FLOORDIV))
        for name, index, size in zip("xyz", indices, block, strict=True)
        if divide
    }
    forms = Forms()

    def by_index(build: Builder, node: Node) -> Node | None:
        if node.op is ops.REGISTER and node.attr in extents:
            return extents[node.attr]
        if node.type in (int32, int64) and (form := globalised(forms(node))) is not None:
            return build.cast(form.emit(build), node.type)
        if node.op is ops.REGISTER and node.attr in parts:
            return build.cast(build.binary(*parts[node.attr]), node.type)
        return None

    replace_nodes(function, by_index)
    join_returns(function)
    simplify(function)
    return None if any(node.op is ops.REGISTER for node in function.nodes()) else Thread(function)


def join_returns(function: Function) -> None:
    end = Block()
    for block in function.blocks():
        if block.exit.op is RETURN:
            Builder(block).jump(end)
    end.exit = Node(RETURN, None)

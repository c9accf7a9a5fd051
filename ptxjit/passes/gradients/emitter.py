"""Writes guarded statements back as IR, with a branch for each run of them that shares a guard."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ptxjit.analysis.accesses import access_size
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.nodes import CONST, Block, Interval, Node, Op, Scope, const
from ptxjit.ir.writer import Extent, Writer, index
from ptxjit.passes.gradients.form import (
    Carried,
    Guard,
    Kernel,
    Repeat,
    Statement,
    Step,
    computed_from,
    operands_first,
)
from ptxjit.passes.gradients.marks import MARKS
from ptxjit.passes.gradients.preparation import FLOAT_SHUFFLE
from ptxjit.types import Tuple, int32, int64, uint32

Kept = Collection[Step | Carried]

_MOST_THREADS = 1024  # In a block.


@dataclass
class _Branch:
    condition: Node
    skip: Block
    earlier: dict[Hashable, Node | None] = field(default_factory=dict)  # Of what it has assigned.


class Emitter(Writer):
    """`values` has variables: the kernel's leaves, and any other keys. One not assigned is zero."""

    def __init__(self, entry: Block, kernel: Kernel, block_shape: Dims | None) -> None:
        super().__init__(entry)
        self.entry, self.kernel, self.block_shape = entry, kernel, block_shape
        self.values: dict[Hashable, Node] = dict(zip(kernel.params, entry.params, strict=False))
        self._branches: list[_Branch] = []
        self._locals: dict[Node, Node] = {}
        self._thread = object()  # Stands for the thread whose formulas are being written.

    def op(
        self, op: Op, type: Any, *args: Node, attr: Any = None, range: Interval | None = None
    ) -> Node:
        """A warp operation is for the whole warp, so its mask names every lane that exists."""
        if op.scope is Scope.WARP:
            args = (
                self.cast(self.invert(self.binary(ops.SHL, -1, self.warp_lanes())), uint32),
                *args[1:],
            )
        return super().op(op, type, *args, attr=attr, range=range)

    def value(self, node: Node) -> Node:
        for each in operands_first(node, lambda formula: self._known(formula) is None):
            assert self.kernel.is_formula(each), f"{each} is used, but was not saved"
            # A formula may now be worked out where its guard fails, and wrap.
            attr = None if each.attr == ops.EXACT else each.attr
            written = self.op(
                each.op, each.type, *map(self.value, each.args), attr=attr, range=each.range
            )
            self.extents[-1].shared[self._thread, each] = written
        known = self._known(node)
        assert known is not None
        return known

    def _known(self, node: Node) -> Node | None:
        if node.op is CONST:
            return node
        if node.op is ops.LOCAL and node not in self._locals:
            self._locals[node] = node.with_args([])
            self.entry.nodes.insert(0, self._locals[node])
        key = self._thread, node
        formula = next((each.shared[key] for each in self.extents if key in each.shared), None)
        return self.values.get(node) or self._locals.get(node) or formula

    def shadow_of(self, root: Node) -> Node:
        return self.values["shadow", root]

    def assign(self, key: Hashable, value: Node) -> None:
        if self._branches:
            self._branches[-1].earlier.setdefault(key, self.values.get(key))
        self.values[key] = value

    def under(self, guard: Guard) -> None:
        """What is written from now on runs only where `guard` holds."""
        while [each.condition for each in self._branches] != list(guard[: len(self._branches)]):
            self._end_branch()
        for condition in guard[len(self._branches) :]:
            self.block, skip = self.branch(self.value(condition))
            self._branches.append(_Branch(condition, skip))
            self.extents.append(Extent())

    def _end_branch(self) -> None:
        branch, join = self._branches.pop(), Block()
        self.extents.pop()
        taken, skipped = [], []
        for key, earlier in branch.earlier.items():
            latest = self.values.pop(key, None)
            if latest is None or isinstance(latest.type, Tuple):
                continue
            taken.append(latest)
            skipped.append(earlier or const(latest.type, 0))
            if earlier is not None:
                self.values[key] = earlier
            self.assign(key, self.add_param(join, latest.type))
        self.jump(join, taken)
        self.block = branch.skip
        self.jump(join, skipped)
        self.block = join

    @contextmanager
    def nested(self, shifted: Mapping[Any, Node] | None = None) -> Iterator[None]:
        """Guards start afresh, and assignments are forgotten at the end.

        With `shifted` indices, formulas are those of another thread.
        """
        outer = self.values, self._branches, self._thread
        self.values, self._branches = dict(self.values), []
        if shifted is not None:
            self.values.update(shifted.items())
            self._thread = object()
        with self.apart():
            yield
            self.under(())
        self.values, self._branches, self._thread = outer

    def loop(
        self,
        initial: Mapping[Hashable, Node],
        test: Callable[[], Node],
        iteration: Callable[[], Mapping[Hashable, Node]],
    ) -> dict[Hashable, Node]:
        """`iteration` gives the next values of any variables that it has not assigned."""
        header = Block()
        header.counted = True
        self.jump(header, list(initial.values()))
        self.block = header
        params = {key: self.add_param(header, value.type) for key, value in initial.items()}
        with self.nested():
            self.values.update(params)
            self.block, after = self.branch(test())
            following = iteration()
            self.under(())
            self.jump(header, [following.get(key) or self.values[key] for key in params])
        self.block = after
        return params

    # Running forward

    def run(
        self,
        body: list[Step],
        kept: Kept,
        state: Sequence[Hashable] = (),
        after_iteration: Callable[[Repeat], None] = lambda loop: None,
    ) -> None:
        """Writes the steps that are `kept`. `after_iteration` may assign the keys in `state`."""
        for step in body:
            if step not in kept:
                continue
            self.span = step.node.span if isinstance(step, Statement) else step.span
            self.under(step.guard)
            if isinstance(step, Repeat):
                self._run_loop(step, kept, state, after_iteration)
            elif (written := self._repeat(step.node)).type is not None:
                self.assign(step.node, written)

    def _repeat(self, node: Node) -> Node:
        args = [self.value(arg) for arg in computed_from(node)]
        if node.op in MARKS:
            return args[0]
        if node.op is FLOAT_SHUFFLE:
            return self.shuffle(args[1], node.attr[0], args[2], node.attr[1])
        attr = alignment_of(node) if node.op in (ops.LOAD, ops.STORE) else node.attr
        return self.op(node.op, node.type, *args, attr=attr)

    def _run_loop(
        self,
        loop: Repeat,
        kept: Kept,
        state: Sequence[Hashable],
        after_iteration: Callable[[Repeat], None],
    ) -> None:
        def iteration() -> dict[Hashable, Node]:
            self.run(loop.body, kept, state, after_iteration)
            self.under(())
            after_iteration(loop)
            return {each.param: self.following(loop, each) for each in variables}

        variables = [each for each in loop.carried if each in kept]
        initial: dict[Hashable, Node] = {key: self.values[key] for key in state}
        initial.update((each.param, self.value(each.initial)) for each in variables)
        final = self.loop(initial, lambda: self.value(loop.test), iteration)
        for key in state:
            self.assign(key, final[key])
        for each in variables:
            self.assign(each.result, final[each.param])

    def following(self, loop: Repeat, variable: Carried) -> Node:
        if variable is not loop.counter:
            return self.value(variable.following)
        counter, step = map(self.value, variable.following.args)
        return self.binary(ops.ADD, counter, step, ops.EXACT)

    # Where the thread is

    def register(self, name: str) -> Node:
        """A component of `tid` or `ntid`, as an int64."""
        size = self.block_shape and self.block_shape["xyz".index(name[-1])]
        if name.startswith("ntid"):
            interval = (size, size) if size else (1, _MOST_THREADS)
        else:
            interval = 0, (size or _MOST_THREADS) - 1
        if interval[0] == interval[1]:
            return index(interval[0])
        return self.cast(self.op(ops.REGISTER, int32, attr=name, range=interval), int64)

    def block_threads(self) -> Node:
        x, y, z = (self.register(f"ntid.{axis}") for axis in "xyz")
        return self.mul(self.mul(x, y), z)

    def rank_in_block(self) -> Node:
        rank = index(0)
        for axis in "zyx":
            earlier = self.mul(rank, self.register(f"ntid.{axis}"))
            rank = self.add(earlier, self.register(f"tid.{axis}"))
        return rank

    def warp_lanes(self) -> Node:
        """In this thread's warp. A block's last may be short."""
        threads = self.block_threads()
        if threads.op is CONST and threads.attr % ops.WARP_SIZE == 0:
            return index(ops.WARP_SIZE)
        first = self.binary(ops.AND, self.rank_in_block(), -ops.WARP_SIZE)
        return self.binary(ops.MIN, self.binary(ops.SUB, threads, first), ops.WARP_SIZE)

    def rank_in_grid(self) -> Node:
        rank = index(0)
        for axis in "zyx":
            count, own = (
                self.cast(self.op(ops.REGISTER, int32, attr=name, range=(least, int32.max)), int64)
                for name, least in ((f"nctaid.{axis}", 1), (f"ctaid.{axis}", 0))
            )
            rank = self.add(self.mul(rank, count), own)
        return self.add(self.mul(rank, self.block_threads()), self.rank_in_block())


def alignment_of(access: Node) -> int:
    """A copy of the array, or its shadow, need not suit the wide access that this was part of."""
    return min(ops.access(access).alignment, access_size(access))

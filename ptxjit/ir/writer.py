"""Builds branches and loops from callbacks, for passes that write a kernel anew."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from ptxjit.ir import ops
from ptxjit.ir.builder import Builder, Operand
from ptxjit.ir.nodes import CONST, Block, Interval, Node, Op, const
from ptxjit.types import Number, Pointer, Space, boolean, int64, integer_type, uint32

Values = Sequence[Node] | None
TRUE = const(boolean, True)


class Extent:
    """The code of one arm or loop body. Its values cannot be used once it is closed."""

    def __init__(self) -> None:
        self.is_open = True
        self.shared: dict[Hashable, Node] = {}


class Writer(Builder):
    """A pure node that repeats one still in reach is not written again, so equal sums are `is`."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.extents = [Extent()]
        self.lanes = const(uint32, 0xFFFFFFFF)  # Those that take part in an operation of a warp.

    def op(
        self, op: Op, type: Any, *args: Node, attr: Any = None, range: Interval | None = None
    ) -> Node:
        if not op.pure:
            return super().op(op, type, *args, attr=attr, range=range)
        key = op, type, attr, *args
        for extent in self.extents:
            if key in extent.shared:
                return extent.shared[key]
        node = self.extents[-1].shared[key] = super().op(op, type, *args, attr=attr, range=range)
        return node

    def when(
        self, condition: Node, body: Callable[[], Values], otherwise: Sequence[Node] | None = None
    ) -> list[Node]:
        """What `body` gives if `condition` holds, and else `otherwise`, which defaults to zeros."""
        if condition is TRUE:
            return list(body() or ())
        return self.either(condition, body, lambda: otherwise)

    def either(
        self, condition: Node, body: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> list[Node]:
        """What `body` gives if `condition` holds, and else what `otherwise` gives, or zeros."""
        then, skip = self.branch(condition)
        values = self._within(then, body)
        join = Block()
        self.jump(join, values)
        self.jump(join, self._within(skip, otherwise) or [const(v.type, 0) for v in values])
        self.block = join
        return [self.add_param(join, value.type) for value in values]

    def repeat(
        self,
        start: Operand,
        stop: Operand,
        body: Callable[[Node, list[Node]], Values],
        initial: Sequence[Node] = (),
        step: Operand = 1,
        rolled: bool = False,
    ) -> list[Node]:
        """`for counter in range(start, stop, step): values = body(counter, values)`.

        The counter is an int64 that must not wrap. A `rolled` loop is never unrolled.
        """
        start, stop, step = map(index, (start, stop, step))
        if start.op is stop.op is step.op is CONST and stop.attr - start.attr <= step.attr:
            return list(body(start, list(initial)) or () if start.attr < stop.attr else initial)
        header = Block()
        header.counted, header.cold = True, rolled
        self.jump(header, [start, *initial])
        self.block = header
        counter, *values = (self.add_param(header, each.type) for each in (start, *initial))
        inside, after = self.branch(self.compare(counter, "<", stop))

        def iteration() -> list[Node]:
            following = body(counter, values) or ()
            return [self.binary(ops.ADD, counter, step, ops.EXACT), *following]

        self.jump(header, self._within(inside, iteration))
        self.block = after
        return values

    def repeat_unrolled(
        self,
        stop: int,
        step: int,
        body: Callable[[Node, list[Node]], Sequence[Node]],
        initial: Sequence[Node],
    ) -> list[Node]:
        """As `repeat` from zero, but unrolled in the PTX. Until then, it is quick to compile."""
        iterations = len(range(0, stop, step))
        if iterations <= 1:
            return self.repeat(0, stop, body, initial, step)

        def iteration(values: list[Node]) -> tuple[Node, list[Node]]:
            counter, *carried = values
            results = body(counter, carried)
            self.op(ops.UNROLL, None, attr=iterations)
            following = self.binary(ops.ADD, counter, step, ops.EXACT)
            return self.compare(following, ">=", stop), [following, *results]

        self.op(ops.UNROLL, None)
        return self.until(iteration, [index(0), *initial])[1:]

    def until(
        self, body: Callable[[list[Node]], tuple[Node, Sequence[Node]]], initial: Sequence[Node]
    ) -> list[Node]:
        """Runs `body`, which gives whether to stop and the new values, at least once."""
        header = Block()
        header.cold = True
        self.jump(header, initial)
        self.block = header
        is_done, values = body([self.add_param(header, each.type) for each in initial])
        after, self.block = self.branch(is_done)
        self.jump(header, values)
        self.block = after
        return list(values)

    def _within(self, block: Block, body: Callable[[], Values]) -> list[Node]:
        self.block = block
        with self.apart():
            return list(body() or ())

    @contextmanager
    def apart(self) -> Iterator[None]:
        """What is written meanwhile is an extent of its own, even if it needs no branch."""
        self.extents.append(Extent())
        yield
        self.extents.pop().is_open = False

    # Arithmetic on indices, which are int64. Range analysis finds later that it cannot wrap.

    def add(self, *terms: Operand) -> Node:
        return reduce(lambda a, b: self.binary(ops.ADD, a, b), map(index, terms))

    def mul(self, left: Operand, right: Operand) -> Node:
        return self.binary(ops.MUL, index(left), index(right))

    def divmod(self, top: Operand, bottom: int) -> tuple[Node, Node]:
        remainder = index(0) if bottom == 1 else self.binary(ops.MOD, index(top), bottom)
        return self.binary(ops.FLOORDIV, index(top), bottom), remainder

    def unflatten(self, number: Node, extents: Sequence[Node]) -> list[Node]:
        """The indices of the `number`th point of a box, counting along the first extent first."""
        indices: list[Node] = []
        for at, extent in enumerate(extents):
            if all(later is index(1) for later in extents[at + 1 :]):
                return [*indices, number, *(index(0) for _ in extents[at + 1 :])]
            indices.append(self.binary(ops.MOD, number, extent))
            number = self.binary(ops.FLOORDIV, number, extent)
        return indices

    # Memory and cooperation

    def shared_array(self, name: str, type: Number, length: int) -> Node:
        """Static shared memory, aligned for the widest access. `name` tells it from others."""
        allocation = ops.Allocation(name, length * type.itemsize, 16)
        return self.op(ops.SHARED, Pointer(Space.SHARED), attr=allocation)

    def element(self, array: Node, type: Number, at: Operand) -> Node:
        return self.op(ops.ADDRESS, array.type, array, index(at), index(1), attr=type.itemsize)

    def load(self, array: Node, type: Number, at: Operand) -> Node:
        stored = _in_memory(type)
        value = self.op(ops.LOAD, stored, self.element(array, type, at), attr=type.itemsize)
        return self.cast(value, type)

    def store(self, array: Node, at: Operand, value: Node) -> None:
        address, stored = self.element(array, value.type, at), _in_memory(value.type)
        self.op(ops.STORE, None, address, self.cast(value, stored), attr=stored.itemsize)

    def barrier(self) -> None:
        self.op(ops.BARRIER, None)

    def ballot(self, predicate: Node) -> Node:
        """A bit for each lane. All the warp's lanes must come here."""
        return self.op(ops.BALLOT, uint32, self.lanes, predicate)

    def shuffle(self, value: Node, mode: str, lane: Operand, width: int = ops.WARP_SIZE) -> Node:
        """A number from another lane, by PTX's `mode`. All the warp's lanes must come here."""
        word = self.cast(self.as_bits(value), integer_type(max(value.type.bits, 32), signed=False))
        operand = self.cast(index(lane), uint32)
        taken = self.op(ops.SHUFFLE, word.type, self.lanes, word, operand, attr=(mode, width))
        return self.from_bits(taken, value.type)


def index(value: Operand) -> Node:
    return value if isinstance(value, Node) else const(int64, value)


def _in_memory(type: Number) -> Number:
    return integer_type(8, signed=False) if type is boolean else type

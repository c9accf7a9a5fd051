"""Gives each block partial results of its own, which it sends to global memory as it ends.

    for i in ...:                           total = -0.0
        atomic.add(result, 0, x[i])         bins = shared.array(128); clear(bins); syncthreads()
        atomic.add(counts, key[i], 1)       for i in ...:
                                                total += x[i]
                                                atomic.add(bins, key[i], 1)
                                            atomic.add(result, 0, sum of the block's totals)
                                            atomic.add(counts, t, bins[t]), for each t

This pays in any kernel whose blocks each make many updates, however it came to be so.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import NamedTuple

from ptxjit.analysis.accesses import Addresses
from ptxjit.analysis.loops import Counted, rising_loops
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import CONST, RETURN, Block, Function, Node, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.writer import Writer, index
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.threads.combining.legality import Target, is_fixed, target_of
from ptxjit.passes.threads.combining.operations import Operation
from ptxjit.passes.threads.thread import join_returns
from ptxjit.types import Number, Pointer, Space, int32, int64, uint32

MAX_CELLS = 24
_RUNS = 1, 2, 4  # How many adjacent elements a thread may have, once threads are merged.
_DYNAMIC = ops.Allocation("windows", None, 16)
_BIAS = 2**31  # A 32-bit count starts here, so that it seldom wraps in either direction.


class Window(NamedTuple):
    """The first `length` elements of an array, which a block keeps in shared memory.

    Updates of other elements go straight to the array, so any window is correct.
    """

    length: int
    copies: int  # A power of two. Threads share one if their numbers are equal modulo this.
    counts: bool = False  # Whether 64-bit sums of 32-bit values are kept in 32 bits.
    may_carry: bool = True  # Whether such a sum may outgrow them.
    is_dealt_out: bool = False  # Whether only one thread of the block updates each element.

    def type(self, operation: Operation) -> Number:
        return uint32 if self.counts else operation.partial_type

    def nbytes(self, operation: Operation) -> int:
        size = self.length * self.copies * self.type(operation).itemsize
        return size + -size % _DYNAMIC.alignment


Windows = Mapping[Target, Window | None]


def accumulate(kernel: Function, targets: Windows) -> None:
    """Puts off the atomics on `targets`, which `find_atomics` must have found deferrable.

    Those at a fixed address go to registers, and the rest to the target's window if it has one.
    The block of the kernel's geometry must be whole warps along x, and a thread may return only
    once its block has no barrier left to pass. Windows need `dynamic_bytes` of shared
    memory from the geometry, and `static_bytes` are added.
    """
    join_returns(kernel)
    simplify(kernel)
    body, params, loops = kernel.blocks(), kernel.entry.params, rising_loops(kernel)
    kernel.entry = Block()
    kernel.entry.params, body[0].params = params, []
    build = Writer(kernel.entry)
    threads = kernel.geometry.block[0]
    rank = build.cast(build.op(ops.REGISTER, int32, attr="tid.x", range=(0, threads - 1)), int64)
    team = _Team(rank, threads)
    cells: dict[Hashable, _Cell] = {}
    scattered: dict[Target, list[Node]] = {}
    homes: dict[Node, _Cell | _Table] = {}
    for node in (node for block in body for node in block.nodes):
        target = target_of(node, params)
        if target is None or target not in targets:
            continue
        build.span = node.span
        key = (target, formula(node.args[0])) if is_fixed(node.args[0], params) else None
        if key is not None and (key in cells or len(cells) < MAX_CELLS):
            if key not in cells:
                cells[key] = _Cell(build, target.operation, node, len(cells), team)
            homes[node] = cells[key]
        else:
            scattered.setdefault(target, []).append(node)
    tables: dict[Target, _Table] = {}
    for target, nodes in scattered.items():
        if (window := targets[target]) is not None:
            build.span, array = nodes[0].span, params[target.position]
            offset = _window_bytes({each: targets[each] for each in tables})
            if any(_keep_to_own_elements(nodes, loops, threads, run) for run in _RUNS):
                window = window._replace(copies=1, is_dealt_out=True)
            tables[target] = _Table(build, target.operation, array, window, offset, team)
            homes |= dict.fromkeys(nodes, tables[target])
    if tables:
        build.barrier()
    build.jump(body[0])
    for block in body:
        rewrite_nodes(block, homes, lambda build, node: homes[node].update(build, node))

    for end in [block for block in kernel.blocks() if block.exit.op is RETURN]:
        build = Writer(end)
        for cell in cells.values():
            cell.share(build)
        build.barrier()
        for cell in cells.values():
            cell.flush(build)
        for table in tables.values():
            table.flush(build)
        build.block.exit = Node(RETURN, None)


def _keep_to_own_elements(
    atomics: Sequence[Node], loops: Sequence[Counted], threads: int, run: int
) -> bool:
    """Whether every element's number, divided by `run`, is `threadIdx.x` modulo `threads`."""
    addresses = Addresses()
    for loop in reversed(loops):  # Modulo that period, such a counter keeps its first value.
        if loop.step.op is CONST and loop.step.attr % (run * threads) == 0:
            addresses.forms.define(loop.counter, addresses.forms(loop.start))

    def is_own(atomic: Node) -> bool:
        address, size = addresses(atomic.args[0]), run * atomic.type.itemsize
        form, period = address.offset, threads * size
        rest = [(atom.op, atom.attr, n) for atom, n in form.terms.items() if n % period]
        is_plain = not address.scaled and form.constant % period < size
        return is_plain and rest == [(ops.REGISTER, "tid.x", size)]

    return all(map(is_own, atomics))


def dynamic_bytes(targets: Windows) -> int:
    """Never zero, which in a `Geometry` would keep what the user asked for and does not use."""
    return _window_bytes(targets) or 1


def _window_bytes(targets: Windows) -> int:
    return sum(window.nbytes(target.operation) for target, window in targets.items() if window)


def static_bytes(threads: int) -> int:
    return MAX_CELLS * max(8 * threads // WARP_SIZE, 16)


def formula(node: Node) -> Hashable:
    """Equal for two fixed values that are computed in the same way."""
    return (node.op, node.type, node.attr, *map(formula, node.args)) if node.args else node


def element_number(build: Writer, pointer: Node, itemsize: int) -> Node:
    """How many elements `pointer` is from the start of its array."""
    elements = odd_bytes = index(0)
    while pointer.op is ops.ADDRESS:
        for at, stride in zip(pointer.args[1::2], pointer.args[2::2], strict=True):
            units = build.mul(build.cast(at, int64), build.cast(stride, int64))
            if pointer.attr % itemsize:
                odd_bytes = build.add(odd_bytes, build.mul(units, pointer.attr))
            else:
                elements = build.add(elements, build.mul(units, pointer.attr // itemsize))
        pointer = pointer.args[0]
    return build.add(elements, build.divmod(odd_bytes, itemsize)[0])


def rewrite_nodes(
    block: Block, chosen: Container[Node], write: Callable[[Writer, Node], None]
) -> None:
    """Replaces each chosen node, which nothing uses, by code that may branch."""
    nodes, block.nodes, exit, successors = block.nodes, [], block.exit, block.successors
    build = Writer(block)
    for node in nodes:
        if node in chosen:
            build.span = node.span
            write(build, node)
        else:
            build.block.nodes.append(node)
    build.block.exit, build.block.successors = exit, successors


def _recomputed(build: Builder, node: Node) -> Node:
    """A fixed value, without what the tests around it had proved."""
    return build.moved(node, [_recomputed(build, arg) for arg in node.args]) if node.args else node


class _Team(NamedTuple):
    rank: Node  # This thread's number in the block.
    threads: int


class _Cell:
    """One element. Each thread has a local variable for it, which LLVM keeps in a register."""

    def __init__(
        self, build: Writer, operation: Operation, first: Node, number: int, team: _Team
    ) -> None:
        self.operation, self.type, self.first = operation, operation.partial_type, first
        self.rank, self.warps = team.rank, team.threads // WARP_SIZE
        allocation = ops.Allocation(f"partial{number}", self.type.itemsize, self.type.itemsize)
        self.variable = build.op(ops.LOCAL, Pointer(Space.LOCAL), attr=allocation)
        self.of_warps = build.shared_array(f"partials{number}", self.type, self.warps)
        build.store(self.variable, 0, operation.identity)

    def update(self, build: Writer, atomic: Node) -> None:
        earlier = build.load(self.variable, self.type, 0)
        later = self.operation.operand(build, atomic.args[1])
        build.store(self.variable, 0, self.operation.merge(build, earlier, later))

    def share(self, build: Writer) -> None:
        build.span = self.first.span
        total = self.operation.across_lanes(build, build.load(self.variable, self.type, 0))
        warp, lane = build.divmod(self.rank, WARP_SIZE)
        build.when(build.compare(lane, "==", 0), lambda: build.store(self.of_warps, warp, total))

    def flush(self, build: Writer) -> None:
        def add_warp(warp: Node, values: Sequence[Node]) -> list[Node]:
            partial = build.load(self.of_warps, self.type, warp)
            return [self.operation.merge(build, values[0], partial)]

        def send() -> None:
            [total] = build.repeat(0, self.warps, add_warp, [self.operation.identity])
            self.operation.send(build, _recomputed(build, self.first.args[0]), total)

        build.span = self.first.span
        build.when(build.compare(self.rank, "==", 0), send)


class _Table:
    """A window. An element's copies are adjacent, so with 32 each lane has a bank to itself."""

    def __init__(
        self,
        build: Writer,
        operation: Operation,
        array: Node,
        window: Window,
        offset: int,
        team: _Team,
    ) -> None:
        self.operation, self.array, self.window, self.span = operation, array, window, build.span
        self.rank, self.threads = rank, threads = team
        self.type, size = window.type(operation), window.length * window.copies
        memory = build.op(ops.SHARED, Pointer(Space.SHARED), attr=_DYNAMIC)
        self.shared = build.element(memory, self.type, offset // self.type.itemsize)
        empty = const(uint32, _BIAS) if window.counts else self.operation.identity
        build.repeat(
            rank, size, lambda at, _: build.store(self.shared, at, empty), step=threads, rolled=True
        )

    def update(self, build: Writer, atomic: Node) -> None:
        length, copies, counts, _, is_dealt_out = self.window
        number = element_number(build, atomic.args[0], self.operation.type.itemsize)
        inside = build.all([build.compare(number, ">=", 0), build.compare(number, "<", length)])

        def privately() -> None:
            at = build.add(build.mul(number, copies), build.divmod(self.rank, copies)[1])
            value = self.operation.operand(build, atomic.args[1])
            if counts:
                self._count(build, at, atomic)
            elif (copies == self.threads or is_dealt_out) and self.type.is_float:
                earlier = build.load(self.shared, self.type, at)
                build.store(self.shared, at, self.operation.merge(build, earlier, value))
            else:
                address = build.element(self.shared, self.type, at)
                build.op(ops.ATOMIC, self.type, address, value, attr=atomic.attr)

        build.when(inside, privately)
        build.when(build.invert(inside), lambda: build.block.nodes.append(atomic))

    def _count(self, build: Writer, at: Node, atomic: Node) -> None:
        """Shared atomics on 64 bits are loops, so only what 32 bits lose goes to the array."""
        address, value = atomic.args
        low = build.cast(value, uint32)
        old = build.op(ops.ATOMIC, uint32, build.element(self.shared, uint32, at), low, attr="add")
        if self.window.may_carry:
            total = build.binary(ops.ADD, build.cast(old, value.type), value)
            self.operation.send(build, address, build.binary(ops.AND, total, -(2**32)))

    def flush(self, build: Writer) -> None:
        length, copies = self.window.length, self.window.copies
        each = min(copies, WARP_SIZE)
        lanes = copies // each  # So many merge the copies of one element.

        def flush_some(first: Node, _: Sequence[Node]) -> None:
            item = build.add(first, self.rank)
            number, lane = build.divmod(item, lanes)
            inside = build.compare(number, "<", length)
            identity = [self.operation.identity]
            [total] = build.when(inside, lambda: self._merged(build, item, each), identity)
            total = self.operation.across_lanes(build, total, lanes)
            address = build.element(self.array, self.operation.type, number)
            is_first = build.compare(lane, "==", 0)
            build.when(is_first, lambda: self.operation.send(build, address, total))

        build.span = self.span
        build.repeat(0, length * lanes, flush_some, step=self.threads, rolled=True)

    def _merged(self, build: Writer, item: Node, count: int) -> list[Node]:
        """Of the `item`th group of `count` copies. Each lane starts at another bank."""

        def add_copy(step: Node, values: Sequence[Node]) -> list[Node]:
            at = build.add(build.mul(item, count), build.divmod(build.add(item, step), count)[1])
            value = build.load(self.shared, self.type, at)
            if self.window.counts:
                value = build.binary(ops.SUB, build.cast(value, values[0].type), _BIAS)
            return [self.operation.merge(build, values[0], value)]

        return build.repeat(0, count, add_copy, [self.operation.identity], rolled=True)

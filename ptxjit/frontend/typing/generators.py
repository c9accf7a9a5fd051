"""Runs generators. None is ever suspended: it is inlined, with its consumer's code at each `yield`.

    for x in gen():          i = 0
        body(x)       ->     while i < n:       # The code of `gen`...
                                 body(a[i])     # ...which had `yield a[i]` here.
                                 i += 1

The variables that a loop's body assigns travel through the generator in cells. A body that leaves
the loop notes which way, and makes the generator return.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ptxjit.analysis.loops import blocks_of
from ptxjit.errors import CompileError
from ptxjit.frontend.bytecode.basic_blocks import BasicBlock
from ptxjit.frontend.typing import displays
from ptxjit.frontend.typing.emitter import DeadEnd, Emitter
from ptxjit.frontend.typing.joins import Edge, Slot, State, cells_in, top_of
from ptxjit.frontend.typing.loops import Progress, Walk
from ptxjit.frontend.values.value import (
    NONE,
    UNASSIGNED,
    Cell,
    Conflict,
    MaybeAssigned,
    Value,
    is_single_use,
    static,
    tuple_of,
)
from ptxjit.ir.flow import Loop
from ptxjit.ir.nodes import CONST, Node

_TAKEN = "<taken>"  # A slot that no variable has, whose cell shows that a way out is ever used.


class Taken(NamedTuple):
    """Where control is once a consumer has had an item. The states hold only cells."""

    going_on: list[Edge]
    stopping: list[Edge]
    errors: list[CompileError]

    @classmethod
    def stopping_if(cls, emit: Emitter, stops: Node) -> Taken:
        if stops.op is CONST:
            edges = [Edge(emit.block, emit.cells)]
            return cls([], edges, []) if stops.attr else cls(edges, [], [])
        then, otherwise = emit.branch(stops)
        return cls([Edge(otherwise, emit.cells)], [Edge(then, dict(emit.cells))], [])


class Consumer(NamedTuple):
    """What a generator's items go to."""

    take: Callable[[Value], Taken]
    unrolls: bool  # It needs to know the number of items when compiling.


def run(iterable: object, consumer: Consumer) -> None:
    """An overload hands `consumer` each item of `iterable`, and gives whether it stopped early."""


def only_yields_items(loop: Loop[BasicBlock]) -> bool:
    """Whether `loop` is `for x in ...: yield x`, and so means what `yield from` does."""
    steps = [each for block in blocks_of(loop) for each in block.instructions if each.op != "nop"]
    if [each.op for each in steps] != ["next", "store", "load", "yield", "pop"]:
        return False
    return steps[1].arg == steps[2].arg and steps[1].arg not in loop.header.live


def translate_loop(
    emit: Emitter,
    loop: Loop[BasicBlock],
    entry: State,
    progress: Progress,
    walk: Walk,
    unrolls: bool,
) -> None:
    """Emit a `for` loop over the generator that is on top of the stack in `entry`."""
    top = top_of(entry)
    unrolls = unrolls or any(displays.is_unfinished(entry[slot]) for slot in range(top))
    body = _Body(emit, loop, {**entry, top: NONE}, top, walk)
    emit.cells = cells_in(entry) | body.initial_cells()
    emit.call(run, entry[top], static(Consumer(body.take, unrolls)))
    body.leave(progress)


class _Body:
    def __init__(
        self, emit: Emitter, loop: Loop[BasicBlock], entry: State, top: int, walk: Walk
    ) -> None:
        self.emit = emit
        self.loop = loop
        self.top = top
        self.walk = walk
        self.frame: State = {
            slot: value for slot, value in entry.items() if not isinstance(slot, Cell)
        }
        self.context = emit.options, list(emit.call_stack)
        changing: list[Slot] = [*sorted(set[str]().union(*(b.assigns for b in loop.body)))]
        changing += (
            slot
            for slot, value in self.frame.items()
            if is_single_use(value.type) or (type(slot) is int and displays.is_unfinished(value))
        )

        def cells_for(block: BasicBlock) -> dict[Slot, Cell]:
            return {slot: Cell() for slot in changing if type(slot) is int or slot in block.live}

        self.carried = cells_for(loop.header)
        self.exhausted = loop.header.successors[1]
        # Each way out has cells of its own, so that its types join with no other's. The stack
        # there may still have the item, or the iterators of inner loops.
        self.exits: dict[BasicBlock | None, dict[Slot, Cell]] = {
            target: cells_for(target) | {slot: Cell() for slot in range(top + 1, depth)}
            for target, depth in _ways_out(loop, top + 1).items()
        }
        self.exits[None] = {0: Cell()}  # A `yield` in the body returns, if its consumer stops.
        for cells in self.exits.values():
            cells[_TAKEN] = Cell()
        self.way_out = Cell()  # The place of the one taken among `exits`, from 1.

    def initial_cells(self) -> State:
        cells: State = {self.way_out: self.emit.constant(0)}
        cells |= {cell: self.frame.get(slot, UNASSIGNED) for slot, cell in self.carried.items()}
        return cells | {cell: UNASSIGNED for each in self.exits.values() for cell in each.values()}

    def take(self, item: Value) -> Taken:
        emit = self.emit
        state = self.frame | emit.cells | {self.top + 1: item}
        state |= {slot: emit.cells[cell] for slot, cell in self.carried.items()}
        inner = Progress({self.loop.header.successors[0]: [Edge(emit.block, state)]})
        options, call_stack = self.context
        with emit.using(options=options, call_stack=call_stack, span=emit.span, site=emit.site):
            self.walk(self.loop.items[1:], inner)
        taken = Taken([], [], inner.errors)
        for block, state in inner.edges.get(self.loop.header, []):
            kept = {cell: state.get(slot, UNASSIGNED) for slot, cell in self.carried.items()}
            taken.going_on.append(Edge(block, cells_in(state) | kept))
        for number, (target, cells) in enumerate(self.exits.items(), 1):
            for block, state in inner.edges.get(target, []):
                # In a tuple, to tell a variable with no value from a way that was not taken.
                kept = {cell: tuple_of([state.get(at, UNASSIGNED)]) for at, cell in cells.items()}
                kept[self.way_out] = emit.constant(number)
                taken.stopping.append(Edge(block, cells_in(state) | kept))
        return taken

    def leave(self, progress: Progress) -> None:
        """Once the generator has returned, go to where the body or the loop's end leads."""
        emit, cells = self.emit, self.emit.cells
        ours = self.initial_cells()
        others = {cell: value for cell, value in cells.items() if cell not in ours}
        common = self.frame | others
        way_out = cells[self.way_out].node
        for number, (target, saved) in enumerate(self.exits.items(), 1):
            if cells[saved[_TAKEN]].type == UNASSIGNED.type:
                continue  # No iteration leaves this way.
            taken = Taken.stopping_if(emit, emit.compare(way_out, "==", number))
            state = (common if target else others) | {
                slot: _saved(cells[cell]) for slot, cell in saved.items() if slot != _TAKEN
            }
            progress.add(target, *(Edge(each.block, state) for each in taken.stopping))
            if not taken.going_on:
                raise DeadEnd
            emit.block = taken.going_on[0].block
        state = common | {slot: cells[cell] for slot, cell in self.carried.items()}
        progress.add(self.exhausted, Edge(emit.block, state))


def _ways_out(loop: Loop[BasicBlock], depth: int) -> dict[BasicBlock, int]:
    """The blocks to which the body may leave, with the depth of the stack at each."""
    depths = {loop.header: depth}
    for block in blocks_of(loop):
        after = depths[block] + sum(each.pushes - each.pops for each in block.instructions)
        for index, successor in enumerate(block.successors):
            is_exhausted = block.instructions[-1].op == "next" and index == 1
            if not (is_exhausted and block is loop.header):
                depths.setdefault(successor, after - is_exhausted)
    return {block: depth for block, depth in depths.items() if block not in loop.body}


def _saved(held: Value) -> Value:
    """What a body put in a cell as it left, where it is known to have done so."""
    if isinstance(held.type, MaybeAssigned):
        held = Value(held.type.inner, held.parts[1:])
    if isinstance(held.type, Conflict):
        left, right = (Value(each).members[0].type for each in (held.type.left, held.type.right))
        return Value(Conflict(left, right))
    return held.members[0]

"""Finds the loads that follow the thread's position in the grid, whose gradients can be gathered.

That takes a kernel with no loop and no cooperation, in which any thread can work out what another
owes it from the shadows as they were at the start.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxjit.analysis.linear import Linear
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, Node
from ptxjit.ir.writer import index
from ptxjit.passes.gradients.form import Repeat, Statement, root_of, steps_in
from ptxjit.passes.gradients.memory import MemoryUse
from ptxjit.passes.gradients.saving import Plan
from ptxjit.passes.gradients.shadows import Shadows, is_addition
from ptxjit.passes.gradients.statements import Statements
from ptxjit.types import int32, int64

_MOST_STATEMENTS = 12_000  # Over all the neighbours.
_WRAPPERS = ops.FROM_END, ops.MOD, ops.MIN, ops.MAX, ops.SELECT


@dataclass(frozen=True)
class GridAxis:
    """One with more than one thread along it. All but `form` are formulas."""

    number: int  # 0 for x.
    position: Node
    form: Linear  # Of the position.
    finest: Node  # The register that counts in ones, as an int64.
    coarsest: Node  # Likewise, that which counts blocks, or a constant.
    extent: Node


@dataclass(frozen=True)
class Tap:
    """A load, as seen from the thread that makes it."""

    shift: tuple[Node, ...]  # To the owner of its element, along each axis.
    is_nominal: Node  # Whether it reaches the element that `shift` says, and does not wrap.
    element: Node  # The element that this thread owns in that array.


class Stencil(NamedTuple):
    axes: list[GridAxis]
    taps: dict[Node, Tap]  # By load.


def find_stencil(statements: Statements, plan: Plan, block: Dims, grid: Dims) -> Stencil | None:
    memory, axes = statements.shadows.memory, axes_if_independent(statements, plan, block, grid)
    taps: dict[Node, Tap] = {}
    for loads in shared_reads(statements) if axes else ():
        taps |= find_taps(memory, axes, loads)
    size = len({tap.shift for tap in taps.values()}) * len(memory.kernel.body)
    return Stencil(axes, taps) if taps and size <= _MOST_STATEMENTS else None


def axes_if_independent(
    statements: Statements, plan: Plan, block: Dims, grid: Dims, loops: Sequence[Repeat] = ()
) -> list[GridAxis]:
    """The grid's axes, if a thread can go back over another's work, with no loop but `loops`."""
    shadows, memory = statements.shadows, statements.shadows.memory
    steps = [
        step
        for step in steps_in(memory.kernel.body)
        if step in plan.replay.kept
        or step in plan.loops
        or any(step in plan.loops[loop].recomputed for loop in loops)
        or (isinstance(step, Statement) and step.node in statements.reversed)
    ]
    if plan.replay.effects or any(isinstance(each, Repeat) and each not in loops for each in steps):
        return []
    nodes = [step.node for step in steps if isinstance(step, Statement)]
    if any(node.op.waits or node.op.opaque for node in nodes):
        return []
    axes = grid_axes(memory, block, grid)
    operands = [*(arg for node in nodes for arg in node.args), *(c for s in steps for c in s.guard)]
    can_peek = all(_can_be_peeked(shadows, root) for root in shadows.roots)
    return axes if can_peek and _uses_only_positions(memory, axes, operands) else []


def shared_reads(statements: Statements) -> Iterator[list[Node]]:
    """The active loads of each array that is only read, and whose elements threads share."""
    shadows, memory = statements.shadows, statements.shadows.memory
    for root in shadows.roots:
        loads = [node for node in memory.accesses[root] if node in statements.reversed]
        is_only_read = memory.is_alone(root) and not memory.writes_near(root)
        if loads and is_only_read and root not in shadows.owned_reads:
            yield loads


def _can_be_peeked(shadows: Shadows, root: Node) -> bool:
    """Whether each write's gradient is simply what the shadow holds at the start."""
    memory, accesses = shadows.memory, shadows.memory.accesses[root]
    if root not in shadows.given or not memory.writes_near(root):
        return root in shadows.given
    if memory.is_alone(root) and all(map(is_addition, accesses)):
        return True
    return root in shadows.owned_writes and not any(map(memory.writes_seen_by, accesses))


def grid_axes(memory: MemoryUse, block: Dims, grid: Dims) -> list[GridAxis]:
    formulas = memory.kernel.formulas

    def register(name: str, interval: tuple[int, int]) -> Node:
        return formulas.cast(formulas.op(ops.REGISTER, int32, attr=name, range=interval), int64)

    axes = []
    for number, (axis, threads, blocks) in enumerate(zip("xyz", block, grid, strict=True)):
        own = register(f"tid.{axis}", (0, threads - 1)) if threads > 1 else index(0)
        first = register(f"ctaid.{axis}", (0, int32.max)) if blocks > 1 else index(0)
        count = register(f"nctaid.{axis}", (1, int32.max)) if blocks > 1 else index(1)
        position = formulas.add(formulas.mul(first, threads), own)
        if position.op is not CONST:
            finest, extent = own if threads > 1 else first, formulas.mul(count, threads)
            form = memory.indexing.forms(position)
            axes.append(GridAxis(number, position, form, finest, first, extent))
    return axes


def _uses_only_positions(memory: MemoryUse, axes: list[GridAxis], operands: list[Node]) -> bool:
    """Whether `threadIdx` and `blockIdx` serve only to make the position in the grid."""
    registers = {register for axis in axes for register in axis.form.terms}

    def operands_of(node: Node) -> Sequence[Node]:
        return node.args if memory.kernel.is_formula(node) else ()

    def apart_from_positions(node: Node) -> list[Node]:
        if not (memory.kernel.is_formula(node) and is_integral(node)):
            return list(operands_of(node))
        form = memory.indexing.forms(node)
        for axis in axes:
            form -= axis.form * form.terms.get(axis.finest.args[0], 0)
        return [*form.terms, *(operands_of(node) if node in form.terms else ())]

    # A neighbour's position is made by adding to the register's cast.
    users = [n for n in reachable(operands, operands_of) if registers & set(operands_of(n))]
    are_widened = all(user.op is ops.CAST and user.type is int64 for user in users)
    are_widened &= registers.isdisjoint(operands)
    return are_widened and registers.isdisjoint(reachable(operands, apart_from_positions))


def find_taps(memory: MemoryUse, axes: list[GridAxis], loads: list[Node]) -> dict[Node, Tap]:
    """Empty unless in every load each axis of the grid runs along the same axis of the array."""
    formulas = memory.kernel.formulas
    model = max(loads, key=lambda load: len(load.args[0].args))
    rows = [_subscripts(memory, load, model) for load in loads]
    readings = [_reading(memory, axes, row) for row in rows]
    places = [place for place, _ in readings[0]]
    if not places or any([place for place, _ in each] != places for each in readings):
        return {}
    offsets = [[offset for _, offset in reading] for reading in readings]
    centre = [_centre(column) for column in zip(*offsets, strict=True)]
    pointer, taps = model.args[0], {}
    for load, row, own in zip(loads, rows, offsets, strict=True):
        tests = []
        for axis, at, offset, middle in zip(axes, places, own, centre, strict=True):
            if memory.indexing.forms(row[at]) != axis.form + offset:
                nominal = formulas.add(axis.position, offset.emit(formulas))
                tests.append(formulas.compare(row[at], "==", nominal))
            row[at] = formulas.add(axis.position, middle.emit(formulas))
        shift = tuple((a - b).emit(formulas) for a, b in zip(own, centre, strict=True))
        terms = [each for pair in zip(row, pointer.args[2::2], strict=True) for each in pair]
        element = formulas.op(ops.ADDRESS, pointer.type, pointer.args[0], *terms, attr=pointer.attr)
        taps[load] = Tap(shift, formulas.all(tests), element)
    return taps


def _subscripts(memory: MemoryUse, load: Node, model: Node) -> list[Node]:
    """One for each of the strides of `model`, or none if `load` is not like that."""
    pointer, strides = load.args[0], model.args[0].args[2::2]
    if pointer.op is not ops.ADDRESS or pointer.args[0] is not root_of(pointer):
        return []
    by_stride = dict(zip(pointer.args[2::2], pointer.args[1::2], strict=True))
    is_alike = (pointer.attr, load.type) == (model.args[0].attr, model.type)
    has_its_strides = len(by_stride) == len(pointer.args) // 2 and set(by_stride) <= set(strides)
    if not (is_alike and has_its_strides and memory.indexing.is_known(load)):
        return []
    return [by_stride.get(stride, index(0)) for stride in strides]


def _reading(memory: MemoryUse, axes: list[GridAxis], row: list[Node]) -> list[tuple[int, Linear]]:
    """For each axis, which subscript follows it and at what offset. Empty if any does otherwise."""
    found = {}
    for place, subscript in enumerate(row):
        if not memory.is_same_everywhere(subscript):
            nominal = _nominal(memory, axes, subscript)
            if nominal is None or nominal[0] in found:
                return []
            found[nominal[0]] = place, nominal[1]
    return [found[axis] for axis in range(len(axes))] if len(found) == len(axes) else []


def _nominal(memory: MemoryUse, axes: list[GridAxis], subscript: Node) -> tuple[int, Linear] | None:
    """The axis of the grid that it follows, and its offset away from the edges."""
    form = memory.indexing.forms(subscript)
    for number, axis in enumerate(axes):
        if all(map(memory.is_same_everywhere, (form - axis.form).terms)):
            return number, form - axis.form
    if subscript.op not in _WRAPPERS or not memory.kernel.is_formula(subscript):
        return None
    inner = (_nominal(memory, axes, arg) for arg in subscript.args if arg.type is int64)
    options = [each for each in inner if each is not None]
    if subscript.op is ops.MOD and memory.is_same_everywhere(
        subscript.args[1]
    ):  # As in `(i + n - 1) % n`.
        divisor = memory.indexing.forms(subscript.args[1])
        options += [(number, offset - divisor) for number, offset in options]
    return min(options, key=lambda each: (len(each[1].terms), abs(each[1].constant)), default=None)


def _centre(offsets: Sequence[Linear]) -> Linear:
    """Zero if that is one of them, since a grid usually covers its arrays from their start."""
    return Linear() if Linear() in offsets else sorted(offsets, key=_order)[len(offsets) // 2]


def _order(offset: Linear) -> tuple[int, int]:
    return sum(offset.terms.values()), offset.constant

"""Gathers the gradient of a stencil, where going back over its loads would scatter with atomics.

    out[i] = f(u[i - 1], u[i + 1])      du[i] += (what thread i + 1 owes) + (what thread i - 1 owes)

Each element has one owner, which works out its neighbours' shares for itself. Nothing may clear the
gradients that they start from meanwhile, so a second stage sees to the arrays that were written. It
also scatters what had no owner: shares that wrap round, are clamped, or fall beyond the grid.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

from ptxjit.analysis.linear import Linear
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.ir.writer import index
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.form import Statement, root_of
from ptxjit.passes.gradients.memory import Memory
from ptxjit.passes.gradients.saving import Plan
from ptxjit.passes.gradients.shadows import Shadows, is_addition
from ptxjit.passes.gradients.slopes import working_type
from ptxjit.passes.gradients.statements import Accesses, Statements
from ptxjit.types import boolean, int32, int64

_MOST_STATEMENTS = 12_000  # Over all the neighbours.
_WRAPPERS = ops.FROM_END, ops.MOD, ops.MIN, ops.MAX, ops.SELECT


@dataclass(frozen=True)
class _Axis:
    """One of the grid's, with more than one thread along it. All but `form` are formulas."""

    position: Node
    form: Linear  # Of the position.
    finest: Node  # The register that counts in ones, as an int64.
    extent: Node


@dataclass(frozen=True)
class _Tap:
    """A load, as seen from the thread that makes it."""

    shift: tuple[Node, ...]  # To the owner of its element, along each axis.
    is_nominal: Node  # Whether it reaches the element that `shift` says, and does not wrap.
    element: Node  # The pointer that this load's owner has to it.


def find_gathering(
    statements: Statements, plan: Plan, block: Dims | None, grid: Dims | None
) -> Gathering | None:
    shadows = statements.shadows
    memory, body = shadows.memory, shadows.memory.kernel.body
    if block is None or grid is None or plan.replay.effects:
        return None
    steps = [step for step in body if step in plan.replay.kept or step in plan.loops]
    steps += [s for s in body if isinstance(s, Statement) and s.node in statements.reversed]
    simple = [s for s in steps if isinstance(s, Statement) and not s.node.op.waits]
    if len(simple) < len(steps) or any(step.node.op.opaque for step in simple):
        return None
    if not all(_can_be_peeked(shadows, root) for root in shadows.roots):
        return None
    axes = _axes(memory, block, grid)
    operands = [node for step in simple for node in (*step.node.args, *step.guard)]
    if not _uses_only_positions(memory, axes, operands):
        return None
    taps: dict[Node, _Tap] = {}
    for root in shadows.roots:
        if root not in shadows.owned_reads and not memory.writes_near(root):
            loads = [node for node in memory.accesses[root] if node in statements.reversed]
            taps |= _taps(memory, axes, loads) if loads and memory.is_alone(root) else {}
    neighbours = len({tap.shift for tap in taps.values()})
    if not taps or neighbours * len(steps) > _MOST_STATEMENTS:
        return None
    return Gathering(shadows, axes, taps)


def _can_be_peeked(shadows: Shadows, root: Node) -> bool:
    """Whether each write's gradient is simply what the shadow holds at the start."""
    memory, accesses = shadows.memory, shadows.memory.accesses[root]
    if root not in shadows.given or not memory.writes_near(root):
        return root in shadows.given
    if memory.is_alone(root) and all(map(is_addition, accesses)):
        return True
    return root in shadows.owned_writes and not any(map(memory.writes_seen_by, accesses))


def _axes(memory: Memory, block: Dims, grid: Dims) -> list[_Axis]:
    formulas = memory.kernel.formulas

    def register(name: str, interval: tuple[int, int]) -> Node:
        return formulas.cast(formulas.op(ops.REGISTER, int32, attr=name, range=interval), int64)

    axes = []
    for axis, threads, blocks in zip("xyz", block, grid, strict=True):
        own = register(f"tid.{axis}", (0, threads - 1)) if threads > 1 else index(0)
        first = register(f"ctaid.{axis}", (0, int32.max)) if blocks > 1 else index(0)
        count = register(f"nctaid.{axis}", (1, int32.max)) if blocks > 1 else index(1)
        position = formulas.add(formulas.mul(first, threads), own)
        if position.op is not CONST:
            finest, extent = own if threads > 1 else first, formulas.mul(count, threads)
            axes.append(_Axis(position, memory.indexing.forms(position), finest, extent))
    return axes


def _uses_only_positions(memory: Memory, axes: list[_Axis], operands: list[Node]) -> bool:
    """Whether `threadIdx` and `blockIdx` serve only to make the position in the grid."""
    registers = {register for axis in axes for register in axis.form.terms}
    work, seen = list(operands), set[Node]()
    while work:
        node = work.pop()
        if node in seen or not memory.kernel.is_formula(node):
            continue
        seen.add(node)
        form = memory.indexing.forms(node) if is_integral(node) else Linear({node: 1})
        for axis in axes:
            form -= axis.form * form.terms.get(axis.finest.args[0], 0)
        if not registers.isdisjoint(form.terms) or not _is_widened_first(node, registers):
            return False
        work += [arg for atom in form.terms for arg in atom.args if memory.kernel.is_formula(atom)]
    return True


def _is_widened_first(node: Node, registers: set[Node]) -> bool:
    """Whether a sum takes each register through a cast to int64, which is what gets shifted."""
    if node.op is ops.CAST and node.type is int64 and node.args[0] in registers:
        return True
    if node.op in (ops.ADD, ops.SUB, ops.MUL, ops.CAST):
        return all(_is_widened_first(arg, registers) for arg in node.args)
    return node not in registers


def _taps(memory: Memory, axes: list[_Axis], loads: list[Node]) -> dict[Node, _Tap]:
    """Empty unless in every load each axis of the grid runs along the same axis of the array."""
    formulas, pointers = memory.kernel.formulas, [load.args[0] for load in loads]
    model = max(pointers, key=lambda pointer: len(pointer.args))
    strides, rows = model.args[2::2], []
    for load, pointer in zip(loads, pointers, strict=True):
        if pointer.op is not ops.ADDRESS or pointer.args[0] is not root_of(pointer):
            return {}
        by_stride = dict(zip(pointer.args[2::2], pointer.args[1::2], strict=True))
        is_alike = (pointer.attr, load.type) == (model.attr, loads[0].type)
        is_alike &= len(by_stride) == len(pointer.args) // 2
        if not (is_alike and set(by_stride) <= set(strides) and memory.indexing.indices(load)):
            return {}
        rows.append([by_stride.get(stride, index(0)) for stride in strides])
    readings = [[_nominal(memory, axes, each) for each in row] for row in rows]
    patterns = {tuple(each and each[0] for each in reading) for reading in readings}
    pattern = patterns.pop()
    along = [axis for axis in pattern if axis != -1]
    if patterns or None in along or sorted(along) != list(range(len(axes))):
        return {}
    places = [pattern.index(axis) for axis in range(len(axes))]
    offsets = [[reading[at][1] for at in places] for reading in readings]
    centre = [sorted(column, key=_order)[len(column) // 2] for column in zip(*offsets, strict=True)]
    taps = {}
    for load, row, own in zip(loads, rows, offsets, strict=True):
        tests = []
        for axis, at, offset, middle in zip(axes, places, own, centre, strict=True):
            if memory.indexing.forms(row[at]) != axis.form + offset:
                nominal = formulas.add(axis.position, offset.emit(formulas))
                tests.append(formulas.compare(row[at], "==", nominal))
            row[at] = formulas.add(axis.position, middle.emit(formulas))
        shift = tuple((a - b).emit(formulas) for a, b in zip(own, centre, strict=True))
        terms = [each for pair in zip(row, strides, strict=True) for each in pair]
        element = formulas.op(ops.ADDRESS, model.type, model.args[0], *terms, attr=model.attr)
        taps[load] = _Tap(shift, formulas.all(tests), element)
    return taps


def _distance(offset: Linear) -> tuple[int, int]:
    return len(offset.terms), abs(offset.constant)


def _order(offset: Linear) -> tuple[int, int]:
    return sum(offset.terms.values()), offset.constant


def _nominal(memory: Memory, axes: list[_Axis], subscript: Node) -> tuple[int, Linear] | None:
    """The axis of the grid that it follows, or -1 for none, and its offset away from the edges."""
    if memory.is_same_everywhere(subscript):
        return -1, Linear()
    form = memory.indexing.forms(subscript)
    for number, axis in enumerate(axes):
        if all(map(memory.is_same_everywhere, (form - axis.form).terms)):
            return number, form - axis.form
    if subscript.op in _WRAPPERS and memory.kernel.is_formula(subscript):
        inner = [_nominal(memory, axes, arg) for arg in subscript.args if arg.type is int64]
        following = [each for each in inner if each is not None and each[0] != -1]
        if following and subscript.op is ops.MOD:  # As in `(i + n - 1) % n`.
            (number, offset), divisor = following[0], memory.indexing.forms(subscript.args[1])
            return number, min(offset, offset - divisor, key=_distance)
        return min(following, key=lambda each: _distance(each[1]), default=None)
    return None


class Gathering:
    """As `Accesses`, this is the second stage."""

    def __init__(self, shadows: Shadows, axes: list[_Axis], taps: dict[Node, _Tap]) -> None:
        self._shadows, self._axes, self._taps = shadows, axes, taps

    def write(self, out: Emitter, go_back: Callable[[Emitter, Accesses], None]) -> None:
        """The first stage."""
        owed: dict[Node, tuple[Node, Node]] = {}  # By element: the sum, and whether there is any.
        here = tuple(index(0) for _ in self._axes)
        for shift in dict.fromkeys([here, *(tap.shift for tap in self._taps.values())]):
            taps = {load: tap for load, tap in self._taps.items() if tap.shift == shift}
            neighbour = _Neighbour(self._shadows, taps, self._taps if shift == here else None)
            distances = [out.binary(ops.SUB, 0, out.value(each)) for each in shift]
            body = partial(self._visit, out, neighbour, distances, go_back)
            shares = out.when(self._is_in_grid(out, distances), body)
            for element, share, is_any in zip(
                neighbour.elements, shares[::2], shares[1::2], strict=True
            ):
                if element in owed:
                    share = out.binary(ops.ADD, owed[element][0], share)
                    is_any = out.binary(ops.OR, owed[element][1], is_any)
                owed[element] = share, is_any
        loads = {tap.element: load for load, tap in self._taps.items()}
        for element, (total, is_any) in owed.items():
            out.span = loads[element].span
            out.when(is_any, partial(self._deposit, out, loads[element], element, total))

    def _visit(
        self,
        out: Emitter,
        neighbour: _Neighbour,
        distances: list[Node],
        go_back: Callable[[Emitter, Accesses], None],
    ) -> list[Node]:
        pairs = zip(self._axes, distances, strict=True)
        with out.nested({axis.finest: out.add(out.value(axis.finest), by) for axis, by in pairs}):
            for element, type in neighbour.elements.items():
                out.values["owed", element] = const(type, 0)
                out.values["owes", element] = const(boolean, False)
            go_back(out, neighbour)
            return [
                out.values[key, each] for each in neighbour.elements for key in ("owed", "owes")
            ]

    def _deposit(self, out: Emitter, load: Node, element: Node, total: Node) -> None:
        self._shadows.add_alone(out, load, self._shadows.address(out, load, element), total)

    def _is_in_grid(self, out: Emitter, distances: list[Node]) -> Node:
        tests = []
        for axis, distance in zip(self._axes, distances, strict=True):
            position = out.add(out.value(axis.position), distance)
            if distance.op is not CONST or distance.attr < 0:
                tests.append(out.compare(position, ">=", 0))
            if distance.op is not CONST or distance.attr > 0:
                tests.append(out.compare(position, "<", out.value(axis.extent)))
        return out.all(tests)

    def give(self, out: Emitter, load: Node, gradient: Node) -> None:
        if (tap := self._taps.get(load)) is not None:
            has_owner = self._is_in_grid(out, [out.value(each) for each in tap.shift])
            is_left = out.invert(out.all([has_owner, out.value(tap.is_nominal)]))
            out.when(is_left, lambda: self._shadows.give(out, load, gradient))
        elif self._shadows.memory.writes_near(root_of(load.args[0])):
            self._shadows.give(out, load, gradient)

    def take(self, out: Emitter, write: Node) -> Node:
        return self._shadows.take(out, write)


class _Neighbour:
    """Goes back over another thread's work, and only collects what that owes by `taps`.

    Given `all_taps`, the thread is this one, and also sees to its other loads of unwritten arrays.
    """

    def __init__(
        self, shadows: Shadows, taps: dict[Node, _Tap], all_taps: dict[Node, _Tap] | None
    ) -> None:
        self._shadows, self._taps, self._all_taps = shadows, taps, all_taps
        self.elements = {tap.element: working_type(load.type) for load, tap in taps.items()}

    def give(self, out: Emitter, load: Node, gradient: Node) -> None:
        if (tap := self._taps.get(load)) is not None:
            is_ours = out.value(tap.is_nominal)
            shares: list[tuple[Hashable, ops.Op, Node]] = [
                (("owed", tap.element), ops.ADD, out.select(is_ours, gradient, 0)),
                (("owes", tap.element), ops.OR, is_ours),
            ]
            for key, op, share in shares:
                earlier = out.values[key]
                out.assign(
                    key,
                    share
                    if earlier.op is CONST and not earlier.attr
                    else out.binary(op, earlier, share),
                )
        elif self._all_taps is not None and load not in self._all_taps:
            if not self._shadows.memory.writes_near(root_of(load.args[0])):
                self._shadows.give(out, load, gradient)

    def take(self, out: Emitter, write: Node) -> Node:
        return self._shadows.peek(out, write)

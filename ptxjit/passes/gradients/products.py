"""Gathers the gradient of what many threads load in a loop, as in a product or a convolution.

    y, k = grid(2)                              for c, row in the elements of a:
    for c in range(channels):                       for k in range(threads along k):
        for r in range(3):                              for r in range(3):
            total += a[c, y + r] * w[k, c, r]               da[c, row] += what thread (row - r, k)
                                                                          owes for (c, r)

An array gets a stage of its own, in which each element's owner goes over the `points` that load
it. That takes a nest of loops whose iterations can each be gone back over alone, and whose results
the way back does not need. With too few owners to keep the device busy, the last stage still
scatters, which the launch decides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from ptxjit.analysis.linear import Linear
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.nodes import CONST, PARAM, Node, const
from ptxjit.ir.writer import TRUE, Writer, index
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.form import Repeat, nodes_in, root_of
from ptxjit.passes.gradients.memory import MemoryUse
from ptxjit.passes.gradients.points import Variable, counter_of, variables_along
from ptxjit.passes.gradients.saving import Plan
from ptxjit.passes.gradients.shadows import Shadows
from ptxjit.passes.gradients.slopes import working_type
from ptxjit.passes.gradients.statements import Accesses, Statements
from ptxjit.passes.gradients.stencils import GridAxis, axes_if_independent, shared_reads
from ptxjit.types import boolean, int32, int64

BLOCK = 256  # The threads in a block of such a stage, whose grid has one axis and any size.

_BUSY_THREADS = 2**13  # So many owners are enough, however many threads there were.
_MOST_IDLE = 8  # Fewer will do, if there is one for every so many threads.
_MOST_IN_VAIN = 16  # Visits, for each that finds a thread.
_MOST_STAGES = 6
_MOST_STATEMENTS = 6_000  # Over all the visits of a stage.
_LARGEST_FACTOR = 16

# Goes back over one iteration of a nest, whose counters have been set.
GoBack = Callable[[Emitter, Accesses, Sequence[Repeat]], None]


class Subscript(NamedTuple):
    """`sum(factor * variable) + offset`, and a constant. The first variable is solved for."""

    stride: Node
    terms: tuple[tuple[Variable, int], ...]
    offset: tuple[tuple[Node, int], ...]  # Formulas of the arguments, with their factors.


@dataclass(frozen=True)
class Product:
    """Loads of one array whose subscripts follow the variables alike."""

    loops: list[Repeat]
    variables: list[Variable]  # The outermost first.
    subscripts: tuple[Subscript, ...]  # Those that vary, the one of least stride last.
    loads: dict[Node, tuple[int, ...]]  # With the constant in each subscript.
    box: list[tuple[Node, Node]]  # The least value of each subscript, and how many it may take.
    free: list[Variable]  # An owner loops over these.
    spread: Variable | None  # An element has an owner for each of its values.
    pays: Node


def find_products(statements: Statements, plan: Plan, block: Dims, grid: Dims) -> list[Product]:
    memory, loops = statements.shadows.memory, list(plan.loops)
    kernel = memory.kernel
    loops.sort(key=lambda loop: len(kernel.around[loop]))
    if not loops or kernel.around[loops[-1]] != tuple(loops[:-1]):
        return []
    counters = []
    for loop in loops:
        back, counter = plan.loops[loop], counter_of(memory, loop, plan.counts[loop])
        is_rerun = any(loop in each.recomputed for each in plan.loops.values())
        if counter is None or back.count or back.counters != [loop.counter]:
            return []
        if is_rerun or loop in plan.replay.kept:
            return []
        counters.append(counter)
    if not (axes := axes_if_independent(statements, plan, block, grid, loops)):
        return []
    inside = set(nodes_in(loops[-1].body))
    shared = [load for loads in shared_reads(statements) for load in loads if load in inside]
    forms = (memory.indexing.forms(at) for load in shared for at in _terms(load).values())
    atoms = list(dict.fromkeys(atom for form in forms for atom in form.terms))
    digits = [variables_along(memory, axis, atoms) for axis in reversed(axes)]
    variables = [*(each for found, _ in digits for each in found), *counters]
    groups: dict[tuple[Node, tuple[Subscript, ...]], dict[Node, tuple[int, ...]]] = {}
    for load in shared:
        if found := _read(memory, variables, load):
            subscripts, constants = zip(*found, strict=True)
            groups.setdefault((root_of(load.args[0]), subscripts), {})[load] = constants
    are_digits, size = kernel.formulas.all([test for _, test in digits]), len(nodes_in(kernel.body))
    return [
        _product(memory, loops, variables, subscripts, loads, are_digits)
        for (_, subscripts), loads in groups.items()
        if len(set(loads.values())) * size <= _MOST_STATEMENTS
    ][:_MOST_STAGES]


def _terms(access: Node) -> dict[Node, Node]:
    """The subscript for each stride. Empty unless it indexes an array directly."""
    pointer = access.args[0]
    if pointer.op is not ops.ADDRESS or pointer.args[0] is not root_of(pointer):
        return {}
    terms = dict(zip(pointer.args[2::2], pointer.args[1::2], strict=True))
    return terms if len(terms) == len(pointer.args) // 2 else {}


def _read(memory: MemoryUse, variables: list[Variable], load: Node) -> list[tuple[Subscript, int]]:
    """Its subscripts that vary, with their constants. Empty if it is not to be gathered."""
    found, used = [], list[Variable]()
    for stride, subscript in _terms(load).items() if memory.indexing.is_known(load) else ():
        form, terms = memory.indexing.forms(subscript), dict[Variable, int]()
        for variable in variables:
            for own in variable.forms:
                atom = next(atom for atom in own.terms if not memory.is_same_everywhere(atom))
                if factor := form.terms.get(atom, 0) // own.terms[atom]:
                    form, terms[variable] = form - own * factor, terms.get(variable, 0) + factor
        if not all(map(memory.is_same_everywhere, (*form.terms, stride))):
            return []
        if any(not 0 < abs(n) <= (_LARGEST_FACTOR if v.axis else 1) for v, n in terms.items()):
            return []
        used += terms
        if terms:
            found.append(
                (Subscript(stride, tuple(terms.items()), tuple(form.terms.items())), form.constant)
            )
    follows_loop = any(each.axis is None for each in used) or len(found) > 1
    has_window = any(len(each.terms) > 1 and abs(each.terms[0][1]) == 1 for each, _ in found)
    is_shared = has_window or any(each.axis and each not in used for each in variables)
    if len(set(used)) < len(used) or not (follows_loop and is_shared):
        return []
    return sorted(found, key=lambda each: each[0].stride is index(1))


def _product(
    memory: MemoryUse,
    loops: list[Repeat],
    variables: list[Variable],
    subscripts: tuple[Subscript, ...],
    loads: dict[Node, tuple[int, ...]],
    are_digits: Node,
) -> Product:
    formulas = memory.kernel.formulas
    solved = [each.terms[0][0] for each in subscripts]
    free = [each for each in variables if each not in solved]
    # As for a layer's weights, which are few, and each of which very many threads load.
    is_crowded = sum(each.axis is not None for each in free) > 1
    spread = free.pop(0) if is_crowded else None
    owners = reduce(formulas.mul, (each.count for each in (*solved, *filter(None, [spread]))))
    threads = reduce(formulas.mul, (each.count for each in variables if each.axis))
    is_busy = formulas.compare(formulas.mul(owners, _MOST_IDLE), ">=", threads)
    is_busy = formulas.binary(ops.OR, is_busy, formulas.compare(owners, ">=", _BUSY_THREADS))
    # Where a window is far longer than the grid, most owners would look for threads in vain.
    columns = zip(*loads.values(), strict=True)
    box = [_reach(formulas, *pair) for pair in zip(subscripts, columns, strict=True)]
    elements = reduce(formulas.mul, (extent for _, extent in box))
    most = reduce(formulas.mul, (each.count for each in solved), index(_MOST_IN_VAIN))
    pays = formulas.all([are_digits, is_busy, formulas.compare(elements, "<=", most)])
    return Product(loops, variables, subscripts, loads, box, free, spread, pays)


def _reach(formulas: Writer, subscript: Subscript, constants: Sequence[int]) -> tuple[Node, Node]:
    least = Linear(dict(subscript.offset), min(constants)).emit(formulas)
    extent = index(max(constants) - min(constants) + 1)
    for variable, factor in subscript.terms:
        span = formulas.mul(formulas.add(variable.count, -1), variable.step)
        end = variable.first if factor > 0 else formulas.add(variable.first, span)
        least = formulas.add(least, formulas.mul(end, factor))
        extent = formulas.add(extent, formulas.mul(span, abs(factor)))
    return least, extent


class Gatherer:
    """Writes the stage of one product. `grid` has the forward launch's blocks along each axis."""

    def __init__(
        self, out: Emitter, shadows: Shadows, product: Product, grid: list[Node], go_back: GoBack
    ) -> None:
        self._out, self._shadows, self._product, self._go_back = out, shadows, product, go_back
        formulas = out.kernel.formulas
        for name, blocks in zip("xyz", grid, strict=True):
            register = formulas.op(ops.REGISTER, int32, attr=f"nctaid.{name}")
            out.values[register] = out.cast(blocks, int32)
        # The owner's subscripts, and its element for each load.
        self._places = {each.stride: Node(PARAM, int64) for each in product.subscripts}
        self._elements = {load: self._element_of(load) for load in product.loads}
        self._loads = {element: load for load, element in self._elements.items()}

    def _element_of(self, load: Node) -> Node:
        pointer, terms = load.args[0], _terms(load) | self._places
        args = [each for stride, subscript in terms.items() for each in (subscript, stride)]
        formulas = self._out.kernel.formulas
        return formulas.op(ops.ADDRESS, pointer.type, pointer.args[0], *args, attr=pointer.attr)

    def write(self) -> None:
        out, product = self._out, self._product
        out.span = product.loops[-1].span
        boxes = [(out.value(least), out.value(extent)) for least, extent in product.box]
        extents = [extent for _, extent in reversed(boxes)]
        extents += [out.value(product.spread.count)] if product.spread else []

        def own(number: Node, _: list[Node]) -> None:
            indices = out.unflatten(number, extents)
            starts = (start for start, _ in boxes)
            places = list(map(out.add, starts, indices[: len(boxes)][::-1]))
            known = {product.spread: indices[-1]} if product.spread else {}
            zeros = [const(working_type(load.type), 0) for load in self._loads.values()]
            self._deposit(places, self._sum(product.free, places, known, zeros))

        def register(name: str, least: int, most: int) -> Node:
            return out.cast(out.op(ops.REGISTER, int32, attr=name, range=(least, most)), int64)

        first = out.mul(register("ctaid.x", 0, int32.max), BLOCK)
        first = out.add(first, register("tid.x", 0, BLOCK - 1))
        threads = out.mul(register("nctaid.x", 1, int32.max), BLOCK)
        counts = (out.compare(out.value(each.count), ">", 0) for each in product.variables)
        total = out.select(out.all([out.value(product.pays), *counts]), reduce(out.mul, extents), 0)
        out.repeat(first, total, own, step=threads)

    def _sum(
        self,
        free: list[Variable],
        places: list[Node],
        known: dict[Variable, Node],
        sums: list[Node],
    ) -> list[Node]:
        """Adds to `sums`, for each value of the variables in `free`."""
        out = self._out
        if not free:
            for constants in dict.fromkeys(self._product.loads.values()):
                sums = self._visit(places, constants, known, sums)
            return sums
        variable, *inner = free

        def iteration(number: Node, sums: list[Node]) -> list[Node]:
            value = out.add(out.value(variable.first), out.mul(number, out.value(variable.step)))
            return self._sum(inner, places, known | {variable: value}, sums)

        return out.repeat(0, out.value(variable.count), iteration, sums)

    def _visit(
        self,
        places: list[Node],
        constants: tuple[int, ...],
        known: dict[Variable, Node],
        sums: list[Node],
    ) -> list[Node]:
        """Adds what is owed by the one point, if any, whose loads with these constants hit."""
        out, product, values, tests = self._out, self._product, dict(known), list[Node]()
        columns = zip(*product.loads.values(), strict=True)
        rows = zip(product.subscripts, places, constants, columns, strict=True)
        for subscript, place, constant, column in rows:
            (variable, factor), *others = subscript.terms
            offset = Linear(dict(subscript.offset), constant).emit(out.kernel.formulas)
            rest = out.binary(ops.SUB, place, out.value(offset))
            for other, its_factor in others:
                rest = out.binary(ops.SUB, rest, out.mul(values[other], its_factor))
            value, remainder = out.divmod(rest if factor > 0 else out.mul(rest, -1), abs(factor))
            first, step, count = map(out.value, (variable.first, variable.step, variable.count))
            distance = out.binary(ops.SUB, value, first)
            tests.append(out.compare(remainder, "==", 0))
            if step is not index(1):
                tests.append(out.compare(out.binary(ops.MOD, distance, step), "==", 0))
            if others or len(set(column)) > 1:  # Or else the owners have just its range.
                tests += (
                    out.compare(distance, ">=", 0),
                    out.compare(distance, "<", out.mul(count, step)),
                )
            values[variable] = value
        replaced = {node: values[each] for each in product.variables for node in each.nodes}
        for axis in dict.fromkeys(each.axis.number for each in product.variables if each.axis):
            digits = [each for each in product.variables if each.axis and each.axis.number == axis]
            replaced |= self._thread_at(digits, values, tests)
        loads = [load for load, own in product.loads.items() if own == constants]
        adding = _Adding(self._shadows, {load: self._elements[load] for load in loads})

        def add_shares() -> list[Node]:
            with out.nested(replaced | dict(zip(keys, sums, strict=True))):
                self._go_back(out, adding, product.loops)
                return [out.values[key] for key in keys]

        keys = [("owed", element) for element in self._loads]
        return out.when(out.all(tests), add_shares, sums)

    def _thread_at(
        self, digits: list[Variable], values: dict[Variable, Node], tests: list[Node]
    ) -> dict[Node, Node]:
        """The registers of the thread with these digits. It adds to `tests` that there is one."""
        out, axis = self._out, digits[0].axis
        assert isinstance(axis, GridAxis)
        position = out.add(*(out.mul(values[each], out.value(each.weight)) for each in digits))
        if len(digits) > 1:
            tests.append(out.compare(position, "<", out.value(axis.extent)))
        registers = {axis.coarsest: index(0), axis.finest: position}
        return {node: value for node, value in registers.items() if node.op is not CONST}

    def _deposit(self, places: list[Node], sums: list[Node]) -> None:
        """An element that is owed nothing may lie outside the array.

        Even a lone owner adds atomically, which shows the optimiser that owners are independent.
        """
        out, shadows = self._out, self._shadows

        def deposit(load: Node, total: Node) -> None:
            address = shadows.address(out, load, self._elements[load])
            shadows.add_atomically(out, load, address, total)

        with out.nested(dict(zip(self._places.values(), places, strict=True))):
            for load, total in zip(self._loads.values(), sums, strict=True):
                out.span = load.span
                out.when(out.compare(total, "!=", 0), partial(deposit, load, total))


class _Adding:
    """As `Accesses`, adds the gradients of some loads to what is owed to their elements."""

    def __init__(self, shadows: Shadows, elements: dict[Node, Node]) -> None:
        self._shadows, self._elements = shadows, elements

    def give(self, out: Emitter, load: Node, gradient: Node) -> None:
        if load not in self._elements:
            return
        key, is_used = ("owed", self._elements[load]), TRUE
        owed = out.values[key]
        # So that a product's step is one instruction, which a predicate may skip.
        while gradient.op is ops.SELECT and gradient.args[2] is const(gradient.type, 0):
            is_used, gradient = out.all([is_used, gradient.args[0]]), gradient.args[1]
        if gradient.op is ops.MUL:
            total = out.op(ops.FMA, owed.type, *gradient.args, owed)
        else:
            total = out.binary(ops.ADD, owed, gradient)
        out.assign(key, out.select(is_used, total, owed))

    def take(self, out: Emitter, write: Node) -> Node:
        return self._shadows.peek(out, write)


class Leftovers:
    """As `Accesses`, the last stage: all but what the products have gathered."""

    def __init__(self, shadows: Shadows, products: list[Product]) -> None:
        self._shadows = shadows
        self._is_gathered = {load: each.pays for each in products for load in each.loads}

    def give(self, out: Emitter, load: Node, gradient: Node) -> None:
        is_gathered = out.value(self._is_gathered.get(load, const(boolean, False)))
        out.when(out.invert(is_gathered), lambda: self._shadows.give(out, load, gradient))

    def take(self, out: Emitter, write: Node) -> Node:
        return self._shadows.take(out, write)

"""Gathers the gradient of what a whole line of threads loads in one iteration, as in a product.

    for k in range(n):                      for k in range(j, n, threads along j):
        total += a[i, k] * b[k, j]              for other in range(threads along j):
                                                    da[i, k] += what thread (i, other) owes for k

The loop and an axis of the grid change places, in a stage of their own for each array. That takes
a loop whose iterations can each be gone back over alone, and whose results the way back does not
need. A loop too short to keep the device busy still scatters, which the launch decides.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.ir.writer import TRUE, index
from ptxjit.passes.gradients.emitter import Emitter
from ptxjit.passes.gradients.form import Repeat, nodes_in
from ptxjit.passes.gradients.gathering import Neighbour
from ptxjit.passes.gradients.memory import MemoryUse
from ptxjit.passes.gradients.saving import Plan
from ptxjit.passes.gradients.shadows import Shadows
from ptxjit.passes.gradients.statements import Accesses, Statements
from ptxjit.passes.gradients.stencils import (
    GridAxis,
    Tap,
    axes_if_independent,
    find_taps,
    shared_reads,
)
from ptxjit.types import boolean, int64

_BUSY_THREADS = 2**13  # So many owners are enough, however many threads there were.
_MOST_IDLE = 8  # Fewer will do, if there is one for every so many threads.

# Goes back over one iteration of a loop, whose counter has been set.
GoBack = Callable[[Emitter, Accesses, Repeat], None]


@dataclass(frozen=True)
class Product:
    loop: Repeat
    count: Node  # Of its iterations.
    across: GridAxis  # The threads along this load the same elements.
    taps: dict[Node, Tap]  # By load, all of one array.
    pays: Node


def find_products(statements: Statements, plan: Plan, block: Dims, grid: Dims) -> list[Product]:
    memory = statements.shadows.memory
    if len(plan.loops) != 1:
        return []
    [(loop, going_back)] = plan.loops.items()
    if loop.counter is None or going_back.count or going_back.counters != [loop.counter]:
        return []
    axes, count = axes_if_independent(statements, plan, block, grid, loop), plan.counts[loop]
    is_plain = loop.counter.param.type is int64 and loop not in plan.replay.kept
    if (
        not axes
        or not is_plain
        or not all(map(memory.is_same_everywhere, (count, loop.counter.initial)))
    ):
        return []
    inside = set(nodes_in(loop.body))
    products = []
    for loads in shared_reads(statements):
        for across in axes:
            repeated = [load for load in loads if load in inside]
            counter = replace(across, position=loop.counter.param)
            counter = replace(counter, form=memory.indexing.forms(counter.position))
            swapped = [counter if axis is across else axis for axis in axes]
            # As with `x[j] - x[i]`, only some of an array's loads may follow the counter.
            repeated = [load for load in repeated if find_taps(memory, swapped, [load])]
            taps = find_taps(memory, swapped, repeated) if repeated else {}
            if taps and all(map(_is_exact, taps.values())):
                products.append(
                    Product(loop, count, across, taps, _pays(memory, axes, across, count))
                )
    return products


def _is_exact(tap: Tap) -> bool:
    return tap.is_nominal is TRUE and all(each.op is CONST and not each.attr for each in tap.shift)


def _pays(memory: MemoryUse, axes: list[GridAxis], across: GridAxis, count: Node) -> Node:
    formulas, owners = memory.kernel.formulas, count
    for axis in axes:
        owners = owners if axis is across else formulas.mul(owners, axis.extent)
    is_long = formulas.compare(formulas.mul(count, _MOST_IDLE), ">=", across.extent)
    return formulas.binary(ops.OR, is_long, formulas.compare(owners, ">=", _BUSY_THREADS))


def write_product(out: Emitter, shadows: Shadows, product: Product, go_back: GoBack) -> None:
    loop, across, neighbour = product.loop, product.across, Neighbour(shadows, product.taps, None)
    counter = loop.counter
    step = out.kernel.step_of(counter.param) if counter else None
    assert counter is not None and step is not None

    def add_share(at: Node, other: Node, sums: list[Node]) -> list[Node]:
        place = {across.coarsest: index(0), across.finest: other, counter.param: at}
        with out.nested({node: value for node, value in place.items() if node.op is not CONST}):
            shares = neighbour.collect(out, partial(go_back, out, neighbour, loop))
        pairs = zip(sums, shares, strict=True)
        return [out.binary(ops.OR if a.type is boolean else ops.ADD, a, b) for a, b in pairs]

    def gather(number: Node, _: list[Node]) -> None:
        at = out.add(out.value(counter.initial), out.mul(number, out.value(step)))
        zeros = [const(each, 0) for type in neighbour.elements.values() for each in (type, boolean)]
        sums = out.repeat(0, extent, partial(add_share, at), zeros)
        with out.nested({counter.param: at}):
            for element, total, is_any in zip(
                neighbour.elements, sums[::2], sums[1::2], strict=True
            ):
                neighbour.deposit(out, element, total, is_any)

    out.span = loop.span
    extent, count, first = map(out.value, (across.extent, product.count, across.position))
    out.when(out.value(product.pays), lambda: out.repeat(first, count, gather, step=extent))


class Leftovers:
    """As `Accesses`, the last stage: all but what the products have gathered."""

    def __init__(self, shadows: Shadows, products: list[Product]) -> None:
        self._shadows = shadows
        self._is_gathered = {load: each.pays for each in products for load in each.taps}

    def give(self, out: Emitter, load: Node, gradient: Node) -> None:
        is_gathered = out.value(self._is_gathered.get(load, const(boolean, False)))
        out.when(out.invert(is_gathered), lambda: self._shadows.give(out, load, gradient))

    def take(self, out: Emitter, write: Node) -> Node:
        return self._shadows.take(out, write)

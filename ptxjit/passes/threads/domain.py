"""A kernel as one `Program` that is run for each point of a box of indices.

The test `if i < n` and a grid-stride loop both only say which points there are. With them gone, a
pass is free to choose a launch of its own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from ptxjit.analysis.aliasing import find_aliasing
from ptxjit.analysis.dependence import Dependence
from ptxjit.analysis.grid import AXES
from ptxjit.analysis.intervals import contains, recorded, whole
from ptxjit.analysis.linear import Forms, Linear
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, PARAM, Block, Function, Interval, Node
from ptxjit.ir.writer import TRUE, Writer, index
from ptxjit.passes.loops.unrolling import unroll_tiny_loops
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.scalar.strength import reduce_strength
from ptxjit.passes.threads.predication import as_program
from ptxjit.passes.threads.program import Declined, Program, Repeat, constant, effects
from ptxjit.passes.threads.promotion import keep_in_registers
from ptxjit.passes.threads.replicas import Replica
from ptxjit.passes.threads.thread import Entry, Thread, as_thread
from ptxjit.types import int64

COMMUTING_ATOMICS = "add", "min", "max", "nanmin", "nanmax", "and", "or", "xor"


@dataclass
class Axis:
    """`index` takes each value in `range(extent)`. The extent depends only on the launch."""

    index: Node
    extent: Node
    sizes: Interval  # What `extent` lies in.


@dataclass
class Domain:
    """The program's parameters are the kernel's and the user's grid. Unused axes are left out."""

    program: Program
    axes: list[Axis]
    dependence: Dependence
    typical_values: dict[Node, int]  # Of the parameters, in a launch like the one at hand.
    is_split: bool = False  # Whether an axis is only a part of one of the grid's.

    def replica(self, entry: Entry, indices: Sequence[Node] = ()) -> Replica:
        """With no `indices`, it can give what depends only on the launch, such as the extents."""
        values = dict(zip(self.program.params, [*entry.params, *entry.grid], strict=True))
        values |= zip((axis.index for axis in self.axes), indices, strict=False)
        return Replica(entry.build, self.program, values)

    def typical(self, node: Node, given: Mapping[Node, int] = {}) -> int | None:
        """A likely value of an integer that depends only on the launch and on what is `given`."""

        @cache
        def value(node: Node) -> int | None:
            if node.op is CONST:
                return constant(node)
            if node.op is PARAM:
                return given.get(node, self.typical_values.get(node))
            values = [value(arg) for arg in node.args]
            folded = None if None in values else node.folded(values)
            return None if folded is None else constant(folded)

        return value(node)

    def is_fixed(self, node: Node) -> bool:
        """Whether `node` is computed from the launch's arguments alone."""
        return self.program.sources(node).issubset(self.program.params)


def as_domain(kernel: Function, unroll: bool = True, divide: bool = False) -> Domain:
    """`kernel` is left as it is. Its threads must not wait for one another.

    With `unroll`, loops of a few iterations become straight code. `divide` is for `as_thread`.
    """
    for node in kernel.nodes():
        if node.op.opaque:  # It may depend on the thread that runs it.
            raise Declined("the compiler cannot see what that code does", node.span)
    thread = as_thread(kernel, divide)
    if thread is None:
        raise Declined("it uses `threadIdx` or `blockIdx` for more than the index in the grid")
    if unroll:
        unroll_tiny_loops(thread.function)
    reduce_strength(thread.function)
    simplify(thread.function)
    program = as_program(thread.function)
    program.params = program.params[:-3]
    build = Writer(Block())
    aliasing = find_aliasing(thread.function)
    domain = Domain(
        program, _launched(thread, build), Dependence(aliasing), _typical_values(thread)
    )
    while _absorb_grid_stride_loop(domain, build):
        pass
    absorb_bounds(domain, build)
    drop_single_points(domain)
    keep_in_registers(program, aliasing)
    domain.dependence = Dependence(aliasing)
    return domain


def drop_single_points(domain: Domain) -> None:
    single = [axis for axis in domain.axes if axis.sizes == (1, 1)]
    domain.program.substitute({axis.index: index(0) for axis in single})
    domain.axes = [axis for axis in domain.axes if axis.sizes != (1, 1)]


def _typical_values(thread: Thread) -> dict[Node, int]:
    params, typical = thread.function.entry.params, thread.function.facts.typical
    found = {params[position]: value for position, value in typical.words}
    return found | dict(zip(params[-6:-3], typical.grid, strict=True))


def _launched(thread: Thread, build: Writer) -> list[Axis]:
    block, axes = thread.function.facts.block, []
    assert block is not None
    for axis, blocks in zip(AXES, thread.function.entry.params[-6:-3], strict=True):
        low, high = (end * block[axis] for end in recorded(blocks))
        extent = index(low) if low == high else build.mul(build.cast(blocks, int64), block[axis])
        axes.append(Axis(thread.indices[axis], extent, (low, high)))
    return axes


def absorb_bounds(domain: Domain, build: Writer) -> None:
    """A test `i < n` that guards all that must run becomes the extent of `i`."""
    program, forms = domain.program, Forms()
    guards = [program.guards[each] for each in effects(program.body) if each.op.must_run]
    absorbed = {}
    for term in guards[0] if guards else ():
        if term.op is not ops.COMPARE or not is_integral(term.args[0]):
            continue
        is_first = term.attr == "==" and constant(term.args[1]) == 0  # For an index, as `<= 0`.
        is_first = is_first and any(
            forms(term.args[0]) == Linear({a.index: 1}) for a in domain.axes
        )
        if term.attr in ("==", "!=") and not is_first:
            continue
        slack = (forms(term.args[1]) - forms(term.args[0])) * (-1 if ">" in term.attr else 1)
        for axis in domain.axes:
            limit = slack + Linear({axis.index: 1}, "=" in term.attr)
            fits = contains(whole(int64), limit.interval())
            is_bound = fits and all(map(domain.is_fixed, limit.terms))
            if is_bound and all(term in guard for guard in guards):
                _limit(axis, limit, build)
                absorbed[term] = TRUE
    program.substitute(absorbed)


def _limit(axis: Axis, limit: Linear, build: Writer) -> None:
    # The ranges of the limit's atoms may rest on other tests, unless they are the launch's own.
    is_known = all(atom.op is PARAM for atom in limit.terms)
    least, most = limit.interval() if is_known else whole(int64)
    axis.sizes = max(min(axis.sizes[0], least), 0), max(min(axis.sizes[1], most), 0)
    axis.extent = build.binary(ops.MAX, build.binary(ops.MIN, axis.extent, limit.emit(build)), 0)
    if axis.sizes[0] == axis.sizes[1]:
        axis.extent = index(axis.sizes[0])
    axis.index.range = 0, max(axis.sizes[1] - 1, 0)


def absorb_outer_loops(domain: Domain, build: Writer) -> None:
    """Each loop around all else becomes an axis, if it has another inside and is parallel."""
    body = domain.program.body
    while body and isinstance(loop := body[-1], Repeat) and not loop.carried:
        if _absorb_grid_stride_loop(domain, build):
            continue
        if any(each.op.must_run for each in effects(body[:-1])) or not domain.is_fixed(loop.count):
            break
        if not any(isinstance(each, Repeat) for each in loop.body):
            break
        if not _is_parallel(domain, loop, loop.counter, loop.iterations[1]):
            break
        body[-1:] = loop.body
        # Its length may only be known under its guard, unless it is a constant.
        sizes = loop.iterations if loop.count.op is CONST else (0, loop.iterations[1])
        extent = build.binary(ops.MIN, loop.count, sizes[1])
        if domain.program.guards[loop]:
            extent = build.binary(ops.MAX, extent, 0)
        domain.axes.append(Axis(loop.counter, extent, sizes))
    absorb_bounds(domain, build)


def _absorb_grid_stride_loop(domain: Domain, build: Writer) -> bool:
    """A loop `for i in range(grid(1), n, gridsize(1))` around all else becomes threads."""
    program, forms = domain.program, Forms(wrapping=True)
    loop = program.body[-1] if program.body else None
    if not isinstance(loop, Repeat) or loop.carried or program.guards[loop]:
        return False
    if any(each.op.must_run for each in effects(program.body[:-1])):
        return False
    start, stop, step = loop.source_range
    for axis in domain.axes:
        if forms(start) != Linear({axis.index: 1}) or forms(step) != forms(axis.extent):
            continue
        sizes = [max(end, 0) for end in forms(stop).interval()]
        if not domain.is_fixed(stop) or not _is_parallel(domain, loop, loop.variable, sizes[1]):
            return False
        point = Node(PARAM, int64, range=(0, max(sizes[1] - 1, 0)))
        program.substitute({loop.variable: build.cast(point, loop.variable.type)})
        program.body[-1:] = loop.body
        if program.is_used(axis.index) or program.is_used(loop.counter):
            raise Declined("a grid-stride loop uses the thread's own index", loop.span)
        axis.index, axis.sizes = point, (sizes[0], sizes[1])
        axis.extent = build.binary(ops.MAX, stop, 0)
        domain.dependence = Dependence(domain.dependence.aliasing)
        return True
    return False


def _is_parallel(domain: Domain, loop: Repeat, variable: Node, count: int) -> bool:
    """Whether one thread's iterations are as independent as threads are.

    Each has another value of `variable`, which is in `range(count)`.
    """
    program, dependence = domain.program, Dependence(domain.dependence.aliasing)
    forms = dependence.addresses.forms
    forms.define(variable, Linear({variable: 1}))
    statements = effects(program.body)

    def varies(node: Node) -> bool:
        return node is not variable and program.changes_in(node, loop)

    for write in (each for each in statements if each.op.writes and each.args):
        peers = [each for each in statements if dependence.may_share_array(write, each)]
        operations = {each.attr if each.op is ops.ATOMIC else None for each in peers}
        commute = len(operations) == 1 and operations.issubset(COMMUTING_ATOMICS)
        commute = commute and not any(map(program.is_used, peers))
        if not commute and not dependence.keep_apart(peers, variable, count, varies):
            return False
    return True

"""Has one thread compute the costly values that are the same in all of its block.

    if i < n:                                   if threadIdx.x == 0:
        m_hat = m[i] / (1 - beta**step)   ->        cell[0] = 1 - beta**step
                                                syncthreads()
                                                if i < n:
                                                    m_hat = m[i] / cell[0]

The same instructions get the same operands, so the bits stay. The barrier comes before all else,
where every thread is sure to reach it, and orders only these cells.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial

from ptxjit.analysis.cost import running_cost
from ptxjit.analysis.effects import shared_layout
from ptxjit.analysis.intervals import NEGATED, given, recorded
from ptxjit.analysis.loops import frequencies
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.nodes import CONST, Block, Function, Node
from ptxjit.ir.uses import dependents, ingredients
from ptxjit.ir.writer import TRUE, Writer
from ptxjit.passes.scalar.simplify import simplify, substitute
from ptxjit.passes.scalar.uniform.expressions import Evaluator, Expressions, Test
from ptxjit.types import Number, Space, int32

REWRITE = "compute once for a block"
LEAST_COST = 150  # Less than this hides behind the loads of the lightest kernel.
_LEAST_CELL_COST = 8
_MAX_CELLS = 16
_MAX_NODES = 1500
_MAX_OTHER_SHARED_BYTES = 40 * 1024

Cell = tuple[Node, Node]  # When a value is needed, and the value. Both float.


def share_uniform_values(kernel: Function) -> None:
    """Run after threads are dealt out, since the passes that do so want them independent."""
    block = _launched_block(kernel)
    if block is None or not _is_candidate(kernel, math.prod(block)):
        return
    expressions, weights = Expressions(kernel), frequencies(kernel)
    users = _uses(kernel, expressions)
    usual = {b for b, tests in expressions.tests.items() if _is_usual(tests, expressions)}
    cells = [cell for cell, uses in users.items() if not usual.isdisjoint(uses.values())]
    cells = [cell for cell in cells if _cost([cell[1]]) >= _LEAST_CELL_COST]
    cells = sorted(cells, key=lambda cell: -_cost([cell[1]]))[:_MAX_CELLS]
    saved = _cost(value for _, value in cells)
    others = sum(
        weights[each] * running_cost(node)
        for each in usual
        for node in each.nodes
        if not each.cold and not expressions[node]
    )
    if saved < max(LEAST_COST, others / 8):
        return
    dearest = max(ingredients(value for _, value in cells), key=running_cost)
    kernel.remark(REWRITE, True, "every thread would get the same value", dearest.span)
    values = _write_prologue(kernel, block, cells, expressions)
    substitute(kernel, {node: values[cell] for cell in cells for node in users[cell]})
    simplify(kernel)


def _launched_block(kernel: Function) -> Dims | None:
    if kernel.facts.block is None:
        return None
    x, y, z = kernel.geometry.apply([1, 1, 1, *kernel.facts.block, 0])[3:6]
    return x, y, z


def _is_candidate(kernel: Function, threads: int) -> bool:
    if not kernel.facts.typical.is_large or threads < 2 * ops.WARP_SIZE:
        return False
    nodes = list(kernel.nodes())
    if len(nodes) > _MAX_NODES or _cost_apart_from_thread(nodes) < LEAST_COST:
        return False
    # The user's dynamic shared memory may take all that a block can have.
    is_dynamic = any(node.op is ops.SHARED and node.attr.nbytes is None for node in nodes)
    return not is_dynamic and shared_layout(kernel)[1] <= _MAX_OTHER_SHARED_BYTES


def _cost_apart_from_thread(nodes: list[Node]) -> int:
    """A quick bound on what could be saved."""
    own = dependents(nodes, (), lambda node: node.op is ops.REGISTER and node.attr[:3] == "tid")
    return sum(running_cost(node) for node in nodes if _is_float(node) and node not in own)


def _is_float(node: Node) -> bool:
    return isinstance(node.type, Number) and node.type.is_float and node.op.pure and bool(node.args)


def _uses(kernel: Function, expressions: Expressions) -> dict[Cell, dict[Node, Block]]:
    """For each value that the rest of the kernel uses, the nodes that have it and their blocks."""
    blocks = kernel.blocks()
    needed = set[Node]()
    for block in blocks:
        needed.update(arg for node in block.nodes if not expressions[node] for arg in node.args)
        targets = block.successors[0].params if len(block.successors) == 1 else ()
        passed = {at for at, param in enumerate(targets) if expressions[param]}
        needed.update(arg for at, arg in enumerate(block.exit.args) if at not in passed)
    found: dict[Cell, dict[Node, Block]] = {}
    for block in blocks:
        for node in (*block.params, *block.nodes):
            if node in needed and isinstance(node.type, Number) and (value := expressions[node]):
                guard = expressions.guard(expressions.tests[block])
                found.setdefault((guard, value), {})[node] = block
    return found


def _is_usual(tests: Iterable[Test], expressions: Expressions) -> bool:
    """Whether most threads should pass those of `tests` that the prologue cannot make."""
    return all(expressions[test] or _is_likely(test, outcome) for test, outcome in tests)


def _is_likely(test: Node, outcome: bool, depth: int = 8) -> bool:
    """Tests of an index against a bound are. Of tests of data nothing is known."""
    if test.op in (ops.AND, ops.OR) and depth:
        combine = all if outcome == (test.op is ops.AND) else any
        return combine(_is_likely(each, outcome, depth - 1) for each in test.args)
    if test.op is ops.XOR and test.args[1] is TRUE:
        return _is_likely(test.args[0], not outcome, depth)
    if test.op is not ops.COMPARE or not is_integral(test.args[0]):
        return False
    predicate = test.attr if outcome else NEGATED[test.attr]
    if predicate == "==" or any(not part.op.pure for part in ingredients(test.args)):
        return False
    values, bounds = map(recorded, test.args)
    passing = given(values, predicate, bounds) or (0, -1)
    return test.args[1].op is not CONST or 4 * (passing[1] - passing[0]) >= values[1] - values[0]


def _cost(values: Iterable[Node]) -> int:
    """Of the arithmetic on floats. The rest is cheap, or is done once for a warp."""
    return sum(map(running_cost, filter(_is_float, ingredients(values))))


def _write_prologue(
    kernel: Function, block: Dims, cells: list[Cell], expressions: Expressions
) -> dict[Cell, Node]:
    """Gives the kernel a new entry, and returns each cell's value as every thread loads it."""
    body, kernel.entry = kernel.entry, Block()
    kernel.entry.params, body.params = body.params, []
    build = Writer(kernel.entry)
    evaluate = Evaluator(build, expressions)
    places = {
        cell: build.shared_array(f"uniform{at}", cell[1].type, 1) for at, cell in enumerate(cells)
    }

    def fill(guard: Node) -> None:
        for cell in cells:
            if cell[0] is guard:
                build.store(places[cell], 0, evaluate(cell[1]))

    def fill_all() -> None:
        for guard in sorted(dict.fromkeys(each for each, _ in cells), key=lambda g: g is not TRUE):
            build.when(evaluate(guard), partial(fill, guard))

    build.when(_is_first_thread(build, block), fill_all)
    build.op(ops.BARRIER, None, attr=Space.SHARED)
    values = {cell: build.load(places[cell], cell[1].type, 0) for cell in cells}
    build.jump(body)
    return values


def _is_first_thread(build: Writer, block: Dims) -> Node:
    axes = zip("xyz", block, strict=True)
    places = [build.op(ops.REGISTER, int32, attr=f"tid.{a}", range=(0, n - 1)) for a, n in axes]
    return build.all([build.compare(place, "==", 0) for place in places])

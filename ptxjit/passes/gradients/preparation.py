"""Tidies a copy of the typed kernel, so that fewer of its values need saving."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ptxjit.analysis.effects import pointer_roots
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.facts import NO_FACTS, Dims, Facts
from ptxjit.ir.flow import predecessors
from ptxjit.ir.nodes import (
    BRANCH,
    CONST,
    JUMP,
    UNREACHABLE,
    Block,
    Function,
    Node,
    Op,
    const,
    is_float,
)
from ptxjit.passes.gradients.constant_loops import unroll_constant_loops
from ptxjit.passes.loops.latches import join_back_edges
from ptxjit.passes.memory.temporaries import TEMPORARY, hold_temporaries_in_registers
from ptxjit.passes.scalar.assumptions import assume_facts
from ptxjit.passes.scalar.simplify import simplify, substitute
from ptxjit.passes.scalar.strength import reduce_strength
from ptxjit.passes.threads.blocks.cooperation import Cooperation, has_barrier, is_understood
from ptxjit.passes.threads.blocks.forwarding import forwarded
from ptxjit.passes.threads.program import Declined
from ptxjit.types import Pointer, boolean, int32, int64

# As `shuffle`, but of a float and not of its bits.
FLOAT_SHUFFLE = Op("float_shuffle", scope=ops.SHUFFLE.scope, waits=True)


def prepare(typed: Function, block: Dims | None, grid: Dims | None) -> Function:
    """The result computes what `typed` does in a launch of this shape that does not fail."""
    function = _tidied(typed, block, grid)
    unroll_constant_loops(function)
    for node in function.entry.nodes:
        node.op = TEMPORARY if node.op is ops.LOCAL else node.op
    hold_temporaries_in_registers(function)
    _number_joined_pointers(function)
    _shuffle_floats(function)
    simplify(function)
    reduce_strength(function)
    simplify(function)
    return function


def without_shared_copies(typed: Function, block: Dims, grid: Dims) -> Function | None:
    """As `prepare`, but it loads from arrays in place of their tiles in shared memory, if it can.

    No array that it writes may overlap another.
    """
    if not has_barrier(typed):
        return None
    function = _tidied(typed, block, grid)
    most: Any = tuple(1 if size == 1 else int32.max for size in grid)
    assume_facts(function, Facts(disjoint=True, block=block, max_grid=most))
    if not is_understood(function):
        return None
    try:
        function = forwarded(Cooperation(function), joins_loops=True)
    except Declined:
        return None
    return replace(function, facts=NO_FACTS, remarks=())


def _tidied(typed: Function, block: Dims | None, grid: Dims | None) -> Function:
    function = replace(typed.copy(), remarks=())
    _assume_launch(function, block, grid)
    _drop_reports(function)
    _allocate_first(function)
    _rebase_by_offsets(function)
    simplify(function)
    join_back_edges(function)
    for _ in range(2):  # The first round finds the sign of each loop's step.
        reduce_strength(function)
        simplify(function)
    return function


def _assume_launch(function: Function, block: Dims | None, grid: Dims | None) -> None:
    known = {f"ntid.{axis}": (size, size) for axis, size in zip("xyz", block or (), strict=False)}
    for axis, size in zip("xyz", block or (), strict=False):
        known[f"tid.{axis}"] = 0, size - 1
    for axis, size in zip("xyz", grid or (), strict=False):
        if size == 1:
            known[f"ctaid.{axis}"], known[f"nctaid.{axis}"] = (0, 0), (1, 1)
    fixed = {}
    for node in function.nodes():
        if node.op is ops.DISJOINT:
            fixed[node] = const(boolean, False)
        elif node.op is ops.ARCHITECTURE and node.attr == ops.ONLY_FOR_SPEED:
            fixed[node] = const(int32, 0)
        elif node.op is ops.REGISTER and node.attr in known:
            node.range = low, high = known[node.attr]
            if low == high:
                fixed[node] = const(int32, low)
    substitute(function, fixed)


def _drop_reports(function: Function) -> None:
    """Checks and prints have had their effect, and no thread took a path that must fail."""
    failing: set[Block] = set()
    for block in reversed(function.blocks()):
        block.nodes = [node for node in block.nodes if not node.op.reports or node.type]
        onward = [each for each in block.successors if each not in failing]
        if block.exit.op is UNREACHABLE or (block.successors and not onward):
            failing.add(block)
        elif block.exit.op is BRANCH and len(onward) == 1:
            block.exit, block.successors = Node(JUMP, None), onward


def _is_allocation(node: Node) -> bool:
    is_plain = node.op is ops.LOCAL or (node.op.pure and not node.op.opaque)
    return is_plain and isinstance(node.type, Pointer) and not node.args


def _allocate_first(function: Function) -> None:
    allocations = [node for node in function.nodes() if _is_allocation(node)]
    for block in function.blocks():
        block.nodes = [node for node in block.nodes if not _is_allocation(node)]
    function.entry.nodes[:0] = allocations


def _rebase_by_offsets(function: Function) -> None:
    """A pointer that a recursion took from its stack is an offset into the array it came from."""
    for block in function.blocks():
        nodes, block.nodes = block.nodes, []
        build = Builder(block)
        for node in nodes:
            if node.op.name == "rebase" and len(node.args) == 2:
                address, base = node.args[0], build.op(ops.CAST, node.type, node.args[1])
                offset = build.binary(ops.SUB, address, build.op(ops.BITCAST, int64, base))
                node.op, node.args, node.attr = ops.OFFSET, [base, offset, const(int64, 1)], 1
            block.nodes.append(node)


def _number_joined_pointers(function: Function) -> None:
    """A pointer that paths or loops rebind becomes two integers: which array, and how far in.

    So every access can be traced to its array, and no pointer is ever saved.
    """
    order = function.blocks()
    roots, before = pointer_roots(function), predecessors(order)
    known = [*function.entry.params, *filter(_is_allocation, function.entry.nodes)]
    split: dict[Node, tuple[Node, Node]] = {}
    joined = [
        (block, at, param)
        for block in order[1:]
        for at, param in enumerate(block.params)
        if roots.get(param) and roots[param].issubset(known)
    ]
    for block, _, param in joined:
        build = Builder(block)
        split[param] = build.add_param(block, int64), build.add_param(block, int64)

    def numbers(build: Builder, pointer: Node) -> tuple[Node, Node]:
        if pointer in split:
            return split[pointer]
        if pointer in known or pointer.op is CONST or not roots.get(pointer):
            return const(int64, known.index(pointer) if pointer in known else 0), const(int64, 0)
        if pointer.op is ops.SELECT:
            arms = zip(*(numbers(build, arm) for arm in pointer.args[1:]), strict=True)
            which, offset = (build.select(pointer.args[0], *pair) for pair in arms)
            return which, offset
        which, offset = numbers(build, pointer.args[0])
        for index, stride in zip(pointer.args[1::2], pointer.args[2::2], strict=True):
            units = build.cast(build.binary(ops.MUL, index, stride), int64)
            offset = build.binary(ops.ADD, offset, build.binary(ops.MUL, units, pointer.attr))
        return which, offset

    rebuilt: dict[Node, Node] = {}
    for block, at, param in joined:
        for source in before[block]:
            source.exit.args = [*source.exit.args, *numbers(Builder(source), source.exit.args[at])]
        which, offset = split[param]
        build = Builder(Block())
        for root in sorted(roots[param], key=known.index):
            inside = build.op(ops.OFFSET, root.type, root, offset, const(int64, 1), attr=1)
            pointer = inside if root.type == param.type else build.cast(inside, param.type)
            is_this = build.compare(which, "==", known.index(root))
            rebuilt[param] = build.select(is_this, pointer, rebuilt.get(param, pointer))
        block.nodes[:0] = build.block.nodes
    substitute(function, rebuilt)


def _shuffle_floats(function: Function) -> None:
    def uncast(word: Node, bits: int) -> Node:
        while word.op is ops.CAST and word.args[0].type.is_integer and word.type.bits >= bits:
            word = word.args[0]
        return word

    for block in function.blocks():
        for node in list(block.nodes):
            if node.op is not ops.BITCAST or not is_float(node):
                continue
            shuffle = uncast(node.args[0], node.type.bits)
            if shuffle.op is not ops.SHUFFLE or shuffle not in block.nodes:
                continue
            mask, word, lane = shuffle.args
            bits = uncast(word, node.type.bits)
            if bits.op is ops.BITCAST and bits.args[0].type is node.type:
                node.op, node.attr = FLOAT_SHUFFLE, shuffle.attr
                node.args = [mask, bits.args[0], lane]

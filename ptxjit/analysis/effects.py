"""Which arrays a function reads and writes, and whether its threads deal with one another."""

from __future__ import annotations

from dataclasses import dataclass

from ptxjit.ir import ops
from ptxjit.ir.nodes import PARAM, Function, Node
from ptxjit.source import Span
from ptxjit.types import Pointer, Tuple

MAX_STATIC_SHARED_BYTES = 48 * 1024

_HOLDS_POINTERS = Pointer, Tuple
_NOTHING = frozenset[Node]()


@dataclass(frozen=True)
class Effects:
    """Pointers are named by their position among the function's parameters."""

    read: frozenset[int]
    written: dict[int, Span | None]  # With the place of the first write.
    communicates: bool
    waits: bool
    reports: bool
    cooperative: bool  # Its blocks wait for one another, so all must be resident at once.
    static_shared_bytes: int


def pointer_roots(function: Function) -> dict[Node, frozenset[Node]]:
    """For each pointer, the parameters and allocations that it may point into."""
    blocks = function.blocks()
    sources: dict[Node, list[Node]] = {}
    for block in blocks:
        for node in (*block.params, *block.nodes):
            if isinstance(node.type, _HOLDS_POINTERS):
                sources.setdefault(node, []).extend(filter(sources.__contains__, node.args))
        for param, arg in block.passed():
            if isinstance(param.type, Pointer):
                sources.setdefault(param, []).append(arg)
    roots = {
        node: frozenset([node]) if not inputs or node.op is ops.LOAD else _NOTHING
        for node, inputs in sources.items()
    }
    changed = True
    while changed:
        changed = False
        for node, inputs in sources.items():
            for each in inputs:
                if not (found := roots.get(each, _NOTHING)) <= roots[node]:
                    roots[node] = roots[node] | found if roots[node] else found
                    changed = True
    return roots


def find_effects(function: Function) -> Effects:
    roots = pointer_roots(function)
    position = {param: index for index, param in enumerate(function.entry.params)}
    nodes = list(function.nodes())
    read: set[int] = set()
    written: dict[int, Span | None] = {}
    for node in nodes:
        if node.op.reads or node.op.writes:
            for root in (root for arg in node.args for root in roots.get(arg, ())):
                if root.op is PARAM and node.op.reads:
                    read.add(position[root])
                if root.op is PARAM and node.op.writes:
                    written.setdefault(position[root], node.span)
    return Effects(
        read=frozenset(read),
        written=written,
        communicates=any(node.op.communicates for node in nodes),
        waits=any(node.op.waits for node in nodes),
        reports=any(node.op.reports for node in nodes),
        cooperative=any(node.op is ops.GRID_SYNC for node in nodes),
        static_shared_bytes=shared_layout(function)[1],
    )


def unite_dynamic_shared(function: Function) -> None:
    """Its declarations are all one memory, but LLVM would take unequal ones for disjoint."""
    nodes = [n for n in function.nodes() if n.op is ops.SHARED and n.attr.nbytes is None]
    strictest = max((node.attr for node in nodes), key=lambda each: each.alignment, default=None)
    for node in nodes:
        node.attr = strictest


def shared_layout(function: Function) -> tuple[dict[ops.Allocation, int], int]:
    """An offset for each shared allocation, and the size of the static ones together."""
    allocations = dict.fromkeys(node.attr for node in function.nodes() if node.op is ops.SHARED)
    static = [each for each in allocations if each.nbytes is not None]
    dynamic = [each for each in allocations if each.nbytes is None]
    offsets = {}
    end = 0
    for allocation in sorted(static, key=lambda each: -each.alignment):
        offsets[allocation] = end + -end % allocation.alignment
        end = offsets[allocation] + allocation.nbytes
    if dynamic:
        end += -end % max(each.alignment for each in dynamic)
    return offsets | dict.fromkeys(dynamic, end), end

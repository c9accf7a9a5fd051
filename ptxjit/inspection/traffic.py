"""Advice on memory: scattered accesses, bank conflicts, and local arrays that are not registers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from ptxjit.analysis.effects import pointer_roots
from ptxjit.compiler import Compiled
from ptxjit.inspection.advice import Advice, places_of
from ptxjit.inspection.frequency import frequent
from ptxjit.inspection.probe import Probe
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.types import Space

_LINE_BYTES = 128  # Of the cache. It is also what the 32 banks of shared memory give at once.
_BANKS, _BANK_BYTES = 32, 4
_TOLERATED = 8  # A warp may take fewer than this many times the fewest transactions.


def scattered_accesses(probe: Probe) -> Iterator[Advice]:
    roots = pointer_roots(probe.function)
    found = {}
    for node, addresses, fewest in _accesses(probe, Space.GLOBAL):
        lines = len({address // _LINE_BYTES for address in addresses})
        if lines >= max(_TOLERATED * fewest, WARP_SIZE // 2):
            found[node] = lines
    if found:
        arrays = (root.attr for node in found for root in roots.get(node.args[0], ()))
        names = sorted({f"`{name}`" for name in arrays if isinstance(name, str)})
        yield Advice(
            "coalescing",
            f"Neighbouring threads use elements of {' and '.join(names) or 'an array'} that are "
            f"far apart, so one access by a warp touches up to {max(found.values())} cache lines.",
            "Let `threadIdx.x`, which is the first index from `grid()`, run along the array's "
            "contiguous axis, or go through shared memory.",
            places_of(node.span for node in found),
        )


def bank_conflicts(probe: Probe) -> Iterator[Advice]:
    found = {}
    for node, addresses, fewest in _accesses(probe, Space.SHARED):
        words = {address // _BANK_BYTES for address in addresses}
        ways = max(Counter(word % _BANKS for word in words).values())
        if ways >= _TOLERATED * fewest:
            found[node] = ways
    if found:
        yield Advice(
            "banks",
            f"Up to {max(found.values())} threads of a warp use one bank of shared memory at "
            "different addresses, so their accesses are serialised.",
            "Make the rows of the array one element longer, as in `(32, 33)`.",
            places_of(node.span for node in found),
        )


def local_arrays(compiled: Compiled) -> Iterator[Advice]:
    declared = compiled.module.local_arrays
    left = re.findall(r"(%slot\d+)\S* = alloca", compiled.llvm_text()) if declared else []
    nodes = [node for name, node in declared.items() if name in left]
    for allocation, span in {node.attr: node.span for node in nodes}.items():
        if allocation.site is None or allocation.site.is_scratch:
            continue
        name = allocation.site.name
        yield Advice(
            "local",
            f"{f'The local array `{name}`' if name else 'A local array'} keeps its "
            f"{allocation.nbytes:,} bytes in memory, which is far slower than registers.",
            "It can be in registers only if it has very few elements, or if it is small and every "
            "index is a constant once short loops are unrolled.",
            places_of([span]),
        )


def _accesses(probe: Probe, space: Space) -> Iterator[tuple[Node, set[int], int]]:
    """The frequent accesses, each with a warp's addresses and the fewest transactions for those."""
    accesses = (node for node in probe.function.nodes() if node.op in (ops.LOAD, ops.STORE))
    wanted = frequent(probe, (node for node in accesses if node.args[0].type.space is space))
    for block in probe.function.blocks():
        for node in block.nodes:
            if node in wanted:
                lanes = probe[node.args[0]]
                addresses = {at for lane in probe.present[block] if (at := lanes[lane]) is not None}
                if addresses:
                    nbytes = len(addresses) * ops.access(node).alignment
                    yield node, addresses, -(-nbytes // _LINE_BYTES)

"""Keeps a small local array in registers, although it is indexed at run time.

    x = a[k]    ->   x = a[0] if k == 0 else a[1] if k == 1 else a[2]
    a[k] = y    ->   a[0] = y if k == 0 else a[0]      # And likewise for each element.

Registers have no addresses, so one such index puts the whole array in local memory. There, lanes
with different indices touch different cache lines, one after another. Once every index is
constant, LLVM gives each element a register. No other thread sees the array, so touching its
other elements changes nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, pairwise

from ptxjit.analysis.accesses import Addresses, access_size
from ptxjit.analysis.linear import Linear
from ptxjit.analysis.loops import counted_loops, frequencies
from ptxjit.analysis.uniformity import Uniformity
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import Function, Node, Scope
from ptxjit.ir.writer import index
from ptxjit.passes.scalar.simplify import replace_nodes
from ptxjit.types import int32

REWRITE = "keep an array in registers"
MAX_REGISTERS = 32  # For all such arrays together.
_WORD = 4
_WORD_COST = 6  # Of one word of local memory for a warp, in the time of one select.
# Each different index in a warp costs as much again. How many there will be cannot be known, and
# this guess makes the most that selects can lose less than what they usually gain.
_DIFFERENT_INDICES = 2


@dataclass
class _Choice:
    """An access at `offsets[k]` bytes into its array, where `k` is the value of `key`."""

    key: Linear
    offsets: dict[int, int]


def select_from_local_arrays(function: Function) -> None:
    """Run after unrolling, which makes many indices constant."""
    if not any(node.op is ops.LOCAL for node in function.nodes()):
        return
    addresses = Addresses()
    arrays = _arrays_that_stay_private(function, addresses)
    if not any(addresses(each.args[0]).offset.terms for each in chain(*arrays.values())):
        return
    is_alike, weights = _alike_in_a_warp(function), frequencies(function)
    homes = {node: block for block in function.blocks() for node in block.nodes}
    room, chosen = MAX_REGISTERS, dict[Node, tuple[Node, _Choice]]()
    for array in sorted(arrays, key=lambda each: each.attr.nbytes):
        accesses = arrays[array]
        places = {each: _choice(each, array, addresses) for each in accesses}
        choices = {each: choice for each, choice in places.items() if choice.key.terms}
        registers = _registers(places)
        if not choices or registers is None or registers > room:
            continue
        gain = sum(
            weights[homes[each]] * _gain(each, choices.get(each), is_alike) for each in accesses
        )
        if gain > 0:
            room -= registers
            chosen |= {each: (array, choice) for each, choice in choices.items()}
            text = "an index that is not constant selects among its elements"
            function.remark(REWRITE, True, text, array.span)
    replace_nodes(function, lambda b, n: _select(b, n, *chosen[n]) if n in chosen else None)


def _arrays_that_stay_private(function: Function, addresses: Addresses) -> dict[Node, list[Node]]:
    """The accesses of each local array whose address is used only for plain loads and stores."""
    found: dict[Node, list[Node]] = {}
    escaping = set()
    for node in (node for block in function.blocks() for node in (*block.nodes, block.exit)):
        for at, arg in enumerate(node.args):
            if arg.op not in (ops.LOCAL, ops.ADDRESS, ops.OFFSET):
                continue
            address = addresses(arg)
            if address.base.op is not ops.LOCAL or node.op in (ops.ADDRESS, ops.OFFSET):
                continue
            is_plain = node.op in (ops.LOAD, ops.STORE) and ops.access(node).member is None
            if is_plain and at == 0 and not address.scaled:
                found.setdefault(address.base, []).append(node)
            else:
                escaping.add(address.base)
    return {array: accesses for array, accesses in found.items() if array not in escaping}


def _choice(access: Node, array: Node, addresses: Addresses) -> _Choice:
    offset = addresses(access.args[0]).offset
    unit = math.gcd(*offset.terms.values()) or 1
    key = Linear({atom: factor // unit for atom, factor in offset.terms.items()})
    low, high = key.interval()
    low = max(low, -(offset.constant // unit))
    high = min(high, (array.attr.nbytes - access_size(access) - offset.constant) // unit)
    keys = range(low, high + 1) if high - low < MAX_REGISTERS else ()
    return _Choice(key, {each: each * unit + offset.constant for each in keys})


def _registers(places: dict[Node, _Choice]) -> int | None:
    """How many the array would take. None if it has too many elements, or some that overlap."""
    if not all(choice.offsets for choice in places.values()):
        return None
    touched = ((at, each) for each, choice in places.items() for at in choice.offsets.values())
    elements = sorted({(at, access_size(each)) for at, each in touched})
    if any(start + size > following for (start, size), (following, _) in pairwise(elements)):
        return None
    return sum(math.ceil(size / _WORD) for _, size in elements)


def _gain(access: Node, choice: _Choice | None, is_alike: Callable[[Node], bool]) -> int:
    words = math.ceil(access_size(access) / _WORD)
    if choice is None:
        return _WORD_COST * words
    indices = 1 if all(map(is_alike, choice.key.terms)) else _DIFFERENT_INDICES
    return _WORD_COST * words * indices - len(choice.offsets) * (words + 1)


def _alike_in_a_warp(function: Function) -> Callable[[Node], bool]:
    """Lanes that are still in a loop agree on its counter, even if others have left."""
    uniformity = Uniformity(function)
    counters = {
        each.counter
        for each in counted_loops(function)
        if min(uniformity[each.start], uniformity[each.step]) >= Scope.WARP
    }
    return lambda node: node in counters or uniformity[node] >= Scope.WARP


def _select(build: Builder, access: Node, array: Node, choice: _Choice) -> Node | None:
    """Writes `access` with constant addresses. Returns the value, or the last store."""
    key, last = build.cast(choice.key.emit(build), int32), None  # It is in bounds, so it fits.
    type = access.type or access.args[1].type
    for number, offset in choice.offsets.items():
        alignment = math.gcd(ops.access(access).alignment, offset)
        place = build.op(ops.ADDRESS, array.type, array, index(offset), index(1), attr=1)
        old = build.op(ops.LOAD, type, place, attr=alignment)
        is_meant = build.compare(key, "==", number)
        if access.op is ops.STORE:
            new = build.select(is_meant, access.args[1], old)
            last = build.op(ops.STORE, None, place, new, attr=alignment)
        else:
            last = old if last is None else build.select(is_meant, old, last)
    return last

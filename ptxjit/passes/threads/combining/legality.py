"""Which atomics may be put off until the end of the launch, and merged meanwhile.

Nothing in the launch may be able to tell. So their results are unused, whatever else may touch
their elements is the same commuting operation, and no thread waits for news from another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxjit.analysis.accesses import Addresses, access_size, is_access
from ptxjit.analysis.aliasing import Aliasing
from ptxjit.analysis.dependence import Dependence
from ptxjit.analysis.effects import pointer_roots
from ptxjit.analysis.relevance import arrays_among
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Function, Node, Scope
from ptxjit.ir.uses import used_values
from ptxjit.passes.threads.combining.operations import Operation
from ptxjit.passes.threads.domain import COMMUTING_ATOMICS
from ptxjit.passes.threads.program import Declined
from ptxjit.types import Number, Pointer, Space

_MEETINGS = ops.BARRIER, ops.COUNTING_BARRIER, ops.SYNC_WARP, ops.BALLOT, ops.MATCH, ops.SHUFFLE


class Target(NamedTuple):
    """An array, by the position of its pointer among the parameters, and what is done to it."""

    position: int
    operation: Operation


@dataclass
class Atomics:
    """A kernel's commuting atomics on its arguments."""

    deferrable: dict[Target, list[Node]] = field(default_factory=dict)
    observed: dict[Target, Declined] = field(default_factory=dict)  # Why the others are not.


def target_of(node: Node, params: Sequence[Node]) -> Target | None:
    if node.op is not ops.ATOMIC or node.attr not in COMMUTING_ATOMICS:
        return None
    pointer = node.args[0]
    while pointer.op is ops.ADDRESS:
        pointer = pointer.args[0]
    if pointer not in params or pointer.type != Pointer(Space.GLOBAL):
        return None
    return Target(params.index(pointer), Operation(node.attr, node.type))


def is_fixed(node: Node, params: Sequence[Node], depth: int = 8) -> bool:
    """Whether `node` is a short computation on the launch's arguments alone."""
    if node.op is CONST or node in params:
        return True
    is_plain = node.op.pure and not node.op.opaque and bool(node.args) and depth > 0
    return is_plain and all(is_fixed(arg, params, depth - 1) for arg in node.args)


def find_atomics(kernel: Function) -> Atomics:
    """Raises `Declined` if no atomic of this kernel may be combined."""
    check_runs_to_its_end(kernel)
    return find_unobserved(kernel)


def check_runs_to_its_end(kernel: Function) -> None:
    """A thread that fails exits at once, and would take its block's partial results with it."""
    for node in kernel.nodes():
        if node.op.reports:
            raise Declined("a thread may raise or print there", node.span)


def find_unobserved(kernel: Function) -> Atomics:
    """As `find_atomics`, but putting them off still needs `check_runs_to_its_end`."""
    for node in kernel.nodes():
        _check_is_self_contained(node)
    params = kernel.entry.params
    # With no fence and no waiting, a used atomic tells a thread nothing about other memory.
    arrays = {param for param in params if isinstance(param.type, Pointer)}
    aliasing = Aliasing(pointer_roots(kernel), separate=arrays if kernel.facts.disjoint else set())
    used = used_values(kernel.blocks())
    accesses = {node: target_of(node, params) for node in kernel.nodes() if is_access(node)}
    found, dependence = Atomics(), Dependence(aliasing)
    for target in dict.fromkeys(filter(None, accesses.values())):
        own = [node for node in accesses if accesses[node] == target]
        others = [node for node in accesses if accesses[node] != target]
        meeting = [o for o in others if any(_may_meet(node, o, dependence) for node in own)]
        if answered := [node for node in own if node in used]:
            found.observed[target] = Declined("the atomic's result is used", answered[0].span)
        elif not _is_evenly_spaced(kernel, target):
            found.observed[target] = Declined("the records are not aligned", own[0].span)
        elif not meeting:
            found.deferrable[target] = own
        elif kernel.facts.disjoint:
            reason = "this access may touch an element that atomics update"
            found.observed[target] = Declined(reason, meeting[0].span)
        else:
            reason = "an array that the kernel writes overlaps another argument"
            found.observed[target] = Declined(reason, own[0].span)
    return found


def _is_evenly_spaced(kernel: Function, target: Target) -> bool:
    """Whether each of the atomics, being aligned, is a whole number of elements from the start."""
    array = dict(arrays_among(kernel.signature.args, 0)).get(target.position)
    multiples = {each.position: each.multiple for each in kernel.facts.words}
    is_aligned = multiples.get(target.position, 1) >= target.operation.type.itemsize
    element = array and array.element
    is_whole = isinstance(element, Number) and element.itemsize >= target.operation.type.itemsize
    return is_aligned or is_whole


def _check_is_self_contained(node: Node) -> None:
    if node.op.opaque:
        raise Declined("the compiler cannot see what that code does", node.span)
    if node.op.communicates and node.op is not ops.ATOMIC and node.op not in _MEETINGS:
        if ops.scope_of(node) > Scope.BLOCK or node.op.waits:
            raise Declined("threads signal to one another there", node.span)


def _may_meet(first: Node, second: Node, dependence: Dependence) -> bool:
    """Whether they may touch the same bytes, in any two threads."""
    if Space.GLOBAL not in ops.spaces_of(second):
        return False
    if not dependence.may_share_array(first, second):
        return False
    # Different elements of a short array, or different columns of a table, never meet.
    addresses = Addresses()
    one, other = addresses(first.args[0]), addresses(second.args[0])
    if one.base is not other.base or one.scaled or other.scaled:
        return True
    period = math.gcd(*one.offset.terms.values(), *other.offset.terms.values())
    gap = other.offset.constant - one.offset.constant
    if period == 0:
        return -access_size(second) < gap < access_size(first)
    return not access_size(first) <= gap % period <= period - access_size(second)

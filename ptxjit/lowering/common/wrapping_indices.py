"""Keeps LLVM from taking an index such as `row + ((y - 1) & 63)` for a consecutive one.

To vectorise a loop, or to forward a store to the next iteration's load, LLVM assumes that indices
do not wrap, and tests that before the loop. LLVM 22 drops the test of a narrow value if it also
tests a wider one, here a 32-bit sum. The loop then uses the wrong elements.

LLVM does neither to a loop that holds an instruction with unknown effects. So we put an empty one
wherever an index could wrap. It touches no memory that the kernel has, and assembles to nothing.
"""

from __future__ import annotations

from collections.abc import Iterable

from ptxjit.analysis.loops import changing_in, nodes_in
from ptxjit.ir import ops
from ptxjit.ir.flow import Loop, loop_nest, reachable
from ptxjit.ir.nodes import CONST, Function, Node, Op
from ptxjit.ir.uses import dependents, parameter_sources
from ptxjit.lowering.common.code import Code
from ptxjit.lowering.common.target import lowers
from ptxjit.types import Number, Pointer, Space

OBSTACLE = Op("obstacle", writes=True)

_MAYBE_LOCAL = Space.LOCAL, Space.GENERIC


def guard_wrapping_indices(function: Function, vectorises: bool) -> Function:
    """`function`, or a copy with obstacles. A target that `vectorises` loops over threads too."""
    wrapping = _wrapping_nodes(function, vectorises)
    if not wrapping:
        return function
    guarded = function.copy()
    for block, copy in zip(function.blocks(), guarded.blocks(), strict=True):
        if not wrapping.isdisjoint(block.nodes):
            copy.nodes.insert(0, Node(OBSTACLE, None))
    return guarded


def _wrapping_nodes(function: Function, vectorises: bool) -> set[Node]:
    found = set(filter(_may_wrap, function.nodes()))
    if not found:
        return found
    loops = [item for item in loop_nest(function.blocks()).items if isinstance(item, Loop)]
    if vectorises:
        varying = _varying_between_threads(function)
    else:
        varying = set()
        loops = [loop for loop in loops if any(node.op is ops.STORE for node in nodes_in(loop))]
    found &= varying.union(*map(changing_in, loops))
    return found and found & _parts_of_addresses(function)


def _may_wrap(node: Node) -> bool:
    """Whether LLVM might see it, alone or with others, as keeping the low bits of a value."""
    if not _is_integer(node):
        return False
    if node.op in (ops.MOD, ops.FLOORDIV):
        return node.args[1].op is CONST
    return node.op in (ops.AND, ops.OR, ops.SHR) or (node.type.bits < 32 and node.op.pure)


def _is_integer(node: Node) -> bool:
    return isinstance(node.type, Number) and node.type.is_integer


def _parts_of_addresses(function: Function) -> set[Node]:
    """The integers that addresses are computed from, also by way of a local array."""
    passed = parameter_sources(function.blocks())
    stores = (node for node in function.nodes() if node.op is ops.STORE)
    kept_locally = [node.args[1] for node in stores if node.args[0].type.space in _MAYBE_LOCAL]

    def operands(node: Node) -> Iterable[Node]:
        is_local_load = node.op is ops.LOAD and node.args[0].type.space in _MAYBE_LOCAL
        return filter(_is_integer, kept_locally if is_local_load else passed.get(node, node.args))

    return set(reachable((n for n in function.nodes() if isinstance(n.type, Pointer)), operands))


def _varying_between_threads(function: Function) -> set[Node]:
    def is_own(node: Node) -> bool:
        is_index = node.op is ops.REGISTER and node.attr.startswith(("tid", "ctaid"))
        return is_index or not node.op.pure

    params = (param for block in function.blocks()[1:] for param in block.params)
    return dependents(function.nodes(), params, is_own)


@lowers(OBSTACLE)
def _(code: Code, node: Node) -> None:
    attributes = "nounwind willreturn memory(inaccessiblemem: readwrite)"
    code.do(f'call void asm sideeffect "", ""() {attributes}')

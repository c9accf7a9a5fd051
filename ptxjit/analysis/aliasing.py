"""What follows from arrays that do not overlap: which no other pointer reaches, and which keep
their contents for the whole launch.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ptxjit.analysis.effects import pointer_roots
from ptxjit.ir import ops
from ptxjit.ir.nodes import PARAM, Function, Node
from ptxjit.ir.uses import used_values
from ptxjit.types import Pointer, Space

_OFF_CHIP = Pointer(Space.GLOBAL), Pointer(Space.GENERIC)


@dataclass
class Aliasing:
    roots: dict[Node, frozenset[Node]]
    # Both hold parameters. Only this thread, through this parameter, changes what it sees of one
    # that is `private`. Nothing changes one that is `unchanging`.
    private: set[Node] = field(default_factory=set)
    unchanging: set[Node] = field(default_factory=set)
    separate: set[Node] = field(default_factory=set)  # Parameters that overlap no written other.

    def may_overlap(self, first: Node, second: Node) -> bool:
        """Whether a write through one of these pointers may be seen through the other."""
        left, right = (self.roots.get(each) or {each} for each in (first, second))
        return any(not self._are_apart(one, other) for one in left for other in right)

    def _are_apart(self, one: Node, other: Node) -> bool:
        if one is not other and (one.op.frozen or other.op.frozen):
            return True
        declared = [root for root in (one, other) if root.op in (ops.SHARED, ops.LOCAL)]
        if len(declared) == 2:
            return bool(one.attr != other.attr)
        if declared:  # A pointer that was loaded could be to anything.
            return one.op is PARAM or other.op is PARAM
        return one is not other and one in self.separate and other in self.separate

    def is_unchanging(self, pointer: Node) -> bool:
        roots = self.roots.get(pointer)
        return bool(roots) and self.unchanging.issuperset(roots or ())


def find_aliasing(function: Function) -> Aliasing:
    roots = pointer_roots(function)
    if not function.facts.disjoint:
        return Aliasing(roots)
    used = used_values(function.blocks())
    written: set[Node] = set()
    communicates = False
    for node in function.nodes():
        if node.op.pure and node not in roots:
            continue
        touched = {root for arg in node.args for root in roots.get(arg, ())}
        # Another kernel may be feeding this one, which learns of it by an atomic or a spin.
        listens = node.op.communicates and node.op.reads and node in used
        if _hides_memory(node) or (listens and any(root.type in _OFF_CHIP for root in touched)):
            return Aliasing(roots)
        communicates |= node.op.communicates and node.attr is not Space.SHARED
        if node.op.writes:
            written |= touched
    arrays = {param for param in function.entry.params if isinstance(param.type, Pointer)}
    # LLVM would carry a store to a load across a barrier if a written array were `noalias`.
    private = arrays - written if communicates else arrays
    return Aliasing(roots, private, unchanging=arrays - written, separate=arrays)


def number_arrays(function: Function, aliasing: Aliasing) -> dict[Node, tuple[int, int]]:
    """Which of how many arguments each access reaches, of those that are not private.

    If arguments are disjoint, accesses to two of them may pass each other, though not a barrier
    or a fence. An atomic that could take or release a lock is left out, so nothing passes it.
    """
    used = used_values(function.blocks())
    found, numbers = {}, dict[Node, int]()
    for node in function.nodes():
        is_tally = node.op is ops.ATOMIC and node.attr in ("add", "min", "max") and node not in used
        if is_tally or node.op in (ops.LOAD, ops.STORE):
            [root, *others] = aliasing.roots.get(node.args[0]) or [node]
            if not others and root in function.entry.params and root not in aliasing.private:
                found[node] = numbers.setdefault(root, len(numbers))
    return {node: (at, len(numbers)) for node, at in found.items()} if len(numbers) > 1 else {}


def _hides_memory(node: Node) -> bool:
    """Whether `node` may reach an argument's memory other than through that argument."""
    if node.op.opaque and not node.op.pure:
        return True
    if not isinstance(node.type, Pointer) or node.op.frozen:
        return False
    is_source = node.op is ops.LOAD or not any(isinstance(a.type, Pointer) for a in node.args)
    return is_source and node.type in _OFF_CHIP

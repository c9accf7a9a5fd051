"""Lists a kernel's arrays, and what each of its memory operations does to them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxjit.analysis.effects import pointer_roots
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.composites import argument_parts
from ptxjit.intrinsics.memory.heap import MALLOC
from ptxjit.intrinsics.memory.tables import CAPTURED
from ptxjit.ir import ops
from ptxjit.ir.copies import COPY_STARTED
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import PARAM, Function, Node
from ptxjit.ir.uses import users_across_jumps
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.memory.layouts import Shape
from ptxjit.runtime.sanitizer.state import PEEK, READ, UPDATE, WRITE
from ptxjit.types import Array

_KINDS = {
    **{ops.LOAD: READ, ops.STORE: WRITE, ops.POLL: PEEK, ops.ATOMIC_LOAD: PEEK},
    **dict.fromkeys([ops.SIGNAL, ops.ATOMIC, ops.ATOMIC_STORE, ops.COMPARE_AND_SWAP], UPDATE),
}
_MEMORIES = {ops.SHARED: "shared", ops.LOCAL: "local", MALLOC: "heap"}
_COPIES = ops.CAST, ops.BITCAST, PARAM
_EXTREMA = "min", "max", "nanmin", "nanmax"


class Geometry(NamedTuple):
    address: int
    shape: Shape
    strides: Shape
    itemsize: int

    @property
    def span(self) -> tuple[int, int]:
        return layouts.byte_span(*self)


@dataclass(eq=False)
class Root:
    """An array that is no view of another, as far as the kernel can tell."""

    number: int
    node: Node
    memory: str
    name: str | None = None
    type: Array | None = None  # Of an argument.
    position: int = 0  # Of its pointer, among the words of a launch.
    kinds: set[int] = field(default_factory=set)
    addresses: list[Node] = field(default_factory=list)  # Of the accesses that may be to it.
    is_copied_to: bool = False  # By `memcpy_async`.
    cell: int = 8  # Every access is to whole, aligned cells of this many bytes.

    def geometry(self, words: Sequence[int]) -> Geometry:
        """Where a global array is in one launch."""
        address = words[self.position]
        if self.type is None:
            captured = self.node.attr.owner
            return Geometry(address, captured.shape, captured.strides, captured.itemsize)
        type, itemsize = self.type, self.type.element.itemsize
        leaves = words[self.position + 1 : self.position + len(type.leaves)]
        shape = tuple(leaves[: type.ndim])
        strides = tuple(word - (word >> 63 << 64) for word in leaves[type.ndim :])
        if type.layout != "A":
            strides = layouts.contiguous_strides(shape, itemsize, type.layout)
        return Geometry(address, shape, strides, itemsize)


class Access(NamedTuple):
    kind: int
    size: int
    reads: bool  # What it finds there matters.
    is_used: bool  # The kernel uses its result.
    roots: tuple[Root, ...]


class Survey:
    def __init__(self, function: Function) -> None:
        nodes = list(function.nodes())
        self.has_fences = any(node.op is ops.FENCE for node in nodes)
        # Without fences, a loop of atomics retries an update, and waits for no flag.
        listening = (
            (ops.POLL, ops.ATOMIC, ops.ATOMIC_LOAD, ops.COMPARE_AND_SWAP)
            if self.has_fences
            else (ops.POLL,)
        )
        self._flags = [arrays.origin(node.args[0]) for node in nodes if node.op in listening]
        self._arguments = {
            at: (name, type)
            for at, name, type in argument_parts(function)
            if isinstance(type, Array)
        }
        self._params = list(function.entry.params)
        self._users = users_across_jumps(function.blocks())
        self._atomics: dict[Node, list[Node]] = defaultdict(list)
        self.roots: list[Root] = []
        self.root_of: dict[Node, Root | None] = {}
        self.captured: list[Root] = []  # Their pointers follow the arguments.
        self.accesses: dict[Node, Access] = {}
        self.origins = origins = pointer_roots(function)
        for node in reversed(nodes):  # So that a load knows of the atomics after it.
            if node.op in _KINDS:
                found = [self._root(each) for each in origins.get(node.args[0], ())]
                self._add(node, tuple(root for root in found if root))
        for node in nodes:
            if node.op is MALLOC:
                self._root(node)
            elif node.op is COPY_STARTED:
                for root in filter(None, map(self._root, origins.get(node.args[0], ()))):
                    root.is_copied_to = True

    def _add(self, node: Node, roots: tuple[Root, ...]) -> None:
        kind, is_used = _KINDS[node.op], bool(self._users[node])
        size = (node.type or node.args[1].type).itemsize
        if node.op is ops.LOAD and self._is_a_guess(node):
            kind = PEEK
        elif node.op is ops.SIGNAL and not self._may_be_a_flag(node.args[0]):
            kind = WRITE
        elif node.op in (ops.ATOMIC, ops.COMPARE_AND_SWAP):
            self._atomics[node.args[0]].append(node)
        is_atomic = node.op not in (ops.LOAD, ops.STORE, ops.POLL, ops.SIGNAL)
        alignment = size if is_atomic else ops.access(node).alignment
        for root in roots:
            root.kinds.add(kind)
            root.addresses.append(node.args[0])
            root.cell = math.gcd(root.cell, size, alignment)
        reads = node.op.reads and (is_used or node.attr != "xchg")
        self.accesses[node] = Access(kind, size, reads, is_used, roots)

    def _may_be_a_flag(self, address: Node) -> bool:
        """Every store to an array that a loop watches is a `SIGNAL`, even to another element."""
        array, distance = arrays.origin(address)
        return any(
            not self.origins.get(array, frozenset()).isdisjoint(self.origins.get(other, ()))
            and (array is not other or None in (distance, at) or distance == at)
            for other, at in self._flags
        )

    def _is_a_guess(self, load: Node) -> bool:
        """Whether a stale value would do, since an atomic on the same element has the last word."""
        later = self._atomics.get(load.args[0], [])
        if not any(each.op is ops.COMPARE_AND_SWAP or each.attr in _EXTREMA for each in later):
            return False
        values = list(reachable([load], lambda v: [u for u in self._users[v] if u.op in _COPIES]))
        if any(each.op is ops.COMPARE_AND_SWAP and each.args[1] in values for each in later):
            return True
        return all(user.op in (*_COPIES, ops.COMPARE) for v in values for user in self._users[v])

    def _root(self, node: Node) -> Root | None:
        if node not in self.root_of:
            self.root_of[node] = self._same_memory(node) or self._new_root(node)
        return self.root_of[node]

    def _same_memory(self, node: Node) -> Root | None:
        for root in self.roots if node.op in (ops.SHARED, CAPTURED) else ():
            if root.node.op is node.op and (
                root.node.attr == node.attr
                or (node.op is ops.SHARED and node.attr.nbytes is root.node.attr.nbytes is None)
            ):
                return root
        return None

    def _new_root(self, node: Node) -> Root | None:
        root = Root(len(self.roots), node, _MEMORIES.get(node.op, "global"))
        if node.op in _MEMORIES:
            root.name = node.attr.site and node.attr.site.name
        elif node.op is CAPTURED:
            root.position = len(self._params) + len(self.captured)
            self.captured.append(root)
        elif node in self._params and self._params.index(node) in self._arguments:
            root.position = self._params.index(node)
            root.name, root.type = self._arguments[root.position]
        else:
            return None
        self.roots.append(root)
        return root

"""Which values a gradient passes through: those between two arrays that have shadows.

An array is one point in this graph, whichever elements are reached and in whatever order. A float's
bits are followed through integers, only so that a way back to a float can be refused.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from ptxjit.analysis.accesses import Addresses, access_size
from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, Function, Node, is_float
from ptxjit.passes.gradients.flattening import ACCESSES
from ptxjit.passes.gradients.form import nodes_in, root_of
from ptxjit.passes.gradients.memory import MemoryUse, is_declared
from ptxjit.passes.gradients.preparation import FLOAT_SHUFFLE
from ptxjit.passes.gradients.reading import read_kernel
from ptxjit.passes.gradients.slopes import is_piecewise_constant
from ptxjit.types import Pointer

_VERDICTS = ops.COMPARE, ops.BALLOT, ops.MATCH, ops.COUNTING_BARRIER


def flows(typed: Function) -> frozenset[tuple[int, int]]:
    """The positions of each array that is read and of each that is written, if one affects the
    other smoothly, by its bits, or in some unknown way.
    """
    memory = read_kernel(typed)
    graph, position = Graph(memory), {root: at for at, root in enumerate(memory.kernel.params)}
    return frozenset(
        (position[source], position[target])
        for source in memory.arrays
        for target in graph.affected_by(graph.users[source])
        if isinstance(target, Node) and target in memory.arrays
    )


def _may_mix_types(memory: MemoryUse, root: Node) -> bool:
    """Records, stacks and dynamic shared memory hold integers beside their floats."""
    element = memory.element_of(root)
    if element is None or element.dtype.names is not None:
        return True
    return root not in memory.arrays and element.dtype.kind in "biu"


def _float_bytes(dtype: np.dtype[Any], start: int = 0) -> Iterator[int]:
    if dtype.subdtype is not None:
        for offset in range(start, start + dtype.itemsize, dtype.base.itemsize or 1):
            yield from _float_bytes(dtype.base, offset)
    elif dtype.fields is not None:
        for field, offset, *_ in dtype.fields.values():
            yield from _float_bytes(field, start + offset)
    elif dtype.kind in "fcV":  # The last has the floats of `ml_dtypes`.
        yield from range(start, start + dtype.itemsize)


def _may_read_float_field(memory: MemoryUse, load: Node) -> bool:
    """Where paths join, a record is copied as words, whatever its fields."""
    element = memory.element_of(root_of(load.args[0]))
    if element is None or element.dtype.names is None:
        return False
    address, size = Addresses()(load.args[0]), element.itemsize
    step = math.gcd(size, *address.offset.terms.values())
    first = address.offset.constant
    reached = {(first + at) % step for at in range(access_size(load))}
    return any(at % step in reached for at in _float_bytes(element.dtype))


def differentiable_operands(node: Node) -> list[Node]:
    """Those whose small changes may change `node`."""
    if node.op in _VERDICTS or is_piecewise_constant(node):
        return []
    if node.op is ops.CAST and is_float(node) != is_float(node.args[0]):
        return []
    if node.op.pure and not node.op.opaque and any(isinstance(a.type, Pointer) for a in node.args):
        return []
    if node.op in (ops.SELECT, ops.COMPOSITE):
        return list(node.args[1:])
    if node.op in (FLOAT_SHUFFLE, ops.SHUFFLE):
        return [node.args[1]]
    return list(node.args[1::2] if node.op is ops.WITH_SLOPES else node.args)


class Graph:
    """The root of a pointer stands for what its memory holds."""

    def __init__(self, memory: MemoryUse) -> None:
        self._memory, kernel = memory, memory.kernel
        self.inputs: dict[Hashable, list[Hashable]] = defaultdict(list)
        self.users: dict[Hashable, list[Hashable]] = defaultdict(list)
        for leaf, variable in kernel.variables.items():
            self._connect([variable.initial, variable.following], leaf)
        for node in nodes_in(kernel.body):
            if node.op in ACCESSES:
                self._connect_access(node)
                continue
            self._connect(differentiable_operands(node), node)
            for root in memory.roots_reached(node):
                self._connect([root], node)
                self._connect([node] if node.op.writes else [], root)
        for root in list(memory.accesses):
            near = [each for each in memory.accesses if memory.may_overlap(root, each)]
            self._connect([each for each in near if each is not root], root)
            if memory.is_unknown(root):
                self._connect(memory.arrays, root)
                if any(node.op.writes for node in memory.accesses[root]):
                    for array in memory.arrays:
                        self._link(root, array)

    def _connect_access(self, node: Node) -> None:
        root = root_of(node.args[0])
        contents: Hashable = root
        if _may_mix_types(self._memory, root):
            contents = root if is_float(node.args[-1]) or is_float(node) else (root, "integers")
        if node.op.reads:
            self._link(contents, node)
            if contents is not root and _may_read_float_field(self._memory, node):
                self._link(root, node)
        if node.op.writes:
            self._connect([node.args[1]], contents)
            if contents is not root:
                self._link(contents, root)

    def _connect(self, sources: Iterable[Node], target: Hashable) -> None:
        work = [(source, target) for source in sources]
        while work:
            source, user = work.pop()
            if source.op is CONST:
                continue
            if self._memory.kernel.is_formula(source) and source not in self.inputs:
                self.inputs[source] = []
                work += [(each, source) for each in differentiable_operands(source)]
            self._link(source, user)
        if isinstance(target, Node) and target.op is ops.BITCAST and is_float(target):
            for leaf in self._memory.kernel.leaves(target.args):
                if leaf.op is ops.LOAD:
                    self._link(root_of(leaf.args[0]), target)

    def _link(self, source: Hashable, target: Hashable) -> None:
        self.inputs[target].append(source)
        self.users[source].append(target)

    def affected_by(self, starts: Iterable[Hashable]) -> Iterator[Hashable]:
        return reachable(starts, self.users.__getitem__)

    def affecting(self, ends: Iterable[Hashable]) -> Iterator[Hashable]:
        return reachable(ends, self.inputs.__getitem__)


def find_doubtful_stores(memory: MemoryUse, active: set[Node]) -> set[Node]:
    """Those of integers that came from memory which also holds active floats, and may be bits."""
    pools = [(root, "integers") for root in memory.accesses if root in active and is_declared(root)]
    words = set(Graph(memory).affected_by(pools)) if pools else set()
    stores = (node for node in nodes_in(memory.kernel.body) if node.op is ops.STORE)
    return {node for node in stores if node.args[1] in words and not is_float(node.args[1])}


def find_active(memory: MemoryUse, shadowed: Collection[Node]) -> set[Node]:
    """The values and the roots that depend on a shadowed array, and on which one depends."""
    graph = Graph(memory)
    for root in memory.arrays.keys() - shadowed:  # Constants, which keep nothing.
        graph.inputs[root], graph.users[root] = [], []
    varied, useful = graph.affected_by(shadowed), set(graph.affecting(shadowed))
    return {
        each
        for each in varied
        if each in useful and isinstance(each, Node)
        if each in shadowed or each not in memory.arrays
        if not isinstance(each.type, Pointer) or each in memory.accesses or each in shadowed
    }

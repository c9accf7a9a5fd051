"""Which values a gradient passes through: those between two arrays that have shadows.

An array is one point in this graph, whichever elements are reached and in whatever order. A float's
bits are followed through integers, only so that a way back to a float can be refused.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping

from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Function, Node
from ptxjit.passes.gradients.flattening import ACCESSES
from ptxjit.passes.gradients.form import is_float, nodes_in, root_of
from ptxjit.passes.gradients.memory import Memory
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
        for target in graph.reached(graph.users[source], graph.users)
        if target in memory.arrays
    )


def differentiable_operands(node: Node) -> list[Node]:
    """Those whose small changes may change `node`."""
    if node.op in _VERDICTS or is_piecewise_constant(node):
        return []
    if node.op is ops.CAST and is_float(node) != is_float(node.args[0]):
        return []
    if node.op in (ops.ADDRESS, ops.OFFSET):
        return [node.args[0]]
    if node.op in (ops.SELECT, ops.COMPOSITE):
        return list(node.args[1:])
    if node.op in (FLOAT_SHUFFLE, ops.SHUFFLE):
        return [node.args[1]]
    return list(node.args[1::2] if node.op is ops.WITH_SLOPES else node.args)


class Graph:
    """The root of a pointer stands for what its memory holds."""

    def __init__(self, memory: Memory) -> None:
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
            for root in memory.roots_reached(node) if node.op.writes else ():
                self._connect([node], root)
        for root in list(memory.accesses):
            near = [each for each in memory.accesses if memory.may_overlap(root, each)]
            self._connect([each for each in near if each is not root], root)
            if memory.is_unknown(root):
                self._connect(memory.arrays, root)
                for array in (
                    memory.arrays if any(n.op.writes for n in memory.accesses[root]) else ()
                ):
                    self._connect([root], array)

    def _connect_access(self, node: Node) -> None:
        root = root_of(node.args[0])
        contents: Hashable = root
        # Dynamic shared memory is often cut up into arrays of floats and arrays of integers.
        if root.op is ops.SHARED and root.attr.nbytes is None:
            contents = root if is_float(node.args[-1]) or is_float(node) else (root, "integers")
        if node.op.reads:
            self._link(contents, node)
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

    def reached(
        self, starts: Iterable[Hashable], edges: Mapping[Hashable, list[Hashable]]
    ) -> dict[Hashable, None]:
        found = dict.fromkeys(starts)
        work = list(found)
        while work:
            for each in edges.get(work.pop(), ()):
                if each not in found:
                    found[each] = None
                    work.append(each)
        return found


def find_active(memory: Memory, shadowed: Collection[Node]) -> set[Node]:
    """The values and the roots that depend on a shadowed array, and on which one depends."""
    graph = Graph(memory)
    for root in memory.arrays.keys() - shadowed:  # Constants, which keep nothing.
        graph.inputs[root], graph.users[root] = [], []
    varied, useful = graph.reached(shadowed, graph.users), graph.reached(shadowed, graph.inputs)
    return {
        each
        for each in varied
        if each in useful and isinstance(each, Node)
        if each in shadowed or each not in memory.arrays
        if not isinstance(each.type, Pointer) or each in memory.accesses or each in shadowed
    }

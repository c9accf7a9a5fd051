"""Which accesses of a kernel can meet: what a load may see, and whose an element is.

The forward launch is taken to have no race, except that threads may store to one element together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, Node
from ptxjit.passes.gradients.convergence import BARRIERS
from ptxjit.passes.gradients.flattening import ACCESSES
from ptxjit.passes.gradients.form import (
    Kernel,
    Repeat,
    Statement,
    Step,
    is_opposite,
    nodes_in,
    root_of,
)
from ptxjit.passes.gradients.indices import Indexing
from ptxjit.types import Array, Element, Pointer

_MOST_WRITES_COMPARED = 200  # Comparing each load with each write takes quadratic time.


def is_declared(root: Node) -> bool:
    return root.op in (ops.SHARED, ops.LOCAL)


class MemoryUse:
    def __init__(
        self,
        kernel: Kernel,
        arrays: Mapping[Node, Array],
        flattened: set[Node],
        overlapping: Collection[tuple[Node, Node]] = (),
        block: Dims | None = None,
        grid: Dims | None = None,
    ) -> None:
        self.kernel, self.arrays = kernel, arrays
        self.afresh = partial(MemoryUse, kernel, arrays, flattened, overlapping, block, grid)
        self.indexing = Indexing(kernel, arrays, flattened)
        self._overlapping = {*overlapping, *((second, first) for first, second in overlapping)}
        self._of_block = _varying("tid", block, are_extents_fixed=True)
        self._of_grid = self._of_block | _varying("ctaid", grid, are_extents_fixed=False)
        self.accesses: dict[Node, list[Node]] = defaultdict(list)  # By root, in order.
        nodes = nodes_in(kernel.body)
        for node in nodes:
            for root in self.roots_reached(node):
                self.accesses[root].append(node)
        self._has_barriers = any(node.op in BARRIERS for node in nodes)
        self._seen: dict[Node, list[Node]] = {}

    def roots_reached(self, node: Node) -> list[Node]:
        if not (node.op.reads or node.op.writes):
            return []
        if node.op in ACCESSES:
            return [root_of(node.args[0])]
        # Outside code may be given an address as an integer.
        found = reachable(node.args, self._sources_of)
        return [each for each in found if isinstance(each.type, Pointer) and self._is_root(each)]

    def _sources_of(self, node: Node) -> Sequence[Node]:
        if node.op in (ops.ADDRESS, ops.OFFSET):
            return node.args[:1]
        if not self.kernel.is_formula(node) or node.op is ops.COMPARE:
            return ()
        return node.args[1:] if node.op is ops.SELECT else node.args

    def _is_root(self, pointer: Node) -> bool:
        is_derived = any(isinstance(arg.type, Pointer) for arg in self._sources_of(pointer))
        return pointer.op is not CONST and not is_derived

    def element_of(self, root: Node) -> Element | None:
        if root in self.arrays:
            return self.arrays[root].element
        return getattr(root.attr.site, "element", None) if is_declared(root) else None

    def is_unknown(self, root: Node) -> bool:
        """Whether it may point anywhere, as one that was loaded or made from an integer may."""
        return root in self.kernel.places or bool(root.args)

    def may_overlap(self, first: Node, second: Node) -> bool:
        if first is second or (first, second) in self._overlapping:
            return True
        are_frozen = first.op.frozen or second.op.frozen
        return not are_frozen and (self.is_unknown(first) or self.is_unknown(second))

    def is_alone(self, root: Node) -> bool:
        """Whether each of its elements has one index, and belongs to no other array."""
        others = (each for each in self.accesses if each is not root)
        if (root, root) in self._overlapping or self.is_unknown(root):
            return False
        return not any(self.may_overlap(root, other) for other in others)

    def is_same_everywhere(self, node: Node) -> bool:
        return self.indexing.is_fixed(node, self._of_grid)

    def overlaps_any(self, root: Node) -> bool:
        return any(root in pair for pair in self._overlapping)

    def writes_near(self, root: Node) -> list[Node]:
        """Those to `root`, and to whatever may overlap it."""
        near = [nodes for each, nodes in self.accesses.items() if self.may_overlap(root, each)]
        return [node for nodes in near for node in nodes if node.op.writes]

    def is_owned(self, root: Node, accesses: Sequence[Node]) -> bool:
        """Whether only one thread reaches each element by any of these accesses."""
        if root.op is ops.LOCAL:
            return True
        if not self.is_alone(root) or any(node.op not in ACCESSES for node in accesses):
            return False
        registers = self._of_block if root.op is ops.SHARED else self._of_grid
        return self.indexing.separate_threads(root, accesses, registers)

    def writes_seen_by(self, access: Node) -> list[Node]:
        """Those of this launch that may have reached its element before it does."""
        if access not in self._seen:
            writes = self.writes_near(root_of(access.args[0]))
            if len(writes) <= _MOST_WRITES_COMPARED:
                writes = [each for each in writes if self._may_come_before(each, access)]
            self._seen[access] = writes
        return self._seen[access]

    def _may_come_before(self, write: Node, access: Node) -> bool:
        first, second = self.kernel.places[write], self.kernel.places[access]
        shared_loops = [loop for loop in first.loops if loop in second.loops]
        is_earlier = first.number < second.number
        if not is_earlier and not shared_loops:
            return False
        root = root_of(access.args[0])
        if write.op not in ACCESSES or not self.is_alone(root):
            return True
        if self._has_barriers and not self.is_owned(root, [write, access]):
            return True
        if not all(self.keeps_to_iteration(loop, write, access) for loop in shared_loops):
            return True
        return is_earlier and not self.never_meet(write, access)

    def keeps_to_iteration(self, loop: Repeat, first: Node, second: Node) -> bool:
        """Whether no element is reached by `first` in one iteration and by `second` in another."""
        root, other = (root_of(each.args[0]) for each in (first, second))
        if not self.may_overlap(root, other):
            return True
        is_alone = self.is_alone(root)
        return is_alone and self.indexing.separate_iterations(root, [first, second], loop)

    def never_meet(self, first: Node, second: Node) -> bool:
        """In one thread, and one iteration of the loops around both."""
        root, other = (root_of(each.args[0]) for each in (first, second))
        guards = [self.kernel.places[each].step.guard for each in (first, second)]
        if any(is_opposite(one, another) for one in guards[0] for another in guards[1]):
            return True
        if not self.may_overlap(root, other):
            return True
        return self.is_alone(root) and self.indexing.differ(root, first, second)

    def reuse_values(self, body: list[Step]) -> None:
        """Turns each load of what the thread has just stored or loaded into a copy of that value.

        It leaves this object out of date.
        """
        latest: dict[Node, Statement] = {}  # By pointer.
        for step in body:
            if isinstance(step, Repeat):
                self.reuse_values(step.body)
            elif step.node.op is ops.LOAD and (known := latest.get(step.node.args[0])):
                value = known.node if known.node.op is ops.LOAD else known.node.args[1]
                if value.type == step.node.type and set(known.guard).issubset(step.guard):
                    step.node.op, step.node.args, step.node.attr = ops.CAST, [value], None
                    continue
            for node in nodes_in([step]):
                if node.op.orders or (node.op.writes and node.op not in ACCESSES):
                    latest.clear()
                elif node.op.writes:
                    latest = {
                        p: each for p, each in latest.items() if self.never_meet(each.node, node)
                    }
            if isinstance(step, Statement) and step.node.op in (ops.LOAD, ops.STORE):
                latest[step.node.args[0]] = step


def _varying(name: str, extents: Dims | None, are_extents_fixed: bool) -> dict[str, int | None]:
    """The registers of this name that take several values, and how many if that is known."""
    sizes = extents or (None, None, None)
    return {
        f"{name}.{axis}": size if are_extents_fixed else None
        for axis, size in zip("xyz", sizes, strict=True)
        if size != 1
    }

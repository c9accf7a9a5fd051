"""The values that a block could compute before it does anything else.

They are the same in all its threads, and need only the arguments, the block's place, and memory
that does not change. Each is copied as a floating expression, in which equal parts are one node.
"""

from __future__ import annotations

import itertools
from functools import reduce

from ptxjit.analysis.accesses import Addresses, access_size
from ptxjit.analysis.relevance import arrays_among
from ptxjit.analysis.uniformity import Uniformity
from ptxjit.ir import ops
from ptxjit.ir.flow import immediate_dominators, predecessors
from ptxjit.ir.nodes import BRANCH, CONST, PARAM, Block, Function, Node, Scope, const
from ptxjit.ir.writer import Extent, Writer, index
from ptxjit.types import Number, Pointer, int64

Test = tuple[Node, bool]  # A branch's condition, and how it came out.


class Expressions:
    """`expressions[node]` is the floating copy of a node of the kernel, or None if it has none."""

    def __init__(self, kernel: Function) -> None:
        order, params = kernel.blocks(), kernel.entry.params
        self._build, self._addresses = Writer(Block()), Addresses()
        self._copies: dict[Node, Node | None] = {param: param for param in params}
        self._loads: dict[object, Node] = {}
        self._arrays = {
            params[at]: (array.element.itemsize, params[at + 1 : at + 1 + array.ndim])
            for at, array in arrays_among(kernel.signature.args, 0)
            if array.layout != "A"
        }
        self.branching: set[Node] = set()  # The selects that stand for a branch.
        self.tests: dict[Block, tuple[Test, ...]] = {kernel.entry: ()}  # Those that lead there.
        uniformity = Uniformity(kernel)
        parents, before = immediate_dominators(order), predecessors(order)
        for block in order:
            if (parent := parents.get(block)) is not None:
                self.tests[block] = self.tests[parent]
                if parent.exit.op is BRANCH and block in parent.successors:
                    self.tests[block] += ((parent.exit.args[0], block is parent.successors[0]),)
                for at, param in enumerate(block.params):
                    self._copies[param] = self._chosen(at, before[block], parent)
            for node in block.nodes:
                # `uniformity` doubts every choice under a test such as `i < n`.
                is_derived = node.args and node.op.pure and not node.op.opaque
                is_uniform = is_derived or uniformity[node] >= Scope.BLOCK
                if is_uniform and all(self[arg] for arg in node.args):
                    self._copies[node] = self._copy(node)

    def __getitem__(self, node: Node) -> Node | None:
        return node if node.op is CONST else self._copies.get(node)

    def guard(self, tests: tuple[Test, ...]) -> Node:
        """That those of `tests` which have a copy come out as they say."""
        copies = [(copy, outcome) for test, outcome in tests if (copy := self[test]) is not None]
        return self._build.all([c if outcome else self._build.invert(c) for c, outcome in copies])

    def _copy(self, node: Node) -> Node | None:
        if node.op is ops.LOAD:
            return self._load(node)
        if not node.op.pure:
            return None
        self._build.span = node.span
        return self._build.moved(node, [self[arg] or arg for arg in node.args])

    def _load(self, load: Node) -> Node | None:
        """It may be that no thread comes to the load, so its copy first tests the bounds."""
        build, address = self._build, self._addresses(load.args[0])
        if address.base not in self._arrays or address.scaled or not isinstance(load.type, Number):
            return None
        offset = index(address.offset.constant)
        for atom, factor in address.offset.terms.items():
            offset = build.add(offset, build.mul(build.cast(self[atom] or atom, int64), factor))
        key = address.base, offset, load.type
        if key not in self._loads:
            itemsize, extents = self._arrays[address.base]
            last = build.add(reduce(build.mul, extents, index(itemsize)), -access_size(load))
            inside = build.all([build.compare(offset, ">=", 0), build.compare(offset, "<=", last)])
            place = build.op(ops.ADDRESS, address.base.type, address.base, offset, index(1), attr=1)
            value = build.op(ops.LOAD, load.type, place, attr=ops.access(load).alignment)
            self._loads[key] = self._branch(inside, value, const(load.type, 0))
        return self._loads[key]

    def _chosen(self, at: int, sources: list[Block], parent: Block) -> Node | None:
        """A parameter where arms meet, if tests that have copies tell the arms apart."""
        if not all(source in self.tests for source in sources):  # It heads a loop.
            return None
        ways = [self.tests[source][len(self.tests[parent]) :] for source in sources]
        values = [self[source.exit.args[at]] for source in sources]
        for one, other in itertools.combinations(ways, 2):
            if not any(self[test] and (test, not outcome) in other for test, outcome in one):
                return None
        result = values[-1]
        for way, value in zip(ways[:-1], values, strict=False):
            if value is None or result is None or isinstance(value.type, Pointer):
                return None
            result = self._branch(self.guard(way), value, result)
        return result

    def _branch(self, condition: Node, then: Node, otherwise: Node) -> Node:
        result = self._build.select(condition, then, otherwise)
        if result not in (then, otherwise):
            self.branching.add(result)
        return result


class Evaluator:
    """Writes floating expressions, each part once for as long as it is in reach."""

    def __init__(self, build: Writer, expressions: Expressions) -> None:
        self._build, self._branching = build, expressions.branching
        self._values: dict[Node, tuple[Node, Extent]] = {}

    def __call__(self, node: Node) -> Node:
        if node.op in (CONST, PARAM):
            return node
        if node not in self._values or not self._values[node][1].is_open:
            self._values[node] = self._write(node), self._build.extents[-1]
        return self._values[node][0]

    def _write(self, node: Node) -> Node:
        build = self._build
        if node in self._branching:
            condition, then, otherwise = self(node.args[0]), *node.args[1:]
            if otherwise.op is CONST:
                return build.when(condition, lambda: [self(then)], [otherwise])[0]
            taken = build.when(condition, lambda: [self(then)])
            return build.when(build.invert(condition), lambda: [self(otherwise)], taken)[0]
        args = [self(arg) for arg in node.args]
        build.span = node.span or build.span
        return build.op(node.op, node.type, *args, attr=node.attr, range=node.range)

"""A function as nested counted loops of guarded statements, with no other control flow.

    if i < n:                       [i < n] x = load a[i]
        x = a[i]                    y = select(x > 0, x, 0)
        y = x if x > 0 else 0       [i < n] store out[i], y
        out[i] = y

Only what is not pure has a place in the order. Pure nodes float: they are total, so whoever needs
one computes it. That lets a pass deal statements and iterations out to other threads, and
`replicas` writes them back as blocks. A floating node's range, and its promise not to wrap, hold
only under the guard of a statement that uses it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, PARAM, Interval, Node
from ptxjit.ir.writer import TRUE, index
from ptxjit.source import Span

Guard = tuple[Node, ...]  # Conditions that must all hold, those of the loops around included.


class Declined(Exception):
    """A rewrite does not apply. `reason` is a phrase for the kernel's author."""

    def __init__(self, reason: str, span: Span | None = None) -> None:
        self.reason, self.span = reason, span


@dataclass(eq=False)
class Carried:
    """A variable of a loop: `param` in the body, and `result` after it. Both are parameters."""

    param: Node
    initial: Node
    following: Node
    result: Node


@dataclass(eq=False)
class Repeat:
    """Runs `body` for each `counter` in `range(count)`. Both are int64."""

    counter: Node
    count: Node
    iterations: Interval  # What `count` lies in.
    # The source's own `range(start, stop, step)`, with its stop excluded, and its variable.
    source_range: tuple[Node, Node, Node]
    variable: Node
    span: Span | None
    carried: list[Carried] = field(default_factory=list)
    body: list[Statement] = field(default_factory=list)

    @property
    def variables(self) -> list[Node]:
        return [each.param for each in self.carried]


Statement = Node | Repeat


@dataclass(eq=False)
class Program:
    params: list[Node]
    body: list[Statement] = field(default_factory=list)
    guards: dict[Statement, Guard] = field(default_factory=dict)
    loops: dict[Node, Repeat] = field(default_factory=dict)  # By each of their results.
    _sources: dict[Node, frozenset[Node]] = field(default_factory=dict)

    def sources(self, node: Node) -> frozenset[Node]:
        """The parameters, registers and statements that `node` depends on, however indirectly.

        A statement depends on its guard too. A loop's result depends on all that the loop uses
        from outside. A load does not depend on stores.
        """
        if node not in self._sources:
            found = frozenset[Node]().union(*map(self.sources, self.operands(node)))
            if node in self.loops:
                loop = self.loops[node]
                found -= {loop.counter, *loop.variables}
            is_source = node.op in (PARAM, ops.REGISTER) or not node.op.pure
            self._sources[node] = found | {node} if is_source else found
        return self._sources[node]

    def operands(self, node: Node) -> Sequence[Node]:
        if node not in self.loops:
            return [*node.args, *self.guards.get(node, ())]
        loop = self.loops[node]
        ends = [end for each in loop.carried for end in (each.initial, each.following)]
        return [loop.count, *self.guards[loop], *ends]

    def nodes(self, roots: Iterable[Node] | None = None) -> list[Node]:
        """The roots, or else the statements, and all that they use, each after its operands."""
        found: dict[Node, None] = {}

        def visit(node: Node) -> None:
            if node not in found:
                for operand in self.operands(node):
                    visit(operand)
                found[node] = None

        for each in effects(self.body) if roots is None else roots:
            visit(each)
        return list(found)

    def changes_in(self, node: Node, loop: Repeat) -> bool:
        """Whether `node` depends on the loop's variables, or on a statement inside it."""
        sources = self.sources(node)
        for each in walk([loop]):
            own = [each] if isinstance(each, Node) else [each.counter, *each.variables]
            if not sources.isdisjoint(own):
                return True
        return False

    def is_used(self, node: Node) -> bool:
        """Whether the value of the source `node` matters to anything that must run."""
        needed = [each for each in effects(self.body) if each.op.must_run and each is not node]
        for loop in (each for each in walk(self.body) if isinstance(each, Repeat)):
            # A statement's sources stop at the variables of the loops around it.
            needed += [loop.count, *(end for e in loop.carried for end in (e.initial, e.following))]
        return any(node in self.sources(each) for each in needed)

    def guard(self, statement: Statement, guard: Guard) -> None:
        """Gives it another guard."""
        self.guards[statement] = guard
        self._sources.clear()

    def substitute(self, replacements: Mapping[Node, Node]) -> None:
        """Makes every use of a key a use of its value, and folds what that allows."""
        settled: dict[Node, Node] = {}
        floats: dict[
            Hashable, Node
        ] = {}  # Equal integers may have ranges that rest on other guards.

        def settle(node: Node) -> Node:
            if node not in settled:
                if node in replacements:
                    settled[node] = settle(replacements[node])
                else:
                    node.args = [settle(arg) for arg in node.args]
                    settled[node] = (node.op.fold and node.op.fold(node)) or node
                    if settled[node] is node and node.op.pure and _is_of_floats(node):
                        settled[node] = floats.setdefault(
                            (node.op, node.type, node.attr, *node.args), node
                        )
            return settled[node]

        for each in walk(self.body):
            self.guards[each] = conjuncts(map(settle, self.guards[each]))
            if isinstance(each, Node):
                each.args = [settle(arg) for arg in each.args]
                continue
            start, stop, step = map(settle, each.source_range)
            each.count, each.source_range = settle(each.count), (start, stop, step)
            if (count := constant(each.count)) is not None:
                # It can be outside `iterations` only where the loop's guard fails.
                count = min(max(count, each.iterations[0]), each.iterations[1])
                each.count, each.iterations = index(count), (count, count)
            for carried in each.carried:
                carried.initial = settle(carried.initial)
                carried.following = settle(carried.following)
        self._sources.clear()


def _is_of_floats(node: Node) -> bool:
    is_float = [getattr(each.type, "is_float", False) for each in (node, *node.args)]
    return bool(node.args) and (is_float[0] or (node.op is ops.COMPARE and is_float[1]))


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement in order, each loop before its body."""
    for each in body:
        yield each
        if isinstance(each, Repeat):
            yield from walk(each.body)


def effects(body: Iterable[Statement]) -> list[Node]:
    """Every statement that is no loop."""
    return [each for each in walk(body) if isinstance(each, Node)]


def conjuncts(conditions: Iterable[Node]) -> Guard:
    """The same conditions with each `and` taken apart, and none twice."""
    parts = reachable(list(conditions)[::-1], lambda n: n.args[::-1] if n.op is ops.AND else ())
    return tuple(node for node in parts if node is not TRUE and node.op is not ops.AND)


def constant(node: Node) -> int | None:
    return node.attr if node.op is CONST else None

"""The form of a kernel that can be run backward: guarded statements, and loops of them.

    if i < n:                          x = load a[i]    under (i < n)
        x = a[i]                       y = x * x        under (i < n, x > 0)
        y = x * x if x > 0 else x      z = select(x > 0, y, x)

A statement whose guard fails gives zero. Pure integers and pointers are formulas: they belong to no
statement, and are worked out wherever they are used. Every other value is a leaf. Unlike a
`threads.program.Program`, this form holds any control flow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, PARAM, Block, Node, const
from ptxjit.ir.writer import Writer
from ptxjit.passes.gradients.marks import MARKS
from ptxjit.passes.threads.program import Carried as Carried, Guard as Guard
from ptxjit.source import Span
from ptxjit.types import Pointer, int64


@dataclass(eq=False)
class Statement:
    node: Node
    guard: Guard


@dataclass(eq=False)
class Repeat:
    """`while test: body`. The guards in `body` do not include the loop's own."""

    guard: Guard
    test: Node  # A formula of the variables and of what comes before the loop.
    span: Span | None
    body: list[Step] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    counter: Carried | None = (
        None  # If the test is `counter < stop`, and it rises without wrapping.
    )
    most: int | None = None  # Iterations.
    own_test: Node | None = None  # The thread's, if `test` is a vote on it.

    def carry(self, initial: Node) -> Carried:
        """A new variable, which keeps its value until `following` is set."""
        param, result = (Node(PARAM, initial.type, span=self.span) for _ in range(2))
        self.carried.append(Carried(param, initial, param, result))
        return self.carried[-1]

    def count_iterations(self, formulas: Writer) -> Carried:
        count = self.carry(const(int64, 0))
        count.following = formulas.binary(ops.ADD, count.param, 1)
        return count


Step = Statement | Repeat


class Place(NamedTuple):
    step: Step
    loops: tuple[Repeat, ...]  # Around the value, the outermost first.
    number: int  # Rises through the kernel.


class Kernel:
    """`formulas` makes each formula once, so equal ones are the same node."""

    def __init__(self, params: list[Node]) -> None:
        self.params = params
        self.body: list[Step] = []
        self.formulas = Writer(Block())
        self.places: dict[Node, Place] = {}  # Of each leaf but the parameters and local arrays.
        self.variables: dict[Node, Carried] = {}  # By `param` and by `result`.
        self.around: dict[Repeat, tuple[Repeat, ...]] = {}
        self.polls: set[Node] = set()  # Loads by which a loop may be waiting for another thread.
        self.row_widths: dict[Node, Node] = {}  # Of the flat arrays that are indexed by rows.
        self._leaves: dict[Node, tuple[Node, ...]] = {}

    def survey(self) -> None:
        """Fills the tables. Call it after any change to the body."""
        self.places, self.variables, self.around = {}, {}, {}

        def visit(body: list[Step], loops: tuple[Repeat, ...]) -> None:
            for step in body:
                number = len(self.places)
                if isinstance(step, Statement):
                    self.places[step.node] = Place(step, loops, number)
                    continue
                self.around[step] = loops
                for each in step.carried:
                    self.variables[each.param] = self.variables[each.result] = each
                    self.places[each.param] = Place(step, (*loops, step), number)
                    self.places[each.result] = Place(step, loops, number)
                visit(step.body, (*loops, step))

        visit(self.body, ())

    def is_formula(self, node: Node) -> bool:
        return node not in self.places and node.op is not CONST and may_float(node)

    def leaves(self, nodes: Iterable[Node]) -> list[Node]:
        """What `nodes` are, or are formulas of."""
        return list({leaf: None for node in nodes for leaf in self._leaves_of(node)})

    def _leaves_of(self, node: Node) -> tuple[Node, ...]:
        if not self.is_formula(node):
            return () if node.op is CONST else (node,)
        for each in operands_first(node, lambda n: n not in self._leaves and self.is_formula(n)):
            self._leaves[each] = tuple(self.leaves(each.args))
        return self._leaves[node]

    def loops_around(self, leaf: Node) -> tuple[Repeat, ...]:
        return self.places[leaf].loops if leaf in self.places else ()

    def changes_in(self, loop: Repeat, node: Node) -> bool:
        return any(loop in self.loops_around(leaf) for leaf in self.leaves([node]))

    def step_of(self, param: Node) -> Node | None:
        """What each iteration adds to an integer variable, if that is always the same."""
        following, loop = self.variables[param].following, self.places[param].loops[-1]
        if not (self.is_formula(following) and param in following.args):
            return None
        left, right = following.args[0], following.args[-1]
        if following.op in (ops.ADD, ops.ADD_SATURATING):
            step = right if left is param else left
        elif following.op is ops.SUB and left is param:
            step = self.formulas.binary(ops.SUB, 0, right)
        else:
            return None
        return None if self.changes_in(loop, step) else step


def operands_first(node: Node, is_pending: Callable[[Node], bool]) -> Iterator[Node]:
    """The pending nodes that `node` is made of, and then itself. The caller settles each in turn.

    A hash or a generator of random numbers can be a formula too deep to recurse over.
    """
    work = [node]
    while work:
        if not is_pending(work[-1]):
            work.pop()
        elif waiting := [arg for arg in work[-1].args if is_pending(arg)]:
            work += reversed(waiting)
        else:
            yield work.pop()


def may_float(node: Node) -> bool:
    is_plain = node.op.pure and not node.op.opaque and node.op not in (PARAM, ops.EXTRACT)
    return is_plain and (is_integral(node) or isinstance(node.type, Pointer))


def computed_from(node: Node) -> Sequence[Node]:
    """Its operands, but for those that only say how to differentiate it."""
    return node.args[:1] if node.op in MARKS else node.args


def steps_in(body: list[Step]) -> Iterator[Step]:
    """Those in loops too, each loop before its body."""
    for step in body:
        yield step
        if isinstance(step, Repeat):
            yield from steps_in(step.body)


def nodes_in(body: list[Step]) -> list[Node]:
    return [step.node for step in steps_in(body) if isinstance(step, Statement)]


def is_opposite(first: Node, second: Node) -> bool:
    def negates(one: Node, other: Node) -> bool:
        return one.op is ops.XOR and one.args[0] is other and one.args[1].op is CONST

    return negates(first, second) or negates(second, first)


def root_of(pointer: Node) -> Node:
    """The parameter or the allocation that an access's pointer leads from."""
    while pointer.op in (ops.ADDRESS, ops.OFFSET):
        pointer = pointer.args[0]
    return pointer

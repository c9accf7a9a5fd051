"""Orders, dominators and loops of a flow graph. Bytecode blocks and IR blocks both use these.

Dominators follow Cooper, Harvey and Kennedy, "A Simple, Fast Dominance Algorithm".
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, Self, TypeVar


class Vertex(Protocol):
    @property
    def successors(self) -> Sequence[Self]: ...


V = TypeVar("V", bound=Vertex)
T = TypeVar("T")


def reachable(starts: Iterable[T], step: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """`starts`, and all that repeated steps lead to. Each comes once, depth first from the last."""
    seen, work = set(), list(starts)
    while work:
        if (item := work.pop()) not in seen:
            seen.add(item)
            yield item
            work += step(item)


def reverse_postorder(entry: V) -> list[V]:
    """What `entry` reaches, each vertex after its predecessors, back edges aside."""
    order, seen = [], set()
    # The last successor is visited first, which keeps the result close to the order of the source.
    # None stands above a vertex whose successors are being visited.
    stack: list[Any] = [entry]
    while stack:
        vertex = stack.pop()
        if vertex is None:
            order.append(stack.pop())
        elif vertex not in seen:
            seen.add(vertex)
            stack += vertex, None, *vertex.successors
    return order[::-1]


def predecessors(order: Sequence[V]) -> dict[V, list[V]]:
    found: dict[V, list[V]] = {vertex: [] for vertex in order}
    for vertex in order:
        for successor in vertex.successors:
            found[successor].append(vertex)
    return found


def immediate_dominators(order: Sequence[V]) -> dict[V, V]:
    """One pass is enough, since our graphs are reducible and `order` is a reverse postorder."""
    rank = {vertex: index for index, vertex in enumerate(order)}
    parent: dict[V, V] = {}
    for vertex in order:
        for successor in vertex.successors:
            if rank[successor] <= rank[vertex]:
                continue
            left, right = vertex, parent.get(successor, vertex)
            while left is not right:
                if rank[left] > rank[right]:
                    left = parent[left]
                else:
                    right = parent[right]
            parent[successor] = left
    return parent


def walk_dominator_tree(order: Sequence[V]) -> Iterator[tuple[V, bool]]:
    """Yield `(vertex, True)` on the way down and `(vertex, False)` on the way back up.

    A vertex is entered after all its predecessors, back edges aside.
    """
    parent = immediate_dominators(order)
    children: dict[V, list[V]] = {vertex: [] for vertex in order}
    for vertex in order[1:]:
        children[parent[vertex]].append(vertex)
    stack = [(order[0], True)]
    while stack:
        vertex, entering = stack.pop()
        yield vertex, entering
        if entering:
            stack.append((vertex, False))
            stack.extend((child, True) for child in reversed(children[vertex]))


@dataclass(eq=False)
class Loop(Generic[V]):
    """A natural loop. `items` has its own vertices and its inner loops in order, header first."""

    header: V
    body: set[V]
    items: list[V | Loop[V]] = field(default_factory=list)

    def nested(self) -> Iterator[Loop[V]]:
        """Every loop inside this one, each before the loop around it."""
        for item in self.items:
            if isinstance(item, Loop):
                yield from item.nested()
                yield item


def loop_nest(order: Sequence[V]) -> Loop[V]:
    """The whole graph as an outermost pseudo-loop."""
    rank = {vertex: index for index, vertex in enumerate(order)}
    before = predecessors(order)
    whole = Loop(order[0], set(order))
    innermost = dict.fromkeys(order, whole)
    for vertex in order:
        work = [source for source in before[vertex] if rank[source] >= rank[vertex]]
        if work:
            loop = Loop(vertex, {vertex})
            while work:
                member = work.pop()
                if member not in loop.body:
                    assert rank[member] > rank[vertex], "a loop has two entries"
                    loop.body.add(member)
                    work += before[member]
            innermost[vertex].items.append(loop)
            innermost.update(dict.fromkeys(loop.body, loop))
        innermost[vertex].items.append(vertex)
    return whole

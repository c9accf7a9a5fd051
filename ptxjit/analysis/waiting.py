"""Finds the loops that only another thread can end.

A loop waits if it can go round with nothing of its own changing that its exits depend on, as
`while flag[0] == 0: pass` can and a binary search cannot. It also waits if one exit only watches
a fixed place that other threads write, as when such a loop gives up after so many tries.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from ptxjit.analysis.effects import pointer_roots
from ptxjit.ir import ops
from ptxjit.ir.flow import Loop, immediate_dominators, loop_nest, predecessors, reachable
from ptxjit.ir.nodes import BRANCH, JUMP, PARAM, Block, Function, Node
from ptxjit.types import Space

Arrays = frozenset[Hashable]


@dataclass
class Wait:
    loop: Loop[Block]
    polls: list[Node]  # The loads and atomics through which it hears from other threads.
    state: list[Node]  # The header's parameters that its exits depend on.


class Memory:
    """Which arrays each access of a function may touch."""

    def __init__(self, function: Function) -> None:
        self._roots = pointer_roots(function)
        self.written = self.touched_by(node for node in function.nodes() if node.op.writes)

    def touched_by(self, nodes: Iterable[Node]) -> Arrays:
        roots = (root for node in nodes for arg in node.args for root in self._roots.get(arg, ()))
        return frozenset(root.attr if root.op is ops.SHARED else root for root in roots)


def find_waits(function: Function, memory: Memory) -> list[Wait]:
    order = function.blocks()
    before, dominator = predecessors(order), immediate_dominators(order)
    found = []
    for loop in loop_nest(order).nested():
        exits = [block for block in loop.body if not loop.body.issuperset(block.successors)]
        if len(exits) > loop.header.counted:
            body = [block for block in order if block in loop.body]
            found.append(_Analysis(loop, body, exits, before, dominator, memory).wait())
    return [wait for wait in found if wait.polls]


class _Analysis:
    def __init__(
        self,
        loop: Loop[Block],
        body: list[Block],
        exits: list[Block],
        before: dict[Block, list[Block]],
        dominator: dict[Block, Block],
        memory: Memory,
    ) -> None:
        self.loop, self.exits, self.memory = loop, exits, memory
        self.before, self.dominator = before, dominator
        self.home = {node: block for block in body for node in (*block.params, *block.nodes)}
        self.stores: dict[Hashable, list[Node]] = {}
        for node in self.home:
            for array in memory.touched_by([node]) if node.op is ops.STORE else ():
                self.stores.setdefault(array, []).append(node)
        self.barriers = {node.op for node in self.home if node.op.waits}

    def wait(self) -> Wait:
        deciding = set(reachable((block.exit.args[0] for block in self.exits), self._influences))
        reads = [node for node in self.home if node in deciding and node.op.reads]
        state = [param for param in self.loop.header.params if param in deciding]
        if not reads:
            return Wait(self.loop, [], state)
        evolving = {node for param in state for node in self._cycle_through(param)}
        if self._can_stand_still(evolving, reads):
            # Arrays that the kernel never writes are mere inputs, unless it waits on nothing else.
            polls = [node for node in reads if self._may_poll(node)]
            live = [node for node in polls if self._is_live(node)]
            if not live and not self.memory.touched_by(reads).intersection(self.stores):
                live = [node for node in polls if not evolving or self._is_fixed(node)]
            return Wait(self.loop, live, state)
        watched: set[Node] = set()
        for block in self.exits:
            inputs = set(reachable(block.exit.args, self._influences))
            watched |= inputs if inputs.isdisjoint(evolving) else set()
        polls = [
            node
            for node in reads
            if node in watched
            and self._may_poll(node)
            and self._is_live(node)
            and self._is_fixed(node)
            and (node.op.communicates or not self._is_stored_here(node))
        ]
        return Wait(self.loop, polls, state)

    def _operands(self, node: Node) -> list[Node]:
        """What a value is computed from within the loop. Of a read, that is only its address."""
        if node not in self.home:
            return []
        if node.op is not PARAM:
            return list(node.args[:1] if node.op.reads else node.args)
        index = self.home[node].params.index(node)
        return [source.exit.args[index] for source in self._sources(self.home[node])]

    def _influences(self, node: Node) -> Iterator[Node]:
        """`_operands`, with the branches that choose between values and the stores a load sees."""
        yield from self._operands(node)
        if node not in self.home:
            return
        if node.op is PARAM:
            for source in self._sources(self.home[node]):
                yield from self._conditions(source)
        elif node.op is ops.STORE:
            yield from self._conditions(self.home[node])
        elif node.op is ops.LOAD:
            for array in self.memory.touched_by([node]):
                yield from self.stores.get(array, ())

    def _sources(self, block: Block) -> list[Block]:
        return [source for source in self.before[block] if source in self.loop.body]

    def _conditions(self, block: Block) -> Iterator[Node]:
        """Of the branches that lead to `block` in one iteration, those that stay in the loop."""
        while block is not self.loop.header:
            parent = self.dominator[block]
            if parent.exit.op is BRANCH and block in parent.successors and parent not in self.exits:
                yield parent.exit.args[0]
            block = parent

    def _cycle_through(self, param: Node) -> set[Node]:
        """The computations that take `param` to its next value."""
        users: dict[Node, list[Node]] = {}
        for node in reachable([param], self._operands):
            for operand in self._operands(node):
                users.setdefault(operand, []).append(node)
        cycle = reachable([param], lambda node: users.get(node, ()))
        return {node for node in cycle if node.op is not PARAM}

    def _can_stand_still(self, evolving: set[Node], reads: list[Node]) -> bool:
        """Whether some way round neither advances a variable nor overwrites what it tests."""
        tested = {node.args[0] for node in reads if node.op is ops.LOAD}

        def onward(block: Block) -> list[Block]:
            advances = block.exit.op is JUMP and not evolving.isdisjoint(block.exit.args)
            overwrites = any(n.op is ops.STORE and n.args[0] in tested for n in block.nodes)
            is_still = block in self.loop.body and not (advances or overwrites)
            return block.successors if is_still else []

        return self.loop.header in reachable(onward(self.loop.header), onward)

    def _may_poll(self, read: Node) -> bool:
        if read.op is not ops.LOAD:
            return read.op.communicates
        space = read.args[0].type.space
        if space in (Space.LOCAL, Space.CONSTANT) or ops.GRID_SYNC in self.barriers:
            return False
        # Threads that meet on each iteration see what the others stored by that alone.
        if self.barriers and (space is Space.SHARED or self._is_stored_here(read)):
            return False
        return self._is_fixed(read) or not self._is_stored_here(read)

    def _is_live(self, read: Node) -> bool:
        return read.op.communicates or bool(self.memory.touched_by([read]) & self.memory.written)

    def _is_stored_here(self, read: Node) -> bool:
        return not self.memory.touched_by([read]).isdisjoint(self.stores)

    def _is_fixed(self, read: Node) -> bool:
        """Whether it reads the same place on every iteration."""
        inputs = self.home.keys() & reachable(read.args[:1], self._operands)
        return not any(node.op is PARAM or node.op.communicates for node in inputs)

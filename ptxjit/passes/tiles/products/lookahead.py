"""Works out what a loop will load in a later iteration.

The nodes that the loop's test and its windows depend on are evaluated a second time, on a copy of
the loop's variables that runs ahead of the loop itself.
"""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.analysis.aliasing import Aliasing
from ptxjit.analysis.loops import blocks_of, nodes_in
from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import Loop, immediate_dominators, predecessors
from ptxjit.ir.nodes import BRANCH, PARAM, Block, Copies, Function, Node
from ptxjit.ir.writer import TRUE
from ptxjit.passes.tiles.ahead import may_load_early
from ptxjit.passes.tiles.team import Team
from ptxjit.types import Number, Space

State = Sequence[Node]  # Whether the loop has gone on so far, and then the variables.


class Unpredictable(Exception):
    """Its text says why a later iteration's load cannot be made now."""


class Lookahead:
    """For a loop that has one way in, one way back, and no way out but its test."""

    def __init__(self, function: Function, loop: Loop[Block], aliasing: Aliasing) -> None:
        order, header = function.blocks(), loop.header
        self._aliasing, self.nodes = aliasing, nodes_in(loop)
        sources = predecessors(order)[header]
        exits = [to for block in loop.body for to in block.successors if to not in loop.body]
        if len(sources) != 2 or len(exits) != 1 or exits[0] not in header.successors:
            raise Unpredictable("the loop has a `break` or a `return`")
        if any(node.op is ops.CHECK for node in self.nodes):
            raise Unpredictable("a check in the loop could end it")
        assert header.exit.op is BRANCH
        self.header, [self.after] = header, exits
        self.preheader, self.latch = sources
        [self.body] = (block for block in header.successors if block in loop.body)
        self._goes_on_if = header.successors[0] is self.body
        self._test = header.exit.args[0]
        self._initial = dict(zip(header.params, self.preheader.exit.args, strict=True))
        self._following = dict(zip(header.params, self.latch.exit.args, strict=True))
        self._inside = {param for block in blocks_of(loop) for param in block.params}
        self._inside.update(self.nodes)

        dominators, block = immediate_dominators(order), self.latch
        self.certain: list[Node] = []  # What each iteration does exactly once, after the test.
        while block is not header:
            if block in loop.items:
                self.certain[:0] = block.nodes
            block = dominators[block]
        self._needed: set[Node] = set()
        self.include([self._test])

    def include(self, values: Sequence[Node]) -> None:
        """Makes `values` part of what `advance` computes, or else raises and changes nothing."""
        needed, work = set(self._needed), list(values)
        while work:
            node = work.pop()
            if node in self._inside and node not in needed:
                self._check(node)
                needed.add(node)
                work += [self._following[node]] if node.op is PARAM else node.args
        self._needed = needed

    def _check(self, node: Node) -> None:
        if node.op is ops.LOAD:
            is_global = node.args[0].type.space is Space.GLOBAL and isinstance(node.type, Number)
            if not (is_global and may_load_early(node, self.nodes, self._aliasing)):
                raise Unpredictable("where it loads depends on memory that may change")
        elif node.op is PARAM and node not in self._following:
            raise Unpredictable("where it loads depends on a branch in the loop")
        elif not node.op.pure or node.op.opaque or node.op in tiles.OPS or tiles.is_tile(node):
            raise Unpredictable("where it loads depends on the loop's own work")

    @property
    def _variables(self) -> list[Node]:
        return [param for param in self._initial if param in self._needed]

    @property
    def start(self) -> State:
        return [TRUE, *(self._initial[param] for param in self._variables)]

    def advance(self, team: Team, state: State) -> tuple[Copies, State]:
        """The values in the iteration that `state` begins, and the state after it.

        The first member of that says whether the loop makes the iteration at all.
        """
        happens, *values = state
        copies = Copies(zip(self._variables, values, strict=True))
        before_test = set(self.header.nodes)
        needed = [node for node in self.nodes if node in self._needed]
        for node in (node for node in needed if node in before_test):
            copies[node] = _evaluate(team, node, copies, happens)
        test = copies[self._test]
        happens = team.binary(ops.AND, happens, test if self._goes_on_if else team.invert(test))
        for node in (node for node in needed if node not in before_test):
            copies[node] = _evaluate(team, node, copies, happens)
        return copies, [happens, *(copies[self._following[param]] for param in self._variables)]


def _evaluate(team: Team, node: Node, copies: Copies, happens: Node) -> Node:
    """Past the loop's end, nothing that was known of the node still holds."""
    args = [copies[arg] for arg in node.args]
    if node.op is ops.LOAD:
        return team.load_run(node.type, args[0], 1, happens)[0]
    op = ops.OFFSET if node.op is ops.ADDRESS else node.op
    return team.op(op, node.type, *args, attr=None if node.attr == ops.EXACT else node.attr)

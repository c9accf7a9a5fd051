"""Works out what a loop will load in a later iteration.

All that decides whether and where it loads is evaluated a second time, with no branches, on a copy
of the loop's variables that runs ahead of the loop itself. Beside a value for each node there is
one for each block, which says whether the iteration comes to it, and one for each check, which says
whether it gets past.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from ptxjit.analysis.aliasing import Aliasing
from ptxjit.analysis.loops import blocks_of, nodes_in
from ptxjit.ir import ops
from ptxjit.ir.flow import Loop, immediate_dominators, predecessors, reachable
from ptxjit.ir.nodes import BRANCH, PARAM, Block, Function, Node
from ptxjit.ir.writer import TRUE
from ptxjit.passes.tiles.ahead import is_plain_arithmetic, may_load_early
from ptxjit.passes.tiles.team import Team
from ptxjit.types import Number, Space

Item = Node | Block
Evaluate = Callable[[Item], Node]
State = Sequence[Node]  # Whether an iteration begins at all, and its variables.


class Unpredictable(Exception):
    """Its text says why a later iteration's load cannot be made now."""


class Lookahead:
    def __init__(self, function: Function, loop: Loop[Block], aliasing: Aliasing) -> None:
        order, blocks = function.blocks(), blocks_of(loop)
        self._loop, self._aliasing = loop, aliasing
        self._before, self._dominators = predecessors(order), immediate_dominators(order)
        self._homes = {node: block for block in blocks for node in (*block.params, *block.nodes)}
        self.header, self.nodes = loop.header, nodes_in(loop)
        self.exits = [to for block in blocks for to in block.successors if to not in loop.body]
        if len(self._before[self.header]) != 2:
            raise Unpredictable("the loop has several ways back")
        # The last check before each node or exit in its block, or else that block.
        self._gates: dict[Node, Item] = {}
        for block in blocks:
            gate: Item = block
            for node in (*block.nodes, block.exit):
                self._gates[node] = gate
                gate = node if node.op is ops.CHECK else gate
        preheader, self._latch = self._before[self.header]
        self._initial = dict(zip(self.header.params, preheader.exit.args, strict=True))
        self._following = dict(zip(self.header.params, self._latch.exit.args, strict=True))
        self._variables: list[Node] = []
        self.include([self._end(self._latch)])

    def include(self, items: Sequence[Item]) -> None:
        """Adds the variables that `items` need, or else raises and changes nothing."""
        needed = set(reachable([*self._variables, *items], self._inputs))
        self._variables = [param for param in self.header.params if param in needed]

    def inputs_of(self, load: Node) -> list[Item]:
        return [self._gates[load], *load.args]

    @property
    def start(self) -> State:
        return [TRUE, *(self._initial[param] for param in self._variables)]

    def advance(
        self, team: Team, state: State, loads: Sequence[Node]
    ) -> tuple[list[tuple[Node, Node]], State]:
        """In the iteration that `state` begins, each load and whether it is made. Then the next."""
        values: dict[Item, Node] = dict(zip([self.header, *self._variables], state, strict=True))
        value = partial(self._value, team, values)
        made = [(x.with_args(list(map(value, x.args))), value(self._gates[x])) for x in loads]
        following = [self._following[param] for param in self._variables]
        return made, [value(self._end(self._latch)), *map(value, following)]

    def _end(self, block: Block) -> Item:
        return self._gates[block.exit]

    def _inputs(self, item: Item) -> Sequence[Item]:
        if isinstance(item, Block):
            return self._deciders(item)
        if (home := self._homes.get(item)) is None:
            return []
        if item.op is PARAM and home is self.header:
            return [self._following[item]]
        if item.op is PARAM and home in self._loop.items:
            return [*self._before[home], *self._passed(item)]
        if item.op is ops.LOAD:
            is_global = item.args[0].type.space is Space.GLOBAL and isinstance(item.type, Number)
            if not (is_global and may_load_early(item, self.nodes, self._aliasing)):
                raise Unpredictable("whether or where it loads depends on memory that may change")
            if ops.access(item).alignment < item.type.itemsize:
                raise Unpredictable("whether or where it loads depends on an unaligned field")
            return self.inputs_of(item)
        if item.op is ops.CHECK:
            return [self._gates[item], item.args[0]]
        if item.op is PARAM or not is_plain_arithmetic(item):
            raise Unpredictable("whether or where it loads depends on the loop's own work")
        return item.args

    def _deciders(self, block: Block) -> Sequence[Item]:
        if block is self.header:
            return []
        if (earlier := self._equivalent(block)) is not None:
            return [self._end(earlier)]
        sources = self._before[block]
        if not all(each in self._loop.items for each in (block, *sources)):
            raise Unpredictable("whether or where it loads depends on an inner loop")
        tests = (each.exit.args[0] for each in sources if each.exit.op is BRANCH)
        return [*map(self._end, sources), *tests]

    def _equivalent(self, block: Block) -> Block | None:
        """An earlier block of this loop after which the iteration always comes to `block`."""
        earlier = self._dominators[block]
        while earlier not in self._loop.items:
            earlier = self._dominators[earlier]
        ends = {self.header, *self.exits}
        between = reachable(earlier.successors, lambda b: () if b is block else b.successors)
        if not ends.isdisjoint(between):
            return None
        is_checked = any(self._end(each) is not each for each in between if each is not block)
        return None if is_checked else earlier

    def _passed(self, param: Node) -> list[Node]:
        home = self._homes[param]
        return [source.exit.args[home.params.index(param)] for source in self._before[home]]

    def _value(self, team: Team, values: dict[Item, Node], item: Item) -> Node:
        if isinstance(item, Node) and item not in self._homes:
            return item
        if item not in values:
            value = partial(self._value, team, values)
            if isinstance(item, Block):
                values[item] = self._is_reached(team, value, item)
            else:
                values[item] = self._evaluate(team, value, item)
        return values[item]

    def _is_reached(self, team: Team, value: Evaluate, block: Block) -> Node:
        def comes_from(source: Block) -> Node:
            if source.exit.op is not BRANCH:
                return value(self._end(source))
            test = value(source.exit.args[0])
            is_taken = test if source.successors[0] is block else team.invert(test)
            return team.binary(ops.AND, value(self._end(source)), is_taken)

        if (earlier := self._equivalent(block)) is not None:
            return value(self._end(earlier))
        return reduce(partial(team.binary, ops.OR), map(comes_from, self._before[block]))

    def _evaluate(self, team: Team, value: Evaluate, node: Node) -> Node:
        """Where the iteration does not come to `node`, nothing that was known of it holds."""
        home = self._homes[node]
        if node.op is PARAM:
            chosen, *others = map(value, self._passed(node))
            for source, passed in zip(self._before[home][1:], others, strict=True):
                chosen = team.select(value(source), passed, chosen)
            return chosen
        if node.op is ops.CHECK:
            return team.binary(ops.AND, value(self._gates[node]), value(node.args[0]))
        args = list(map(value, node.args))
        if node.op is ops.LOAD:
            return team.load_run(node.type, args[0], 1, value(self._gates[node]))[0]
        op = ops.OFFSET if node.op is ops.ADDRESS else node.op
        return team.op(op, node.type, *args, attr=None if node.attr == ops.EXACT else node.attr)

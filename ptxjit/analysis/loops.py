"""Recognises loops that count to a limit, whether written with `for` or with `while`."""

from __future__ import annotations

from dataclasses import dataclass

from ptxjit.analysis.intervals import MIRRORED, recorded
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.flow import Loop, V, loop_nest, predecessors
from ptxjit.ir.nodes import BRANCH, CONST, Block, Function, Interval, Node
from ptxjit.ir.uses import dependents
from ptxjit.types import int64

_USUAL_ITERATIONS = 32
_MOST_BELIEVED = 4096  # A higher bound on a loop's length is seldom near the truth.


@dataclass
class Counted:
    """Runs while `counter <predicate> stop`. `following` is the counter plus or minus `step`."""

    loop: Loop[Block]
    blocks: list[Block]  # In order, the header first.
    preheader: Block
    latches: list[Block]
    counter: Node
    start: Node
    stop: Node
    step: Node
    following: Node
    predicate: str

    @property
    def inclusive(self) -> bool:
        return "=" in self.predicate

    @property
    def direction(self) -> int:
        """1 if the counter is sure to rise toward `stop` without wrapping, -1 to fall, or 0."""
        low, high = recorded(self.step)
        sign = (low > 0) - (high < 0)
        if self.following.op is ops.SUB:
            sign = -sign
        wanted = 1 if "<" in self.predicate else -1
        return wanted if sign == wanted and self.following.attr == ops.EXACT else 0

    @property
    def header(self) -> Block:
        return self.loop.header

    @property
    def iterations(self) -> int | None:
        if any(node.op is not CONST for node in (self.start, self.stop, self.step)):
            return None
        return self.iteration_range[0]

    @property
    def iteration_range(self) -> Interval:
        """The fewest and the most iterations that any thread makes of a rising loop."""
        start, stop, step = map(recorded, (self.start, self.stop, self.step))
        fewest = -((start[1] - stop[0] - self.inclusive) // step[1])
        most = -((start[0] - stop[1] - self.inclusive) // step[0])
        return max(fewest, 0), max(most, 0)

    @property
    def has_other_exits(self) -> bool:
        body = self.loop.body
        return any(not body.issuperset(block.successors) for block in self.blocks[1:])

    def nodes(self) -> list[Node]:
        return [node for block in self.blocks for node in block.nodes]


def rising_loops(function: Function) -> list[Counted]:
    """The counted loops that add a positive step to an int64."""
    loops = [each for each in counted_loops(function) if each.counter.type is int64]
    return [each for each in loops if each.direction == 1 and each.following.op is ops.ADD]


def counted_loops(function: Function) -> list[Counted]:
    """Each comes before the loop around it."""
    order = function.blocks()
    loops = list(loop_nest(order).nested())
    if not loops:
        return []
    before = predecessors(order)
    homes = {node: block for block in order for node in (*block.params, *block.nodes)}
    found = (_recognise(loop, before[loop.header], homes) for loop in loops)
    return [each for each in found if each is not None]


def frequencies(
    function: Function, usual: int = _USUAL_ITERATIONS, believed: int = _MOST_BELIEVED
) -> dict[Block, int]:
    """A guess at how often a thread runs each block, from the loops around it."""
    most = {each.header: each.iteration_range[1] for each in rising_loops(function)}
    order = function.blocks()
    found = dict.fromkeys(order, 1)
    for loop in loop_nest(order).nested():
        iterations = most.get(loop.header, usual)
        for block in loop.body:
            found[block] *= iterations if iterations <= believed else usual
    return found


def blocks_of(loop: Loop[V]) -> list[V]:
    """In order, unlike `loop.body`."""
    return [
        block
        for item in loop.items
        for block in (blocks_of(item) if isinstance(item, Loop) else [item])
    ]


def nodes_in(loop: Loop[Block]) -> list[Node]:
    return [node for block in blocks_of(loop) for node in block.nodes]


def changing_in(loop: Loop[Block]) -> set[Node]:
    """The values that may differ from one iteration to the next."""
    params = (param for block in loop.body for param in block.params)
    return dependents(nodes_in(loop), params, lambda node: not node.op.pure)


def _recognise(loop: Loop[Block], sources: list[Block], homes: dict[Node, Block]) -> Counted | None:
    header = loop.header
    latches = [block for block in sources if block in loop.body]
    if header.exit.op is not BRANCH or len(sources) != len(latches) + 1:
        return None
    [preheader] = (block for block in sources if block not in loop.body)
    test = header.exit.args[0]
    stays, leaves = header.successors
    if test.op is not ops.COMPARE or stays not in loop.body or leaves in loop.body:
        return None
    counter, stop = test.args
    predicate = test.attr
    if counter not in header.params:
        counter, stop, predicate = stop, counter, MIRRORED[predicate]
    if counter not in header.params or not is_integral(counter) or predicate in ("==", "!="):
        return None
    position = header.params.index(counter)
    following, *others = {latch.exit.args[position] for latch in latches}
    if others or following.op not in (ops.ADD, ops.SUB, ops.ADD_SATURATING):
        return None
    if counter not in following.args[: 1 if following.op is ops.SUB else 2]:
        return None
    left, right = following.args
    step = right if left is counter else left
    if homes.get(step) in loop.body or homes.get(stop) in loop.body:
        return None
    start = preheader.exit.args[position]
    return Counted(
        loop, blocks_of(loop), preheader, latches, counter, start, stop, step, following, predicate
    )

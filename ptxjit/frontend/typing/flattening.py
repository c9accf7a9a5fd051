"""Turns the body of a recursive function into one loop, with a stack in local memory.

The loop's header carries the depth, whether a call is starting, its arguments and the latest
results. A call saves what its level still needs, with a tag for where to resume, and iterates.
A return iterates too, and resumes the level below. Every later stage sees an ordinary loop, and
the stack cannot overflow unnoticed, since each call checks the depth.
"""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.errors import UnsupportedError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest, predecessors, reachable, reverse_postorder
from ptxjit.ir.nodes import JUMP, PARAM, Block, Node, Op, const
from ptxjit.types import Machine, Pointer, boolean, int64, uint8

# (arguments...). It ends its block, which jumps to one whose parameters stand for the results.
RECURSE = Op("recurse", writes=True)
# (address, pointers...): the address as a pointer, which lies within one of those others.
REBASE = Op("rebase")

# A GPU sets this much aside for every thread that it can hold, so it is kept modest.
STACK_BYTES = 8192
MIN_DEPTH, MAX_DEPTH = 100, 1000
_WORD = 8


def stack_memory(words: int) -> None:
    """An overload gives a local array of that many int64."""


def flatten(
    emit: Emitter,
    name: str,
    arguments: Sequence[Node],
    start: Block,
    calls: Sequence[Block],
    end: tuple[Block, list[Node]] | None,
    after: Block,
) -> None:
    """Call the body at `start` from the current block, and go on at `after` with its results.

    `calls` are the blocks that end in a recursive call, and `end` is the one that returns, with
    the results, unless none does.
    """
    call_span = emit.span
    pauses, is_counted = _break_loops(start, set(calls))
    order = reverse_postorder(start)
    if wait := next((node for block in order for node in block.nodes if node.op.waits), None):
        raise UnsupportedError(
            f"`{name}` recurses to a depth that is only known at run time, "
            "so it cannot wait for other threads",
            at=wait.span,
            hint="make the depth a constant, or use a loop",
        )
    if end is not None:
        end[0].exit = Node(JUMP, None, end[1])  # So that the results are renamed with the rest.
    recursions = {block: block.nodes[-1] for block in calls}
    live = _live_in(order)
    points = [each for block in (*calls, *pauses) for each in block.successors]
    origins = _Origins(emit, name, order, start, arguments, recursions, end)
    for node in (arg for call in recursions.values() for arg in call.args):
        origins.of(node)
    bases = {node: origins.of(node) for point in points for node in live[point]}

    words = 1 + max((len(live[point]) for point in points), default=0)
    limit = min(max(STACK_BYTES // (_WORD * words), MIN_DEPTH), MAX_DEPTH)
    stack = emit.call(stack_memory, limit * words).parts[0]
    header = Block()
    header.counted = is_counted
    depth, calling = emit.add_param(header, int64, "depth"), emit.add_param(header, boolean)
    passed = [emit.add_param(header, param.type, param.attr) for param in start.params]
    results = [emit.add_param(header, param.type) for param in after.params]
    no_results = [const(each.type, 0) for each in results]
    emit.jump(header, [const(int64, 0), _TRUE, *arguments, *no_results])
    frame = _Frame(emit, stack, depth, words)

    emit.block = header
    emit.block, returning = emit.branch(calling)
    emit.jump(start, passed)
    emit.block = returning
    finished, resuming = emit.branch(emit.compare(depth, "<", 0))
    if end is not None:
        emit.block = finished
        emit.jump(after, results)
    emit.block = resuming
    tag = frame.load(0, int64)
    restored = {}
    for number, point in enumerate(points):
        here, other = emit.branch(emit.compare(tag, "==", number))
        emit.block = here
        restored[point] = {
            node: frame.load(at, node.type, bases[node]) for at, node in enumerate(live[point], 1)
        }
        emit.jump(point, results[: len(point.params)])
        emit.block = other

    names = _rename(order, live, restored)
    for block in (*calls, *pauses):
        emit.block = block
        if block in recursions:
            emit.span, deeper = block.nodes.pop().span, emit.binary(ops.ADD, depth, 1)
            message = f"maximum recursion depth exceeded: `{name}` has room for {limit} levels"
            emit.check(emit.compare(deeper, "<", limit), RecursionError, message)
            following = [deeper, _TRUE, *recursions[block].args, *no_results]
        else:
            following = [depth, _FALSE, *arguments, *no_results]
        for point in block.successors:
            saved = [names[block].get(node, node) for node in live[point]]
            for at, node in enumerate([const(int64, points.index(point)), *saved]):
                frame.store(at, node)
        emit.jump(header, following)
    emit.span = call_span
    if end is not None:
        emit.block = end[0]
        emit.jump(header, [emit.binary(ops.SUB, depth, 1), _FALSE, *arguments, *end[0].exit.args])


_TRUE, _FALSE = const(boolean, True), const(boolean, False)


def _break_loops(start: Block, calls: set[Block]) -> tuple[list[Block], bool]:
    """Send each loop that holds a recursive call round the outer loop, to keep it to one entry.

    Returns the blocks that end an iteration, and whether all those loops are `for` loops.
    """
    order = reverse_postorder(start)
    before = predecessors(order)
    broken = [loop for loop in loop_nest(order).nested() if loop.body & calls]
    pauses = []
    for loop in broken:
        for source in (each for each in before[loop.header] if each in loop.body):
            again = Block()
            again.exit, again.successors = source.exit, source.successors
            source.exit, source.successors = Node(JUMP, None), [again]
            pauses.append(source)
    is_counted = all(loop.header.counted for loop in broken)
    for loop in broken:
        loop.header.counted = False
    return pauses, is_counted


def _live_in(order: Sequence[Block]) -> dict[Block, dict[Node, None]]:
    """For each block, the nodes of earlier blocks in `order` that are used from there on."""
    before = predecessors(order)
    home = {node: block for block in order for node in (*block.params, *block.nodes)}
    live: dict[Block, dict[Node, None]] = {block: {} for block in order}
    for block in order:
        for used in (arg for node in (*block.nodes, block.exit) for arg in node.args):
            work = [block] if used in home else []
            while work:
                reached = work.pop()
                if reached is not home[used] and used not in live[reached]:
                    live[reached][used] = None
                    work += before[reached]
    return live


def _rename(
    order: Sequence[Block],
    live: dict[Block, dict[Node, None]],
    restored: dict[Block, dict[Node, Node]],
) -> dict[Block, dict[Node, Node]]:
    """Make later uses see restored values, and return what stands for each node in each block."""
    before = predecessors(order)
    names: dict[Block, dict[Node, Node]] = {order[0]: {}, **restored}
    joins = [block for block in order if len(before[block]) > 1]
    for block in joins:
        names[block] = {node: Node(PARAM, node.type) for node in live[block]}
        block.params += names[block].values()
        for source in before[block]:
            source.exit.args = [*source.exit.args, *live[block]]
    for block in order:
        here = names[block] = names[block if block in names else before[block][0]]
        for node in (*block.nodes, block.exit):
            node.args = [here.get(arg, arg) for arg in node.args]
    return names


class _Frame:
    """The words of the stack that belong to the current level."""

    def __init__(self, emit: Emitter, stack: Node, depth: Node, words: int) -> None:
        self.emit = emit
        self.terms = stack, depth, const(int64, words)

    def _address(self, word: int) -> Node:
        offset = const(int64, word), const(int64, 1)
        return self.emit.op(ops.ADDRESS, self.terms[0].type, *self.terms, *offset, attr=_WORD)

    def store(self, word: int, node: Node) -> None:
        if isinstance(node.type, Pointer):
            node = self.emit.op(ops.BITCAST, int64, node)
        elif node.type is boolean:
            node = self.emit.cast(node, uint8)
        self.emit.op(ops.STORE, None, self._address(word), node, attr=_WORD)

    def load(self, word: int, type: Machine, bases: Sequence[Node] = ()) -> Node:
        if isinstance(type, Pointer):
            return self.emit.op(REBASE, type, self.load(word, int64), *bases)
        stored = uint8 if type is boolean else type
        return self.emit.cast(self.emit.op(ops.LOAD, stored, self._address(word), attr=_WORD), type)


class _Origins:
    """Which pointers from outside the body one inside it may have come from.

    Analyses follow pointers to tell what a kernel writes, and would lose one on the stack.
    """

    def __init__(
        self,
        emit: Emitter,
        name: str,
        order: Sequence[Block],
        start: Block,
        arguments: Sequence[Node],
        recursions: dict[Block, Node],
        end: tuple[Block, list[Node]] | None,
    ) -> None:
        self.emit = emit
        self.name = name
        self.sources: dict[Node, list[Node]] = {}
        edges = [(start, arguments), *((start, call.args) for call in recursions.values())]
        for block in order:
            self.sources.update((node, list(node.args)) for node in block.nodes)
            if block.exit.op is JUMP:
                passed = end[1] if end is not None and block in recursions else block.exit.args
                edges += [(target, passed) for target in block.successors]
        for target, passed in edges:
            for param, arg in zip(target.params, passed, strict=True):
                self.sources.setdefault(param, []).append(arg)

    def of(self, value: Node) -> list[Node]:
        def inputs(node: Node) -> list[Node]:
            return [each for each in self.sources.get(node, ()) if isinstance(each.type, Pointer)]

        found = []
        starts = [value] if isinstance(value.type, Pointer) else []
        for node in (each for each in reachable(starts, inputs) if not inputs(each)):
            if node not in self.sources:
                found.append(node)
            elif node.op.pure and not node.args:  # Shared or constant: the same at every level.
                found.append(self.emit.op(node.op, node.type, attr=node.attr))
            else:
                raise UnsupportedError(
                    f"`{self.name}` recurses to a depth that is only known at run time, so an "
                    "array that it allocates cannot be passed to or kept across a recursive call",
                    at=node.span,
                    hint="allocate it in the caller, with a row for each level",
                )
        return found

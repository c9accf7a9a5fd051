"""Unrolls short loops wholly, and loops that read memory four iterations at a time.

A GPU hides the latency of memory only with several loads in flight. LLVM unrolls no loop whose
step is unknown, such as a grid-stride loop, and unrolls the others too late for our addressing.
"""

from __future__ import annotations

from ptxjit.analysis.aliasing import find_aliasing
from ptxjit.analysis.cost import code_size
from ptxjit.analysis.dependence import Dependence
from ptxjit.analysis.intervals import recorded
from ptxjit.analysis.loops import Counted, changing_in, rising_loops
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.flow import immediate_dominators
from ptxjit.ir.nodes import CONST, JUMP, Block, Copies, Function, Node, clone_blocks
from ptxjit.ir.uses import dependents
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.types import Pointer, Space

MAX_WHOLE_ITERATIONS = 32
_MAX_WHOLE_SIZE = 1000
_TINY_ITERATIONS = 4
_MAX_TINY_SIZE = 150
_MAX_PARTIAL_SIZE = 600
_MAX_GROWTH = 4000  # For the whole function, so that compiling stays quick.
_FACTOR = 4
_MANY_LOOPS = 100


def unroll_tiny_loops(function: Function, iterations: int = _TINY_ITERATIONS) -> None:
    """Those over the few parts of a point or a pixel, which later passes should see as fields."""
    _unroll_short_loops(function, iterations, _MAX_TINY_SIZE)


def _unroll_short_loops(
    function: Function, max_iterations: int, max_size: int
) -> tuple[list[Counted], int]:
    """Returns the loops that are left, and how much more the function may grow."""
    allowance = _MAX_GROWTH
    while True:
        before = allowance
        loops = [each for each in rising_loops(function) if _is_simple(each)]
        for each in loops:
            fewest, most = each.iteration_range
            # Where threads share out a row, some make one iteration more than the others.
            if most > min(max_iterations, fewest + (fewest > 1)) or not _indexes_by_counter(each):
                continue
            size = 1 + most * code_size(each.nodes())
            if size <= min(max_size, allowance):
                allowance -= size
                peel(each, fewest, is_all=fewest == most)
        if allowance == before:
            return loops, allowance
        simplify(function)


def unroll_loops(function: Function) -> None:
    loops, allowance = _unroll_short_loops(function, MAX_WHOLE_ITERATIONS, _MAX_WHOLE_SIZE)
    loops = [each for each in loops if _waits_for_memory(each)]
    if not loops:
        return
    dependence = Dependence(find_aliasing(function))
    early: set[Node] = set()
    headers = []
    for each in loops:
        size = _FACTOR * code_size(each.nodes())
        if size <= min(_MAX_PARTIAL_SIZE, allowance):
            allowance -= size
            headers.append(_unroll_partly(each, _movable_loads(each, dependence), early))
    simplify(function)
    parents = immediate_dominators(function.blocks())
    for header in headers:
        _load_first(header, parents, early)


def leave_many_loops_rolled(function: Function) -> None:
    """LLVM would make three loops of each, and its time grows with the square of their number."""
    loops = [each for each in rising_loops(function) if each.iterations is None]
    for each in loops if len(loops) > _MANY_LOOPS else ():
        each.header.cold = True


def _is_simple(loop: Counted) -> bool:
    if loop.header.cold or loop.has_other_exits or any(loop.loop.nested()):
        return False
    return not any(node.op.waits or node.op.reports for node in loop.nodes())


def _dependents(loop: Counted) -> set[Node]:
    """What is computed from the counter."""
    return dependents(loop.nodes(), [loop.counter])


def _indexes_by_counter(loop: Counted) -> bool:
    return any(node.op is ops.ADDRESS for node in _dependents(loop))


def _waits_for_memory(loop: Counted) -> bool:
    if (loop.iterations or _FACTOR) < _FACTOR:
        return False
    # The test of four iterations must not wrap.
    if max(map(abs, (*recorded(loop.stop), _FACTOR * recorded(loop.step)[1]))) > 2**61:
        return False
    # With a short step between ends that are only known later, the loop is often short itself.
    if loop.start.op is not CONST and recorded(loop.step)[1] < 32:
        return False
    return any(
        node.op.reads and node.args[0].type == Pointer(Space.GLOBAL) and not node.op.communicates
        for node in _dependents(loop)
    )


def _add_iteration(loop: Counted, start: Block, following: Block) -> Copies:
    """Fills `start` with one untested iteration, which goes on to `following`."""
    _allocate_before(loop)
    copies = Copies()
    header = clone_blocks(loop.blocks, copies, {loop.header: following})[loop.header]
    start.params, start.nodes = header.params, header.nodes
    Builder(start).jump(header.successors[0])
    return copies


def _allocate_before(loop: Counted) -> None:
    """All iterations share a local array, but each copy of its node would be memory of its own."""
    for block in loop.blocks:
        declared = [node for node in block.nodes if isinstance(node.attr, ops.Allocation)]
        loop.preheader.nodes += declared
        block.nodes = [node for node in block.nodes if node not in declared]


def peel(loop: Counted, iterations: int, is_all: bool) -> None:
    """Puts copies of the first `iterations`, which the loop must be sure to make, before it."""
    starts = [*(Block() for _ in range(iterations)), loop.header]
    for start, following in zip(starts, starts[1:], strict=False):
        _add_iteration(loop, start, following)
    loop.preheader.successors = [starts[0]]
    if is_all:
        loop.header.exit = Node(JUMP, None)
        loop.header.successors = loop.header.successors[1:]
    else:
        loop.header.cold = True


def _unroll_partly(loop: Counted, movable: list[Node], early: set[Node]) -> Block:
    """Puts a loop of several iterations before this one, which is left for the rest.

    Returns the new header, and adds each iteration's copies of `movable` to `early`.
    """
    header = Block()
    header.counted = loop.header.counted
    starts = [*(Block() for _ in range(_FACTOR)), header]
    for start, following in zip(starts, starts[1:], strict=False):
        copies = _add_iteration(loop, start, following)
        early.update(copies[load] for load in movable)

    build = Builder(loop.preheader)
    build.span = loop.header.exit.span
    ahead = build.binary(ops.MUL, loop.step, _FACTOR - 1, ops.EXACT)
    limit = build.binary(ops.SUB, loop.stop, ahead, ops.EXACT)
    loop.preheader.successors = [header]

    build.block = header
    for param in loop.header.params:
        build.add_param(header, param.type, param.attr).range = param.range
    counter = header.params[loop.header.params.index(loop.counter)]
    arms = build.branch(build.compare(counter, "<=" if loop.inclusive else "<", limit))
    for arm, target in zip(arms, (starts[0], loop.header), strict=True):
        build.block = arm
        build.jump(target, list(header.params))
    loop.header.cold = True
    return header


def _movable_loads(loop: Counted, dependence: Dependence) -> list[Node]:
    """The loads that no store of an earlier iteration can change."""
    nodes, aliasing = loop.nodes(), dependence.aliasing
    varies = changing_in(loop.loop).__contains__
    writes = [node for node in nodes if node.op.writes and node.args]

    def is_movable(load: Node) -> bool:
        roots = aliasing.roots.get(load.args[0])
        if not roots or not aliasing.private >= roots:
            return False
        # It may be updated in place: read and then written, at another element in each iteration.
        return all(
            write.op is ops.STORE
            and nodes.index(write) > nodes.index(load)
            and dependence.distance(load, write, loop.counter, varies) == 0
            for write in writes
            if any(roots & aliasing.roots.get(arg, frozenset()) for arg in write.args)
        )

    return [node for node in nodes if node.op is ops.LOAD and is_movable(node)]


def _load_first(header: Block, parents: dict[Block, Block], early: set[Node]) -> None:
    """Moves loads that every pass through the loop makes to its top, with what they need."""
    latches = [b for b in parents if header in b.successors and b is not parents[header]]
    chains = []
    for block in latches:
        chains.append([block])
        while parents[chains[-1][-1]] is not header:
            chains[-1].append(parents[chains[-1][-1]])
    always = [block for block in chains[0][::-1] if all(block in chain for chain in chains)]

    # A node in a block that is not always run cannot be an argument of one that is.
    params = (param for block in always for param in block.params)
    nodes = (node for block in always for node in block.nodes)
    stuck = dependents(nodes, params, lambda node: not (node.op.pure or node in early))
    moved = []
    wanted = early - stuck
    for block in reversed(always):
        for node in reversed(block.nodes):
            if node in wanted:
                moved.append(node)
                wanted.update(node.args)
        block.nodes = [node for node in block.nodes if node not in wanted]
    always[0].nodes[:0] = reversed(moved)

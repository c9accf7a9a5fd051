"""Proves that a launch overwrites the whole of an array, so that its old contents need not travel.

The proof is for one store, whose index on each axis is a different axis of `grid()`, or the
counter of a grid-stride loop. It takes the threads or iterations whose index is inside the array,
and shows by interval arithmetic on this launch's own numbers that none can get past the store.
A thread that fails a check does not count, since a failed launch brings nothing back.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence

from ptxjit.analysis import intervals
from ptxjit.analysis.grid import grid_axis, register_ranges
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims, Facts
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import BRANCH, CONST, JUMP, RETURN, Block, Function, Interval, Node
from ptxjit.runtime.memory.layouts import Shape

# For each array of a kernel, the latest question and its answer. Launches tend to repeat.
_answers: weakref.WeakKeyDictionary[Function, dict[int, tuple[object, bool]]]
_answers = weakref.WeakKeyDictionary()


def overwrites(
    kernel: Function,
    words: Sequence[int],
    grid: Dims,
    block: Dims,
    position: int,
    geometry: tuple[Shape, Shape, int],
) -> bool:
    """Whether each element of the array whose pointer is at `position` is stored to.

    `geometry` is its shape, its strides and its item size.
    """
    pairs = zip(kernel.entry.params, words, strict=False)
    integers = {param: param.type.wrap(word) for param, word in pairs if is_integral(param)}
    question, latest = (
        (list(integers.values()), grid, block, geometry),
        _answers.setdefault(kernel, {}),
    )
    asked, answer = latest.get(position, (None, False))
    if asked != question:
        answer = _Proof(kernel, integers, grid, block).overwrites(position, *geometry)
        latest[position] = question, answer
    return answer


class _Proof:
    def __init__(
        self, kernel: Function, integers: dict[Node, int], grid: Dims, block: Dims
    ) -> None:
        self._kernel = kernel
        self._blocks = kernel.blocks()
        self._threads = [blocks * threads for blocks, threads in zip(grid, block, strict=True)]
        count = math.prod(grid)
        self._registers = register_ranges(Facts(block=block, max_grid=grid, blocks=(count, count)))
        self._parameters = {param: (value, value) for param, value in integers.items()}

    def overwrites(self, position: int, shape: Shape, strides: Shape, itemsize: int) -> bool:
        pointer = self._kernel.entry.params[position]
        axes = sorted(axis for axis in zip(strides, shape, strict=True) if axis[1] > 1)
        return any(
            self._covers(block, node.args[0], axes)
            for block in self._blocks
            for node in block.nodes
            if node.op is ops.STORE
            and node.args[0].op is ops.ADDRESS
            and node.args[0].args[0] is pointer
            and getattr(node.args[1].type, "itemsize", None) == itemsize
        )

    def _covers(self, store: Block, address: Node, axes: list[tuple[int, int]]) -> bool:
        known = self._evaluate({})
        terms = []
        for index, stride in zip(address.args[1::2], address.args[2::2], strict=True):
            low, high = known.get(stride, (0, 1))
            if low != high:
                return False
            terms.append((low * address.attr, index.args[0] if index.op is ops.FROM_END else index))
        terms.sort(key=lambda term: term[0])
        if [stride for stride, _ in terms] != [stride for stride, _ in axes]:
            return False
        inside = {index: (0, axes[at][1] - 1) for at, (_, index) in enumerate(terms)}
        grid_axes = [grid_axis(index) for index in inside]
        if len(inside) == len(terms) == 1 and grid_axes == [None]:
            return self._loop_covers(store, inside)
        if None in grid_axes or len(set(grid_axes)) != len(terms):
            return False
        enough_threads = all(
            axis is not None and last < self._threads[axis]
            for axis, (_, last) in zip(grid_axes, inside.values(), strict=True)
        )
        return enough_threads and self._must_reach(self._kernel.entry, store, inside)

    def _loop_covers(self, store: Block, inside: dict[Node, Interval]) -> bool:
        """Whether the index counts from `grid(1)` by `gridsize(1)`, storing at every iteration."""
        [counter] = inside
        header = next((block for block in self._blocks[1:] if counter in block.params), None)
        if header is None:
            return False
        at, known = header.params.index(counter), self._evaluate({})
        ways_in = [b for b in self._blocks if b.exit.op is JUMP and b.successors[0] is header]
        if len(ways_in) != 2:
            return False
        (before, first), (latch, following) = ((way, way.exit.args[at]) for way in ways_in)
        stride = self._threads[0], self._threads[0]
        return (
            grid_axis(first) == 0
            and following.op in (ops.ADD, ops.ADD_SATURATING)
            and following.args[0] is counter
            and known.get(following.args[1]) == stride
            and self._must_reach(self._kernel.entry, before, {})
            and self._must_reach(
                header, store, inside, escape=latch if latch is not store else None
            )
            and self._must_reach(store, latch, inside, escape=before)
        )

    def _must_reach(
        self, start: Block, goal: Block, assumed: dict[Node, Interval], escape: Block | None = None
    ) -> bool:
        """Whether every way from `start` meets `goal` before it returns or meets `escape`."""
        known = self._evaluate(assumed)

        def onward(block: Block) -> list[Block]:
            low, high = known.get(block.exit.args[0], (0, 1)) if block.exit.op is BRANCH else (0, 1)
            ways = block.successors if low != high else [block.successors[1 - low]]
            return [] if block is goal else ways

        passed = set(reachable([start], onward)) - {goal}
        leaves = any(block is escape or block.exit.op is RETURN for block in passed)
        return not leaves and not any(map(_may_end_the_thread, (*passed, goal)))

    def _evaluate(self, assumed: dict[Node, Interval]) -> dict[Node, Interval]:
        known: dict[Node, Interval] = {}
        for block in self._blocks:
            for node in (*block.params, *block.nodes):
                constants = (arg for arg in node.args if arg.op is CONST and is_integral(arg))
                known.update((arg, (arg.attr, arg.attr)) for arg in constants)
                if is_integral(node):
                    found = assumed.get(node) or self._interval(node, known)
                    whole = intervals.whole(node.type)
                    known[node] = found if found and intervals.contains(whole, found) else whole
        return known

    def _interval(self, node: Node, known: dict[Node, Interval]) -> Interval | None:
        if node.op is ops.REGISTER:
            return self._registers.get(node.attr)
        if not node.args:
            return self._parameters.get(node)
        return intervals.unwrapped(node, [known.get(arg) for arg in node.args])


def _may_end_the_thread(block: Block) -> bool:
    """Inline assembly and its like can do anything. Only effects that we know are trusted."""
    return any(
        node.op.must_run and not node.op.waits and node.op not in (ops.STORE, ops.CHECK)
        for node in block.nodes
    )

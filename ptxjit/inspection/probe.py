"""Follows one warp of a launch through a kernel, to learn its addresses and its loops' lengths.

It is the first warp of the middle block, in the first iteration of each loop. Integers
are worked out by the IR's own folding rules. Whatever depends on memory stays unknown, and a thread
takes both ways at a branch on that.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ptxjit.analysis.effects import shared_layout
from ptxjit.analysis.loops import counted_loops
from ptxjit.intrinsics.memory.tables import CAPTURED, TABLE
from ptxjit.ir import ops
from ptxjit.ir.facts import LaunchValues
from ptxjit.ir.flow import Loop, loop_nest
from ptxjit.ir.nodes import BRANCH, CONST, JUMP, Block, Function, Node, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.passes.loops.invariants import hoist_invariants
from ptxjit.passes.scalar.assumptions import assume_architecture
from ptxjit.passes.scalar.checks import keep_checks
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.passes.scalar.strength import reduce_strength
from ptxjit.types import Number, Pointer

Lanes = tuple[int | None, ...]  # A value in each thread of the warp, or None where it is unknown.


class Probe:
    def __init__(self, typed: Function, architecture: int, launch: LaunchValues) -> None:
        self.function = function = typed.copy()
        assume_architecture(function, architecture)
        keep_checks(function, ops.Level.ALWAYS)
        for rewrite in (simplify, hoist_invariants, *[reduce_strength, simplify] * 2):
            rewrite(function)
        self.loops = list(loop_nest(function.blocks()).nested())
        self._counted = {each.header: each for each in counted_loops(function)}
        self._registers = _registers(launch)
        self._width = len(self._registers["tid.x"])
        self._shared = shared_layout(function)[0]
        self._values: dict[Node, Lanes] = {}
        for param, word in zip(function.entry.params, launch.words, strict=True):
            self._values[param] = self._same(
                const(param.type, word).attr if _is_followed(param) else None
            )
        self.present: dict[Block, set[int]] = defaultdict(set)  # The lanes that may run each.
        self.present[function.entry] = set(range(self._width))
        self._walk()

    def __getitem__(self, node: Node) -> Lanes:
        if node.op is CONST:
            return self._same(node.attr if _is_followed(node) else None)
        return self._values.get(node) or self._same(None)

    def iterations(self, loop: Loop[Block]) -> int | None:
        """The most that a thread takes, if the loop only ends when a counter reaches its limit."""
        counted = self._counted.get(loop.header)
        if counted is None or counted.has_other_exits:
            return None
        found, direction = 0, 1 if "<" in counted.predicate else -1
        ends = counted.counter, counted.following, counted.stop
        for lane in self.present[loop.header]:
            first, second, last = (self[node][lane] for node in ends)
            if first is None or second is None or last is None or (second - first) * direction < 1:
                return None
            end = last + direction * counted.inclusive
            found = max(found, -((first - end) // (second - first)))
        return found

    def _walk(self) -> None:
        # A thread leaves a loop in the end, whatever its first iteration does.
        exits = {
            (block, successor)
            for loop in self.loops
            for block in loop.body
            for successor in block.successors
            if successor not in loop.body
        }
        arriving: dict[Node, dict[int, set[int | None]]] = defaultdict(lambda: defaultdict(set))
        for block in self.function.blocks():
            lanes = self.present[block]
            for param in block.params if block is not self.function.entry else ():
                offered = (arriving[param][lane] for lane in range(self._width))
                self._values[param] = tuple(v.pop() if len(v) == 1 else None for v in offered)
            for node in block.nodes:
                if lanes and _is_followed(node):
                    self._values[node] = self._evaluate(node)
            if block.exit.op is JUMP:
                [successor] = block.successors
                self.present[successor] |= lanes
                for param, arg in zip(successor.params, block.exit.args, strict=True):
                    for lane in lanes:
                        arriving[param][lane].add(self[arg][lane])
            elif block.exit.op is BRANCH:
                condition = self[block.exit.args[0]]
                for successor, avoided_by in zip(block.successors, (0, 1), strict=True):
                    in_the_end = (block, successor) in exits
                    self.present[successor] |= {
                        lane for lane in lanes if in_the_end or condition[lane] != avoided_by
                    }

    def _evaluate(self, node: Node) -> Lanes:
        if node.op is ops.REGISTER:
            return self._registers.get(node.attr) or self._same(None)
        if node.op in (TABLE, CAPTURED):
            return self._same(getattr(node.attr, "address", 0))
        if node.op is ops.SHARED:
            return self._same(self._shared[node.attr])
        operands = list(zip(*(self[arg] for arg in node.args), strict=True))
        results = {each: None if None in each else _apply(node, each) for each in set(operands)}
        return tuple(results[each] for each in operands) or self._same(None)

    def _same(self, value: int | None) -> Lanes:
        return (value,) * self._width


def _is_followed(node: Node) -> bool:
    type = node.type
    return isinstance(type, Pointer) or (isinstance(type, Number) and type.is_integral)


def _apply(node: Node, operands: tuple[Any, ...]) -> int | None:
    if node.op is ops.ADDRESS:
        start, *terms = operands
        return int(start + node.attr * sum(map(int.__mul__, terms[::2], terms[1::2])))
    if node.op is ops.ADD_SATURATING:
        return int(min(max(sum(operands), node.type.min), node.type.max))
    folded = node.folded(operands)
    return folded.attr if folded is not None and folded.op is CONST else None


def _registers(launch: LaunchValues) -> dict[str, Lanes]:
    width, height, depth = launch.block
    lanes = range(min(width * height * depth, WARP_SIZE))
    found: dict[str, Lanes] = {
        "tid.x": tuple(lane % width for lane in lanes),
        "tid.y": tuple(lane // width % height for lane in lanes),
        "tid.z": tuple(lane // (width * height) for lane in lanes),
    }
    for axis, blocks, threads in zip("xyz", launch.grid, launch.block, strict=True):
        for name, value in (("ctaid", (blocks - 1) // 2), ("nctaid", blocks), ("ntid", threads)):
            found[f"{name}.{axis}"] = (value,) * len(lanes)
    return found

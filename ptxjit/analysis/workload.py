"""Estimates how long a launch takes with no rewrites, to tell whether a compile would repay.

It is good to an order of magnitude. Every branch counts as taken, and atomics as colliding.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ptxjit.analysis.cost import code_size
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops, tiles
from ptxjit.ir.facts import LaunchValues
from ptxjit.ir.flow import Loop, loop_nest, predecessors, reachable
from ptxjit.ir.nodes import CONST, Block, Function, Node
from ptxjit.types import Space

_UNKNOWN_ITERATIONS = 16
_TILE_THREADS = 256  # Among which a tile is taken to be dealt out.
_ACCESS_SIZE = 8  # A load or a store takes as long as so many instructions.
_SECONDS_ALONE = 4e-9  # For an instruction of a thread that has the device to itself.
_SECONDS_TOGETHER = 1e-13  # For one of a thread among enough to fill the device.
_SECONDS_OF_ATOMIC = 1.5e-9


class Work(NamedTuple):
    """The body of a loop or of the kernel, and the loops within it."""

    instructions: int
    atomics: int  # Those on global memory.
    inner: tuple[Work, ...]
    # It runs to the greatest of `limit` and the parameters at `limits`, in steps of `step` times
    # the threads of what it is `shared_by`: "grid", "block" or "thread".
    limit: int = 1
    limits: tuple[int, ...] = ()
    step: int = 1
    shared_by: str = "thread"

    @property
    def is_bounded(self) -> bool:
        """Whether no argument can make a thread loop for longer."""
        return not self.limits and all(each.is_bounded for each in self.inner)


def find_work(function: Function) -> Work:
    order = function.blocks()
    before = predecessors(order)
    positions = {param: at for at, param in enumerate(function.entry.params) if is_integral(param)}

    def body_of(loop: Loop[Block]) -> Work:
        nodes = [node for item in loop.items if not isinstance(item, Loop) for node in item.nodes]
        accesses = sum(node.op.reads or node.op.writes for node in nodes)
        inner = tuple(
            _repeated(body_of(item), _counting(item, before[item.header]), positions)
            for item in loop.items
            if isinstance(item, Loop)
        )
        atomics = sum(map(_is_global_atomic, nodes))
        elements = sum(node.type.size for node in nodes if tiles.is_tile(node)) // _TILE_THREADS
        return Work(code_size(nodes) + _ACCESS_SIZE * accesses + elements, atomics, inner)

    return body_of(loop_nest(order))


def seconds_of(work: Work, launch: LaunchValues, atomics_collide: bool) -> float:
    threads = math.prod(launch.block) * math.prod(launch.grid)
    sharers = {"grid": threads, "block": math.prod(launch.block), "thread": 1}

    def totals(part: Work) -> tuple[float, float]:
        limit = max([part.limit, *(abs(launch.signed(at)) for at in part.limits)])
        iterations = max(limit / (part.step * sharers[part.shared_by]), 1)
        own = part.instructions, part.atomics
        instructions, atomics = map(sum, zip(own, *map(totals, part.inner), strict=True))
        return iterations * instructions, iterations * atomics

    instructions, atomics = totals(work)
    seconds = instructions * max(_SECONDS_ALONE, threads * _SECONDS_TOGETHER)
    return max(seconds, threads * atomics * _SECONDS_OF_ATOMIC) if atomics_collide else seconds


def _is_global_atomic(node: Node) -> bool:
    return node.op is ops.ATOMIC and node.args[0].type.space is not Space.SHARED


def _counting(loop: Loop[Block], sources: list[Block]) -> tuple[Node, Node, Node] | None:
    """The low end, the high end and the step of a counter that the loop's header tests.

    Unlike `counted_loops`, it proves nothing, and so takes a step of unknown sign to be positive.
    """
    header = loop.header
    for test in (node for node in header.nodes if node.op is ops.COMPARE):
        for counter, stop in test.args, reversed(test.args):
            if counter not in header.params or not is_integral(counter):
                continue
            at = header.params.index(counter)
            start = next(each.exit.args[at] for each in sources if each not in loop.body)
            following = next(each.exit.args[at] for each in sources if each in loop.body)
            if following.op in (ops.ADD, ops.SUB, ops.ADD_SATURATING) and counter in following.args:
                left, right = following.args
                step = right if left is counter else left
                falls = following.op is ops.SUB or (step.op is CONST and step.attr < 0)
                return (stop, start, step) if falls else (start, stop, step)
    return None


def _repeated(
    body: Work, counting: tuple[Node, Node, Node] | None, positions: dict[Node, int]
) -> Work:
    if counting is None:
        return body._replace(limit=_UNKNOWN_ITERATIONS)
    low, high, step = counting
    sources = set(_sources(high)) - set(_sources(low))
    limits = tuple(sorted(positions[node] for node in sources if node in positions))
    registers = {n.attr.partition(".")[0] for n in _sources(step) if n.op is ops.REGISTER}
    return body._replace(
        limit=abs(int(high.attr)) if high.op is CONST else 1 if limits else _UNKNOWN_ITERATIONS,
        limits=limits,
        step=max(abs(int(step.attr)), 1) if step.op is CONST else 1,
        shared_by="grid" if "nctaid" in registers else "block" if "ntid" in registers else "thread",
    )


def _sources(value: Node) -> Iterator[Node]:
    """`value`, and all that it is computed from without reading memory."""
    return reachable([value], lambda node: node.args if node.op.pure else ())

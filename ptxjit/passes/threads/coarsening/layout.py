"""Chooses how many of the user's threads, or replicas, one thread stands for, and which."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from ptxjit.analysis.accesses import Addresses, access_size, is_access
from ptxjit.analysis.alignment import WIDEST_ACCESS, Multiples
from ptxjit.analysis.cost import code_size
from ptxjit.analysis.grid import AXES
from ptxjit.analysis.intervals import recorded
from ptxjit.analysis.uniformity import Variance
from ptxjit.ir.facts import Dims
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import Node
from ptxjit.passes.threads.coarsening.interior import Interior
from ptxjit.passes.threads.thread import Thread

# The fewest threads to leave. Replicas that share a tile of loads repay a half-empty GPU.
FEWEST_THREADS = {"tiles": 2**16, "streams": 2**17, "loops": 2**18}
CACHE_SHARE_TO_REVERSE = 0.5  # A launch that touches less finds its data there in any order.
_FEWEST_PER_BLOCK = 256  # Large blocks are dealt to multiprocessors unevenly unless there are many.
_MAX_SIZE = 700
_REPLICAS = 4
_SHORT_ROW_BLOCKS = 32
_ENOUGH_ACCESSES = 16  # A thread with more keeps the memory busy without replicas.
_SECTOR = 32  # The bytes that the caches move at once.
_WARP_ROW, _WARP_ROWS = 8, 4


@dataclass(frozen=True)
class Layout:
    replicas: Dims
    adjacent: frozenset[int]  # On other axes, replicas lie a block apart.
    # A thread's number in its block, read as digits: (axis, radix), the least significant first.
    digits: tuple[tuple[int, int], ...]
    is_reversible: bool  # It streams through more than the cache keeps; see `Geometry`.

    def describe(self) -> str:
        count = math.prod(self.replicas)
        if count > 1:
            return f"each thread does the work of {count}"
        return "warps are laid along memory, and only threads at an edge test for it"

    def all_replicas(self) -> list[Dims]:
        """The fastest axis changes first, so that adjacent accesses come together."""
        order = [*dict.fromkeys([*(axis for axis, _ in self.digits), *AXES])][::-1]
        combinations = itertools.product(*(range(self.replicas[axis]) for axis in order))
        return [(c[order.index(0)], c[order.index(1)], c[order.index(2)]) for c in combinations]


@dataclass
class _Access:
    node: Node
    size: int
    steps: list[int | None]  # The bytes from one thread's address to the next's, on each axis.
    in_loop: bool
    guarded: bool

    def is_near(self, axis: int) -> bool:
        return 0 < abs(self.steps[axis] or 0) <= max(_SECTOR // 2, self.size)

    def is_far(self, axis: int) -> bool:
        return self.steps[axis] != 0 and not self.is_near(axis)

    @property
    def weight(self) -> int:
        return (16 if self.in_loop else 1) * (2 if self.node.op.writes else 1)


def choose_layout(interior: Interior, variance: Variance) -> Layout | None:
    """None if the user's own arrangement is as good as any."""
    thread = interior.thread
    facts = thread.function.facts
    assert facts.block is not None and facts.blocks is not None
    block = facts.block
    accesses = _accesses(thread, variance)
    axes = [axis for axis in AXES if recorded(thread.indices[axis])[1]]
    if not accesses or not axes:
        return None

    def gain(axis: int) -> int:
        return sum(each.weight * (each.is_near(axis) - each.is_far(axis)) for each in accesses)

    fast = max([axis for axis in axes if block[axis] >= 4] or axes, key=gain)
    order = [fast, *sorted((axis for axis in axes if axis != fast), key=gain, reverse=True)]
    replicas, adjacent = _choose_replicas(interior, variance, accesses, order)
    if math.prod(replicas) == 1 and fast == axes[0] and not interior.simplifies_loops:
        return None

    digits = [(axis, block[axis]) for axis in order]
    # A squarer warp shares more of a tile, and fewer warps touch a border.
    if (
        len(order) > 1
        and fast in adjacent
        and (replicas[order[1]] > 1 or interior.has_border(fast))
    ):
        (_, width), (second, height) = digits[:2]
        if width % _WARP_ROW == 0 and height % _WARP_ROWS == 0:
            rest = (fast, width // _WARP_ROW), (second, height // _WARP_ROWS)
            digits[:2] = [(fast, _WARP_ROW), (second, _WARP_ROWS), *rest]
    nbytes = math.prod((*facts.typical.grid, *block)) * sum(each.size for each in accesses)
    streams = facts.typical.is_large and not any(each.in_loop for each in accesses)
    is_reversible = streams and nbytes >= CACHE_SHARE_TO_REVERSE * facts.hardware.cache_bytes
    return Layout(replicas, adjacent, tuple(each for each in digits if each[1] > 1), is_reversible)


def _choose_replicas(
    interior: Interior, variance: Variance, accesses: list[_Access], order: list[int]
) -> tuple[Dims, frozenset[int]]:
    thread, function = interior.thread, interior.thread.function
    assert function.facts.block is not None and function.facts.blocks is not None
    fast, *others = order
    repeated = [each for each in accesses if each.in_loop and each.node.op.reads]

    shares = any(each.steps[fast] == 0 for each in repeated)

    def is_tiled(axis: int) -> bool:
        return any(each.steps[axis] == 0 and each.steps != [0, 0, 0] for each in repeated)

    if any(map(is_tiled, order)):
        kind, wanted = "tiles", [fast, *filter(is_tiled, others)][:2]
    elif any(loop_nest(function.blocks()).nested()):
        # Replicas must save loads, and must not crowd the cache with a row for each.
        crowds = any(each.is_far(fast) for each in repeated)
        streams = any(each.is_near(fast) for each in repeated)
        kind, wanted = "loops", [fast] if (shares or streams) and not crowds else []
    else:
        crossing = [axis for axis in others if any(each.is_near(axis) for each in accesses)]
        transposes = any(each.is_far(fast) for each in accesses)
        kind, wanted = "streams", [fast, *crossing[:1]] if transposes else [fast]

    per_block = math.prod(function.facts.block)
    fewest = FEWEST_THREADS[kind] * max(1, per_block // _FEWEST_PER_BLOCK)
    room = min(
        function.facts.blocks[0] * per_block // fewest,
        _MAX_SIZE // max(code_size(node for node in function.nodes() if variance[node]), 1),
    )
    replicas, adjacent = [1, 1, 1], set()
    for axis in wanted:
        widest = max((each.size for each in accesses if each.is_near(axis)), default=4)
        filling = min(WIDEST_ACCESS // widest, 2 * _REPLICAS if len(wanted) == 1 else _REPLICAS)
        most = min(room, recorded(thread.indices[axis])[1] // function.facts.block[axis] + 1)
        limit = 1 << max(most.bit_length() - 1, 0)
        counts = (
            n for n in (8, 4, 2) if min(filling, limit, _REPLICAS) <= n <= min(filling, limit)
        )
        count = next((n for n in counts if _merges(thread, accesses, axis, n)), None)
        if count is not None:
            adjacent.add(axis)
        elif wanted == [fast] and others and not shares and _has_short_rows(interior, fast):
            # Replicas a block apart would put most warps at a border, where they run one by one.
            axis, is_busy = max(others), bool(repeated) or len(accesses) > _ENOUGH_ACCESSES
            rows = recorded(thread.indices[axis])[1] // function.facts.block[axis] + 1
            count = 1 if is_busy or min(room, rows) < _REPLICAS else min(filling, _REPLICAS)
            adjacent.add(axis)
        elif kind == "tiles" and not any(each.is_near(axis) for each in accesses):
            adjacent.add(axis)  # It costs nothing, and fewer threads straddle the edge.
        replicas[axis] = count or min(_REPLICAS, limit)
        room //= replicas[axis]
    return (replicas[0], replicas[1], replicas[2]), frozenset(adjacent)


def _has_short_rows(interior: Interior, axis: int) -> bool:
    """Whether there is a border on `axis`, and few merged blocks lie between its two sides."""
    facts = interior.thread.function.facts
    assert facts.max_grid is not None
    blocks = min(facts.max_grid[axis], facts.typical.grid[axis])
    return interior.has_border(axis) and facts.typical.is_large and blocks <= _SHORT_ROW_BLOCKS


def _merges(thread: Thread, accesses: list[_Access], axis: int, replicas: int) -> bool:
    """Whether adjacent replicas get wide accesses. Narrow stores would waste bandwidth."""
    near = [each for each in accesses if each.is_near(axis)]
    multiples = Multiples(thread.function, {thread.indices[axis]: replicas})

    def is_wide(access: _Access) -> bool:
        address = access.node.args[0]
        step = access.steps[axis] or 0
        if access.guarded or step < 0:
            return False
        needed = min(replicas * access.size, WIDEST_ACCESS)
        if step == access.size:
            return multiples[address] >= needed
        # Fields of one item, which merge if all are accessed.
        fields = [
            each for each in near if each.node.op is access.node.op and each.steps == access.steps
        ]
        aligned = any(multiples[each.node.args[0]] >= needed for each in fields)
        return aligned and sum(each.size for each in fields) >= step

    stores = [each for each in near if each.node.op.writes]
    return all(map(is_wide, stores)) and any(map(is_wide, near))


def _accesses(thread: Thread, variance: Variance) -> list[_Access]:
    order = thread.function.blocks()
    looping = {block for loop in loop_nest(order).nested() for block in loop.body}
    guarded = {block for region in variance.regions.values() for block in region.blocks}
    addresses = Addresses()

    def step(pointer: Node, axis: int) -> int | None:
        return addresses(pointer).step(thread.indices[axis], lambda atom: axis in variance[atom])

    return [
        _Access(
            node,
            access_size(node),
            [step(node.args[0], axis) for axis in AXES],
            block in looping,
            block in guarded,
        )
        for block in order
        for node in block.nodes
        if is_access(node)
    ]

"""Atomics that a warp or a block makes together, for all its replicas at once.

Every thread of the block must come to those that take replicas, whether or not their guards hold.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial, reduce

from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Function, Node, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.writer import Writer, index
from ptxjit.passes.threads.combining.accumulators import element_number, rewrite_nodes
from ptxjit.passes.threads.combining.legality import Target, target_of
from ptxjit.passes.threads.combining.operations import Operation
from ptxjit.passes.threads.replicas import Replica
from ptxjit.types import int32, int64, uint32


def claim_slots(replicas: Sequence[Replica], atomic: Node, rank: Node, threads: int) -> None:
    """`slot = atomic.add(count, 0, amount)`, as one atomic for the block and a prefix sum.

    Each replica gets what it would have if the block's atomics had come one straight after another.
    """
    build, guard = replicas[0].build, replicas[0].program.guards[atomic]
    type = Operation("add", atomic.type).partial_type
    claiming = [replica.holds(guard) for replica in replicas]
    amounts = [build.cast(replica[atomic.args[1]], type) for replica in replicas]
    build.span = atomic.span
    warp, lane = build.divmod(rank, WARP_SIZE)
    if len(set(amounts)) == 1 and amounts[0].op is CONST:
        *offsets, total = (
            build.binary(ops.MUL, build.cast(count, type), amounts[0])
            for count in _counts_before(build, claiming, lane)
        )
    else:
        wanted = [build.select(*pair, 0) for pair in zip(claiming, amounts, strict=True)]
        *offsets, total = _sums_before(build, wanted, lane)

    warps = threads // WARP_SIZE
    number = replicas[0].program.body.index(atomic)
    totals = build.shared_array(f"claimed{number}", type, warps)
    starts = build.shared_array(f"granted{number}", type, warps)

    # A claim of nothing still learns the count, but with no claim the address may be invalid.
    askers = None
    if not _always_moves(amounts, threads):
        askers = build.shared_array(f"asking{number}", uint32, warps)
        votes = build.ballot(build.any(claiming))
        build.when(build.compare(lane, "==", 0), partial(build.store, askers, warp, votes))

    def reserve() -> None:
        is_warp = build.compare(lane, "<", warps)
        own = build.when(is_warp, lambda: [build.load(totals, type, lane)])
        before, everything = _sums_before(build, own, lane)

        def ask() -> list[Node]:
            operands = replicas[0][atomic.args[0]], build.cast(everything, atomic.type)
            return [build.cast(build.op(ops.ATOMIC, atomic.type, *operands, attr="add"), type)]

        is_wanted = build.compare(everything, "!=", 0)
        if askers is not None:
            [lanes] = build.when(is_warp, lambda: [build.load(askers, uint32, lane)])
            is_wanted = build.compare(build.ballot(build.compare(lanes, "!=", 0)), "!=", 0)
        [first] = build.when(build.all([build.compare(lane, "==", 0), is_wanted]), ask)
        start = build.binary(ops.ADD, build.shuffle(first, "idx", 0), before)
        build.when(is_warp, lambda: build.store(starts, lane, start))

    build.when(build.compare(lane, "==", 0), lambda: build.store(totals, warp, total))
    build.barrier()
    build.when(build.compare(warp, "==", 0), reserve)
    build.barrier()
    start = build.load(starts, type, warp)
    for replica, offset in zip(replicas, offsets, strict=True):
        replica.bind({atomic: build.cast(build.binary(ops.ADD, start, offset), atomic.type)})


def _always_moves(amounts: Sequence[Node], threads: int) -> bool:
    return all(a.op is CONST and 0 < abs(a.attr) * len(amounts) * threads < 2**31 for a in amounts)


def _counts_before(build: Writer, claiming: Sequence[Node], lane: Node) -> list[Node]:
    """How many of the warp's claims precede each, and how many there are in all.

    The lanes of one replica get adjacent slots, so their stores are coalesced.
    """

    def ones(word: Node) -> Node:
        return build.op(ops.BITS, int32, word, attr="ctpop", range=(0, WARP_SIZE))

    lower_lanes = build.binary(ops.SUB, build.binary(ops.SHL, 1, build.cast(lane, uint32)), 1)
    counts, total = [], const(int32, 0)
    for each in claiming:
        votes = build.ballot(each)
        counts.append(build.binary(ops.ADD, total, ones(build.binary(ops.AND, votes, lower_lanes))))
        total = build.binary(ops.ADD, total, ones(votes))
    return [*counts, total]


def _sums_before(build: Writer, values: Sequence[Node], lane: Node) -> list[Node]:
    """The sum of the warp's values before each, lane by lane, and the sum of all."""
    own = through = reduce(lambda a, b: build.binary(ops.ADD, a, b), values)
    for distance in (1, 2, 4, 8, 16):
        more = build.binary(ops.ADD, through, build.shuffle(through, "up", distance))
        through = build.select(build.compare(lane, ">=", distance), more, through)
    sums = [build.binary(ops.SUB, through, own)]
    for value in values[:-1]:
        sums.append(build.binary(ops.ADD, sums[-1], value))
    return [*sums, build.shuffle(through, "idx", WARP_SIZE - 1)]


def merge_runs(replicas: Sequence[Replica], atomic: Node, array: Node, rank: Node) -> None:
    """Sends one atomic for each run of neighbours that update the same element of `array`.

    `replicas` are neighbours, and the next lane's follow them. One whose guard fails joins in with
    no update, at whatever element its address comes to.
    """
    build, guard = replicas[0].build, replicas[0].program.guards[atomic]
    operation = Operation(atomic.attr, atomic.type)
    numbers, values = [], []
    for replica in replicas:
        numbers.append(element_number(build, replica[atomic.args[0]], atomic.type.itemsize))
        value = operation.operand(build, replica[atomic.args[1]])
        values.append(build.select(replica.holds(guard), value, operation.identity))
    build.span = atomic.span
    number, total = numbers[0], values[0]
    for following, value in zip(numbers[1:], values[1:], strict=True):
        merged = operation.merge(build, total, value)
        if following is not number:
            has_ended = build.compare(following, "!=", number)
            ended = build.select(has_ended, total, operation.identity)
            operation.send(build, build.element(array, atomic.type, number), ended)
            merged = build.select(has_ended, value, merged)
        number, total = following, merged
    _send_runs(build, operation, array, number, total, rank)


def merge_in_full_warps(kernel: Function, targets: Collection[Target]) -> None:
    """`merge_runs` where the atomics stand, whenever all of a warp's lanes happen to be there."""
    params = kernel.entry.params
    shape = kernel.geometry.block if kernel.geometry.block[0] else kernel.facts.block
    chosen = {node: t for node in kernel.nodes() if (t := target_of(node, params)) in targets}

    def merge(build: Writer, atomic: Node) -> None:
        target, rank = chosen[atomic], index(0)
        assert target is not None and shape is not None
        for axis, size in zip("zyx", shape[::-1], strict=True):
            position = build.op(ops.REGISTER, int32, attr=f"tid.{axis}", range=(0, size - 1))
            rank = build.add(build.mul(rank, size), build.cast(position, int64))
        array, operation = params[target.position], target.operation
        number = element_number(build, atomic.args[0], atomic.type.itemsize)
        value = operation.operand(build, atomic.args[1])
        is_full = build.compare(build.op(ops.ACTIVE_MASK, uint32), "==", -1)
        build.when(is_full, lambda: _send_runs(build, operation, array, number, value, rank))
        build.when(build.invert(is_full), lambda: build.block.nodes.append(atomic))

    for block in kernel.blocks():
        rewrite_nodes(block, chosen, merge)


def _send_runs(
    build: Writer, operation: Operation, array: Node, number: Node, total: Node, rank: Node
) -> None:
    """Each lane has the partial result `total` for element `number`."""
    lane = build.cast(build.divmod(rank, WARP_SIZE)[1], uint32)
    differs = build.compare(build.shuffle(number, "up", 1), "!=", number)
    starts_run = build.binary(ops.OR, differs, build.compare(lane, "==", 0))
    starts = build.ballot(starts_run)

    def reduce_runs() -> list[Node]:
        ends = build.binary(ops.OR, build.binary(ops.SHR, starts, 1), 2 ** (WARP_SIZE - 1))
        ahead, value = build.binary(ops.SHR, ends, lane), total
        for distance in (1, 2, 4, 8, 16):
            more = operation.merge(build, value, build.shuffle(value, "down", distance))
            goes_on = build.compare(build.binary(ops.AND, ahead, 2**distance - 1), "==", 0)
            value = build.select(goes_on, more, value)
        return [value]

    [total] = build.when(build.compare(starts, "!=", -1), reduce_runs, [total])
    total = build.select(starts_run, total, operation.identity)
    operation.send(build, build.element(array, operation.type, number), total)

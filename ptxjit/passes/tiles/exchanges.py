"""Moves tiles between registers and shared memory, and so from one layout to another."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.ir.nodes import Node, const
from ptxjit.passes.tiles.layouts import (
    LANE_BITS,
    Layout,
    Point,
    SharedLayout,
    bits_of,
    is_within,
    log2,
    padded,
    plus,
    spanned,
)
from ptxjit.passes.tiles.team import Registers, Team
from ptxjit.types import Number

_BANK_BYTES, _ROW_BYTES = 4, 128  # One bank, and all of them side by side.
_ROUND_BYTES = 16 * 1024  # A larger tile goes through in several rounds, if its layouts allow.


def convert(team: Team, registers: Registers, source: Layout, target: Layout) -> Registers:
    if source.threads == target.threads:
        return registers
    type = next(iter(registers.values())).type
    shared, round_bits = _staging(source, target, type.itemsize)
    pointer = team.buffer(shared.size * type.itemsize)
    is_local = team.threads == team.workers and stays_in_warps(source, target)
    wait = team.sync_warp if is_local else team.barrier
    written = Layout(shared.shape, source.threads).registers
    converted: Registers = {}
    rounds = [each for each in spanned(len(source.shape), round_bits) if each in registers]
    for start in rounds:
        if converted:
            wait()
        _write(team, registers, source, pointer, shared, _in_round(written, round_bits, start))
        wait()
        points = _in_round(target.registers, round_bits, start)
        converted |= _read(team, type, target, pointer, shared, points)
    return {point: converted[point] for point in target.registers}


def stays_in_warps(source: Layout, target: Layout) -> bool:
    """Whether each warp has the same elements in both, which no other warp has."""
    warps = source.threads[LANE_BITS:]
    are_apart = all(any(bit) and is_within(bit, source.shape) for bit in warps)
    return are_apart and warps == target.threads[LANE_BITS:]


def write_shared(
    team: Team, registers: Registers, layout: Layout, pointer: Node, shared: SharedLayout
) -> None:
    """All of `shared` is written, with zeros beyond the tile."""
    zero = const(next(iter(registers.values())).type, 0)
    registers = team.padded_with(zero, registers, layout)
    _write(team, registers, layout, pointer, shared, Layout(shared.shape, layout.threads).registers)


def read_shared(
    team: Team, type: Number, layout: Layout, pointer: Node, shared: SharedLayout
) -> Registers:
    found = _read(team, type, layout, pointer, shared, layout.registers)
    return {point: found[point] for point in layout.registers}


def shared_cost(layout: Layout, shared: SharedLayout, itemsize: int) -> int:
    """The turns that the banks take to move a warp's part of a tile, and the instructions."""
    run = len(_run_bits(layout, shared, itemsize))
    turns = max((itemsize << run) // _BANK_BYTES, 1) << _conflicts(layout, shared, itemsize, run)
    return (1 + turns) * max(len(layout.registers) >> run, 1)


def _in_round(points: Iterable[Point], round_bits: Sequence[Point], start: Point) -> list[Point]:
    mask = spanned(len(start), round_bits)[-1]
    return [point for point in points if tuple(map(int.__and__, point, mask)) == start]


def _write(
    team: Team,
    registers: Registers,
    layout: Layout,
    pointer: Node,
    shared: SharedLayout,
    points: Sequence[Point],
) -> None:
    type = next(iter(registers.values())).type
    zero, within = const(type, 0), _within(layout, shared)
    condition = team.is_first_holder(within.copy_bits)
    for run in _runs(within, shared, type.itemsize, points):
        address = team.shared_address(pointer, shared, type.itemsize, within.threads, run[0])
        team.store_run(address, [registers.get(point, zero) for point in run], condition)


def _read(
    team: Team,
    type: Number,
    layout: Layout,
    pointer: Node,
    shared: SharedLayout,
    points: Sequence[Point],
) -> Registers:
    within, found = _within(layout, shared), Registers()
    for run in _runs(within, shared, type.itemsize, points):
        address = team.shared_address(pointer, shared, type.itemsize, within.threads, run[0])
        found.update(zip(run, team.load_run(type, address, len(run)), strict=True))
    return found


def _within(layout: Layout, shared: SharedLayout) -> Layout:
    """Threads that hold only padding, for which `shared` has no room, count as holding copies."""
    nothing = (0,) * len(shared.shape)
    threads = (bit if is_within(bit, shared.shape) else nothing for bit in layout.threads)
    return Layout(shared.shape, tuple(threads))


def _runs(
    layout: Layout, shared: SharedLayout, itemsize: int, points: Sequence[Point]
) -> list[list[Point]]:
    """The registers that each access moves, to cover `points`."""
    steps = spanned(len(layout.shape), _run_bits(layout, shared, itemsize))
    firsts = (point for point in points if not any(map(int.__and__, point, steps[-1])))
    return [[plus(first, step) for step in steps] for first in firsts]


def _run_bits(layout: Layout, shared: SharedLayout, itemsize: int) -> list[Point]:
    """The register bits that step through one aligned run of memory, lowest first."""
    found = []
    for power in range(log2(WIDEST_ACCESS // itemsize)):
        movers = [bit for bit, offset in shared.of_bits.items() if offset >> power & 1]
        if len(movers) != 1 or shared.offset(movers[0]) != 1 << power:
            break
        if movers[0] in layout.threads:
            break
        found += movers
    return found


def _conflicts(layout: Layout, shared: SharedLayout, itemsize: int, run: int) -> int:
    """The base-2 logarithm of how many words of one bank are wanted at once."""
    served_together = log2(_ROW_BYTES // max(itemsize << run, _BANK_BYTES))
    lanes = [shared.of_bits.get(bit, 0) for bit in layout.threads[:served_together]]
    words = [offset * itemsize // _BANK_BYTES for offset in lanes]
    return _rank(words) - _rank([word % (_ROW_BYTES // _BANK_BYTES) for word in words])


def _rank(vectors: Sequence[int]) -> int:
    """How many are independent under exclusive or."""
    basis: list[int] = []
    for vector in vectors:
        for each in basis:
            vector = min(vector, vector ^ each)
        if vector:
            basis.append(vector)
    return len(basis)


@lru_cache(maxsize=256)
def _staging(source: Layout, target: Layout, itemsize: int) -> tuple[SharedLayout, list[Point]]:
    """A layout that both can reach with wide accesses, and the bits that number the rounds."""
    shape, most = padded(source.shape), log2(WIDEST_ACCESS // itemsize)
    common = [bit for bit in target.register_bits if bit in source.register_bits]
    excess = max(len(bits_of(shape)) - log2(_ROUND_BYTES // itemsize), 0)
    lanes = [bit for bit in target.threads if bit in bits_of(shape)]

    def cost(shared: SharedLayout) -> int:
        return shared_cost(source, shared, itemsize) + shared_cost(target, shared, itemsize)

    def with_run(run: list[Point]) -> tuple[SharedLayout, list[Point]]:
        round_bits = [bit for bit in reversed(common) if bit not in run][:excess]
        rest = [bit for bit in bits_of(shape) if bit not in (*run, *lanes, *round_bits)]
        shared = SharedLayout.in_order(shape, [*run, *lanes, *rest])
        return _without_conflicts(shared, source, itemsize, cost), round_bits

    # Neighbours in the tile come first among equals, since small elements then stay packed.
    neighbours = sorted(target.register_bits, key=lambda b: (max(b) >> most > 0, b not in common))
    longest = [*common, *(bit for bit in neighbours if bit not in common)]
    runs = neighbours[:most], longest[:most], common[:most]
    return min(map(with_run, runs), key=lambda each: cost(each[0]))


def _without_conflicts(
    shared: SharedLayout, source: Layout, itemsize: int, cost: Callable[[SharedLayout], int]
) -> SharedLayout:
    """Moves each of the writer's lanes that starts a row of banks to the bank that suits best."""
    row, bits = _ROW_BYTES // itemsize, bits_of(shared.shape)
    shifts = [0, *(1 << power for power in range(log2(row)))]
    for at in [bits.index(bit) for bit in source.threads[:LANE_BITS] if bit in bits]:
        before, offset, after = shared.offsets[:at], shared.offsets[at], shared.offsets[at + 1 :]
        if offset >= row:
            moved = (SharedLayout(shared.shape, (*before, offset ^ by, *after)) for by in shifts)
            shared = min(moved, key=cost)
    return shared

"""Decides which facts of a launch are worth a variant.

The first variant must be compiled anyway, so it assumes all that could pay: for a launch that is
large, even its sizes. Each later one keeps only the numbers that have not changed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.analysis.relevance import Relevance
from ptxjit.intrinsics.grid import MAX_BLOCK, MAX_GRID
from ptxjit.ir.facts import NO_FACTS, Bound, Dims, Facts, Hardware, LaunchValues, Typical
from ptxjit.lowering.common.target import Target
from ptxjit.options import Options
from ptxjit.passes.scalar.narrowing import SMALL
from ptxjit.passes.threads.coarsening.interior import WIDEST_BORDER
from ptxjit.runtime.cache.outlines import Outline

# Launches are classed by their threads, so that a small trial run does not capture the real one.
SIZE_CLASSES = 2**14, 2**19, 2**22
# On the CPU, checks of bounds cost more than facts would save.
SPECIALISED_TARGETS = {"cuda"}

_EXACT_SHAPES = 2  # Of one class; programs often alternate between two.
_SMALL_AXIS = 32
_RANGES = (1, WIDEST_BORDER), (1, SMALL), (0, SMALL), (-SMALL, SMALL)  # The tightest first.


def has_variants(typed: Outline, options: Options, target: Target) -> bool:
    """Whether it is compiled for anything but its `plain_facts`."""
    wanted = options.specialize and options.opt and target.name in SPECIALISED_TARGETS
    # The user of a grid barrier asks beforehand how many blocks fit, which needs one answer.
    return wanted and not options.sanitize and not typed.effects.cooperative


def plain_facts(typed: Outline, hardware: Hardware, block: Dims) -> Facts:
    """The least that a variant must assume."""
    return Facts(block=block, hardware=hardware) if typed.has_tiles else NO_FACTS


@functools.lru_cache(maxsize=256)
def precedence(facts: Facts) -> tuple[int, ...]:
    """Of two variants that take a launch, the one with the greater is likely to be the faster."""
    fixed = sum(bound.low == bound.high for bound in facts.words)
    multiples = sum(bound.multiple.bit_length() for bound in facts.words)
    has_grid = facts.blocks is not None and facts.blocks[0] == facts.blocks[1]
    return facts.block is not None, facts.disjoint, fixed, has_grid, multiples, facts != NO_FACTS


def is_like(facts: Facts, typed: Outline, launch: LaunchValues) -> bool:
    """Whether both or neither have their arrays apart, and likewise all aligned.

    Only such facts count as earlier ones for a launch, so that an odd one spoils nothing.
    """
    pointers = typed.relevance.pointers
    assumes_aligned = all(_bound_of(at, facts).multiple > 1 for at in pointers)
    is_aligned = all(launch.words[at] % WIDEST_ACCESS == 0 for at in pointers)
    return assumes_aligned == is_aligned and facts.disjoint == launch.is_disjoint()


def choose_facts(
    typed: Outline,
    options: Options,
    target: Target,
    hardware: Hardware,
    launch: LaunchValues,
    earlier: Sequence[Facts],
) -> Facts:
    """The facts for a launch that none of the `earlier` variants takes. They hold for it."""
    if not has_variants(typed, options, target):
        return plain_facts(typed, hardware, launch.block)
    if typed.has_tiles:
        return _facts_for_tiles(typed.relevance, hardware, launch, earlier)
    relevance = typed.relevance
    threads, blocks = math.prod(launch.block), math.prod(launch.grid)
    size = _size_class(blocks * threads)
    # Few threads that loop over a large array are a large launch too, and a class of their own.
    may_be_long = size == 0 and relevance.has_loops
    spans = (launch.spans[position] for position in relevance.pointers)
    is_long = may_be_long and any(end - start > _brief_bytes(hardware) for start, end in spans)
    brief_bytes = _brief_bytes(hardware) if may_be_long and not is_long else None
    is_large = size > 0 or is_long
    peers = [each for each in earlier if each.blocks and _class_of(each) == size]
    if may_be_long:
        peers = [each for each in peers if _is_long(each) == is_long]
    exact = is_large and len(peers) < _EXACT_SHAPES and not _shape_repeats(launch, relevance, peers)
    same_block = exact or all(each.block == launch.block for each in peers[-2:])
    block = launch.block if same_block or (is_large and len(peers) <= _EXACT_SHAPES) else None

    words = [_pointer_bound(at, launch, peers) for at in relevance.pointers]
    for at in relevance.integers:
        may_fix = at in relevance.shaping and (is_large or abs(launch.signed(at)) <= _SMALL_AXIS)
        words.append(_integer_bound(at, launch, () if exact else peers, may_fix, is_large))

    if exact:
        max_grid, count = launch.grid, (blocks, blocks)
    else:
        max_grid = _grid_limit(launch, block)
        edges = (1, *SIZE_CLASSES, 2**100)
        count = -(-edges[size] // threads), min((edges[size + 1] - 1) // threads, 2**63 - 1)
    return Facts(
        words=tuple(bound for bound in words if bound != Bound(bound.position)),
        span_limits=_span_limits(relevance, launch, brief_bytes),
        disjoint=launch.is_disjoint(),
        block=block,
        max_grid=max_grid,
        blocks=count,
        hardware=hardware,
        typical=_typical(launch, words) if is_large else Typical(),
    )


def _facts_for_tiles(
    relevance: Relevance, hardware: Hardware, launch: LaunchValues, earlier: Sequence[Facts]
) -> Facts:
    """Tiles take long to compile and are slow without alignment, so any launch counts as large."""
    peers = [each for each in earlier if each.block == launch.block]
    exact = len(peers) < _EXACT_SHAPES and not _shape_repeats(launch, relevance, peers)
    words = [_pointer_bound(at, launch, ()) for at in relevance.pointers]
    for at in relevance.integers:
        bound = _integer_bound(at, launch, () if exact else peers, at in relevance.shaping, True)
        if bound.low < bound.high and at in relevance.shaping:
            multiple = math.gcd(launch.signed(at), WIDEST_ACCESS)
            bound = bound._replace(multiple=multiple if multiple >= 4 else 1)
        words.append(bound)
    blocks = math.prod(launch.grid)
    return Facts(
        words=tuple(bound for bound in words if bound != Bound(bound.position)),
        span_limits=_span_limits(relevance, launch),
        disjoint=launch.is_disjoint(),
        block=launch.block,
        max_grid=launch.grid if exact else _grid_limit(launch, launch.block),
        blocks=(blocks, blocks) if exact else (1, 2**63 - 1),
        hardware=hardware,
        typical=_typical(launch, words),
    )


def _size_class(threads: int) -> int:
    return sum(threads >= edge for edge in SIZE_CLASSES)


def _class_of(facts: Facts) -> int | None:
    """None for a variant that has given up on the block, and so on classes."""
    assert facts.blocks is not None
    return facts.block and _size_class(facts.blocks[0] * math.prod(facts.block))


def _brief_bytes(hardware: Hardware) -> int:
    return 4 * hardware.brief_work


def _is_long(facts: Facts) -> bool:
    """Whether a variant for few threads takes large arrays."""
    return {limit for _, limit in facts.span_limits} != {_brief_bytes(facts.hardware)}


def _typical(launch: LaunchValues, bounds: Sequence[Bound]) -> Typical:
    """Rounded to powers of two, so that launches much alike share an entry of the disk cache."""

    def rounded(value: int) -> int:
        return 1 << (value - 1).bit_length() if value > 0 else 0

    varying = [each.position for each in bounds if 0 <= each.low < each.high]
    x, y, z = map(rounded, launch.grid)
    return Typical(
        (x, y, z), tuple((at, rounded(launch.signed(at))) for at in varying), is_large=True
    )


def _shape_repeats(launch: LaunchValues, relevance: Relevance, peers: Sequence[Facts]) -> bool:
    """Whether a variant for this very shape was missed, by a scalar that changes, say."""
    return any(
        each.max_grid == launch.grid
        and each.block == launch.block
        and all(
            bound.low <= launch.signed(bound.position) <= bound.high
            for bound in each.words
            if bound.position in relevance.extents
        )
        for each in peers
    )


def _bound_of(position: int, facts: Facts) -> Bound:
    for bound in facts.words:
        if bound.position == position:
            return bound
    return Bound(position)


def _pointer_bound(position: int, launch: LaunchValues, peers: Sequence[Facts]) -> Bound:
    aligned = launch.words[position] % WIDEST_ACCESS == 0
    steady = all(_bound_of(position, each).multiple > 1 for each in peers[_EXACT_SHAPES:])
    return Bound(position, multiple=WIDEST_ACCESS if aligned and steady else 1)


def _integer_bound(
    position: int, launch: LaunchValues, peers: Sequence[Facts], may_fix: bool, is_large: bool
) -> Bound:
    value = launch.signed(position)
    before = [_bound_of(position, each) for each in peers]
    if may_fix and all(bound.low == bound.high == value for bound in before):
        return Bound(position, value, value)
    seen = [value, *(end for bound in before for end in (bound.low, bound.high))]
    seen = [each for each in seen if abs(each) <= SMALL or each == value]
    for low, high in _RANGES if is_large else _RANGES[1:]:
        if low <= min(seen) and max(seen) <= high:
            # Rows of a multiple of four elements stay aligned, or of more if those are narrow.
            common = math.gcd(value, *(b.low if b.low == b.high else b.multiple for b in before))
            is_aligned = is_large and may_fix and common % 4 == 0
            multiple = math.gcd(common, WIDEST_ACCESS) if is_aligned else 1
            return Bound(position, low, high, multiple)
    return Bound(position)


def _span_limits(
    relevance: Relevance, launch: LaunchValues, most: int | None = None
) -> tuple[tuple[int, int], ...]:
    limits = []
    for position, unit in relevance.pointers.items():
        start, end = launch.spans[position]
        choices = (SMALL, SMALL * unit) if most is None else (most,)
        fitting = [limit for limit in choices if end - start <= limit]
        limits += [(position, limit) for limit in fitting[:1]]
    return tuple(limits)


def _grid_limit(launch: LaunchValues, block: Dims | None) -> Dims:
    """Keeps each index in the grid within 32 bits, and the unused axes unused."""
    limits = []
    for axis, (used, size) in enumerate(zip(launch.grid, block or MAX_BLOCK, strict=True)):
        limit = min(SMALL // size, MAX_GRID[axis])
        is_unused = block is not None and axis > 0 and used == size == 1
        limits.append(1 if is_unused else limit if used <= limit else MAX_GRID[axis])
    return limits[0], limits[1], limits[2]

"""Whether a block is faster with fewer threads, and with how few.

Fewer threads for a block have more loads in flight each and wait less at barriers. But the launch
must still fill the device, and a multiprocessor then holds more blocks, whose data share its cache.
"""

from __future__ import annotations

import math
from collections import Counter

from ptxjit.analysis.accesses import access_size
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.passes.threads.blocks.cooperation import (
    Cooperation,
    cooperates,
    has_barrier,
    is_global_access,
    is_shared_access,
    uses_warps,
)
from ptxjit.passes.threads.blocks.dealing import choose_deal, widens_narrow_accesses
from ptxjit.passes.threads.program import Declined

BYTES_PER_LANE = 32  # That each should have in flight.
_LANES = 32, 16, 8
_MAX_FOLDED_REPLICAS = 32
_MAX_FOLDED_SIZE = 3200  # Of the code, for all replicas together.
MAX_HELD_BYTES = 512  # Of shared memory, in one lane's registers.
_MERGED_REPLICAS = 4, 2
_WORD = 4  # Where lanes shuffle, loads any wider than this were slower on an H200.
_MAX_MERGED_SIZE = 1000
_FEWEST_HANDS = 64  # A multiprocessor holds few blocks, however small they are.
_MANY_LOADS = 8  # A thread with more between two barriers keeps memory busy already.
_SHORT_ROW = 12  # Loads by each thread. On an H200, merging longer ones cost too many registers.
_LONG_PHASE = 32  # With more iterations than this between them, barriers cost little.


def choose_lanes(block: Cooperation, needs_whole_warp: bool) -> int:
    """For folding. Raises `Declined` if no number of them pays."""
    threads, loads = math.prod(block.block), _global_loads(block)
    room = min(_MAX_FOLDED_REPLICAS, _MAX_FOLDED_SIZE // block.size)
    counts = _LANES[:1] if needs_whole_warp else _LANES
    fitting = [each for each in counts if threads % each == 0 and threads // each <= room]
    if not fitting:
        raise Declined("the block has too much work for one warp, or cannot be shared out evenly")
    size = min(max(map(access_size, loads), default=4), 4)
    lanes = next((n for n in fitting if threads // n * size >= BYTES_PER_LANE), fitting[-1])
    longest = max(map(block.repetitions, loads), default=1)
    if longest > 1 and not has_barrier(block.kernel):
        raise Declined("its threads have loads in flight already")
    # The longer its loops, the less a block gains, and the more it needs other warps beside it.
    if 16 * math.prod(block.typical_grid) * lanes < _resident(block) * min(longest, 8):
        raise Declined("there are too few blocks to fill the device with a warp for each")
    if (load := _leaves_the_cache(block, lanes)) is not None:
        raise Declined("so many rows at once would not stay in the cache", load.span)
    return lanes


def most_shuffles(block: Cooperation, lanes: int) -> int:
    """They must be fewer than the shared accesses and barriers that they replace, warp by warp."""
    replaced = 0
    for each in filter(cooperates, block.statements):
        runs = block.tables.split(block.program.guards[each])[0]
        warps = set((block.tables.threads[runs] // WARP_SIZE).tolist())
        replaced += int(runs.sum()) if each.op is ops.ATOMIC else len(warps)
    return int(0.8 * replaced * WARP_SIZE / lanes)


def choose_replicas(block: Cooperation) -> int:
    """For merging."""
    threads = math.prod(block.block)
    waves = math.prod(block.typical_grid) * threads / _resident(block)
    narrowest = min(map(access_size, _global_loads(block)), default=1)
    for count in _MERGED_REPLICAS:
        hands = threads // count
        idle = -hands % WARP_SIZE  # The lanes that the last warp has to spare.
        if threads % count or 8 * idle > hands or count * block.size > _MAX_MERGED_SIZE:
            continue
        if uses_warps(block) and count * narrowest > _WORD:
            continue
        if _leaves_the_cache(block, hands) or _has_branches_on_data(block):
            continue
        if widens_narrow_accesses(block, choose_deal(block, hands)) and 4 * waves >= count:
            return count
        if _has_short_phases(block) and hands >= _FEWEST_HANDS and waves >= count:
            return count
    return 1


def has_short_rows(block: Cooperation) -> bool:
    return max(map(block.repetitions, _global_loads(block)), default=0) <= _SHORT_ROW


def _resident(block: Cooperation) -> int:
    hardware = block.kernel.facts.hardware
    return hardware.multiprocessors * hardware.resident_threads


def _global_loads(block: Cooperation) -> list[Node]:
    return [each for each in block.statements if each.op is ops.LOAD and is_global_access(each)]


def _leaves_the_cache(block: Cooperation, hands: int) -> Node | None:
    """A load of a row that a block reads again, if the resident blocks' rows are too many."""
    loads = [each for each in _global_loads(block) if block.around[each]]
    passes = Counter(array for array, _ in {(block.array_of(e), block.around[e]) for e in loads})
    for each in loads:
        row = block.repetitions(each) * math.prod(block.block) * access_size(each)
        is_large = 2 * row * _resident(block) // hands > block.kernel.facts.hardware.cache_bytes
        if is_large and passes[block.array_of(each)] > 1:
            return each
    return None


def _has_branches_on_data(block: Cooperation) -> bool:
    """Replicas seldom agree at those, so each would run alone, with more bank conflicts."""
    terms = (term for each in block.statements for term in block.program.guards[each])
    return any(not each.op.pure for term in terms for each in block.program.sources(term))


def _has_short_phases(block: Cooperation) -> bool:
    loads = 0
    for each in block.statements:
        repetitions = block.repetitions(each, within_phase=True)
        if each.op is ops.BARRIER:
            loads = 0
        elif each.op is ops.LOAD and is_global_access(each):
            loads += repetitions
        share = block.tables.split(block.program.guards[each])[0].mean()  # Of the threads.
        if loads > _MANY_LOADS or (is_shared_access(each) and repetitions * share > _LONG_PHASE):
            return False
    return has_barrier(block.kernel)

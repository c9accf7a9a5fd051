"""Vector clocks, for what fences and atomics order.

A clock maps threads and blocks to the time before which their accesses are known. Copying one at
each release of a lock would take quadratic time, so a clock is an immutable trie, counted by
references, and a join visits only the nodes that its operands do not share. 0 is the empty clock.
"""

from __future__ import annotations

from typing import Any

from ptxjit.intrinsics.native import call_address
from ptxjit.runtime.sanitizer.state import (
    SITE_SHIFT,
    THREAD_BITS,
    Block,
    Problem,
    Run,
    item,
    report,
    set_item,
    words,
)

# A node is its children, which at level 1 are times, and then its count of references.
BITS_PER_LEVEL = 2
_CHILDREN = _REFERENCES = 1 << BITS_PER_LEVEL
_NODE_BYTES = 8 * (_CHILDREN + 1)


def thread_key(block: Any, stamp: int) -> Any:
    number = (stamp & block[Block.BLOCK_BITS]) >> words(block[Block.RUN])[Run.BLOCK_SHIFT]
    return number << SITE_SHIFT | stamp & THREAD_BITS


def block_key(key: int) -> int:
    return key & ~THREAD_BITS | 1


def time_of(run: Any, clock: int, key: int) -> int:
    for level in range(run[Run.LEVELS] - 1, -1, -1):
        if not clock:
            break
        clock = item(clock, key >> BITS_PER_LEVEL * level & _CHILDREN - 1)
    return clock


def absorb(run_at: int, holder: int, index: int, clock: int) -> None:
    """Join `clock` into the one that is word `index` of `holder`."""
    run, old = words(run_at), item(holder, index)
    if clock and clock != old:
        set_item(holder, index, call_address(run[Run.JOIN], run_at, old, clock, run[Run.LEVELS]))
        discard(run_at, old)


def advance(run_at: int, holder: int, index: int, key: int, time: int) -> None:
    """Likewise, for a clock of one entry."""
    run, clock = words(run_at), time
    for level in range(run[Run.LEVELS]):
        node = _new_node(run)
        if not node:
            return
        set_item(node, key >> BITS_PER_LEVEL * level & _CHILDREN - 1, clock)
        clock = node
    absorb(run_at, holder, index, clock)
    discard(run_at, clock)


def assign(run_at: int, holder: int, index: int, clock: int) -> None:
    old = item(holder, index)
    set_item(holder, index, _retained(clock))
    discard(run_at, old)


def discard(run_at: int, clock: int) -> None:
    if clock:
        call_address(words(run_at)[Run.DROP], run_at, clock, words(run_at)[Run.LEVELS])


def join(run_at: int, left: int, right: int, level: int) -> Any:
    """A new reference to the greater of each pair of times."""
    run = words(run_at)
    node = _new_node(run) if left and right and left != right else 0
    if not node:
        return _retained(left or right)
    run[Run.CREDIT] -= 1
    is_left = is_right = True
    for index in range(_CHILDREN):
        one, other = item(left, index), item(right, index)
        if level == 1:
            child = max(one, other)
        elif one and other and one != other:
            child = call_address(run[Run.JOIN], run_at, one, other, level - 1)
        else:
            child = _retained(one or other)
        set_item(node, index, child)
        is_left &= child == one
        is_right &= child == other
    if not (is_left or is_right):
        return node
    call_address(run[Run.DROP], run_at, node, level)
    # Of two equal nodes, all clocks come to share the same one.
    return _retained(min(left, right) if is_left and is_right else left if is_left else right)


def drop(run_at: int, node: int, level: int) -> None:
    run = words(run_at)
    words(node)[_REFERENCES] -= 1
    if not words(node)[_REFERENCES]:
        for index in range(_CHILDREN if level > 1 else 0):
            child = item(node, index)
            if child and words(child)[_REFERENCES] > 1:
                words(child)[_REFERENCES] -= 1
            elif child:
                call_address(run[Run.DROP], run_at, child, level - 1)
        words(node)[0] = run[Run.FREE_NODE]
        run[Run.FREE_NODE] = node


def _retained(node: int) -> int:
    if node:
        words(node)[_REFERENCES] += 1
    return node


def _new_node(run: Any) -> Any:
    node = run[Run.FREE_NODE]
    if node:
        run[Run.FREE_NODE] = words(node)[0]
    elif run[Run.NEXT_NODE] + _NODE_BYTES <= run[Run.END_OF_NODES]:
        node = run[Run.NEXT_NODE]
        run[Run.NEXT_NODE] += _NODE_BYTES
    else:
        report(run, Problem.TOO_MUCH, 0, 0, 0, 0)
        return 0
    for index in range(_CHILDREN):
        words(node)[index] = 0
    words(node)[_REFERENCES] = 1
    return node

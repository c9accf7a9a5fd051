"""Reductions and scans across a block of any shape. Every thread of the block must make the call.

Threads are in the order of their linear index, in which x varies fastest.
"""

from __future__ import annotations

from typing import Any

from ptxjit.library import collectives
from ptxjit.library.words import converted, widened

__all__ = ["reduce", "scan"]
__dir__ = __all__.copy


def reduce(value: Any, op: Any, *, init: Any = None, count: Any = None) -> Any:
    """`op` folded over the values of this block's threads, in their order. Each gets the result.

    `op` is any associative function of two values, which are numbers or tuples of numbers.
    `init` goes before them all. With `count`, only that many threads, the first, have a value.
    """
    rank, threads = collectives.thread_rank(), collectives.block_size()
    collectives.check_whole_block(threads)
    count = collectives.checked_count(count, threads)
    total = collectives.reduce_block(widened(value, op, init), op, rank, threads, count)
    return total if init is None else collectives.combined(op, converted(init, total), total)


def scan(
    value: Any, op: Any, *, init: Any = None, count: Any = None, inclusive: bool = True
) -> Any:
    """`op` folded over the values of this block's threads up to this one. See `reduce`.

    Unless it is `inclusive`, a thread's own value is left out, and the first gets `init`.
    """
    rank, threads = collectives.thread_rank(), collectives.block_size()
    collectives.check_whole_block(threads)
    count = collectives.checked_count(count, threads)
    through, before, _ = collectives.scan_block(widened(value, op, init), op, rank, threads, count)
    if rank >= count:
        return through
    return collectives.finish_scan(through, before, op, rank, init, inclusive)

"""How much inlining and unrolling one kernel may ask for."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ptxjit.source import Span

MAX_CALL_DEPTH = 200
MAX_UNROLLED_TURNS = 4096  # Of one loop.
MAX_TUPLE_LENGTH = 4096
# Over the whole kernel. The body of a loop counts once for each guess at its types.
TOTALS = {"inlined calls": 20_000, "unrolled turns": 32_768, "bytecode instructions": 2_000_000}

_FRAMES_PER_CALL = 40  # Python frames of ours for each inlined call, with room for its loops.


class LimitExceeded(Exception):
    """Its arguments are a message and a span.

    Unlike a `CompileError`, it is never put off in the hope that other types will do.
    """


class Budget:
    def __init__(self) -> None:
        self._spent: Counter[str] = Counter()

    def spend(self, what: str, at: Span | None, count: int = 1) -> None:
        self._spent[what] += count
        if self._spent[what] > TOTALS[what]:
            raise LimitExceeded(f"this kernel expands to more than {TOTALS[what]:,} {what}", at)


_lock = threading.Lock()
_limits_before: list[int] = []  # An entry for each translation that is under way.


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Inlining recurses, and Python's own limit would come long before `MAX_CALL_DEPTH`."""
    with _lock:
        _limits_before.append(sys.getrecursionlimit())
        sys.setrecursionlimit(_limits_before[0] + _FRAMES_PER_CALL * MAX_CALL_DEPTH)
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_limits_before.pop())

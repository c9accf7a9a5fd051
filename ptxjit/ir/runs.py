"""Accesses of a run of adjacent numbers, each one instruction, which a condition may skip.

A run has a power of two of numbers, none a bool, and at most 16 bytes. It starts at a multiple of
its size. Where the condition is false, the pointer may be to anywhere.
"""

from __future__ import annotations

from ptxjit.ir.nodes import Node, Op
from ptxjit.types import Number, Tuple

# (pointer, condition, fill) gives a tuple; attr: whether nothing writes the memory in this launch.
LOAD_RUN = Op("load_run", reads=True)
STORE_RUN = Op("store_run", writes=True)  # (pointer, condition, numbers...)


def members(access: Node) -> tuple[Number, ...]:
    """The types of the numbers that it loads or stores."""
    if isinstance(access.type, Tuple):
        return access.type.members  # type: ignore[return-value]
    return tuple(arg.type for arg in access.args[2:])

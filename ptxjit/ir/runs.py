"""Accesses of a run of adjacent numbers, each one instruction, which a condition may skip.

A run has a power of two of numbers, none a bool, and at most 16 bytes. It starts at a multiple of
its size. Where the condition is false, the pointer may be to anywhere.
"""

from __future__ import annotations

from ptxjit.ir.nodes import Node, Op, Scope
from ptxjit.types import Number, Tuple, bfloat16, float16, float32

# (pointer, condition, fill) gives a tuple; attr: whether nothing writes the memory in this launch.
LOAD_RUN = Op("load_run", reads=True)
STORE_RUN = Op("store_run", writes=True)  # (pointer, condition, numbers...)
# Likewise, but adds each to global memory atomically. Only a GPU has it; see `longest_addition`.
ADD_RUN = Op("add_run", reads=True, writes=True, scope=Scope.DEVICE)


def longest_addition(type: Number, architecture: int) -> int:
    """The most numbers that one `add_run` takes, or 0 if there is no such instruction."""
    if architecture >= 90 and type in (float16, bfloat16, float32):
        return 16 // type.itemsize
    return 2 if type is float16 else int(type.bits >= 32)


def members(access: Node) -> tuple[Number, ...]:
    """The types of the numbers that it loads, stores or adds."""
    if isinstance(access.type, Tuple):
        return access.type.members  # type: ignore[return-value]
    return tuple(arg.type for arg in access.args[2:])

"""Copies from global to shared memory that run while the thread goes on: `cp.async`.

Older GPUs and the host copy at once, with plain loads and stores. The marks that they leave make no
code, and let the sanitizer report what would go wrong on a newer GPU.
"""

from __future__ import annotations

from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import Node, Op
from ptxjit.types import uint64

FIRST_ARCHITECTURE = 80
SIZES = 4, 8, 16  # In bytes. Both ends of a copy are aligned to its size.

# (pointer): as a uint64, for an operation that only reads through it and writes elsewhere.
SOURCE_ADDRESS = Op("source_address", reads=True)
# (destination, source address, perhaps an int32 count of bytes to read); attr: its size.
# The bytes that are not read become zeros.
START_COPY = Op("start_copy", writes=True, communicates=True)
COPY_STARTED = Op("copy_started", writes=True)  # (destination): the mark; attr: its size
COMMIT_COPIES = Op("commit_copies", reads=True, writes=True, communicates=True)  # Ends a group.
# attr: how many of the thread's latest groups may still be on their way.
AWAIT_COPIES = Op("await_copies", reads=True, writes=True, communicates=True)


def start_copy(build: Builder, to: Node, source: Node, nbytes: int, read: Node | None) -> None:
    address = build.op(SOURCE_ADDRESS, uint64, source)
    build.op(START_COPY, None, to, address, *([] if read is None else [read]), attr=nbytes)

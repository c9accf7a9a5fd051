"""What a kernel takes of a multiprocessor."""

from __future__ import annotations

import re
from typing import NamedTuple

from ptxjit.compiler import Compiled
from ptxjit.errors import SetupError
from ptxjit.inspection import toolkit
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.runtime.dispatch.specialisation import LaunchRecord


class Resources(NamedTuple):
    """What cannot be told is None: occupancy needs a GPU, and registers a GPU or `ptxas`."""

    shared_bytes: int  # For a block, static and dynamic together.
    registers: int | None = None  # For a thread.
    local_bytes: int | None = None  # Likewise.
    resident_blocks: int | None = None  # On one multiprocessor.
    occupancy: float | None = None  # The share of a multiprocessor's warps that those fill.


def resources_of(launched: LaunchRecord, compiled: Compiled) -> Resources:
    shape, program = launched.shape.resized(compiled.geometry), launched.variant.program
    if program.device.target.name != "cuda":
        return _estimated(compiled, compiled.effects.static_shared_bytes + shape.shared_bytes)
    blocks = program.active_blocks(shape.threads, shape.shared_bytes)
    capacity = launched.device.attribute("MAX_THREADS_PER_MULTIPROCESSOR") // WARP_SIZE
    return Resources(
        shared_bytes=program.attribute("SHARED_SIZE_BYTES") + shape.shared_bytes,
        registers=program.attribute("NUM_REGS"),
        local_bytes=program.attribute("LOCAL_SIZE_BYTES"),
        resident_blocks=blocks,
        occupancy=blocks * -(-shape.threads // WARP_SIZE) / capacity,
    )


def spilled_bytes(resources: Resources, compiled: Compiled) -> int:
    """The local memory that the assembler needed beyond what the PTX declares."""
    frames = re.findall(rb"\.align (\d+) \.b8\s+__local_depot\d+\[(\d+)\]", compiled.code)
    # Aligning a frame may waste up to its alignment at either end.
    declared = sum(int(nbytes) + 2 * int(alignment) for alignment, nbytes in frames)
    # Calls to the system, such as `malloc`, take stack of their own.
    makes_calls = b".extern .func" in compiled.code
    return 0 if makes_calls else max((resources.local_bytes or 0) - declared, 0)


def _estimated(compiled: Compiled, shared_bytes: int) -> Resources:
    try:
        report = toolkit.assemble(compiled).report
    except SetupError:
        return Resources(shared_bytes)
    registers = re.search(r"Used (\d+) registers", report)
    frames = re.findall(r"(\d+) bytes (?:stack frame|cumulative stack size)", report)
    return Resources(
        shared_bytes, int(registers[1]) if registers else None, max(map(int, frames), default=None)
    )

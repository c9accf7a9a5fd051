"""Drives the threads of kernels that wait for one another; see `lowering.coroutines`.

This is written in the kernel language and compiled for the host.
"""

from __future__ import annotations

from ptxjit.intrinsics.native import call_address, memory_at
from ptxjit.lowering.coroutines import AT_BARRIER, DONE, STATE, THREAD_WORDS
from ptxjit.types import int64


def run_blocks(
    start: int,
    resume: int,
    records: int,
    frames: int,
    frame_bytes: int,
    count: int,
    launch: int,
    shared: int,
    first_block: int,
    end_block: int,
) -> None:
    threads = memory_at(records, (count, THREAD_WORDS), int64)
    for block in range(first_block, end_block):
        for thread in range(count):
            threads[thread, STATE] = DONE
            record = records + 8 * THREAD_WORDS * thread
            call_address(
                start, launch, shared, record, frames + frame_bytes * thread, block, thread
            )
        # After each round, every thread has returned or has reached the next barrier.
        waiting = True
        while waiting:
            waiting = False
            for thread in range(count):
                if threads[thread, STATE] == AT_BARRIER:
                    threads[thread, STATE] = DONE
                    call_address(resume, frames + frame_bytes * thread)
                    waiting = True

"""Runs a kernel's blocks on the machine's cores."""

from __future__ import annotations

import functools
import os
from array import array
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ptxjit.compiler import Compiled
from ptxjit.errors import PtxjitError
from ptxjit.lowering import coroutines
from ptxjit.runtime.cpu import scheduler
from ptxjit.runtime.cpu.loader import Library, native
from ptxjit.runtime.device import Program
from ptxjit.runtime.launch_shape import LaunchShape

_ALIGNMENT = 256
_CHUNKS_PER_CORE = 8  # Evens out blocks of unequal cost.

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def aligned_bytes(nbytes: int) -> NDArray[Any]:
    memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :]


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES, "ptxjit")


class CpuProgram(Program):
    def __init__(self, compiled: Compiled) -> None:
        self.effects = compiled.effects
        self.library = Library(
            compiled.code, ["start", "resume"] if self.effects.waits else ["run"]
        )

    def launch(
        self, shape: LaunchShape, words: Sequence[int], stream: int, mailbox: int, token: int
    ) -> None:
        record = array(
            "Q", [*shape.grid, *shape.block, shape.shared_bytes, mailbox, token, 0, *words]
        )
        step = -(-shape.blocks // (CORES * _CHUNKS_PER_CORE))
        chunks = iter(range(0, shape.blocks, step))
        work = functools.partial(self._work, shape, record, chunks, step)
        helpers = [_workers().submit(work) for _ in range(min(CORES, shape.blocks) - 1)]
        try:
            work()
        finally:
            # Even after Ctrl-C, no block may outlive the memory that it uses.
            for _ in chunks:
                pass
            wait(helpers)
        for helper in helpers:
            helper.result()

    def _work(
        self, shape: LaunchShape, record: array[int], chunks: Iterator[int], step: int
    ) -> None:
        launch = record.buffer_info()[0]
        shared = aligned_bytes(self.effects.static_shared_bytes + shape.shared_bytes)
        if self.effects.waits:
            records = np.empty((shape.threads, coroutines.THREAD_WORDS), np.int64)
            self.library.function("start", 6)(launch, 0, records.ctypes.data, 0, 0, 0)
            frame_bytes = int(records[0, coroutines.RESULT])
            frame_bytes += -frame_bytes % coroutines.FRAME_ALIGNMENT
            frames = aligned_bytes(frame_bytes * shape.threads)
            slot = array(
                "q",
                [
                    self.library.address("start"),
                    self.library.address("resume"),
                    launch,
                    shared.ctypes.data,
                    records.ctypes.data,
                    frames.ctypes.data,
                    frame_bytes,
                    shape.threads,
                    0,
                    0,
                ],
            )
            for first in chunks:
                end = min(first + step, shape.blocks)
                if native(scheduler.run_blocks)(slot.buffer_info()[0], first, end, coroutines.NEW):
                    raise PtxjitError("the threads of a block wait for one another for ever")
            return
        run = self.library.function("run", 4)
        for first in chunks:
            run(launch, shared.ctypes.data, first, min(first + step, shape.blocks))

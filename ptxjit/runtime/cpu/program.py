"""Runs a kernel's blocks on the machine's cores."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ptxjit.lowering.common import llvm
from ptxjit.lowering.cpu.target import MEMBER_BYTES, screened_module
from ptxjit.memo import cached_property
from ptxjit.passes.threads.screening import split_off_checks
from ptxjit.runtime.cpu import unwritten
from ptxjit.runtime.cpu.launches import Launch, aligned_bytes
from ptxjit.runtime.cpu.loader import Library
from ptxjit.runtime.cpu.residents import Observer, Residents
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.devices.workers import CORES, Worker, share

_CHUNKS_PER_CORE = 8  # Evens out blocks of unequal cost.
_MOST_THREADS_IN_A_CHUNK = 2**22  # Between chunks, a launch can be stopped.
_THREADS_BEFORE_VECTORISING = 2**22  # By then, compiling a second form is likely to pay.

_helpers = [Worker() for _ in range(CORES - 1)]


class CpuProgram:
    """A kernel's host code. Any number of host threads may launch it at once."""

    def __init__(self, compiled: Any) -> None:
        self.compiled = compiled
        self.effects = compiled.effects
        self.library = Library(
            compiled.code, ["start", "resume"] if self.effects.waits else ["run"]
        )
        self._threads_run = 0

    def launch(
        self,
        shape: LaunchShape,
        words: Sequence[int],
        stream: int,
        mailbox: int,
        token: int,
        most_resident: int = 4224,
    ) -> None:
        """Returns when it has ended. Only `most_resident` blocks can wait for one another."""
        for position in self.effects.written:
            unwritten.forget(words[position])
        if maps := self.compiled.geometry.tensor_maps:
            from ptxjit.runtime.cpu.hopper import map_words

            words = [*words, *map_words(maps, words)]
        if self.compiled.geometry.is_paired:
            blocks, threads = shape.grid[0] // 2, 2 * shape.block[0]
            shape = LaunchShape((blocks, 1, 1), (threads, 1, 1), MEMBER_BYTES + shape.shared_bytes)
        self.run(Launch(shape, words, mailbox, token), most_resident)

    def run(
        self,
        launch: Launch,
        most_resident: int,
        cores: int = CORES,
        observer: Observer | None = None,
    ) -> None:
        shape = launch.shape
        step = -(-shape.blocks // (cores * _CHUNKS_PER_CORE))
        launch.divide(min(step, _MOST_THREADS_IN_A_CHUNK // shape.threads))
        helpers = _helpers[: min(cores, shape.blocks) - 1]
        with launch.running():
            if self.effects.waits:
                residents = Residents(self.compiled, self.library, launch, most_resident, observer)
                share(residents.run_until_one_waits, helpers, launch.stop)
                residents.run_round_robin()
            else:
                self._threads_run += shape.blocks * shape.threads
                is_hot = self._threads_run >= _THREADS_BEFORE_VECTORISING and not observer
                screened = self._screened if is_hot else None
                share(partial(self._run_straight, launch, screened), helpers, launch.stop)

    def _run_straight(self, launch: Launch, screened: Library | None) -> None:
        shared = aligned_bytes(self.effects.static_shared_bytes + launch.shape.shared_bytes)
        context = launch.address, shared.ctypes.data
        while chunk := launch.take():
            if screened is None:
                self.library.function("run", 4)(*context, chunk.start, chunk.stop)
            else:
                ordinary = self.library.address("run")
                screened.function("run", 5)(*context, chunk.start, chunk.stop, ordinary)

    @cached_property
    def _screened(self) -> Library | None:
        """The vectorised form, for the blocks that its screen passes."""
        parts = split_off_checks(self.compiled.function) if self.compiled.options.opt else None
        return parts and Library(llvm.machine_code(screened_module(*parts), True), ["run"])

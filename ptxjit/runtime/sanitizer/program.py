"""A sanitized kernel, as the runtime launches it."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ptxjit.compiler import compile_function, with_block
from ptxjit.errors import stage
from ptxjit.intrinsics.memory.tables import TABLE
from ptxjit.ir import nodes, ops
from ptxjit.ir.facts import Facts
from ptxjit.ir.tiles import has_tiles
from ptxjit.lowering.common.checks import CLAIMED, MAILBOX_WORDS
from ptxjit.lowering.cpu.target import CpuTarget
from ptxjit.options import Options
from ptxjit.passes.pipeline import passes_for_tiles
from ptxjit.passes.running import run_passes
from ptxjit.passes.scalar.assumptions import assume_architecture
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.runtime.cpu import unwritten
from ptxjit.runtime.cpu.deadlock import DeadlockError
from ptxjit.runtime.cpu.device import CpuDevice, CpuFunction
from ptxjit.runtime.cpu.launches import Interrupted, Launch, aligned_bytes
from ptxjit.runtime.data.captures import bound_to
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.queueing.streams import wrap_stream
from ptxjit.runtime.sanitizer.errors import SanitizerDeadlockError
from ptxjit.runtime.sanitizer.instrument import Instrumenter
from ptxjit.runtime.sanitizer.reports import Finding
from ptxjit.runtime.sanitizer.shadows import Shadows, overlapping
from ptxjit.runtime.sanitizer.state import UPDATE, WRITE, Extent, Run

_ALIGNMENT = 256  # A copy keeps this much of its original's address.
_SEARCH_SECONDS = 2.0


class SanitizedFunction(CpuFunction):
    """If `home` is a GPU, each launch copies its arrays from there and back."""

    def __init__(self, typed: nodes.Function, options: Options, home: Device, facts: Facts) -> None:
        self._home = home
        function = bound_to(typed, home).copy()
        with stage("sanitizing", typed.name):
            for node, original in zip(function.nodes(), typed.nodes(), strict=True):
                if node.op is TABLE and not isinstance(home, CpuDevice):
                    node.attr = original.attr
            assume_architecture(function, architecture=0)
            simplify(function)
            if has_tiles(function):
                facts = with_block(facts, options)
                run_passes(function, *passes_for_tiles(facts, finishes=False, is_sanitized=True))
            self._kernel = Instrumenter(function)
        self.compiled = compile_function(function, CpuTarget(), options, ops.Level.DEBUG)
        super().__init__(home if isinstance(home, CpuDevice) else CpuDevice(), self.compiled)

    def launch(
        self, shape: LaunchShape, words: Sequence[int], stream: int, mailbox: int, token: int
    ) -> None:
        if self.cooperative:
            self.check_cooperative(shape)
        words = [*words, *(root.node.attr.address for root in self._kernel.survey.captured)]
        if self._home is self.device:
            self._enqueue(stream, partial(self._run, shape, words, mailbox, token))
        else:
            self._run_on_copies(shape, words, stream, mailbox, token)

    def _run_on_copies(
        self, shape: LaunchShape, words: list[int], stream: int, mailbox: int, token: int
    ) -> None:
        home = self._home
        wrap_stream(home, stream).refuse_capture("a launch with `sanitize=True` on a GPU")
        home.wait(None)  # Whole stretches go back, with the gaps that other streams may write.
        copies, results = [], []
        for start, end, roots in overlapping(self._kernel.survey.roots, list(words)):
            copies.append(aligned_bytes(end - start + _ALIGNMENT)[start % _ALIGNMENT :])
            copy = copies[-1].ctypes.data
            home.copy(copy, start, end - start, stream)
            for root in roots:
                words[root.position] += copy - start
            if any(root.kinds & {WRITE, UPDATE} for root in roots):
                results.append((start, copy, end - start))
        home.wait(stream)
        # Only a wait for a queue hears Ctrl-C, and lets spinning threads be called a deadlock.
        self.device.enqueue(0, partial(self._run, shape, words, mailbox, token, copies))
        self.device.wait(0)
        for result in results:
            home.copy(*result, stream)
        home.wait(stream)

    def _run(
        self, shape: LaunchShape, words: list[int], mailbox: int, token: int, *kept: object
    ) -> None:
        """`kept` is memory that must last as long as the kernel runs."""
        spare = (ctypes.c_int64 * MAILBOX_WORDS)()
        mailbox = mailbox or ctypes.addressof(spare)
        claimed = ctypes.c_int64.from_address(mailbox + 8 * CLAIMED)
        was_claimed = claimed.value
        shadows = Shadows(self._kernel, self.compiled, shape, words)
        run = shadows.run
        launch = Launch(shape, [*words, run.ctypes.data], mailbox, token)
        run[Run.LAUNCH] = launch.address
        resident = self.resident_blocks(shape.threads, shape.shared_bytes)
        try:
            with _stopping_soon_after_a_race(launch, run):
                self._program.run(launch, resident, cores=1, observer=shadows)
            if run[Run.EXTENT] == Extent.UNKNOWN:
                run[Run.EXTENT] = Extent.ONE_BLOCK
        except DeadlockError as error:
            raise SanitizerDeadlockError(error.message, error.places, error.hint) from None
        except Interrupted:
            if not run[Run.PROBLEM]:
                raise
        finally:
            shadows.close()
            if run[Run.PROBLEM] and not run[Run.IS_LATE]:
                claimed.value = 0
        for start, _, _ in overlapping(self._kernel.survey.roots, words):
            unwritten.forget_if_filled(start)
        # What follows from another thread's failure in this launch says less than that failure.
        if run[Run.PROBLEM] and (was_claimed or not run[Run.IS_LATE]):
            raise Finding(self._kernel, self.compiled.function, shape, words, run.tolist()).error()


@contextmanager
def _stopping_soon_after_a_race(launch: Launch, run: Any) -> Iterator[None]:
    """A launch goes on after some races (see `state.report_race`), and might then never end."""
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(_SEARCH_SECONDS):
            if run[Run.EXTENT] == Extent.UNKNOWN:
                launch.stop()

    if launch.shape.blocks > 1:
        with suppress(RuntimeError):  # No thread can start at exit.
            threading.Thread(target=watch, name="ptxjit", daemon=True).start()
    try:
        yield
    finally:
        finished.set()

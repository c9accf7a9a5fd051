"""Runs the blocks of a kernel whose threads wait.

Each core runs one block after another to its end. Once a block waits for something outside itself,
one core takes over and resumes, in rotation, as many blocks as a GPU would hold at once.
"""

from __future__ import annotations

import time
from array import array
from typing import Any, Protocol

import numpy as np

from ptxjit.lowering.cpu.coroutines import (
    AT_GRID,
    DONE,
    FRAME_ALIGNMENT,
    NEW,
    PROGRESS,
    RESULT,
    SPINNING,
    STATE,
    THREAD_WORDS,
)
from ptxjit.runtime.cpu import scheduler
from ptxjit.runtime.cpu.deadlock import deadlock_error
from ptxjit.runtime.cpu.launches import Launch, aligned_bytes, is_at_a_standstill
from ptxjit.runtime.cpu.loader import Library, native

# How long threads may spin in vain while the host waits. Another host thread might yet act.
PATIENCE_SECONDS = 2.0


class Observer(Protocol):
    @property
    def address(self) -> int:
        """Of the function that the scheduler tells of each event."""

    def attach(self, shared_memory: int) -> int:
        """The `NOTES` of a new slot."""


class Slot:
    """Room for one block: its shared memory, and a record and a frame for each thread."""

    def __init__(
        self, library: Library, launch: Launch, static_bytes: int, observer: Observer | None
    ) -> None:
        count = launch.shape.threads
        self.threads = np.zeros((count, THREAD_WORDS), np.int64)
        library.function("start", 6)(launch.address, 0, self.threads.ctypes.data, 0, 0, 0)
        frame_bytes = int(self.threads[0, RESULT])
        frame_bytes += -frame_bytes % FRAME_ALIGNMENT
        self._frames = aligned_bytes(frame_bytes * count)
        self._shared = aligned_bytes(static_bytes + launch.shape.shared_bytes)
        self._words = array("q", [library.address("start"), library.address("resume")])
        self._words.extend([launch.address, self._shared.ctypes.data, self.threads.ctypes.data])
        self._words.extend([self._frames.ctypes.data, frame_bytes, count])
        self._words.extend([0] * (scheduler.SLOT_WORDS - len(self._words)))
        if observer is not None:
            self._words[scheduler.OBSERVER] = observer.address
            self._words[scheduler.NOTES] = observer.attach(self._shared.ctypes.data)
        self.address = self._words.buffer_info()[0]
        self._run = native(scheduler.run_blocks)
        self.states = DONE
        self._spinners = 0

    @property
    def block(self) -> int:
        return self._words[scheduler.BLOCK]

    def start(self, blocks: range) -> range:
        """Run `blocks` until one waits, and return those that are not begun."""
        self.states = self._run(self.address, blocks.start, blocks.stop, NEW)
        return range(self.block + 1 if self.states else blocks.stop, blocks.stop)

    def resume(self, wake: int) -> bool:
        """Run the threads in state `wake`. Returns whether that could have changed anything."""
        self.states = self._run(self.address, self.block, self.block + 1, wake)
        if wake != SPINNING or not self.states & SPINNING:
            return True
        before = self._spinners
        self._spinners = int(np.count_nonzero(self.threads[:, STATE] == SPINNING))
        moved = bool(self.threads[:, PROGRESS].any())
        self.threads[:, PROGRESS] = 0
        return moved or self._spinners != before


class Residents:
    def __init__(
        self, compiled: Any, library: Library, launch: Launch, limit: int, observer: Observer | None
    ) -> None:
        self._compiled, self._library, self._launch = compiled, library, launch
        self._limit, self._observer = limit, observer
        self._waiting: list[Slot] = []
        self._spare: list[Slot] = []
        self._left_over: list[range] = []

    def run_until_one_waits(self) -> None:
        """Several cores may run this at once."""
        slot = None
        while not self._waiting and (blocks := self._launch.take()):
            slot = slot or self._new_slot()
            self._start(slot, blocks)

    def run_round_robin(self) -> None:
        """Finish what `run_until_one_waits` has left."""
        launch, stuck_since = self._launch, None
        while self._waiting and not launch.is_stopped:
            count = len(self._waiting)
            moved = self._resume_all(SPINNING)
            # Doubling keeps the rounds few when every block waits for the last.
            room = self._limit - len(self._waiting)
            moved |= self._admit(min(room, count) if len(self._waiting) == count else min(room, 1))
            if not moved and all(slot.states == AT_GRID for slot in self._waiting):
                native(scheduler.tell_grid_met)(self._waiting[0].address)
                moved = self._resume_all(AT_GRID)
            launch.is_stuck = not moved
            if moved:
                stuck_since = None
            elif launch.has_failed:
                return  # They wait for a thread that failed, whose error says more.
            else:
                now = time.monotonic()
                stuck_since = (stuck_since or now) if is_at_a_standstill() else None
                spins = any(slot.states & SPINNING for slot in self._waiting)
                if not spins or now - (stuck_since or now) > PATIENCE_SECONDS:
                    unstarted = sum(map(len, [*self._left_over, *iter(launch.take, range(0))]))
                    blocks = {slot.block: slot.threads for slot in self._waiting}
                    raise deadlock_error(self._compiled.function, launch.shape, blocks, unstarted)
                time.sleep(0.001)
            while not self._waiting and self._admit(1):
                pass

    def _resume_all(self, wake: int) -> bool:
        moved = [slot.resume(wake) for slot in self._waiting if slot.states & wake]
        self._spare += [slot for slot in self._waiting if not slot.states]
        self._waiting = [slot for slot in self._waiting if slot.states]
        return any(moved)

    def _admit(self, count: int) -> bool:
        """Start up to `count` runs of blocks, the lowest first. Returns whether there were any."""
        for admitted in range(count):
            self._left_over.sort(key=lambda blocks: -blocks.start)
            blocks = self._left_over.pop() if self._left_over else self._launch.take()
            if not blocks:
                return admitted > 0
            slot = self._spare.pop() if self._spare else self._new_slot()
            self._start(slot, blocks)
            if not slot.states:
                self._spare.append(slot)
        return count > 0

    def _start(self, slot: Slot, blocks: range) -> None:
        if rest := slot.start(blocks):
            self._left_over.append(rest)
        if slot.states:
            self._waiting.append(slot)

    def _new_slot(self) -> Slot:
        static_bytes = self._compiled.effects.static_shared_bytes
        return Slot(self._library, self._launch, static_bytes, self._observer)

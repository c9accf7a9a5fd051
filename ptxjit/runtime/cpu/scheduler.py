"""Drives the threads of one block at a time; see `lowering.cpu.coroutines`.

This is written in the kernel language and compiled for the host. It settles all that happens
within a block, and returns to `residents` when a block waits for something outside it.
"""

from __future__ import annotations

from typing import Any

from ptxjit.intrinsics.native import call_address, lowest_bit, memory_at
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.lowering.cpu.coroutines import (
    AT_ACTIVEMASK,
    AT_BALLOT,
    AT_BARRIER,
    AT_COUNT,
    AT_MASKED,
    AT_MATCH,
    AT_SHUFFLE,
    AT_TEAM,
    DONE,
    MASK,
    NEW,
    PASSING_TEAM,
    READY,
    RESULT,
    SITE,
    SOURCE,
    SPINNING,
    STATE,
    THREAD_WORDS,
    VALUE,
    VARIANT,
)
from ptxjit.lowering.cpu.target import STOP
from ptxjit.types import int64

# The words of a slot, which holds one block while it runs. The scheduler writes only `BLOCK`.
START, RESUME, LAUNCH, SHARED, RECORDS, FRAMES, FRAME_BYTES, COUNT, OBSERVER, BLOCK = range(10)
NOTES = 10  # The observer's own.
PASSED = 11  # A word for each numbered barrier of two blocks, which the scheduler writes too.
SLOT_WORDS = PASSED + 32

# The sanitizer's `observer(slot, event, first_thread, lanes)` hears of these.
ENTERED, LANES_MET, BLOCK_MET, GRID_MET = range(4)

_SPINS_IN_A_TURN = 16


def run_blocks(address: int, first_block: int, end_block: int, wake: int) -> int:
    """Run blocks until one cannot go on, and return the states that its threads are left in.

    The first block's threads run if their state is in `wake`, where `NEW` starts it afresh.
    """
    slot = memory_at(address, SLOT_WORDS, int64)
    launch = memory_at(slot[LAUNCH], STOP + 1, int64)
    count = slot[COUNT]
    threads = memory_at(slot[RECORDS], (count, THREAD_WORDS), int64)
    for block in range(first_block, end_block):
        slot[BLOCK] = block
        if wake == NEW:
            for thread in range(count):
                threads[thread, STATE] = NEW
            for word in range(PASSED, SLOT_WORDS):
                slot[word] = 0
        _tell(address, ENTERED, 0, 0)
        spins = 0
        while not launch[STOP]:
            states = 0
            for first in range(0, count, WARP_SIZE):
                states |= _run_warp(address, threads, first, min(WARP_SIZE, count - first), wake)
            if not states:
                break
            if states & (AT_TEAM | PASSING_TEAM) and _meet_in_teams(threads, slot[PASSED:]):
                spins, wake = 0, READY
                continue
            if states & SPINNING and spins < _SPINS_IN_A_TURN:
                spins += 1
                wake = SPINNING
                continue
            if states & ~(AT_BARRIER | AT_COUNT):
                return states
            if states & AT_COUNT:
                _count_votes(threads)
            _tell(address, BLOCK_MET, 0, 0)
            wake = states
        wake = NEW
    return DONE


def tell_grid_met(address: int) -> None:
    _tell(address, GRID_MET, 0, 0)


def _tell(address: int, event: int, first: int, lanes: int) -> None:
    observer = memory_at(address, SLOT_WORDS, int64)[OBSERVER]
    if observer:
        call_address(observer, address, event, first, lanes)


def _count_votes(threads: Any) -> None:
    total = 0
    for thread in range(len(threads)):
        if threads[thread, STATE] == AT_COUNT:
            total += threads[thread, VALUE]
    for thread in range(len(threads)):
        threads[thread, RESULT] = total


def _meet_in_teams(threads: Any, passed: Any) -> bool:
    """Let threads go on from numbered barriers, and return whether any could.

    `passed` counts those that have come to each barrier without waiting.
    """
    moved = False
    for thread in range(len(threads)):
        if threads[thread, STATE] == PASSING_TEAM:
            passed[threads[thread, MASK]] += 1
            threads[thread, STATE], moved = READY, True
    for first in range(0, len(threads), WARP_SIZE):
        if threads[first, STATE] == AT_TEAM:
            barrier, came = threads[first, MASK], 0
            for thread in range(len(threads)):
                came += threads[thread, STATE] == AT_TEAM and threads[thread, MASK] == barrier
            if came + passed[barrier] == threads[first, VALUE]:
                passed[barrier], moved = 0, True
                for thread in range(len(threads)):
                    if threads[thread, STATE] == AT_TEAM and threads[thread, MASK] == barrier:
                        threads[thread, STATE] = READY
    return moved


def _run_warp(address: int, threads: Any, first: int, size: int, wake: int) -> int:
    """Run a warp until none of its lanes can go on, and return their states."""
    slot = memory_at(address, SLOT_WORDS, int64)
    resume, frames, frame_bytes = slot[RESUME], slot[FRAMES], slot[FRAME_BYTES]
    while True:
        states = 0
        for thread in range(first, first + size):
            state = threads[thread, STATE]
            if state & wake:
                threads[thread, STATE] = DONE
                frame = frames + frame_bytes * thread
                if state == NEW:
                    record = slot[RECORDS] + 8 * THREAD_WORDS * thread
                    launch, shared = slot[LAUNCH], slot[SHARED]
                    call_address(slot[START], launch, shared, record, frame, slot[BLOCK], thread)
                else:
                    call_address(resume, frame)
            states |= threads[thread, STATE]
        lanes = memory_at(slot[RECORDS] + 8 * THREAD_WORDS * first, (size, THREAD_WORDS), int64)
        if not (states & AT_MASKED and _meet(address, lanes, first)):
            if not states & AT_ACTIVEMASK:
                return states % VARIANT
            _converge(lanes)
        wake = READY


def _meet(address: int, lanes: Any, first: int) -> bool:
    """Complete each operation that all its live lanes have come to. Returns whether any had."""
    live = waiting = 0
    for lane in range(len(lanes)):
        live |= (lanes[lane, STATE] != DONE) << lane
        waiting |= (lanes[lane, STATE] & AT_MASKED != 0) << lane
    met = False
    while waiting:
        leader = lowest_bit(waiting)
        state, mask = lanes[leader, STATE], lanes[leader, MASK]
        came = 0
        for lane in range(leader, len(lanes)):
            came |= ((lanes[lane, STATE] == state) & (lanes[lane, MASK] == mask)) << lane
        waiting &= ~came
        if came == mask & live:
            _tell(address, LANES_MET, first, came)
            _answer(lanes, state, came)
            met = True
    return met


def _answer(lanes: Any, state: int, group: int) -> None:
    ballot = 0
    if state & AT_BALLOT:
        for lane in range(len(lanes)):
            ballot |= (lanes[lane, VALUE] & 1) << lane
    for lane in range(len(lanes)):
        if group >> lane & 1:
            result = ballot & group
            if state & AT_SHUFFLE and group >> lanes[lane, SOURCE] & 1:
                result = lanes[lanes[lane, SOURCE], VALUE]
            elif state & AT_MATCH:
                for other in range(len(lanes)):
                    result |= (lanes[other, VALUE] == lanes[lane, VALUE]) << other & group
            lanes[lane, RESULT] = result
            lanes[lane, STATE] = READY


def _converge(lanes: Any) -> None:
    """Answer the earliest `activemask()`. Lanes at later ones wait, so that these can join them."""
    site, group = 1 << 62, 0
    for lane in range(len(lanes)):
        if lanes[lane, STATE] == AT_ACTIVEMASK:
            if lanes[lane, SITE] < site:
                site, group = lanes[lane, SITE], 0
            group |= (lanes[lane, SITE] == site) << lane
    for lane in range(len(lanes)):
        if group >> lane & 1:
            lanes[lane, RESULT] = group
            lanes[lane, STATE] = READY

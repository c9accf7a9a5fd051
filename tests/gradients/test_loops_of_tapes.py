"""A tape saves into the copies of one that has gone, and never into any that are still needed."""

import gc
import weakref

import numpy as np
import pytest

import ptxjit
from gradients.tapes import N, X, Y, assert_equal, assert_refused, on_device, scale, square
from ptxjit.library.gradients import images


def recorded(start, stream=0):
    """The tape of `start ** 8`, and its array."""
    [a] = on_device(start)
    with ptxjit.Tape() as tape:
        for _ in range(3):
            square[1, N, stream](a)
    return tape, a


@pytest.fixture
def allocations(monkeypatch):
    gc.collect()
    ptxjit.synchronize()
    made, allocate = [], images.blank_like
    monkeypatch.setattr(images, "blank_like", lambda *given: made.append(0) or allocate(*given))
    return made


def test_only_a_tape_that_has_gone_gives_up_its_copies(allocations):
    kept, a = recorded(X)
    gone, b = recorded(Y)
    gone.gradient(b, b)
    gone.cycle = gone  # The collector finalises all that only a cycle holds.
    [c], others = on_device(2 * Y), [ptxjit.zeros(N) for _ in range(8)]
    del gone
    gc.collect()
    with ptxjit.Tape() as tape:
        for _ in range(3):
            square[1, N](c)
    assert len(allocations) == 6
    ptxjit.synchronize()
    others += [ptxjit.full(N, np.nan) for _ in range(8)]
    assert_equal(tape.gradient(c, c), 8 * (2 * Y) ** 7)
    assert_equal(kept.gradient(a, a), 8 * X**7)


@pytest.mark.parametrize("use", ["another stream", "a graph"])
def test_copies_that_other_work_may_read_are_not_taken(use, allocations):
    [c] = on_device(Y)
    tape, a = recorded(X, ptxjit.stream() if use == "another stream" else 0)
    if use == "a graph":
        with ptxjit.capture() as graph:
            found = tape.gradient(a, a)
    else:
        found = tape.gradient(a, a)
    del tape
    with ptxjit.Tape():
        for _ in range(3):
            square[1, N](c)
    assert len(allocations) == 6
    if use == "a graph":
        graph.launch()
    assert_equal(found, 8 * X**7)


def test_copies_that_no_tape_takes_go_back_to_the_device():
    tape, _ = recorded(X)
    copy = weakref.ref(tape._recording.entries[-1].saved[0])
    del tape
    assert copy() is not None
    ptxjit.release_unused_memory()
    assert copy() is None


def test_each_repeat_of_a_launch_answers_for_its_numpy_scalars():
    [a], source, old = on_device(X), Y.copy(), np.float64(2)
    with ptxjit.Tape() as tape:
        for factor in old, old, source.sum():
            scale[1, N](a, factor)  # here
        a += ptxjit.to_device(source)
    assert_refused("NumPy scalar", tape, a, source)

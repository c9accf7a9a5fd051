"""A tape takes over what it can from one that has gone, and nothing that is needed or out of date.

`TESTS_TAPES` sets how many random tapes there are.
"""

import gc
import os
import random
import weakref

import numpy as np
import pytest

import ptxjit
from gradients.tapes import (
    N,
    X,
    Y,
    as_if_large,
    assert_equal,
    assert_refused,
    on_device,
    scale,
    square,
)
from ptxjit.library.gradients import legacies, sweep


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
    made, allocate = [], legacies.blank_like
    monkeypatch.setattr(legacies, "blank_like", lambda *given: made.append(0) or allocate(*given))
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


@ptxjit.jit
def drift(a, out, stop):
    if 0 < (i := ptxjit.grid(1)) < stop:
        out[i] = a[i] * a[i - 1] / 4 + a[i]


def run(steps, arrays):
    """On device arrays or on NumPy's."""
    for read, written, stop in steps:
        a, out = arrays[read], arrays[written]
        if stop is None:
            out[1:3] = a[:2]
        elif isinstance(a, np.ndarray):
            out[1:stop] = a[1:stop] * a[: stop - 1] / 4 + a[1:stop]
        else:
            drift[1, N](a, out, stop)


def slope(steps, start, source, at, output):
    arrays = start.astype(complex)
    arrays[source, at] += 1e-30j
    run(steps, arrays)
    return arrays[output].imag.sum() / 1e-30


@pytest.mark.parametrize(
    "odd", [[(0, 1, N - 1), (1, 0, N)], [(1, 0, None)], [(1, 2, N), (2, 0, N)]]
)
def test_one_odd_step_among_repeats(odd):
    usual, start = [(0, 1, N), (1, 0, N)] * 4, np.array([X, Y, X]) / 3
    arrays, steps = on_device(*start), [*usual, *odd, *usual]
    with as_if_large():
        with ptxjit.Tape() as tape:
            run(steps, arrays)
        found = tape.gradient(arrays[0], arrays[0])
    assert_equal(found, [slope(steps, start, 0, at, 0) for at in range(N)])


def test_tapes_that_differ_a_little_from_the_last(monkeypatch):
    rng, arrays = random.Random(0), on_device(X, X, X)
    steps, source, output = [(0, 1, N), (1, 0, N)] * 4, 0, 0
    sweeps, find = [], sweep._walk_back
    monkeypatch.setattr(sweep, "_walk_back", lambda *given: sweeps.append(0) or find(*given))
    for seed in range(count := int(os.environ.get("TESTS_TAPES", 80))):
        change, part = seed % 10, slice(None)
        if change == 1:
            step = *rng.sample(range(3), 2), rng.choice([N, N, N, N - 1, N - 1, None])
            steps[rng.randrange(len(steps))] = step
        elif change == 3:
            steps = [(*pair, rng.choice([N, N, N, N - 1])) for *pair, _ in steps]
        elif change == 5:
            source = (source + 1) % 3
        elif change == 7:
            part = slice(1, 4)
        elif change == 8:
            [arrays[rng.randrange(3)]] = on_device(X)
        output = output if any(output in step[:2] for step in steps) else steps[-1][1]
        start = np.random.default_rng(seed).uniform(-1, 1, (3, N))
        for array, values in zip(arrays, start, strict=True):
            array.copy_to_device(values)
        with as_if_large(), ptxjit.Tape() as tape:
            run(steps, arrays)
        with as_if_large():
            found = tape.gradient(arrays[output], arrays[source][part])
        assert_equal(found, [slope(steps, start, source, at, output) for at in range(N)[part]])
    assert 2 < len(sweeps) < count - 2

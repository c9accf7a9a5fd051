"""Tapes follow memory: overwriting, views, copies, operators and totals."""

import dataclasses
import gc
import math
import pickle
import weakref

import numpy as np
import pytest

import ptxjit
from gradients.tapes import (
    N,
    X,
    Y,
    assert_equal,
    assert_refused,
    blank,
    multiply,
    on_device,
    scale,
    square,
)
from ptxjit import Tape


def test_arrays_are_left_alone_and_may_change_before_gradient():
    x, y, out = on_device(X, Y, X)
    with Tape() as tape:
        square[1, N](x)
        square[1, N](x)
        multiply[1, N](x, y, out)
    expected = [4 * X**3 * Y, X**4, np.zeros(N)]
    assert_equal(tape.gradient(out, [x, y, out]), expected)
    assert_equal([x, y, out], [X**4, Y, X**4 * Y])
    x.fill(7), y.fill(8)
    assert_equal(tape.gradient(out, [x, y, out]), expected)


def test_seeds_are_read_and_never_written():
    x, seed = on_device(X, Y)
    with Tape() as tape:
        square[1, N](x)
        out = x * 3
    for given in seed, Y, Y.tolist(), Y.astype(np.float32), ptxjit.to_device(Y[::-1])[::-1]:
        assert_equal(tape.gradient(out, x, given), 6 * X * Y)
        assert_equal(tape.gradient(x, x, given), 2 * X * Y)
    assert_equal(tape.gradient(out, x, 2), 12 * X)
    assert_equal(seed, Y)
    with pytest.raises(ptxjit.InvalidValueError, match=r"`seed` has shape \(2,\)"):
        tape.gradient(out, x, [1, 2])


def test_every_way_to_launch_is_recorded_and_then_fast_again():
    x = ptxjit.to_device(X)
    launcher = scale[1, N]
    for _ in range(3):
        launcher(x, 1.0)
    with Tape() as tape:
        launcher(x, 2.0)
        scale[1, N](factor=3.0, a=x)
        scale.forall(N, N)(x, 5.0)
        scale[1, N, ptxjit.stream()](x, 7.0)
        launcher.spawn(x, 11.0).result()
    assert_equal(tape.gradient(x, x), np.full(N, 2310))
    launcher(x, 1.0)
    assert ptxjit.runtime.devices.interface.local.stream is not None


def test_a_time_loop_whose_numbers_change():
    x, y = on_device(X, Y)
    with Tape() as tape:
        for factor in 1.5, 0.5, 2.0, 0.25:
            scale[1, N](y, factor)
            multiply[1, N](x, y, x)
    product = 1.5 * 0.75 * 1.5 * 0.375
    assert_equal(tape.gradient(x, [x, y]), [product * Y**4, product * 4 * X * Y**3])


def test_operations_that_have_been_repeated_are_still_recorded():
    def work(x, y):
        y.copy_to_device(x)
        y[:2].fill(0)
        y += x * y
        return y.sum() + x @ y.copy() + y[3]

    for _ in range(4):
        work(*on_device(X, Y))
    x, y = on_device(X, Y)
    with Tape() as tape:
        total = work(x, y)
    expected = (1 + 2 * X) * (1 + X + np.eye(N)[3]) + X + X**2
    assert_equal(tape.gradient(total, x), expected * (np.arange(N) >= 2))


def test_sources_may_be_views_and_may_repeat():
    whole, out = ptxjit.to_device(np.stack([X, Y])), blank()
    with Tape() as tape:
        multiply[1, N](whole[0], whole[1], out)
    found = tape.gradient(out, [whole, whole[1], whole[1], whole.T[::-2], whole[:0]])
    both = np.stack([Y, X])
    assert_equal(found, [both, X, X, both.T[::-2], both[:0]])
    found[1].fill(0)
    assert_equal(found[2], X)


def test_arguments_may_overlap():
    x, out = ptxjit.to_device(np.append(X, 3.0)), blank()
    with Tape() as tape:
        multiply[1, N](x[1:], x[:-1], out)
        multiply[1, N](out, out, out)
    values = np.append(X, 3.0)
    twice = 2 * values[1:] * values[:-1]
    expected = np.append(twice * values[1:], 0) + np.append(0, twice * values[:-1])
    assert_equal(tape.gradient(out, x), expected)


def test_copies_and_fills_move_and_end_gradients():
    x, y = on_device(X, Y)
    with Tape() as tape:
        x[1:] = x[:-1]
        y[::2] = x[-1:]
        y[1] = 4.0
        out = y.reshape(2, 3).T.ravel()
    seed = np.arange(1.0, 7.0)  # For the elements 0, 3, 1, 4, 2 and 5 of y.
    assert_equal(tape.gradient(out, [x, y], seed), [[0, 0, 0, 0, 10, 0], [0, 0, 0, 2, 0, 6]])


def test_operators_ufuncs_and_indexing():
    sine = ptxjit.vectorize(lambda value: math.sin(value))
    x, y = on_device(X, Y)
    with Tape() as tape:
        z = sine(x) * y[:, None]
        z += x
        out = z.sum(axis=0)[[4, 4, 0]]
    counts = np.array([1, 0, 0, 0, 2, 0])
    expected = [counts * (np.cos(X) * Y.sum() + N), np.full(N, counts @ np.sin(X))]
    assert_equal(tape.gradient(out, [x, y]), expected)


def test_a_reduction_of_several_tiles():
    x = ptxjit.arange(9000.0)
    with Tape() as tape:
        total = ptxjit.reduce(max)(x)
    assert_equal(tape.gradient(total, x), np.arange(9000) == 8999)


def test_equal_extremes_share_the_gradient():
    x = ptxjit.to_device(np.array([[1.0, 3.0, 3.0], [3.0, 0.0, 2.0]]))
    with Tape() as tape:
        greatest, least = x.max(), x.min(axis=1)
    assert_equal(tape.gradient(greatest, x), np.array([[0, 1, 1], [1, 0, 0]]) / 3)
    assert_equal(tape.gradient(least, x, [2, 5]), [[2, 0, 0], [0, 5, 0]])


def test_totals_and_elements_carry_gradients_into_launches():
    x, y = on_device(X, Y)
    with Tape() as tape:
        alpha = first = np.sqrt(x @ x)
        alpha /= x[2]
        assert first > alpha
        assert alpha > 1 and f"{alpha:.2f}" == "1.49"
        scale[1, N](y, alpha)
        loss = y.sum()
    norm = np.linalg.norm(X)
    by_x = Y.sum() * (X / norm / X[2] - np.eye(N)[2] * norm / X[2] ** 2)
    assert_equal(tape.gradient(loss, [x, y]), [by_x, np.full(N, norm / X[2])])
    assert type(2 * loss) is type(pickle.loads(pickle.dumps(loss))) is np.float64
    assert float(loss) == pytest.approx(Y.sum() * norm / X[2])


def test_a_total_is_stored_as_a_numpy_scalar_is():
    x, narrow = ptxjit.to_device(X), ptxjit.zeros(3, np.float32)
    with Tape() as tape:
        narrow.fill(x.sum())
        narrow[0] = x[1]
    assert_equal(tape.gradient(narrow, x), 2 + np.eye(N)[1])


def test_columns_are_saved_without_their_gaps():
    table = ptxjit.to_device(np.tile(X[:, None], 8))
    with Tape() as tape:
        for at in range(8):
            square[1, N](table[:, at])
    assert tape.saved_bytes == table.nbytes
    assert_equal(tape.gradient(table, table), np.tile(2 * X[:, None], 8))


def test_arrays_in_instances_and_closures():
    @dataclasses.dataclass
    class State:
        fields: tuple
        rate: float

    x, y, weights = on_device(X, Y, X + Y)

    @ptxjit.jit
    def step(state):
        i = ptxjit.grid(1)
        state.fields[0][i] *= state.rate * state.fields[1][i] * weights[i]

    state = State((x, y), 2.0)
    with Tape() as tape:
        step[1, N](state)
        state.rate, state.fields = 5.0, None
        square[1, N](weights)
    expected = [2 * Y * (X + Y), 2 * X * (X + Y), 2 * X * Y]
    assert_equal(tape.gradient(x, [x, y, weights]), expected)


def test_a_rebound_global_gives_the_backward_kernel_of_its_launch():
    factor = 2.0

    @ptxjit.jit
    def times(a):
        a[ptxjit.grid(1)] *= factor

    x = ptxjit.to_device(X)
    with Tape() as tape:
        times[1, N](x), times[1, N](x)
        factor = 3.0
        times[1, N](x)
    assert_equal(tape.gradient(x, x), np.full(N, 12))


def test_dropped_arrays_are_freed_and_their_memory_is_reused():
    x, addresses = ptxjit.to_device(X), set()
    with Tape() as tape:
        total = x.copy()
        for _ in range(4):
            temporary = x.copy()
            scale[1, N](temporary, 2.0)
            total += temporary
            addresses.add(temporary.address)
            memory = weakref.ref(temporary.memory)
            del temporary
            gc.collect(0), ptxjit.synchronize()
    assert memory() is None and len(addresses) < 4
    assert_equal(tape.gradient(total, x), np.full(N, 9))


def test_only_what_is_needed_is_saved():
    x, y, out = on_device(X, Y, X)
    with Tape() as linear:
        scale[1, N](x, 2.0)
    with Tape() as tape:
        for _ in range(5):
            multiply[1, N](x, y, out)
    assert (linear.saved_bytes, tape.saved_bytes) == (0, x.nbytes + y.nbytes)


@pytest.mark.parametrize("every", [1, 4, 7, 100])
def test_checkpoints_give_the_same_in_less_memory(every):
    def run(tape):
        x, y, out = on_device(X / 4, 1 + Y / 50, X)
        with tape:
            for step in range(12):
                multiply[1, N](x, y, out)
                x, out = out, x
                if step == 5:
                    scale[1, N](y, 1 + x.max() / 9)
                    x = x * y
        return [each.copy_to_host() for each in tape.gradient(x, [y, out])], tape.saved_bytes

    (expected, most), (found, saved) = run(Tape()), run(Tape(checkpoint_every=every))
    np.testing.assert_allclose(found, expected, 1e-13)
    assert np.any(found) and (every == 1 or saved < most)


def test_half_precision_gradients_are_summed_in_single():
    x, y = ptxjit.ones(1, np.float16), ptxjit.ones(4096, np.float16)
    with Tape() as tape:
        out = x * y
    found = tape.gradient(out, x)
    assert (found.dtype, found.item()) == (np.float16, 4096)


def test_fields_of_records():
    points = ptxjit.to_device(np.array(list(zip(X, range(N), Y, strict=True)), "f8,i8,f8"))
    with Tape() as tape:
        copy = points.copy()
        copy["f1"].fill(3)
        out = copy["f2"].copy()
    assert tape.gradient(out, points).tolist() == [(0, 0, 1)] * N


def test_new_arrays_are_sources_from_their_first_contents():
    with Tape() as tape:
        x, y, out = ptxjit.to_device(X), ptxjit.full(N, 3.0), blank()
        multiply[1, N](x, y, out)
        computed = x * y  # here
    assert_equal(tape.gradient(out, [x, y]), [np.full(N, 3), X])
    assert_refused("computed under the tape", tape, out, computed)


def test_backward_kernels_can_be_inspected():
    x = ptxjit.to_device(X)
    with Tape() as tape:
        square[1, N](x)
    tape.gradient(x, x)
    [kernel] = tape.backward_kernels
    assert ".entry" in kernel.inspect_ptx() and "d_a" in kernel.inspect_types()
    assert kernel.__name__ in str(kernel.explain())


def test_a_tape_and_its_gradient_can_be_captured():
    x, y, out = on_device(X, Y, X)
    with ptxjit.capture() as graph:
        with Tape() as tape:
            multiply[1, N](x, y, out)
            square[1, N](out)
        found = tape.gradient(out, x)
    for factor in 1, 2:
        x.copy_to_device(factor * X)
        graph.launch()
        assert_equal(found, 2 * factor * X * Y**2)


def test_tuning_leaves_no_trace():
    tuned, x = ptxjit.autotune(block=[2, 3])(square), ptxjit.to_device(X)
    with Tape() as tape:
        tuned.forall(N)(x)
    assert_equal(tape.gradient(x, x), 2 * X)
    assert tape.saved_bytes == x.nbytes


@pytest.mark.parametrize("fastmath", [False, True])
def test_a_sigmoid_is_flat_where_its_exponential_overflows(fastmath):
    swish = ptxjit.vectorize(lambda x: x / (1 + math.exp(-x)), fastmath=fastmath)
    x = ptxjit.to_device(np.array([-200, -89, 0, 200], np.float32))
    with Tape() as tape:
        out = swish(x)
    assert_equal(tape.gradient(out, x), [0, 0, 0.5, 1], 1e-6)

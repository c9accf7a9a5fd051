"""What a tape cannot follow is refused at its line, and the user can say what it should mean."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import BACKEND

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
from ptxjit import GradientError, Tape


@pytest.mark.parametrize(
    "read",
    [
        lambda x: float(x.sum()),
        lambda x: x.copy_to_host()[0],
        lambda x: x.copy_to_host_async().result()[0],
        lambda x: np.sum(x),
        lambda x: max(x),
        lambda x: x[:1].item(),
        lambda x: round(x[0], 3),
        lambda x: float(len(x.__cuda_array_interface__)),
    ],
)
def test_floats_that_go_to_the_host_may_not_come_back(read):
    x, y = on_device(X, Y)
    with Tape() as tape:
        scale[1, N](y, float(read(x)))
    assert_refused("takes floats that depend on a source out of ptxjit", tape, y, [x, y])
    assert tape.gradient(y, y).shape == (N,)


def test_values_can_be_looked_at():
    x = ptxjit.to_device(X)
    with Tape() as tape:
        factor = ptxjit.stop_gradient(x.sum())
        with ptxjit.no_gradient():
            assert x.copy_to_host()[0] == x[0] == X[0]
        assert x.argmax() == 2
        scale[1, N](x, factor)
        x.copy_to_host()  # Nothing follows.
    assert_equal(tape.gradient(x, x), np.full(N, X.sum()))


def test_host_writes():
    x, y, out = on_device(X, Y, X)
    with Tape() as tape:
        multiply[1, N](x, y, out)
        y.copy_to_device(X)  # here
        multiply[1, N](out, y, out)
    assert_equal(tape.gradient(out, x), X * Y)
    assert_refused("overwrites, from the host", tape, out, y)


def test_what_is_written_with_no_gradient_is_constant():
    x, y, out = on_device(X, Y, X)
    with Tape() as tape:
        multiply[1, N](x, y, out)
        with ptxjit.no_gradient():
            y.copy_to_device(X)
            square[1, N](x)
        out += x * y * ptxjit.stop_gradient(out)
    assert_equal(tape.gradient(out, [x, y]), [Y, X])


def test_numpy_arguments():
    x, y, out = X.copy(), np.repeat(Y, 2)[::2], np.zeros(N)
    with Tape() as tape:
        square[1, N](x)
        multiply[1, N](x, y, out)
        multiply[1, N](out, X, out)
    assert_equal(tape.gradient(out, [x, y]), [2 * X * Y * X, X**3])
    np.testing.assert_array_equal(out, X**2 * Y * X)
    with Tape() as tape:
        multiply[1, N](x, y, out)
        y[:] = X
        multiply[1, N](out, y, out)  # here
    assert_refused("changed outside ptxjit", tape, out, y)


def test_a_path_through_numpy_is_not_taken_for_zero():
    x, middle, out = ptxjit.to_device(X), np.zeros(N), blank()
    with Tape() as tape:
        multiply[1, N](x, x, middle)  # here
        multiply[1, N](2 * middle, Y, out)
    assert_refused("cannot see what NumPy or another library computes", tape, out, x)


def test_writes_through_an_exported_view_are_noticed():
    x, y, out = on_device(X, Y, X)
    theirs = (pytest.importorskip("cupy") if BACKEND == "cuda" else np).from_dlpack(y)
    with Tape() as tape:
        multiply[1, N](x, y, out)
        ptxjit.synchronize()
        theirs *= 2
        multiply[1, N](out, y, out)  # here
    assert_equal(tape.gradient(out, x), 2 * Y * Y)
    assert_refused("changed outside ptxjit", tape, out, y)


def test_tensors():
    torch = pytest.importorskip("torch")
    device = "cuda" if BACKEND == "cuda" else "cpu"
    x, y, out = (torch.tensor(each, device=device) for each in (X, Y, X))
    with Tape() as tape:
        square[1, N](x)
        multiply[1, N](x, y, out)
    x.zero_()
    assert_equal(tape.gradient(out, [x, y], y), [2 * X * Y * Y, X * X * Y])


def test_views_of_another_dtype():
    x, y = on_device(X, Y)
    with Tape() as tape:
        y.view(np.int64).copy_to_device(x.view(np.int64))  # here
        halves = x.view(np.float32).copy()
    assert_refused("writes floats as another type", tape, y, x)
    with pytest.raises(GradientError, match="reads, as another type"):
        tape.gradient(halves, x)


def test_bits_that_are_kept_in_integers():
    @ptxjit.jit
    def exchange(a, bits):
        i = ptxjit.grid(1)
        a[i], bits[i] = bits[i].view(np.float64), a[i].view(np.int64)

    x, y, bits = on_device(X, Y, np.zeros(N, np.int64))
    with Tape() as tape:
        exchange[1, N](x, bits)
        exchange[1, N](y, bits)  # here
    assert_equal(y, X)
    assert_refused("bits of floats", tape, y, x)


def test_sorting():
    x = ptxjit.to_device(X)
    with Tape() as tape:
        by_bits = ptxjit.sort(x)  # here
        gathered = x[ptxjit.argsort(x)]
    assert_refused("argsort", tape, by_bits, x)
    assert_equal(tape.gradient(gathered, x, np.arange(N)), X.argsort().argsort())


def test_other_threads():
    x, y, z = on_device(X, Y, Y)
    with ThreadPoolExecutor(1) as pool:

        def work(array):
            square[1, N](array)  # here

        for _ in range(3):  # So that it has the fast path.
            pool.submit(work, blank()).result()
        with Tape() as unrelated:
            pool.submit(work, z).result()
            square[1, N](x)
        with Tape() as tape:
            pool.submit(work, y).result()
            square[1, N](y)
    assert_equal(unrelated.gradient(x, x), 2 * X)
    assert_refused("another thread", tape, y, y)


def test_each_thread_may_have_a_tape():
    def work(power):
        x = ptxjit.to_device(X)
        with Tape() as tape:
            for _ in range(power):
                square[1, N](x)
        assert_equal(tape.gradient(x, x), 2**power * X ** (2**power - 1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [1, 2, 3] * 5))


def test_graphs_nesting_and_second_derivatives_are_refused():
    x = ptxjit.to_device(X)
    with Tape() as first:
        square[1, N](x)
    with Tape() as tape:
        with ptxjit.capture() as graph:
            square[1, N](x)
        with pytest.raises(GradientError, match="launch of a graph"):
            graph.launch()
        with pytest.raises(GradientError, match="do not nest"), Tape():
            pass
        with pytest.raises(GradientError, match="cannot record `gradient`"):
            first.gradient(x, x)
        with pytest.raises(GradientError, match="after the tape's `with` block"):
            tape.gradient(x, x)
        with ptxjit.no_gradient():
            constant = first.gradient(x, x)
        multiply[1, N](x, constant, x)
    assert_equal(tape.gradient(x, x), 2 * X)
    with pytest.raises(GradientError, match="only once"), tape:
        pass


def test_a_refused_launch_loses_nothing_but_other_exceptions_end_the_tape():
    x = ptxjit.to_device(X)
    with Tape() as tape:
        square[1, N](x)
        with pytest.raises(ptxjit.ArgumentError):
            square[1, N](x, x)
        with pytest.raises(ptxjit.LaunchError):
            square[1, N, 0, 1 << 24](x)
    assert_equal(tape.gradient(x, x), 2 * X)
    with pytest.raises(KeyError), Tape() as tape:
        square[1, N](x)
        raise KeyError
    assert_refused("ended with KeyError", tape, x, x)


@pytest.mark.cpu
def test_a_failed_kernel_has_no_gradient():
    x = ptxjit.to_device(X)
    with Tape() as tape:
        square[1, 2 * N](x)
        with pytest.raises(IndexError):
            ptxjit.synchronize()
    assert_refused("a kernel failed", tape, x, x)


def test_bad_outputs_and_sources():
    x, unused = on_device(X, Y)
    with Tape() as tape:
        square[1, N](x)
    assert_equal(tape.gradient(x, unused), np.zeros(N))
    assert_refused("nothing that the tape recorded has used the output", tape, unused, x)
    for output, source, words in [
        (x.sum(), x, "a total that was taken under the tape"),
        (x, 0.5, "an array of one element"),
        (x, x.view(np.int64), "only real floats"),
        (x, x.broadcast_to((2, N)), "share memory"),
    ]:
        with pytest.raises(ptxjit.PtxjitError, match=words):
            tape.gradient(output, source)
    with pytest.raises(ptxjit.InvalidValueError):
        Tape(checkpoint_every=0)


twice = ptxjit.inline_ptx(
    "add.f64 $0, $1, $1;", ptxjit.float64, [ptxjit.float64], cpu=lambda x: x + x, effects="none"
)


@ptxjit.with_derivative(lambda x, y, count: ((2 * y, 2 * x, None), (0.0, count, None)))
def both(x, y, count):
    return twice(x) * y, count * y


@ptxjit.jit
def doubled(a, out):
    i = ptxjit.grid(1)
    out[i] = twice(a[i])


def test_inline_ptx_is_refused_only_where_a_gradient_needs_it():
    x, y, out = on_device(X, Y, X)
    with Tape() as tape:
        doubled[1, N](x, out)  # here
        multiply[1, N](out, y, out)
    assert_equal(tape.gradient(out, y), 2 * X)
    assert_refused(r"twice\(a\[i\]\)", tape, out, x)


def test_a_device_function_with_its_own_derivative_and_a_stopped_value():
    @ptxjit.jit
    def kernel(a, b):
        i = ptxjit.grid(1)
        product, multiple = both(a[i], b[i], 3)
        a[i] = product + multiple * ptxjit.stop_gradient(twice(a[i]))

    x, y = on_device(X, Y)
    with Tape() as tape:
        kernel[1, N](x, y)
    assert_equal(x, 8 * X * Y)
    assert_equal(tape.gradient(x, [x, y]), [2 * Y, 8 * X])


def test_a_kernel_with_its_own_derivative():
    def backward(a, out, d_a, d_out):
        i = ptxjit.grid(1)
        d_a[i] += out[i] / a[i] * d_out[i]

    kernel = pickle.loads(pickle.dumps(ptxjit.with_derivative(backward)(doubled)))
    kernel = ptxjit.jit(kernel, fma=False)  # It keeps its derivative through both.
    x, y, out = on_device(X, Y, X)
    with Tape() as tape:
        kernel[1, N](y, out)
        kernel[1, N - 2](x, out)
    first = np.arange(N) < N - 2
    assert_equal(tape.gradient(out, [x, y]), [2 * first, 2 * ~first])


def test_a_kernels_own_derivative_sees_what_a_captured_array_held():
    def backward(a, out, d_a, d_out):
        i = ptxjit.grid(1)
        d_a[i] += factor[0] * d_out[i]

    @ptxjit.with_derivative(backward)
    @ptxjit.jit
    def scaled(a, out):
        out[ptxjit.grid(1)] = factor[0] * a[ptxjit.grid(1)]

    factor, x, y, z = on_device(np.array([2.0]), X, X, X)
    with Tape() as tape:
        scaled[1, N](x, y)
        factor.fill(3)
        scaled[1, N](y, z)
        scaled[1, N](y, y)  # here
    assert_equal(tape.gradient(z, x), np.full(N, 6.0))
    assert_refused("`a` and `out` may not overlap", tape, y, x)


@pytest.mark.gpu
def test_cupy_arrays_on_a_stream_of_their_own():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, y, out = map(cupy.asarray, (X, Y, X))
        with Tape() as tape:
            square[1, N](x)
            multiply[1, N](x, y, out)
        assert_equal(tape.gradient(out, x, y), 2 * X * Y * Y)


def test_a_stopped_array_in_a_kernel():
    @ptxjit.jit
    def normalise(rows):
        row = rows[ptxjit.grid(1)]
        row /= np.linalg.norm(ptxjit.stop_gradient(row))

    [rows] = on_device(X.reshape(2, 3))
    with Tape() as tape:
        normalise[1, 2](rows)
    lengths = np.linalg.norm(X.reshape(2, 3), axis=1, keepdims=True)
    assert_equal(tape.gradient(rows, rows), np.ones((2, 3)) / lengths)

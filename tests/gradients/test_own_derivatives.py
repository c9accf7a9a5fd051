"""A derivative of the user's own is used as it stood at the launch, or the gradient is refused."""

import math

import numpy as np
import pytest

import ptxjit
from gradients.tapes import N, X, assert_equal, assert_refused, multiply, on_device
from ptxjit import Tape


def straight_through(a, out, d_a, d_out):
    d_a[ptxjit.grid(1)] += d_out[ptxjit.grid(1)]


@ptxjit.with_derivative(straight_through)
@ptxjit.jit
def floored(a, out):
    out[ptxjit.grid(1)] = math.floor(a[ptxjit.grid(1)])


def test_a_backward_kernel_sees_the_globals_of_its_launch():
    shared, own = 2.0, 1.0

    def backward(a, d_a):
        d_a[ptxjit.grid(1)] *= shared * own

    @ptxjit.with_derivative(backward)
    @ptxjit.jit
    def times(a):
        a[ptxjit.grid(1)] *= shared

    [x] = on_device(X)
    for _ in range(3):  # The fast path knows nothing of `own` yet.
        times[1, N](x)
    with Tape() as tape:
        times[1, N](x), times[1, N](x)
        own = 5.0
        times[1, N](x), times[1, N](x)
        shared = 3.0
        times[1, N](x)
    shared = own = 7.0
    assert_equal(tape.gradient(x, x), np.full(N, 2 * 2 * 10 * 10 * 15))


def test_a_backward_kernel_sees_what_an_array_that_only_it_captures_held():
    def backward(a, d_a):
        d_a[ptxjit.grid(1)] *= slope[0]
        ptxjit.atomic.add(calls, 0, 1)

    @ptxjit.with_derivative(backward)
    @ptxjit.jit
    def negate(a):
        a[ptxjit.grid(1)] *= -1

    x, slope, calls = on_device(X, np.array([2.0]), np.zeros(1, int))
    with Tape() as tape:
        negate[1, N](x), negate[1, N](x)
        slope.fill(3)
        negate[1, N](x)
    slope.fill(5)
    assert_equal(tape.gradient(x, x), np.full(N, 12))
    assert calls[0] == 3 * N


def test_a_faulty_backward_kernel_is_an_error_only_when_it_is_needed():
    faulty = ptxjit.with_derivative(lambda a, out, d_a, d_out: d_a.missing)(floored)
    x, y, out = on_device(X, X, X)
    with Tape() as tape:
        faulty[1, N](x, out)
        multiply[1, N](out, y, out)
    assert_equal(tape.gradient(out, y), np.floor(X))
    with pytest.raises(ptxjit.TypingError, match="missing"):
        tape.gradient(out, x)


def test_a_call_of_a_kernel_with_its_own_derivative_is_refused():
    @ptxjit.jit
    def caller(a, out):
        floored(a, out)  # here

    x, y, out = on_device(X, X, X)
    with Tape() as tape:
        caller[1, N](x, out)
        multiply[1, N](out, y, out)
    assert_equal(tape.gradient(out, y), np.floor(X))
    assert_refused("serves its launches but not this call", tape, out, x)

    derived_too = ptxjit.with_derivative(straight_through)(caller)
    of_the_body = ptxjit.jit(lambda a, out: floored.py_func(a, out))
    for kernel, slope in (derived_too, 1), (of_the_body, 0):
        with Tape() as tape:
            kernel[1, N](x, out)
        assert_equal(tape.gradient(out, x), np.full(N, slope))


def test_a_function_that_is_not_marked_as_a_device_function_keeps_its_slopes():
    @ptxjit.with_derivative(lambda value: 3.0)
    @ptxjit.jit
    def floor(value):
        return value // 1

    @ptxjit.jit
    def kernel(a):
        a[ptxjit.grid(1)] = floor(a[ptxjit.grid(1)])

    [x] = on_device(X)
    with Tape() as tape:
        kernel[1, N](x)
    assert_equal(tape.gradient(x, x), np.full(N, 3))


def test_a_ufunc_cannot_take_a_backward_kernel():
    with pytest.raises(ptxjit.ArgumentError, match="has a backward kernel"):
        ptxjit.guvectorize("(n)->(n)")(floored)


def test_a_function_with_slopes_keeps_its_parameters():
    @ptxjit.with_derivative(lambda value, step: (step, None))
    def floor(value, step=2.0):
        return value // step

    [x] = on_device(X)
    with Tape() as tape:
        out = ptxjit.vectorize(floor)(x, 3.0)
        out += ptxjit.vectorize(lambda value: floor(value) + floor(step=5.0, value=value))(x)
    assert_equal(tape.gradient(out, x), np.full(N, 10))


def test_a_device_function_s_parameters_may_have_any_names():
    @ptxjit.with_derivative(lambda _rule, _own, _attached: (2.0, 3.0, 5.0))
    def total(_rule, _own, _attached):
        return _rule + _own + _attached

    [x] = on_device(X)
    with Tape() as tape:
        out = ptxjit.vectorize(lambda value: total(value, value, value))(x)
    assert_equal(out, 3 * X)
    assert_equal(tape.gradient(out, x), np.full(N, 10))

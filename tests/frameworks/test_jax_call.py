"""Launches under JAX's transformations."""

import dataclasses
import math
import os
from typing import NamedTuple

import numpy as np
import pytest
from support import BACKEND, run_python

import ptxjit
from ptxjit import jax_call

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or JAX takes most of the GPU.
if BACKEND == "cpu":
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
jax = pytest.importorskip("jax")
jnp = jax.numpy


def blank(like):
    return jax.ShapeDtypeStruct(like.shape, like.dtype)


@ptxjit.jit
def wave(out, x, a):
    i = ptxjit.grid(1)
    if i < x.size:
        out[i] = math.sin(a * x[i])


def waved(x, a=2.0):
    return jax_call(wave.forall(x.size), blank(x), x, a)


@ptxjit.jit
def step(x, v, dt):
    i = ptxjit.grid(1)
    if i < x.size:
        v[i] -= dt * math.sin(x[i])
        x[i] += dt * v[i]


def step_in_jax(x, v, dt):
    v = v - dt * jnp.sin(x)
    return x + dt * v, v


def assert_close(found, expected, tolerance=1e-5):
    for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert one.dtype == other.dtype
        np.testing.assert_allclose(np.float64(one), np.float64(other), tolerance, tolerance)


X = np.linspace(-1, 2, 37, dtype=np.float32)


@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_a_kernel_runs_between_other_operations(wrap):
    assert_close(wrap(lambda x: waved(x + 1) * 3)(X), jnp.sin(2 * (X + 1)) * 3)


def test_it_is_a_custom_call_with_no_copy():
    text = jax.jit(waved).lower(X).compile().as_text()
    assert "ptxjit_launch" in text and " copy(" not in text


def test_arrays_that_are_updated_come_back_and_the_arguments_stay():
    x, v = jnp.asarray(X), jnp.ones(37)
    assert_close(jax_call(step[2, 32], x, v, dt=0.1), step_in_jax(x, v, 0.1))
    assert_close(jax_call(step[2, 32], x, x, 0.1), step_in_jax(x, x, 0.1))
    assert (x == X).all() and (v == 1).all()


def test_a_traced_number_reaches_the_kernel_as_a_number():
    class Rates(NamedTuple):
        count: int
        more: tuple

    @dataclasses.dataclass(frozen=True)
    class Shift:
        by: float

    @ptxjit.jit
    def powers(out, rates, *, shift):
        for i in range(rates.count):
            out[i] = math.pow(rates.more[0], i) + rates.more[1][i] + shift.by

    @jax.jit
    def run(count, base, by):
        rates = Rates(count, (base, jnp.arange(4.0)))
        return jax_call(powers[1, 1], jnp.zeros(4), rates, shift=Shift(by))

    assert run(3, 2.0, 0.5).tolist() == [1.5, 3.5, 6.5, 0]


def test_it_maps_over_a_batch():
    batch = np.stack([X, -X, 2 * X], axis=1)
    assert_close(jax.jit(jax.vmap(waved, 1, 1))(batch), jnp.sin(2 * batch))


def test_a_launch_of_no_threads_gives_its_arrays():
    assert jax.jit(waved)(X[:0]).shape == (0,)
    assert_close(jax_call(step.forall(0), X, -X, 0.1), (X, -X))


def test_jax_may_compute_on_the_host_whatever_the_back_end():
    with jax.default_device(jax.devices("cpu")[0]):
        assert_close(jax_call(step[2, 32], X, X, 0.1), step_in_jax(X, X, 0.1))


def test_a_kernel_s_failure_is_raised():
    @ptxjit.jit
    def checked(x):
        assert x[0] > 0, "the kernel's own words"
        x[0] = 0

    with pytest.raises(Exception, match="the kernel's own words"):
        for _ in range(2):  # On a GPU, it is the next launch that raises.
            jax_call(checked[1, 1], X).block_until_ready()
    assert_close(waved(X), jnp.sin(2 * X))


@pytest.mark.parametrize(
    "attempt, words",
    [
        (lambda: jax_call(wave, blank(X), X, 1.0), r"takes `kernel\[grid, block\]`"),
        (lambda: jax_call(wave[1, 1], X, blank(X), 1.0), "`x` has no value"),
        (lambda: jax_call(wave[1, 1], ptxjit.to_device(X), X, 1.0), "`out` must be a JAX array"),
        (lambda: jax_call(wave[1, 1, ptxjit.stream()], X, X, 1.0), "XLA's stream"),
        (lambda: jax_call(ptxjit.jit(lambda x: None)[1, 1], X), "writes no argument"),
        (lambda: jax.jit(lambda x: wave[1, 1](x, x, 1.0))(X), "jax_call"),
    ],
)
def test_misuse_is_refused(attempt, words):
    with pytest.raises(ptxjit.ArgumentError, match=words):
        attempt()


def test_the_gradient_is_derived_for_arrays_and_traced_numbers():
    def loss(function):
        return jax.grad(lambda x, a: (function(x, a) * X).sum(), (0, 1))

    expected = loss(lambda x, a: jnp.sin(a * x))(X, 1.5)
    assert_close(jax.jit(loss(waved))(X, 1.5), expected)
    assert_close(loss(waved)(X, 1.5), expected)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.checkpoint], ids=["all", "remat"])
def test_the_gradient_passes_through_a_scan_of_updates_in_place(wrap):
    def gradient(advance):
        def loss(x, v):
            scanned = wrap(lambda state, _: (advance(*state), None))
            return (jax.lax.scan(scanned, (x, v), length=10)[0][0] ** 2).sum()

        return jax.jit(jax.grad(loss, (0, 1)))(X, -X)

    found = gradient(lambda x, v: jax_call(step[2, 32], x, v, 0.1))
    assert_close(found, gradient(lambda x, v: step_in_jax(x, v, 0.1)))


@ptxjit.jit
def scatter(totals, last, x, places):
    i = ptxjit.grid(1)
    ptxjit.atomic.add(totals, places[i], x[i] * x[i])
    if i == 0:
        last[0] = x[0]


def test_what_a_kernel_leaves_keeps_its_gradient_and_what_it_overwrites_loses_it():
    places = jnp.arange(37) % 3

    def gradient(function):
        def loss(*arrays):
            totals, last = function(*arrays)
            return totals @ jnp.arange(4.0) + (last**2).sum()

        return jax.grad(loss, (0, 1, 2))(X[:4], X[:3], X)

    found = gradient(lambda *arrays: jax_call(scatter[1, 37], *arrays, places))
    expected = gradient(lambda t, last, x: (t.at[places].add(x * x), last.at[0].set(x[0])))
    assert_close(found, expected)


def test_gradients_map_over_a_batch_and_keep_a_narrow_type():
    batch = jnp.stack([X, -X]).astype(jnp.bfloat16)
    found = jax.vmap(jax.grad(lambda x: waved(x).sum()))(batch)
    assert_close(found, 2 * jnp.cos(2 * batch), tolerance=0.02)


def test_a_kernel_with_no_derivative_is_refused_only_if_one_is_needed():
    @ptxjit.jit
    def swap(x):
        ptxjit.atomic.cas(x, 0, x[1], x[2])

    def loss(x, y):
        return (jax_call(swap[1, 1], x) * y).sum()

    assert_close(jax.grad(loss, 1)(X, X), X)
    with pytest.raises(ptxjit.GradientError, match="atomic.cas"):
        jax.grad(loss, 0)(X, X)


def test_other_derivatives_are_refused():
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(waved, (X,), (X,))
    with pytest.raises(ValueError, match="cannot be differentiated"):
        jax.grad(lambda x: jax.grad(lambda y: waved(y).sum())(x).sum())(X)


@pytest.mark.gpu
def test_it_is_ordered_with_long_work_on_xla_s_stream():
    if jax.default_backend() != "gpu":
        pytest.skip("needs JAX's CUDA plugin")

    def run(x, function):
        for _ in range(4):
            x = function((x @ x / 2048).reshape(-1)).reshape(x.shape)
        return x

    x = jax.random.uniform(jax.random.key(0), (2048, 2048))
    found, expected = (
        jax.jit(run, static_argnums=1)(x, each) for each in (waved, lambda y: jnp.sin(2 * y))
    )
    assert_close(found, expected, tolerance=1e-3)


def test_a_kernel_s_own_derivative_is_used_or_else_refused():
    def straight_through(out, x, a, d_out, d_x):
        d_x[ptxjit.grid(1)] += d_out[ptxjit.grid(1)]

    own = ptxjit.with_derivative(straight_through)(wave)
    gradient = jax.grad(lambda x, a: jax_call(own[1, 37], blank(x), x, a).sum())
    assert gradient(X, 2.0).tolist() == [1] * 37
    with pytest.raises(ptxjit.GradientError, match="cannot take a traced number"):
        jax.jit(gradient)(X, 2.0)


@pytest.mark.cpu
def test_each_device_of_a_mesh_launches_on_its_shard():
    program = """
import jax, ptxjit

@ptxjit.jit
def scale(out, x, a):
    out[ptxjit.grid(1)] = a * x[ptxjit.grid(1)] ** 2

def total(x, a):
    out = ptxjit.jax_call(scale[1, x.size], jax.ShapeDtypeStruct(x.shape, x.dtype), x, a)
    return jax.lax.psum(out.sum(), "rows")

mesh, P = jax.sharding.Mesh(jax.devices(), ["rows"]), jax.sharding.PartitionSpec
sharded = jax.shard_map(total, mesh=mesh, in_specs=(P("rows"), P()), out_specs=P())
value, (d_x, d_a) = jax.jit(jax.value_and_grad(sharded, (0, 1)))(jax.numpy.arange(4.0), 2.0)
assert (mesh.size, value, d_x.tolist(), d_a) == (2, 28, [0, 4, 8, 12], 14)
"""
    run_python("-c", program, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


def test_a_captured_device_array_may_change_so_no_gradient_rests_on_it():
    def scaled_by(factor):
        @ptxjit.jit
        def scale(out, x):
            out[ptxjit.grid(1)] = factor[ptxjit.grid(1)] * x[ptxjit.grid(1)]

        return jax.grad(lambda x: jax_call(scale[1, 2], blank(x), x).sum())

    assert scaled_by(np.float32([2, 3]))(jnp.ones(2)).tolist() == [2, 3]
    with pytest.raises(ptxjit.GradientError, match="cannot save a captured array"):
        scaled_by(ptxjit.to_device(np.float32([2, 3])))(jnp.ones(2))


def test_both_passes_keep_the_globals_of_their_trace():
    factor = 2.0

    @ptxjit.jit
    def scaled_square(x):
        x[ptxjit.grid(1)] *= factor * x[ptxjit.grid(1)]

    def total(x):
        return jax_call(scaled_square[1, x.size], x).sum()

    traced, (_, pull_back) = jax.jit(jax.value_and_grad(total)), jax.vjp(total, X)
    traced(X)
    factor = 3.0
    assert_close(pull_back(1.0)[0], 4 * X)
    assert_close(traced(X), (2 * (X * X).sum(), 4 * X))
    assert_close(jax.value_and_grad(total)(X), (3 * (X * X).sum(), 6 * X))
    assert "scaled_square" in str(scaled_square.explain())


def test_values_with_a_gradient_may_not_leave_by_a_captured_array():
    kept = ptxjit.zeros(X.size, np.float32)

    @ptxjit.jit
    def keep(count, x):
        kept[ptxjit.grid(1)], count[0] = x[ptxjit.grid(1)], x.size

    def total(x):
        return x.sum() * jax_call(keep[1, x.size], jnp.zeros(1, jnp.int32), x)[0]

    with pytest.raises(ptxjit.GradientError, match="JAX cannot follow"):
        jax.grad(total)(X)

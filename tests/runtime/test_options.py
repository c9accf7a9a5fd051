"""Each option of `jit` does what it says, in the PTX or in the result."""

import math

import numpy as np
import pytest
from support import assemble, ptxas

import ptxjit


def blend(out, a):
    i = ptxjit.grid(1)
    out[i] = math.sqrt(a[i] * a[0] + a[1]) / a[2] * 0.1


@pytest.mark.parametrize(
    "options, appears, goes",
    [
        ({"fastmath": True}, ".approx", "div.rn"),
        ({"fma": False}, "add.rn.f32", "fma.rn"),
        ({"weak_floats": False}, ".f64", None),
        ({"boundscheck": True}, "\texit;", None),
        ({"debug": True}, "\texit;", None),
        ({"lineinfo": True}, ".loc", None),
        ({"max_registers": 40}, ".maxnreg 40", None),
        ({"launch_bounds": 128}, ".maxntid 128", None),
        ({"launch_bounds": (128, 3)}, ".minnctapersm 3", None),
        ({"device": True}, ".func", ".entry"),
    ],
)
def test_an_option_shows_in_the_ptx(options, appears, goes):
    usual, chosen = (ptxjit.compile_ptx(blend, "f4[::1], f4[::1]", **o)[0] for o in ({}, options))
    assert appears in chosen and appears not in usual
    assert goes is None or (goes in usual and goes not in chosen)
    if ptxas() is not None:
        assemble(chosen)


@pytest.mark.parametrize("option", ["opt", "specialize", "inline", "cache", "boundscheck"])
def test_an_option_for_speed_leaves_the_result_alone(option):
    a, results = np.linspace(1, 2, 64, dtype=np.float32), np.zeros((2, 64), np.float32)
    for value in False, True:
        ptxjit.jit(blend, **{option: value})[2, 32](results[int(value)], a)
    assert np.array_equal(*results) and results.all()


def test_a_device_function_keeps_the_options_that_it_sets_and_takes_the_rest():
    def product_error(x):
        return x * x - 1.0 - 2**-29

    unfused, plain = (ptxjit.jit(product_error, device=True, fma=fma) for fma in (False, None))

    def kernel(out, x, y):
        out[0], out[1] = unfused(x), plain(y)

    for fma, inherited in (True, 2**-60), (False, 0):
        ptxjit.jit(kernel, fma=fma)[1, 1](out := np.ones(2), 1 + 2**-30, 1 + 2**-30)
        assert out.tolist() == [0, inherited]


def test_debug_raises_at_the_launch_however_often_it_has_succeeded():
    @ptxjit.jit(debug=True)
    def share(out, parts):
        out[0] = 12 // parts

    out = ptxjit.device_array(1, np.int64)
    for parts in 3, 2, 1:
        share[1, 1](out, parts)
    with pytest.raises(ZeroDivisionError):
        share[1, 1](out, 0)

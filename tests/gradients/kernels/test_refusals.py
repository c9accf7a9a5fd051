"""What has no derivative is an error at its line, but only if the gradient depends on it."""

import cmath
import inspect

import numpy as np
import pytest

import ptxjit
from gradients.kernels.differences import check
from ptxjit import atomic


def bits(x, out, count):
    out[0] = (x[0].view(np.int64) >> 1).view(np.float64)  # error: through the bits


def bits_in_memory(x, out, count):
    out.view(np.int64)[0] = x.view(np.int64)[0]  # error: through the bits


def narrower_view(x, out, count):
    out[0] = x.view(np.float32)[1]  # error: viewed as float32


def claimed_slot(x, out, count):
    slot = atomic.add(count, 0, 1)  # error: may differ when the kernel is run again
    out[slot] = x[0]


def running_total(x, out, count):
    out[1] = atomic.add(out, 0, x[0])  # error: order in which threads arrive


def swapped(x, out, count):
    atomic.cas(out, 0, 0.0, x[0])  # error: compare-and-swap has no derivative


def maximum_that_is_read(x, out, count):
    atomic.max(out, 0, x[0])  # error: uses in no other way
    out[1] = out[0]


def locked(x, out, count):
    while atomic.cas(count, 0, 0, 1):  # error: by a lock
        pass
    out[0] *= x[0]
    atomic.exch(count, 0, 0)


def complex_function(x, out, count):
    out[0] = cmath.sqrt(complex(x[0], 0)).imag  # error: function of complex numbers


def no_rule(x, out, count):
    out[0] = ptxjit.libdevice.j0(x[0])  # error: `j0` has no derivative


@pytest.mark.parametrize(
    "function",
    [
        *(bits, bits_in_memory, narrower_view, claimed_slot, running_total, swapped),
        *(maximum_that_is_read, locked, complex_function, no_rule),
    ],
)
def test_refusal(function):
    lines, first = inspect.getsourcelines(function)
    [(number, text)] = [(at, line) for at, line in enumerate(lines, first) if "# error" in line]
    x, out, count = map(ptxjit.to_device, (np.ones(2), np.zeros(2), np.zeros(1, np.int32)))
    with ptxjit.Tape() as tape:
        ptxjit.jit(function)[1, 2](x, out, count)
    with pytest.raises(ptxjit.GradientError) as raised:
        tape.gradient(out, x)
    assert text.partition("# error: ")[2].strip() in raised.value.message
    assert f":{number}, in {function.__name__}" in str(raised.value)


def test_what_the_gradient_does_not_depend_on_is_allowed():
    @ptxjit.jit
    def kernel(x, kept, count):
        i = ptxjit.grid(1)
        if x[i].view(np.int64) < 0:
            kept[atomic.add(count, 0, 1)] = i
            x[i] *= x[i] * ptxjit.libdevice.j0(float(i))

    check(lambda x: kernel[1, 8](x, *(ptxjit.zeros(n, np.int32) for n in (8, 1))), 8)


def test_a_maximum_keeps_its_gradient_beside_what_has_none():
    @ptxjit.jit
    def kernel(x, best, other):
        i = ptxjit.grid(1)
        atomic.max(best, 0, 3 * x[i])
        other[i] = ptxjit.libdevice.j0(other[i])

    x, best = ptxjit.to_device(np.array([1.0, 4.0, 2.0])), ptxjit.zeros(1)
    with ptxjit.Tape() as tape:
        kernel[1, 3](x, best, ptxjit.ones(3))
    assert tape.gradient(best, x).copy_to_host().tolist() == [0, 3, 0]


def test_integers_may_move_beside_floats_in_shared_memory_but_not_carry_them():
    @ptxjit.jit
    def kernel(x, source, reread):
        i = ptxjit.grid(1)
        floats, words = ptxjit.shared.array(0, np.float64), ptxjit.shared.array(0, np.int64)
        floats[i], words[4 + i] = x[i], i
        ptxjit.syncthreads()
        words[8 + i] = words[source + 3 - i]
        ptxjit.syncthreads()
        x[i] *= floats[8 + i] if reread else floats[words[8 + i]]

    launch = kernel[1, 4, 0, 96]
    check(lambda x: launch(x, 4, False), 4)
    with pytest.raises(RuntimeError, match="floats were copied as integers"):
        check(lambda x: launch(x, 0, True), 4)

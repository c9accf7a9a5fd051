"""The few kernels that the tests of tapes share, since each takes time to compile."""

import inspect
from contextlib import contextmanager

import numpy as np
import pytest

import ptxjit
from ptxjit.library.gradients import clearing, images

N = 6
X = np.array([0.5, -1.25, 2.0, 0.75, -0.5, 1.5])
Y = np.array([1.5, 0.25, -1.0, 2.0, 0.5, -0.75])


@ptxjit.jit
def multiply(a, b, out):
    i = ptxjit.grid(1)
    out[i] = a[i] * b[i]


@ptxjit.jit
def scale(a, factor):
    a[ptxjit.grid(1)] *= factor


@ptxjit.jit
def square(a):
    i = ptxjit.grid(1)
    a[i] = a[i] * a[i]


@contextmanager
def as_if_large():
    """Small arrays take the shortcuts of large ones, and a shadow that is not zeroed has NaNs."""
    add = images.Image.add_unzeroed

    def add_spoilt(shadows, site):
        if is_added := add(shadows, site):
            shadows[site].fill(np.nan)
        return is_added

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clearing, "LEAST_BYTES", 0)
        patch.setattr(images.Image, "add_unzeroed", add_spoilt)
        yield


def on_device(*arrays):
    return [ptxjit.to_device(each) for each in arrays]


def blank():
    return ptxjit.zeros(N)


def assert_equal(found, expected, tolerance=1e-12):
    """Of an array, or of each in a list."""
    pairs = zip(found, expected, strict=True) if type(found) is list else [(found, expected)]
    for one, other in pairs:
        assert type(one) is ptxjit.DeviceArray
        np.testing.assert_allclose(one.copy_to_host(), other, tolerance, tolerance)


def assert_refused(words, tape, *arguments):
    """`gradient` raises with `words`, and points at the caller's line that ends in `# here`."""
    with pytest.raises(ptxjit.GradientError, match=words) as caught:
        tape.gradient(*arguments)
    marked = [
        line for line in inspect.getsourcelines(inspect.stack()[1].frame)[0] if "# here" in line
    ]
    assert all(line.strip() in str(caught.value) for line in marked)

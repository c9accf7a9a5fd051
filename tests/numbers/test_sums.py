"""`math.fsum` and `math.sumprod`."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import call

import ptxjit


def test_fsum_is_exact_even_under_fastmath():
    @ptxjit.jit(fastmath=True)
    def add_rows(rows, out):
        i = ptxjit.grid(1)
        out[i] = math.fsum(rows[i])

    rng = np.random.default_rng(0)
    wide = rng.normal(size=(60, 12)) * 2.0 ** rng.integers(-300, 300, (60, 12))
    wide[:, 8:] = -wide[:, :4]
    ties = rng.choice([1, -1, 2.0**-53, -(2.0**-53), 2.0**-52, 2.0**-110, -(2.0**-110)], (300, 12))
    rows = np.concatenate([wide, ties])
    out = np.zeros(len(rows))
    add_rows[len(rows), 1](rows, out)
    assert out.tolist() == list(map(math.fsum, rows))


def test_fsum_of_tuples_generators_and_edges():
    def sums(x, big):
        infinite = big * big
        ordinary = math.fsum((x, 1e16, 1, -1e16)), math.fsum(x for _ in range(10)), math.fsum(())
        return *ordinary, math.fsum((big, big, x)), math.fsum((infinite, x, -infinite))

    assert_array_equal(call(sums, 0.1, 1e308), [1.1, 1, 0, np.inf, np.nan])


@pytest.mark.skipif(not hasattr(math, "sumprod"), reason="new in Python 3.12")
def test_sumprod_has_twice_the_precision():
    def dot(p, q):
        return math.sumprod(p, q)

    for dtype in np.float32, np.float64:
        p, q = np.array([[0.1, 1e5, 0.3, -1e5], [0.7, 1 / 3, 0.9, 1 / 3]], dtype)
        exact = sum(Fraction(a) * Fraction(b) for a, b in zip(p.tolist(), q.tolist(), strict=True))
        assert call(dot, p, q) == dtype(float(exact))
    assert call(dot, (2**31 + 1, 3), (2**31 + 1, -1)) == (2**31 + 1) ** 2 - 3
    assert call(dot, (math.inf, 1j), (2.0, 0.5)) == complex(math.inf, 0.5)
    with pytest.raises(ValueError):
        call(dot, np.ones(2), np.ones(3))

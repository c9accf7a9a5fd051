"""The benchmark's kernels are right at a small size. Nothing is timed here."""

import numpy as np
import pytest
from suite import CASES

import ptxjit


def check(name, **options):
    np.random.seed(0)
    problem = CASES[name].problem(np, small=True)
    expected = problem.expected()
    ptxjit.jit(CASES[name].kernel, **options)[problem.grid, problem.block](*problem.args)
    result = problem.args[problem.output]
    assert np.linalg.norm(result - expected) <= problem.tolerance * np.linalg.norm(expected)
    return result


@pytest.mark.parametrize("name", CASES)
def test_kernel_is_right_and_the_same_when_specialised(name, eager):
    plain = check(name, specialize=False)
    np.testing.assert_array_equal(check(name, boundscheck=False, cache=False), plain)

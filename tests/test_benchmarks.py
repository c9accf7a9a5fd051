"""The benchmark's kernels are right at a small size. Nothing is timed here."""

import numpy as np
import pytest
from suite import CASES

import ptxjit


@pytest.mark.parametrize("name", CASES)
def test_kernel_is_right(name):
    np.random.seed(0)
    problem = CASES[name].problem(np, small=True)
    expected = problem.expected()
    ptxjit.jit(CASES[name].kernel)[problem.grid, problem.block](*problem.args)
    error = np.linalg.norm(problem.args[problem.output] - expected) / np.linalg.norm(expected)
    assert error <= problem.tolerance

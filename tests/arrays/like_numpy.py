"""Compares a kernel with the same function run by Python."""

import copy

import numpy as np
from numpy.testing import assert_array_equal

import ptxjit


def run_both(function, *args):
    """One thread must leave the arrays among `args` just as `function` itself does."""
    expected = copy.deepcopy(args)
    function(*expected)
    ptxjit.jit(function)[1, 1](*args)
    for found, wanted in zip(args, expected, strict=True):
        if isinstance(found, np.ndarray):
            assert_array_equal(found, wanted)

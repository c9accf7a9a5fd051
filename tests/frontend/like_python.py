"""Tests whose body is the code under test, with CPython as the reference."""

import numpy as np

import ptxjit

INPUTS = range(-4, 14)


def _flat(result):
    if isinstance(result, tuple):
        return [number for member in result for number in _flat(member)]
    return [float(result)]


def _store(row, at, result):
    if isinstance(result, tuple):
        for member in result:
            at = _store(row, at, member)
        return at
    row[at] = result
    return at + 1


def assert_like_python(function, inputs=INPUTS, **options):
    """`function` takes an integer, and returns a number or nested tuples of numbers."""
    expected = [_flat(function(n)) for n in inputs]

    @ptxjit.jit(**options)
    def kernel(given, out):
        i = ptxjit.grid(1)
        _store(out[i], 0, function(given[i]))

    out = np.full(np.shape(expected), np.nan)
    kernel[1, len(inputs)](np.array(inputs), out)
    assert out.tolist() == expected


def like_python(function):
    """Makes a test of such a function."""

    def test():
        assert_like_python(function)

    return test

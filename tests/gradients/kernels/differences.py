"""Checks the gradient of a launch against central differences."""

import math

import numpy as np

import ptxjit
from ptxjit.ir import ops


def carved(buffer, shapes):
    ends = np.cumsum([0, *(math.prod(np.atleast_1d(shape)) for shape in shapes)]).tolist()
    return [buffer[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes, strict=False)]


def check(run, *shapes):
    """`run` is given random float64 arrays, all of which are both sources and outputs.

    Returns the backward kernels.
    """
    rng = np.random.default_rng(0)
    size = sum(math.prod(np.atleast_1d(shape)) for shape in shapes)
    start, weights = rng.uniform(-1, 1, (2, size))

    def loss(values):
        run(*carved(buffer := ptxjit.to_device(values), shapes))
        return buffer.copy_to_host() @ weights

    buffer = ptxjit.to_device(start)
    with ptxjit.Tape() as tape:
        run(*carved(buffer, shapes))
    gradient = tape.gradient(buffer, buffer, weights).copy_to_host()
    for direction in rng.uniform(-1, 1, (2, size)):
        expected = (loss(start + 1e-6 * direction) - loss(start - 1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(gradient @ direction, expected, rtol=1e-6, atol=1e-6)
    return tape.backward_kernels


def stages(kernels):
    """The last word of each name: "measure", "gather" or "backward"."""
    return [each.__name__.rpartition("_")[2] for each in kernels]


def atomics(kernel):
    typed = kernel.dispatcher.for_examples(()).typed
    return sum(node.op is ops.ATOMIC for node in typed.nodes())

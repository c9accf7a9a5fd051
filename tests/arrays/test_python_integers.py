"""A Python `int` yields to an array's dtype, and an `np.int64` does not."""

import dataclasses

import numpy as np
from like_numpy import run_both

import ptxjit

PIXEL = np.array([200, 3, 100], np.uint8)
THREE = np.int64(3)


def test_casts_and_constants():
    def kernel(pixel, n, narrow, out):
        out[0] = pixel * np.int64(3)
        out[1] = pixel * int(n[0])
        out[2] = pixel * (THREE * 1 + 0)
        out[3] = pixel * n[0].item()
        out[4] = pixel * (narrow + 1)
        out[5] = pixel * np.maximum(2, 3)
        out[6] = pixel * (1, 3)[n[0] - 2]
        out[7] = pixel * divmod(n[0], 5)[1]
        out[8] = pixel * len(pixel[: n[0]])
        out[9] = pixel * abs(-(n[0] ** 2))

    run_both(kernel, PIXEL, np.array([3]), np.int32(2), np.zeros((10, 3), int))


def test_variables_of_loops():
    def kernel(pixel, n, out):
        total = 0
        for k in range(n[0], n[1]):
            out[0, k] = pixel * total
            out[1, k] = pixel * k
            total += n[1]

    run_both(kernel, PIXEL, np.array([1, 4]), np.zeros((2, 4, 3), int))


@dataclasses.dataclass
class Gain:
    factor: int


def test_arguments():
    @ptxjit.jit
    def kernel(pixel, factor, gain, out):
        out[0] = pixel * factor
        out[1] = pixel * gain.factor

    pixel, out = ptxjit.to_device(PIXEL), ptxjit.device_array((2, 3), int)
    for factor, other in [(3, 3), (THREE, 3), (3, THREE)] * 3:  # Repeats take the fast path.
        kernel[1, 1](pixel, factor, Gain(other), out)
        assert out.copy_to_host().tolist() == [list(PIXEL * factor), list(PIXEL * other)]


def test_a_kernel_that_cannot_tell_has_one_signature_for_both():
    @ptxjit.jit
    def kernel(out, n):
        out[0] = n

    out = np.zeros(1, int)
    for n in (2, THREE):
        kernel[1, 1](out, n)
        assert out[0] == n
    assert len(kernel.signatures) == 1

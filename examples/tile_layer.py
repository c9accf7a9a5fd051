"""Tiles: a layer of a network, whose product runs on tensor cores where there are some."""

import math

import numpy as np

import ptxjit
from ptxjit import blockIdx, tile


@ptxjit.jit
def layer(x, weights, bias, out):
    i, j = blockIdx.x * 64, blockIdx.y * 64  # Each block makes one tile of the output.
    total = tile.zeros((64, 64), np.float32)
    for k in range(0, x.shape[1], 32):
        # What lies beyond an edge reads as zero, so the sizes can be any.
        total += tile.load(x, (i, k), (64, 32)) @ tile.load(weights, (j, k), (64, 32)).T
    total += tile.load(bias, j, 64)
    gelu = total * (1 + tile.map(math.erf, total * 0.5**0.5)) / 2
    tile.store(out, (i, j), gelu)


rng = np.random.default_rng(0)
x = rng.standard_normal((100, 72)).astype(np.float16)
weights = rng.standard_normal((88, 72)).astype(np.float16)
bias = rng.standard_normal(88, np.float32)
out = np.zeros((100, 88), np.float32)

layer[(math.ceil(100 / 64), math.ceil(88 / 64)), 256](x, weights, bias, out)

total = x.astype(float) @ weights.T + bias
np.testing.assert_allclose(out, total * (1 + np.vectorize(math.erf)(total / 2**0.5)) / 2, atol=1e-4)
print(f"The layer was right on: {ptxjit.get_current_device().name}")

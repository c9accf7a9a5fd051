"""Causal attention that never stores its scores, with a softmax that is rescaled as it goes."""

import math

import numpy as np

import ptxjit
from ptxjit import blockIdx, tile

QUERIES, KEYS, DEPTH = 64, 32, 32


@ptxjit.jit
def attention(q, k, v, out):
    head, i = blockIdx.y, blockIdx.x * QUERIES
    queries = tile.load(q[head], (i, 0), (QUERIES, DEPTH))
    peak = tile.full((QUERIES, 1), -math.inf, np.float32)
    weight = tile.zeros((QUERIES, 1), np.float32)
    total = tile.zeros((QUERIES, DEPTH), np.float32)
    for j in range(0, i + QUERIES, KEYS):
        scores = queries @ tile.load(k[head], (j, 0), (KEYS, DEPTH)).T * DEPTH**-0.5
        is_past = j + tile.arange(KEYS) <= i + tile.arange(QUERIES)[:, None]
        scores = np.where(is_past, scores, -math.inf)
        new_peak = np.maximum(peak, scores.max(axis=1, keepdims=True))
        weights, decay = np.exp(scores - new_peak), np.exp(peak - new_peak)
        weight = weight * decay + weights.sum(axis=1, keepdims=True)
        values = tile.load(v[head], (j, 0), (KEYS, DEPTH))
        total = total * decay + weights.astype(v.dtype) @ values
        peak = new_peak
    tile.store(out[head], (i, 0), total / weight)


heads, length = 2, 100
q, k, v = np.random.default_rng(0).standard_normal((3, heads, length, DEPTH)).astype(np.float16)
out = np.zeros_like(q)

attention[(math.ceil(length / QUERIES), heads), 128](q, k, v, out)

weights = np.tril(np.exp(q.astype(float) @ k.swapaxes(1, 2) / DEPTH**0.5))
np.testing.assert_allclose(out, weights / weights.sum(2, keepdims=True) @ v, atol=4e-3)
print(f"Attention was right on: {ptxjit.get_current_device().name}")

"""`@` of tiles by `wgmma`, with a producer. With no GPU, the CPU back end runs the same code."""

import math

import numpy as np
import pytest
from product_support import BF16, E4M3, E5M2, exact, launch as launch_on, matmul, numbers
from support import ARCHITECTURE, BACKEND, assemble

import ptxjit
from ptxjit import blockIdx, tile

pytestmark = pytest.mark.skipif(
    ARCHITECTURE != 90
    or (BACKEND == "cuda" and ptxjit.get_current_device().compute_capability != (9, 0)),
    reason="needs sm_90a",
)


def launch(function, grid, threads, *args, by_warpgroups=True, **options):
    ptx = launch_on(90, function, grid, threads, *args, **options)
    assert ("wgmma" in ptx) == by_warpgroups
    return ptx


def product(a, b, tiling, threads=128, out_type=np.float32, tf32=False, **options):
    out = np.full((len(a), b.shape[1]), 99, out_type)
    grid = math.ceil(out.shape[0] / tiling[0]), math.ceil(out.shape[1] / tiling[1])
    ptx = launch(matmul(*tiling, tf32), grid, threads, a, b, out, **options)
    np.testing.assert_array_equal(out, exact(a, b))
    return ptx


@pytest.mark.parametrize(
    "dtypes, orders, tiling, threads",
    [
        ((BF16, BF16), "CC", (128, 128, 64), 256),
        ((np.float16, np.float16), "FF", (128, 32, 32), 128),
        ((BF16, BF16), "FC", (64, 64, 16), 256),  # The warpgroups share out the columns.
        ((np.float16, np.float16), "CC", (96, 40, 48), 128),
        ((np.float16, np.float16), "CF", (64, 16, 24), 128),  # The last step is half padding.
        ((np.int8, np.int8), "FC", (128, 32, 64), 512),  # Bytes cannot be read transposed.
        ((E4M3, E5M2), "CF", (64, 32, 128), 128),
        ((np.float32, np.float32), "CF", (64, 16, 64), 128),
    ],
)
def test_products_in_each_form(dtypes, orders, tiling, threads):
    a, b = numbers((144, 400), dtypes[0], orders[0]), numbers((400, 144), dtypes[1], orders[1])
    out_type = np.int32 if a.dtype.kind == "i" else np.float32
    product(a, b, tiling, threads, out_type, tf32=a.dtype == np.float32)


def attention(q, k, v, out):
    batch, head, i = blockIdx.z, blockIdx.y, blockIdx.x * 64
    queries = tile.load(q[batch, :, head], (i, 0), (64, 32))
    peak, weight = tile.full(64, -math.inf, np.float32), tile.zeros(64, np.float32)
    total = tile.zeros((64, 32), np.float32)
    for j in range(0, i + 64, 32):
        scores = queries @ tile.load(k[batch, :, head], (j, 0), (32, 32)).T / 16
        is_past = j + tile.arange(32)[None, :] <= i + tile.arange(64)[:, None]
        scores = np.where(is_past, scores, -math.inf)
        new_peak = np.maximum(peak, scores.max(axis=1))
        weights, decay = np.exp(scores - new_peak[:, None]), np.exp(peak - new_peak)
        weight, peak = weight * decay + weights.sum(axis=1), new_peak
        values = tile.load(v[batch, :, head], (j, 0), (32, 32))
        total = total * decay[:, None] + weights.astype(v.dtype) @ values
    tile.store(out[batch, :, head], (i, 0), total / weight[:, None])


def test_causal_attention_on_views_of_four_axes():
    q, k, v = (numbers((2, 150, 5, 32), np.float16, seed=seed) for seed in range(3))
    out = np.zeros(q.shape, np.float32)
    ptx = launch(attention, (3, 5, 2), 128, q, k, v, out)
    scores = np.einsum("bihd,bjhd->bhij", q, k, dtype=np.float64) / 16
    weights = np.tril(np.exp(scores))
    expected = np.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdims=True), v)
    np.testing.assert_allclose(out, expected, atol=4e-3)
    assert "bar.sync \t2" not in ptx  # No tile passes from one warp to another.
    assert "C75" not in assemble(ptx, optimise=True)  # The assembler does not serialise `wgmma`.

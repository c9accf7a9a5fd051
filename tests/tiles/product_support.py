"""Runs products of tiles as each architecture would, on inputs so small that they are exact.

With no GPU, the CPU back end runs that architecture's code. A GPU runs its own.
"""

import math

import ml_dtypes
import numpy as np
import pytest
from support import assemble, eagerly_specialised, ptxas

import ptxjit
from ptxjit import blockIdx, tile
from ptxjit.passes.tiles import team

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def numbers(shape, dtype, order="C", seed=0):
    low = 0 if np.dtype(dtype).kind == "u" else -3
    values = np.random.default_rng([seed, *shape]).integers(low, 4, shape)
    return np.asarray(values.astype(dtype), order=order)


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def launch(architecture, function, grid, threads, *args, **options):
    """Runs `function` as on `architecture`, or on the GPU that there is. Returns its PTX."""
    kernel = ptxjit.jit(function, **{"cache": False, "boundscheck": False, **options})
    with eagerly_specialised(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(team, "EMULATED_ARCHITECTURE", architecture)
        kernel[grid, threads](*args)
        ptx = kernel.inspect_ptx(cc=divmod(architecture, 10))
    if ptxas():
        assemble(ptx, f"sm_{architecture}")
    return ptx


def matmul(rows, columns, depth, tf32=False):
    def kernel(a, b, out):
        i, j = blockIdx.x * rows, blockIdx.y * columns
        total = tile.zeros((rows, columns), out.dtype)
        for k in range(0, a.shape[1], depth):
            x, y = tile.load(a, (i, k), (rows, depth)), tile.load(b, (k, j), (depth, columns))
            total += tile.dot(x, y, tf32=True) if tf32 else x @ y
        tile.store(out, (i, j), total)

    return kernel


def check_matmul(architecture, a, b, tiling, threads=128, tf32=False, **options):
    sums = np.int32 if a.dtype.kind in "iu" else np.float32
    out = np.zeros((len(a), b.shape[1]), a.dtype if a.itemsize >= 4 else sums)
    grid = math.ceil(out.shape[0] / tiling[0]), math.ceil(out.shape[1] / tiling[1])
    ptx = launch(architecture, matmul(*tiling, tf32), grid, threads, a, b, out, **options)
    np.testing.assert_array_equal(out, exact(a, b))
    return ptx

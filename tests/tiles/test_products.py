"""`@` of tiles without `wgmma`. The inputs are small integers, so every product is exact.

With no GPU, the CPU back end runs the code of each architecture in turn.
"""

import math

import ml_dtypes
import numpy as np
import pytest
from support import ARCHITECTURE, BACKEND, assemble, eagerly_specialised, ptxas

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
    """Runs `function` as on `architecture`, or on the GPU that there is. Returns PTX for that."""
    kernel = ptxjit.jit(function, **{"cache": False, "boundscheck": False, **options})
    with eagerly_specialised(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(team, "EMULATED_ARCHITECTURE", architecture)
        kernel[grid, threads](*args)
        ptx = kernel.inspect_ptx(cc=divmod(architecture, 10))
    if ptxas() and (BACKEND == "cuda" or architecture != ARCHITECTURE):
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


@pytest.mark.parametrize(
    "architecture, dtype, orders, instruction",
    [
        (80, BF16, "CC", "m16n8k16.row.col.f32.bf16"),
        (75, np.float16, "FF", "m16n8k8.row.col.f32.f16"),
        (80, np.int8, "FC", "m16n8k32.row.col.s32.s8"),
        (75, np.uint8, "CF", "m8n8k16.row.col.s32.u8"),
        (80, np.float64, "CC", "m8n8k4.row.col.f64"),
        (80, np.float32, "CC", "fma.rn.f32"),
        (75, BF16, "FF", "fma.rn.f32"),
        (80, np.int16, "CF", "mad.lo.s32"),
    ],
)
def test_each_type_has_its_instruction(architecture, dtype, orders, instruction):
    a, b = numbers((48, 176), dtype, orders[0]), numbers((176, 80), dtype, orders[1])
    ptx = check_matmul(architecture, a, b, (32, 64, 32))
    assert instruction in ptx
    assert ("cp.async" in ptx) == (architecture >= 80)

"""Shared memory and barriers: each block multiplies one tile at a time."""

import numpy as np

import ptxjit

TILE = 16


@ptxjit.jit
def matmul(a, b, out):
    a_tile = ptxjit.shared.array((TILE, TILE), np.float32)
    b_tile = ptxjit.shared.array((TILE, TILE), np.float32)
    col, row = ptxjit.grid(2)
    x, y = ptxjit.threadIdx.x, ptxjit.threadIdx.y
    rows, inner = a.shape
    cols = b.shape[1]

    total = 0.0
    for start in range(0, inner, TILE):
        a_tile[y, x] = a[row, start + x] if row < rows and start + x < inner else 0.0
        b_tile[y, x] = b[start + y, col] if col < cols and start + y < inner else 0.0
        ptxjit.syncthreads()  # The tiles are whole.
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        ptxjit.syncthreads()  # Every thread is done with them.
    if row < rows and col < cols:
        out[row, col] = total


rng = np.random.default_rng(0)
a = rng.random((200, 150), np.float32)
b = rng.random((150, 100), np.float32)
out = np.zeros((200, 100), np.float32)

matmul[(-(-100 // TILE), -(-200 // TILE)), (TILE, TILE)](a, b, out)

np.testing.assert_allclose(out, a @ b, rtol=1e-5)
print(f"The tiled product was right on: {ptxjit.get_current_device().name}")

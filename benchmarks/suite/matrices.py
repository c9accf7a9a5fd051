"""Dense and sparse matrices."""

import numpy as np

import ptxjit as cuda
from suite.case import Problem, blocks, case, poisoned, uniform, wide

TILE = 16


def square_product(xp, n):
    a, b = uniform(xp, n, n), uniform(xp, n, n)
    grid = blocks(n, TILE), blocks(n, TILE)
    return Problem(
        [a, b, poisoned(xp, n, n)], [n] * 3, grid, (TILE, TILE), lambda: wide(a) @ wide(b)
    )


def matmul_tiled(a, b, out):
    a_tile = cuda.shared.array((TILE, TILE), np.float32)
    b_tile = cuda.shared.array((TILE, TILE), np.float32)
    col, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    rows, inner = a.shape
    cols = b.shape[1]
    total = 0.0
    for start in range(0, inner, TILE):
        a_tile[y, x] = a[row, start + x] if row < rows and start + x < inner else 0.0
        b_tile[y, x] = b[start + y, col] if col < cols and start + y < inner else 0.0
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    if row < rows and col < cols:
        out[row, col] = total


@case(
    matmul_tiled,
    """
#define TILE 16
extern "C" __global__ void matmul_tiled(const float* a, const float* b, float* out,
                                        int rows, int inner, int cols) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int col = blockIdx.x * blockDim.x + x, row = blockIdx.y * blockDim.y + y;
    float total = 0.0f;
    for (int start = 0; start < inner; start += TILE) {
        a_tile[y][x] = row < rows && start + x < inner ? a[row * inner + start + x] : 0.0f;
        b_tile[y][x] = col < cols && start + y < inner ? b[(start + y) * cols + col] : 0.0f;
        __syncthreads();
        for (int k = 0; k < TILE; k++) total += a_tile[y][k] * b_tile[k][x];
        __syncthreads();
    }
    if (row < rows && col < cols) out[row * cols + col] = total;
}""",
)
def _(xp, small=False):
    return square_product(xp, 40 if small else 2048)

"""Dense and sparse matrices."""

import numpy as np

import ptxjit as cuda
from suite.case import Problem, blocks, case, poisoned, sized, uniform, wide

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
    return square_product(xp, sized(small, 40, 256, 2048))


def matmul_naive(a, b, out):
    col, row = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        out[row, col] = total


@case(
    matmul_naive,
    """
extern "C" __global__ void matmul_naive(const float* a, const float* b, float* out,
                                        int rows, int inner, int cols) {
    int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < rows && col < cols) {
        float total = 0.0f;
        for (int k = 0; k < inner; k++) total += a[row * inner + k] * b[k * cols + col];
        out[row * cols + col] = total;
    }
}""",
)
def _(xp, small=False):
    return square_product(xp, sized(small, 40, 256, 2048))


def matmul_accumulate(a, b, out):
    col, row = cuda.grid(2)
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = 0.0
        for k in range(a.shape[1]):
            out[row, col] += a[row, k] * b[k, col]


@case(
    matmul_accumulate,
    """
extern "C" __global__ void matmul_accumulate(const float* a, const float* b, float* out,
                                             int rows, int inner, int cols) {
    int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < rows && col < cols) {
        out[row * cols + col] = 0.0f;
        for (int k = 0; k < inner; k++) out[row * cols + col] += a[row * inner + k] * b[k * cols + col];
    }
}""",
)
def _(xp, small=False):
    return square_product(xp, sized(small, 35, 200, 1000))


def transpose_tiled(a, out):
    tile = cuda.shared.array((32, 33), np.float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * 32, cuda.blockIdx.y * 32
    for k in range(0, 32, 8):
        if top + y + k < a.shape[0] and left + x < a.shape[1]:
            tile[y + k, x] = a[top + y + k, left + x]
    cuda.syncthreads()
    for k in range(0, 32, 8):
        if left + y + k < out.shape[0] and top + x < out.shape[1]:
            out[left + y + k, top + x] = tile[x, y + k]


@case(
    transpose_tiled,
    """
extern "C" __global__ void transpose_tiled(const float* a, float* out, int rows, int cols) {
    __shared__ float tile[32][33];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 32;
    for (int k = 0; k < 32; k += 8)
        if (top + y + k < rows && left + x < cols) tile[y + k][x] = a[(top + y + k) * cols + left + x];
    __syncthreads();
    for (int k = 0; k < 32; k += 8)
        if (left + y + k < cols && top + x < rows) out[(left + y + k) * rows + top + x] = tile[x][y + k];
}""",
)
def _(xp, small=False):
    rows, cols = sized(small, (50, 70), (1600, 1200), (8000, 6000))
    a = uniform(xp, rows, cols)
    return Problem(
        [a, poisoned(xp, cols, rows)],
        [rows, cols],
        (blocks(cols, 32), blocks(rows, 32)),
        (32, 8),
        lambda: wide(a.T),
        bytes_moved=8 * a.size,
        tolerance=0,
    )


def sparse_matvec(starts, columns, values, x, out):
    row = cuda.grid(1)
    if row < out.size:
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * x[columns[at]]
        out[row] = total


@case(
    sparse_matvec,
    """
extern "C" __global__ void sparse_matvec(const int* starts, const int* columns,
        const float* values, const float* x, float* out, int rows) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows) {
        float total = 0.0f;
        for (int at = starts[row]; at < starts[row + 1]; at++) total += values[at] * x[columns[at]];
        out[row] = total;
    }
}""",
)
def _(xp, small=False):
    rows = sized(small, 700, 100_000, 3_000_000)
    lengths = np.random.default_rng(0).integers(4, 20, rows)
    starts = xp.asarray(np.concatenate([[0], lengths.cumsum()]).astype(np.int32))
    row_of = xp.asarray(np.repeat(np.arange(rows), lengths))
    columns = ((row_of + xp.random.randint(-500, 500, row_of.size)) % rows).astype(np.int32)
    values, x = uniform(xp, row_of.size), uniform(xp, rows)
    return Problem(
        [starts, columns, values, x, poisoned(xp, rows)],
        [rows],
        blocks(rows, 256),
        256,
        lambda: xp.bincount(row_of, wide(values) * x[columns]),
        bytes_moved=8 * row_of.size + 12 * rows,
    )

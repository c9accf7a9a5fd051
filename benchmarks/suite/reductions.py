"""Many inputs give few results, so threads cooperate."""

import numpy as np

import ptxjit as cuda
from suite.case import Problem, blocks, case, poisoned, sized, uniform, wide

THREADS = 256
BINS = 256


def block_sum(x, out):
    partial = cuda.shared.array(THREADS, np.float32)
    thread = cuda.threadIdx.x
    total = 0.0
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        total += x[i]
    partial[thread] = total
    cuda.syncthreads()
    half = cuda.blockDim.x // 2
    while half > 0:
        if thread < half:
            partial[thread] += partial[thread + half]
        cuda.syncthreads()
        half //= 2
    if thread == 0:
        out[cuda.blockIdx.x] = partial[0]


@case(
    block_sum,
    """
extern "C" __global__ void block_sum(const float* x, float* out, int n) {
    __shared__ float partial[256];
    int thread = threadIdx.x;
    float total = 0.0f;
    for (int i = blockIdx.x * blockDim.x + thread; i < n; i += gridDim.x * blockDim.x) total += x[i];
    partial[thread] = total;
    __syncthreads();
    for (int half = blockDim.x / 2; half > 0; half /= 2) {
        if (thread < half) partial[thread] += partial[thread + half];
        __syncthreads();
    }
    if (thread == 0) out[blockIdx.x] = partial[0];
}""",
)
def _(xp, small=False):
    n, grid = sized(small, (9000, 3), (4_000_000, 64), (100_000_000, 1024))
    x = uniform(xp, n)

    def expected():
        padded = xp.pad(wide(x), (0, -n % (grid * THREADS)))
        return padded.reshape(-1, grid, THREADS).sum(axis=(0, 2))

    return Problem([x, poisoned(xp, grid)], [n], grid, THREADS, expected, bytes_moved=4 * n)


def warp_matvec(a, x, out):
    row = cuda.grid(1) // 32
    lane = cuda.threadIdx.x % 32
    if row < a.shape[0]:
        total = 0.0
        for col in range(lane, a.shape[1], 32):
            total += a[row, col] * x[col]
        offset = 16
        while offset > 0:
            total += cuda.shfl_down_sync(0xFFFFFFFF, total, offset)
            offset //= 2
        if lane == 0:
            out[row] = total


@case(
    warp_matvec,
    """
extern "C" __global__ void warp_matvec(const float* a, const float* x, float* out,
                                       int rows, int cols) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (row < rows) {
        float total = 0.0f;
        for (int col = lane; col < cols; col += 32) total += a[row * cols + col] * x[col];
        for (int offset = 16; offset > 0; offset /= 2)
            total += __shfl_down_sync(0xFFFFFFFF, total, offset);
        if (lane == 0) out[row] = total;
    }
}""",
)
def _(xp, small=False):
    rows, cols = sized(small, (21, 300), (2000, 1000), (100_000, 1000))
    a, x = uniform(xp, rows, cols), uniform(xp, cols)
    return Problem(
        [a, x, poisoned(xp, rows)],
        [rows, cols],
        blocks(32 * rows, THREADS),
        THREADS,
        lambda: wide(a) @ wide(x),
        bytes_moved=4 * a.size,
    )


def histogram(values, counts):
    local = cuda.shared.array(BINS, np.int32)
    local[cuda.threadIdx.x] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        cuda.atomic.add(local, min(int(values[i] * BINS), BINS - 1), 1)
    cuda.syncthreads()
    cuda.atomic.add(counts, cuda.threadIdx.x, local[cuda.threadIdx.x])


@case(
    histogram,
    """
extern "C" __global__ void histogram(const float* values, int* counts, int n) {
    __shared__ int local[256];
    local[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&local[min((int)(values[i] * 256), 255)], 1);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], local[threadIdx.x]);
}""",
)
def _(xp, small=False):
    n, grid = sized(small, (9000, 3), (4_000_000, 64), (100_000_000, 1024))
    values = uniform(xp, n)
    return Problem(
        [values, xp.zeros(BINS, np.int32)],
        [n],
        grid,
        BINS,
        lambda: wide(xp.bincount(xp.minimum((values * BINS).astype(np.int32), BINS - 1))),
        bytes_moved=4 * n,
        tolerance=0,
    )

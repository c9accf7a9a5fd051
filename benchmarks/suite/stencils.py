"""Each result comes from a neighbourhood."""

import ptxjit as cuda
from suite.case import Problem, blocks, case, uniform, wide


def stencil_5_point(u, out):
    j, i = cuda.grid(2)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@case(
    stencil_5_point,
    """
extern "C" __global__ void stencil_5_point(const float* u, float* out, int rows, int cols) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (0 < i && i < rows - 1 && 0 < j && j < cols - 1) {
        int at = i * cols + j;
        out[at] = 0.2f * (u[at] + u[at - cols] + u[at + cols] + u[at - 1] + u[at + 1]);
    }
}""",
)
def _(xp, small=False):
    n = 70 if small else 8192
    u, out = uniform(xp, n, n), uniform(xp, n, n)

    def expected():
        v, result = wide(u), wide(out)
        around = v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:]
        result[1:-1, 1:-1] = 0.2 * (v[1:-1, 1:-1] + around)
        return result

    grid = blocks(n, 32), blocks(n, 8)
    return Problem([u, out], [n, n], grid, (32, 8), expected, bytes_moved=8 * n * n)

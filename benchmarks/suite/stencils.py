"""Each result comes from a neighbourhood."""

import ptxjit as cuda
from suite.case import Problem, blocks, case, poisoned, sized, uniform, wide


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
    n = sized(small, 70, 1500, 8192)
    u, out = uniform(xp, n, n), uniform(xp, n, n)

    def expected():
        v, result = wide(u), wide(out)
        around = v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:]
        result[1:-1, 1:-1] = 0.2 * (v[1:-1, 1:-1] + around)
        return result

    grid = blocks(n, 32), blocks(n, 8)
    return Problem([u, out], [n, n], grid, (32, 8), expected, bytes_moved=8 * n * n)


def heat_periodic_3d(u, alpha, out):
    x, y, z = cuda.grid(3)
    nz, ny, nx = u.shape
    if z < nz and y < ny and x < nx:
        around = u[z, y, (x - 1) % nx] + u[z, y, (x + 1) % nx]
        around += u[z, (y - 1) % ny, x] + u[z, (y + 1) % ny, x]
        around += u[(z - 1) % nz, y, x] + u[(z + 1) % nz, y, x]
        out[z, y, x] = u[z, y, x] + alpha * (around - 6.0 * u[z, y, x])


@case(
    heat_periodic_3d,
    """
#define AT(z, y, x) (((z) * ny + (y)) * nx + (x))
extern "C" __global__ void heat_periodic_3d(const float* u, float alpha, float* out,
                                            int nz, int ny, int nx) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (z < nz && y < ny && x < nx) {
        float around = u[AT(z, y, (x + nx - 1) % nx)] + u[AT(z, y, (x + 1) % nx)];
        around += u[AT(z, (y + ny - 1) % ny, x)] + u[AT(z, (y + 1) % ny, x)];
        around += u[AT((z + nz - 1) % nz, y, x)] + u[AT((z + 1) % nz, y, x)];
        out[AT(z, y, x)] = u[AT(z, y, x)] + alpha * (around - 6.0f * u[AT(z, y, x)]);
    }
}""",
)
def _(xp, small=False):
    shape = nz, ny, nx = sized(small, (5, 9, 36), (100, 120, 120), (300, 400, 400))
    u = uniform(xp, *shape)

    def expected():
        v = wide(u)
        around = sum(xp.roll(v, step, axis) for step in (-1, 1) for axis in range(3))
        return v + 0.1 * (around - 6 * v)

    grid = blocks(nx, 32), blocks(ny, 4), blocks(nz, 2)
    args = [u, 0.1, poisoned(xp, *shape)]
    return Problem(args, [*shape], grid, (32, 4, 2), expected, bytes_moved=8 * u.size)


def convolve_7x7(image, weights, out):
    x, y = cuda.grid(2)
    rows, cols = image.shape
    if y < rows and x < cols:
        radius = weights.shape[0] // 2
        total = 0.0
        for i in range(weights.shape[0]):
            for j in range(weights.shape[1]):
                row, col = y + i - radius, x + j - radius
                if 0 <= row < rows and 0 <= col < cols:
                    total += weights[i, j] * image[row, col]
        out[y, x] = total


@case(
    convolve_7x7,
    """
extern "C" __global__ void convolve_7x7(const float* image, const float* weights, float* out,
                                        int rows, int cols, int height, int width) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y < rows && x < cols) {
        int radius = height / 2;
        float total = 0.0f;
        for (int i = 0; i < height; i++)
            for (int j = 0; j < width; j++) {
                int row = y + i - radius, col = x + j - radius;
                if (0 <= row && row < rows && 0 <= col && col < cols)
                    total += weights[i * width + j] * image[row * cols + col];
            }
        out[y * cols + x] = total;
    }
}""",
)
def _(xp, small=False):
    n = sized(small, 44, 512, 4096)
    image, weights = uniform(xp, n, n), uniform(xp, 7, 7)

    def expected():
        padded = xp.pad(wide(image), 3)
        return sum(weights[i, j] * padded[i : i + n, j : j + n] for i in range(7) for j in range(7))

    args = [image, weights, poisoned(xp, n, n)]
    return Problem(args, [n, n, 7, 7], (blocks(n, 32), blocks(n, 8)), (32, 8), expected)

"""One result for each element."""

import math

import numpy as np

import ptxjit as cuda
from suite.case import Problem, blocks, case, poisoned, sized, uniform, wide


def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = a * x[i] + y[i]


@case(
    saxpy,
    """
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}""",
)
def _(xp, small=False):
    n = sized(small, 5000, 2**22, 2**26)
    x, y = uniform(xp, n), uniform(xp, n)
    return Problem(
        [0.5, x, y], [n], blocks(n, 256), 256, lambda: 0.5 * wide(x) + y, bytes_moved=12 * n
    )


def bias_relu(x, bias, out):
    col, row = cuda.grid(2)
    if row < x.shape[0] and col < x.shape[1]:
        out[row, col] = max(x[row, col] + bias[col], 0.0)


@case(
    bias_relu,
    """
extern "C" __global__ void bias_relu(const float* x, const float* bias, float* out,
                                     int rows, int cols) {
    int col = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row < rows && col < cols) out[row * cols + col] = fmaxf(x[row * cols + col] + bias[col], 0.0f);
}""",
)
def _(xp, small=False):
    rows, cols = sized(
        small, (37, 45), (2000, 1001), (10_000, 5001)
    )  # No row but the first is aligned.
    x, bias = uniform(xp, rows, cols) - 1, uniform(xp, cols)
    return Problem(
        [x, bias, poisoned(xp, rows, cols)],
        [rows, cols],
        (blocks(cols, 32), blocks(rows, 8)),
        (32, 8),
        lambda: xp.maximum(wide(x) + bias, 0),
        bytes_moved=8 * rows * cols,
    )


def greyscale(image, out):
    x, y = cuda.grid(2)
    if y < out.shape[0] and x < out.shape[1]:
        out[y, x] = (77 * image[y, x, 0] + 150 * image[y, x, 1] + 29 * image[y, x, 2]) // 256


@case(
    greyscale,
    """
extern "C" __global__ void greyscale(const unsigned char* image, unsigned char* out,
                                     int rows, int cols) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (y < rows && x < cols) {
        const unsigned char* pixel = image + 3 * (y * cols + x);
        out[y * cols + x] = (77 * pixel[0] + 150 * pixel[1] + 29 * pixel[2]) / 256;
    }
}""",
)
def _(xp, small=False):
    rows, cols = sized(small, (30, 48), (1200, 1600), (6000, 8000))
    image = xp.random.randint(0, 256, (rows, cols, 3)).astype(np.uint8)
    return Problem(
        [image, xp.zeros((rows, cols), np.uint8)],
        [rows, cols],
        (blocks(cols, 32), blocks(rows, 8)),
        (32, 8),
        lambda: (image * xp.array([77.0, 150.0, 29.0])).sum(axis=2) // 256,
        bytes_moved=4 * rows * cols,
        tolerance=0,
    )


def gelu(x, out):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        v = x[i]
        out[i] = 0.5 * v * (1.0 + math.tanh(0.7978846 * (v + 0.044715 * v**3)))


@case(
    gelu,
    """
extern "C" __global__ void gelu(const float* x, float* out, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float v = x[i];
        out[i] = 0.5f * v * (1.0f + tanhf(0.7978846f * (v + 0.044715f * v * v * v)));
    }
}""",
)
def _(xp, small=False):
    n = sized(small, 5000, 1_000_000, 50_000_000)
    x = 6 * uniform(xp, n) - 3

    def expected():
        v = wide(x)
        return 0.5 * v * (1 + xp.tanh(0.7978846 * (v + 0.044715 * v**3)))

    grid = sized(small, 3, 64, 1024)
    return Problem([x, poisoned(xp, n)], [n], grid, 256, expected, bytes_moved=8 * n)


def black_scholes(price, strike, years, rate, volatility, out):
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(price[i] / strike[i]) + rate * years[i]) / spread + 0.5 * spread
        d2 = d1 - spread
        discounted = strike[i] * math.exp(-rate * years[i])
        out[i] = 0.5 * (
            price[i] * math.erfc(-0.70710678 * d1) - discounted * math.erfc(-0.70710678 * d2)
        )


@case(
    black_scholes,
    """
extern "C" __global__ void black_scholes(const float* price, const float* strike,
        const float* years, float rate, float volatility, float* out, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float spread = volatility * sqrtf(years[i]);
        float d1 = (logf(price[i] / strike[i]) + rate * years[i]) / spread + 0.5f * spread;
        float d2 = d1 - spread;
        float discounted = strike[i] * expf(-rate * years[i]);
        out[i] = 0.5f * (price[i] * erfcf(-0.70710678f * d1) - discounted * erfcf(-0.70710678f * d2));
    }
}""",
)
def _(xp, small=False):
    n = sized(small, 3000, 1_000_000, 30_000_000)
    price, strike, years = 20 + 10 * uniform(xp, n), 20 + 10 * uniform(xp, n), 1 + uniform(xp, n)

    def expected():
        if xp is np:
            erfc = np.vectorize(math.erfc)
        else:
            from cupyx.scipy.special import erfc
        spread = 0.3 * xp.sqrt(wide(years))
        d1 = (xp.log(wide(price) / strike) + 0.02 * wide(years)) / spread + 0.5 * spread
        discounted = strike * xp.exp(-0.02 * wide(years))
        return 0.5 * (price * erfc(-d1 / 2**0.5) - discounted * erfc((spread - d1) / 2**0.5))

    args = [price, strike, years, 0.02, 0.3, poisoned(xp, n)]
    return Problem(args, [n], sized(small, 2, 64, 1024), 256, expected, bytes_moved=16 * n)

"""One result for each element."""

import ptxjit as cuda
from suite.case import Problem, blocks, case, uniform, wide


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
    n = 5000 if small else 2**26
    x, y = uniform(xp, n), uniform(xp, n)
    return Problem(
        [0.5, x, y], [n], blocks(n, 256), 256, lambda: 0.5 * wide(x) + y, bytes_moved=12 * n
    )

"""The sanitizer finds a race that a test could pass by luck, and shows both of its lines."""

import numpy as np

import ptxjit

SIZE = 64


@ptxjit.jit(sanitize=True)  # Or PTXJIT_SANITIZE=1, for every kernel. It runs on the CPU.
def running_sum(x, careful):
    sums = ptxjit.shared.array(SIZE, x.dtype)
    t = ptxjit.threadIdx.x
    sums[t] = x[t]
    distance = 1
    while distance < SIZE:
        ptxjit.syncthreads()
        earlier = sums[t - distance] if t >= distance else 0
        if careful:
            ptxjit.syncthreads()  # Without this, a thread may write what another has yet to read.
        sums[t] += earlier
        distance *= 2
    x[t] = sums[t]


x = np.arange(SIZE)

try:
    running_sum[1, SIZE](x.copy(), careful=False)
except ptxjit.SanitizerError as error:
    assert error.array == "sums"
    print(error)
else:
    raise AssertionError("the race was not found")

running_sum[1, SIZE](x, careful=True)
np.testing.assert_array_equal(x, np.arange(SIZE).cumsum())
print("With the second barrier there is no race, and the sums are right")

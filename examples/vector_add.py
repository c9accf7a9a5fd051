"""The smallest kernel: NumPy arrays in, results out."""

import numpy as np

import ptxjit


@ptxjit.jit
def add(a, b, out):
    i = ptxjit.grid(1)
    if i < out.size:
        out[i] = a[i] + b[i]


n = 1_000_000
rng = np.random.default_rng(0)
a, b = rng.random((2, n), np.float32)
out = np.zeros(n, np.float32)

add[(n + 255) // 256, 256](a, b, out)

np.testing.assert_array_equal(out, a + b)
print(f"Added {n:,} numbers correctly on: {ptxjit.get_current_device().name}")

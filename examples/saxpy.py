"""Device arrays: data stays on the device between launches."""

import numpy as np

import ptxjit


@ptxjit.jit
def saxpy(a, x, y):
    i = ptxjit.grid(1)
    if i < y.size:
        y[i] = a * x[i] + y[i]


n = 1_000_000
x = np.random.default_rng(0).random(n, np.float32)
x_device = ptxjit.to_device(x)
y_device = ptxjit.to_device(np.ones(n, np.float32))

for _ in range(10):
    saxpy[(n + 255) // 256, 256](0.5, x_device, y_device)

np.testing.assert_allclose(y_device.copy_to_host(), 5 * x + 1, rtol=1e-5)
assert "f64" not in saxpy.inspect_ptx()  # 0.5 yields to float32.
print(f"Ten saxpy launches were right on: {ptxjit.get_current_device().name}")

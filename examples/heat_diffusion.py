"""Time stepping: a stencil reads one device array and writes another, and then they swap."""

import numpy as np
from _png import save_png

import ptxjit

SIZE, STEPS, FRAMES = 192, 150, 4
RATE = 0.2  # Above 0.25 the scheme is unstable.


@ptxjit.jit
def diffuse(old, new):
    x, y = ptxjit.grid(2)
    rows, columns = old.shape
    if y < rows and x < columns:
        # The plate's edges are joined, and an index of -1 means what it does in Python.
        around = old[y - 1, x] + old[(y + 1) % rows, x] + old[y, x - 1] + old[y, (x + 1) % columns]
        new[y, x] = old[y, x] + RATE * (around - 4 * old[y, x])


plate = np.zeros((SIZE, SIZE), np.float32)
plate[30:160, 40:70] = plate[130:160, 40:150] = plate[40:80, 115:155] = 1

old, new = ptxjit.to_device(plate), ptxjit.device_array_like(plate)
step = diffuse[((SIZE + 31) // 32, (SIZE + 7) // 8), (32, 8)]
frames = [plate]
while len(frames) < FRAMES:
    for _ in range(STEPS):
        step(old, new)  # This only queues the launch.
        old, new = new, old
    frames.append(old.copy_to_host())  # This waits.

# Each step shrinks each Fourier mode by a known factor.
waves = np.cos(2 * np.pi * np.fft.fftfreq(SIZE))
factor = 1 + 2 * RATE * (waves[:, None] + waves - 2)
for index, frame in enumerate(frames):
    exact = np.fft.ifft2(np.fft.fft2(plate) * factor ** (index * STEPS)).real
    np.testing.assert_allclose(frame, exact, atol=1e-5)
print("Wrote", save_png("heat_diffusion.png", np.hstack(frames)))

"""A 2-D grid with a thread for each pixel, and a function that Python and the kernel share."""

import numpy as np
from _png import save_png

import ptxjit

LIMIT = 200
WIDTH, HEIGHT = 900, 600


def escape_time(row, column):
    c = complex(3.3 * column / WIDTH - 2.3, 2.2 * row / HEIGHT - 1.1)
    z = 0j
    for step in range(LIMIT):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag > 4:
            return step
    return LIMIT


@ptxjit.jit(fma=False)  # Round each product as Python does, since the orbits are chaotic.
def draw(image):
    column, row = ptxjit.grid(2)  # x comes first. Along a row, a warp's stores are neighbours.
    if row < HEIGHT and column < WIDTH:
        image[row, column] = escape_time(row, column)


image = np.zeros((HEIGHT, WIDTH), np.uint8)

draw[((WIDTH + 31) // 32, (HEIGHT + 7) // 8), (32, 8)](image)

sample = [[escape_time(y, x) for x in range(0, WIDTH, 15)] for y in range(0, HEIGHT, 15)]
np.testing.assert_array_equal(image[::15, ::15], sample)
print("Wrote", save_png("mandelbrot.png", np.sqrt(image % LIMIT / 64)))

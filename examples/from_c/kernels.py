"""The kernel that launch.c runs. That file says how to export it."""

import ptxjit as cuda


@cuda.jit("void(float32[:, ::1], float32, float32[::1])")
def scaled_row_sums(matrix, scale, sums):
    assert len(sums) == len(matrix)
    row = cuda.grid(1)
    if row < len(matrix):
        sums[row] = scale * matrix[row].sum()

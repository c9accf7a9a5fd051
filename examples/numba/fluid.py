"""A lid-driven cavity by Chorin's projection method, written for numba.cuda.

    python fluid.py                  # With Numba.
    python -m ptxjit run fluid.py    # With ptxjit.

The velocities live on a staggered grid. Each step advects and diffuses them, solves for the
pressure by Jacobi sweeps in shared memory, and subtracts its gradient. A dye rides on the flow.
"""

import argparse
import math
import time
import warnings
from collections import namedtuple

import numpy as np
from numba import cuda, float32, int32, njit, vectorize, void
from numba.core.errors import NumbaPerformanceWarning

warnings.simplefilter("ignore", category=NumbaPerformanceWarning)
cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = 0

TILE = 16
HALO = TILE + 2
REDUCE_THREADS = 128
LID_SPEED = 1.0
DAMPING = 0.8

Params = namedtuple("Params", "h dt viscosity")


@njit(fastmath=True, cache=False)
def lerp(a, b, t):
    return a + t * (b - a)


@cuda.jit(device=True, inline=True)
def clamp(x, low, high):
    return max(low, min(x, high))


@cuda.jit("float32(float32[:, ::1], float32, float32)", device=True)
def sample(field, y, x):
    """Bilinear interpolation, in units of cells."""
    rows, columns = field.shape
    y = clamp(y, 0.0, rows - 1.001)
    x = clamp(x, 0.0, columns - 1.001)
    top, left = math.floor(y), math.floor(x)
    j, i = int(top), int(left)
    below = lerp(field[j, i], field[j, i + 1], x - left)
    above = lerp(field[j + 1, i], field[j + 1, i + 1], x - left)
    return lerp(below, above, y - top)


@cuda.jit(device=True)
def transported(centre, west, east, south, north, across, up, params):
    """One explicit step of upwind advection and diffusion."""
    along_x = centre - west if across > 0 else east - centre
    along_y = centre - south if up > 0 else north - centre
    advection = (across * along_x + up * along_y) / params.h
    diffusion = (west + east + south + north - 4 * centre) / params.h**2
    return centre + params.dt * (params.viscosity * diffusion - advection)


@cuda.jit
def predict(u, v, u_next, v_next, params):
    """`u` is (n, n + 1) and `v` is (n + 1, n). The faces on the walls stay zero."""
    i, j = cuda.grid(2)
    n = u.shape[0]
    if i >= n or j >= n:
        return
    if i > 0:
        here = u[j, i]
        south = u[j - 1, i] if j > 0 else -here
        north = u[j + 1, i] if j < n - 1 else 2 * LID_SPEED - here
        up = 0.25 * (v[j, i - 1] + v[j, i] + v[j + 1, i - 1] + v[j + 1, i])
        u_next[j, i] = transported(here, u[j, i - 1], u[j, i + 1], south, north, here, up, params)
    if j > 0:
        here = v[j, i]
        west = v[j, i - 1] if i > 0 else -here
        east = v[j, i + 1] if i < n - 1 else -here
        across = 0.25 * (u[j - 1, i] + u[j - 1, i + 1] + u[j, i] + u[j, i + 1])
        v_next[j, i] = transported(here, west, east, v[j - 1, i], v[j + 1, i], across, here, params)


@cuda.jit(void(float32[:, ::1], float32[:, ::1], float32[:, ::1]))
def divergence(u, v, out):
    i, j = cuda.grid(2)
    if j < out.shape[0] and i < out.shape[1]:
        out[j, i] = u[j, i + 1] - u[j, i] + v[j + 1, i] - v[j, i]


@cuda.jit(void(float32[:, ::1], float32[:, ::1], float32[:, ::1], int32), max_registers=64)
def jacobi(pressure, source, out, n):
    tile = cuda.shared.array(shape=(HALO, HALO), dtype=float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    # Clamping repeats the edge, which makes the gradient zero at the walls.
    for k in range(ty * TILE + tx, HALO * HALO, TILE * TILE):
        row, column = divmod(k, HALO)
        tile[row, column] = pressure[
            clamp(top + row - 1, 0, n - 1), clamp(left + column - 1, 0, n - 1)
        ]
    cuda.syncthreads()
    j, i = top + ty, left + tx
    if j < n and i < n:
        around = tile[ty, tx + 1] + tile[ty + 2, tx + 1] + tile[ty + 1, tx] + tile[ty + 1, tx + 2]
        out[j, i] = lerp(tile[ty + 1, tx + 1], (around - source[j, i]) / 4, DAMPING)


@cuda.jit
def project(u, v, pressure):
    i, j = cuda.grid(2)
    if j < pressure.shape[0] and i < pressure.shape[1]:
        if i > 0:
            u[j, i] -= pressure[j, i] - pressure[j, i - 1]
        if j > 0:
            v[j, i] -= pressure[j, i] - pressure[j - 1, i]


@cuda.jit
def carry_dye(dye, u, v, out, cells_per_step):
    i, j = cuda.grid(2)
    if j < dye.shape[0] and i < dye.shape[1]:
        across = 0.5 * (u[j, i] + u[j, i + 1])
        up = 0.5 * (v[j, i] + v[j + 1, i])
        out[j, i] = sample(dye, j - up * cells_per_step, i - across * cells_per_step)


@cuda.jit
def largest_magnitude(values, result):
    partial = cuda.shared.array(0, dtype=np.float32)
    thread = cuda.threadIdx.x
    best = float32(0)
    for k in range(cuda.grid(1), len(values), cuda.gridsize(1)):
        best = max(best, abs(values[k]))
    partial[thread] = best
    cuda.syncthreads()
    stride = cuda.blockDim.x // 2
    while stride > 0:
        if thread < stride:
            partial[thread] = max(partial[thread], partial[thread + stride])
        cuda.syncthreads()
        stride >>= 1
    if thread == 0:
        cuda.atomic.max(result, 0, partial[0])


@vectorize(["float64(float32)"], target="cuda")
def half_square(speed):
    return 0.5 * speed * speed


@cuda.reduce
def total(a, b):
    return a + b


class Cavity:
    def __init__(self, n, reynolds, sweeps):
        self.n, self.sweeps = n, sweeps
        h, viscosity = 1 / n, LID_SPEED / reynolds
        self.params = Params(h, 0.2 * min(h / LID_SPEED, h * h / viscosity), viscosity)
        self.stream = cuda.stream()
        blocks = math.ceil(n / TILE)
        self.shape = (blocks, blocks), (TILE, TILE), self.stream
        self.u, self.u_next = self.zeros(n, n + 1), self.zeros(n, n + 1)
        self.v, self.v_next = self.zeros(n + 1, n), self.zeros(n + 1, n)
        self.pressure, self.source = self.zeros(n, n), self.zeros(n, n)
        self.spare = cuda.device_array_like(self.pressure, stream=self.stream)
        self.dye = cuda.to_device(stripes(n), stream=self.stream)

    def zeros(self, *shape):
        return cuda.to_device(np.zeros(shape, dtype=np.float32), stream=self.stream)

    def step(self):
        predict[self.shape](self.u, self.v, self.u_next, self.v_next, self.params)
        self.u, self.u_next, self.v, self.v_next = self.u_next, self.u, self.v_next, self.v
        divergence[self.shape](self.u, self.v, self.source)
        sweep = jacobi[self.shape]
        for _ in range(self.sweeps):
            sweep(self.pressure, self.source, self.spare, self.n)
            self.pressure, self.spare = self.spare, self.pressure
        project[self.shape](self.u, self.v, self.pressure)
        carry_dye[self.shape](self.dye, self.u, self.v, self.spare, self.params.dt * self.n)
        self.dye, self.spare = self.spare, self.dye

    def worst_divergence(self):
        divergence[self.shape](self.u, self.v, self.source)
        result = self.zeros(1)
        largest_magnitude[8, REDUCE_THREADS, self.stream, 4 * REDUCE_THREADS](
            self.source.ravel(), result
        )
        self.stream.synchronize()
        return result[0]

    def energy(self):
        self.stream.synchronize()
        return sum(total(half_square(part.ravel())) for part in (self.u, self.v)) / self.n**2


def stripes(n):
    return np.tile((np.arange(n) * 8 // n % 2).astype(np.float32), (n, 1))


def reference(n, params, sweeps, steps):
    """The same scheme on whole arrays, in doubles."""

    def advance(f, south, north, across, up):
        """For the inner columns of `f`, whose rows beyond the walls are `south` and `north`."""
        padded = np.vstack([south, f, north])
        here, west, east = f[:, 1:-1], f[:, :-2], f[:, 2:]
        below, above = padded[:-2, 1:-1], padded[2:, 1:-1]
        advection = across * np.where(across > 0, here - west, east - here)
        advection += up * np.where(up > 0, here - below, above - here)
        diffusion = (west + east + below + above - 4 * here) / params.h**2
        return here + params.dt * (params.viscosity * diffusion - advection / params.h)

    def corners(f):
        return (f[:-1, :-1] + f[:-1, 1:] + f[1:, :-1] + f[1:, 1:]) / 4

    u, v, pressure = np.zeros((n, n + 1)), np.zeros((n + 1, n)), np.zeros((n, n))
    for _ in range(steps):
        inner_u = advance(u, -u[0], 2 * LID_SPEED - u[-1], u[:, 1:-1], corners(v))
        v[1:-1] = advance(v.T, -v.T[0], -v.T[-1], v.T[:, 1:-1], corners(u.T)).T
        u[:, 1:-1] = inner_u
        source = np.diff(u, axis=1) + np.diff(v, axis=0)
        for _ in range(sweeps):
            p = np.pad(pressure, 1, mode="edge")
            around = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]
            pressure += DAMPING * ((around - source) / 4 - pressure)
        u[:, 1:-1] -= np.diff(pressure, axis=1)
        v[1:-1] -= np.diff(pressure, axis=0)
    return u, v


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="a size that suits a CPU")
    parser.add_argument("--save", help="write the results to this .npz file")
    args = parser.parse_args()
    n, sweeps, steps = (24, 10, 12) if args.small else (120, 40, 100)

    device = cuda.get_current_device()
    assert TILE * TILE <= device.MAX_THREADS_PER_BLOCK
    cavity = Cavity(n, reynolds=100, sweeps=sweeps)
    cavity.step()
    cuda.synchronize()
    started = time.perf_counter()
    with cuda.defer_cleanup(), cavity.stream.auto_synchronize():
        for _ in range(steps - 1):
            cavity.step()
    seconds = time.perf_counter() - started

    results = {name: getattr(cavity, name).copy_to_host() for name in ("u", "v", "dye")}
    results.update(energy=cavity.energy(), divergence=cavity.worst_divergence())
    u, v = reference(n, cavity.params, sweeps, steps)
    np.testing.assert_allclose(results["u"], u, atol=1e-5)
    np.testing.assert_allclose(results["v"], v, atol=1e-5)
    assert math.isclose(results["energy"], (np.sum(u**2) + np.sum(v**2)) / 2 / n**2, rel_tol=1e-4)
    worst = abs(np.diff(u, axis=1) + np.diff(v, axis=0)).max()
    assert math.isclose(results["divergence"], worst, abs_tol=1e-5)
    assert 0 <= results["dye"].min() and results["dye"].max() <= 1
    assert abs(results["dye"] - stripes(n)).max() > 0.1
    print(f"{steps} steps on {n} x {n} cells: energy {results['energy']:.6f}, {seconds:.3f} s")
    if args.save:
        np.savez(args.save, **results)


if __name__ == "__main__":
    main()

"""Checks and times gradients on the GPU: a wave equation, RMSNorm, products and a convolution.

PYTHONPATH=. python benchmarks/gradients.py
"""

import math
import operator
import time

import numpy as np
from drafts import DRAFTS

import ptxjit

STEPS, BLOCK = 40, 256
EPSILON = np.float32(1e-6)


@ptxjit.jit
def wave_step(previous, current, following, speed):
    x, y = ptxjit.grid(2)
    if 0 < y < current.shape[0] - 1 and 0 < x < current.shape[1] - 1:
        here = current[y, x]
        around = current[y - 1, x] + current[y + 1, x] + current[y, x - 1] + current[y, x + 1]
        following[y, x] = 2 * here - previous[y, x] + speed[y, x] * (around - 4 * here)


@ptxjit.jit
def rms_norm(x, weight, out):
    row, width = ptxjit.blockIdx.x, x.shape[1]
    squares = np.float32(0)
    for at in range(ptxjit.threadIdx.x, width, ptxjit.blockDim.x):
        squares += x[row, at] * x[row, at]
    mean = ptxjit.block.reduce(squares, operator.add) / np.float32(width)
    scale = np.float32(1) / math.sqrt(mean + EPSILON)
    for at in range(ptxjit.threadIdx.x, width, ptxjit.blockDim.x):
        out[row, at] = x[row, at] * scale * weight[at]


class Wave:
    def __init__(self, size):
        rng = np.random.default_rng(0)
        self.start = np.pad(rng.normal(size=(size - 2, size - 2)), 1).astype(np.float32)
        self.speeds = rng.uniform(0.1, 0.3, (size, size)).astype(np.float32)
        self.weights = rng.normal(size=(size, size)).astype(np.float32)
        self.fields = [ptxjit.to_device(self.start) for _ in range(3)]
        self.speed, self.seed = map(ptxjit.to_device, (self.speeds, self.weights))
        self.step = wave_step[(-(-size // 32), -(-size // 8)), (32, 8)]

    def forward(self):
        previous, current, following = self.fields
        for _ in range(STEPS):
            self.step(previous, current, following, self.speed)
            previous, current, following = current, following, previous
        return current

    def record(self):
        with ptxjit.Tape() as self.tape:
            self.last = self.forward()

    def differentiate(self):
        return self.tape.gradient(self.last, [self.speed, self.fields[1]], self.seed)

    def both(self):
        self.record()
        return self.differentiate()

    def expected(self, xp):
        """Both gradients, by the adjoint equation in the array library `xp`."""

        def laplacian(u):
            inner = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
            return xp.pad(inner, 1)

        start, speed, later = map(xp.asarray, (self.start, self.speeds, self.weights))
        history = [start, start]
        for _ in range(STEPS - 1):
            history.append(2 * history[-1] - history[-2] + speed * laplacian(history[-1]))
        later, by_speed, by_current = xp.pad(later[1:-1, 1:-1], 1), 0, 0
        for field in reversed(history[1:]):
            by_speed += later * laplacian(field)
            later, by_current = by_current + 2 * later + laplacian(speed * later), -later
        return by_speed, later

    def check(self, xp):
        for found, expected in zip(self.both(), self.expected(xp), strict=True):
            assert_close(xp.asarray(found)[1:-1, 1:-1], expected[1:-1, 1:-1])


class RmsNorm:
    def __init__(self, x, weight, seed):
        self.x, self.weight, self.seed = map(ptxjit.to_device, (x, weight, seed))
        self.out = ptxjit.device_array_like(x)
        with ptxjit.Tape() as self.tape:
            rms_norm[len(x), BLOCK](self.x, self.weight, self.out)

    def differentiate(self):
        return self.tape.gradient(self.out, [self.x, self.weight], self.seed)

    def check(self, xp):
        x, weight, seed = (xp.asarray(each) for each in (self.x, self.weight, self.seed))
        scale = 1 / xp.sqrt((x * x).mean(1, keepdims=True) + EPSILON)
        along = (seed * weight * x).mean(1, keepdims=True)
        expected = scale * (seed * weight - x * scale**2 * along), (seed * x * scale).sum(0)
        for found, wanted in zip(self.differentiate(), expected, strict=True):
            assert_close(xp.asarray(found), wanted)


def assert_close(found, expected):
    error, size = (float((each**2).sum()) ** 0.5 for each in (found - expected, expected))
    assert error <= 1e-4 * size, (error, size)


def wall_milliseconds(works, rounds=41):
    """For each, the medians of its time from an idle GPU to an idle GPU, and of the host's part.

    Rounds alternate between them, since the host's speed drifts.
    """
    times = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            ptxjit.synchronize()
            start = time.perf_counter()
            work()
            queued = time.perf_counter()
            ptxjit.synchronize()
            times[name].append((time.perf_counter() - start, queued - start))
    return {name: 1e3 * np.median(each, axis=0) for name, each in times.items()}


def time_wave(cupy):
    wave = Wave(2048)
    wave.check(cupy)
    wave.both(), ptxjit.wait_for_compiles(), wave.both()
    print(f"Wave equation, {STEPS} steps of 2048 x 2048 float32")
    parts = "forward", "record", "differentiate", "both"
    times = wall_milliseconds({name: getattr(wave, name) for name in parts})
    for name, (whole, host) in times.items():
        ratio = whole / times["forward"][0]
        print(f"  {name:14} {whole:6.3f} ms, {ratio:5.2f} times forward; host {host:6.3f} ms")
    replays = {}
    for name in "forward", "both":
        with ptxjit.capture() as graph:
            getattr(wave, name)()
        replays[name] = graph.launch
    forward, both = (whole for whole, _ in wall_milliseconds(replays).values())
    print(f"  As graphs, {forward:.3f} ms and {both:.3f} ms, {both / forward:.2f} times forward")


def time_rms_norm(cupy, torch, rows, width):
    from timing import median_times

    x, seed = (torch.randn(rows, width, device="cuda") for _ in range(2))
    weight = torch.randn(width, device="cuda")
    ours = RmsNorm(x, weight, seed)
    ours.check(cupy)
    leaves = x.requires_grad_(), weight.requires_grad_()
    out = torch.nn.functional.rms_norm(x, (width,), weight, float(EPSILON))

    def theirs():
        return torch.autograd.grad(out, leaves, seed, retain_graph=True)

    times = median_times({"ptxjit": ours.differentiate, "PyTorch": theirs})
    print(
        f"RMSNorm backward, {rows} x {width} float32: {times['ptxjit']:.3f} ms, "
        f"PyTorch {times['PyTorch']:.3f} ms, ratio {times['ptxjit'] / times['PyTorch']:.2f}"
    )


def time_draft(torch, name, size="full"):
    """The gradients by all the inputs of a first draft, checked against PyTorch's in float64."""
    draft = DRAFTS[name]
    problem, kernel = draft.problem(size), ptxjit.jit(draft.kernel)
    given = problem.on_host()
    args = [ptxjit.to_device(each) if isinstance(each, np.ndarray) else each for each in given]
    result, launch = args[problem.result], kernel[problem.grid, problem.block]
    seed = ptxjit.to_device(np.random.default_rng(1).normal(size=result.shape).astype(np.float32))
    with ptxjit.Tape() as tape:
        launch(*args)

    def differentiate():
        return tape.gradient(result, problem.inputs(args), seed)

    def widened(array):
        return torch.from_dlpack(array).double()

    leaves = [widened(each).requires_grad_() for each in problem.inputs(args)]
    reference = next(iter(problem.library.values()))(torch, *leaves)
    expected = torch.autograd.grad(reference, leaves, widened(seed))
    for found, wanted in zip(differentiate(), expected, strict=True):
        assert_close(widened(found), wanted)
    ptxjit.wait_for_compiles()
    times = wall_milliseconds({"forward": lambda: launch(*args), "gradient": differentiate}, 11)
    forward, gradient = (whole for whole, _ in times.values())
    print(f"{name}: gradient {gradient:.3f} ms, {gradient / forward:.1f} times forward")


def main():
    import cupy
    import torch

    print(ptxjit.get_current_device().name)
    time_wave(cupy)
    for shape in (8192, 4096), (32768, 1024):
        time_rms_norm(cupy, torch, *shape)
    for name in "matmul", "tiled_x_columns", "conv_layer":
        time_draft(torch, name)


if __name__ == "__main__":
    main()

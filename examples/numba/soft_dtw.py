"""Soft dynamic time warping as a PyTorch loss, written for numba.cuda.

    python soft_dtw.py                  # With Numba.
    python -m ptxjit run soft_dtw.py    # With ptxjit.

The loss is that of Cuturi and Blondel, "Soft-DTW: a differentiable loss function for time-series",
2017. One block aligns one pair of series, and walks the table an antidiagonal at a time.
"""

import argparse
import math
import time

import numba
import numpy as np
import torch
from numba import cuda

cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = 0

FULL_MASK = 0xFFFFFFFF
FEATURES = 3
MAX_THREADS = cuda.get_current_device().MAX_THREADS_PER_BLOCK


@numba.njit(inline="always")
def outside_band(i, j, band):
    return band > 0 and abs(i - j) > band


@cuda.jit(device=True)
def soft_minimum(a, b, c, gamma):
    least = min(a, b, c)
    if math.isinf(least):
        return least
    weight = 0.0
    for value in (a, b, c):
        weight += math.exp((least - value) / gamma)
    return least - gamma * math.log(weight)


@cuda.jit
def pairwise_costs(x, y, costs):
    """The squared distance between each point of `x[b]` and each of `y[b]`."""
    j, i, b = cuda.grid(3)
    if i >= costs.shape[1] or j >= costs.shape[2]:
        return
    gap = cuda.local.array(FEATURES, dtype=numba.float32)
    for k, (p, q) in enumerate(zip(x[b, i], y[b, j])):  # noqa: B905
        gap[k] = p - q
    cost = numba.float32(0)
    for k in range(FEATURES):
        cost += gap[k] ** 2
    costs[b, i, j] = cost


@cuda.jit
def forward_pass(costs, table, gamma, band):
    """`table[b, i + 1, j + 1]` becomes the soft cost of aligning the series up to `i` and `j`."""
    b = cuda.blockIdx.x
    cost, best = costs[b], table[b]
    n, m = cost.shape
    for diagonal in range(n + m - 1):
        for i in range(cuda.threadIdx.x, n, cuda.blockDim.x):
            j = diagonal - i
            if 0 <= j < m and not outside_band(i, j, band):
                before = soft_minimum(best[i, j], best[i, j + 1], best[i + 1, j], gamma)
                best[i + 1, j + 1] = cost[i, j] + before
        cuda.syncthreads()


@cuda.jit
def backward_pass(costs, table, alignment, gamma, band):
    """`alignment[b, i, j]` becomes the derivative of the loss by `costs[b, i, j]`."""
    b = cuda.blockIdx.x
    n, m = costs.shape[1:]
    for diagonal in range(n + m - 2, -1, -1):
        for i in range(cuda.threadIdx.x, n, cuda.blockDim.x):
            j = diagonal - i
            if j < 0 or j >= m or outside_band(i, j, band):
                continue
            share = 1.0 if (i, j) == (n - 1, m - 1) else 0.0
            for down, right in ((1, 0), (0, 1), (1, 1)):
                p, q = i + down, j + right
                if p < n and q < m and not outside_band(p, q, band):
                    slack = table[b, p + 1, q + 1] - costs[b, p, q] - table[b, i + 1, j + 1]
                    share += alignment[b, p, q] * math.exp(slack / gamma)
            alignment[b, i, j] = share
        cuda.syncthreads()


@cuda.jit(device=True)
def warp_sum(value):
    offset = cuda.warpsize // 2
    while offset:
        value += cuda.shfl_down_sync(FULL_MASK, value, offset)
        offset //= 2
    return value


@cuda.jit
def point_gradients(x, y, alignment, upstream, out):
    """One warp sums the pull of every point of `y[b]` on the point `x[b, i]`."""
    i, b = cuda.blockIdx.x, cuda.blockIdx.y
    for k in range(x.shape[-1]):
        pull = 0.0
        for j in range(cuda.laneid, y.shape[1], cuda.warpsize):
            pull += 2 * alignment[b, i, j] * (x[b, i, k] - y[b, j, k])
        pull = warp_sum(pull)
        if cuda.laneid == 0:
            out[b, i, k] = upstream[b] * pull


def current_stream(tensor):
    if not tensor.is_cuda:
        return 0  # Then a launch waits, as tensors on the host need.
    return cuda.external_stream(torch.cuda.current_stream(tensor.device).cuda_stream)


def views(*tensors):
    return [cuda.as_cuda_array(tensor.detach()) for tensor in tensors]


class SoftDTW(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, gamma, band):
        (batch, n, _), m = x.shape, y.shape[1]
        stream = current_stream(x)
        costs = x.new_empty(batch, n, m)
        table = torch.full((batch, n + 1, m + 1), math.inf, dtype=torch.float64, device=x.device)
        table[:, 0, 0] = 0
        blocks = ((m + 15) // 16, (n + 15) // 16, batch)
        pairwise_costs[blocks, (16, 16, 1), stream](*views(x, y, costs))
        threads = min(n, MAX_THREADS // 4)
        forward_pass[batch, threads, stream](*views(costs, table), gamma, band)
        ctx.save_for_backward(x, y, costs, table)
        ctx.settings = threads, gamma, band
        return table[:, -1, -1].to(x.dtype)

    @staticmethod
    def backward(ctx, upstream):
        x, y, costs, table = ctx.saved_tensors
        threads, gamma, band = ctx.settings
        batch, stream = len(x), current_stream(x)
        alignment = torch.zeros_like(costs)
        backward_pass[batch, threads, stream](*views(costs, table, alignment), gamma, band)
        gradients = []
        for mine, other, weights in (x, y, alignment), (y, x, alignment.transpose(1, 2)):
            out = torch.empty_like(mine)
            point_gradients[(mine.shape[1], batch), 32, stream](
                *views(mine, other, weights, upstream.contiguous(), out)
            )
            gradients.append(out)
        return *gradients, None, None


class SoftDTWLoss(torch.nn.Module):
    """With the costs of each series against itself taken off, so that a match scores zero."""

    def __init__(self, gamma=1.0, band=0):
        super().__init__()
        self.gamma, self.band = gamma, band

    def forward(self, x, y):
        def cost(a, b):
            return SoftDTW.apply(a, b, self.gamma, self.band)

        return (cost(x, y) - (cost(x, x) + cost(y, y)) / 2).mean()


def reference(x, y, gamma, band):
    """The recurrence in plain PyTorch, which autograd differentiates."""
    costs = ((x[:, :, None] - y[:, None]) ** 2).sum(-1)
    best = {(-1, -1): costs.new_zeros(len(x))}
    for i in range(x.shape[1]):
        for j in range(y.shape[1]):
            if not band or abs(i - j) <= band:
                cells = (i - 1, j - 1), (i - 1, j), (i, j - 1)
                before = torch.stack([best[cell] for cell in cells if cell in best])
                best[i, j] = costs[:, i, j] - gamma * torch.logsumexp(-before / gamma, 0)
    return best[x.shape[1] - 1, y.shape[1] - 1]


def series(rng, batch, length, device):
    times = np.linspace(0, 1, length)[:, None] ** rng.uniform(0.6, 1.6, (batch, 1, 1))
    values = np.sin(2 * np.pi * times * np.arange(1, FEATURES + 1))
    values += 0.1 * rng.normal(size=values.shape)
    return torch.tensor(values, dtype=torch.float32, device=device)


def check_against_autograd(rng, device):
    x, y = series(rng, 2, 9, device), series(rng, 2, 11, device)
    weights = torch.tensor([1.0, -2.0])
    for gamma, band in (1.0, 0), (0.1, 3):
        ours = [each.clone().requires_grad_() for each in (x, y)]
        plain = [each.cpu().double().requires_grad_() for each in (x, y)]
        got, expected = SoftDTW.apply(*ours, gamma, band), reference(*plain, gamma, band)
        got.backward(weights.to(device))
        expected.backward(weights.double())
        compared = (got, expected), (ours[0].grad, plain[0].grad), (ours[1].grad, plain[1].grad)
        for a, b in compared:
            np.testing.assert_allclose(a.detach().cpu(), b.detach(), rtol=1e-4, atol=1e-5)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="a size that suits a CPU")
    parser.add_argument("--save", help="write the results to this .npz file")
    args = parser.parse_args()
    batch, length, steps = (3, 20, 5) if args.small else (32, 300, 20)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    rng = np.random.default_rng(0)
    check_against_autograd(rng, device)

    # Gradient descent finds the series that is closest to them all.
    targets = series(rng, batch, length, device)
    average = torch.zeros(length, FEATURES, device=device, requires_grad=True)
    criterion = SoftDTWLoss(gamma=1.0, band=length // 3)
    losses = []
    times = []
    for _ in range(steps):
        started = time.perf_counter()
        loss = criterion(average.expand(batch, -1, -1).contiguous(), targets)
        (gradient,) = torch.autograd.grad(loss, average)
        with torch.no_grad():
            average -= 0.05 * gradient
        losses.append(loss.item())
        times.append(time.perf_counter() - started)

    assert losses[-1] < 0.8 * losses[0]
    print(f"{steps} steps took the loss from {losses[0]:.3f} to {losses[-1]:.3f}")
    print(f"The first took {times[0]:.3f} s, and the others {sum(times[1:]):.3f} s")
    if args.save:
        np.savez(args.save, losses=losses, average=average.detach().cpu().numpy())


if __name__ == "__main__":
    main()

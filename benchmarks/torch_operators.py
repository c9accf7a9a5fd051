"""Checks and times operators with derived gradients on the GPU, beside PyTorch's own.

PYTHONPATH=. python benchmarks/torch_operators.py
"""

import functools
import math

import torch
from gradients import BLOCK, EPSILON, rms_norm as rms_norm_kernel
from timing import median_times

import ptxjit


@ptxjit.jit
def swish_kernel(x, out):
    i = ptxjit.grid(1)
    if i < x.size:
        value = ptxjit.float32(x[i])
        out[i] = value / (1 + math.exp(-value))


@ptxjit.torch_op
def swish(x: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    swish_kernel.forall(x.numel())(x.reshape(-1), out.view(-1))
    return out


@ptxjit.torch_op
def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    rms_norm_kernel[x.shape[0], BLOCK](x, weight, out)
    return out


def rms_norm_in_torch(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, float(EPSILON))


def compare(name, ours, theirs, dtype, *shapes):
    args = [torch.randn(s, dtype=dtype, device="cuda", requires_grad=True) for s in shapes]
    seed, launchers = torch.randn_like(args[0]), {}
    for owner, function in ("ptxjit", ours), ("PyTorch", theirs):
        launchers[owner, "forward"] = functools.partial(function, *args)
        launchers[owner, "backward"] = functools.partial(
            torch.autograd.grad, function(*args), args, seed, retain_graph=True
        )
    results = (launchers[owner, "backward"]() for owner in ("ptxjit", "PyTorch"))
    for found, expected in zip(*results, strict=True):
        tolerance = 1e-4 if dtype is torch.float32 else 1e-2
        assert (found - expected).float().norm() <= tolerance * expected.float().norm()
    times = median_times(launchers, rounds=5)
    cells = (
        f"{way} {1e3 * times['ptxjit', way]:.0f} us, PyTorch {1e3 * times['PyTorch', way]:.0f}"
        for way in ("forward", "backward")
    )
    print(f"{name}, {shapes[0]}, {dtype}: {'; '.join(cells)}")


def main():
    print(ptxjit.get_current_device().name)
    silu = torch.nn.functional.silu
    compare("swish", swish, silu, torch.float32, (64,))  # The host's time alone.
    for dtype in torch.float32, torch.bfloat16:
        compare("swish", swish, silu, dtype, (16384, 4096))
        compare("RMSNorm", rms_norm, rms_norm_in_torch, dtype, (16384, 4096), (4096,))


if __name__ == "__main__":
    main()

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


def passes_of(function, args, seed, is_captured):
    """What runs the forward and the backward pass, and the gradients."""
    stream = torch.cuda.Stream() if is_captured else torch.cuda.current_stream()
    with torch.cuda.stream(stream):  # Autograd goes back to the stream of the forward pass.
        args = [each.detach().requires_grad_() for each in args]
        forward = functools.partial(function, *args)
        backward = functools.partial(torch.autograd.grad, forward(), args, seed, retain_graph=True)
        for _ in range(2):
            forward()
            gradients = backward()
            ptxjit.wait_for_compiles()
    torch.cuda.synchronize()
    if not is_captured:
        return forward, backward, gradients
    graphs = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    for graph, work in zip(graphs, (forward, backward), strict=True):
        with torch.cuda.graph(graph, stream=stream):
            gradients = work()
        graph.replay()
    graphs[1].source = backward  # The graph reads what autograd saved.
    return graphs[0].replay, graphs[1].replay, gradients


def compare(name, ours, theirs, dtype, *shapes, is_captured=True):
    args = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
    seed, launchers, results = torch.randn_like(args[0]), {}, []
    torch.cuda.synchronize()
    for owner, function in ("ptxjit", ours), ("PyTorch", theirs):
        forward, backward, gradients = passes_of(function, args, seed, is_captured)
        launchers |= {(owner, "forward"): forward, (owner, "backward"): backward}
        results.append(gradients)
    times = median_times(launchers, rounds=5, round_milliseconds=5)
    for found, expected in zip(*results, strict=True):
        tolerance = 1e-4 if dtype is torch.float32 else 1e-2
        assert (found - expected).float().norm() <= tolerance * expected.float().norm()
    cells = (
        f"{way} {1e3 * times['ptxjit', way]:.0f} us, PyTorch {1e3 * times['PyTorch', way]:.0f}"
        for way in ("forward", "backward")
    )
    how = "in a CUDA graph" if is_captured else "eager"
    print(f"{name}, {shapes[0]}, {dtype}, {how}: {'; '.join(cells)}")


def main():
    print(ptxjit.get_current_device().name)
    silu = torch.nn.functional.silu
    compare("swish", swish, silu, torch.float32, (64,), is_captured=False)  # The host's time alone.
    for dtype in torch.float32, torch.bfloat16:
        compare("swish", swish, silu, dtype, (16384, 4096))
        for rows, width in (16384, 4096), (32768, 2048), (20000, 3000):
            compare("RMSNorm", rms_norm, rms_norm_in_torch, dtype, (rows, width), (width,))


if __name__ == "__main__":
    main()

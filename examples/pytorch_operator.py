"""A differentiable PyTorch operator from two kernels. Needs `pip install torch`.

Tensors on the GPU are used in place, and launches go on PyTorch's current stream.
"""

import math

import torch

import ptxjit


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@ptxjit.jit
def swish(x, out):
    i = ptxjit.grid(1)
    if i < x.size:
        out[i] = x[i] * sigmoid(x[i])


@ptxjit.jit
def swish_gradient(x, upstream, out):
    i = ptxjit.grid(1)
    if i < x.size:
        s = sigmoid(x[i])
        out[i] = upstream[i] * s * (1 + x[i] * (1 - s))


def elementwise(kernel, *tensors):
    out = tensors[0].new_empty(tensors[0].shape)
    kernel.forall(out.numel())(*(each.reshape(-1) for each in tensors), out.view(-1))
    return out


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return elementwise(swish, x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, upstream):
        return elementwise(swish_gradient, *context.saved_tensors, upstream)


torch.manual_seed(0)
x = torch.randn(5, 7, dtype=torch.float64, device=ptxjit.backend_name(), requires_grad=True)

torch.testing.assert_close(Swish.apply(x.T), torch.nn.functional.silu(x.T))
assert torch.autograd.gradcheck(Swish.apply, (x,))
print(f"Swish and its gradient were right on: {x.device}")

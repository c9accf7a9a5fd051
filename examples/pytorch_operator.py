"""Trains a network through a kernel, whose gradient is derived. Needs `pip install torch`.

The kernel is the activation x + sin(ax)² / a, with a frequency `a` to learn for each channel.
"""

import math

import torch

import ptxjit


@ptxjit.jit
def snake_kernel(x, frequencies, out):
    channel, row = ptxjit.grid(2)
    if row < x.shape[0] and channel < x.shape[1]:
        a = frequencies[channel]
        out[row, channel] = x[row, channel] + math.sin(a * x[row, channel]) ** 2 / a


@ptxjit.torch_op
def snake(x: torch.Tensor, frequencies: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    snake_kernel.forall((x.shape[1], x.shape[0]))(x, frequencies, out)
    return out


class Network(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first = torch.nn.Linear(1, channels)
        self.frequencies = torch.nn.Parameter(torch.linspace(1, 4, channels))
        self.last = torch.nn.Linear(channels, 1)

    def forward(self, x):
        return self.last(snake(self.first(x), self.frequencies))


torch.manual_seed(0)
device = ptxjit.backend_name()
network = Network(16).to(device)  # `torch.compile(network, fullgraph=True)` works too.
x = torch.linspace(-3, 3, 64, device=device)[:, None]
target = torch.sin(3 * x) + x / 2

optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
losses = []
for _ in range(100):
    optimiser.zero_grad()
    loss = torch.nn.functional.mse_loss(network(x), target)
    loss.backward()
    optimiser.step()
    losses.append(loss.item())

assert losses[-1] < losses[0] / 50
inputs = [each.detach().double().requires_grad_() for each in (x[:6].view(2, 3), x[-3:, 0])]
assert torch.autograd.gradcheck(snake, inputs)
print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.4f} on {device}")

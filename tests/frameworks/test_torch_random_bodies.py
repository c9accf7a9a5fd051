"""Random mixtures of launches, views and PyTorch's operations have PyTorch's gradient, or none.

For a long run: `PTXJIT_BACKEND=cpu PYTHONPATH=.:tests python
tests/frameworks/test_torch_random_bodies.py 2000`
"""

import collections
import math
import random
import sys

import pytest
from test_torch_gradients import operator_of, replayed

import ptxjit

torch = pytest.importorskip("torch")


@ptxjit.jit
def read_then_write(out, total, x, y):
    i = ptxjit.threadIdx.x
    value = math.sin(x[i]) * y[i]
    ptxjit.syncthreads()
    if i < 3:
        out[i] = value
    ptxjit.syncthreads()
    ptxjit.atomic.add(total, i // 2, value)


def launch_in_torch(out, total, x, y):
    value = x.clone().sin() * y.clone()
    out[:3].copy_(value[:3])
    total[:2].add_(value.view(2, 2).sum(1))


WRITABLE_VIEWS = [
    lambda t: t[:4],
    lambda t: t[2:6],
    lambda t: t[1::2],
    lambda t: t.view(2, 4)[1],
    lambda t: t.view(4, 2).T[0],
]
VIEWS = [
    *WRITABLE_VIEWS,
    lambda t: t[5:6].expand(4),
    lambda t: t.view(2, 4).T[:2].reshape(-1),
    lambda t: t.chunk(2)[1],
    lambda t: t.detach()[:4],
]


def body_of(seed):
    def body(launch, x, y):
        rng, own = random.Random(seed), [torch.zeros_like(x), x * y]
        for _ in range(rng.randint(2, 7)):
            a, b = rng.choices([x, y, *own], k=2)
            c, d = rng.choices(own, k=2)
            match rng.randrange(9):
                case 0:
                    own.append(rng.choice([a + b, a.clone(), a.flip(0), torch.ones_like(a)]))
                case 1:
                    own.append(a * b)
                case 2:
                    rng.choice(WRITABLE_VIEWS)(c).add_(rng.choice(VIEWS)(a).clone())
                case 3:
                    rng.choice(WRITABLE_VIEWS)(c).zero_()
                case _:
                    written = [rng.choice(WRITABLE_VIEWS)(each) for each in (c, d)]
                    launch(*written, *(rng.choice(VIEWS)(each) for each in (a, b)))
        return rng.choice([own[0] + own[1] * 2, sum(own) + x, own[1].view(2, 4).view(-1)])

    return body


def outcomes(seed):
    torch.manual_seed(seed)
    x, y, upstream = torch.randn(3, 8, dtype=torch.float64, device=ptxjit.backend_name())
    sources = [each.requires_grad_() for each in [(x, y), (x,), (y,)][seed % 3]]
    body = body_of(seed)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
        expected = body(launch_in_torch, x, y)
    slopes = torch.autograd.grad(expected, sources, upstream, materialize_grads=True)
    operator = operator_of(body, read_then_write[1, 4])
    for function in operator, replayed(operator):
        found = function(x, y)
        torch.testing.assert_close(found, expected, msg=f"the value for seed {seed}")
        try:
            gradients = torch.autograd.grad(found, sources, upstream, materialize_grads=True)
        except (ptxjit.GradientError, RuntimeError) as error:
            assert isinstance(error, ptxjit.GradientError) or "inplace operation" in str(error)
            yield " ".join(str(error).split()[:8])
        else:
            torch.testing.assert_close(gradients, slopes, msg=f"the gradient for seed {seed}")
            yield "right"


def test_the_gradient_is_right_or_refused():
    found = [each for seed in range(4) for each in outcomes(seed)]
    assert found.count("right") > len(found) / 2


if __name__ == "__main__":
    print(collections.Counter(each for seed in range(int(sys.argv[1])) for each in outcomes(seed)))

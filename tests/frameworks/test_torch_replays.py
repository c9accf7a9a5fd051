"""A replay that takes other tensors than its forward pass did is refused."""

import pytest
from test_torch_gradients import random, replayed, times

import ptxjit

torch = pytest.importorskip("torch")
Tensor = torch.Tensor


def doubled(x):
    times[1, 4](out := torch.empty_like(x), x, 2.0)
    return out


BODIES = {
    "argument": lambda x, y, choice: doubled((x, y)[choice]),
    "result": lambda x, y, choice: (doubled(x), doubled(y))[choice],
    "view": lambda x, y, choice: doubled(torch.cat([x.contiguous(), y]).chunk(2)[choice]),
    "keyword": lambda x, y, choice: x.clamp(**{("min", "max")[choice]: 0.5}),
    "property": lambda x, y, choice: getattr(x.view(2, 2), ("T", "real")[choice]) * y.view(2, 2),
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_choice_that_changes_before_a_replay(body):
    @ptxjit.torch_op
    def chosen(x: Tensor, y: Tensor) -> Tensor:
        return body(x, y, choice)

    x, y, choice = random(4), random(4), 0
    for args in (x, y), (x, x):
        found, expected = (
            torch.autograd.grad(f(*args).sum(), x) for f in (replayed(chosen), chosen)
        )
        torch.testing.assert_close(found, expected)
    total, choice = replayed(chosen)(x, y).sum(), 1
    with pytest.raises(ptxjit.GradientError, match="has changed since"):
        total.backward()

"""A quick run of the generator. `python -m gradients.generator` makes long ones."""

import pytest

import ptxjit
from gradients.generator.checking import Mismatch, check
from gradients.generator.programs import generate

SEEDS = 2, 10, 12, 15, 20, 21, 46  # Short programs that have every feature between them.


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_agree_with_finite_differences(seed):
    assert check(generate(seed))


def test_the_seeds_cover_the_language():
    features = set().union(*(generate(seed).features for seed in SEEDS))
    assert features == set().union(*(generate(seed).features for seed in range(200)))


def test_a_gradient_that_is_slightly_wrong_is_caught(monkeypatch):
    right = ptxjit.Tape.gradient
    monkeypatch.setattr(
        ptxjit.Tape, "gradient", lambda *arguments: [each * 1.001 for each in right(*arguments)]
    )
    with pytest.raises(Mismatch):
        check(generate(SEEDS[0]))

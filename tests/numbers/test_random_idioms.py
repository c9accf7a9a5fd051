"""Optimising changes no result of a short expression, and the comparison can tell."""

import pytest
from fuzz import idioms


@pytest.mark.parametrize("seed", range(2))
def test_idioms_give_what_unoptimised_code_gives(seed):
    assert idioms.mismatch(seed) is None


def test_another_result_is_reported(monkeypatch):
    monkeypatch.setattr(idioms.Idioms, "_unary", lambda self, inner, _: inner)
    assert "should be" in idioms.mismatch(0)

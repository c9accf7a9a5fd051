"""Each planted bug is reported at its lines, and its mended twin is silent and right."""

import numpy as np
import pytest
from planted import CASES

import ptxjit as cuda
from ptxjit.runtime.cpu import residents


@pytest.mark.parametrize("name", CASES)
def test_the_bug_is_found_at_its_lines(name, monkeypatch):
    monkeypatch.setattr(residents, "PATIENCE_SECONDS", 0.05)
    case = CASES[name]
    if r"global memory\), which nothing" in case.words and cuda.backend_name() != "cpu":
        pytest.skip("a GPU's memory all counts as written")
    with pytest.raises(cuda.SanitizerError, match=case.words) as caught:
        case.run(bug=True, sanitize=True)
    assert {place.at.line for place in caught.value.places if place.at} == case.marked_lines()


@pytest.mark.parametrize("name", CASES)
def test_the_mended_twin_is_silent_and_right(name):
    np.testing.assert_array_equal(*CASES[name].run(bug=False, sanitize=True))

import pytest
from grid_programs import check


@pytest.mark.parametrize("seed", range(16))
def test_specialising_changes_no_result(seed):
    check(seed)

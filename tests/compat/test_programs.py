"""The programs in examples/numba, each of which checks its own answer too."""

import importlib.util

import numpy as np
import pytest
from support import BACKEND, ROOT, run_python

PROGRAMS = ["fluid", "soft_dtw", "photons"]

# numba-cuda uses a function that NumPy 2.5 has dropped.
UNDER_NUMBA = (
    "import numpy, runpy, sys; numpy.row_stack = numpy.vstack\n"
    "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)


def path_of(name):
    if name == "soft_dtw" and importlib.util.find_spec("torch") is None:
        pytest.skip("needs PyTorch")
    return ROOT / f"examples/numba/{name}.py"


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_runs_at_a_small_size(name):
    # With the CPU back end, PyTorch must keep its tensors on the host too.
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if BACKEND == "cpu" else {}
    assert run_python("-m", "ptxjit", "run", path_of(name), "--small", **hidden).stdout


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_what_numba_cuda_gives(name, tmp_path):
    if importlib.util.find_spec("numba_cuda") is None:
        pytest.skip("needs numba-cuda")
    files = tmp_path / "numba.npz", tmp_path / "ptxjit.npz"
    print("numba-cuda:", run_python("-c", UNDER_NUMBA, path_of(name), "--save", files[0]).stdout)
    print("ptxjit:", run_python("-m", "ptxjit", "run", path_of(name), "--save", files[1]).stdout)
    theirs, ours = (dict(np.load(file)) for file in files)
    assert list(ours) == list(theirs)
    # The compilers fuse different products, and atomic sums have no order. Counts are exact.
    tolerance = 1e-9 if name == "photons" else 1e-4
    for key, expected in theirs.items():
        assert ours[key].dtype == expected.dtype
        np.testing.assert_allclose(ours[key], expected, tolerance, tolerance / 10, err_msg=key)

from support import run_python

import ptxjit
from ptxjit import lazy


def test_the_library_is_loaded_by_its_first_use():
    run_python(
        "-c",
        """
import sys, numpy as np, ptxjit
assert not [name for name in sys.modules if name.startswith("ptxjit.library")]

@ptxjit.jit
def kernel(out):
    out[0] = ptxjit.warp.reduce(ptxjit.laneid, max)

out = np.zeros(1)
kernel[1, 32](out)
assert out[0] == 31
""",
    )


def test_lazy_names_are_listed_like_any_other():
    starred = {}
    exec("from ptxjit import *", starred)
    for name in lazy._HOMES:
        assert name in dir(ptxjit)
        assert starred[name] is getattr(ptxjit, name)
    assert not hasattr(ptxjit, "vectorise")

"""A kernel from elsewhere, launched as ours are. The output of `nvcc -ptx` loads the same way."""

import sys
from pathlib import Path

import numpy as np

import ptxjit

if ptxjit.backend_name() != "cuda":
    sys.exit("This example needs a GPU, since the CPU back end cannot run PTX.")

x = np.arange(1000, dtype=np.float32)

with ptxjit.load_module(Path(__file__).with_suffix(".ptx")) as module:
    # The array goes there and back, and the numbers take the types of their parameters.
    module["scale"][4, 256](x, 2.5, x.size)

np.testing.assert_array_equal(x, 2.5 * np.arange(1000))
print(f"The kernel in outside_ptx.ptx was right on: {ptxjit.get_current_device().name}")

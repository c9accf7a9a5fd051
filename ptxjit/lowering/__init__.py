"""Typed IR to LLVM IR, and on to PTX or host machine code. No driver."""

# These register lowerings.
from ptxjit.lowering.common import arithmetic, atomics, checks, copies, memory, runs  # noqa: F401
from ptxjit.lowering.cpu import emulation, matrices as _host_matrices, waiting  # noqa: F401
from ptxjit.lowering.nvptx import hopper, matrices, spinning, warps  # noqa: F401

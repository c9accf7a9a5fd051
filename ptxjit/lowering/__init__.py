"""Typed IR to LLVM IR, and on to PTX or host machine code. No driver."""

from ptxjit.lowering import arithmetic, checks, memory  # noqa: F401  (They register lowerings.)

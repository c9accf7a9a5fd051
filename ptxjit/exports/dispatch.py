"""Public names: dispatch."""

from ptxjit.runtime.kernel import Kernel as Kernel, compile_ptx as compile_ptx, jit as jit

"""Public names: dispatch."""

from ptxjit.runtime.kernel import Kernel as Kernel, compile_ptx as compile_ptx, jit as jit
from ptxjit.store import cache_info as cache_info, clear_cache as clear_cache

"""Public names: dispatch."""

from ptxjit.runtime.jit import compile_ptx as compile_ptx, jit as jit
from ptxjit.runtime.kernel import Kernel as Kernel
from ptxjit.runtime.launcher import Launcher as Launcher
from ptxjit.store import cache_info as cache_info, clear_cache as clear_cache

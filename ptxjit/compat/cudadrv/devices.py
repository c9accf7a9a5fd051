"""Numba's names for the list of devices and their contexts."""

from ptxjit.compat.host import require_context
from ptxjit.runtime.backend import gpus
from ptxjit.runtime.contexts import close as reset, current_context as get_context

__all__ = ["get_context", "gpus", "require_context", "reset"]

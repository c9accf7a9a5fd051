"""The parts of `numba.cuda.cudadrv` that programs reach into."""

from ptxjit.compat import errors as error
from ptxjit.compat.cudadrv import devicearray, devices, driver, runtime

__all__ = ["devicearray", "devices", "driver", "error", "runtime"]

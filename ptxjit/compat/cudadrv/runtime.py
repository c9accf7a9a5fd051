"""No CUDA runtime is loaded, so its version is given as the driver's."""

from types import SimpleNamespace

from ptxjit.compat.cudadrv.driver import driver

get_version = driver.get_version
runtime = SimpleNamespace(get_version=get_version)

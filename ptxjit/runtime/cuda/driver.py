"""The CUDA driver, with every return code checked."""

from __future__ import annotations

from typing import Any

from ptxjit.errors import DriverError, OutOfMemoryError, SetupError

try:
    from cuda.bindings import driver as api
except ImportError as error:
    raise SetupError("the `cuda-python` package is not installed") from error

__all__ = ["api", "call", "initialise"]


def call(function: Any, *args: Any) -> Any:
    """What a driver function gives besides its status: None, one value or a tuple."""
    status, *results = function(*args)
    if status:
        raise error_for(status, function.__name__)
    return tuple(results) if len(results) > 1 else results[0] if results else None


def error_for(status: Any, action: str) -> Exception:
    _, description = api.cuGetErrorString(status)
    message = f"{action} failed with {status.name}: {(description or b'').decode()}"
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return OutOfMemoryError(message)
    return DriverError(message, int(status))


def initialise() -> None:
    try:
        [status] = api.cuInit(0)
    except Exception as error:  # Which class that is varies between versions of the bindings.
        raise SetupError("no NVIDIA driver was found") from error
    if status:
        raise SetupError(f"no GPU is usable ({error_for(status, 'cuInit')})")

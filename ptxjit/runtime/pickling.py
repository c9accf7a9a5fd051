"""Sends kernels to other processes. The function travels, and is compiled where it arrives."""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
from typing import Any

from ptxjit.errors import SetupError
from ptxjit.options import Options


def reduce_kernel(kernel: Any) -> str | tuple[Any, ...]:
    """By name if it can be imported, as a function is; otherwise with all that it refers to."""
    if can_be_imported(kernel):
        return str(kernel.__qualname__)
    try:
        import cloudpickle  # type: ignore[import-untyped]
    except ImportError as error:
        raise SetupError(
            f"`{kernel.__name__}` cannot be imported by name, so pickling it needs cloudpickle: "
            "`pip install cloudpickle`"
        ) from error

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if not isinstance(value, type(kernel)) or can_be_imported(value):
                return super().reducer_override(value)
            # It is made empty and then filled in, since its function may lead back to it.
            state = value.py_func, value.declared, value.options, value.overrides
            rule = value.dispatcher.derivative
            return _empty, (type(value),), (*state, rule), None, None, _fill

    file = io.BytesIO()
    Pickler(file).dump(kernel)
    return _load, (file.getvalue(),)


def can_be_imported(function: Any) -> bool:
    module = function.__module__
    if module in ("__main__", "__mp_main__") or _travels_by_value(module):
        return False
    found: Any = sys.modules.get(module)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _travels_by_value(module: str | None) -> bool:
    """Whether the user has told cloudpickle that the receiver lacks this module."""
    cloudpickle = sys.modules.get("cloudpickle")
    packages = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


class _Unpickler(pickle.Unpickler):
    """A pickle names the module that defined a public object, which may since have moved."""

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            if module.startswith("ptxjit."):
                for public in "ptxjit", "ptxjit.extending":
                    with contextlib.suppress(AttributeError):
                        return super().find_class(public, name)
            raise


# Stored pickles name these three.


def _empty(cls: Any) -> Any:
    return cls.__new__(cls)


def _fill(kernel: Any, state: tuple[Any, ...]) -> None:
    function, declared, options, overrides, *newer = state
    # Options that are newer than the pickle take their defaults.
    kernel.__init__(function, declared, Options(**vars(options)), overrides)
    kernel.dispatcher.derivative = newer[0] if newer else None


def _load(data: bytes) -> Any:
    kernel = _Unpickler(io.BytesIO(data)).load()
    kernel.dispatcher.type_declared()
    return kernel

"""Public names that are imported on first use, so that importing ptxjit stays fast."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ptxjit.runtime.data import operators

if TYPE_CHECKING:
    from ptxjit import extending, random
    from ptxjit.frameworks.entries import jax_call, torch_op
    from ptxjit.library import block, pipeline, warp, wmma
    from ptxjit.library.cache_hints import ldca, ldcg, ldcs, ldcv, ldg, ldlu, stcg, stcs, stwb, stwt
    from ptxjit.library.constants import Const
    from ptxjit.library.declarations import declare_device
    from ptxjit.library.gradients.rules import stop_gradient, with_derivative
    from ptxjit.library.gradients.tape import Tape, no_gradient
    from ptxjit.library.gufuncs import guvectorize
    from ptxjit.library.inline import inline_ptx
    from ptxjit.library.ndarray.creation import (
        arange,
        full,
        full_like,
        ones,
        ones_like,
        zeros,
        zeros_like,
    )
    from ptxjit.library.ndarray.sorting import argsort, sort
    from ptxjit.library.reductions import Reduce, Scan, reduce, scan
    from ptxjit.library.tuning import autotune
    from ptxjit.library.ufuncs import vectorize

    __all__ = [
        "Const", "Reduce", "Scan", "autotune", "block", "extending", "guvectorize", "inline_ptx",
        "ldca", "ldcg", "ldcs", "ldcv", "ldg", "ldlu", "pipeline", "random", "reduce", "scan",
        "stcg", "stcs", "stwb", "stwt", "vectorize", "warp", "wmma", "declare_device",
        "arange", "argsort", "full", "full_like", "ones", "ones_like", "sort", "zeros",
        "zeros_like", "jax_call", "torch_op",
        "Tape", "no_gradient", "stop_gradient", "with_derivative",
    ]  # fmt: skip

_MODULES = {
    "ptxjit": "extending random",
    "ptxjit.library": "block pipeline warp wmma",
}
_MEMBERS = {
    "ptxjit.frameworks.entries": "jax_call torch_op",
    "ptxjit.library.cache_hints": "ldca ldcg ldcs ldcv ldg ldlu stcg stcs stwb stwt",
    "ptxjit.library.constants": "Const",
    "ptxjit.library.declarations": "declare_device",
    "ptxjit.library.gradients.rules": "stop_gradient with_derivative",
    "ptxjit.library.gradients.tape": "Tape no_gradient",
    "ptxjit.library.gufuncs": "guvectorize",
    "ptxjit.library.inline": "inline_ptx",
    "ptxjit.library.ndarray.creation": "arange full full_like ones ones_like zeros zeros_like",
    "ptxjit.library.ndarray.sorting": "argsort sort",
    "ptxjit.library.reductions": "Reduce Scan reduce scan",
    "ptxjit.library.tuning": "autotune",
    "ptxjit.library.ufuncs": "vectorize",
}
_HOMES = {name: home for home, names in (_MODULES | _MEMBERS).items() for name in names.split()}
# What the methods of a device array call.
_FOR_ARRAYS = {
    "ptxjit.library.ndarray.elementwise": "apply astype compare power update",
    "ptxjit.library.ndarray.selection": "select",
    "ptxjit.library.ndarray.totals": "matmul total",
}
_shims: set[str] = set()  # Names of Numba's that have been used. They work, but are not offered.


def load(name: str) -> Any:
    """The package's `__getattr__`."""
    if name == "__all__":
        return [each for each in names() if not each.startswith("_")]
    if name.startswith("_"):
        raise AttributeError(f"module 'ptxjit' has no attribute {name!r}")
    if name not in _HOMES:
        value = importlib.import_module("ptxjit.compat.names").find(name)
        _shims.add(name)
    elif (home := _HOMES[name]) in _MODULES:
        value = importlib.import_module(f"{home}.{name}")
    else:
        value = getattr(importlib.import_module(home), name)
    setattr(sys.modules["ptxjit"], name, value)
    return value


def _load_for_arrays(name: str) -> Any:
    for home, members in _FOR_ARRAYS.items():
        if name in members.split():
            return getattr(importlib.import_module(home), name)
    raise AttributeError(name)


operators.library.find = _load_for_arrays


def names() -> list[str]:
    """The package's `__dir__`."""
    bound = vars(sys.modules["ptxjit"]).copy()
    # Python binds each submodule here as it is imported, public or not.
    incidental = {name for name, value in bound.items() if _is_submodule(name, value)}
    return sorted(bound.keys() - incidental - _shims | {"compat", "libdevice", *_HOMES})


def _is_submodule(name: str, value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__ in ("ptxjit", f"ptxjit.{name}")

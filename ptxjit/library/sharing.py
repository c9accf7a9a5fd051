"""Lets reductions, scans and ufuncs that are made of the same function share their kernels.

So `reduce(max)(array)` in a loop compiles once. Only the latest few functions are remembered.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any, TypeVar

from ptxjit.options import Options

T = TypeVar("T")

_MOST_FUNCTIONS = 64

_lock = threading.RLock()
_shared: dict[Hashable, tuple[object, Any]] = {}  # Holding the function keeps its `id`s taken.


def shared(function: Any, options: Options, purpose: object, make: Callable[[], T]) -> T:
    """What `make()` gave for a function that means the same, or else gives now."""
    if options.numba_rules and reads_outside(function):
        return make()  # Each definition then sees the globals of its own day.
    key = _identity(function), options, purpose
    with _lock:
        known = _shared.pop(key, None)
        entry = _shared[key] = known or (function, make())
        if len(_shared) > _MOST_FUNCTIONS:
            del _shared[next(iter(_shared))]
    found: T = entry[1]
    return found


def _identity(function: Any) -> Hashable:
    """A `lambda` is a new function each time that it is evaluated, but has the same code."""
    if type(function) is not FunctionType:
        return id(function)
    has_own_state = (
        function.__closure__ or function.__defaults__ or function.__kwdefaults__ or vars(function)
    )
    return id(function.__code__), id(function if has_own_state else function.__globals__)


def reads_outside(function: Any) -> bool:
    """Whether rebinding a global or a closure variable could change what it means."""
    if type(function) is not FunctionType:
        return callable(getattr(function, "py_func", None))
    code = function.__code__
    has_inner_code = any(type(each) is type(code) for each in code.co_consts)
    return bool(code.co_names or code.co_freevars or has_inner_code)

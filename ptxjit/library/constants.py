"""`Const`: an argument whose value is part of its type."""

from __future__ import annotations

import enum
import threading
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from ptxjit.errors import ArgumentError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import constant_of
from ptxjit.frontend.typing.snapshot import constant_key
from ptxjit.frontend.values.value import Value
from ptxjit.runtime.passing.argument_kinds import Passed, Plain, passed_as
from ptxjit.types import Static, Type, recognised

_CONSTANTS = int, float, complex, str, range, enum.Enum, np.generic, np.dtype, Type

_lock = threading.RLock()
_interned: weakref.WeakValueDictionary[Hashable, Const] = weakref.WeakValueDictionary()


class Const:
    """Wraps an argument to make it a constant: the kernel is compiled anew for each value.

    It can then be the shape of a shared array, the length of an unrolled loop, or a condition
    whose other arm is never compiled. The value is a number, a string, None, an enum member, a
    type, a function, or a tuple of those.
    """

    __slots__ = ("__weakref__", "_value")
    _value: Any

    def __new__(cls, value: Any) -> Const:
        # Equal values give one object, so that a launch compares them by identity.
        if isinstance(value, Const):
            return value
        _check(value)
        key = constant_key(value)
        with _lock:
            found = _interned.get(key)
            if found is None:
                found = super().__new__(cls)
                found._value = value
                _interned[key] = found
        return found

    @property
    def value(self) -> Any:
        """What was wrapped."""
        return self._value

    def __repr__(self) -> str:
        return f"Const({self._value!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Const, (self._value,)


def _check(value: Any) -> None:
    if isinstance(value, tuple):
        for member in value:
            _check(member)
    elif not (value is None or callable(value) or isinstance(value, (*_CONSTANTS, Const))):
        if recognised(value) is not None:  # Another library's name for a type.
            return
        if type(value).__module__ == "torch" and type(value).__name__.startswith("Sym"):
            return  # A size in a `torch_op` that is being traced, which launches nothing.
        raise ArgumentError(
            "`Const` takes a number, a string, None, an enum member, a type, a function "
            f"or a tuple of those, but this is a {type(value).__name__}"
        )


@constant_of(Const)
def _(emit: Emitter, wrapped: Const) -> Value:
    return emit.constant(wrapped.value)


@passed_as.register(Const)
def _(value: Const, weak_floats: bool) -> Passed:
    return Plain(Static(value))

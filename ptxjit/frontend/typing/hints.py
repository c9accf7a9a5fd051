"""Errors for what is often tried in a kernel and cannot be done there, with the way round."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

from ptxjit.errors import CompileError, TypingError, UnsupportedError
from ptxjit.frontend.values.value import Value, is_single_use
from ptxjit.ir.tiles import Tile
from ptxjit.types import Array, Number, Static, Tuple, Type

_SYNTAX = {
    "`import`": "import it outside the function",
    "assigning to a global": "store the value in an array argument",
    "a class definition": "define it outside the function",
    "the value of `yield from`": "yield that value too, or keep it in a field",
}
_BY_NAME = {
    "builtins.set": "use a tuple",
    "builtins.sorted": "sort a `local.array` in a loop",
}
_RANDOM = "use `ptxjit.random`, which gives each thread a stream of its own"
_BY_MODULE = {
    "random": _RANDOM,
    "_random": _RANDOM,
    "numpy.random": _RANDOM,
    "numpy": "kernels have the most common of NumPy's functions; write this one with loops",
    "numba": "use ptxjit's own, or run the program with `ptxjit.compat`",
    "itertools": "write the loops out",
    "ptxjit": "it is for the host, before or after the launch",
}


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what} is not supported in a kernel", hint=_SYNTAX.get(what))


def not_callable(callee: Value) -> CompileError:
    if not (isinstance(callee.type, Static) and callable(callee.type.value)):
        hint = "index it with `[...]`" if isinstance(callee.type, Array | Tuple) else None
        return TypingError(
            f"{callee.describe()} is {callee.type}, which cannot be called", hint=hint
        )
    function = callee.type.value
    module = _module_of(function)
    hint = _BY_NAME.get(f"{module}.{getattr(function, '__name__', '')}") or next(
        (hint for name, hint in _BY_MODULE.items() if f"{module}.".startswith(f"{name}.")), None
    )
    if isinstance(function, type) and hint is None and module != "builtins":
        hint = "kernels can make instances of your own classes, if their bases are yours too"
    return TypingError(f"{callee.type} cannot be called in a kernel", hint=hint)


def for_an_axis(*values: Value) -> str | None:
    """A hint, if `threadIdx` or the like was given where a number was wanted."""
    found = any(type(value.constant).__name__ == "Dim3" for value in values)
    return "take its `.x`, `.y` or `.z`" if found else None


def for_two_classes(left: Type, right: Type) -> str | None:
    classes = {getattr(each, "cls", None) for each in (left, right)}
    if None in classes or len(classes) == 1:
        return None
    return "use each in its own arm of the `if`, or make one class with a field for the kind"


def for_an_integer(value: Value) -> str | None:
    if isinstance(value.type, Tile):
        return "to gather, have the threads fill a `shared.array`, and read that with `tile.load`"
    if not (isinstance(value.type, Number) and value.type.is_float):
        return for_an_axis(value)
    divides = value.span is not None and "/" in value.span.text().replace("//", "")
    return "`/` yields a float; use `//`" if divides else "convert it with `int(...)`"


def for_an_array(left: Type, right: Type) -> str | None:
    """A hint, if a variable is an array on one path and something nearly alike on another."""
    if isinstance(left, Array) and isinstance(right, Array) and left.ndim == right.ndim:
        return "give both one dtype, as in `np.zeros(3, a.dtype)`, or update in place with `+=`"
    if {type(left), type(right)} == {Array, Number}:
        return "start from an array, as in `total = np.zeros(3)` or `sum(rows, np.zeros(3))`"
    if isinstance(left, Tile) and isinstance(right, Tile):
        return "give both one shape, and one dtype with `.astype()`"
    if {type(left), type(right)} == {Tile, Number}:
        return "start from a tile, made with `tile.zeros` or `tile.full`"
    return None


def _module_of(function: Any) -> str:
    return (
        getattr(function, "__module__", None) or type(getattr(function, "__self__", 0)).__module__
    )


def used_twice(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} holds an iterator, which a kernel can use only once",
        hint="make a new one for each use",
    )


def require_reusable(function: Value) -> None:
    """Refuse a function that holds an iterator, where it would be called for each item."""
    if is_single_use(function.type):
        raise used_twice(function.describe("this function"))


def closest(name: str, known: Iterable[object]) -> str | None:
    names = [each for each in known if isinstance(each, str) and each != name]
    matches = difflib.get_close_matches(name, names, n=1, cutoff=0.75)
    return f"did you mean `{matches[0]}`?" if matches else None

"""What a kernel has read from outside itself: globals, closure cells and attributes.

Each is read once, so that all variants of a kernel agree, and watched, so that a launch can tell
when one has been rebound. The disk cache keeps no rule of its own: it stores these readings, makes
them again in another process, and tells constants apart by `constant_key`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.types import Type

T = TypeVar("T")


class Missing:
    """Stands for a name that is not bound."""


MISSING = Missing()


class Reading(NamedTuple):
    holder: Any
    name: str
    is_item: bool  # Of a dict, rather than an attribute.
    value: Any


class Snapshot:
    def __init__(self) -> None:
        self._readings: dict[tuple[int, str, bool], Reading] = {}  # By the `id` of the holder.
        self._contents: dict[int, tuple[object, Any]] = {}  # Holding each keeps its `id` taken.

    @property
    def readings(self) -> list[Reading]:
        return list(self._readings.values())

    def read(self, holder: Any, name: str, is_item: bool) -> Any:
        """What `holder` had under `name` when that was first read through this snapshot."""
        key = id(holder), name, is_item
        if key not in self._readings:
            self._readings[key] = Reading(holder, name, is_item, _look_up(holder, name, is_item))
        return self._readings[key].value

    def read_global(self, function: FunctionType, name: str) -> Any:
        value = self.read_item(function.__globals__, name)
        if value is MISSING:
            return self.read_item(cast(Any, function).__builtins__, name)
        return value

    def read_cell(self, cell: CellType) -> Any:
        return self.read_attribute(cell, "cell_contents")

    def read_attribute(self, holder: object, name: str) -> Any:
        if isinstance(holder, ModuleType):
            _look_up(holder, name, is_item=False)  # It may bind a name only when that is read.
            if name in vars(holder):
                return self.read_item(vars(holder), name)
        return self.read(holder, name, is_item=False)

    def read_item(self, holder: Mapping[str, Any], name: str) -> Any:
        return self.read(holder, name, is_item=True)

    def contents(self, container: Any, copy: Callable[[Any], T]) -> T:
        """`copy(container)`, as it was when first asked for. A change in place is not watched."""
        if id(container) not in self._contents:
            self._contents[id(container)] = container, copy(container)
        return cast(T, self._contents[id(container)][1])

    def absorb(self, other: Snapshot) -> None:
        """Take on what `other` has read."""
        self._readings.update(other._readings)
        self._contents.update(other._contents)

    def rebound(self) -> str | None:
        """A name that no longer has the value that was read, if there is one."""
        for holder, name, is_item, value in list(self._readings.values()):
            now = holder.get(name, MISSING) if is_item else _look_up(holder, name, is_item)
            if now is not value and constant_key(now) != constant_key(value):
                return "a closure variable" if isinstance(holder, CellType) else name
        return None


def _look_up(holder: Any, name: str, is_item: bool) -> Any:
    if is_item:
        return holder.get(name, MISSING)
    try:
        return getattr(holder, name, MISSING)
    except Exception as error:
        if isinstance(holder, CellType):
            return MISSING
        raise TypingError(f"reading the attribute `{name}` raised {error!r}") from error


def constant_key(value: Any) -> Hashable:
    """A key that is equal for two live objects only if no kernel could tell them apart.

    `==` will not do: it holds for 3 and 3.0, for 0.0 and -0.0, and for some ranges with different
    ends, and it never holds for NaNs.
    """
    kind: Any = type(value)
    if isinstance(value, tuple):
        return kind, *map(constant_key, value)
    if kind in (float, complex) or isinstance(value, np.generic):
        return kind, constant_key((number := np.array(value)).dtype), number.tobytes()
    if kind in (range, slice):
        return kind, constant_key((value.start, value.stop, value.step))
    if isinstance(value, np.dtype):
        return value, value.isalignedstruct
    # Each reading of a method makes a new object. A subclass of `int` may define `==` as it likes.
    by_value = kind in (int, str, bytes, MethodType, BuiltinMethodType) or isinstance(value, Type)
    return kind, value if by_value else id(value)

"""Writes values as text that is the same in every process, to key the disk cache.

A value that has no faithful text is refused rather than guessed at.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ptxjit.frontend.typing.snapshot import constant_key
from ptxjit.ir import ops
from ptxjit.lowering.common.target import Target
from ptxjit.options import Options
from ptxjit.source import Span
from ptxjit.types import Number, Static

_LITERALS = frozenset([type(None), bool, int, str, range])


class NoStableText(Exception):
    """Another process could not tell this value from one that compiles differently."""


class Serialiser:
    """`text` serialises a value. `objects` has each value so far, by its text."""

    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        self._texts: dict[int, tuple[str, object]] = {}  # Holding the object keeps its id taken.
        self._numbers: dict[object, int] = {}

    def text(self, value: Any) -> str:
        if type(value) in _LITERALS:
            try:
                return ascii(value)
            except ValueError:  # An integer with more digits than Python will print.
                raise NoStableText(type(value)) from None
        known = self._texts.get(id(value))
        if known is None:
            known = self._texts[id(value)] = self._serialise(value), value
            self.objects.setdefault(*known)
        return known[0]

    def _serialise(self, value: Any) -> str:
        kind = type(value)
        if kind is Span:  # Most of what is serialised, and made of literals alone.
            return ascii(value)
        is_numpy_number = isinstance(value, np.generic) and not value.dtype.hasobject
        if kind in (float, complex) or is_numpy_number or isinstance(value, np.dtype):
            return ascii(constant_key(value))
        if kind is bytes:
            return f"bytes:{hashlib.sha256(value).hexdigest()}"
        if kind in (tuple, list):
            return f"{kind.__name__}({self._joined(value)})"
        if kind is dict:
            return f"{{{self._joined(value.items())}}}"
        if kind is frozenset:
            return f"set({','.join(sorted(map(self.text, value)))})"
        if isinstance(value, type) and issubclass(value, BaseException):
            # Code only reports which check failed, so all that matters is which are the same.
            return f"{value.__name__!a}#{self._number(value)}"
        if kind is FunctionType and is_ours(value.__globals__.get("__name__")):
            return self._serialise_function(value)
        if kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType):
            return f"{value.__self__.__name__}.{value.__name__}"
        if is_ours(kind.__module__):
            return self._serialise_ours(value)
        raise NoStableText(kind)

    def _serialise_function(self, function: FunctionType) -> str:
        code = function.__code__
        name = f"{function.__globals__['__name__']}.{code.co_qualname}:{code.co_firstlineno}"
        self._texts[id(function)] = name, function  # It may be in its own closure.
        cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
        keywords = tuple((function.__kwdefaults__ or {}).items())
        return f"{name}({self._joined([cells, function.__defaults__, keywords])})"

    def _serialise_ours(self, value: Any) -> str:
        name = f"{type(value).__module__}.{type(value).__qualname__}"
        if type(value) is Number:
            return value.name
        if isinstance(value, enum.Enum):
            return f"{name}.{value.name}"
        if isinstance(value, Static):
            return f"{name}({self.text(value.value)})"
        if isinstance(value, tuple):
            return f"{name}({self._joined(value)})"
        if not dataclasses.is_dataclass(value):
            for known, each in list(vars(sys.modules[type(value).__module__]).items()):
                if each is value:  # One of a kind, as `threadIdx` is.
                    return f"{name}:{known}"
            raise NoStableText(type(value))
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, ops.Allocation):
            fields["site"] = self._number(value.site)  # It serves only to tell them apart.
        identity = f"#{self._number(value)}" if type(value).__eq__ is object.__eq__ else ""
        return f"{name}({self._joined(fields.values())}){identity}"

    def _joined(self, values: Iterable[Any]) -> str:
        return ",".join(map(self.text, values))

    def _number(self, value: object) -> int:
        """Stands for an object's identity: 0 for the first that is met, and so on."""
        return self._numbers.setdefault(value, len(self._numbers))


@functools.lru_cache(maxsize=32)
def settings_text(*settings: Target | Options) -> str:
    return Serialiser().text(settings)


def is_ours(module: str | None) -> bool:
    return (module or "").startswith("ptxjit.")

"""Lists what typing read from outside a kernel, so that another process can read it all again.

Typing depends only on the function, the types, the options and its snapshot. If each reading gives
a value of the same text, then typing would go the same way. Texts therefore show which functions
share their globals and their cells, and only values that cannot change in place have one.
"""

from __future__ import annotations

import hashlib
import operator
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ptxjit.frontend.typing.overloads import FOREIGN, overloads_of
from ptxjit.frontend.typing.snapshot import MISSING, Snapshot
from ptxjit.frontend.values.value import static
from ptxjit.runtime.cache.serialisation import NoStableText, Serialiser, is_ours
from ptxjit.types import Number, recognised

# The texts of the holder and of the value, the name, and whether it is an item of a dict.
Read = tuple[str, str, str, bool]

_DEFINED_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_CODE_FIELDS = """argcount posonlyargcount kwonlyargcount flags code consts names varnames freevars
    cellvars filename name qualname firstlineno linetable exceptiontable""".split()


def nearest_reads(function: FunctionType) -> list[str]:
    """What tells apart the kernels that one factory makes, so that each has an entry of its own."""
    values = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    reader, texts = Reader(), []
    for value in values:
        with suppress(NoStableText):
            texts.append(reader.text(value))
    return texts


class Reader(Serialiser):
    """Serialise the kernel's function first, since every reading starts from there.

    After a refusal its texts are no longer faithful.
    """

    def reads_in(self, snapshot: Snapshot) -> list[Read]:
        """The snapshot's readings as text, with each holder known before it is read from."""
        waiting, reads = snapshot.readings, []
        while waiting:
            ready = [each for each in waiting if id(each.holder) in self._texts]
            waiting = [each for each in waiting if id(each.holder) not in self._texts]
            if not ready:
                # Only our own routines can have reached the rest, as they do `threadIdx`.
                for holder, *_ in waiting:
                    if not is_ours(type(holder).__module__):
                        raise NoStableText(type(holder))
                    Reader().text(holder)
                break
            for holder, name, is_item, value in ready:
                reads.append((self.text(holder), self.text(value), name, is_item))
        return reads

    def agrees(self, reads: Sequence[Read], snapshot: Snapshot) -> bool:
        """Make the readings through `snapshot`, up to the first that differs."""
        for holder, text, name, is_item in reads:
            read = snapshot.read_item if is_item else snapshot.read_attribute
            if is_item and text != self.text(MISSING) and f"module({holder})" in self.objects:
                # A module may bind a name only when that is first read.
                snapshot.read_attribute(self.objects[f"module({holder})"], name)
            if holder not in self.objects or self.text(read(self.objects[holder], name)) != text:
                return False
        return True

    def _serialise(self, value: Any) -> str:
        kind = type(value)
        if value is MISSING or value is Ellipsis:
            return kind.__name__
        if kind is slice:
            return f"slice({self._joined([value.start, value.stop, value.step])})"
        if kind is CellType:
            return f"cell#{self._number(id(value))}"
        if kind is CodeType:
            fields = self._joined(getattr(value, f"co_{name}") for name in _CODE_FIELDS)
            return f"code:{hashlib.sha256(fields.encode()).hexdigest()}"
        if kind is ModuleType:
            return f"module({self._scope(vars(value))})"
        if kind is FunctionType:
            is_users = not is_ours(value.__globals__.get("__name__"))
            return (
                self._serialise_users_function(value)
                if is_users
                else self._serialise_intrinsic(value)
            )
        if issubclass(kind, type):
            return self._serialise_class(value)
        if kind.__module__.startswith("numpy") and not isinstance(value, np.generic | np.dtype):
            name = getattr(value, "__name__", "")
            if vars(np).get(name) is value:
                return f"numpy.{name}"
        is_foreign_type = kind.__module__.startswith("numba.") or kind.__module__ == "torch"
        if is_foreign_type and type(recognised(value)) is Number:
            return f"{kind.__module__}.{kind.__qualname__}({value})#{self._number(id(value))}"
        if kind in (list, dict) or isinstance(value, np.void):
            raise NoStableText(kind)
        if not is_ours(kind.__module__):
            return super()._serialise(value)
        self._serialise_class(kind)
        identity = f"#{self._number(id(value))}"  # A kernel can ask whether `a is b`.
        if hasattr(kind, "definition"):
            return f"{kind.__qualname__}({self._joined(value.definition())}){identity}"
        return super()._serialise(value) + identity

    def _serialise_intrinsic(self, function: FunctionType) -> str:
        """A family of them may share one stub, and differ only in their overloads."""
        text = self._serialise_function(function)
        bodies = [getattr(each.body, "__func__", each.body) for each in overloads_of(function)]
        parts = function.__module__, function.__qualname__, *vars(function).items(), *bodies
        serial = self._number(id(function))
        return f"{text}#{serial}({self._joined(parts)},{self._scopes(function)})"

    def _serialise_users_function(self, function: FunctionType) -> str:
        if set(vars(function)) - {"__wrapped__"}:  # A callee's attributes may give it options.
            raise NoStableText(FunctionType)
        foreign = (each for each in overloads_of(operator.call) if each.precedence >= FOREIGN)
        if any(each.fits([static(function)], {}) for each in foreign):
            raise NoStableText(FunctionType)
        serial = self._number(id(function))
        self._texts[id(function)] = f"function#{serial}", function  # It may be its own default.
        parts = (
            *(function.__name__, function.__qualname__, function.__code__, function.__closure__),
            *(function.__defaults__, tuple((function.__kwdefaults__ or {}).items())),
            bool(overloads_of(function)),  # Some of NumPy's are written in Python.
        )
        return f"function#{serial}({self._joined(parts)},{self._scopes(function)})"

    def _serialise_class(self, cls: type) -> str:
        home = sys.modules.get(cls.__module__) if is_ours(cls.__module__) else None
        if cls.__flags__ & _DEFINED_IN_PYTHON and getattr(home, cls.__name__, None) is not cls:
            raise NoStableText(cls)
        return f"class {cls.__module__}.{cls.__qualname__}"

    def _scopes(self, function: Any) -> str:
        return f"{self._scope(function.__globals__)},{self._scope(function.__builtins__)}"

    def _scope(self, names: dict[str, Any]) -> str:
        if id(names) not in self._texts:
            text = f"scope#{self._number(id(names))}:{self.text(names.get('__name__'))}"
            self._texts[id(names)], self.objects[text] = (text, names), names
        return self._texts[id(names)][0]

"""Writes the constants that the IR carries as Python expressions, and reads them back.

Any named tuple, dataclass or enum can be written, so a new kind of attribute needs no code here.
A record leaves out the fields that have their defaults, and gives a true flag by its name alone:
`Access(16, unchanging, member=(0, 4))`. Reading never evaluates the text.
"""

from __future__ import annotations

import ast
import builtins
import dataclasses
import enum
import functools
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ptxjit.source import Span
from ptxjit.types import NUMBERS, Array, Number, Space, Static, Type, void

REQUIRED = dataclasses.MISSING
_LONGEST_BYTES = 4096
_SMALLEST_POWER = 20  # From here on, a power of two is easier to read as one.
_LARGEST_POWER = 128
_CONSTANTS = {**NUMBERS, "void": void, "inf": math.inf, "nan": math.nan}


@dataclasses.dataclass(frozen=True)
class Opaque:
    """Stands for an object that has no text, such as a function or device memory."""

    label: str
    number: int  # Tells apart those with one label.


def fields_of(kind: type) -> dict[str, Any] | None:
    """Each field with its default, or None if `kind` is neither a named tuple nor a dataclass."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        defaults = getattr(kind, "_field_defaults", {})
        return {name: defaults.get(name, REQUIRED) for name in kind._fields}
    if dataclasses.is_dataclass(kind):
        return {field.name: field.default for field in dataclasses.fields(kind) if field.init}
    return None


class ConstantWriter:
    """Without `spans`, a place in the source is written as None."""

    def __init__(self, spans: bool = True) -> None:
        self._spans = spans
        self._opaque: list[object] = []

    def write(self, value: Any) -> str:
        kind = type(value)
        if kind is int:
            return _write_integer(value)
        if value is None or kind in (bool, float, str) or isinstance(value, np.dtype):
            return repr(value)
        if kind is bytes and len(value) <= _LONGEST_BYTES:
            return repr(value)
        if kind is tuple:
            return f"({self.write(value[0])},)" if len(value) == 1 else f"({self.join(value)})"
        if kind is frozenset and value:
            return "{" + ", ".join(sorted(map(self.write, value))) + "}"
        if kind is Span and not self._spans:
            return "None"
        if isinstance(value, Type) and (text := self._write_type(value)):
            return text
        if isinstance(value, type) and (name := _name_of(value)):
            return name
        if isinstance(value, enum.Enum) and (name := _name_of(kind)):
            is_named = value.name in kind.__members__  # A union of flags has no name.
            return f"{name}.{value.name}" if is_named else f"{name}({value.value})"
        if (fields := fields_of(kind)) is not None and (name := _name_of(kind)):
            return f"{name}({self.arguments(value, fields)})"
        return self._write_opaque(value)

    def join(self, values: Any) -> str:
        return ", ".join(map(self.write, values))

    def arguments(self, record: object, defaults: Mapping[str, Any]) -> str:
        positional, flags, keywords = [], [], []
        for name, default in defaults.items():
            value = getattr(record, name)
            if default is REQUIRED:
                positional.append(self.write(value))
            elif default is False and value is True:
                flags.append(name)
            elif value != default and (text := self.write(value)) != self.write(default):
                keywords.append(f"{name}={text}")
        return ", ".join([*positional, *flags, *keywords])

    def _write_type(self, value: Type) -> str | None:
        match value:
            case Number():  # The type of an enum's members is written as that of their values.
                return value.name if NUMBERS.get(value.name) is value else value.strong.name
            case Array(element=Number(), space=Space.GLOBAL):
                return repr(value)
            case Static(value=None):
                return "void"
            case Static(value=str() | Type() | np.dtype()):
                return f"Static({self.write(value.value)})"
            case Static():  # It may be any object of the user's, however large.
                return f"Static({self._write_opaque(value.value)})"
        return None

    def _write_opaque(self, value: object) -> str:
        if isinstance(value, Opaque):
            return self.write(value)
        number = next((at for at, each in enumerate(self._opaque) if each is value), None)
        if number is None:
            number = len(self._opaque)
            self._opaque.append(value)
        label = getattr(value, "__name__", None)
        return self.write(Opaque(label if type(label) is str else type(value).__name__, number))


def _write_integer(value: int) -> str:
    size, sign = abs(value), "-" if value < 0 else ""
    power = size.bit_length()
    if not _SMALLEST_POWER <= power <= _LARGEST_POWER:
        return str(value)
    if size == 1 << (power - 1):
        return f"{sign}2**{power - 1}"
    return f"2**{power} - 1" if value == (1 << power) - 1 else str(value)


def read(text: str) -> Any:
    """The reverse of `ConstantWriter.write`. Raises `ValueError` for any other text."""
    return _value(_expression(text))


def read_arguments(text: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `ConstantWriter.arguments`: the fields that `text` gives, by name."""
    call = _expression(f"record({text})")
    if not isinstance(call, ast.Call):
        raise ValueError(f"cannot read `{text}`")
    return _arguments(call, defaults)


def _expression(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"cannot read `{text}`: {error.msg}") from None


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Set(items):
            return frozenset(map(_value, items))
        case ast.UnaryOp(ast.USub(), operand) if isinstance(size := _value(operand), int | float):
            return -size
        case ast.BinOp(ast.Constant(2), ast.Pow(), ast.Constant(int(n))) if n <= _LARGEST_POWER:
            return 2**n
        case ast.BinOp(left, ast.Sub(), ast.Constant(1)) if isinstance(size := _value(left), int):
            return size - 1
        case ast.Slice(None, None, step):
            return slice(None, None, step and _value(step))
        case ast.Subscript(ast.Name(name), axes) if name in NUMBERS:
            return NUMBERS[name][_value(axes)]
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Name() | ast.Attribute():
            return _named(ast.unparse(node))
        case ast.Call(ast.Name("dtype"), [description], keywords):
            return np.dtype(ast.literal_eval(description), align=bool(keywords))
        case ast.Call(ast.Name("Static"), [value], []):
            return Static(_value(value))
        case ast.Call():
            return _record(node)
    raise ValueError(f"`{ast.unparse(node)}` is not a constant")


def _record(call: ast.Call) -> Any:
    name = ast.unparse(call.func)
    kind = _class_named(name)
    if kind is not None and issubclass(kind, enum.Flag) and len(call.args) == 1:
        return kind(_value(call.args[0]))
    if kind is None or (fields := fields_of(kind)) is None:
        raise ValueError(f"there is no named tuple or dataclass called `{name}`")
    given = _arguments(call, fields)
    try:
        return kind(**given)
    except TypeError as error:
        raise ValueError(f"`{ast.unparse(call)}` is incomplete: {error}") from None


def _arguments(call: ast.Call, defaults: Mapping[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    positions = iter(defaults)
    for argument in call.args:
        if isinstance(argument, ast.Name) and defaults.get(argument.id) is False:
            given[argument.id] = True
        elif (field := next(positions, None)) is not None:
            given[field] = _value(argument)
        else:
            raise ValueError(f"`{ast.unparse(argument)}` is one too many for {', '.join(defaults)}")
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg not in defaults:
            raise ValueError(f"`{keyword.arg}` is not one of {', '.join(defaults)}")
        given[keyword.arg] = _value(keyword.value)
    return given


def _named(name: str) -> Any:
    """A class, or a member of an enum."""
    if (kind := _class_named(name)) is not None:
        return kind
    owner, _, member = name.rpartition(".")
    kind = _class_named(owner)
    if kind is None or not issubclass(kind, enum.Enum):
        raise ValueError(f"nothing is called `{name}`")
    if member not in kind.__members__:
        raise ValueError(f"`{member}` is not one of {', '.join(kind.__members__)}")
    return kind[member]


def _name_of(kind: type) -> str | None:
    """The shortest name that leads back to `kind`. A class inside a function has none."""
    names = kind.__name__, f"{kind.__module__}.{kind.__name__}"
    return next((name for name in names if _class_named(name) is kind), None)


def _class_named(name: str) -> type | None:
    """Only modules that are already imported are searched."""
    module, _, bare = name.rpartition(".")
    if module:
        found = getattr(sys.modules.get(module), "__dict__", {}).get(bare)
    else:
        found = vars(builtins).get(bare) or _our_classes(len(sys.modules)).get(bare)
    return found if isinstance(found, type) else None


@functools.lru_cache(maxsize=1)
def _our_classes(modules_imported: int) -> dict[str, type]:
    """The records and enums of ptxjit. Of two with one name, the IR's or a pass's keeps it."""
    ours = [name for name in list(sys.modules) if name.startswith("ptxjit.")]
    classes: dict[str, type] = {}
    first = ("ptxjit.ir.", "ptxjit.types"), "ptxjit.passes."
    ours.sort(key=lambda name: (*(not name.startswith(each) for each in first), name))
    for module in ours:
        for name, kind in list(vars(sys.modules[module]).items()):
            if isinstance(kind, type) and kind.__module__ == module:
                if issubclass(kind, enum.Enum) or fields_of(kind) is not None:
                    classes.setdefault(name, kind)
    return classes

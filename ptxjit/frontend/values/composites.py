"""The types of lists, and of instances as values, whose members are their fields in order."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any, Generic

from ptxjit.errors import ArgumentError
from ptxjit.frontend.values.value import Value
from ptxjit.ir.nodes import Function
from ptxjit.types import Element, Optional, Struct, Tuple, Type, boolean

_DEFINED_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_TUPLE_METHODS = "getitem len iter reversed contains bool add radd mul rmul eq ne lt le gt ge"
_ORDER_METHODS = "iter reversed"  # A named tuple's other methods are called.


@dataclasses.dataclass(frozen=True, repr=False)
class Instance(Struct):
    """An instance of `cls`. It has `attributes` unless they are the fields that `cls` declares."""

    cls: type
    attributes: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return field_names(self.cls) if self.attributes is None else self.attributes

    def __repr__(self) -> str:
        pairs = zip(self.names, self.members, strict=True)
        return f"{self.cls.__name__}({', '.join(f'{name}={type}' for name, type in pairs)})"


@dataclasses.dataclass(frozen=True, repr=False)
class NamedTuple(Instance, Tuple):
    """Whatever takes a tuple takes one of these."""


@dataclasses.dataclass(frozen=True, repr=False)
class List(Struct):
    """A list, which a kernel only reads."""

    def __repr__(self) -> str:
        return "a list"


def is_composite(cls: type) -> bool:
    return _is_named_tuple(cls) or dataclasses.is_dataclass(cls)


def is_plain_class(cls: type) -> bool:
    """Whether an instance is no more than its attributes, and its class is not a library's."""
    if cls is SimpleNamespace:
        return True
    package = str(cls.__module__).partition(".")[0]
    if package in ("ptxjit", "numpy", "numba") or package in sys.stdlib_module_names:
        return False
    for base in cls.__mro__[:-1]:
        members = vars(base)
        is_native = isinstance(members.get("__new__"), BuiltinFunctionType)
        if (is_native or not base.__flags__ & _DEFINED_IN_PYTHON) and base is not Generic:
            return False
        if "__getattribute__" in members or "__del__" in members:
            return False
    return True


def attribute_names(instance: Any) -> tuple[str, ...]:
    """Those that `instance` holds itself, sorted, with any fields that a dataclass leaves unset."""
    cls = type(instance)
    slots = (
        name
        for base in cls.__mro__[:-1]
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType) and "__slots__" in vars(base)
    )
    declared = field_names(cls) if is_composite(cls) else ()
    held = {name for name in (*slots, *declared) if hasattr(instance, name)}
    return tuple(sorted(held.union(vars(instance) if cls.__dictoffset__ else ())))


def instance_of(cls: type, fields: dict[str, Value]) -> Value:
    is_as_declared = is_composite(cls) and fields.keys() == set(field_names(cls))
    attributes = None if is_as_declared else tuple(sorted(fields))
    members = [fields[name] for name in (field_names(cls) if attributes is None else attributes)]
    type = composite_type(cls, [member.type for member in members], attributes)
    return Value(type, [part for member in members for part in member.parts])


def tuple_override(cls: type) -> str | None:
    """A method by which a subclass of `tuple` differs from it, and which a kernel would miss."""
    if cls is tuple or not issubclass(cls, tuple):
        return None
    missed = _ORDER_METHODS if is_composite(cls) else _TUPLE_METHODS
    names = (f"__{name}__" for name in missed.split())
    own = (name for name in names if isinstance(getattr(cls, name, None), FunctionType))
    return next(own, None)


def field_names(cls: Any) -> tuple[str, ...]:
    if _is_named_tuple(cls):
        return tuple(getattr(cls, "_fields", None) or cls.__match_args__)
    return tuple(field.name for field in dataclasses.fields(cls))


def field_values(instance: Any) -> tuple[Any, ...]:
    if isinstance(instance, tuple):
        return tuple(instance)
    cls, names = type(instance), field_names(type(instance))
    for name in getattr(instance, "__dict__", {}).keys() - names:
        if hasattr(cls, name) and not isinstance(getattr(cls, name), cached_property):
            raise ArgumentError(
                f"this {cls.__name__} has its own `{name}`, but a kernel would see the class's; "
                "make it a field"
            )
    try:
        return tuple(getattr(instance, name) for name in names)
    except AttributeError as error:
        raise ArgumentError(f"a field has no value: {error}") from None


def composite_type(
    cls: type, members: Sequence[Type], attributes: tuple[str, ...] | None = None
) -> Instance:
    return (NamedTuple if _is_named_tuple(cls) else Instance)(tuple(members), cls, attributes)


def _is_named_tuple(cls: type) -> bool:
    return (issubclass(cls, tuple) and hasattr(cls, "_fields")) or cls is type(sys.float_info)


def argument_parts(typed: Function) -> Iterator[tuple[int, str, Type]]:
    """The arrays and numbers in the arguments: where each one's leaves start, and its name."""

    def parts(type: Type, path: str) -> Iterator[tuple[str, Type]]:
        if isinstance(type, Optional):
            yield f"{path} is not None", boolean
            yield from parts(type.inner, path)
        elif isinstance(type, Struct):
            for index, member in enumerate(type.members):
                step = f".{type.names[index]}" if isinstance(type, Instance) else f"[{index}]"
                yield from parts(member, path if isinstance(type, Element) else path + step)
        elif type.leaves:
            yield path, type

    position = 0
    for argument in typed.signature.args:
        for path, type in parts(argument, ""):
            yield position, typed.entry.params[position].attr + path, type
            position += len(type.leaves)

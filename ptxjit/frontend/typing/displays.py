"""Lists, dicts and sets. A kernel can make and read them, but never change one.

So they are values, as tuples are. They are no kind of tuple, since `a[[0, 1]]` is not `a[0, 1]`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.values.composites import List as List
from ptxjit.frontend.values.value import Value, static, struct, tuple_of
from ptxjit.ir.nodes import CONST
from ptxjit.types import Number, Struct, Tuple

Entry = tuple[Value, Value]


@dataclass(frozen=True, repr=False)
class Dict(Struct):
    """Its members are a tuple of the keys and one of the values."""

    def __repr__(self) -> str:
        return "a dict"


@dataclass(frozen=True, repr=False)
class Set(Struct):
    """Its members may repeat, so it serves only for `in`."""

    def __repr__(self) -> str:
        return "a set"


def is_unfinished(value: Value) -> bool:
    """Whether `value`, lying on the stack beneath a loop, is what a comprehension builds."""
    return isinstance(value.type, List | Dict | Set)


def as_tuple(value: Value) -> Value:
    """The members of a struct as a plain tuple, without the methods of its own class."""
    return Value(Tuple(value.type.members), value.parts, value.span, value.name)


def extended(items: Value, added: Sequence[Value]) -> Value:
    """A list or a set, with more items."""
    members = *items.type.members, *(each.type for each in added)
    parts = *items.parts, *(part for each in added for part in each.parts)
    return Value(type(items.type)(members), parts, items.span)


def dict_of(given: Iterable[Entry]) -> Value:
    """As in Python, a key that repeats keeps its first place and takes its last value."""
    found: dict[object, Entry] = {}
    for key, value in given:
        if any(part.op is not CONST for part in key.parts):
            raise UnsupportedError(
                f"the keys of a dict must be constants, but {key.describe('one')} is not",
                at=key.span,
                hint="use an array, or a tuple of pairs",
            )
        first, _ = found.get(_identity(key), (key, value))
        found[_identity(key)] = first, value
    keys, values = ([entry[side] for entry in found.values()] for side in (0, 1))
    return struct(Dict, [tuple_of(keys), tuple_of(values)])


def _identity(key: Value) -> object:
    if isinstance(key.type, Tuple):
        return tuple(map(_identity, key.members))
    if isinstance(key.type, Number):
        return key.constant
    return key.type, *(part.attr for part in key.parts)


def entries(mapping: Value) -> list[Entry]:
    if not isinstance(mapping.type, Dict):
        raise TypingError(f"`**` needs a dict, but {mapping.describe()} is {mapping.type}")
    keys, values = mapping.members
    return list(zip(keys.members, values.members, strict=True))


def keywords_of(named: dict[str, Value]) -> Value:
    return dict_of((static(name), value) for name, value in named.items())


def by_name(keywords: Value) -> dict[str, Value]:
    named = {key.constant: value for key, value in entries(keywords)}
    if not all(isinstance(name, str) for name in named):
        raise TypingError(f"the keys of {keywords.describe('a dict')} after `**` must be strings")
    return named


def merged(keywords: Value, added: Value) -> Value:
    """The keywords of a call, with those of one more `**`."""
    earlier, later = by_name(keywords), by_name(added)
    if repeated := earlier.keys() & later.keys():
        raise TypingError(f"the keyword argument `{min(repeated)}` is given twice")
    return keywords_of(earlier | later)

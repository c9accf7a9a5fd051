"""The elements of NumPy's `S` and `U` arrays, which act as `bytes` and `str` of bounded length."""

import operator
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import (
    Accepts,
    Attribute,
    Method,
    constant_of,
    overload,
    overload_each,
)
from ptxjit.frontend.values import strings
from ptxjit.frontend.values.value import DYNAMIC, Value, scalar, static, tuple_of
from ptxjit.intrinsics.declare import Integer, checked_index, static_instance, typed
from ptxjit.ir.folding import PREDICATES
from ptxjit.ir.nodes import const
from ptxjit.types import Characters, Static, int64

Stored = Annotated[Value, typed("a string from an array", Characters)]
Literal = Annotated[Value, static_instance("a constant string", str, bytes)]
AnyString = Annotated[
    Value,
    Accepts(
        "a string",
        lambda v: isinstance(v.type, Characters | Static) and bool(strings.holder_of(v.type)),
    ),
]

_ZERO = "\0", b"\0"


@constant_of(np.str_, np.bytes_)
def _(emit: Emitter, value: Any) -> Value:
    return static(value.item())


def _codes(emit: Emitter, text: Value, length: int | None = None) -> Value:
    """A tuple of the codes of `text`, with zeros after them up to `length`."""
    holder = strings.holder_of(text.type)
    assert holder is not None
    padded = emit.convert(text, Characters(holder.kind, length or holder.length))
    return tuple_of(map(scalar, padded.parts))


def _kind(text: Value) -> str:
    return "S" if isinstance(text.constant, bytes) else getattr(text.type, "kind", "U")


@overload(len)
def _(emit: Emitter, text: Stored) -> Value:
    length = const(int64, 0)
    for count, code in enumerate(text.parts, 1):
        length = emit.select(emit.compare(code, "!=", 0), count, length)
    return scalar(length)


@overload(operator.truth)
def _(emit: Emitter, text: Stored) -> Value:
    return scalar(emit.truth(emit.call(len, text)))


@overload(Attribute("dtype"))
def _(emit: Emitter, text: Stored) -> Value:
    return static(text.type.dtype)


def _compare(test: Any, emit: Emitter, left: Value, right: Value) -> Value:
    common = strings.common(left.type, right.type)
    if common is None and test in (operator.eq, operator.ne):
        return emit.constant(test is operator.ne)
    if common is None:
        raise TypingError("bytes and a str have no order", hint='write bytes as `b"..."`')
    sides = [_codes(emit, each, common.length).members for each in (left, right)]
    # Only a constant can end in a zero of its own, which padding would hide.
    if any(each.constant is not DYNAMIC and each.constant[-1:] in _ZERO for each in (left, right)):
        sides = [
            [*codes, emit.call(len, each)] for codes, each in zip(sides, (left, right), strict=True)
        ]
    return emit.call(test, *map(tuple_of, sides))


@overload_each(PREDICATES.values(), either_way=True)
def _(test: Any, emit: Emitter, left: Stored, right: AnyString) -> Value:
    return _compare(test, emit, left, right)


def _is_indexed_at_run_time(text: Value) -> bool:
    return isinstance(text.type, Characters) or type(text.constant) is str


@overload(operator.getitem, precedence=1)
def _(
    emit: Emitter,
    text: Annotated[Value, Accepts("a string", _is_indexed_at_run_time)],
    index: Integer,
) -> Value:
    if text.constant is not DYNAMIC and index.constant is not DYNAMIC:
        return emit.call(operator.getitem, tuple(text.constant), index)
    at = checked_index(emit, index, emit.call(len, text).node, "string index out of range")
    code = emit.call(operator.getitem, _codes(emit, text), scalar(at))
    return emit.call(int, code) if _kind(text) == "S" else Value(Characters("U", 1), code.parts)


def _each_character(text: Any) -> Iterator[Any]:
    for at in range(len(text)):
        yield text[at]


@overload(iter)
def _(emit: Emitter, text: Stored) -> Value:
    return emit.call(_each_character, text)


@overload(ord)
def _(emit: Emitter, text: Stored, /) -> Value:
    is_one = emit.compare(emit.call(len, text).node, "<=", 1)
    emit.check(is_one, TypeError, "ord() expected a character")
    return emit.call(int, scalar(text.parts[0]))


def _occurs(codes: Any, length: int, part: Any, count: int, first: int, last: int) -> bool:
    for start in range(max(first, 0), min(last, length - count) + 1):
        if all(codes[start + at] == part[at] for at in range(count)):
            return True
    return False


def _search(emit: Emitter, text: Value, part: Value, where: str) -> Value:
    if _kind(text) != _kind(part):
        raise TypingError(
            f"{text.describe()} and {part.describe()} must both be bytes, or both str"
        )
    length, count = emit.call(len, text), emit.call(len, part)
    end = emit.call(operator.sub, length, count)
    bounds = {"start": (0, 0), "end": (end, end), "anywhere": (0, end)}[where]
    return emit.call(_occurs, _codes(emit, text), length, _codes(emit, part), count, *bounds)


@overload_each(
    {Method("startswith"): "start", Method("endswith"): "end", operator.contains: "anywhere"}
)
def _(where: str, emit: Emitter, text: Stored, part: AnyString, /) -> Value:
    return _search(emit, text, part, where)


@overload(operator.contains)
def _(emit: Emitter, text: Literal, part: Stored) -> Value:
    return _search(emit, text, part, "anywhere")

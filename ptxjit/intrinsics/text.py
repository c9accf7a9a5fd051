"""Strings. A constant one is worked out while compiling, and any other on the host."""

import operator
from collections.abc import Callable
from functools import partial
from types import BuiltinMethodType
from typing import Annotated, Any

import numpy as np

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.bytecode import pseudo_operators
from ptxjit.frontend.typing import heap, hints, reports
from ptxjit.frontend.typing.displays import keywords_of
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.limits import MAX_STRING_LENGTH
from ptxjit.frontend.typing.overloads import Accepts, constant_of, overload, overload_each
from ptxjit.frontend.typing.reports import Text
from ptxjit.frontend.values.value import DYNAMIC, Choice, Value, static, struct, tuple_of, within
from ptxjit.intrinsics.characters import Literal
from ptxjit.intrinsics.declare import ConstantInt, Integer, String, static_instance
from ptxjit.intrinsics.objects import evaluate
from ptxjit.ir.nodes import CONST
from ptxjit.types import Array, Characters, uint64


def is_text(value: Value) -> bool:
    if isinstance(value.type, Choice):
        return all(isinstance(option.value, str) for option in value.type.options)
    if isinstance(value.type, Characters):
        return value.type.kind == "U"
    return isinstance(value.type, Text) or isinstance(value.constant, str)


AnyText = Annotated[Value, Accepts("a string", is_text)]
Bytes = Annotated[Value, static_instance("constant bytes", bytes)]


def check_showable(value: Value) -> None:
    if (axis := hints.for_an_axis(value)) or not reports.can_rebuild(value.type):
        has_array = any(isinstance(each, Array) for each in within(value.type))
        raise TypingError(
            f"{value.describe()} is {value.type}, which a kernel cannot turn into text",
            at=value.span,
            hint="show its elements one by one" if has_array else axis,
        )


def text(emit: Emitter, render: Callable[..., str], *members: Value) -> Value:
    """`render(*members)`. It is tried here, so that a bad format is a compile error."""
    members = tuple(heap.frozen(emit, member) for member in members)
    for member in members:
        check_showable(member)
    value = struct(Text, members, render)
    is_constant = all(part.op is CONST for part in value.parts)
    words = [reports.word_of(part) if part.op is CONST else 0 for part in value.parts]
    try:
        sample = reports.rebuild(value.type, iter(words))
    except Exception as error:
        if is_constant or isinstance(error, TypeError | ValueError | LookupError | MemoryError):
            raise TypingError(f"this raises {type(error).__name__}: {error}") from error
        return value
    _check_length(len(sample))
    return static(sample) if is_constant else value


def _concatenated(*pieces: str) -> str:
    return "".join(pieces)


def _formatted(template: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    return template.format(*args, **keywords)


def _str(value: object = "") -> str:
    return str(value)


@overload_each([format, repr, ascii, hex, oct, bin, chr])
@overload_each({str: _str, pseudo_operators.concatenate: _concatenated})
def _(render: Callable[..., str], emit: Emitter, /, *args: Value) -> Value:
    return text(emit, render, *args)


@overload(operator.add, operator.iadd)
def _(emit: Emitter, left: AnyText, right: AnyText) -> Value:
    return text(emit, _concatenated, left, right)


@overload(operator.mod, operator.imod, precedence=1)
def _(emit: Emitter, template: AnyText, values: Value) -> Value:
    return text(emit, operator.mod, template, values)


@overload(operator.mul, operator.imul)
def _(emit: Emitter, piece: String, count: ConstantInt) -> Value:
    _check_length(len(piece.constant) * count.constant)
    return evaluate(emit, operator.mul, piece, count)


def _check_length(length: int) -> None:
    if length > MAX_STRING_LENGTH:
        raise UnsupportedError(f"a string may have at most {MAX_STRING_LENGTH:,} characters")


def _is_string_method(value: Value) -> bool:
    method = value.constant
    return isinstance(method, BuiltinMethodType) and isinstance(method.__self__, str | bytes)


@overload(operator.call)
def _(
    emit: Emitter,
    method: Annotated[Value, Accepts("a method of a string", _is_string_method)],
    /,
    *args: Value,
    **kwargs: Value,
) -> Value:
    if method.constant.__name__ == "format":
        template = static(method.constant.__self__)
        return text(emit, _formatted, template, tuple_of(args), keywords_of(kwargs))
    if any(each.constant is DYNAMIC for each in (*args, *kwargs.values())):
        raise TypingError(f"the arguments of {method.type} must be constants in a kernel")
    return evaluate(emit, method.constant, *args, **kwargs)


@overload_each([len, ord, operator.contains, operator.lt, operator.le, operator.gt, operator.ge])
def _(function: Any, emit: Emitter, /, *strings: Literal) -> Value:
    return evaluate(emit, function, *strings)


@overload(iter)
def _(emit: Emitter, string: String) -> Value:
    return emit.call(iter, tuple(string.constant))


@constant_of(bytearray)
def _(emit: Emitter, value: bytearray) -> Value:
    return static(emit.snapshot.contents(value, bytes))


def _codes(emit: Emitter, data: Value) -> Value:
    """The bytes as a table."""
    table = emit.constant(emit.snapshot.contents(data.constant, partial(np.frombuffer, dtype="u1")))
    return Value(table.type, table.parts, data.span, data.name)


@overload(operator.getitem, precedence=1)
def _(emit: Emitter, data: Bytes, index: Integer) -> Value:
    if index.constant is not DYNAMIC:
        return evaluate(emit, operator.getitem, data, index)
    return emit.call(int, emit.call(operator.getitem, _codes(emit, data), index))


@overload(iter)
def _(emit: Emitter, data: Bytes) -> Value:
    return emit.call(map, int, _codes(emit, data))


@overload(operator.contains)
def _(emit: Emitter, data: Bytes, code: Integer) -> Value:
    is_byte = emit.compare(emit.cast(code.node, uint64), "<", 256)
    emit.check(is_byte, ValueError, "byte must be in range(0, 256)")
    return emit.call(operator.contains, tuple(sorted(set(data.constant))), code)

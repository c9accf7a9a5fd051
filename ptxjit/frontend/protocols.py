"""The parts of Python's syntax that have no function in `operator`, as overloadable callees."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend import overloads
from ptxjit.frontend.emitter import DeadEnd, Emitter
from ptxjit.frontend.values import Value, static, struct
from ptxjit.types import Struct, Tuple


@dataclass(frozen=True, repr=False)
class Iterator(Struct):
    """The state of a `for` loop. An `unrolled` one has a constant length, and may change type."""

    unrolled: bool


@dataclass(frozen=True, repr=False)
class BoundMethod(Struct):
    """Its one member is the receiver."""

    name: str


def has_next(iterator: Any) -> None:
    """Overloads give a bool."""


def advance(iterator: Any) -> None:
    """Overloads give the next item and the iterator after it, as a tuple."""


def items(sequence: Any, count: int) -> None:
    """Overloads give a tuple of the items, to be unpacked into `count` targets."""


def throw(exception: Any) -> None:
    """Overloads emit `raise exception`."""


def iterate(emit: Emitter, value: Value) -> Value:
    iterator = emit.try_call(iter, [value], {})
    if iterator is None:
        raise TypingError(f"cannot loop over {value.describe()}, which is {value.type}", value.span)
    return iterator


def unpack(emit: Emitter, value: Value, count: int) -> list[Value]:
    found = emit.try_call(items, [value, emit.constant(count)], {})
    if found is None:
        raise TypingError(f"cannot unpack {value.describe()}, which is {value.type}", value.span)
    if len(found.members) != count:
        raise TypingError(f"cannot unpack {len(found.members)} values into {count} targets")
    return found.members


def starred(emit: Emitter, value: Value) -> list[Value]:
    value = emit.unwrap(value)
    if not isinstance(value.type, Tuple):
        raise TypingError(f"`*` needs a tuple, but {value.describe()} is {value.type}", value.span)
    return value.members


def attribute(emit: Emitter, value: Value, name: str) -> Value:
    """An overload of `getattr`, for names that the value itself decides, or else a fixed one."""
    value = emit.unwrap(value)
    found = emit.try_call(getattr, [value, static(name)], {})
    found = found or emit.try_call(overloads.Attribute(name), [value], {})
    if found is not None:
        return found
    for method in overloads.overloads_of(overloads.Method(name)):
        receiver = next(iter(method.rules.values()))
        if receiver is None or receiver.test(value):
            return struct(BoundMethod, [value], name)
    raise TypingError(
        f"{value.describe()} is {value.type}, which has no attribute `{name}` in a kernel"
    )


def set_attribute(emit: Emitter, holder: Value, name: str, value: Value) -> None:
    if emit.try_call(setattr, [holder, static(name), value], {}) is None:
        raise TypingError(f"cannot assign to attribute `{name}` of {holder.type} in a kernel")


def raise_exception(emit: Emitter, operands: list[Value]) -> DeadEnd:
    if not operands:
        raise UnsupportedError("a bare `raise` is not supported in a kernel")
    if emit.try_call(throw, operands[:1], {}) is None:
        raise TypingError(f"can only raise an exception, but this is {operands[0].type}")
    return DeadEnd()

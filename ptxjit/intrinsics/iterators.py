"""Iterators that are made of others: `enumerate`, `zip`, `map` and `unroll`."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.typing import hints, protocols
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.typing.protocols import Generator, Iterator, advance, has_next
from ptxjit.frontend.values.value import DYNAMIC, NONE, Value, scalar, struct, tuple_of
from ptxjit.intrinsics import generators
from ptxjit.intrinsics.declare import Constant, Integer, is_true, typed

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Enumerated(Iterator):
    """Its members are the next number and an iterator."""


@dataclass(frozen=True, repr=False)
class Zipped(Iterator):
    """Its members are iterators."""

    strict: bool


@dataclass(frozen=True, repr=False)
class Mapped(Iterator):
    """Its members are a function, and an iterator of tuples of its arguments."""


@dataclass(frozen=True, repr=False)
class Unrolled(Iterator):
    """Its one member is an iterator."""


Numbering = Annotated[Value, typed("an iterator", Enumerated)]
Zipping = Annotated[Value, typed("an iterator", Zipped)]
Mapping = Annotated[Value, typed("an iterator", Mapped)]
Unrolling = Annotated[Value, typed("an iterator", Unrolled)]


@overload(iter)
def _(emit: Emitter, items: Annotated[Value, typed("an iterator", Iterator, Generator)]) -> Value:
    return items


@overload(enumerate)
def _(emit: Emitter, iterable: Value, start: Integer | None = None) -> Value:
    inner = protocols.iterate(emit, iterable)
    if isinstance(inner.type, Generator):
        return emit.call(generators.enumerated, inner, emit.call(int, start or 0))
    return struct(Enumerated, [emit.call(int, start or 0), inner], inner.type.unrolled)


@overload(has_next)
def _(emit: Emitter, iterator: Annotated[Value, typed("an iterator", Enumerated, Mapped)]) -> Value:
    return emit.call(has_next, iterator.members[1])


@overload(advance)
def _(emit: Emitter, iterator: Numbering) -> Value:
    number, inner = iterator.members
    item, inner = emit.call(advance, inner).members
    rest = struct(Enumerated, [emit.call(operator.add, number, 1), inner], inner.type.unrolled)
    return tuple_of([tuple_of([number, item]), rest])


@overload(zip)
def _(emit: Emitter, *iterables: Value, strict: Constant | None = None) -> Value:
    inner = [protocols.iterate(emit, each) for each in iterables or [tuple_of(())]]
    if any(isinstance(each.type, Generator) for each in inner):
        return _zip_with_generator(emit, inner, is_true(strict))
    unrolled = any(each.type.unrolled for each in inner)
    return struct(Zipped, inner, unrolled, is_true(strict))


def _zip_with_generator(emit: Emitter, inner: list[Value], strict: bool) -> Value:
    at, *others = (at for at, each in enumerate(inner) if isinstance(each.type, Generator))
    if others or any(each.type.unrolled for each in inner if each is not inner[at]):
        raise UnsupportedError(
            "a generator can be zipped only with ranges and arrays",
            hint="use `enumerate`, and index the other; `tuple(...)` takes one of constant length",
        )
    before, after = (
        struct(Zipped, side, False, strict) if side else NONE
        for side in (inner[:at], inner[at + 1 :])
    )
    return emit.call(generators.zipped, before, inner[at], after, strict)


@overload(has_next)
def _(emit: Emitter, iterator: Zipping) -> Value:
    first, *others = (emit.call(has_next, each).node for each in iterator.members)
    if iterator.type.strict:
        for other in others:
            agree = emit.compare(first, "==", other)
            emit.check(agree, ValueError, "zip() arguments differ in length")
    return scalar(emit.all([first, *others]))


@overload(advance)
def _(emit: Emitter, iterator: Zipping) -> Value:
    items, inner = zip(
        *(emit.call(advance, each).members for each in iterator.members), strict=True
    )
    rest = struct(Zipped, inner, iterator.type.unrolled, iterator.type.strict)
    return tuple_of([tuple_of(items), rest])


@overload(map)
def _(emit: Emitter, function: Value, iterable: Value, /, *others: Value) -> Value:
    hints.require_reusable(function)
    inner = emit.call(zip, iterable, *others)
    if isinstance(inner.type, Generator):
        return emit.call(generators.mapped, function, inner)
    return struct(Mapped, [function, inner], inner.type.unrolled)


@overload(advance)
def _(emit: Emitter, iterator: Mapping) -> Value:
    function, inner = iterator.members
    arguments, inner = emit.call(advance, inner).members
    rest = struct(Mapped, [function, inner], inner.type.unrolled)
    return tuple_of([emit.call(function, *arguments.members), rest])


def unroll(iterable: Iterable[T]) -> Iterable[T]:
    """`iterable`, for a loop that is compiled once for each item. Its length must be constant.

    In `for i in unroll(range(4))`, `i` is a constant in each iteration, so it can index a tuple of
    mixed types, and variables may change type between iterations. On the host this does nothing.
    """
    return iterable


@overload(unroll)
def _(emit: Emitter, iterable: Value) -> Value:
    inner = protocols.iterate(emit, iterable)
    if isinstance(inner.type, Generator):
        raise UnsupportedError(
            "`unroll` cannot take a generator", hint="loop over `tuple(...)` of it"
        )
    iterator = struct(Unrolled, [inner], True)
    emit.call(has_next, iterator)  # So that an error points here.
    return iterator


@overload(has_next)
def _(emit: Emitter, iterator: Unrolling) -> Value:
    more = emit.call(has_next, *iterator.members)
    if more.constant is DYNAMIC:
        raise TypingError(
            "`unroll` needs a constant length, but this one is only known at run time",
            hint="use a literal, a global or a `Const` argument, and add any offset in the loop",
        )
    return more


@overload(advance)
def _(emit: Emitter, iterator: Unrolling) -> Value:
    item, inner = emit.call(advance, *iterator.members).members
    return tuple_of([item, struct(Unrolled, [inner], True)])

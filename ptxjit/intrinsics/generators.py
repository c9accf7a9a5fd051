"""Generators, and the built-ins that make one of another. Those are written as generators too."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Any

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.typing import generators, hints, protocols
from ptxjit.frontend.typing.calls import inline
from ptxjit.frontend.typing.displays import by_name
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.generators import Consumer, Taken
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.typing.protocols import Generator, advance, has_next
from ptxjit.frontend.values.value import NONE, Cell, Choice, Value, present, static, tuple_of
from ptxjit.intrinsics.declare import Integer, Object, typed
from ptxjit.ir.nodes import const
from ptxjit.types import boolean, void


def _items_of(iterator: Any) -> Iterator[Any]:
    for item in iterator:  # noqa: UP028  (This is what `yield from` is made of.)
        yield item


@overload(generators.run)
def _(emit: Emitter, iterable: Value, consumer: Object) -> Value:
    generator = protocols.iterate(emit, iterable)
    if not isinstance(generator.type, Generator):
        generator = emit.call(_items_of, generator)
    callee, args, keywords = generator.members
    if isinstance(callee.type, Choice):
        raise TypingError(
            "which generator this is must be known when compiling",
            hint="use each in its own arm of the `if`",
        )
    return inline(emit, callee, args.members, by_name(keywords), consumer.constant)


def enumerated(generator: Any, number: Any) -> Iterator[Any]:
    for item in generator:
        yield number, item
        number += 1


def mapped(function: Any, generator: Any) -> Iterator[Any]:
    for arguments in generator:
        yield function(*arguments)


def _pull(iterator: Any) -> Any:
    """The next items of a `zip`, or None, and the iterator after them."""


@overload(_pull)
def _(emit: Emitter, iterator: Value) -> Value:
    if iterator.type == void:  # A `zip` of nothing, which here must never end.
        return tuple_of([tuple_of(()), NONE])
    return emit.either(
        emit.call(has_next, iterator).node,
        lambda: emit.call(advance, iterator),
        lambda: tuple_of([NONE, iterator]),
    )


def zipped(before: Any, generator: Any, after: Any, strict: bool) -> Iterator[Any]:
    """As in Python, the generator is not resumed once an iterator to its left has run out."""
    first, before = _pull(before)
    if first is not None or strict:
        for item in generator:
            last, after = _pull(after)
            if first is None or last is None:
                if strict:
                    raise ValueError("zip() arguments differ in length")
                return
            yield (*first, item, *last)
            first, before = _pull(before)
            if first is None and not strict:
                return
    if strict and (first or _pull(after)[0]):
        raise ValueError("zip() arguments differ in length")


def _filtered(test: Any, iterator: Any) -> Iterator[Any]:
    for item in iterator:
        if item if test is None else test(item):
            yield item


def _taken_while(test: Any, iterator: Any) -> Iterator[Any]:
    for item in iterator:
        if not test(item):
            return
        yield item


@overload_each({filter: _filtered, itertools.takewhile: _taken_while})
def _(generator: Any, emit: Emitter, test: Value, iterable: Value, /) -> Value:
    hints.require_reusable(test)
    return emit.call(generator, test, protocols.iterate(emit, iterable))


def _chained(*iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


@overload(itertools.chain)
def _(emit: Emitter, /, *iterables: Value) -> Value:
    return emit.call(_chained, *iterables)


def _counted(number: Any, step: Any) -> Iterator[Any]:
    while True:
        yield number
        number += step


@overload(itertools.count)
def _(emit: Emitter, start: Value | None = None, step: Value | None = None) -> Value:
    return emit.call(_counted, start or 0, step or 1)


def _first(iterator: Any, count: Any) -> Iterator[Any]:
    if count > 0:
        for item in iterator:
            yield item
            count -= 1
            if count == 0:
                return


@overload(itertools.islice)
def _(emit: Emitter, iterable: Value, stop: Integer, /) -> Value:
    emit.check(emit.compare(stop.node, ">=", 0), ValueError, "islice() cannot stop before 0")
    return emit.call(_first, protocols.iterate(emit, iterable), stop)


@overload(next)
def _(
    emit: Emitter,
    iterator: Annotated[Value, typed("an iterator", protocols.Iterator, Generator)],
    default: Value | None = None,
    /,
) -> Value:
    cell = Cell()
    emit.cells[cell] = NONE

    def take(item: Value) -> Taken:
        emit.cells[cell] = tuple_of([item])
        return Taken.stopping_if(emit, const(boolean, True))

    def exhausted() -> Value:
        if default is None:
            raise emit.fail(StopIteration)
        return default

    found = emit.call(generators.run, iterator, static(Consumer(take, False))).node
    held = present(emit.cells.pop(cell))
    return emit.either(found, lambda: _only_member(held), exhausted)


def _only_member(held: Value) -> Value:
    if not hasattr(held.type, "members"):
        raise UnsupportedError("the first item of this iterator may be of types that do not join")
    return held.members[0]

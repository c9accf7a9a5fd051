"""The built-ins that use up an iterable: `sum`, `min`, `max`, `any`, `all`, `tuple`, `reduce`.

Each runs the iterable as a generator, whose code is inlined with the built-in's own step at every
`yield`. So a generator expression may be of any length, and its effects keep their order.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any

from ptxjit.errors import TypingError
from ptxjit.frontend.typing import generators, hints, protocols, variables
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.generators import Consumer, Taken
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values.value import (
    NONE,
    Cell,
    Conflict,
    Value,
    present,
    scalar,
    static,
    tuple_of,
)
from ptxjit.intrinsics.declare import typed
from ptxjit.ir.nodes import Node, const
from ptxjit.types import Number, Tuple, boolean, void

# Arrays and numbers have overloads of their own, which come first.
_GENERAL = -1


def fold(
    emit: Emitter,
    iterable: Value,
    initial: Value,
    step: Callable[[Value, Value], Value],
    stops: Callable[[Value], Node] = lambda _: const(boolean, False),
    builds_tuple: bool = False,
) -> Value:
    """`step(total, item)` for each item, until `stops(total)`."""
    cell = Cell()
    emit.cells[cell] = initial

    def total() -> Value:
        if builds_tuple and isinstance(emit.cells[cell].type, Conflict):
            raise protocols.length_not_constant("a tuple")
        variables.refuse_conflict(emit.cells[cell], "the result")
        return emit.cells[cell]

    def take(item: Value) -> Taken:
        result = step(total(), item)
        emit.cells[cell] = result
        return Taken.stopping_if(emit, stops(result))

    emit.call(generators.run, iterable, static(Consumer(take, builds_tuple)))
    result = total()
    del emit.cells[cell]
    return result


@overload(tuple)
def _(emit: Emitter, iterable: Value | None = None, /) -> Value:
    if iterable is None or type(iterable.type) is Tuple:
        return iterable or tuple_of(())

    def append(items: Value, item: Value) -> Value:
        return emit.call(operator.add, items, tuple_of([item]))

    return fold(emit, iterable, tuple_of(()), append, builds_tuple=True)


@overload(sum, precedence=_GENERAL)
def _(emit: Emitter, iterable: Value, /, start: Value | None = None) -> Value:
    initial = start or emit.constant(0)
    return fold(emit, iterable, initial, lambda total, item: emit.call(operator.add, total, item))


@overload(math.prod, precedence=_GENERAL)
def _(emit: Emitter, iterable: Value, /, *, start: Value | None = None) -> Value:
    initial = start or emit.constant(1)
    return fold(emit, iterable, initial, lambda total, item: emit.call(operator.mul, total, item))


@overload(functools.reduce)
def _(emit: Emitter, function: Value, iterable: Value, /, initial: Value | None = None) -> Value:
    hints.require_reusable(function)
    if initial is not None:
        return fold(emit, iterable, initial, lambda total, item: emit.call(function, total, item))

    def step(held: Value, item: Value) -> Value:
        """`held` is None or a tuple of the total, which may itself be None."""
        return emit.either(
            emit.call(operator.is_, held, None).node,
            lambda: tuple_of([item]),
            lambda: tuple_of([emit.call(function, *present(held).members, item)]),
        )

    def empty() -> Value:
        raise emit.fail(TypeError, "reduce() of empty iterable with no initial value")

    held = fold(emit, iterable, NONE, step)
    is_empty = emit.call(operator.is_, held, None).node
    return emit.either(is_empty, empty, lambda: present(held).members[0])


@overload_each({any: True, all: False}, precedence=_GENERAL)
def _(deciding: bool, emit: Emitter, iterable: Value, /) -> Value:
    return fold(
        emit,
        iterable,
        emit.constant(not deciding),
        lambda _, item: scalar(emit.truth(item)),
        lambda found: found.node if deciding else emit.invert(found.node),
    )


@overload(operator.contains, precedence=_GENERAL)
def _(
    emit: Emitter,
    items: Annotated[Value, typed("an iterator", protocols.Iterator, protocols.Generator)],
    wanted: Value,
) -> Value:
    def matches(_: Value, item: Value) -> Value:
        return scalar(emit.truth(emit.call(operator.eq, item, wanted)))

    return fold(emit, items, emit.constant(False), matches, lambda found: found.node)


@overload_each([min, max], precedence=_GENERAL)
def _(
    function: Any,
    emit: Emitter,
    first: Value,
    /,
    *rest: Value,
    key: Value = NONE,
    default: Value | None = None,
) -> Value:
    name, beats = function.__name__, operator.lt if function is min else operator.gt
    hints.require_reusable(key)
    if rest and default is not None:
        raise TypingError(f"`{name}()` takes a default only with one iterable")

    def better(best: Value, other: Value) -> Value:
        """Each is a tuple of a key, if there is one, and an item."""
        one, another = best.members[0], other.members[0]
        if key.type == void and all(_is_real(each) for each in (one, another)):
            return tuple_of([emit.call(function, one, another)])
        wins = emit.truth(emit.call(beats, another, one))
        return emit.either(wins, lambda: other, lambda: best)

    def step(best: Value, item: Value) -> Value:
        entry = tuple_of([item] if key.type == void else [emit.call(key, item), item])
        is_first = emit.call(operator.is_, best, None).node
        return emit.either(is_first, lambda: entry, lambda: better(present(best), entry))

    def empty() -> Value:
        if default is None:
            raise emit.fail(ValueError, f"{name}() iterable argument is empty")
        return default

    best = fold(emit, tuple_of([first, *rest]) if rest else first, NONE, step)
    is_empty = emit.call(operator.is_, best, None).node
    return emit.either(is_empty, empty, lambda: present(best).members[-1])


def _is_real(value: Value) -> bool:
    return isinstance(value.type, Number) and not value.type.is_complex

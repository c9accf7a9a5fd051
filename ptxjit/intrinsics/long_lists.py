"""Captured lists of numbers that are too long to be values. Each is read from a table."""

import operator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values.value import Value, struct
from ptxjit.intrinsics.declare import Integer, typed
from ptxjit.types import Struct, int64


@dataclass(frozen=True, repr=False)
class LongList(Struct):
    """Its members are the table, and the class of the items: `int` or `float`."""

    def __repr__(self) -> str:
        return "a long list"


AnyLongList = Annotated[Value, typed("a list", LongList)]


def as_table(emit: Emitter, items: list[Any]) -> Value | None:
    """None unless the items are all integers of 64 bits, or all Python's floats."""
    classes = set(map(type, items))
    are_integers = classes == {int} and int64.min <= min(items) and max(items) <= int64.max
    if not (are_integers or classes == {float}):
        return None
    table = emit.snapshot.contents(items, np.array)
    return struct(LongList, [emit.constant(table), emit.constant(*classes)])


def _table(items: Value) -> Value:
    table = items.members[0]
    return Value(table.type, table.parts, items.span, items.name)


@overload(operator.getitem)
def _(emit: Emitter, items: AnyLongList, index: Integer) -> Value:
    return emit.call(items.members[1], emit.call(operator.getitem, _table(items), index))


@overload(len)
def _(emit: Emitter, items: AnyLongList) -> Value:
    return emit.call(len, _table(items))


@overload(operator.truth)
def _(emit: Emitter, items: AnyLongList) -> Value:
    return emit.constant(True)


@overload_each([iter, reversed])
def _(order: Any, emit: Emitter, items: AnyLongList) -> Value:
    return emit.call(map, items.members[1], emit.call(order, _table(items)))


@overload(operator.contains)
def _(emit: Emitter, items: AnyLongList, wanted: Value) -> Value:
    return emit.call(operator.contains, emit.call(iter, items), wanted)

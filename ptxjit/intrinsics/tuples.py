"""Tuples. They exist only while compiling, so a loop over one is unrolled."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Annotated, Any

import numpy as np

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.typing import hints, protocols
from ptxjit.frontend.typing.displays import as_tuple
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.joins import widen
from ptxjit.frontend.typing.limits import MAX_TUPLE_LENGTH
from ptxjit.frontend.typing.overloads import Method, overload, overload_each
from ptxjit.frontend.values.promotion import join
from ptxjit.frontend.values.value import (
    DYNAMIC,
    Conflict,
    Value,
    is_single_use,
    scalar,
    struct,
    tuple_of,
)
from ptxjit.intrinsics.arrays.slices import AnySlice, constant_slice, not_an_integer
from ptxjit.intrinsics.declare import AnyTuple, Integer, checked_index, typed
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import Number, Tuple, Type, boolean, int64, uint64


@dataclass(frozen=True, repr=False)
class TupleIterator(protocols.Iterator):
    """Its members are the items that are left."""


_LONGEST_CHAIN = 16  # Of selects. A longer tuple of constants is read from a table.

Remaining = Annotated[Value, typed("a tuple's iterator", TupleIterator)]


@overload(len)
def _(emit: Emitter, items: AnyTuple) -> Value:
    return emit.constant(len(items.type.members))


@overload(operator.truth)
def _(emit: Emitter, items: AnyTuple) -> Value:
    return emit.constant(bool(items.type.members))


@overload(operator.getitem)
def _(emit: Emitter, items: AnyTuple, index: Integer) -> Value:
    members, known = items.members, index.constant
    if known is DYNAMIC and members:
        return _item_at_run_time(emit, items, index)
    if known is DYNAMIC or not -len(members) <= known < len(members):
        raise TypingError(
            f"index {index.describe('') if known is DYNAMIC else known} is out of range for "
            f"{items.describe('a tuple')}, whose length is {len(members)}"
        )
    member: Value = members[known]
    return member


def _item_at_run_time(emit: Emitter, items: Value, index: Value) -> Value:
    members = items.members
    type = reduce(partial(join, weak_floats=emit.options.weak_floats), items.type.members)
    if isinstance(type, Conflict):
        raise TypingError(
            f"{items.describe('this tuple')} holds {type.left} and {type.right}, and no type holds "
            "both, so its index must be a constant",
            hint="loop over the tuple itself, or over `unroll(range(...))`",
        )
    outside = f" is out of range for {items.describe('a tuple')}, whose length is {len(members)}"
    at = checked_index(emit, index, const(int64, len(members)), "index ", index.node, outside)
    if len(members) > _LONGEST_CHAIN and _is_real_number(type) and items.constant is not DYNAMIC:
        return Value(type, _look_up(emit, [widen(emit, each, type).node for each in members], at))
    *others, chosen = (widen(emit, member, type).parts for member in members)
    for number, parts in enumerate(others):
        is_this = emit.compare(at, "==", number)
        chosen = tuple(emit.select(is_this, *pair) for pair in zip(parts, chosen, strict=True))
    return Value(type, chosen)


def _is_real_number(of: Type) -> bool:
    return type(of) is Number and not of.is_complex


def _look_up(emit: Emitter, constants: list[Node], at: Node) -> tuple[Node, ...]:
    """`constants[at]`, from a table. A bad index gives the last item, as selects would."""
    table = np.array([each.attr for each in constants], constants[0].type.dtype)
    inside = scalar(emit.binary(ops.MIN, emit.cast(at, uint64), len(constants) - 1))
    return emit.call(operator.getitem, table, inside).parts


@overload(operator.getitem)
def _(emit: Emitter, items: AnyTuple, part: AnySlice) -> Value:
    bounds = constant_slice(part)
    if bounds is None:
        raise protocols.length_not_constant("a slice of a tuple")
    if bounds.step == 0:
        raise TypingError("slice step cannot be zero")
    return tuple_of(items.members[bounds])


@overload(operator.getitem, precedence=-1)
def _(emit: Emitter, items: AnyTuple, index: Value) -> Value:
    if index is not (there := emit.unwrap(index)):
        return emit.call(operator.getitem, items, there)
    raise not_an_integer("a tuple's index", index)


def check_length(length: int, what: str = "a tuple") -> None:
    if length > MAX_TUPLE_LENGTH:
        raise UnsupportedError(
            f"{what} of {length} items is over the limit of {MAX_TUPLE_LENGTH}",
            hint="use an array, as from `np.array(...)` on the host",
        )


@overload(operator.add, operator.iadd, operator.concat)
def _(emit: Emitter, left: AnyTuple, right: AnyTuple) -> Value:
    check_length(len(left.type.members) + len(right.type.members))
    return Value(Tuple(left.type.members + right.type.members), left.parts + right.parts)


@overload(operator.mul, operator.imul)
def _(emit: Emitter, items: AnyTuple, count: Integer) -> Value:
    if count.constant is DYNAMIC:
        raise protocols.length_not_constant("a tuple")
    if is_single_use(items.type):
        raise hints.used_twice(items.describe())
    check_length(max(len(items.type.members), 1) * count.constant)
    return tuple_of(items.members * count.constant)


@overload(operator.mul, operator.imul)
def _(emit: Emitter, count: Integer, items: AnyTuple) -> Value:
    return emit.call(operator.mul, as_tuple(items), count)


def _equal(emit: Emitter, left: Value, right: Value) -> Node:
    return emit.truth(emit.call(operator.eq, left, right))


def _until(emit: Emitter, deciding: bool, tests: Iterable[Node]) -> Value:
    """`any` or `all`. Nothing after a test that is a deciding constant is typed."""
    result = const(boolean, not deciding)
    for test in tests:
        result = emit.binary(ops.OR if deciding else ops.AND, result, test)
        if result is const(boolean, deciding):
            break
    return scalar(result)


@overload(operator.eq)
def _(emit: Emitter, left: AnyTuple, right: AnyTuple) -> Value:
    if len(left.type.members) != len(right.type.members):
        return emit.constant(False)
    return _until(emit, False, map(partial(_equal, emit), left.members, right.members))


@overload(operator.ne)
def _(emit: Emitter, left: AnyTuple, right: AnyTuple) -> Value:
    """As in Python, a named tuple's own `__eq__` has no say."""
    equal = emit.call(operator.eq, as_tuple(left), as_tuple(right))
    return emit.call(operator.not_, equal)


@overload_each([operator.lt, operator.le, operator.gt, operator.ge])
def _(test: Any, emit: Emitter, left: AnyTuple, right: AnyTuple) -> Value:
    """The first pair that differs decides, and failing that the lengths do."""
    pairs = []
    for one, other in zip(left.members, right.members, strict=False):
        same = _equal(emit, one, other)
        if same.op is not CONST or not same.attr:
            pairs.append((same, emit.truth(emit.call(test, one, other))))
        if same.op is CONST and not same.attr:
            break
    result = const(boolean, test(len(left.members), len(right.members)))
    for same, decision in reversed(pairs):
        result = emit.select(same, result, decision)
    return scalar(result)


@overload(operator.contains)
def _(emit: Emitter, items: AnyTuple, wanted: Value) -> Value:
    return _until(emit, True, (_equal(emit, wanted, member) for member in items.members))


@overload(Method("count"))
def _(emit: Emitter, items: AnyTuple, wanted: Value, /) -> Value:
    return emit.call(sum, tuple_of(scalar(_equal(emit, each, wanted)) for each in items.members))


def position_of(emit: Emitter, items: Value, wanted: Value) -> Node:
    """Where `wanted` first is in a tuple, or -1."""
    found = const(int64, -1)
    for at, member in reversed(list(enumerate(items.members))):
        found = emit.select(_equal(emit, member, wanted), at, found)
    return found


@overload(Method("index"))
def _(emit: Emitter, items: AnyTuple, wanted: Value, /) -> Value:
    found = position_of(emit, items, wanted)
    emit.check(emit.compare(found, ">=", 0), ValueError, "tuple.index(x): x not in tuple")
    return scalar(found)


@overload(iter)
def _(emit: Emitter, items: AnyTuple) -> Value:
    return Value(TupleIterator(items.type.members, True), items.parts)


@overload(reversed)
def _(emit: Emitter, items: AnyTuple) -> Value:
    return struct(TupleIterator, items.members[::-1], True)


@overload(protocols.has_next)
def _(emit: Emitter, iterator: Remaining) -> Value:
    return emit.constant(bool(iterator.type.members))


@overload(protocols.advance)
def _(emit: Emitter, iterator: Remaining) -> Value:
    types = iterator.type.members
    return Value(Tuple((types[0], TupleIterator(types[1:], True))), iterator.parts)

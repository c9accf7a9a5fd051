"""Tuples. They exist only while compiling, so a loop over one is unrolled."""

import operator
from dataclasses import dataclass
from typing import Annotated

from ptxjit.errors import TypingError
from ptxjit.frontend import protocols
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.overloads import overload
from ptxjit.frontend.values import Value, struct, tuple_of
from ptxjit.intrinsics.declare import AnyTuple, ConstantInt, typed


@dataclass(frozen=True, repr=False)
class TupleIterator(protocols.Iterator):
    """Its members are the items that are left."""


Remaining = Annotated[Value, typed("a tuple's iterator", TupleIterator)]


@overload(len)
def _(emit: Emitter, items: AnyTuple) -> Value:
    return emit.constant(len(items.type.members))


@overload(operator.truth)
def _(emit: Emitter, items: AnyTuple) -> Value:
    return emit.constant(bool(items.type.members))


@overload(operator.getitem)
def _(emit: Emitter, items: AnyTuple, index: ConstantInt) -> Value:
    members = items.members
    if not -len(members) <= index.constant < len(members):
        raise TypingError(
            f"index {index.constant} is out of range for {items.describe('a tuple')}, "
            f"which has {len(members)} items"
        )
    member: Value = members[index.constant]
    return member


@overload(operator.add, operator.iadd)
def _(emit: Emitter, left: AnyTuple, right: AnyTuple) -> Value:
    return tuple_of([*left.members, *right.members])


@overload(protocols.items)
def _(emit: Emitter, items: AnyTuple, count: Value) -> Value:
    return items


@overload(iter)
def _(emit: Emitter, items: AnyTuple) -> Value:
    return struct(TupleIterator, items.members, True)


@overload(protocols.has_next)
def _(emit: Emitter, iterator: Remaining) -> Value:
    return emit.constant(bool(iterator.type.members))


@overload(protocols.advance)
def _(emit: Emitter, iterator: Remaining) -> Value:
    first, *rest = iterator.members
    return tuple_of([first, struct(TupleIterator, rest, True)])

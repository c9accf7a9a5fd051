"""Nested loops written as one: `itertools.product`."""

import itertools
import operator
from dataclasses import dataclass
from typing import Annotated

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.typing.protocols import Iterator, advance, has_next
from ptxjit.frontend.values.value import Value, scalar, struct, tuple_of
from ptxjit.intrinsics.declare import ConstantInt, typed
from ptxjit.intrinsics.ranges import Range
from ptxjit.ir import ops
from ptxjit.ir.nodes import const
from ptxjit.types import Tuple, boolean, int64


@dataclass(frozen=True, repr=False)
class ProductIterator(Iterator):
    """Its members are whether an item is left, a tuple of sequences, and a position in each."""


AnyProduct = Annotated[Value, typed("an iterator", ProductIterator)]
# Python copies its arguments first, so an array that the loop changes would differ.
Factor = Annotated[Value, typed("a range or a tuple", Range, Tuple)]


@overload(itertools.product)
def _(emit: Emitter, *iterables: Factor, repeat: ConstantInt | None = None) -> Value:
    sequences = emit.call(operator.mul, tuple_of(iterables), repeat or 1)
    if repeat is not None and repeat.constant < 0:
        raise TypingError("`repeat` cannot be negative")
    for each in iterables:
        if isinstance(each.type, Tuple) and len(set(each.type.members)) != 1:
            raise TypingError(
                f"`product()` needs items of one type, but {each.describe()} is {each.type}",
                at=each.span,
                hint="write the loops out",
            )
    more = emit.all(map(emit.truth, sequences.members))
    start = [scalar(const(int64, 0))] * len(sequences.members)
    return struct(ProductIterator, [scalar(more), sequences, *start], False)


@overload(has_next)
def _(emit: Emitter, iterator: AnyProduct) -> Value:
    return iterator.members[0]


@overload(advance)
def _(emit: Emitter, iterator: AnyProduct) -> Value:
    _, sequences, *positions = iterator.members
    pairs = list(zip(sequences.members, positions, strict=True))
    item = tuple_of(emit.call(operator.getitem, *pair) for pair in pairs)
    carry = const(boolean, True)
    following: list[Value] = []
    for sequence, position in reversed(pairs):
        moved = emit.binary(ops.ADD, position.node, emit.cast(carry, int64))
        carry = emit.compare(moved, ">=", emit.call(len, sequence).node)
        following.insert(0, scalar(emit.select(carry, 0, moved)))
    rest = struct(ProductIterator, [scalar(emit.invert(carry)), sequences, *following], False)
    return tuple_of([item, rest])

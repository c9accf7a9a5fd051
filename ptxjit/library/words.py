"""Any value that is made of numbers as 32-bit words, which one array can hold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, overload
from ptxjit.frontend.values import promotion
from ptxjit.frontend.values.value import Conflict, Value, scalar, tuple_of
from ptxjit.intrinsics.declare import AnyTuple, intrinsic
from ptxjit.ir import ops
from ptxjit.ir.nodes import Block, Node
from ptxjit.types import Machine, Number, Optional, uint32, uint64


def _is_numbers(value: Value) -> bool:
    return {type(leaf) for leaf in value.type.leaves} == {Number}


Numbers = Annotated[Value, Accepts("a number or a group of numbers", _is_numbers)]


def _placed(leaves: Sequence[Machine]) -> Iterator[tuple[Number, int, int]]:
    """Each leaf with its word and its first bit there. Narrow ones lie as they do in memory."""
    end = 0
    for leaf in leaves:
        assert isinstance(leaf, Number)
        bits = max(leaf.bits, 8)
        start = end + -end % min(bits, 32)
        end = start + bits
        yield leaf, *divmod(start, 32)


def pack(emit: Emitter, parts: Sequence[Node]) -> list[Node]:
    words: list[Node] = []
    for part, (leaf, _, shift) in zip(parts, _placed([p.type for p in parts]), strict=True):
        bits = emit.as_bits(part)
        low = emit.cast(bits, uint32)
        if shift:
            words[-1] = emit.binary(ops.OR, words[-1], emit.binary(ops.SHL, low, shift))
        else:
            words.append(low)
        if leaf.bits == 64:
            words.append(emit.cast(emit.binary(ops.SHR, bits, 32), uint32))
    return words


def unpack(emit: Emitter, words: Sequence[Node], leaves: Sequence[Machine]) -> list[Node]:
    parts = []
    for leaf, at, shift in _placed(leaves):
        bits = emit.binary(ops.SHR, words[at], shift)
        if leaf.bits == 64:
            high = emit.binary(ops.SHL, emit.cast(words[at + 1], uint64), 32)
            bits = emit.binary(ops.OR, emit.cast(bits, uint64), high)
        parts.append(emit.from_bits(bits, leaf))
    return parts


@intrinsic
def to_words(value: Any) -> Any:
    """The bits of `value`, as a tuple of uint32."""


@overload(to_words)
def _(emit: Emitter, value: Numbers) -> Value:
    return tuple_of(map(scalar, pack(emit, value.parts)))


@intrinsic
def from_words(words: Any, model: Any) -> Any:
    """The value of `model`'s type for which `to_words` gives `words`."""


@overload(from_words)
def _(emit: Emitter, words: AnyTuple, model: Numbers) -> Value:
    nodes = [emit.cast(part, uint32) for part in words.parts]
    return Value(model.type, unpack(emit, nodes, model.type.leaves))


@intrinsic
def converted(value: Any, model: Any) -> Any:
    """`value` in the type of `model`, as a store would convert it."""


@overload(converted)
def _(emit: Emitter, value: Value, model: Value) -> Value:
    return emit.convert(value, model.type)


@intrinsic
def widened(value: Any, op: Any, other: Any = None) -> Any:
    """`value` in the type that `total` has after `total = op(total, total)` in a loop.

    That type also holds `other`, if it is given.
    """


@overload(widened)
def _(emit: Emitter, value: Value, op: Value, other: Value | None = None) -> Value:
    if not _is_numbers(value):
        raise TypingError(f"each thread gives a number or a tuple of them, not {value.type}")
    weak_floats = emit.options.weak_floats
    type = value.type
    found = type if other is None or not other.parts else other.type
    settled = None
    while (type := promotion.join(type, found, weak_floats)) != settled:
        if isinstance(type, Optional):
            raise TypingError("the function of a reduction must return a value on every path")
        if isinstance(type, Conflict):
            raise TypingError(
                f"a reduction cannot mix {type.left} and {type.right}",
                hint="the function must return what it takes, and `init` must be of that kind",
            )
        with emit.using(block=Block()):
            unknown = Value(type, [emit.add_param(emit.block, leaf) for leaf in type.leaves])
            settled, found = type, emit.call(op, unknown, unknown).type
    return emit.convert(value, type)

"""What the 32 lanes of a warp do together.

Each operation takes a `membermask`, with a bit for each lane that takes part, the caller included.
It waits until all of those that have not returned make the same call with the same mask.
"""

import functools
from typing import Annotated, Any, cast

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, constant_of, overload
from ptxjit.frontend.values.value import Value, scalar, tuple_of
from ptxjit.intrinsics.declare import ConstantInt, Integer, Real, intrinsic
from ptxjit.intrinsics.grid import thread_rank
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.types import Number, boolean, uint32, uint64

FULL_MASK = 0xFFFFFFFF

Numbers = Annotated[
    Value,
    Accepts(
        "a number or a tuple of numbers",
        lambda value: (
            bool(value.parts) and all(isinstance(part.type, Number) for part in value.parts)
        ),
    ),
]


class Lane:
    """What `laneid` is outside a kernel."""


warpsize = WARP_SIZE
"""The number of threads in a warp."""
laneid = cast(int, Lane())
"""This thread's index in its warp. A block's threads fill warps in order, x fastest."""


def _lane(emit: Emitter) -> Node:
    return emit.binary(ops.AND, thread_rank(emit), WARP_SIZE - 1)


@constant_of(Lane)
def _(emit: Emitter, lane: Lane) -> Value:
    return scalar(_lane(emit))


@intrinsic
def lanemask_lt() -> Any:
    """A uint32 with a bit for each lane below this one."""


@overload(lanemask_lt)
def _(emit: Emitter) -> Value:
    return scalar(emit.invert(emit.binary(ops.SHL, FULL_MASK, emit.cast(_lane(emit), uint32))))


@intrinsic
def activemask() -> Any:
    """A uint32 with a bit for each lane that happens to be running this call together with it."""


@overload(activemask)
def _(emit: Emitter) -> Value:
    return scalar(emit.op(ops.ACTIVE_MASK, uint32))


def _mask(emit: Emitter, membermask: Value) -> Node:
    if membermask.type is boolean or membermask.constant == 0:
        raise TypingError(
            f"a mask has a bit for each lane that takes part, but {membermask.describe()} is "
            f"{'bool' if membermask.type is boolean else 0}",
            at=membermask.span,
            hint="the mask comes first; 0xFFFFFFFF names the whole warp",
        )
    return emit.cast(membermask.node, uint32)


@intrinsic
def syncwarp(membermask: int = FULL_MASK) -> None:
    """Wait for the lanes in `membermask`. What they wrote before is then visible to this one."""


@overload(syncwarp)
def _(emit: Emitter, membermask: Integer | None = None) -> None:
    emit.op(ops.SYNC_WARP, None, _mask(emit, membermask or emit.constant(FULL_MASK)))


@intrinsic
def shfl_sync(membermask: int, value: Any, src_lane: int, width: int = WARP_SIZE) -> Any:
    """The `value` of lane `src_lane`, which may be any number or tuple of numbers.

    A constant `width` splits the warp into groups of that many lanes, each numbered from 0.
    What comes from a lane that does not take part is undefined.
    """


@intrinsic
def shfl_up_sync(membermask: int, value: Any, delta: int, width: int = WARP_SIZE) -> Any:
    """As `shfl_sync`, from lane `laneid - delta`. With no such lane, the caller's own `value`."""


@intrinsic
def shfl_down_sync(membermask: int, value: Any, delta: int, width: int = WARP_SIZE) -> Any:
    """As `shfl_sync`, from lane `laneid + delta`. With no such lane, the caller's own `value`."""


@intrinsic
def shfl_xor_sync(membermask: int, value: Any, lane_mask: int, width: int = WARP_SIZE) -> Any:
    """As `shfl_sync`, from lane `laneid ^ lane_mask`."""


def _to_word(emit: Emitter, leaf: Node) -> Node:
    """The bits of a number, as a uint32 or a uint64."""
    return emit.cast(emit.as_bits(leaf), uint64 if leaf.type.bits == 64 else uint32)


def _shuffle(
    emit: Emitter, mode: str, membermask: Value, value: Value, lane: Value, width: Value | None
) -> Value:
    if width is not None and width.constant not in (1, 2, 4, 8, 16, 32):
        raise TypingError(f"`width` is a power of two up to 32, not {width.constant}", width.span)
    attr = mode, WARP_SIZE if width is None else width.constant
    mask, operand = _mask(emit, membermask), emit.cast(lane.node, uint32)
    parts = []
    for leaf in value.parts:
        word = _to_word(emit, leaf)
        taken = emit.op(ops.SHUFFLE, word.type, mask, word, operand, attr=attr)
        parts.append(emit.from_bits(taken, leaf.type))
    return Value(value.type, parts)


Width = ConstantInt | None


@overload(shfl_sync)
def _(
    emit: Emitter, membermask: Integer, value: Numbers, src_lane: Integer, width: Width = None
) -> Value:
    return _shuffle(emit, "idx", membermask, value, src_lane, width)


@overload(shfl_up_sync)
def _(
    emit: Emitter, membermask: Integer, value: Numbers, delta: Integer, width: Width = None
) -> Value:
    return _shuffle(emit, "up", membermask, value, delta, width)


@overload(shfl_down_sync)
def _(
    emit: Emitter, membermask: Integer, value: Numbers, delta: Integer, width: Width = None
) -> Value:
    return _shuffle(emit, "down", membermask, value, delta, width)


@overload(shfl_xor_sync)
def _(
    emit: Emitter, membermask: Integer, value: Numbers, lane_mask: Integer, width: Width = None
) -> Value:
    return _shuffle(emit, "bfly", membermask, value, lane_mask, width)


@intrinsic
def ballot_sync(membermask: int, predicate: Any) -> Any:
    """A uint32 with a bit for each lane in `membermask` whose `predicate` is true."""


@intrinsic
def any_sync(membermask: int, predicate: Any) -> Any:
    """Whether `predicate` is true in any lane in `membermask`."""


@intrinsic
def all_sync(membermask: int, predicate: Any) -> Any:
    """Whether `predicate` is true in every lane in `membermask`."""


@intrinsic
def eq_sync(membermask: int, predicate: Any) -> Any:
    """Whether `predicate` is true in every lane in `membermask`, or in none."""


def _nobody(emit: Emitter, mask: Node, predicate: Node) -> Node:
    return emit.compare(emit.op(ops.BALLOT, uint32, mask, predicate), "==", 0)


@overload(ballot_sync)
def _(emit: Emitter, membermask: Integer, predicate: Real) -> Value:
    return scalar(emit.op(ops.BALLOT, uint32, _mask(emit, membermask), emit.truth(predicate)))


@overload(any_sync)
def _(emit: Emitter, membermask: Integer, predicate: Real) -> Value:
    return scalar(emit.invert(_nobody(emit, _mask(emit, membermask), emit.truth(predicate))))


@overload(all_sync)
def _(emit: Emitter, membermask: Integer, predicate: Real) -> Value:
    return scalar(_nobody(emit, _mask(emit, membermask), emit.invert(emit.truth(predicate))))


@overload(eq_sync)
def _(emit: Emitter, membermask: Integer, predicate: Real) -> Value:
    mask, truth = _mask(emit, membermask), emit.truth(predicate)
    sides = _nobody(emit, mask, truth), _nobody(emit, mask, emit.invert(truth))
    return scalar(emit.binary(ops.OR, *sides))


@intrinsic
def match_any_sync(membermask: int, value: Any) -> Any:
    """A uint32 with a bit for each lane in `membermask` whose `value` has the same bits."""


@intrinsic
def match_all_sync(membermask: int, value: Any) -> Any:
    """The mask of the lanes that take part and True if their `value`s match, or `(0, False)`."""


def _matching(emit: Emitter, mask: Node, value: Value) -> Node:
    matches = [emit.op(ops.MATCH, uint32, mask, _to_word(emit, leaf)) for leaf in value.parts]
    return functools.reduce(functools.partial(emit.binary, ops.AND), matches)


@overload(match_any_sync)
def _(emit: Emitter, membermask: Integer, value: Numbers) -> Value:
    return scalar(_matching(emit, _mask(emit, membermask), value))


@overload(match_all_sync)
def _(emit: Emitter, membermask: Integer, value: Numbers) -> Value:
    mask = _mask(emit, membermask)
    present = emit.op(ops.BALLOT, uint32, mask, const(boolean, True))
    agreed = emit.compare(_matching(emit, mask, value), "==", present)
    return tuple_of([scalar(emit.select(agreed, present, 0)), scalar(agreed)])

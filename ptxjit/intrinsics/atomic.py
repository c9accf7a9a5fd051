"""Indivisible accesses to one element of a global or shared array.

Each update returns the value before it. None orders other memory: that takes a `threadfence`.
Given an array of values, an update applies to each element of the row or slice `ary[idx]` in turn.
"""

from typing import Any

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.promotion import as_numpy_scalar
from ptxjit.frontend.values.value import NONE, Value, scalar
from ptxjit.intrinsics.arrays.assignment import common_shape
from ptxjit.intrinsics.arrays.expressions import (
    arrays_in,
    as_operand,
    read_broadcast,
    shape_of,
    start_reading,
    stored_copy,
)
from ptxjit.intrinsics.arrays.extents import fixed_shape
from ptxjit.intrinsics.arrays.indexing import element_address, index_items, view
from ptxjit.intrinsics.arrays.overlap import is_same_array
from ptxjit.intrinsics.arrays.shapes import for_each_position
from ptxjit.intrinsics.arrays.temporaries import ArrayLike, filled
from ptxjit.intrinsics.declare import AnyArray, AnyNumber, Real, intrinsic
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.types import Number, Space, boolean, int64, integer_type

__all__ = [
    "add", "and_", "cas", "compare_and_swap", "dec", "exch", "inc", "load", "max", "min", "nanmax",
    "nanmin", "or_", "store", "sub", "xor",
]  # fmt: skip
__dir__ = __all__.copy


@intrinsic
def add(ary: Any, idx: Any, val: Any) -> Any:
    """`ary[idx] += val`. The two parts of a complex number are added one after the other.

    On float32 in global memory the hardware takes subnormal numbers for zero.
    """


@intrinsic
def sub(ary: Any, idx: Any, val: Any) -> Any:
    """`ary[idx] -= val`, which is `add` of `-val`."""


@intrinsic
def and_(ary: Any, idx: Any, val: Any) -> Any:
    """`ary[idx] &= val`."""


@intrinsic
def or_(ary: Any, idx: Any, val: Any) -> Any:
    """`ary[idx] |= val`."""


@intrinsic
def xor(ary: Any, idx: Any, val: Any) -> Any:
    """`ary[idx] ^= val`."""


@intrinsic
def inc(ary: Any, idx: Any, val: Any) -> Any:
    """`ary[idx] = 0 if ary[idx] >= val else ary[idx] + 1`, on unsigned integers."""


@intrinsic
def dec(ary: Any, idx: Any, val: Any) -> Any:
    """`ary[idx] = ary[idx] - 1 if 0 < ary[idx] <= val else val`, on unsigned integers."""


@intrinsic
def exch(ary: Any, idx: Any, val: Any) -> Any:
    """`ary[idx] = val`."""


@intrinsic
def min(ary: Any, idx: Any, val: Any) -> Any:
    """Store `val` if it is less than `ary[idx]`. A NaN neither replaces nor is replaced."""


@intrinsic
def max(ary: Any, idx: Any, val: Any) -> Any:
    """Store `val` if it is greater than `ary[idx]`. A NaN neither replaces nor is replaced."""


@intrinsic
def nanmin(ary: Any, idx: Any, val: Any) -> Any:
    """As `min`, but any number replaces a NaN in the array."""


@intrinsic
def nanmax(ary: Any, idx: Any, val: Any) -> Any:
    """As `max`, but any number replaces a NaN in the array."""


@intrinsic
def cas(ary: Any, idx: Any, old: Any, val: Any) -> Any:
    """Store `val` if `ary[idx]` has the bits of `old`."""


@intrinsic
def compare_and_swap(ary: Any, old: Any, val: Any) -> Any:
    """`cas` on the first element of an array."""


@intrinsic
def load(ary: Any, idx: Any) -> Any:
    """`ary[idx]`, read afresh, where other threads may be changing it."""


@intrinsic
def store(ary: Any, idx: Any, val: Any) -> None:
    """`ary[idx] = val`, where other threads may be reading or changing it."""


_KINDS = {
    "u": "unsigned integers",
    "biu": "integers",
    "iufc": "numbers",
    "biuf": "real numbers",
}


def _element(emit: Emitter, function: Any, ary: Value, idx: Value, kinds: str) -> Node:
    """The address of `ary[idx]`, if `function` can work on it."""
    name, element = f"`atomic.{function.__name__}()`", ary.type.element
    if not (isinstance(element, Number) and element.kind in kinds):
        raise TypingError(
            f"{name} needs an array of {_KINDS[kinds]}, but {ary.describe()} holds {element}",
            at=ary.span,
        )
    if ary.type.space in (Space.LOCAL, Space.CONSTANT):
        raise TypingError(
            f"{name} needs a global or shared array, "
            f"but {ary.describe()} is in {ary.type.space.value} memory",
            at=ary.span,
        )
    return element_address(emit, ary, index_items(idx))


def _stored_type(ary: Value) -> Any:
    return integer_type(8, signed=False) if ary.type.element is boolean else ary.type.element


def _operand(emit: Emitter, ary: Value, value: Value) -> Node:
    return emit.cast(emit.convert(value, ary.type.element).node, _stored_type(ary))


def _result(emit: Emitter, ary: Value, old: Node) -> Value:
    return as_numpy_scalar(scalar(emit.cast(old, ary.type.element)))


# The kinds of element that each takes, and its operation on integers and on floats.
_UPDATES = {
    and_: ("biu", "and", ""),
    or_: ("biu", "or", ""),
    xor: ("biu", "xor", ""),
    inc: ("u", "uinc_wrap", ""),
    dec: ("u", "udec_wrap", ""),
    exch: ("biuf", "xchg", "xchg"),
    min: ("biuf", "min", "min"),
    max: ("biuf", "max", "max"),
    nanmin: ("biuf", "min", "nanmin"),
    nanmax: ("biuf", "max", "nanmax"),
}


@overload_each(_UPDATES.keys())
def _(function: Any, emit: Emitter, ary: AnyArray, idx: Value, val: Real) -> Value:
    kinds, operation, on_floats = _UPDATES[function]
    address = _element(emit, function, ary, idx, kinds)
    operand = _operand(emit, ary, val)
    attr = on_floats if operand.type.is_float else operation
    return _result(emit, ary, emit.op(ops.ATOMIC, operand.type, address, operand, attr=attr))


@overload_each([add, sub])
def _(function: Any, emit: Emitter, ary: AnyArray, idx: Value, val: AnyNumber) -> Value:
    address = _element(emit, function, ary, idx, "iufc")
    olds = []
    for index, part in enumerate(emit.convert(val, ary.type.element).parts):
        type = part.type
        if function is sub:
            part = emit.op(ops.NEG, type, part) if type.is_float else emit.binary(ops.SUB, 0, part)
        if index:
            one = const(int64, 1)
            address = emit.op(ops.ADDRESS, address.type, address, one, one, attr=type.itemsize)
        olds.append(emit.op(ops.ATOMIC, type, address, part, attr="add"))
    return Value(ary.type.element, olds)


@overload_each([add, sub, and_, or_, xor, inc, dec, exch, min, max, nanmin, nanmax])
def _(function: Any, emit: Emitter, ary: AnyArray, idx: Value, val: ArrayLike) -> Value:
    """`function` of each element of a row."""
    row, val = view(emit, ary, index_items(idx)), as_operand(emit, val)
    shape = common_shape(emit, shape_of(row), [val])
    if any(is_same_array(row, each) for each in arrays_in([val])):
        val = stored_copy(emit, val)  # The updates must not change what is yet to be read.
    start_reading(emit, val)

    def update(positions: list[Node]) -> Value:
        [operand] = read_broadcast(emit, [val], shape, positions, {})
        cell = arrays.array_value(row.type.element, "C", arrays.address(emit, row, positions), [])
        return emit.call(function, Value(cell.type, cell.parts, ary.span, ary.name), (), operand)

    following = getattr(emit.site, "successors", ())
    if following and following[0].op == "pop":  # Nothing wants the old values.
        for_each_position(emit, shape, update)
        return NONE
    return filled(emit, row.type.element, fixed_shape(emit, shape), update)


def _swap(emit: Emitter, function: Any, ary: Value, idx: Value, old: Value, val: Value) -> Value:
    address = _element(emit, function, ary, idx, "biuf")
    operands = _operand(emit, ary, old), _operand(emit, ary, val)
    return _result(emit, ary, emit.op(ops.COMPARE_AND_SWAP, _stored_type(ary), address, *operands))


@overload(cas)
def _(emit: Emitter, ary: AnyArray, idx: Value, old: Real, val: Real) -> Value:
    return _swap(emit, cas, ary, idx, old, val)


@overload(compare_and_swap)
def _(emit: Emitter, ary: AnyArray, old: Real, val: Real) -> Value:
    return _swap(emit, compare_and_swap, ary, emit.constant((0,) * ary.type.ndim), old, val)


@overload(load)
def _(emit: Emitter, ary: AnyArray, idx: Value) -> Value:
    address = _element(emit, load, ary, idx, "biuf")
    return _result(emit, ary, emit.op(ops.ATOMIC_LOAD, _stored_type(ary), address))


@overload(store)
def _(emit: Emitter, ary: AnyArray, idx: Value, val: Real) -> None:
    address = _element(emit, store, ary, idx, "biuf")
    emit.op(ops.ATOMIC_STORE, None, address, _operand(emit, ary, val))

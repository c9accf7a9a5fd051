"""Short vectors such as `float32x4`, which move to and from memory in one wide access."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Annotated, Any

import numpy as np

from ptxjit import types
from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.errors import ArgumentError, TypingError
from ptxjit.frontend.typing import protocols
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, Attribute, overload, overload_each
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.promotion import as_numpy_scalar
from ptxjit.frontend.values.value import NONE, Value, scalar, tuple_of
from ptxjit.intrinsics.arrays import elements, indexing
from ptxjit.intrinsics.assembly import check_alignment, misalignment
from ptxjit.intrinsics.declare import (
    AnyArray,
    ConstantBool,
    ConstantInt,
    bounds_level,
    intrinsic,
    is_true,
    static_instance,
    typed,
    with_in_place,
)
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, Op, const
from ptxjit.lowering.common.code import Code
from ptxjit.lowering.common.target import lowers
from ptxjit.records import Record
from ptxjit.type_names import TYPE_NAMES
from ptxjit.types import Array, Element, Number, Struct, Tuple, int64

_NAMES = "xyzw"


@dataclass(frozen=True)
class Vector(Struct, Element):
    """A few numbers of one type, aligned in memory as in CUDA C++."""

    members: tuple[Number, ...]

    def __repr__(self) -> str:
        return f"{self.members[0]}x{len(self.members)}"

    def __call__(self, *args: Any) -> Any:
        """On the host, numbers make a NumPy record. Types make a signature, as for any type."""
        if any(isinstance(arg, types.Type) for arg in args) or not args:
            return super().__call__(*args)
        if len(args) != len(self.members):
            raise ArgumentError(f"`{self}()` needs {len(self.members)} numbers, not {len(args)}")
        return np.array(tuple(map(self.members[0], args)), self.dtype)[()]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        count = len(self.members)
        names = _NAMES[:count] if count <= len(_NAMES) else [f"s{at}" for at in range(count)]
        return np.dtype([(name, self.members[0].dtype) for name in names])

    @cached_property
    def alignment(self) -> int:
        is_power_of_two = len(self.members).bit_count() == 1
        return min(self.itemsize, WIDEST_ACCESS) if is_power_of_two else self.members[0].alignment


@cache
def vector_of(element: Number, count: int) -> Vector:
    return Vector((element.strong,) * count)


def can_be_in_vector(element: Any) -> bool:
    return isinstance(element, Number) and element.kind in "iuf"


AnyVector = Annotated[Value, typed("a vector", Vector)]
Numbers = Annotated[Value, typed("a vector, a tuple or a row", Vector, Tuple, Array)]
VectorOrReal = Annotated[
    Value,
    Accepts(
        "a vector or a real number",
        lambda v: isinstance(v.type, Vector) or (isinstance(v.type, Number) and len(v.parts) == 1),
    ),
]


def _gathered(emit: Emitter, type: Vector, items: Sequence[Value]) -> Value:
    return Value(type, [emit.convert(item, type.members[0]).node for item in items])


def _numbers_in(emit: Emitter, value: Value) -> list[Value]:
    if isinstance(value.type, Record):
        return [emit.call(operator.getitem, value, name) for name in value.type.fields]
    if isinstance(value.type, Array) and value.type.ndim == 1:
        return emit.call(tuple, value).members
    return value.members if isinstance(value.type, Struct) else [value]


@overload(operator.call)
def _(
    emit: Emitter, type: Annotated[Value, static_instance("a vector type", Vector)], *args: Value
) -> Value:
    if len(args) == 1 and isinstance(args[0].type, Array):
        return as_vector(emit, type.constant, args[0])
    items = [item for arg in args for item in _numbers_in(emit, arg)]
    count = len(type.constant.members)
    if len(items) != count:
        raise TypingError(f"`{type.constant}()` needs {count} numbers, but was given {len(items)}")
    return _gathered(emit, type.constant, items)


@overload_each({Attribute(name): index for index, name in enumerate(_NAMES)})
def _(index: int, emit: Emitter, vector: AnyVector) -> Value:
    if index >= len(vector.parts):
        raise TypingError(f"{vector.describe()} is {vector.type}, which has no `{_NAMES[index]}`")
    return as_numpy_scalar(scalar(vector.parts[index]))


@overload_each([len, iter, operator.getitem])
def _(callee: Any, emit: Emitter, vector: AnyVector, *args: Value) -> Value:
    return emit.call(callee, tuple_of(vector.members), *args)


def _elementwise(emit: Emitter, function: Any, *operands: Value) -> Value:
    counts = {len(each.parts) for each in operands if isinstance(each.type, Vector)}
    if len(counts) > 1:
        raise TypingError(f"{' and '.join(str(each.type) for each in operands)} differ in length")
    [count] = counts
    columns = [x.members if isinstance(x.type, Vector) else [x] * count for x in operands]
    items = [emit.call(function, *row) for row in zip(*columns, strict=True)]
    return _gathered(emit, vector_of(items[0].type, count), items)


_PLAIN = operator.add, operator.sub, operator.mul, operator.truediv
ARITHMETIC = with_in_place({each: each for each in _PLAIN})


@overload_each(ARITHMETIC, either_way=True)
def _(function: Any, emit: Emitter, left: AnyVector, right: VectorOrReal) -> Value:
    return _elementwise(emit, function, left, right)


@overload(operator.neg)
def _(emit: Emitter, vector: AnyVector) -> Value:
    return _elementwise(emit, operator.neg, vector)


def run_address(emit: Emitter, array: Value, index: Value, count: Node) -> Node:
    """Where `count` elements along the last axis start. They must be adjacent and in bounds."""
    address = _run_start(emit, array, index, count)
    _require_adjacent(emit, array)
    return address


def _is_adjacent(emit: Emitter, array: Value) -> Node:
    """Whether the elements along the last axis lie next to one another."""
    return emit.compare(arrays.byte_strides(emit, array)[-1], "==", array.type.element.itemsize)


def _require_adjacent(emit: Emitter, array: Value) -> None:
    message = f"the last axis of {array.describe('the array')} is not contiguous"
    adjacent = _is_adjacent(emit, array)
    if array.type.layout == "F" or arrays.is_constant(adjacent, False):
        raise TypingError(message)
    emit.check(adjacent, ValueError, message)


def _run_start(emit: Emitter, array: Value, index: Value, count: Node) -> Node:
    """The address of `array[index]`, and a check that `count` elements from there exist."""
    items = indexing.index_items(index)
    address = indexing.element_address(emit, array, items)
    extent = arrays.extents(array)[-1]
    start = emit.binary(ops.FROM_END, emit.cast(emit.unwrap(items[-1]).node, int64), extent)
    emit.check(
        emit.compare(emit.binary(ops.ADD, start, count), "<=", extent),
        IndexError,
        *("a run of ", count, " elements from index ", start, " is out of bounds for the last "),
        *(f"axis of {array.describe('an array')}, which has ", extent),
        level=bounds_level(emit),
    )
    return address


def _vector_in(array: Value, count: int) -> Vector:
    if not can_be_in_vector(array.type.element) or not array.type.ndim:
        raise TypingError(f"{array.describe()} is {array.type}, which holds no vectors", array.span)
    if not 1 <= count <= 64:
        raise TypingError(f"a vector has from 1 to 64 numbers, not {count}")
    return vector_of(array.type.element, count)


@intrinsic
def load_vector(array: Any, index: Any, count: int, *, aligned: bool = False) -> Any:
    """`count` elements from `array[index]` on, along the last axis, as a vector.

    It is one wide load if they are adjacent and start at a multiple of their size, up to 16 bytes.
    Otherwise they are loaded one by one. `aligned=True` promises the former, and saves the test.
    """


@overload(load_vector)
def _(
    emit: Emitter,
    array: AnyArray,
    index: Value,
    count: ConstantInt,
    *,
    aligned: ConstantBool | None = None,
) -> Value:
    type = _vector_in(array, count.constant)

    def one_by_one(addresses: list[Node]) -> Value:
        return _gathered(emit, type, [elements.load(emit, type.members[0], at) for at in addresses])

    return _access_run(emit, type, array, index, aligned, partial(load, emit, type), one_by_one)


@intrinsic
def store_vector(array: Any, index: Any, values: Any, *, aligned: bool = False) -> None:
    """Store a vector, a tuple or a row from `array[index]` on, as wide as `load_vector` would."""


@overload(store_vector)
def _(
    emit: Emitter,
    array: AnyArray,
    index: Value,
    values: Numbers,
    *,
    aligned: ConstantBool | None = None,
) -> None:
    if isinstance(values.type, Array):
        values = emit.call(tuple, values)
    type = _vector_in(array, len(values.type.members))
    vector = as_vector(emit, type, values)

    def wide(address: Node) -> Value:
        store(emit, type, address, vector)
        return NONE

    def one_by_one(addresses: list[Node]) -> Value:
        for address, item in zip(addresses, vector.members, strict=True):
            elements.store(emit, type.members[0], address, item)
        if type.alignment > type.members[0].alignment:
            emit.op(_END_NARROW_STORES, None)
        return NONE

    _access_run(emit, type, array, index, aligned, wide, one_by_one)


_END_NARROW_STORES = Op("end_narrow_stores", writes=True)


@lowers(_END_NARROW_STORES)
def _(code: Code, node: Node) -> None:
    """Otherwise LLVM moves the stores that both arms share below them, and splits the wide one."""
    if code.target.name == "cuda":
        code.assembly("", "~{memory}", "void")


def _access_run(
    emit: Emitter,
    type: Vector,
    array: Value,
    index: Value,
    aligned: Value | None,
    wide: Callable[[Node], Value],
    one_by_one: Callable[[list[Node]], Value],
) -> Value:
    """`wide(start)` where the memory allows it, and elsewhere `one_by_one(each address)`."""
    count = len(type.members)
    start = _run_start(emit, array, index, const(int64, count))
    if is_true(aligned):
        _require_adjacent(emit, array)
        return wide(start)

    def narrow() -> Value:
        stride = arrays.byte_strides(emit, array)[-1]
        steps = [(const(int64, step), stride) for step in range(count)]
        return one_by_one([emit.op(ops.ADDRESS, start.type, start, *at, attr=1) for at in steps])

    if type.alignment == type.members[0].alignment:
        return narrow()
    is_aligned = emit.compare(misalignment(emit, start, type.alignment), "==", 0)
    fits = emit.binary(ops.AND, is_aligned, _is_adjacent(emit, array))
    return emit.either(fits, partial(wide, start), narrow)


def load(emit: Emitter, type: Vector, address: Node) -> Value:
    places = _places(emit, type, address)
    return Value(type, [emit.op(ops.LOAD, type.members[0], at, attr=how) for at, how in places])


def store(emit: Emitter, type: Vector, address: Node, value: Value) -> None:
    parts = as_vector(emit, type, value).parts
    for part, (place, access) in zip(parts, _places(emit, type, address), strict=True):
        emit.op(ops.STORE, None, place, part, attr=access)


elements.loaders[Vector], elements.storers[Vector] = load, store


def _places(emit: Emitter, type: Vector, address: Node) -> list[tuple[Node, ops.Access]]:
    """The address of each number, and its part in the wide access."""
    check_alignment(emit, address, type.alignment, f"a {type}")
    size, places = type.members[0].itemsize, []
    count = type.alignment // size
    for index in range(len(type.members)):
        member = (index % count, count) if count > 1 else None
        access = ops.Access(math.gcd(type.alignment, index * size), member=member)
        places.append((arrays.offset(emit, address, index * size), access))
    return places


def as_vector(emit: Emitter, type: Vector, value: Value) -> Value:
    if isinstance(value.type, Array) and value.type.ndim == 1:
        return _gathered(emit, type, protocols.unpack(emit, value, len(type.members)))
    if not isinstance(value.type, Vector | Tuple) or len(value.members) != len(type.members):
        raise TypingError(f"expected {type}, but {value.describe()} is {value.type}", value.span)
    return _gathered(emit, type, value.members)


def _named(element: Number, *counts: int) -> list[Vector]:
    made = [vector_of(element, count) for count in counts]
    TYPE_NAMES.update({repr(type): type for type in made})
    return made


int8x1, int8x2, int8x3, int8x4, int8x8, int8x16 = _named(types.int8, 1, 2, 3, 4, 8, 16)
int16x1, int16x2, int16x3, int16x4, int16x8 = _named(types.int16, 1, 2, 3, 4, 8)
int32x1, int32x2, int32x3, int32x4 = _named(types.int32, 1, 2, 3, 4)
int64x1, int64x2, int64x3, int64x4 = _named(types.int64, 1, 2, 3, 4)
uint8x1, uint8x2, uint8x3, uint8x4, uint8x8, uint8x16 = _named(types.uint8, 1, 2, 3, 4, 8, 16)
uint16x1, uint16x2, uint16x3, uint16x4, uint16x8 = _named(types.uint16, 1, 2, 3, 4, 8)
uint32x1, uint32x2, uint32x3, uint32x4 = _named(types.uint32, 1, 2, 3, 4)
uint64x1, uint64x2, uint64x3, uint64x4 = _named(types.uint64, 1, 2, 3, 4)
float8_e4m3fnx4, float8_e4m3fnx8, float8_e4m3fnx16 = _named(types.float8_e4m3fn, 4, 8, 16)
float8_e5m2x4, float8_e5m2x8, float8_e5m2x16 = _named(types.float8_e5m2, 4, 8, 16)
float16x2, float16x4, float16x8 = _named(types.float16, 2, 4, 8)
bfloat16x2, bfloat16x4, bfloat16x8 = _named(types.bfloat16, 2, 4, 8)
float32x1, float32x2, float32x3, float32x4 = _named(types.float32, 1, 2, 3, 4)
float64x1, float64x2, float64x3, float64x4 = _named(types.float64, 1, 2, 3, 4)

"""Every name of a type that Numba has, for code and for signatures written as strings."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from ptxjit import pointers, types
from ptxjit.errors import ArgumentError
from ptxjit.types import Array, Element, Time, Tuple, Type

b1 = bool_ = types.boolean
i1 = char = types.int8
i2 = short = types.int16
i4 = intc = types.int32
i8 = int_ = intp = long_ = longlong = ssize_t = types.int64
u1 = byte = uchar = types.uint8
u2 = ushort = types.uint16
u4 = uintc = types.uint32
u8 = uint = uintp = ulong = ulonglong = size_t = types.uint64
f2 = types.float16
f4 = float_ = types.float32
f8 = double = types.float64
c8 = types.complex64
c16 = types.complex128
none = types.void
voidptr = pointers.voidptr

TYPE_NAMES: dict[str, Type] = {
    **{name: number for name, number in types.NUMBERS.items() if not number.weak},
    **{name: value for name, value in globals().items() if isinstance(value, Type)},
    "boolean": types.boolean,
    "void": types.void,
}


def NPDatetime(unit: str) -> Element:
    """The type of `np.datetime64` in a unit such as `"ns"` or `"D"`."""
    return _time("M", unit)


def NPTimedelta(unit: str) -> Element:
    """The type of `np.timedelta64` in a unit such as `"ns"` or `"D"`."""
    return _time("m", unit)


def _time(kind: str, unit: str) -> Element:
    try:
        return Time(kind) if unit == "" else types.from_dtype(f"{kind}8[{unit}]")
    except ArgumentError:
        raise ArgumentError(f"{unit!r} is not a unit of time, as 'ns' and 'D' are") from None


def UniTuple(dtype: Any, count: int) -> Tuple:
    """The type of a tuple of `count` values of one type."""
    if not hasattr(count, "__index__") or count < 0:
        raise ArgumentError(f"the length of a tuple cannot be {count!r}")
    return tuple_type([dtype] * count)


def tuple_type(members: Sequence[Any]) -> Tuple:
    if not isinstance(members, tuple | list):
        raise ArgumentError(f"a tuple type is made of a list of types, not of {members!r}")
    return Tuple(tuple(map(types.as_type, members)))


def numba_classes(value: Any) -> set[str]:
    """The names of those of Numba's classes that `value` is an instance of."""
    return {cls.__name__ for cls in type(value).__mro__ if str(cls.__module__).startswith("numba.")}


def for_caller(type: Type) -> Any:
    """The type that the program would compare with: Numba's, if it has imported Numba."""
    numba = sys.modules.get("numba")
    if not numba_classes(getattr(numba, "void", None)):
        return type
    assert numba is not None
    if isinstance(type, Array):
        return numba.types.Array(for_caller(type.element), type.ndim, type.layout)
    if isinstance(type, pointers.CPointer):
        return numba.types.CPointer(for_caller(type.dtype)) if type.dtype else numba.types.voidptr
    if isinstance(type, Tuple):
        return numba.types.Tuple([for_caller(member) for member in type.members])
    if isinstance(type, Element) and type not in types.FROM_ML_DTYPES:
        return getattr(numba.types, type.dtype.name, None) or numba.from_dtype(type.dtype)
    return numba.void if type == types.void else type

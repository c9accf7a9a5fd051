"""`isinstance`, `type`, and the patterns of `match` that ask what a value is."""

import operator
import typing
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any

import numpy as np

from ptxjit import types
from ptxjit.errors import TypingError
from ptxjit.frontend.bytecode import pseudo_operators
from ptxjit.frontend.typing import protocols
from ptxjit.frontend.typing.displays import Dict, List, Set
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.typing.reports import Text
from ptxjit.frontend.values.composites import Instance
from ptxjit.frontend.values.references import Reference
from ptxjit.frontend.values.value import NONE, Value, present, static, tuple_of
from ptxjit.intrinsics.arrays.slices import Slice
from ptxjit.intrinsics.declare import PYTHON_CLASSES, Constant, typed
from ptxjit.intrinsics.long_lists import LongList
from ptxjit.intrinsics.objects import Definite
from ptxjit.intrinsics.ranges import Range
from ptxjit.ir.tiles import Tile
from ptxjit.types import Array, Element, Number, Optional, Static, Tuple, Type

_BY_TYPE = {
    Tuple: tuple,
    List: list,
    LongList: list,
    Dict: dict,
    Set: set,
    Array: np.ndarray,
    Tile: np.ndarray,
    Range: range,
    Slice: slice,
    Text: str,
}
# Arrays match sequence patterns only where the installed NumPy sets `Py_TPFLAGS_SEQUENCE`.
_SEQUENCES = tuple(cls for cls in (tuple, list, range, np.ndarray) if cls.__flags__ & (1 << 5))
_MATCH_THEMSELVES = bool, int, float, str, tuple


def _classes(type: Type) -> list[type]:
    """The classes that a value of `type` is an instance of. A number has Python's and NumPy's."""
    if isinstance(type, Instance | Reference):
        return [type.cls]
    if isinstance(type, types.Enumeration | types.IntegerEnumeration):
        return [type.members]
    if isinstance(type, Number):
        return [PYTHON_CLASSES[type.kind], type.dtype.type]
    if isinstance(type, Element):
        return [type.dtype.type]
    return [next((cls for kind, cls in _BY_TYPE.items() if isinstance(type, kind)), object)]


def _is_instance(type: Type, wanted: Any) -> bool:
    if isinstance(wanted, UnionType) or typing.get_origin(wanted) is typing.Union:
        wanted = typing.get_args(wanted)
    if isinstance(wanted, tuple):
        return any(_is_instance(type, each) for each in wanted)
    if isinstance(wanted, Type):
        return wanted == getattr(type, "strong", type)
    try:
        if isinstance(type, Static):
            return isinstance(type.value, wanted)
        return any(issubclass(cls, wanted) for cls in _classes(type))
    except TypeError:
        raise TypingError(f"`isinstance` needs a class, but {wanted!r} is not one") from None


@overload(isinstance)
def _(emit: Emitter, value: Definite, classes: Constant, /) -> Value:
    if not isinstance(value.type, Optional):
        return emit.constant(_is_instance(value.type, classes.constant))
    found, otherwise = (emit.call(isinstance, each, classes) for each in (present(value), None))
    return Value(found.type, [emit.select(value.parts[0], found.node, otherwise.node)])


@dataclass(frozen=True)
class TypeOf(Type):
    """`type(x)` of a number. It only casts, since a kernel cannot tell `int` from `np.int64`."""

    number: Number

    def __repr__(self) -> str:
        return "the type of a number"


NumberType = Annotated[Value, typed("the type of a number", TypeOf)]


@overload(type)
def _(
    emit: Emitter,
    value: Annotated[Value, typed("a number or an instance", Number, Instance, Reference)],
    /,
) -> Value:
    return Value(TypeOf(value.type)) if isinstance(value.type, Number) else static(value.type.cls)


@overload(operator.call)
def _(emit: Emitter, cast: NumberType, value: Value, /) -> Value:
    return emit.convert(value, cast.type.number)


@overload(operator.is_, operator.eq, operator.ne, precedence=2, either_way=True)
def _(emit: Emitter, left: NumberType, right: Value) -> Value:
    raise TypingError("a kernel cannot compare the `type()` of a number", hint="use `isinstance`")


@overload(pseudo_operators.is_sequence)
def _(emit: Emitter, subject: Value) -> Value:
    return emit.call(isinstance, subject, _SEQUENCES)


@overload(pseudo_operators.match_class)
def _(
    emit: Emitter, subject: Definite, cls: Constant, keywords: Constant, count: Constant
) -> Value:
    def attributes() -> Value:
        value, positional = present(subject), count.constant
        names = getattr(cls.constant, "__match_args__", ())
        binds_itself = positional > 0 and not names and cls.constant in _MATCH_THEMSELVES
        itself = [value] if binds_itself else []
        if positional > len(names) + len(itself):
            raise TypingError(f"{cls.type} takes {len(names) or len(itself)} positional patterns")
        names = *names[:positional], *keywords.constant
        return tuple_of([*itself, *(protocols.attribute(emit, value, name) for name in names)])

    return emit.either(emit.call(isinstance, subject, cls).node, attributes, lambda: NONE)

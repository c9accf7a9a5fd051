"""The fields of records and of arrays of records, and assignment of whole records."""

import operator
from typing import Annotated

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing import protocols
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, overload
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value, static, tuple_of
from ptxjit.intrinsics.arrays.assignment import assign
from ptxjit.intrinsics.arrays.elements import loaders, storers
from ptxjit.intrinsics.arrays.indexing import item
from ptxjit.intrinsics.arrays.reshaping import field_view
from ptxjit.intrinsics.declare import static_instance, typed
from ptxjit.ir.nodes import Node
from ptxjit.records import Record
from ptxjit.types import Array, Element, Number, Struct, Tuple


def _is_record_array(value: Value) -> bool:
    return isinstance(value.type, Array) and isinstance(value.type.element, Record)


AnyRecord = Annotated[Value, typed("a record", Record)]
RecordArray = Annotated[Value, Accepts("an array of records", _is_record_array)]
Name = Annotated[Value, static_instance("a field's name", str)]
# As for `np.recarray`, an attribute of every array hides a field of the same name.
FreeName = Annotated[
    Value, Accepts("a field's name", lambda v: not hasattr(np.ndarray, v.constant))
]


def _reference(emit: Emitter, record: Record, address: Node) -> Value:
    return Value(Record.of(record.dtype, record.alignment, address.type.space), [address])


def _store(emit: Emitter, record: Record, address: Node, value: Value) -> None:
    """Field by field and by position, as NumPy does it, so that padding is left alone."""
    value = emit.unwrap(value)
    if isinstance(value.type, Record):
        parts = _field_values(emit, value)
    elif isinstance(value.type, Number):
        parts = [value] * len(record.fields)
    elif isinstance(value.type, Struct) and isinstance(value.type, Element):
        parts = value.members  # A vector, which NumPy holds as a record.
    else:
        parts = value.members if isinstance(value.type, Tuple) else []
    if len(parts) != len(record.fields):
        raise TypingError(
            f"expected {record} or a tuple of its {len(record.fields)} fields, "
            f"but {value.describe()} is {value.type}",
            at=value.span,
        )
    target = arrays.array_value(record, "C", address, [])
    for field, part in zip(record.fields.values(), parts, strict=True):
        assign(emit, field_view(emit, target, field), part)


loaders[Record], storers[Record] = _reference, _store


def _field_values(emit: Emitter, record: Value) -> list[Value]:
    return [_read(emit, record, static(name)) for name in record.type.fields]


def _field(emit: Emitter, holder: Value, key: Value) -> Value:
    """The field that `key` names or numbers, as an array."""
    array = holder
    if isinstance(holder.type, Record):
        element = Record.of(holder.type.dtype, holder.type.alignment)
        array = arrays.array_value(element, "C", holder.node, [])
    fields, name = array.type.element.fields, key.constant
    if type(name) is int and -len(fields) <= name < len(fields):
        name = list(fields)[name]
    if not isinstance(name, int | str):
        raise TypingError("a field must be chosen by a constant name or number", key.span)
    if name not in fields:
        raise TypingError(
            f"{holder.describe('this record')} has no field `{name}`",
            hint=f"its fields are {', '.join(fields)}",
        )
    return field_view(emit, array, fields[name])


@overload(operator.getitem)
def _read(emit: Emitter, record: AnyRecord, key: Value) -> Value:
    field = _field(emit, record, key)
    return field if field.type.ndim else item(emit, field, [])


@overload(getattr)
def _(emit: Emitter, record: AnyRecord, name: Name) -> Value:
    if name.constant == "dtype" and "dtype" not in record.type.fields:
        return static(record.type.dtype)
    return _read(emit, record, name)


@overload(operator.setitem, setattr)
def _(emit: Emitter, record: AnyRecord, key: Value, value: Value) -> None:
    assign(emit, _field(emit, record, key), value)


@overload(len)
def _(emit: Emitter, record: AnyRecord) -> Value:
    return emit.constant(len(record.type.fields))


@overload(protocols.items)
def _(emit: Emitter, record: AnyRecord, count: Value) -> Value:
    return tuple_of(_field_values(emit, record))


@overload(operator.getitem)
def _(emit: Emitter, array: RecordArray, name: Name) -> Value:
    return _field(emit, array, name)


@overload(getattr)
def _(emit: Emitter, array: RecordArray, name: FreeName) -> Value:
    return _field(emit, array, name)


@overload(operator.setitem, setattr)
def _(emit: Emitter, array: RecordArray, name: Name, value: Value) -> None:
    assign(emit, _field(emit, array, name), value)

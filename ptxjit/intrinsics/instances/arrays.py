"""Local arrays of instances: `local.array(n, SomeClass)`. Each leaf has a column of its own.

The type of the elements is the join of all that the kernel stores, and typing starts again when it
widens. Storing and reading copy the fields, which nobody can tell unless the class has identity.

If it has, an instance gets a serial number when it is first stored, and assigning to a field
updates every copy that has that number. Until some instance is stored twice, each is in one known
place. After that the arrays are searched.
"""

import math
import operator
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Annotated, Any

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.typing import heap, variables
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.heap import ANY_REPEATS, LAST_SERIAL, PLACE, SERIAL
from ptxjit.frontend.typing.joins import widen
from ptxjit.frontend.typing.overloads import Attribute, Method, overload, overload_each
from ptxjit.frontend.values import arrays, composites, promotion
from ptxjit.frontend.values.composites import Instance
from ptxjit.frontend.values.references import Identity, Learned, Reference
from ptxjit.frontend.values.value import (
    NONE,
    Conflict,
    MaybeAssigned,
    Value,
    scalar,
    struct,
    tuple_of,
)
from ptxjit.intrinsics.arrays.indexing import index_items, position
from ptxjit.intrinsics.callables import partial
from ptxjit.intrinsics.declare import constant_shape, typed
from ptxjit.intrinsics.instances.held_arrays import put_away, take_out
from ptxjit.intrinsics.instances.making import Class
from ptxjit.intrinsics.memory import local
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import Number, Pointer, Space, Struct, int64, uint8

_MOST_WIDENINGS = 64


@dataclass(frozen=True, repr=False)
class InstanceArray(Struct):
    """Its members are a cell by which `update_copies` finds it, or None, and a tuple of columns."""

    cls: type
    shape: tuple[int, ...]
    site: Hashable

    def __repr__(self) -> str:
        return f"a local array of {self.cls.__name__}"


AnyInstanceArray = Annotated[Value, typed("an array of instances", InstanceArray)]


def _element(emit: Emitter, array: Value) -> Any:
    """The type of its elements, or None while no store to it has been seen."""
    return emit.classes.elements.get(array.type.site)


@overload(local.array, precedence=-1)
def _(emit: Emitter, shape: Value, dtype: Class) -> Value:
    cls, extents = dtype.constant, constant_shape(shape)
    has_identity = cls in emit.classes.referenced
    if has_identity and cls not in emit.classes.in_arrays:
        emit.classes.in_arrays.add(cls)
        raise Learned
    site = emit.site, cls
    leaves = emit.classes.elements[site].leaves if site in emit.classes.elements else ()
    columns = tuple_of(local.allocate(emit, leaf, (math.prod(extents),)) for leaf in leaves)
    array = struct(InstanceArray, [NONE, columns], cls, extents, site)
    if not (has_identity and leaves):
        return array
    emit.call(Method("fill"), _columns_of(emit, array, SERIAL)[0], 0)
    return struct(InstanceArray, [variables.make_cell(emit, array), columns], cls, extents, site)


def _columns_of(emit: Emitter, array: Value, name: str) -> list[Value]:
    element = _element(emit, array)
    at = element.names.index(name)
    start = sum(len(each.leaves) for each in element.members[:at])
    return array.members[1].members[start : start + len(element.members[at].leaves)]


def _place(emit: Emitter, array: Value, index: Value) -> Value:
    shape, indices = array.type.shape, index_items(index)
    if len(indices) != len(shape) or not all(isinstance(each.type, Number) for each in indices):
        raise TypingError(
            f"{array.describe()} is {array.type}, so it takes one integer for each of its axes",
            hint="it has no rows or slices; loop over a `range`",
        )
    extents = [const(int64, extent) for extent in shape]
    model = arrays.array_value(uint8, "C", const(Pointer(Space.LOCAL), 0), extents)
    model = Value(model.type, model.parts, array.span, array.name)
    flat = const(int64, 0)
    for axis, each in enumerate(indices):
        flat = emit.binary(ops.MUL, flat, extents[axis], ops.EXACT)
        flat = emit.binary(ops.ADD, flat, position(emit, model, axis, each), ops.EXACT)
    return scalar(flat)


def _as_element(emit: Emitter, array: Value, value: Value) -> Value:
    """`value`, an instance with no identity, in the elements' type, which may have to widen."""
    value = put_away(emit, value)
    if heap.references_in(value) or not all(isinstance(x, Number) for x in value.type.leaves):
        raise UnsupportedError(
            f"in an array, a {array.type.cls.__name__} cannot hold a record, an array that may be "
            "None, or another instance whose fields are assigned",
            hint="hold an index instead, or make a new inner instance rather than change one",
        )
    known = _element(emit, array)
    joined = promotion.join(known or value.type, value.type, emit.options.weak_floats)
    if isinstance(joined, Conflict):
        raise TypingError(
            f"{array.describe('an array')} would hold {known} and {value.type}, "
            "and no type holds both",
            hint="give every field a value in `__init__`",
        )
    if joined != known:
        emit.classes.widenings += 1
        if emit.classes.widenings > _MOST_WIDENINGS:
            raise TypingError(
                f"the elements of {array.describe('an array')} have a new type at every store",
                hint="keep numbers in their fields; to link them, hold an index",
            )
        emit.classes.elements[array.type.site] = joined
        raise Learned
    return widen(emit, value, joined)


@overload(operator.getitem)
def _(emit: Emitter, array: AnyInstanceArray, index: Value) -> Value:
    place, element = _place(emit, array, index), _element(emit, array)
    if element is None:
        raise emit.fail(ValueError, f"nothing has been stored in {array.describe('this array')}")
    columns = array.members[1].members
    value = Value(element, [emit.call(operator.getitem, each, place).node for each in columns])
    value = take_out(emit, value)
    if array.type.cls not in emit.classes.referenced:
        return value
    fields = dict(zip(element.names, value.members, strict=True))
    return heap.make(emit, array.type.cls, fields | {PLACE: place})


@overload(operator.setitem)
def _(emit: Emitter, array: AnyInstanceArray, index: Value, value: Value) -> None:
    cls, place, value = array.type.cls, _place(emit, array, index), emit.unwrap(value)
    if not isinstance(value.type, Instance | Reference) or value.type.cls is not cls:
        raise TypingError(
            f"{array.describe()} is {array.type}, but {value.describe()} is {value.type}",
            value.span,
        )
    if isinstance(value.type, Reference):
        value = _numbered_copy(emit, array, place, value)
    parts = _as_element(emit, array, value).parts
    for column, part in zip(array.members[1].members, parts, strict=True):
        emit.call(operator.setitem, column, place, scalar(part))


def _numbered_copy(emit: Emitter, array: Value, place: Value, instance: Value) -> Value:
    if any(each.host is not None for each in instance.type.options):
        raise UnsupportedError(
            f"{instance.describe()} may be the host's {array.type.cls.__name__}, which must not "
            "change, so it cannot go in an array with others that do",
            hint="store `copy.copy(...)` of it",
        )
    fields = heap.visible_fields(emit, instance)
    for name, contents in fields.items():
        variables.refuse_conflict(contents, f"`{name}`")
    serial = heap.read(emit, instance, SERIAL).node
    is_new = emit.compare(serial, "==", 0)
    unused = emit.binary(ops.ADD, emit.cells[LAST_SERIAL].node, 1)
    numbered = scalar(emit.select(is_new, unused, serial))
    copy = composites.instance_of(array.type.cls, fields | {SERIAL: numbered})
    copy = _as_element(emit, array, copy)  # After this the array has its columns.
    there = emit.call(operator.getitem, _columns_of(emit, array, SERIAL)[0], place).node
    repeats = emit.binary(ops.AND, emit.invert(is_new), emit.compare(there, "!=", serial))
    emit.cells[ANY_REPEATS] = scalar(emit.binary(ops.OR, emit.cells[ANY_REPEATS].node, repeats))
    emit.cells[LAST_SERIAL] = scalar(unused)
    heap.write(emit, instance, SERIAL, numbered)
    heap.write(emit, instance, PLACE, place)
    return copy


def are_copies(emit: Emitter, serial: Node, other: Node) -> Node:
    if any(each.op is CONST and each.attr == 0 for each in (serial, other)):
        return emit.constant(False).node
    return emit.binary(ops.AND, emit.compare(serial, "!=", 0), emit.compare(serial, "==", other))


def update_copies(emit: Emitter, instance: Value, name: str, value: Value) -> None:
    """After `value` is assigned to a field of `instance`, assign it in every copy of that."""
    cls, serial = instance.type.cls, heap.read(emit, instance, SERIAL)
    if serial.constant == 0:
        return
    for cell, held in list(emit.cells.items()):
        if isinstance(cell, Identity) and cell.cls is cls and (cell,) != instance.type.options:
            theirs = emit.cells[cell.field(SERIAL)].node
            heap.write_if(emit, are_copies(emit, serial.node, theirs), cell, name, value)
        exists = emit.constant(True)
        if isinstance(held.type, MaybeAssigned):
            exists, held = scalar(held.parts[0]), Value(held.type.inner, held.parts[1:])
        if isinstance(held.type, InstanceArray) and held.type.cls is cls:
            if not _is_a_variable(held):
                _update_array(emit, held, exists, instance, name, value)


def _is_a_variable(array: Value) -> bool:
    """Whether a cell holds `array` as a user's variable, and not as the array's own entry."""
    return bool(array.type.members[0] != NONE.type or not array.parts)


def _update_array(
    emit: Emitter, array: Value, exists: Value, instance: Value, name: str, value: Value
) -> None:
    element = _element(emit, array)
    blank = Value(element, [const(leaf, 0) for leaf in element.leaves])
    fields = dict(zip(element.names, blank.members, strict=True)) | {name: value}
    changed = _as_element(emit, array, composites.instance_of(array.type.cls, fields))
    parts = tuple_of(map(scalar, changed.members[element.names.index(name)].parts))
    serial, place = (heap.read(emit, instance, each) for each in (SERIAL, PLACE))
    [serials], columns = _columns_of(emit, array, SERIAL), tuple_of(_columns_of(emit, array, name))
    emit.call(
        _assign_copies, exists, serials, serial, place, emit.cells[ANY_REPEATS], columns, parts
    )


def _assign_copies(
    exists: bool, serials: Any, serial: int, place: int, repeats: bool, columns: Any, parts: Any
) -> None:
    if exists and serial != 0:
        count = len(serials)
        for at in range(0 if repeats else place, count if repeats else min(place + 1, count)):
            if serials[at] == serial:
                for column, part in zip(columns, parts, strict=True):
                    column[at] = part


@overload(len)
def _(emit: Emitter, array: AnyInstanceArray) -> Value:
    return emit.call(operator.getitem, array.type.shape, 0)


@overload(Attribute("shape"))
def _(emit: Emitter, array: AnyInstanceArray) -> Value:
    return emit.constant(array.type.shape)


@overload_each([iter, reversed])
def _(order: Any, emit: Emitter, array: AnyInstanceArray) -> Value:
    item = partial(emit.constant(operator.getitem), array)
    return emit.call(map, item, emit.call(order, emit.call(range, emit.call(len, array))))

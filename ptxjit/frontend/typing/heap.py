"""Makes, reads and writes instances that have an identity, and carries them round loops.

Where a reference may be to one of several, a read selects among their fields, and a write updates
each on the condition that it is the one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from ptxjit.errors import UnsupportedError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.joins import Edge, State, join_fields, widen
from ptxjit.frontend.values import composites
from ptxjit.frontend.values.composites import Instance
from ptxjit.frontend.values.references import Field, Identity, Reference
from ptxjit.frontend.values.value import (
    NONE,
    UNASSIGNED,
    Cell,
    Conflict,
    MaybeAssigned,
    Value,
    within,
)
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import Optional, Struct, boolean, int64

MAX_DEPTH = 8  # Of instances within one another, where they are copied.

# For classes whose instances are kept in arrays: see `intrinsics.instances.arrays`.
SERIAL, PLACE = "<serial>", "<place>"
LAST_SERIAL, ANY_REPEATS = Cell(), Cell()


def initial_cells(emit: Emitter) -> State:
    if not emit.classes.in_arrays:
        return {}
    return {LAST_SERIAL: emit.constant(0), ANY_REPEATS: emit.constant(False)}


def _identity(emit: Emitter, cls: type, host: Value | None = None) -> Identity:
    return Identity(cls, next(emit.numbers), host)


def _reference(to: Identity) -> Value:
    return Value(Reference(to.cls, (to,)), [const(int64, to.number)])


def make(emit: Emitter, cls: type, fields: dict[str, Value]) -> Value:
    made = _identity(emit, cls)
    if cls in emit.classes.in_arrays:
        fields = dict.fromkeys((SERIAL, PLACE), emit.constant(0)) | fields
    emit.cells[made] = NONE
    emit.cells.update((made.field(name), value) for name, value in fields.items())
    return _reference(made)


def from_host(emit: Emitter, cls: type, host: Value) -> Value:
    """A reference to an argument, or to a constant object, which is the same at every mention."""
    if isinstance(host.type, Instance):
        return _reference(_identity(emit, cls, host))
    if host.type not in emit.identities:
        emit.identities[host.type] = _identity(emit, cls, host)
    return _reference(emit.identities[host.type])


def discard(emit: Emitter, instance: Identity) -> None:
    for cell in (instance, *instance.fields.values()):
        emit.cells.pop(cell, None)


def references_in(value: Value) -> list[Identity]:
    found = (type for type in within(value.type) if isinstance(type, Reference))
    return [each for type in found for each in type.options]


def _names_of(emit: Emitter, instance: Identity) -> Sequence[str]:
    if instance.host is None:
        return [name for name, cell in instance.fields.items() if cell in emit.cells]
    if isinstance(instance.host.type, Instance):
        return instance.host.type.names
    return composites.attribute_names(instance.host.constant)


def _field_of(emit: Emitter, instance: Identity, name: str) -> Value:
    host = instance.host
    if name not in _names_of(emit, instance):
        return UNASSIGNED
    if host is None:
        return emit.cells[instance.fields[name]]
    if isinstance(host.type, Instance):
        return host.members[host.type.names.index(name)]
    return emit.constant(emit.snapshot.read_attribute(host.constant, name))


def choose(emit: Emitter, condition: Node, then: Value, otherwise: Value) -> Value:
    """One of two contents of a field."""
    if condition.op is CONST:
        return then if condition.attr else otherwise
    type = join_fields(then.type, otherwise.type, emit.options.weak_floats)
    pairs = zip(widen(emit, then, type).parts, widen(emit, otherwise, type).parts, strict=True)
    return Value(type, [a if a is b else emit.select(condition, a, b) for a, b in pairs])


def _is(emit: Emitter, reference: Value, instance: Identity) -> Node:
    if len(reference.type.options) == 1:
        return const(boolean, True)
    return emit.compare(reference.node, "==", instance.number)


def read(emit: Emitter, reference: Value, name: str) -> Value:
    """The contents of a field, which may be unassigned on some paths or on all."""
    *others, last = reference.type.options
    found = _field_of(emit, last, name)
    for each in others:
        found = choose(emit, _is(emit, reference, each), _field_of(emit, each, name), found)
    return found


def read_all(emit: Emitter, reference: Value) -> dict[str, Value]:
    names = {name for each in reference.type.options for name in _names_of(emit, each)}
    return {name: read(emit, reference, name) for name in sorted(names)}


def visible_fields(emit: Emitter, reference: Value) -> dict[str, Value]:
    fields = read_all(emit, reference)
    return {name: value for name, value in fields.items() if name not in (SERIAL, PLACE)}


def serial_of(emit: Emitter, reference: Value) -> Node:
    """It is 0 for an instance that is in no array, as those of the host are not."""
    return widen(emit, read(emit, reference, SERIAL), MaybeAssigned(int64)).parts[1]


def write(emit: Emitter, reference: Value, name: str, value: Value) -> None:
    for each in reference.type.options:
        assert each.host is None
        write_if(emit, _is(emit, reference, each), each, name, value)


def write_if(emit: Emitter, condition: Node, instance: Identity, name: str, value: Value) -> None:
    held = choose(emit, condition, value, _field_of(emit, instance, name))
    if held.type != UNASSIGNED.type:
        emit.cells[instance.field(name)] = Value(held.type, held.parts)


def is_settled(contents: Value) -> bool:
    return not isinstance(contents.type, MaybeAssigned | Conflict)


def replace_references(
    value: Value, change: Callable[[Value, tuple[int, ...]], Value], path: tuple[int, ...] = ()
) -> Value:
    """`value`, with `change(reference, its place)` for each reference within it."""
    type = value.type
    if isinstance(type, Reference):
        return change(value, path)
    if not references_in(value):
        return value
    if isinstance(type, Optional | MaybeAssigned):
        inner = replace_references(Value(type.inner, value.parts[1:]), change, path)
        return Value(dataclasses.replace(type, inner=inner.type), [value.parts[0], *inner.parts])
    assert isinstance(type, Struct)
    members = [replace_references(v, change, (*path, at)) for at, v in enumerate(value.members)]
    type = dataclasses.replace(type, members=tuple(member.type for member in members))
    return Value(type, [part for each in members for part in each.parts], value.span, value.name)


def frozen(emit: Emitter, value: Value, depth: int = 0) -> Value:
    """`value` as it is now, with no references, as the host is to see it."""

    def copy(reference: Value, _: object) -> Value:
        fields = visible_fields(emit, reference)
        if depth > MAX_DEPTH or not all(map(is_settled, fields.values())):
            raise UnsupportedError(
                f"{value.describe()} holds itself, or has a field that only some paths assign",
                hint="take its fields one by one",
            )
        copies = {name: frozen(emit, each, depth + 1) for name, each in fields.items()}
        return composites.instance_of(reference.type.cls, copies)

    return replace_references(value, copy)


class _Moved(NamedTuple):
    before: Value  # A reference to young instances.
    after: Value  # A reference to the home of the one that it is.


def carry_round(emit: Emitter, back: Edge, entry: State, loop: Hashable) -> Edge:
    """Move the instances that an iteration has made and still holds into homes of the loop's own.

    The next iteration will make others in the same cells. Each place that holds a reference has a
    home, so there are only so many, and two places that turn out to hold one instance share the
    earlier one's. Only this state can refer to an instance that is younger than the loop.
    """

    def is_young(slot: object) -> bool:
        return isinstance(slot, Field) and slot.owner.host is None and slot.owner not in entry

    if not any(map(is_young, back.state)):
        return back
    emit.block, emit.cells = back
    homes: State = {}
    moved: list[_Moved] = []

    def move(young: Value, place: tuple[object, ...]) -> Value:
        if same := next((each for each in moved if each.before.node is young.node), None):
            return same.after
        if sum(isinstance(step, str) for step in place[1:]) > MAX_DEPTH:
            raise UnsupportedError(
                f"this links instances of {young.type.cls.__name__} into an ever longer chain",
                hint="keep them in a `local.array`, and link them by their indices",
            )
        key = loop, young.type.cls, place
        home = emit.identities[key] = emit.identities.get(key) or _identity(emit, young.type.cls)
        after = _reference(home)
        for each in moved:
            if set(each.before.type.options) & set(young.type.options):
                is_same = emit.compare(each.before.node, "==", young.node)
                after = choose(emit, is_same, each.after, after)
        moved.append(_Moved(young, after))
        homes[home] = NONE
        for name, contents in read_all(emit, young).items():
            homes[home.field(name)] = rewrite(contents, (*place, name))
        return after

    def rewrite(value: Value, place: tuple[object, ...]) -> Value:
        def change(reference: Value, path: tuple[int, ...]) -> Value:
            cls, options = reference.type.cls, reference.type.options
            young = tuple(filter(is_young, options))
            if not young:
                return reference
            number = reference.node if len(young) > 1 else const(int64, young[0].number)
            after = move(Value(Reference(cls, young), [number]), (*place, *path))
            if len(young) == len(options):
                return after
            old = Value(
                Reference(cls, tuple(x for x in options if x not in young)), reference.parts
            )
            tests = (emit.compare(reference.node, "==", each.number) for each in young)
            return choose(emit, emit.any(tests), after, old)

        return replace_references(value, change)

    state = {
        slot: rewrite(value, (slot,))
        for slot, value in back.state.items()
        if not is_young(slot) and (slot in entry or type(slot) is not Cell)
    }
    return Edge(emit.block, state | homes)

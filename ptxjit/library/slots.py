"""Shared memory for values that are made of numbers, with one array for each of those numbers.

Each keeps its own type, so that a gradient can follow a float through.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value, scalar, tuple_of
from ptxjit.intrinsics.arrays import elements, indexing
from ptxjit.intrinsics.declare import AnyTuple, ConstantInt, Integer, intrinsic
from ptxjit.intrinsics.memory.allocations import chosen_alignment, site_here
from ptxjit.ir import ops
from ptxjit.ir.nodes import const
from ptxjit.library.words import Numbers
from ptxjit.types import Pointer, Space, int64


@intrinsic
def slots_for(model: Any, count: int) -> Any:
    """Room for `count` values of `model`'s type. Each call in the source has its own."""


@overload(slots_for)
def _(emit: Emitter, model: Numbers, count: ConstantInt) -> Value:
    rows = []
    for row, part in enumerate(model.parts):
        site = replace(site_here(emit, part.type, (count.constant,)), name=f"slots_{row}")
        nbytes = count.constant * part.type.itemsize
        allocation = ops.Allocation(site, nbytes, chosen_alignment(None, part.type))
        pointer = emit.op(ops.SHARED, Pointer(Space.SHARED), attr=allocation)
        rows.append(arrays.array_value(part.type, "C", pointer, [const(int64, count.constant)]))
    return tuple_of(rows)


@intrinsic
def put(slots: Any, slot: int, value: Any) -> None:
    """Store `value`, which is of the type that `slots` were made for."""


@overload(put)
def _(emit: Emitter, slots: AnyTuple, slot: Integer, value: Numbers) -> None:
    for row, part in zip(slots.members, value.parts, strict=True):
        elements.store(emit, part.type, indexing.element_address(emit, row, [slot]), scalar(part))


@intrinsic
def get(slots: Any, slot: int, model: Any) -> Any:
    """What was `put` there, in the type of `model`."""


@overload(get)
def _(emit: Emitter, slots: AnyTuple, slot: Integer, model: Numbers) -> Value:
    places = [
        (row.type.element, indexing.element_address(emit, row, [slot])) for row in slots.members
    ]
    return Value(model.type, [elements.load(emit, *place).node for place in places])

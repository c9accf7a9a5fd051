"""The leaves of an array value, by name."""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.builder import Builder
from ptxjit.frontend.ir.nodes import Node, const
from ptxjit.frontend.values import Value
from ptxjit.types import Array, Element, Layout, int64

# No array has a longer axis. The slack keeps sums of a few extents from wrapping.
MAX_EXTENT = 2**60


def array_value(
    element: Element,
    layout: Layout,
    pointer: Node,
    extents: Sequence[Node],
    strides: Sequence[Node] = (),
) -> Value:
    """`strides`, in bytes, are needed for layout "A" alone."""
    type = Array(element, len(extents), layout, pointer.type.space)
    return Value(type, (pointer, *extents, *(strides if type.layout == "A" else ())))


def pointer(array: Value) -> Node:
    return array.parts[0]


def extents(array: Value) -> tuple[Node, ...]:
    return array.parts[1 : 1 + array.type.ndim]


def size(build: Builder, array: Value) -> Node:
    total = const(int64, 1)
    for extent in extents(array):
        total = _product(build, total, extent)
    return total


def byte_strides(build: Builder, array: Value) -> list[Node]:
    strides, unit = _strides(build, array)
    return [build.binary(ops.MUL, stride, unit, ops.EXACT) for stride in strides]


def address(build: Builder, array: Value, indices: Sequence[Node]) -> Node:
    """Where an element is. `indices` are int64, one for each axis, and within bounds."""
    strides, unit = _strides(build, array)
    terms = [node for pair in zip(indices, strides, strict=True) for node in pair]
    return build.op(ops.ADDRESS, pointer(array).type, pointer(array), *terms, attr=unit)


def _strides(build: Builder, array: Value) -> tuple[Sequence[Node], int]:
    """The strides, and how many bytes their unit is."""
    type = array.type
    if type.layout == "A":
        return array.parts[1 + type.ndim :], 1
    fastest_first = -1 if type.layout == "C" else 1
    strides = [const(int64, 1)][: type.ndim]
    for extent in extents(array)[::fastest_first][:-1]:
        strides.append(_product(build, strides[-1], extent))
    return strides[::fastest_first], type.element.itemsize


def _product(build: Builder, left: Node, right: Node) -> Node:
    return build.op(ops.MUL, int64, left, right, attr=ops.EXACT, range=(0, MAX_EXTENT))

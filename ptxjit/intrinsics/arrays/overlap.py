"""Orders an element-by-element copy so that it reads each source element before overwriting it.

NumPy gets that effect from a temporary array. A thread has no room for a long one, so we do as
`memmove` does. For some overlaps, no direction works.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.arrays.shapes import equal
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.lowering.common.code import Code, Operand
from ptxjit.lowering.common.target import lowers
from ptxjit.types import Pointer, Space, boolean, int64


def same_view(left: Value, right: Value) -> bool:
    return left.type == right.type and all(map(_same_node, left.parts, right.parts))


def _same_node(left: Node, right: Node, depth: int = 12) -> bool:
    if left is right:
        return True
    return (
        bool(depth and left.args and left.op.pure)
        and (left.op, left.type, left.attr) == (right.op, right.type, right.attr)
        and len(left.args) == len(right.args)
        and all(_same_node(*pair, depth - 1) for pair in zip(left.args, right.args, strict=True))
    )


def may_overlap(left: Value, right: Value) -> bool:
    spaces = {left.type.space, right.type.space}
    if len(spaces) == 2 and Space.GENERIC not in spaces:
        return False
    one, other = _root(left), _root(right)
    if isinstance(one.attr, ops.Allocation) and isinstance(other.attr, ops.Allocation):
        # Shared memory goes by its declaration, and the rest by its node.
        return one.attr.site == other.attr.site if one.op is ops.SHARED else one is other
    return True


@dataclass
class _Axis:
    extent: Node
    strides: list[Node]  # In bytes: the target's, and then each source's.


def is_same_array(left: Value, right: Value) -> bool:
    """Whether both are known to be views of one array, though perhaps of different parts."""
    return _root(left) is _root(right)


def known_apart(emit: Emitter, target: Value, sources: Sequence[Value]) -> Node:
    """A condition that each variant makes constant. If it holds, no source overlaps `target`."""
    roots = [_root(each) for each in (target, *sources)]
    if all(root in emit.entry.params for root in roots) and roots[0] not in roots[1:]:
        return emit.op(ops.DISJOINT, boolean)
    return const(boolean, False)


@lowers(ops.DISJOINT)
def _(code: Code, node: Node) -> Operand:
    return code.module.constant(boolean, 0)  # This variant has no facts.


def _root(array: Value) -> Node:
    return arrays.origin(arrays.pointer(array))[0]


def spans_meet(emit: Emitter, left: Value, right: Value) -> Node:
    """Whether the ranges of addresses of two arrays, which are not empty, have a byte in common."""
    (low, high), (other_low, other_high) = (
        _reach(emit, arrays.extents(each), arrays.byte_strides(emit, each), each)
        for each in (left, right)
    )
    ahead = _distance(emit, left, right)
    return emit.binary(
        ops.AND,
        emit.compare(emit.binary(ops.ADD, ahead, other_low), "<", high),
        emit.compare(emit.binary(ops.ADD, ahead, other_high), ">", low),
    )


def in_safe_order(
    emit: Emitter, target: Value, sources: Sequence[Value]
) -> tuple[list[Value], Node]:
    """`target` and `sources`, which share a shape with no 0 in it, with their axes rearranged.

    A walk over the results in C order goes through memory in the one direction that is safe. The
    second result is whether there is such a direction.
    """
    operands = [target, *sources]
    strides = zip(*(arrays.byte_strides(emit, each) for each in operands), strict=True)
    axes = [
        _Axis(extent, list(each))
        for extent, each in zip(arrays.extents(target), strides, strict=True)
    ]
    if target.type.layout != "C":
        _sort_by_stride(emit, axes)
    upward = downward = const(boolean, False)
    is_possible = []
    for number, source in enumerate(sources, 1):
        if not may_overlap(target, source):
            continue
        ahead, meets = _distance(emit, target, source), spans_meet(emit, target, source)
        upward = _or_both(emit, upward, meets, emit.compare(ahead, ">", 0))
        downward = _or_both(emit, downward, meets, emit.compare(ahead, "<", 0))
        itemsize = max(target.type.element.itemsize, source.type.element.itemsize)
        one_way = emit.invert(emit.binary(ops.AND, upward, downward))
        safe = emit.all([one_way, _is_shifted(emit, axes, number, itemsize)])
        is_possible.append(emit.binary(ops.OR, emit.invert(meets), safe))
    flips = [emit.binary(ops.XOR, downward, emit.compare(axis.strides[0], "<", 0)) for axis in axes]
    views = [_flipped(emit, each, number, axes, flips) for number, each in enumerate(operands)]
    return views, emit.all(is_possible)


def _or_both(emit: Emitter, before: Node, left: Node, right: Node) -> Node:
    return emit.binary(ops.OR, before, emit.binary(ops.AND, left, right))


def _magnitude(emit: Emitter, stride: Node) -> Node:
    return emit.binary(ops.MAX, stride, emit.binary(ops.SUB, 0, stride))


def _sort_by_stride(emit: Emitter, axes: list[_Axis]) -> None:
    """A sorting network, which puts the target's longest stride first."""

    def chosen(swap: Node, then: _Axis, otherwise: _Axis) -> _Axis:
        pairs = zip(then.strides, otherwise.strides, strict=True)
        strides = [emit.select(swap, *pair) for pair in pairs]
        return _Axis(emit.select(swap, then.extent, otherwise.extent), strides)

    for end in range(len(axes), 1, -1):
        for at in range(1, end):
            first, second = axes[at - 1], axes[at]
            sizes = [_magnitude(emit, axis.strides[0]) for axis in (first, second)]
            swap = emit.compare(sizes[0], "<", sizes[1])
            axes[at - 1], axes[at] = chosen(swap, second, first), chosen(swap, first, second)


def _distance(emit: Emitter, start: Value, end: Value) -> Node:
    pointers = [arrays.pointer(start), arrays.pointer(end)]
    if start.type.space is not end.type.space:
        pointers = [emit.cast(each, Pointer(Space.GENERIC)) for each in pointers]
    first, last = (emit.op(ops.BITCAST, int64, each) for each in pointers)
    return emit.binary(ops.SUB, last, first)


def _reach(
    emit: Emitter, extents: Sequence[Node], strides: Sequence[Node], array: Value
) -> tuple[Node, Node]:
    """An operand's lowest byte and the one past its highest, counted from its pointer."""
    low, high = const(int64, 0), const(int64, array.type.element.itemsize)
    for extent, stride in zip(extents, strides, strict=True):
        length = emit.binary(ops.MUL, emit.binary(ops.SUB, extent, 1), stride)
        low = emit.binary(ops.ADD, low, emit.binary(ops.MIN, length, 0))
        high = emit.binary(ops.ADD, high, emit.binary(ops.MAX, length, 0))
    return low, high


def _is_shifted(emit: Emitter, axes: list[_Axis], number: int, itemsize: int) -> Node:
    """Whether a source steps as the target does, and each step clears all the faster axes."""
    conditions = []
    covered = const(int64, itemsize)
    for axis in reversed(axes):
        stride = _magnitude(emit, axis.strides[0])
        alike = equal(emit, axis.strides[0], axis.strides[number])
        regular = emit.binary(ops.AND, alike, emit.compare(stride, ">=", covered))
        conditions.append(emit.binary(ops.OR, equal(emit, axis.extent, 1), regular))
        length = emit.binary(ops.MUL, emit.binary(ops.SUB, axis.extent, 1), stride)
        covered = emit.binary(ops.ADD, covered, length)
    return emit.all(conditions)


def _flipped(
    emit: Emitter, array: Value, number: int, axes: list[_Axis], flips: list[Node]
) -> Value:
    element, extents = array.type.element, [axis.extent for axis in axes]
    strides = [axis.strides[number] for axis in axes]
    rearranged = arrays.array_value(element, "A", arrays.pointer(array), extents, strides)
    corner, signed = [], []
    for flip, extent, stride in zip(flips, extents, strides, strict=True):
        corner.append(emit.select(flip, emit.binary(ops.SUB, extent, 1), 0))
        signed.append(emit.select(flip, emit.binary(ops.SUB, 0, stride), stride))
    start = arrays.address(emit, rearranged, corner)
    return arrays.array_value(element, "A", start, extents, signed)

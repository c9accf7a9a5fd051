"""Lets a load run where the source would have skipped it, by keeping it within its array."""

from __future__ import annotations

from ptxjit.analysis.relevance import arrays_among
from ptxjit.ir import ops
from ptxjit.ir.nodes import Function, Node
from ptxjit.ir.writer import Writer, index
from ptxjit.passes.threads.program import Declined, Program


def within_array(kernel: Function, program: Program, load: Node, build: Writer) -> list[Node]:
    """Conditions under which `load` is between the first and last elements of its argument."""
    pointer, offset = load.args[0], index(0)
    while pointer.op in (ops.ADDRESS, ops.OFFSET):
        for position, stride in zip(pointer.args[1::2], pointer.args[2::2], strict=True):
            offset = build.add(offset, build.mul(build.mul(position, stride), pointer.attr))
        pointer = pointer.args[0]
    params = program.params
    for at, array in arrays_among(kernel.signature.args, 0):
        if params[at] is not pointer:
            continue
        words = [_value(each) for each in params[at + 1 : at + len(array.leaves)]]
        extents, strides = words[: array.ndim], words[array.ndim :]
        low, high = index(0), index(array.element.itemsize)
        if strides:
            for extent, stride in zip(extents, strides, strict=True):
                reach = build.mul(build.add(extent, -1), stride)
                low = build.add(low, build.binary(ops.MIN, reach, 0))
                high = build.add(high, build.binary(ops.MAX, reach, 0))
            filled = [build.compare(extent, ">", 0) for extent in extents]
        else:
            for extent in extents:
                high = build.mul(high, extent)
            filled = []
        last = build.add(high, -load.type.itemsize)
        if not strides and (span := dict(kernel.facts.span_limits).get(at)):
            last = build.binary(ops.MAX, build.binary(ops.MIN, last, span), -1)  # Gives it a range.
        return [*filled, build.compare(offset, ">=", low), build.compare(offset, "<=", last)]
    raise Declined("a load under a condition is not from an array of known size", load.span)


def _value(param: Node) -> Node:
    return index(param.range[0]) if param.range and param.range[0] == param.range[1] else param

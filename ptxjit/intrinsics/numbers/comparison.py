"""Comparisons of real numbers, which go by value whatever the types, and truth, `min` and `max`."""

import operator
from functools import reduce

from ptxjit import types
from ptxjit.analysis.intervals import MIRRORED
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values import promotion
from ptxjit.frontend.values.conversion import refuse_negative_constant
from ptxjit.frontend.values.value import Value, scalar
from ptxjit.intrinsics.declare import AnyNumber, Real, present_in
from ptxjit.ir import ops
from ptxjit.ir.folding import PREDICATES
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import boolean, int64, uint64


def compare(emit: Emitter, left: Value, predicate: str, right: Value) -> Node:
    if left.type.is_integral and right.type.is_integral:
        return _compare_integers(emit, left.node, predicate, right.node)
    if left.type.is_integral:
        return _compare_with_float(emit, left.node, predicate, right.node)
    if right.type.is_integral:
        return _compare_with_float(emit, right.node, MIRRORED[predicate], left.node)
    type = promotion.common_type(left.type, right.type, emit.options.weak_floats)
    return emit.compare(emit.convert(left, type).node, predicate, emit.convert(right, type).node)


def _compare_integers(emit: Emitter, left: Node, predicate: str, right: Node) -> Node:
    if right.type is uint64 and left.type is not uint64:
        left, predicate, right = right, MIRRORED[predicate], left
    if left.type is not uint64:
        return emit.compare(emit.cast(left, int64), predicate, emit.cast(right, int64))
    as_unsigned = emit.compare(left, predicate, emit.cast(right, uint64))
    if not right.type.is_signed:
        return as_unsigned
    if PREDICATES[predicate](0, -1):
        return emit.binary(ops.OR, as_unsigned, emit.compare(right, "<", 0))
    return emit.binary(ops.AND, as_unsigned, emit.compare(right, ">=", 0))


def _compare_with_float(emit: Emitter, integer: Node, predicate: str, real: Node) -> Node:
    if real.op is CONST and real.attr.is_integer() and abs(real.attr) <= int64.max:
        return _compare_integers(emit, integer, predicate, const(int64, real.attr))
    if real.type.bits <= 16:
        real = emit.cast(real, types.float32)
    rounded = emit.cast(integer, real.type)
    approximate = emit.compare(rounded, predicate, real)
    if integer.type.bits <= types.precision(real.type):
        return approximate
    if integer.op is CONST and rounded.attr == integer.attr:
        return approximate
    # Rounding keeps order, so only a tie is in doubt, and then the float is a whole number.
    wide = uint64 if integer.type is uint64 else int64
    exact = emit.compare(emit.cast(integer, wide), predicate, emit.cast(real, wide))
    beyond = emit.compare(real, ">=", float(wide.max))
    exact = emit.select(beyond, const(boolean, PREDICATES[predicate](0, 1)), exact)
    return emit.select(emit.compare(rounded, "==", real), exact, approximate)


@overload_each({test: predicate for predicate, test in PREDICATES.items()})
def _(predicate: str, emit: Emitter, left: Real, right: Real) -> Value:
    return scalar(compare(emit, left, predicate, right))


@overload(operator.truth)
def _(emit: Emitter, value: AnyNumber) -> Value:
    return emit.convert(value, boolean)


@overload(operator.not_)
def _(emit: Emitter, value: Value) -> Value:
    return scalar(emit.invert(emit.truth(value)))


@overload(*present_in(operator, "is_none"))
def _(emit: Emitter, value: Value, /) -> Value:
    return emit.call(operator.is_, value, None)


@overload(*present_in(operator, "is_not_none"))
def _(emit: Emitter, value: Value, /) -> Value:
    return emit.call(operator.is_not, value, None)


def _extreme(emit: Emitter, best: Value, predicate: str, other: Value) -> Value:
    """Python's `min` or `max` of two: `best` unless `other` beats it, so a first NaN stays."""
    type = promotion.common_type(best.type, other.type, emit.options.weak_floats)
    refuse_negative_constant(best, type)
    refuse_negative_constant(other, type)
    a, b = emit.convert(best, type).node, emit.convert(other, type).node
    if type.is_integral:
        return scalar(emit.binary(ops.MIN if predicate == "<" else ops.MAX, a, b))
    return Value(type, [emit.select(emit.compare(b, predicate, a), b, a)])


@overload_each({min: "<", max: ">"})
def _(beats: str, emit: Emitter, first: Real, second: Real, *rest: Real) -> Value:
    return reduce(lambda best, other: _extreme(emit, best, beats, other), (first, second, *rest))

"""Which type two types give: in arithmetic, and where two paths of control meet."""

from __future__ import annotations

import dataclasses

from ptxjit import types
from ptxjit.frontend.values import strings
from ptxjit.frontend.values.references import Reference
from ptxjit.frontend.values.time_units import common_time
from ptxjit.frontend.values.value import (
    Choice,
    Conflict,
    MaybeAssigned,
    Unassigned,
    Value,
    options_of,
    tuple_of,
)
from ptxjit.ir.ops import REGISTER
from ptxjit.types import Array, Characters, Number, Optional, Space, Struct, Time, Tuple, Type

_COMPLEX = {
    types.float32: types.complex64,
    types.float64: types.complex128,
    types.pyfloat: types.pycomplex,
}


def python_float(weak_floats: bool) -> Number:
    return types.pyfloat if weak_floats else types.float64


def complex_of(component: Number) -> Number:
    return _COMPLEX.get(component, types.complex64)


def arithmetic_type(left: Number, right: Number, weak_floats: bool) -> Number:
    if left.is_integral and right.is_integral:
        return types.uint64 if types.uint64 in (left.strong, right.strong) else types.int64
    real = _float_type(left.component, right.component, weak_floats)
    return complex_of(real) if left.is_complex or right.is_complex else real


def _float_type(left: Number, right: Number, weak_floats: bool) -> Number:
    both = left, right
    if types.float64 in both:
        return types.float64
    if not weak_floats and any(each.weak or (each.is_integer and each.bits >= 32) for each in both):
        return types.float64
    if left is right:
        return left
    if all(each.weak or each.is_integral for each in both):
        return types.pyfloat
    return types.float32


def common_type(left: Number, right: Number, weak_floats: bool) -> Number:
    """As in arithmetic, except that a type which both share is kept."""
    common = left if left is right else arithmetic_type(left, right, weak_floats)
    is_numpys = common is types.int64 and types.numpy_int64 in (left, right)
    return types.numpy_int64 if is_numpys else common


def as_numpy_scalar(value: Value) -> Value:
    """`value` as NumPy gives it: an `np.int64` for an `int`, in a tuple too."""
    if value.type is types.int64:
        return Value(types.numpy_int64, value.parts, value.span, value.name)
    return tuple_of(map(as_numpy_scalar, value.members)) if type(value.type) is Tuple else value


def is_numpy_integer(value: Value) -> bool:
    """Python's are `int64`, members of enums, and registers such as `threadIdx.x`."""
    type = value.type
    if type.__class__ is not Number:
        return type is types.numpy_int64
    return type.is_integer and type is not types.int64 and value.node.op is not REGISTER


def join(left: Type, right: Type, weak_floats: bool) -> Type:
    """The least type that holds both, or a `Conflict`."""
    if left == right:
        return left
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Conflict):
            return one
        if isinstance(one, Unassigned):
            reads_as_is = isinstance(other, Number | Time | MaybeAssigned | Conflict)
            return other if reads_as_is else MaybeAssigned(other)
    if isinstance(left, MaybeAssigned) or isinstance(right, MaybeAssigned):
        inner = join(_assigned(left), _assigned(right), weak_floats)
        return inner if isinstance(inner, Conflict) else MaybeAssigned(inner)
    if types.void in (left, right):
        return Optional(_present(right if left == types.void else left))
    if isinstance(left, Optional) or isinstance(right, Optional):
        inner = join(_present(left), _present(right), weak_floats)
        return inner if isinstance(inner, Conflict) else Optional(inner)
    return _join_alike(left, right, weak_floats) or Conflict(left, right)


def _assigned(type: Type) -> Type:
    return type.inner if isinstance(type, MaybeAssigned) else type


def _present(type: Type) -> Type:
    return type.inner if isinstance(type, Optional) else type


def _join_alike(left: Type, right: Type, weak_floats: bool) -> Type | None:
    if isinstance(left, Number) and isinstance(right, Number):
        return common_type(left, right, weak_floats)
    if (ours := options_of(left)) and (theirs := options_of(right)):
        return Choice(tuple(dict.fromkeys((*ours, *theirs))))
    if isinstance(left, Characters) or isinstance(right, Characters):
        return strings.common(left, right)
    if isinstance(left, Reference) and isinstance(right, Reference) and left.cls is right.cls:
        return left.including(*right.options)
    if isinstance(left, Time) and isinstance(right, Time):
        return common_time(left, right)
    if isinstance(left, Array) and isinstance(right, Array):
        if (left.element, left.ndim) == (right.element, right.ndim):
            layout = left.layout if left.layout == right.layout else "A"
            space = left.space if left.space is right.space else Space.GENERIC
            extents = zip(left.extents, right.extents, strict=True)
            shape = tuple(one if one == other else None for one, other in extents)
            return Array(left.element, left.ndim, layout, space, shape)
    if isinstance(left, Struct) and isinstance(right, Struct):
        same_kind = dataclasses.replace(left, members=right.members) == right
        if same_kind and len(left.members) == len(right.members):
            pairs = zip(left.members, right.members, strict=True)
            members = tuple(join(one, other, weak_floats) for one, other in pairs)
            if not any(isinstance(member, Conflict) for member in members):
                return dataclasses.replace(left, members=members)
    return None

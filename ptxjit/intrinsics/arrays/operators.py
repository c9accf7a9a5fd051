"""The operators on arrays, and NumPy's elementwise functions that are not ufuncs."""

import operator
from typing import Annotated, Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, Method, overload, overload_each
from ptxjit.frontend.values.composites import Instance
from ptxjit.frontend.values.value import NONE, Value
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.assignment import assign
from ptxjit.intrinsics.arrays.expressions import as_operand, elementwise
from ptxjit.intrinsics.arrays.promotion import kinds_of, promoted
from ptxjit.intrinsics.arrays.temporaries import ArrayLike, element_of, is_array_like, is_sequence
from ptxjit.intrinsics.declare import AnyArray, Integer
from ptxjit.intrinsics.numbers.floats import differentiated_as, select
from ptxjit.intrinsics.numbers.ufuncs import on_arrays, require_output_array
from ptxjit.types import Array, Element, Number, int64, void


def _is_plain(value: Value) -> bool:
    """A named tuple is left out, since its class may have operators of its own."""
    if isinstance(value.type, Instance):
        return False
    return isinstance(value.type, Element) or is_sequence(value)


Plain = Annotated[Value, Accepts("a number", _is_plain)]
Nothing = Annotated[Value, Accepts("None", lambda value: value.type == void)]
Operand = Annotated[
    Value, Accepts("a number or an array", lambda v: isinstance(v.type, Array) or _is_plain(v))
]

_BY_NAME: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power,
    "lshift": np.left_shift, "rshift": np.right_shift,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
    "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
# Each operator's ufunc, its function, and its in-place function if it has one.
BINARY: list[tuple[np.ufunc, Any, Any]] = [
    (ufunc, getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__", None))
    for name, ufunc in _BY_NAME.items()
]
BINARY += [(np.power, pow, None), (np.divmod, divmod, None)]
UNARY: dict[Any, np.ufunc] = {
    operator.neg: np.negative, operator.pos: np.positive, operator.invert: np.invert,
    abs: np.absolute, operator.abs: np.absolute,
}  # fmt: skip


_UFUNCS = {plain: ufunc for ufunc, plain, _ in BINARY}
_PLAIN = {plain: plain for plain in _UFUNCS}
_IN_PLACE = {in_place: plain for _, plain, in_place in BINARY if in_place}


@overload_each(_PLAIN)
def _(plain: Any, emit: Emitter, left: AnyArray, right: Operand) -> Value:
    return on_arrays(emit, _UFUNCS[plain], [left, right], otherwise=plain)


@overload_each(_PLAIN | _IN_PLACE)
def _(plain: Any, emit: Emitter, left: Plain, right: AnyArray) -> Value:
    return on_arrays(emit, _UFUNCS[plain], [left, right], otherwise=plain)


@overload_each(_IN_PLACE)
def _(plain: Any, emit: Emitter, target: AnyArray, value: Operand) -> Value:
    return on_arrays(emit, _UFUNCS[plain], [target, value], target, otherwise=plain)


@overload_each(UNARY.keys())
def _(callee: Any, emit: Emitter, array: AnyArray, /) -> Value:
    return on_arrays(emit, UNARY[callee], [array], otherwise=callee)


@overload(Method("conj"), Method("conjugate"))
def _(emit: Emitter, array: AnyArray, /) -> Value:
    element = element_of(array)
    if isinstance(element, Number) and not element.is_complex:
        return array  # Unlike `np.conjugate`, the method makes no copy, and keeps booleans.
    return on_arrays(emit, np.conjugate, [array])


@overload(np.where, precedence=-1)
def _(emit: Emitter, condition: Operand, x: Operand, y: Operand, /) -> Value:
    choices = [as_operand(emit, x), as_operand(emit, y)]
    common = None
    if (kinds := kinds_of(emit, choices)) is not None:
        common = rules.common_type(kinds)
        choices = [promoted(emit, *pair, common) for pair in zip(choices, kinds, strict=True)]

    def choose(test: Value, *items: Value) -> Value:
        then, otherwise = (emit.convert(each, common or each.type) for each in items)
        if not isinstance(otherwise.type, Element) or type(then.type) is not type(otherwise.type):
            raise TypingError(
                f"`np.where()` cannot choose between {then.type} and {otherwise.type}"
            )
        return select(emit, emit.truth(test), then, otherwise)

    return elementwise(emit, choose, condition, *choices)


@overload(np.clip)
def _clip(
    emit: Emitter, a: Value, a_min: Value = NONE, a_max: Value = NONE, out: Value = NONE
) -> Value:
    steps = [(np.maximum, a_min), (np.minimum, a_max)]
    steps = [(ufunc, bound) for ufunc, bound in steps if bound.type != void]
    if out.type != void:
        require_output_array(out)
    if not steps and is_array_like(a):
        a = emit.call(np.array, a)
    for ufunc, bound in steps:
        a = _bounded(emit, ufunc, emit.unwrap(a), emit.unwrap(within_reach(emit, a, ufunc, bound)))
    if out.type == void:
        return a
    assign(emit, out, a)
    return out


def _bounded(emit: Emitter, ufunc: np.ufunc, a: Value, bound: Value) -> Value:
    """Unlike the ufunc's own, the gradient at the bound itself goes wholly to `a`."""
    slopes = "at_least" if ufunc is np.maximum else "at_most"
    if is_array_like(a) or is_array_like(bound):
        return on_arrays(emit, ufunc, [a, bound], slopes=slopes)
    result = emit.call(ufunc, a, bound)
    if not isinstance(result.type, Number):
        return result
    operands = (emit.convert(each, result.type) for each in (a, bound) if result.type.is_float)
    return differentiated_as(emit, slopes, result, *operands)


def within_reach(emit: Emitter, a: Value, ufunc: np.ufunc, bound: Value) -> Value:
    """As in NumPy, a Python integer that no element could pass need not fit their type."""
    match kinds_of(emit, [a, bound]) if isinstance(a.type, Array) else None:
        case [Number(is_integer=True) as element, kind] if kind is int:
            if ufunc is np.maximum:
                return emit.call(max, bound, element.min)
            return emit.call(min, bound, min(element.max, int64.max))
    return bound


@overload(Method("clip"))
def _(
    emit: Emitter, a: AnyArray, /, min: Value = NONE, max: Value = NONE, out: Value = NONE
) -> Value:
    return _clip(emit, a, min, max, out)


@overload_each(
    [np.angle, np.isclose, np.sinc, np.isposinf, np.isneginf, np.nan_to_num], precedence=1
)
def _(function: Any, emit: Emitter, array: ArrayLike, /, *args: Value, **kwargs: Value) -> Value:
    """`function` of an array is the same function of each element."""
    return elementwise(emit, lambda *items: emit.call(function, *items, **kwargs), array, *args)


@overload(np.round, np.around, precedence=1)
def _(emit: Emitter, a: ArrayLike, /, decimals: Integer | None = None) -> Value:
    def rounded(item: Value) -> Value:
        return emit.convert(emit.call(np.round, item, decimals or 0), item.type)

    return elementwise(emit, rounded, a)


@overload(np.isclose, precedence=1)
def _(emit: Emitter, a: Plain, b: ArrayLike, /, *args: Value, **kwargs: Value) -> Value:
    return elementwise(emit, lambda *items: emit.call(np.isclose, *items, **kwargs), a, b, *args)


@overload(operator.eq, operator.ne, precedence=1)
def _(emit: Emitter, array: AnyArray, other: Nothing) -> Value:
    raise TypingError("NumPy would compare each element with None", hint="use `is` or `is not`")


@overload_each([operator.truth, int, float, complex])
def _(callee: Any, emit: Emitter, array: AnyArray) -> Value:
    action = f"`{callee.__name__}()`"
    remedy = "index it for one element, or convert it with `.astype()`"
    if callee is operator.truth:
        action, remedy = "a condition", "use `.any()` or `.all()`, or `np.where`"
    raise TypingError(
        f"{array.describe()} is an array ({array.type}), and {action} takes no whole array",
        hint=remedy if array.type.ndim else "index it with `[()]` for its one element",
    )

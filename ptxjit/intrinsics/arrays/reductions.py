"""Reductions by one thread, in C order, of a whole array or along some axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, Method, overload, overload_each
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.promotion import as_numpy_scalar
from ptxjit.frontend.values.value import NONE, Value, scalar, tuple_of
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.creation import MaybeDType, named_element
from ptxjit.intrinsics.arrays.deferral import Known
from ptxjit.intrinsics.arrays.expressions import as_operand, define, read, start_reading
from ptxjit.intrinsics.arrays.shapes import (
    equal,
    fold_positions,
    require,
)
from ptxjit.intrinsics.arrays.temporaries import ArrayLike, element_of
from ptxjit.intrinsics.declare import AnyArray, ConstantBool, Real, is_true, typed
from ptxjit.intrinsics.numbers.floats import differentiated_as, select
from ptxjit.ir import ops
from ptxjit.ir.nodes import Block, Node, const
from ptxjit.types import Array, Element, Number, Time, boolean, int64, numpy_int64, uint64


def _is_axis(value: Value) -> bool:
    given = value.constant if isinstance(value.constant, tuple) else (value.constant,)
    return value.constant is None or all(type(each) is int for each in given)


Axes = Annotated[Value, Accepts("a constant integer, a tuple of them, or None", _is_axis)]
Single = Annotated[Value, typed("a number", Element)]
Line = Annotated[
    Value, Accepts("an array of one axis", lambda v: isinstance(v.type, Array) and v.type.ndim == 1)
]


@dataclass(frozen=True)
class Run:
    """The elements that one result is made of."""

    emit: Emitter
    name: str
    element: Any
    shape: Sequence[Node]
    at: Callable[[list[Node]], Value]
    skips_nan: bool = False

    def fold(
        self,
        state: Value,
        step: Callable[[Value, Value], Value],
        goes_on: Callable[[Value], Node] | None = None,
    ) -> Value:
        emit = self.emit

        def take(state: Value, positions: list[Node]) -> Value:
            item = self.at(positions)
            following = emit.convert(step(state, item), state.type)
            return (
                select(emit, is_nan(emit, item), state, following) if self.skips_nan else following
            )

        return fold_positions(emit, self.shape, state, take, goes_on)

    def mapped(self, function: Callable[[Value], Value], element: Element) -> Run:
        return replace(self, element=element, at=lambda positions: function(self.at(positions)))

    def count(self) -> Value:
        emit = self.emit
        if self.skips_nan:
            return self.fold(emit.constant(0), lambda count, _: emit.call(operator.add, count, 1))
        size = const(int64, 1)
        for extent in self.shape:
            size = emit.binary(ops.MUL, size, extent, ops.EXACT)
        return scalar(size)

    def first(self) -> Value:
        emit = self.emit
        has_some = emit.all(emit.compare(extent, ">", 0) for extent in self.shape)
        require(emit, has_some, f"`{self.name}()` needs an array with at least one element")
        return self.at([const(int64, 0)] * len(self.shape))

    def number(self) -> Number:
        if not isinstance(self.element, Number):
            raise TypingError(f"`{self.name}()` cannot take an array of {self.element}")
        return self.element


def is_nan(emit: Emitter, value: Value) -> Node:
    if isinstance(value.type, Number) and value.type.is_integral:
        return const(boolean, False)
    return emit.call(operator.ne, value, value).node


def constant(emit: Emitter, value: float, type: Element) -> Value:
    return emit.convert(emit.constant(value), type)


def total(run: Run, type: Element, term: Callable[[Value], Value] = lambda item: item) -> Value:
    """The sum of `term` of each element, added up in `type`."""
    emit = run.emit
    return run.fold(
        constant(emit, 0, type),
        lambda sum, item: emit.call(operator.add, sum, emit.convert(term(item), type)),
    )


def _adding_type(run: Run, dtype: Element | None) -> Element:
    if dtype is None and isinstance(run.element, Time):
        return run.element
    return dtype or rules.working_type(rules.total_type(run.number()))


def _sum(run: Run, dtype: Element | None = None) -> Value:
    return total(run, _adding_type(run, dtype))


def _prod(run: Run, dtype: Element | None = None) -> Value:
    emit, type = run.emit, dtype or rules.working_type(rules.total_type(run.number()))
    return run.fold(
        constant(emit, 1, type),
        lambda product, item: emit.call(operator.mul, product, emit.convert(item, type)),
    )


def _divided(emit: Emitter, sum: Value, count: Value) -> Value:
    if isinstance(sum.type, Number):
        count = emit.convert(count, sum.type.component)
    return emit.call(operator.truediv, sum, count)


def _mean(run: Run, dtype: Element | None = None) -> Value:
    if dtype is None and isinstance(run.element, Number):
        dtype = rules.working_type(rules.inexact_type(run.element))
    return _divided(run.emit, total(run, _adding_type(run, dtype)), run.count())


def squared_size(emit: Emitter, value: Value) -> Value:
    if value.type.is_complex:
        return emit.call(lambda z: z.real * z.real + z.imag * z.imag, value)
    return emit.call(operator.mul, value, value)


def _var(run: Run, dtype: Element | None = None, ddof: Value | None = None) -> Value:
    emit = run.emit
    run.number()
    mean = _mean(run, dtype)

    def deviation(item: Value) -> Value:
        return squared_size(emit, emit.call(operator.sub, emit.convert(item, mean.type), mean))

    freedom = emit.call(max, emit.call(operator.sub, run.count(), ddof or 0), 0)
    variance = _divided(emit, total(run, mean.type.component, deviation), freedom)
    if not run.skips_nan:
        return variance
    undefined = constant(emit, math.nan, variance.type)
    return select(emit, emit.truth(freedom), variance, undefined)


def _std(run: Run, dtype: Element | None = None, ddof: Value | None = None) -> Value:
    variance = _var(run, dtype, ddof)
    return root_of_total(run.emit, run.emit.call(np.sqrt, variance), variance, 0.5)


def _any(run: Run) -> Value:
    emit = run.emit
    return run.fold(
        emit.constant(False),
        lambda found, item: scalar(emit.binary(ops.OR, found.node, emit.truth(item))),
        lambda found: emit.invert(found.node),
    )


def _all(run: Run) -> Value:
    emit = run.emit
    return run.fold(
        emit.constant(True),
        lambda holds, item: scalar(emit.binary(ops.AND, holds.node, emit.truth(item))),
        lambda holds: holds.node,
    )


def _count_nonzero(run: Run) -> Value:
    return total(run, int64, lambda item: scalar(run.emit.truth(item)))


def extreme(run: Run, ufunc: np.ufunc) -> Value:
    if not isinstance(run.element, Number | Time) or getattr(run.element, "is_complex", False):
        raise TypingError(f"`{run.name}()` cannot take an array of {run.element}")
    emit = run.emit
    if not getattr(run.element, "is_float", False):
        return run.fold(run.first(), lambda best, item: emit.call(ufunc, best, item))

    def step(state: Value, item: Value) -> Value:
        """Ties are counted only so that they can share a gradient evenly."""
        best, ties = state.members
        winner = emit.call(ufunc, best, item)
        earlier = emit.select(emit.compare(winner.node, "==", best.node), ties.node, 0)
        wins = emit.cast(emit.compare(winner.node, "==", item.node), int64)
        counts = scalar(earlier), scalar(wins)
        winner = differentiated_as(emit, "best_so_far", winner, best, item, *counts)
        return tuple_of([winner, scalar(emit.binary(ops.ADD, earlier, wins))])

    return run.fold(tuple_of([run.first(), emit.constant(0)]), step).members[0]


def root_of_total(emit: Emitter, root: Value, total: Value, exponent: float) -> Value:
    """`root` is `total ** exponent`. As for a norm, its gradient at zero is zero."""
    return differentiated_as(emit, "norm", root, total, emit.constant(exponent))


def _ptp(run: Run) -> Value:
    spread = run.emit.call(operator.sub, extreme(run, np.maximum), extreme(run, np.minimum))
    return run.emit.convert(spread, run.element) if isinstance(run.element, Number) else spread


def _place_of_extreme(run: Run, beats: Any, nan_wins: bool) -> Value:
    """That of the first best element."""
    emit = run.emit

    def step(state: Value, item: Value) -> Value:
        best, place, at = state.members
        winner, loser = (item, best) if nan_wins else (best, item)
        by_nan = emit.binary(ops.AND, is_nan(emit, winner), emit.invert(is_nan(emit, loser)))
        wins = emit.binary(ops.OR, emit.call(beats, item, best).node, by_nan)
        best, place = select(emit, wins, item, best), select(emit, wins, at, place)
        return tuple_of([best, place, emit.call(operator.add, at, 1)])

    zero = emit.constant(0)
    best, place, _ = run.fold(tuple_of([run.first(), zero, zero]), step).members
    if not nan_wins:
        emit.check(emit.invert(is_nan(emit, best)), ValueError, "All-NaN slice encountered")
    return place


def reduce(
    emit: Emitter,
    name: str,
    body: Callable[[Run], Value],
    array: Value,
    axis: Value = NONE,
    keepdims: Value | None = None,
    skips_nan: bool = False,
) -> Value:
    """`body` of each run of elements along `axis`."""
    array = as_operand(emit, array)
    whole, element = arrays.extents(array), element_of(array)
    axes = rules.chosen_axes(axis.constant, len(whole))
    kept = [at for at in range(len(whole)) if at not in axes]
    shape = rules.reduced_shape(whole, axes, const(int64, 1) if is_true(keepdims) else None)

    def at(outer: list[Node], known: Known) -> Value:
        places = dict(enumerate(outer) if is_true(keepdims) else zip(kept, outer, strict=True))

        def item(inner: list[Node]) -> Value:
            place = places | dict(zip(axes, inner, strict=True))
            return read(emit, array, [place[each] for each in range(len(whole))])

        return body(Run(emit, name, element, [whole[each] for each in axes], item, skips_nan))

    if not shape:
        start_reading(emit, array)
        result = as_numpy_scalar(at([], {}))
        # A number follows the kernel's rules, in which only a uint64 makes arithmetic unsigned.
        is_widened = result.type is uint64 and element is not uint64 and name in _TOTALS
        return emit.convert(result, numpy_int64) if is_widened else result
    with emit.using(block=Block()):
        type = at([const(int64, 0)] * len(shape), {}).type
    if isinstance(element, Number) and element is not type is rules.working_type(element):
        type = element
    return define(emit, type, shape, [array], at)


_TOTALS = "sum", "prod", "nansum", "nanprod"


_PLAIN: dict[str, Callable[[Run], Value]] = {
    "any": _any,
    "all": _all,
    "count_nonzero": _count_nonzero,
    "ptp": _ptp,
    "min": lambda run: extreme(run, np.minimum),
    "max": lambda run: extreme(run, np.maximum),
    "nanmin": lambda run: extreme(run, np.fmin),
    "nanmax": lambda run: extreme(run, np.fmax),
    "argmin": lambda run: _place_of_extreme(run, operator.lt, nan_wins=True),
    "argmax": lambda run: _place_of_extreme(run, operator.gt, nan_wins=True),
    "nanargmin": lambda run: _place_of_extreme(run, operator.lt, nan_wins=False),
    "nanargmax": lambda run: _place_of_extreme(run, operator.gt, nan_wins=False),
}
_ARITHMETIC: dict[str, Any] = {"sum": _sum, "prod": _prod, "mean": _mean, "var": _var, "std": _std}


@overload_each({getattr(np, name): name for name in _PLAIN} | {np.amin: "min", np.amax: "max"})
def _(
    name: str,
    emit: Emitter,
    a: ArrayLike,
    /,
    axis: Axes = NONE,
    *,
    keepdims: ConstantBool | None = None,
) -> Value:
    return reduce(emit, name, _PLAIN[name], a, axis, keepdims)


@overload_each([getattr(np, prefix + name) for name in _ARITHMETIC for prefix in ("", "nan")])
def _(
    function: Any,
    emit: Emitter,
    a: ArrayLike,
    /,
    axis: Axes = NONE,
    dtype: MaybeDType = NONE,
    *,
    keepdims: ConstantBool | None = None,
    ddof: Real | None = None,
) -> Value:
    name = function.__name__
    body = _ARITHMETIC[name.removeprefix("nan")]
    if ddof is not None and body not in (_var, _std):
        raise TypingError(f"`{name}()` takes no `ddof`")
    element, rest = named_element(dtype), [ddof] if ddof else []
    result = reduce(
        emit, name, lambda run: body(run, element, *rest), a, axis, keepdims, "nan" in name
    )
    is_exact = element is None or body in (_var, _std)
    if isinstance(result.type, Array) and not is_exact and element_of(result) is not element:
        return emit.call(Method("astype"), result, dtype)
    return result


@overload_each([min, max, any, all])
def _(function: Any, emit: Emitter, array: Line, /) -> Value:
    def pick(run: Run) -> Value:
        return run.fold(run.first(), lambda best, item: emit.call(function, best, item))

    return reduce(emit, function.__name__, {any: _any, all: _all}.get(function, pick), array)


@overload(sum)
def _(emit: Emitter, array: Line, /, start: Single | None = None) -> Value:
    def body(run: Run) -> Value:
        type = _adding_type(run, None)
        first = constant(emit, 0, int64 if type is uint64 and run.element is not type else type)
        first = first if start is None else emit.call(operator.add, start, first)
        return run.fold(first, lambda sum, item: emit.call(operator.add, sum, item))

    return reduce(emit, "sum", body, array)


@overload(operator.contains)
def _(emit: Emitter, array: AnyArray, wanted: Value) -> Value:
    if isinstance(as_operand(emit, wanted).type, Array):
        return emit.call(np.any, emit.call(operator.eq, array, wanted))

    def body(run: Run) -> Value:
        return _any(run.mapped(lambda item: emit.call(operator.eq, item, wanted), boolean))

    return reduce(emit, "in", body, array)


@overload(np.allclose)
def _(emit: Emitter, a: Value, b: Value, /, *args: Value, **kwargs: Value) -> Value:
    close = emit.call(np.isclose, a, b, *args, **kwargs)
    return emit.call(np.all, close) if isinstance(close.type, Array) else close


@overload(np.array_equal)
def _(emit: Emitter, a1: ArrayLike, a2: ArrayLike) -> Value:
    left, right = as_operand(emit, a1), as_operand(emit, a2)
    if left.type.ndim != right.type.ndim:
        return emit.constant(False)
    pairs = zip(arrays.extents(left), arrays.extents(right), strict=True)

    def matches(place: list[Node]) -> Value:
        return emit.call(operator.eq, read(emit, left, place), read(emit, right, place))

    def compare() -> Value:
        start_reading(emit, left, right)
        return _all(Run(emit, "array_equal", boolean, arrays.extents(left), matches))

    same_shape = emit.all(equal(emit, *pair) for pair in pairs)
    return emit.either(same_shape, compare, lambda: emit.constant(False))

"""Where numba.cuda departs from Python in ways that programs rely on: `numba_rules=True`."""

import dataclasses
import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing import hints, overloads
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.functions import is_internal
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values.value import DYNAMIC, Value
from ptxjit.intrinsics.declare import AnyNumber, Float, Real
from ptxjit.ir.ops import Level

_FIRST = 5


def _applies(emit: Emitter) -> bool:
    """Our own routines keep Python's meaning, whoever calls them."""
    return emit.options.numba_rules and not is_internal(emit.call_stack[-1])


def _as_in_python(emit: Emitter, callee: object, *args: Value) -> Any:
    others = (each for each in overloads.overloads_of(callee) if each.precedence < _FIRST)
    return next(each for each in others if each.fits(args, {})).body(emit, *args)


@overload_each([math.floor, math.ceil, math.trunc], precedence=_FIRST)
def _(function: Any, emit: Emitter, x: Float, /) -> Any:
    if _applies(emit) and x.constant is DYNAMIC:
        return emit.convert(emit.call(getattr(np, function.__name__), x), x.type)
    return _as_in_python(emit, function, x)


@overload_each([max, min], precedence=_FIRST)
def _(function: Any, emit: Emitter, first: Real, second: Real, *rest: Real) -> Any:
    args = first, second, *rest
    result = _as_in_python(emit, function, *args)
    if not (_applies(emit) and result.type.is_float) or result.constant is not DYNAMIC:
        return result
    ufunc = np.fmax if function is max else np.fmin
    operands = (emit.convert(each, result.type) for each in args)
    return emit.convert(reduce(lambda a, b: emit.call(ufunc, a, b), operands), result.type)


def _register_division(callee: object, operand: Any) -> None:
    @overload(callee, precedence=_FIRST)
    def _(emit: Emitter, top: operand, bottom: operand, /) -> Any:
        """Between integers, `//` and `%` are checked under any rules."""
        if _applies(emit) and emit.options.debug:
            emit.check(emit.truth(bottom), ZeroDivisionError, "division by zero", level=Level.DEBUG)
        return _as_in_python(emit, callee, top, bottom)


@overload_each(
    [np.divide, np.floor_divide, np.remainder, np.divmod, np.reciprocal], precedence=_FIRST
)
def _(ufunc: np.ufunc, emit: Emitter, *args: Value) -> Any:
    """NumPy's never raise, though they are made of the operators."""
    with emit.using(options=dataclasses.replace(emit.options, numba_rules=False)):
        return _as_in_python(emit, ufunc, *args)


for _callee in operator.truediv, operator.itruediv:
    _register_division(_callee, AnyNumber)
for _callee in operator.floordiv, operator.ifloordiv, operator.mod, operator.imod:
    _register_division(_callee, Real)
_register_division(divmod, Real)


@overload(range, precedence=-1)
def _(emit: Emitter, first: Real, stop: Real | None = None, step: Real | None = None, /) -> Value:
    bounds = [each for each in (first, stop, step) if each is not None]
    if _applies(emit):
        return emit.call(range, *(emit.call(int, each) for each in bounds))
    wrong = next(each for each in bounds if each.type.is_float)
    raise TypingError(
        f"`range()` needs an integer, but {wrong.describe()} is {wrong.type}",
        at=wrong.span,
        hint=hints.for_an_integer(wrong),
    )

"""Objects that are known when compiling, such as modules and classes; None; and `is`."""

import operator
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.typing import hints, protocols
from ptxjit.frontend.typing.displays import Dict, List
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.functions import python_function
from ptxjit.frontend.typing.overloads import Accepts, overload, overload_each
from ptxjit.frontend.typing.snapshot import MISSING
from ptxjit.frontend.values.value import DYNAMIC, Choice, Value, present, scalar, static
from ptxjit.intrinsics.declare import Constant, Object, String, typed
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.types import Array, Characters, Number, Optional, Static, Tuple, Type, boolean, void

MaybeNone = Annotated[Value, typed("a value or None", Optional)]
Definite = Annotated[Value, Accepts("a value", lambda value: not isinstance(value.type, Choice))]


def evaluate(emit: Emitter, function: Callable[..., Any], *args: Value, **kwargs: Value) -> Value:
    """Call a function that has no effects on constants, while compiling."""
    try:
        result = function(*(v.constant for v in args), **{k: v.constant for k, v in kwargs.items()})
    except Exception as error:
        raise TypingError(f"this raises {type(error).__name__}: {error}") from error
    return emit.constant(result)


@overload(getattr)
def _(emit: Emitter, holder: Object, name: String) -> Value:
    found = emit.snapshot.read_attribute(holder.constant, name.constant)
    if found is MISSING:
        raise TypingError(
            f"{holder.describe(str(holder.type))} has no attribute `{name.constant}`",
            hint=hints.closest(name.constant, dir(holder.constant)),
        )
    return emit.constant(found)


@overload(hasattr)
def _(emit: Emitter, holder: Definite, name: String, /) -> Value:
    if isinstance(holder.type, Optional):
        return of_either(emit, hasattr, holder, name)
    if isinstance(holder.type, Static):
        found = emit.snapshot.read_attribute(holder.constant, name.constant)
        return emit.constant(found is not MISSING)
    try:
        return emit.constant(protocols.find_attribute(emit, holder, name.constant) is not None)
    except TypingError:
        return emit.constant(False)


@overload(getattr)
def _(emit: Emitter, holder: Definite, name: String, default: Value, /) -> Value:
    return emit.either(
        emit.call(hasattr, holder, name).node,
        lambda: protocols.attribute(emit, holder, name.constant),
        lambda: default,
    )


@overload(operator.getitem)
def _(emit: Emitter, holder: Object, index: Value) -> Value:
    named = holder.constant
    if python_function(named) is not None:
        raise UnsupportedError(
            "a kernel cannot launch another", hint="call it as a function, with no `[grid, block]`"
        )
    if isinstance(named, type | Type | str | bytes | np.dtype) and index.constant is not DYNAMIC:
        return evaluate(emit, operator.getitem, holder, index)
    if isinstance(named, type | Type) or type(named).__module__ == "typing":
        return static(Any)  # An annotation of a nested function, such as `float32[:]`.
    raise TypingError(f"{holder.describe()} is {holder.type}, which a kernel cannot index this way")


@overload(operator.or_)
def _(emit: Emitter, left: Object, right: Object) -> Value:
    """`int | float`, for `isinstance`."""
    if isinstance(left.constant, Type) or isinstance(right.constant, Type):
        return static(Any)
    return evaluate(emit, operator.or_, left, right)


@overload(np.issubdtype)
def _(emit: Emitter, dtype: Object, kind: Object) -> Value:
    return evaluate(emit, np.issubdtype, dtype, kind)


@overload(issubclass)
def _(emit: Emitter, cls: Object, bases: Constant, /) -> Value:
    return evaluate(emit, issubclass, cls, bases)


def of_either(emit: Emitter, function: Callable[..., Any], maybe: Value, *args: Value) -> Value:
    """`function(maybe, *args)`, typed once for the value that `maybe` holds and once for None."""
    return emit.either(
        maybe.parts[0],
        lambda: emit.call(function, present(maybe), *args),
        lambda: emit.call(function, None, *args),
    )


def _is_there(value: Value) -> Node:
    return (
        value.parts[0] if isinstance(value.type, Optional) else const(boolean, value.type != void)
    )


def _compare_optional(emit: Emitter, test: Callable[..., Any], left: Value, right: Value) -> Value:
    """`test` of two values, either of which may be None, which is and equals only itself."""
    one, other = _is_there(left), _is_there(right)
    differ = emit.binary(ops.OR, one, other)  # Given that one is None.
    return emit.either(
        emit.binary(ops.AND, one, other),
        lambda: emit.call(test, present(left), present(right)),
        lambda: scalar(differ if test is operator.ne else emit.invert(differ)),
    )


@overload(operator.is_)
def _(emit: Emitter, left: Definite, right: Definite) -> Value:
    if void in (left.type, right.type):
        # The very node, inverted, by which a branch knows that a variable is not None.
        return scalar(emit.invert(_is_there(right if left.type == void else left)))
    if isinstance(left.type, Optional) or isinstance(right.type, Optional):
        return _compare_optional(emit, operator.is_, left, right)
    if isinstance(left.type, Static) or isinstance(right.type, Static):
        return emit.constant(left.type == right.type)
    if left.type is boolean and right.type is boolean:
        return scalar(emit.compare(left.node, "==", right.node))
    if boolean in (left.type, right.type):
        return emit.constant(False)
    hint = None if isinstance(left.type, Array) else "use `==`"
    raise TypingError(f"`is` cannot compare {left.type} and {right.type}", hint=hint)


@overload(operator.is_not)
def _(emit: Emitter, left: Value, right: Value) -> Value:
    return emit.call(operator.not_, emit.call(operator.is_, left, right))


NoneOrString = Annotated[
    Value, Accepts("None or a string", lambda v: v.type == void or isinstance(v.constant, str))
]
Data = Annotated[
    Value, typed("a number, a container or an array", Number, Tuple, List, Dict, Array, Characters)
]


@overload_each([operator.eq, operator.ne])
def _(test: Any, emit: Emitter, left: Object, right: Object) -> Value:
    return evaluate(emit, lambda left, right: bool(test(left, right)), left, right)


@overload_each([operator.eq, operator.ne], precedence=1, either_way=True)
def _(test: Any, emit: Emitter, left: MaybeNone, right: Value) -> Value:
    return _compare_optional(emit, test, left, right)


@overload_each([operator.eq, operator.ne], precedence=-1, either_way=True)
def _(test: Any, emit: Emitter, left: NoneOrString, right: Data) -> Value:
    return emit.constant(test is operator.ne)


@overload(operator.truth)
def _(emit: Emitter, value: Object) -> Value:
    return evaluate(emit, bool, value)


@overload(operator.truth)
def _(emit: Emitter, value: MaybeNone) -> Value:
    return of_either(emit, bool, value)

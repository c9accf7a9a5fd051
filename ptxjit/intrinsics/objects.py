"""Objects that are known when compiling: modules, functions, classes, strings and None."""

import operator
from typing import Annotated

from ptxjit.errors import TypingError
from ptxjit.frontend.calls import inline, python_function
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.ir.nodes import const
from ptxjit.frontend.overloads import Accepts, Method, overload
from ptxjit.frontend.protocols import BoundMethod
from ptxjit.frontend.snapshot import MISSING
from ptxjit.frontend.values import Value, scalar
from ptxjit.intrinsics.declare import Object, typed
from ptxjit.types import Optional, Static, boolean, void

PythonFunction = Annotated[
    Value, Accepts("a function", lambda value: python_function(value.constant) is not None)
]


@overload(getattr)
def _(emit: Emitter, holder: Object, name: Object) -> Value:
    found = emit.snapshot.read_attribute(holder.constant, name.constant)
    if found is MISSING:
        raise TypingError(f"{holder.describe(str(holder.type))} has no attribute `{name.constant}`")
    return emit.constant(found)


@overload(operator.call)
def _(emit: Emitter, function: PythonFunction, /, *args: Value, **kwargs: Value) -> Value:
    return inline(emit, function.constant, args, kwargs)


@overload(operator.call)
def _(
    emit: Emitter,
    method: Annotated[Value, typed("a method", BoundMethod)],
    /,
    *args: Value,
    **kwargs: Value,
) -> Value:
    return emit.call(Method(method.type.name), *method.members, *args, **kwargs)


@overload(operator.is_)
def _(emit: Emitter, left: Value, right: Value) -> Value:
    if isinstance(right.type, Optional):
        left, right = right, left
    if isinstance(left.type, Optional):
        if right.type == void:
            return scalar(emit.invert(left.parts[0]))
    elif isinstance(left.type, Static) or isinstance(right.type, Static):
        return emit.constant(left.type == right.type)
    elif left.type is boolean and right.type is boolean:
        return scalar(emit.compare(left.node, "==", right.node))
    raise TypingError(f"`is` cannot compare {left.type} and {right.type}", hint="use `==`")


@overload(operator.eq)
def _(emit: Emitter, left: Object, right: Object) -> Value:
    return emit.constant(bool(left.constant == right.constant))


@overload(operator.ne)
def _(emit: Emitter, left: Object, right: Object) -> Value:
    return emit.constant(bool(left.constant != right.constant))


@overload(operator.truth)
def _(emit: Emitter, value: Object) -> Value:
    return emit.constant(bool(value.constant))


@overload(operator.truth)
def _(emit: Emitter, value: Annotated[Value, typed("a value or None", Optional)]) -> Value:
    inner = Value(value.type.inner, value.parts[1:])
    return scalar(emit.select(value.parts[0], emit.truth(inner), const(boolean, False)))

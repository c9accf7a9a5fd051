"""For declaring intrinsics: the public stub, and the annotations that are typing rules."""

import functools
import operator
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import numpy as np

from ptxjit import types
from ptxjit.errors import ArgumentError, PtxjitError, TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts
from ptxjit.frontend.values.composites import List
from ptxjit.frontend.values.value import DYNAMIC, Value
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.types import Array, Element, Number, Static, Tuple, int64, uint64

PYTHON_CLASSES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}

F = TypeVar("F", bound=Callable[..., Any])


def intrinsic(stub: F) -> F:
    """Make `stub`, which holds a signature and its documentation, callable in kernels alone."""

    @functools.wraps(stub)
    def on_host(*args: Any, **kwargs: Any) -> Any:
        raise PtxjitError(f"`{stub.__name__}()` can only be called inside a kernel")

    return cast(F, on_host)


def present_in(module: object, name: str) -> list[Any]:
    """A list of the function `name`, or an empty one if this Python is too old to have it."""
    return [getattr(module, name)] if hasattr(module, name) else []


def with_in_place(family: dict[Any, Any]) -> dict[Any, Any]:
    """A table by operator, with the same entry for `+=` as for `+`, and so on."""
    names = {f"i{plain.__name__.rstrip('_')}": entry for plain, entry in family.items()}
    return family | {getattr(operator, name): entry for name, entry in names.items()}


def number_kind(description: str, kinds: str) -> Accepts:
    """Numbers whose NumPy kind is one of `kinds`."""
    return Accepts(description, lambda v: isinstance(v.type, Number) and v.type.kind in kinds)


def typed(description: str, *classes: type) -> Accepts:
    """Values whose type is of one of `classes`."""
    return Accepts(description, lambda value: isinstance(value.type, classes))


def static_instance(description: str, *classes: type) -> Accepts:
    """Python objects, known when compiling, of one of `classes`."""
    return Accepts(
        description, lambda v: isinstance(v.type, Static) and isinstance(v.type.value, classes)
    )


def element_type(dtype: Value) -> Element | None:
    """The type that a value such as `float32`, `np.int8`, `a.dtype` or `float` names."""
    named = dtype.constant
    if not (isinstance(named, np.dtype | type | str) or types.recognised(named)):
        return None
    try:
        return types.from_dtype(named)
    except ArgumentError:
        return None


def element_of(dtype: Value) -> Element:
    """The type that a value names, once `DType` has accepted it."""
    element = element_type(dtype)
    assert element is not None
    return element


def is_true(flag: Value | None) -> bool:
    """Whether a constant argument, which may have been left out, was given as true."""
    return flag is not None and bool(flag.constant)


def bounds_level(emit: Emitter) -> ops.Level:
    """The level of a check on an index."""
    levels = {True: ops.Level.ALWAYS, None: ops.Level.BOUNDS, False: ops.Level.DEBUG}
    return levels[emit.options.boundscheck]


def checked_index(emit: Emitter, index: Value, length: Node, *message: str | Node) -> Node:
    """`index` counted from the start. `message` is that of the IndexError if it is outside."""
    at = emit.cast(index.node, int64)
    if index.type.is_signed:
        at = emit.binary(ops.FROM_END, at, length)
    inside = emit.compare(emit.cast(at, uint64), "<", emit.cast(length, uint64))
    emit.check(inside, IndexError, *message, level=bounds_level(emit))
    return at


def constant_shape(shape: Value) -> tuple[int, ...]:
    extents = shape.members if isinstance(shape.type, Tuple | List) else [shape]
    for extent in extents:
        if not (isinstance(extent.type, Number) and extent.type.is_integer):
            raise TypingError(
                f"a shape is made of integers, but this has {extent.type}", shape.span
            )
        if extent.constant is DYNAMIC:
            raise TypingError(
                f"the shape must be a constant, but {shape.describe()} is only known at run time",
                at=shape.span,
                hint="use a literal, a global, a closure variable or a `Const` argument",
            )
        if extent.constant < 0:
            raise TypingError(f"an extent cannot be {extent.constant}", shape.span)
    return tuple(extent.constant for extent in extents)


Integer = Annotated[Value, number_kind("an integer", "biu")]
Float = Annotated[Value, number_kind("a float", "f")]
Real = Annotated[Value, number_kind("a real number", "biuf")]
AnyNumber = Annotated[Value, number_kind("a number", "biufc")]
AnyArray = Annotated[Value, typed("an array", Array)]
AnyTuple = Annotated[Value, typed("a tuple", Tuple)]
Object = Annotated[Value, typed("a constant object", Static)]
String = Annotated[Value, static_instance("a constant string", str)]
Constant = Annotated[Value, Accepts("a constant", lambda value: value.constant is not DYNAMIC)]
ConstantInt = Annotated[Value, Accepts("a constant integer", lambda v: type(v.constant) is int)]
DType = Annotated[Value, Accepts("a dtype", lambda value: element_type(value) is not None, "dtype")]
ConstantBool = Annotated[Value, Accepts("True or False", lambda v: type(v.constant) is bool)]

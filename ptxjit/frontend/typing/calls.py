"""Calls of Python functions from kernels. Each call is inlined, so constants pass through it."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Sequence
from functools import partial
from types import FunctionType
from typing import Any

from ptxjit.errors import TypingError
from ptxjit.frontend.typing import recursion
from ptxjit.frontend.typing.activation import Activation
from ptxjit.frontend.typing.displays import by_name, keywords_of
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.functions import (
    Closure,
    function_of as function_of,
    is_internal,
    parameters_of as parameters_of,
    python_function as python_function,
    signature_with,
)
from ptxjit.frontend.typing.generators import Consumer
from ptxjit.frontend.typing.joins import State
from ptxjit.frontend.typing.limits import MAX_CALL_DEPTH, LimitExceeded
from ptxjit.frontend.values.composites import List
from ptxjit.frontend.values.value import Value, static, tuple_of
from ptxjit.ir.nodes import Block
from ptxjit.pointers import CPointer, converts_to
from ptxjit.records import Record
from ptxjit.types import Array, Number, Optional, Signature, Tuple, Type

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def inline(
    emit: Emitter,
    callee: Any,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    consumer: Consumer | None = None,
) -> Value:
    """Emit the body of `callee`, under any `overrides` and `declared` signatures that it has."""
    callee = callee if isinstance(callee, Value) else static(callee)
    function = function_of(callee)
    assert function is not None
    if len(emit.call_stack) > MAX_CALL_DEPTH:
        raise LimitExceeded(f"calls are nested more than {MAX_CALL_DEPTH} deep", emit.span)
    if getattr(callee.constant, "has_derivative", False):
        emit.bypassed_derivative = function.__name__, emit.span
    arguments = _bind(emit, callee, function, args, kwargs)
    result_type = _fit_declared(emit, function, getattr(callee.constant, "declared", ()), arguments)
    if isinstance(callee.type, Closure):
        cells = callee.members[-1].members
    else:
        cells = [static(cell) for cell in function.__closure__ or ()]
    arguments.update(zip(function.__code__.co_freevars, cells, strict=True))

    def run(arguments: State) -> Value:
        outer = emit.options, emit.span, emit.site
        if overrides := getattr(callee.constant, "overrides", None):
            emit.options = dataclasses.replace(emit.options, **overrides)
        emit.call_stack.append(function)
        try:
            result = Activation(emit, function, consumer).run(arguments)
        finally:
            emit.call_stack.pop()
            emit.options, emit.span, emit.site = outer
        return result if result_type is None or consumer else as_declared(emit, result, result_type)

    if is_internal(function):
        return run(arguments)
    emit.budget.spend("inlined calls", emit.span)
    return recursion.call(emit, function, arguments, run, consumer)


def as_declared(emit: Emitter, value: Value, type: Type) -> Value:
    """`value` converted to a type from a signature. An array keeps its memory and its shape."""
    if isinstance(type, Record) and isinstance(value.type, Record):
        if type.dtype == value.type.dtype:
            return value  # It is a reference, as an array is.
    if isinstance(type, CPointer) and isinstance(value.type, CPointer):
        if converts_to(type, value.type):
            return Value(type, value.parts)
    if isinstance(type, Optional) and isinstance(value.type, Record | Array | Tuple):
        inner = as_declared(emit, value, type.inner)
        return emit.convert(inner, Optional(inner.type))
    if type.__class__ is Tuple and value.type.__class__ in (Tuple, List):
        if len(type.members) == len(value.type.members):
            return tuple_of(map(partial(as_declared, emit), value.members, type.members))
    if isinstance(type, Array) and isinstance(value.type, Array):
        type = dataclasses.replace(type, space=value.type.space)
        if not type.shape and type.ndim == value.type.ndim:
            type = dataclasses.replace(type, shape=value.type.shape)
    return emit.convert(value, type)


def _fit_declared(
    emit: Emitter, function: FunctionType, declared: Sequence[Signature], arguments: State
) -> Type | None:
    """Cast `arguments` to the closest declared signature, and return its result type."""
    if not declared:
        return None
    values = list(arguments.values())
    fitting = [each for each in declared if _fits(emit, each, values)]
    if not fitting:
        raise TypingError(
            f"`{function.__name__}` was given {Signature(None, tuple(v.type for v in values))}, "
            f"but is declared for {' and '.join(map(repr, declared))}"
        )
    signature = min(fitting, key=lambda each: sum(map(_distance, values, each.args)))
    for (name, value), type in zip(list(arguments.items()), signature.args, strict=False):
        arguments[name] = as_declared(emit, value, type)
    return signature.return_type


def _fits(emit: Emitter, signature: Signature, values: Sequence[Value]) -> bool:
    try:
        with emit.using(block=Block()):
            for value, type in zip(values, signature.args, strict=False):
                as_declared(emit, value, type)
    except TypingError:
        return False
    return True


def _distance(value: Value, declared: Type) -> int:
    """The cost of a cast. Losing a fraction is worst, then losing bits, then changing kind."""
    given = value.type
    if not (isinstance(given, Number) and isinstance(declared, Number)):
        return int(given.leaves != declared.leaves)
    if declared.is_integral and not given.is_integral:
        return 10_000
    cost = 0 if given.strong is declared else 1
    if given.is_integral != declared.is_integral or (declared.is_complex and not given.is_complex):
        cost += 100
    return cost + 200 if declared.bits < given.bits else cost


def _bind(
    emit: Emitter,
    callee: Value,
    function: FunctionType,
    args: Sequence[Value],
    kwargs: dict[str, Value],
) -> State:
    code = function.__code__
    if len(args) == code.co_argcount:
        if not (kwargs or code.co_kwonlyargcount or code.co_flags & _VARIADIC):
            return dict(zip(code.co_varnames, args, strict=False))
    if isinstance(callee.type, Closure):
        defaults, keywords, _ = callee.members
        signature = signature_with(function, tuple(defaults.members), by_name(keywords))
    else:
        signature = parameters_of(function)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        name = function.__qualname__.rpartition("<locals>.")[2]
        raise TypingError(f"`{name}()` was called wrongly: {error}") from None
    state: State = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            state[name] = keywords_of(given.get(name, {}))
        elif parameter.kind is parameter.VAR_POSITIONAL:
            state[name] = tuple_of(given.get(name, ()))
        else:
            state[name] = emit.constant(given.get(name, parameter.default))
    return state

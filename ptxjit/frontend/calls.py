"""Calls of Python functions from kernels. Each call is inlined, so constants pass through it."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from ptxjit.errors import TypingError, UnsupportedError
from ptxjit.frontend.activation import Activation
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.joins import State
from ptxjit.frontend.values import Value, tuple_of
from ptxjit.types import Array, Signature, Type

MAX_CALL_DEPTH = 64
_INTERNAL = "ptxjit.intrinsics."


def python_function(callee: Any) -> FunctionType | None:
    """The function that a kernel runs when it calls `callee`, if that is written in Python."""
    function = callee if isinstance(callee, FunctionType) else getattr(callee, "py_func", None)
    return function if isinstance(function, FunctionType) else None


def parameters_of(function: FunctionType) -> inspect.Signature:
    """Those of the code that we compile, whatever `functools.wraps` claims."""
    bare = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    bare.__kwdefaults__ = function.__kwdefaults__
    return inspect.signature(bare)


def inline(emit: Emitter, callee: Any, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
    """`callee` may carry `overrides` of its caller's options, and `declared` signatures."""
    function = python_function(callee)
    assert function is not None
    if function in emit.call_stack:
        raise UnsupportedError(f"`{function.__name__}` calls itself, which a kernel cannot do")
    if len(emit.call_stack) > MAX_CALL_DEPTH:
        raise UnsupportedError(f"calls are nested more than {MAX_CALL_DEPTH} deep")
    arguments = bind(emit, function, args, kwargs)
    declared = _fit_declared(emit, getattr(callee, "declared", ()), arguments)
    is_internal = emit.span is not None and str(function.__module__).startswith(_INTERNAL)
    outer = emit.options, emit.span, emit.site
    if overrides := getattr(callee, "overrides", None):
        emit.options = dataclasses.replace(emit.options, **overrides)
    emit.call_stack.append(function)
    try:
        result = Activation(emit, function, is_internal).run(arguments)
    finally:
        emit.call_stack.pop()
        emit.options, emit.span, emit.site = outer
    return result if declared is None else emit.convert(result, declared)


def _fit_declared(emit: Emitter, declared: Sequence[Signature], arguments: State) -> Type | None:
    """Cast `arguments` to the closest declared signature, and return its result type."""
    if not declared:
        return None

    def casts(signature: Signature) -> int:
        pairs = zip(signature.args, arguments.values(), strict=False)
        return sum(type.leaves != value.type.leaves for type, value in pairs)

    signature = min(declared, key=casts)
    for (name, value), type in zip(list(arguments.items()), signature.args, strict=False):
        if isinstance(type, Array) and isinstance(value.type, Array):
            type = dataclasses.replace(type, space=value.type.space)
        arguments[name] = emit.convert(value, type)
    return signature.return_type


def bind(
    emit: Emitter, function: FunctionType, args: Sequence[Value], kwargs: dict[str, Value]
) -> State:
    signature = parameters_of(function)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypingError(f"`{function.__name__}()` was called wrongly: {error}") from None
    state: State = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            raise UnsupportedError(f"`**{name}` is not supported in a kernel")
        if parameter.kind is parameter.VAR_POSITIONAL:
            state[name] = tuple_of(given.get(name, ()))
        else:
            state[name] = emit.constant(given.get(name, parameter.default))
    return state

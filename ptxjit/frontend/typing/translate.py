"""The frontend's entry: a Python function and its argument types in, typed SSA out."""

from __future__ import annotations

import contextlib
import dataclasses
from types import FunctionType

from ptxjit.errors import CompileError, TypingError, UnsupportedError
from ptxjit.frontend.typing import heap
from ptxjit.frontend.typing.calls import inline, parameters_of
from ptxjit.frontend.typing.emitter import DeadEnd, Emitter
from ptxjit.frontend.typing.limits import LimitExceeded
from ptxjit.frontend.typing.snapshot import Snapshot
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.composites import Instance
from ptxjit.frontend.values.references import ClassUse, Learned
from ptxjit.frontend.values.value import Value, present
from ptxjit.ir.nodes import RETURN, Block, Function, Node
from ptxjit.options import Options
from ptxjit.source import Span
from ptxjit.types import Array, Optional, Signature, Static, Struct, Type, int64, numpy_int64, void


def translate(
    function: FunctionType,
    signature: Signature,
    options: Options,
    snapshot: Snapshot,
    is_kernel: bool,
    stored: set[Span | None],
) -> Function:
    """`stored` has the array expressions that are known to need a temporary, and may gain more."""
    classes = ClassUse()
    while True:  # What is learned only grows, and has a bound.
        emit = Emitter(Block(), options, snapshot, classes)
        emit.stored = stored
        with contextlib.suppress(Learned):
            return _attempt(emit, function, signature, is_kernel)


def _attempt(
    emit: Emitter, function: FunctionType, signature: Signature, is_kernel: bool
) -> Function:
    entry, emit.cells = emit.block, heap.initial_cells(emit)
    names = parameter_names(function, len(signature.args))
    keyword_only = [
        name
        for name, parameter in parameters_of(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and name in names
    ]
    positional = len(names) - len(keyword_only)
    return_type = signature.return_type
    code = function.__code__
    definition = Span(code.co_filename, code.co_name, code.co_firstlineno, code.co_firstlineno)
    try:
        arguments = [_parameter(emit, *pair) for pair in zip(signature.args, names, strict=True)]
        keywords = dict(zip(keyword_only, arguments[positional:], strict=True))
        result = heap.frozen(emit, inline(emit, function, arguments[:positional], keywords))
        if is_kernel and result.type != void:
            raise TypingError(
                f"a kernel cannot return a value, but this one returns {result.type}",
                at=result.span,
                hint="store it in an array argument, or make this a `device=True` function",
            )
        return_type = return_type or result.type
        emit.block.exit = Node(RETURN, None, emit.convert(result, return_type).parts)
    except DeadEnd:
        pass
    except CompileError as error:
        error.at = error.at or definition
        # Our frames, dozens for each inlined call, would only bury the user's.
        raise error.with_traceback(None) from error.__cause__
    except LimitExceeded as error:
        message, at = error.args
        raise UnsupportedError(message, at or definition) from None
    except RecursionError:
        raise UnsupportedError("calls, loops or tuples are nested too deeply", definition) from None
    signature = Signature(_as_declared(return_type or void), signature.args)
    return Function(
        *(function.__name__, signature, entry, is_kernel),
        takes_python_ints=emit.takes_python_ints,
        bypassed_derivative=emit.bypassed_derivative,
    )


def _as_declared(type: Type) -> Type:
    if isinstance(type, Struct):
        return dataclasses.replace(type, members=tuple(map(_as_declared, type.members)))
    if isinstance(type, Optional):
        return Optional(_as_declared(type.inner))
    return int64 if type is numpy_int64 else type


def parameter_names(function: FunctionType, count: int) -> list[str]:
    """A name for each of `count` arguments: the positional ones, then the keyword-only ones."""
    if count <= function.__code__.co_argcount:
        return list(function.__code__.co_varnames[:count])
    declared = parameters_of(function).parameters.values()
    parameters = [each for each in declared if each.kind is not each.VAR_KEYWORD]
    names = []
    for parameter in parameters:
        if parameter.kind is parameter.VAR_POSITIONAL:
            spare = count - len(parameters) + 1
            names += [f"{parameter.name}[{index}]" for index in range(spare)]
        else:
            names.append(parameter.name)
    return (names + [f"argument {index}" for index in range(len(names), count)])[:count]


def _parameter(emit: Emitter, type: Type, name: str) -> Value:
    value = Value(type, [emit.add_param(emit.block, leaf, name) for leaf in type.leaves], name=name)
    _bound_extents(value)
    return _with_constants(emit, value)


def _with_constants(emit: Emitter, value: Value) -> Value:
    """An argument whose type is one object means what that object would as a global."""
    type = value.type
    if isinstance(type, Static):
        return emit.constant(type.value)
    if isinstance(type, Optional):
        inner = _with_constants(emit, present(value))
        return Value(Optional(inner.type), [value.parts[0], *inner.parts], name=value.name)
    if not isinstance(type, Struct):
        return value
    if isinstance(type, Instance):
        emit.classes.note_instance(type.cls)
    members = [_with_constants(emit, member) for member in value.members]
    type = dataclasses.replace(type, members=tuple(member.type for member in members))
    value = Value(type, [part for member in members for part in member.parts], name=value.name)
    if isinstance(type, Instance) and type.cls in emit.classes.referenced:
        return heap.from_host(emit, type.cls, value)
    return value


def _bound_extents(value: Value) -> None:
    if isinstance(value.type, Array):
        for extent in value.parts[1 : 1 + value.type.ndim]:
            extent.range = 0, arrays.MAX_EXTENT
    elif isinstance(value.type, Struct):
        for member in value.members:
            _bound_extents(member)

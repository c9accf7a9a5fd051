"""`stop_gradient` and `with_derivative`, by which users say how their code is differentiated."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ptxjit.errors import ArgumentError, TypingError
from ptxjit.frontend.typing.calls import parameters_of, python_function
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values.value import Value, tuple_of
from ptxjit.intrinsics.arrays.expressions import elementwise
from ptxjit.intrinsics.declare import intrinsic
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.library.gradients.elements import is_float
from ptxjit.library.gradients.scalars import TapeScalar
from ptxjit.library.gradients.tape import no_gradient, open_recording
from ptxjit.library.gradients.tensor_history import is_tensor
from ptxjit.runtime.data.host_arrays import await_access
from ptxjit.runtime.data.wrapping import adopt, host_array
from ptxjit.runtime.devices.observers import unobserved
from ptxjit.runtime.jit import jit
from ptxjit.runtime.kernel import Kernel
from ptxjit.types import Array, Number, Tuple, void


def stop_gradient(x: Any) -> Any:
    """`x`, as a constant through which no gradient passes.

    In a kernel it is a number, a group of numbers or an array. An array gives a copy,
    and a total that was taken under a tape gives a NumPy scalar.
    """
    with no_gradient():
        constant = _copy_of(x)
    if (recording := open_recording()) is not None:
        with unobserved():
            recording.origins.baselines.add(constant)
    return constant


def _copy_of(x: Any) -> Any:
    if isinstance(x, TapeScalar):
        return x.value
    if isinstance(x, list | tuple):
        raise ArgumentError("`stop_gradient` takes an array or a number; use it on each member")
    if is_tensor(x):
        return x.detach().clone()
    if (array := adopt(x)) is not None:
        return array.copy()
    if isinstance(x, np.generic) or (host := host_array(x)) is None:
        return x
    await_access(host)
    return (x if isinstance(x, np.ndarray) else host).copy()


@overload(stop_gradient)
def _(emit: Emitter, x: Value) -> Value:
    if isinstance(x.type, Array):
        return elementwise(emit, functools.partial(emit.call, stop_gradient), x)
    if not all(isinstance(leaf, Number) for leaf in x.type.leaves):
        raise TypingError(
            f"`stop_gradient` takes numbers or an array, but this is {x.type}",
            hint="use it on each member",
        )
    return Value(x.type, [_with_slopes(emit, part, []) for part in x.parts])


def _with_slopes(emit: Emitter, value: Node, pairs: list[Node]) -> Node:
    if not is_float(value.type):
        return value
    return emit.op(ops.WITH_SLOPES, value.type, value, *(emit.cast(n, value.type) for n in pairs))


@intrinsic
def _attached(result: Any, arguments: Any, rule: Any) -> Any:
    """`result`, whose derivatives by `arguments` are what `rule` gives for them."""


@overload(_attached)
def _(emit: Emitter, result: Value, arguments: Value, rule: Value) -> Value:
    def sloped(value: Value, slopes: Value) -> Value:
        if not (isinstance(value.type, Number) and is_float(value.type)):
            raise TypingError(f"a function with its own derivative gives floats, not {value.type}")
        pairs: list[Node] = []
        for argument, slope in zip(given, _each(slopes, len(given), "argument"), strict=True):
            if slope.type == void:
                continue
            if not (isinstance(argument.type, Number) and is_float(argument.type)):
                raise TypingError(
                    f"a derivative is by a float, but this argument is {argument.type}",
                    hint="give None for it, which makes it a constant",
                )
            pairs += argument.node, emit.convert(slope, value.type).node
        return Value(value.type, [_with_slopes(emit, value.node, pairs)])

    given = arguments.members
    slopes = emit.call(rule, *given)
    if type(result.type) is not Tuple:
        return sloped(result, slopes)
    rows = _each(slopes, len(result.members), "result")
    return tuple_of(map(sloped, result.members, rows))


def _each(group: Value, count: int, what: str) -> list[Value]:
    members = group.members if isinstance(group.type, Tuple) else [group]
    if len(members) != count:
        raise TypingError(
            f"the derivative must give {count}, one for each {what}, not {group.type}"
        )
    return members


def with_derivative(derivative: Any) -> Callable[[Any], Kernel]:
    """A decorator that gives a device function or a kernel a derivative of the user's own.

    For a device function, `derivative` takes the same arguments, and returns the partial
    derivative by each, or None for a constant. With several results, it returns those for each.

    For a kernel, it is a kernel that is launched in the same shape. It takes the same arguments,
    and then a gradient for each array of floats, and adds to the gradients of those that are read.
    """
    if not callable(derivative):
        raise ArgumentError(f"a derivative is a function, but this is {derivative!r}")

    def decorate(function: Any) -> Kernel:
        if not callable(function):
            raise ArgumentError(f"expected a kernel or a device function, but got {function!r}")
        if _is_launched(function, derivative):
            rule = derivative if isinstance(derivative, Kernel) else jit(derivative)
            kernel = Kernel(
                function.py_func, function.declared, function.options, function.overrides
            )
            kernel.dispatcher.type_declared(like=function.dispatcher)
            kernel.dispatcher.derivative = rule
            return kernel

        differentiated = _attaching(function, derivative)
        return jit(functools.wraps(function, updated=())(differentiated), device=True)

    return decorate


def _is_launched(function: Any, derivative: Any) -> bool:
    """Kernels may call any `jit` function. Only a backward kernel takes more arguments than it."""
    if not isinstance(function, Kernel) or function.options.device:
        return False
    rule = python_function(derivative)
    if rule is None or rule.__code__.co_flags & inspect.CO_VARARGS:
        return True
    return len(parameters_of(rule).parameters) != len(function.dispatcher.parameters.by_name)


def _attaching(function: Any, derivative: Any) -> Any:
    """A function for kernels to call. It has the parameters of `function`, if those are plain."""
    inner = python_function(function)
    parameters = [] if inner is None else list(parameters_of(inner).parameters.values())
    if inner is None or any(each.kind is not each.POSITIONAL_OR_KEYWORD for each in parameters):
        return lambda *arguments: _attached(function(*arguments), arguments, derivative)
    names = "".join(f"{each.name}, " for each in parameters)
    # Longer than all the user's names together, so none of those can hide these.
    attach, own, rule = (f"{'_' * len(names)}{each}" for each in ("attach", "own", "rule"))
    body = f"{attach}({own}({names}), ({names}), {rule})"
    source = f"lambda {attach}, {own}, {rule}: lambda {names}: {body}"
    code = compile(source, f"<with_derivative of {inner.__name__}>", "eval")
    result = eval(code, globals())(_attached, function, derivative)
    result.__defaults__ = inner.__defaults__
    return result

"""A number that JAX traces is an array with no axes, which the kernel has to load for itself."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

from ptxjit.frameworks.nesting import Hole, members_of
from ptxjit.frontend.values import composites
from ptxjit.runtime.kernel import Kernel


def loading_numbers(kernel: Kernel, template: Sequence[Any], numbers: Collection[int]) -> Kernel:
    """A kernel that calls `kernel` with what the arrays in the holes `numbers` hold."""
    parameters, classes = kernel.dispatcher.parameters, list[type]()
    names = [f"_{at}" for at in range(len(template))]
    args, kwargs = parameters.unbind(
        tuple(
            _loaded(each, name, numbers, classes)
            for each, name in zip(template, names, strict=True)
        )
    )
    call = ", ".join([*args, *(f"{name}={text}" for name, text in kwargs.items())])
    return _wrapper(kernel, f"lambda {', '.join(names)}: _called({call})", tuple(classes))


def hides_a_derivative(kernel: Kernel) -> bool:
    """Whether `loading_numbers` made this of a kernel that has a derivative of its own."""
    inner = kernel.py_func.__globals__.get("_called")
    return isinstance(inner, Kernel) and inner.has_derivative


def _loaded(part: Any, text: str, numbers: Collection[int], classes: list[type]) -> str:
    """Source for what the kernel is to get in place of `text`. It may refer to `classes`."""
    if isinstance(part, Hole):
        return f"{text}[()]" if part.number in numbers else text
    if not isinstance(part, tuple | list) and not composites.is_composite(type(part)):
        return text  # A kernel cannot copy any other instance.
    members = members_of(part) or {}
    given = [f"{text}[{at}]" if isinstance(at, int) else f"{text}.{at}" for at in members]
    loaded = [
        _loaded(each, source, numbers, classes)
        for each, source in zip(members.values(), given, strict=True)
    ]
    if loaded == given:
        return text
    if not isinstance(part, tuple | list):
        fields = (f"{name}={each}" for name, each in zip(members, loaded, strict=True))
        return f"replace({text}, {', '.join(fields)})"
    if not composites.is_composite(type(part)):
        return f"({', '.join(loaded)},)"
    classes.append(type(part))
    return f"classes[{len(classes) - 1}]({', '.join(loaded)})"


@functools.cache
def _wrapper(kernel: Kernel, source: str, classes: tuple[type, ...]) -> Kernel:
    scope = {"_called": kernel, "classes": classes, "replace": dataclasses.replace}
    function = eval(compile(source, f"<jax_call of {kernel.__name__}>", "eval"), scope)
    function.__name__ = function.__qualname__ = kernel.__name__
    return Kernel(function, [], kernel.options, {})

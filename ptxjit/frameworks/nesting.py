"""Takes the arrays out of a launch's arguments, however they are nested, and puts others in."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ptxjit.errors import ArgumentError
from ptxjit.frontend.typing.snapshot import constant_key
from ptxjit.frontend.values import composites

_DEEPEST = 64  # An instance may hold itself.
_PLAIN = frozenset([bool, int, float, str, type(None)])


class Hole:
    """Stands where an array did. Each mention of an array has a `number` of its own."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number


def split(values: Sequence[Any], array_classes: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """A copy of `values` with a `Hole` for each instance of `array_classes`, and those arrays."""
    arrays: list[Any] = []

    def take(array: Any) -> Hole:
        arrays.append(array)
        return Hole(len(arrays) - 1)

    return tuple(_replaced(each, array_classes, take, 0) for each in values), arrays


def filled(template: Sequence[Any], arrays: Sequence[Any]) -> tuple[Any, ...]:
    """The reverse of `split`."""
    return tuple(_replaced(each, Hole, lambda hole: arrays[hole.number], 0) for each in template)


def key_of(template: Any) -> Hashable:
    """Equal for two live templates only if no kernel could tell them apart."""
    if isinstance(template, Hole):
        return Hole
    members = members_of(template)
    if members is None:
        return constant_key(template)
    return type(template), *((label, key_of(each)) for label, each in members.items())


def members_of(value: Any) -> dict[Any, Any] | None:
    """What a tuple or a list holds, by index, or an instance, by name. None for anything else."""
    cls = type(value)
    if cls in _PLAIN:
        return None
    if isinstance(value, tuple) or cls is list:
        return dict(enumerate(value))
    if composites.is_composite(cls):
        return dict(zip(composites.field_names(cls), composites.field_values(value), strict=True))
    is_array = hasattr(cls, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    if composites.is_plain_class(cls) and not (callable(value) or is_array):
        return {name: getattr(value, name) for name in composites.attribute_names(value)}
    return None


def _replaced(value: Any, classes: Any, replace: Callable[[Any], Any], depth: int) -> Any:
    if isinstance(value, classes):
        return replace(value)
    members = members_of(value)
    if members is None:
        return value
    if depth > _DEEPEST:
        raise ArgumentError(f"an argument is nested over {_DEEPEST} deep")
    new = {label: _replaced(each, classes, replace, depth + 1) for label, each in members.items()}
    if isinstance(value, tuple):
        return tuple.__new__(type(value), new.values())
    if isinstance(value, list):
        return list(new.values())
    result = copy.copy(value)  # Even with no array, so that later changes to it do not count.
    for name, member in new.items():
        # A frozen dataclass refuses `setattr`, and a `SimpleNamespace` refuses this other way.
        assign = object.__setattr__ if composites.is_composite(type(value)) else setattr
        assign(result, name, member)
    return result

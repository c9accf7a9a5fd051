"""`cached_property` for attributes whose getters take locks, as compiling and loading do."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def cached_property(getter: Callable[[Any], T]) -> "functools.cached_property[T]":
    """Python 3.11 holds one lock, for all instances, around the getter, and that can deadlock."""
    attribute = functools.cached_property(getter)
    vars(attribute)["lock"] = contextlib.nullcontext()
    return attribute

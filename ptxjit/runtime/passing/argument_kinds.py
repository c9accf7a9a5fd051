"""What a kernel can be given. Each class of argument has one rule, which says how it is passed.

A rule gives a `Plain` value, a `Group` of further arguments, or an array:

    @passed_as.register
    def _(value: Fraction, weak_floats: bool) -> Passed:
        return Plain(types.float64, float(value))
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ptxjit.errors import ArgumentError
from ptxjit.frontend.typing.limits import MAX_TUPLE_LENGTH
from ptxjit.frontend.values import composites
from ptxjit.runtime.data import host_arrays, importing, pinned
from ptxjit.runtime.data.arrays import DeviceArray, adopt
from ptxjit.runtime.passing.transfers import HostArray
from ptxjit.scalars import scalar_type
from ptxjit.types import Number, Static, Tuple, Type, from_dtype, recognised


class Plain(NamedTuple):
    """A scalar `value`, converted to its parameter's type; or else the `words` of the leaves."""

    type: Type
    value: Any = None
    words: Sequence[int] = ()


class Group(NamedTuple):
    """Members end to end. Each has a label, such as `.x`, which follows the group's name."""

    type_from: Callable[[tuple[Type, ...]], Type]
    members: dict[str, Any]


Passed = Plain | Group | DeviceArray | HostArray


@functools.singledispatch
def passed_as(value: Any, weak_floats: bool) -> Passed:
    """The rule for what is known by its protocols, not by its class."""
    if (scalar := scalar_type(value, weak_floats)) is not None:
        return Plain(scalar, value)
    if value is None or isinstance(value, str | np.dtype | type | Type):
        return Plain(Static(value))
    if (on_device := adopt(value, hold=False)) is not None:
        return on_device
    if (on_host := importing.host_array(value)) is not None:
        return _host_array(on_host, value)
    if composites.is_composite(type(value)):
        return _composite(value)
    if callable(value):
        return Plain(Static(value))
    if isinstance(named := recognised(value), Number):  # Another library's dtype.
        return Plain(Static(named.dtype))
    if composites.is_plain_class(type(value)):
        return _plain_instance(value)
    if type(value) is list and len(value) <= MAX_TUPLE_LENGTH:
        return Group(composites.List, _numbered(value))
    raise ArgumentError(refusal(type(value)))


def refusal(cls: type) -> str:
    if issubclass(cls, list | range | set):
        advice = "make it an array with `np.array(...)`, or a tuple"
    elif issubclass(cls, dict):
        advice = "use a named tuple or a dataclass"
    else:
        advice = "pass the numbers and arrays that it holds, alone or in a class of your own"
    article = "an" if cls.__name__[:1].lower() in "aeiou" else "a"
    return f"a kernel cannot take {article} {cls.__name__}; {advice}"


@passed_as.register(DeviceArray)
def _(value: DeviceArray, weak_floats: bool) -> Passed:
    return value


@passed_as.register(np.ndarray)
def _(value: Any, weak_floats: bool) -> Passed:
    array = host_arrays.plain_array(value)
    assert array is not None
    return _host_array(array)


@passed_as.register(np.character)
def _(value: Any, weak_floats: bool) -> Passed:
    text = np.array([value])  # Even an empty one has room for a character here.
    type = from_dtype(text.dtype)
    return Plain(type, words=text.view(f"u{type.alignment}").tolist())


@passed_as.register(np.void)
def _(value: Any, weak_floats: bool) -> Passed:
    # A record that came from an array is a view of it, and the kernel's writes go there.
    return HostArray(np.asarray(value), by_reference=True)


def _host_array(array: NDArray[Any], owner: object = None) -> Passed:
    mapped = pinned.device_view(array)
    if mapped is not None:
        host_arrays.await_results(array)  # The kernel uses it in place, so no upload will.
    passed = HostArray(array) if mapped is None else mapped
    passed.owner, passed.why_read_only = owner, importing.why_read_only(owner)
    return passed


@passed_as.register(tuple)
def _(value: tuple[Any, ...], weak_floats: bool) -> Passed:
    if name := composites.tuple_override(type(value)):
        raise ArgumentError(
            f"a kernel cannot take a {type(value).__name__}, a tuple with its own `{name}`; "
            "make it a dataclass"
        )
    if composites.is_composite(type(value)):
        return _composite(value)
    return Group(Tuple, _numbered(value))


def _numbered(items: Sequence[Any]) -> dict[str, Any]:
    return {f"[{index}]": member for index, member in enumerate(items)}


def _plain_instance(value: Any) -> Group:
    names = composites.attribute_names(value)
    return Group(
        functools.partial(composites.composite_type, type(value), attributes=names),
        {f".{name}": getattr(value, name) for name in names},
    )


def _composite(value: Any) -> Group:
    fields = zip(composites.field_names(type(value)), composites.field_values(value), strict=True)
    return Group(
        functools.partial(composites.composite_type, type(value)),
        {f".{name}": member for name, member in fields},
    )

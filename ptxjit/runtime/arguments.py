"""The arguments of a launch: their types, and the words that the kernel receives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ptxjit import types
from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.frontend.conversion import accepts_array
from ptxjit.frontend.promotion import python_float
from ptxjit.runtime.arrays import DeviceArray
from ptxjit.runtime.transfers import HostArray, Transfers, as_host_array
from ptxjit.types import Array, Number, Tuple, Type

ArrayArgument = DeviceArray | HostArray

_WORD = 2**64 - 1
_KINDS = "biufc"  # A scalar may be passed as its own kind or a later one; "i" and "u" go by value.


class Arguments:
    def __init__(self, given: Sequence[Any], names: Sequence[str], weak_floats: bool) -> None:
        self.names = names
        self.host_arrays: list[HostArray] = []
        self.values = []
        for name, value in zip(names, given, strict=True):
            try:
                self.values.append(self._prepare(value))
            except ArgumentError as error:
                raise ArgumentError(f"argument `{name}`: {error}") from None
        self.transfers = Transfers(self.host_arrays)
        self.types = tuple(_type_of(value, weak_floats) for value in self.values)

    def _prepare(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            self.host_arrays.append(HostArray(as_host_array(value)))
            return self.host_arrays[-1]
        if isinstance(value, tuple):
            return tuple(map(self._prepare, value))
        _type_of(value, True)
        return value

    def fit(self, parameters: Sequence[Type]) -> bool:
        """Whether these can be passed to a kernel that was declared with `parameters`."""
        return _fits(Tuple(self.types), Tuple(tuple(parameters)))

    def arrays(self, parameters: Sequence[Type]) -> Iterator[tuple[int, str, ArrayArgument]]:
        """Each array, with the position of its pointer among the words, and its name."""
        position = 0
        for name, value, type in self._flattened(parameters):
            if isinstance(type, Array):
                yield position, name, value
            position += len(type.leaves)

    def words(self, parameters: Sequence[Type]) -> list[int]:
        """One for each leaf of `parameters`. Host arrays must have been uploaded."""
        words: list[int] = []
        for name, value, type in self._flattened(parameters):
            if isinstance(type, Array):
                words += (value.address, *value.shape)
                if type.layout == "A":
                    words += (stride & _WORD for stride in value.strides)
            elif isinstance(type, Number):
                words += _number_words(name, value, type)
        return words

    def _flattened(self, parameters: Sequence[Type]) -> Iterator[tuple[str, Any, Type]]:
        work = list(zip(self.names, self.values, parameters, strict=True))[::-1]
        while work:
            name, value, type = work.pop()
            if isinstance(type, Tuple):
                members = enumerate(zip(value, type.members, strict=True))
                work += [(f"{name}[{index}]", *member) for index, member in members][::-1]
            else:
                yield name, value, type


def _type_of(value: Any, weak_floats: bool) -> Type:
    if isinstance(value, DeviceArray | HostArray):
        return Array(value.element, len(value.shape), value.layout)
    if isinstance(value, np.generic):
        return types.from_dtype(value.dtype)
    if isinstance(value, bool):
        return types.boolean
    if isinstance(value, int):
        if not types.int64.min <= value <= types.uint64.max:
            raise ArgumentError(f"an integer of {value.bit_length()} bits does not fit in 64")
        return types.int64 if value <= types.int64.max else types.uint64
    if isinstance(value, float):
        return python_float(weak_floats)
    if isinstance(value, tuple):
        return Tuple(tuple(_type_of(member, weak_floats) for member in value))
    if value is None:
        return types.void
    advice = "; make it an array with `np.array(...)`" * isinstance(value, list)
    raise ArgumentError(f"a kernel cannot take a {type(value).__name__}{advice}")


def _fits(given: Type, parameter: Type) -> bool:
    if isinstance(given, Array) and isinstance(parameter, Array):
        return accepts_array(parameter, given)
    if isinstance(given, Number) and isinstance(parameter, Number):
        both_integers = given.is_integer and parameter.is_integer
        return both_integers or _KINDS.index(given.kind) <= _KINDS.index(parameter.kind)
    if isinstance(given, Tuple) and isinstance(parameter, Tuple):
        same_length = len(given.members) == len(parameter.members)
        return same_length and all(map(_fits, given.members, parameter.members))
    return given == parameter


def _number_words(name: str, value: Any, type: Number) -> list[int]:
    if type.is_integral:
        if not type.min <= int(value) <= type.max:
            raise InvalidValueError(f"argument `{name}` is {value}, which does not fit in {type}")
        return [int(value) & _WORD]
    component = type.component.dtype
    with np.errstate(over="ignore"):
        parts = np.array([value], type.dtype).view(component)
    return [int(bits) for bits in parts.view(f"u{component.itemsize}")]

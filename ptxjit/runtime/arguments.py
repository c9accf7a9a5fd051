"""The arguments of a launch: their types, and the words that the kernel receives."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ptxjit.errors import ArgumentError
from ptxjit.frontend.conversion import accepts_array
from ptxjit.runtime import layouts
from ptxjit.runtime.argument_kinds import Group, Passed, Plain, passed_as
from ptxjit.runtime.arrays import DeviceArray
from ptxjit.runtime.transfers import HostArray, Transfers
from ptxjit.scalars import Scalar, scalar_fits, scalar_words
from ptxjit.types import Array, Optional, Struct, Type, void

ArrayArgument = DeviceArray | HostArray

_WORD = 2**64 - 1


class _Argument(NamedTuple):
    name: str
    passed: Passed
    members: Sequence[_Argument] = ()

    @property
    def type(self) -> Type:
        passed = self.passed
        if isinstance(passed, Group):
            return passed.type_from(tuple(member.type for member in self.members))
        if isinstance(passed, Plain):
            return passed.type
        return Array(passed.element, len(passed.shape), passed.layout)


class Arguments:
    def __init__(self, given: Sequence[Any], names: Sequence[str], weak_floats: bool) -> None:
        self.host_arrays: list[HostArray] = []
        self._weak_floats = weak_floats
        self._arguments = [self._prepare(*pair) for pair in zip(names, given, strict=True)]
        # A host array's layout on the device depends on the others that it overlaps.
        self.transfers = Transfers(self.host_arrays)
        self.types = tuple(argument.type for argument in self._arguments)

    def _prepare(self, name: str, value: Any) -> _Argument:
        try:
            passed = passed_as(value, self._weak_floats)
        except ArgumentError as error:
            raise ArgumentError(f"argument `{name}`: {error}") from None
        if isinstance(passed, Group):
            members = [self._prepare(name + label, each) for label, each in passed.members.items()]
            return _Argument(name, passed, members)
        if isinstance(passed, HostArray):
            self.host_arrays.append(passed)
        return _Argument(name, passed)

    def fit(self, parameters: Sequence[Type]) -> bool:
        """Whether these can be passed to a kernel that was declared with `parameters`."""
        return _all_fit(self.types, parameters)

    def arrays(self, parameters: Sequence[Type]) -> Iterator[tuple[int, str, ArrayArgument]]:
        """Each array, with the position of its pointer among the words, and its name."""
        position = 0
        for name, passed, type in _flattened(self._arguments, parameters):
            if isinstance(passed, ArrayArgument):
                yield position, name, passed
            position += len(type.leaves)

    def words(self, parameters: Sequence[Type]) -> list[int]:
        """One for each leaf of `parameters`. Host arrays must have been uploaded."""
        words: list[int] = []
        for name, passed, type in _flattened(self._arguments, parameters):
            if not isinstance(passed, Plain):
                leaves = passed.address, *passed.shape, *passed.strides
                words += (leaf & _WORD for leaf in leaves[: len(type.leaves)])
            elif isinstance(type, Scalar):
                words += scalar_words(name, passed.value, type)
            else:
                words += passed.words
        return words

    def spans(self, parameters: Sequence[Type]) -> dict[int, tuple[int, int]]:
        """The bytes that each array covers on the device, by the position of its pointer."""
        return {
            position: layouts.byte_span(
                each.address, each.shape, each.strides, each.element.itemsize
            )
            for position, _, each in self.arrays(parameters)
        }


def typeof(value: Any) -> Type:
    """The type that `value` has as an argument of a kernel. A Python float counts as float64."""
    return Arguments([value], ["value"], weak_floats=False).types[0]


def _flattened(
    arguments: Iterable[_Argument], parameters: Iterable[Type]
) -> Iterator[tuple[str, Plain | ArrayArgument, Type]]:
    for argument, type in zip(arguments, parameters, strict=True):
        name, passed, members = argument
        if isinstance(type, Optional):
            if argument.type == void:
                yield name, Plain(void, words=[0] * len(type.leaves)), type
                continue
            yield name, Plain(void, value=True), type.leaves[0]
            type = type.inner
        if isinstance(passed, Group):
            assert isinstance(type, Struct)
            yield from _flattened(members, type.members)
        else:
            yield name, passed, type


def _all_fit(given: Sequence[Type], parameters: Sequence[Type]) -> bool:
    return len(given) == len(parameters) and all(map(_fits, given, parameters))


def _fits(given: Type, parameter: Type) -> bool:
    if isinstance(parameter, Optional):
        return given == void or _fits(given, parameter.inner)
    if isinstance(given, Array) and isinstance(parameter, Array):
        return accepts_array(parameter, given)
    if isinstance(given, Struct) and isinstance(parameter, Struct):
        same_kind = dataclasses.replace(given, members=parameter.members) == parameter
        return same_kind and _all_fit(given.members, parameter.members)
    return scalar_fits(given, parameter)

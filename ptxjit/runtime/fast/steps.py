"""Works out how the stub reads arguments like those of a launch that succeeded."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ptxjit.errors import PtxjitError
from ptxjit.frontend.values import composites
from ptxjit.pointers import CPointer
from ptxjit.runtime.data import versions
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.dispatch.specialisation import Specialisation
from ptxjit.runtime.fast import records
from ptxjit.runtime.fast.tables import Action, Step, Tables, packed, row
from ptxjit.runtime.passing.argument_kinds import Group, Plain, passed_as
from ptxjit.runtime.passing.arguments import Arguments
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.types import Array, Number, Optional, Static, Struct, Type, float32, float64, int64

_FLOAT_CLASSES = float, np.float64, np.float32


class NoPlan(Exception):
    """Only the plain path can pass this argument."""


class _Source(NamedTuple):
    value: Any
    parameter: Type
    position: int


class Steps:
    """A `Step` in `rows` for each argument. Launches with an equal `pattern` can share them."""

    def __init__(self, values: Sequence[Any], kernel: Specialisation, tables: Tables) -> None:
        self.rows: list[list[int]] = []
        self.pattern: list[object] = []
        self._libraries: set[records.Library | None] = set()  # None stands for ptxjit.
        self._weak_floats = kernel.options.weak_floats
        self._written = kernel.effects.written
        self._tables = tables
        self._sources: list[_Source] = []
        self._add_sources(values, kernel.parameters, 0)
        for index, source in enumerate(self._sources):  # A group adds its members to the end.
            fields = self._step(*source)
            self.pattern.append((type(source.value), fields["ACTION"], fields.get("EXPECTED")))
            cls = tables.id(type(source.value))
            self.rows.append(row(Step, SOURCE=index, CLASS=cls, **fields))

    def library_stream(self) -> Callable[[Device], Stream | None] | None:
        """What gives the stream for these arrays, where it needs no ordering with another."""
        others = [library for library in self._libraries if library is not None]
        if len(others) > 1:
            raise NoPlan
        if not others:
            return None
        return others[0].stream_ordered_with_ours if None in self._libraries else others[0].stream

    def _add_sources(self, values: Sequence[Any], types: Sequence[Type], position: int) -> None:
        starts = itertools.accumulate((len(type.leaves) for type in types), initial=position)
        self._sources += map(_Source, values, types, starts)

    def _step(self, value: Any, parameter: Type, position: int) -> dict[str, int]:
        passed = passed_as(value, self._weak_floats)
        if isinstance(passed, Plain) and isinstance(passed.type, Static):
            return {"ACTION": Action.SAME, "EXPECTED": self._tables.id(value)}
        if isinstance(parameter, Optional):
            # The word that says it is there is the same in every launch of this pattern.
            parameter, position = parameter.inner, position + 1
        if isinstance(passed, Group) and isinstance(parameter, Struct):
            return self._group(value, parameter, position)
        place = {"POSITION": position, "COUNT": len(parameter.leaves)}
        if isinstance(passed, Plain) and not isinstance(parameter, CPointer):
            return place | self._plain(value, passed.type, parameter)
        if isinstance(passed, DeviceArray) and isinstance(parameter, Array):
            return place | self._array(value, passed, position in self._written)
        raise NoPlan

    def _group(self, value: Any, parameter: Struct, position: int) -> dict[str, int]:
        read: Callable[[Any], tuple[Any, ...]]
        if isinstance(value, tuple | list):
            read = tuple
        elif composites.is_composite(type(value)):
            read = composites.field_values
        elif isinstance(parameter, composites.Instance):
            read = functools.partial(_attributes, parameter.names)
            self.pattern.append(parameter.names)
        else:
            raise NoPlan
        first, members = len(self._sources), read(value)
        self._add_sources(members, parameter.members, position)
        self.pattern.append(len(members))
        reader = 0 if isinstance(value, tuple) else self._tables.id(read)
        return {"ACTION": Action.GROUP, "POSITION": first, "COUNT": len(members), "READER": reader}

    def _plain(self, value: Any, given: Type, parameter: Type) -> dict[str, int]:
        self.pattern.append(given)
        is_integer = type(value) in (int, bool) or _is_numpy_integer(value)
        if is_integer and isinstance(parameter, Number) and parameter.is_integral:
            if int(value) <= int64.max:
                high = min(parameter.max, int64.max)
                return {"ACTION": Action.INTEGER, "LOW": parameter.min, "HIGH": high}
        if type(value) in _FLOAT_CLASSES and parameter.leaves in ((float32,), (float64,)):
            return {"ACTION": Action.FLOAT32 if parameter is float32 else Action.FLOAT64}
        reader = functools.partial(_words, given, parameter, self._weak_floats)
        return {"ACTION": Action.WORDS, "READER": self._tables.id(reader)}

    def _array(self, value: Any, passed: DeviceArray, is_written: bool) -> dict[str, int]:
        library = records.library_of(passed.memory.owner) if passed.follows else None
        if records.is_on_host(passed) or (library is None and passed.follows):
            raise NoPlan
        self._libraries.add(library)
        bumps_version = is_written and versions.has_version(passed.memory.owner)
        reader: Callable[[Any], bytes | None]
        reader = records.record_written_view if bumps_version else records.note_record
        if passed is not value:
            if library is None or library.record(value) is None:
                raise NoPlan
            reader = library.record_written if bumps_version else library.record
        action = Action.OUR_ARRAY if passed is value and not bumps_version else Action.OTHER_ARRAY
        kind = records.kind_of(passed)
        return {"ACTION": action, "READER": self._tables.id(reader), "EXPECTED": kind}


def _is_numpy_integer(value: Any) -> bool:
    return isinstance(value, np.integer) and value.dtype.kind in "iu"


def _attributes(names: tuple[str, ...], value: Any) -> tuple[Any, ...]:
    """If it has others than `names`, a tuple of the wrong length, which the stub declines."""
    if composites.attribute_names(value) != names:
        return (None, *names)
    return tuple(getattr(value, name) for name in names)


def _words(given: Type, parameter: Type, weak_floats: bool, value: Any) -> bytes | None:
    try:
        arguments = Arguments([value], ["value"], weak_floats)
        return packed(arguments.words([parameter])) if arguments.types == (given,) else None
    except PtxjitError:
        return None

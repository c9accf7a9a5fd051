"""The arguments of a launch: their types, and the words that the kernel receives."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.frontend.values.composites import List
from ptxjit.frontend.values.conversion import accepts_array
from ptxjit.pointers import CPointer, launches_as
from ptxjit.runtime.data import host_arrays, versions
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.data.host_arrays import Region
from ptxjit.runtime.memory import layouts
from ptxjit.runtime.memory.pools import Borrowed, Lent
from ptxjit.runtime.passing.argument_kinds import Group, Passed, Plain, passed_as, refusal
from ptxjit.runtime.passing.coverage import overwrites
from ptxjit.runtime.passing.transfers import HostArray, Transfer, Transfers
from ptxjit.runtime.queueing.failures import raise_arrived, return_mailbox
from ptxjit.runtime.queueing.ordering import Ordering, names_a_stream
from ptxjit.runtime.queueing.streams import Stream, as_stream
from ptxjit.scalars import Scalar, scalar_fits, scalar_words
from ptxjit.types import (
    Array,
    Optional,
    Pointer,
    Space,
    Struct,
    Tuple,
    Type,
    int64,
    numpy_int64,
    uint64,
    void,
)

if TYPE_CHECKING:
    from ptxjit.analysis.effects import Effects
    from ptxjit.ir.nodes import Function
    from ptxjit.runtime.devices.launch_shape import LaunchShape
    from ptxjit.runtime.queueing.futures import Future
    from ptxjit.runtime.queueing.mailbox import Mailbox

ArrayArgument = DeviceArray | HostArray

_WORD = 2**64 - 1
_GENERIC = Pointer(Space.GENERIC)
_WORTH_A_PROOF = 1 << 20  # Uploading fewer bytes is quicker than showing that there is no need.

_DEEPEST = 64  # Of tuples and instances within one another. A dataclass may hold itself.


class _Argument(NamedTuple):
    name: str
    passed: Passed
    members: Sequence[_Argument] = ()

    def type(self, numpy_integer: Type = int64) -> Type:
        passed = self.passed
        if isinstance(passed, Group):
            return passed.type_from(tuple(member.type(numpy_integer) for member in self.members))
        if isinstance(passed, Plain):
            is_numpys = passed.type is int64 and isinstance(passed.value, np.integer)
            return numpy_integer if is_numpys else passed.type
        if isinstance(passed, HostArray) and passed.by_reference:
            return passed.element
        return Array(passed.element, len(passed.shape), passed.layout)


class Arguments:
    def __init__(self, given: Sequence[Any], names: Sequence[str], weak_floats: bool) -> None:
        self.host_arrays: list[HostArray] = []
        self._device_arrays: dict[str, DeviceArray] = {}
        self._weak_floats = weak_floats
        self._arguments = [self._prepare(*pair) for pair in zip(names, given, strict=True)]
        # A host array's layout on the device depends on the others that it overlaps.
        self.transfers = Transfers(self.host_arrays)
        self.types = tuple(argument.type() for argument in self._arguments)

    def exact_types(self) -> tuple[Type, ...]:
        """As `types`, but telling an `np.int64` from an `int`, which few kernels need."""
        return tuple(argument.type(numpy_int64) for argument in self._arguments)

    def _prepare(self, name: str, value: Any) -> _Argument:
        try:
            passed = passed_as(value, self._weak_floats)
        except (ArgumentError, InvalidValueError) as error:
            raise type(error)(f"argument `{name}`: {error}") from None
        if isinstance(passed, Group):
            if name.count(".") + name.count("[") > _DEEPEST:
                raise ArgumentError(f"argument `{name[:40]}...` is nested over {_DEEPEST} deep")
            members = [self._prepare(name + label, each) for label, each in passed.members.items()]
            return _Argument(name, passed, members)
        if isinstance(passed, HostArray):
            passed.name = name
            self.host_arrays.append(passed)
        elif isinstance(passed, DeviceArray):
            self._device_arrays[name] = passed
        return _Argument(name, passed)

    def refuse_lists(self) -> None:
        """Where no tuple is declared, a list is likely data, and each length would compile."""
        for argument, type in zip(self._arguments, self.types, strict=True):
            if isinstance(type, List):
                raise ArgumentError(f"argument `{argument.name}`: {refusal(list)}")

    def fit(self, parameters: Sequence[Type]) -> bool:
        """Whether these can be passed to a kernel that was declared with `parameters`."""
        if not _all_fit(self.types, parameters):
            return False
        return all(
            wanted in (None, extent)
            for _, passed, type in self.flattened(parameters)
            if isinstance(type, Array) and not isinstance(passed, Plain)
            for wanted, extent in zip(type.shape, passed.shape, strict=False)
        )

    def flattened(
        self, parameters: Sequence[Type]
    ) -> Iterator[tuple[str, Plain | ArrayArgument, Type]]:
        """Each number and array, with its name and its parameter's type, in order."""
        return _flattened(self._arguments, parameters)

    def arrays(self, parameters: Sequence[Type]) -> Iterator[tuple[int, str, ArrayArgument]]:
        """Each array, with the position of its pointer among the words, and its name."""
        position = 0
        for name, passed, type in self.flattened(parameters):
            if isinstance(passed, ArrayArgument):
                yield position, name, passed
            position += len(type.leaves)

    def words(self, parameters: Sequence[Type]) -> list[int]:
        """One for each leaf of `parameters`. Host arrays must have been uploaded."""
        words: list[int] = []
        for name, passed, type in self.flattened(parameters):
            if not isinstance(passed, Plain):
                leaves = passed.address, *passed.shape, *passed.strides
                words += (leaf & _WORD for leaf in leaves[: len(type.leaves)])
            elif isinstance(type, Scalar):
                words += scalar_words(name, passed.value, type)
            elif isinstance(type, CPointer):
                words += scalar_words(name, passed.value, uint64)
            else:
                words += passed.words
        return words

    def spans(self, parameters: Sequence[Type]) -> dict[int, tuple[int, int]]:
        """The bytes that each array covers on the device, by the position of its pointer.

        A `CPointer` may reach any.
        """
        leaves = enumerate(leaf for type in parameters for leaf in type.leaves)
        anywhere = {position: (0, _WORD) for position, leaf in leaves if leaf == _GENERIC}
        return anywhere | {
            position: layouts.byte_span(
                each.address, each.shape, each.strides, each.element.itemsize
            )
            for position, _, each in self.arrays(parameters)
        }

    def stream_for(self, given: Any) -> Stream:
        """The stream for the launch: the one `given`, or the current one of an array's library.

        With any array of another library, this raises a failure that has arrived from earlier work.
        """
        stream = as_stream(given)
        for name, array in self._device_arrays.items():
            if array.device is not stream.device and not isinstance(array.memory, Region):
                raise InvalidValueError(
                    f"argument `{name}` is on device {array.device.id}, but the launch is on "
                    f"device {stream.device.id}; launch inside `with gpus[{array.device.id}]:`, "
                    "or copy it over with `to_device`"
                )
        arrays = self._device_arrays.values()
        self._ordering = Ordering(arrays, stream, names_a_stream(given))
        if any(array.follows or isinstance(array.memory, Lent) for array in arrays):
            raise_arrived(stream.device, self._ordering.stream.failures)
        return self._ordering.stream

    def upload(
        self,
        parameters: Sequence[Type],
        effects: Effects | None = None,
        typed: Callable[[], Function] | None = None,
        shape: LaunchShape | None = None,
    ) -> None:
        """Get ready for the kernel, after `stream_for`. Every refusal comes before anything moves.

        With no `effects`, whatever may be written is taken to be. `typed` and `shape` serve to
        prove that an array is overwritten, and need not be uploaded.
        """
        stream = self._ordering.stream
        outputs = []
        for position, name, array in self.arrays(parameters):
            if effects is not None and position in effects.written and not array.writable:
                span = effects.written[position]
                place = "" if span is None else f"\n{span.render()}"
                raise InvalidValueError(
                    f"argument `{name}` is read-only{array.why_read_only}, "
                    f"but the kernel writes to it{place}"
                )
            if isinstance(array, HostArray):
                array.written = array.writable if effects is None else position in effects.written
                unread = effects is not None and position not in effects.read
                if array.written and unread and array.array.nbytes >= _WORTH_A_PROOF:
                    outputs.append((position, array))
        if self.host_arrays:
            stream.refuse_capture("a launch with NumPy arguments")
            words = self.words(parameters)  # This refuses a number that does not fit.
            if outputs and typed is not None and shape is not None:
                launch = typed(), words, shape.grid, shape.block
                for position, array in outputs:
                    geometry = array.shape, array.strides, array.element.itemsize
                    array.overwritten = overwrites(*launch, position, geometry)
            self.transfers.upload(stream)
        for each in self._device_arrays.values():
            if isinstance(each.memory, Region):
                each.device.attach_managed(each.address, stream.handle)
        for position, _, array in self.arrays(parameters):
            if effects is not None and position in effects.written:
                note_write(array)
        self._ordering.begin()

    @property
    def waits(self) -> bool:
        """Whether the launch must be complete on return, for the sake of arrays on the host."""
        stream, named = self._ordering.stream, self._ordering.named
        if self.host_arrays:
            # The owner of an external stream would wait for the device, and not for our results.
            return stream.external or not named
        mapped = any(isinstance(each.memory, Region) for each in self._device_arrays.values())
        return mapped and not named and not stream.capturing

    def finish(self, wait: bool = False, mailbox: Mailbox | None = None) -> None:
        """Follow the kernel that was just queued. With `wait`, do so whatever the arguments are.

        A launch that waits may have borrowed a `mailbox`, which this gives back.
        """
        stream, complete = self._after_kernel()
        if wait or self.waits:
            stream.synchronize()
            if mailbox is not None:
                failure = mailbox.take()
                return_mailbox(stream.device, mailbox)
                if failure is not None:
                    raise failure
            complete()  # Only now, so that a kernel that failed changes no host array.
        elif self.host_arrays or (self._lent(stream) and not stream.capturing):
            self._expect(stream.when_done(complete, claims_error=False))

    def future(self, mailbox: Mailbox | None) -> Future[None]:
        """In place of `finish`: the future of the kernel that was just queued, and its results."""
        stream, complete = self._after_kernel()
        return self._expect(stream.when_done(complete, mailbox))

    def abandon(self) -> None:
        """In place of `finish`, after Ctrl-C: keep the arrays until queued work is done."""
        Borrowed(self._ordering.stream.device, self, 0)

    @property
    def transfers_made(self) -> tuple[Transfer, ...]:
        return self.transfers.report()

    def _after_kernel(self) -> tuple[Stream, Callable[[], None]]:
        stream = self._ordering.stream
        download = self.transfers.start_download(stream) if self.host_arrays else None
        self._ordering.end()
        lent = self._lent(stream)

        def complete() -> None:
            lent.clear()
            if download is not None:
                download()

        return stream, complete

    def _lent(self, stream: Stream) -> list[DeviceArray]:
        """The arrays whose library, if they were dropped, might reuse their memory too soon."""
        return [
            array
            for array in self._device_arrays.values()
            if isinstance(array.memory, Lent) and not array.memory.is_safe_on(stream)
        ]

    def _expect(self, future: Future[None]) -> Future[None]:
        host_arrays.expect([each.array for each in self.host_arrays if each.written], future)
        return future


def note_write(array: ArrayArgument) -> None:
    """Tell the library that owns `array` that it is about to change."""
    if array.owner is None and isinstance(array, DeviceArray):
        versions.note_write(array.memory.owner)
    else:
        versions.note_write(array.owner)


def typeof(value: Any) -> Type:
    """The type that `value` has as an argument of a kernel. A Python float counts as float64."""
    arguments = Arguments([value], ["value"], weak_floats=False)
    arguments.refuse_lists()
    return arguments.types[0]


def _flattened(
    arguments: Iterable[_Argument], parameters: Iterable[Type]
) -> Iterator[tuple[str, Plain | ArrayArgument, Type]]:
    for argument, type in zip(arguments, parameters, strict=True):
        name, passed, members = argument
        if isinstance(type, Optional):
            if argument.type() == void:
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
        return accepts_array(dataclasses.replace(parameter, shape=()), given)
    if isinstance(given, List) and type(parameter) is Tuple:
        return _all_fit(given.members, parameter.members)
    if isinstance(given, Struct) and isinstance(parameter, Struct):
        same_kind = dataclasses.replace(given, members=parameter.members) == parameter
        return same_kind and _all_fit(given.members, parameter.members)
    if isinstance(parameter, CPointer):
        return launches_as(parameter, given)
    return scalar_fits(given, parameter)

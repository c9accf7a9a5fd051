"""What one run of an operator's function did to its arguments, so that a second can be compared.

A traced operator's backward pass runs the function again, and a global may have changed by then.
Work on tensors that depend on the arguments is listed. Any other tensor has a label for how it was
made, which lasts, so a table that the first run made and cached is the same to the second.
"""

from __future__ import annotations

import itertools
import sys
import threading
import weakref
import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from ptxjit.errors import GradientError
from ptxjit.frameworks import nesting
from ptxjit.frameworks.pytorch.tensors import array_of, is_passable, tensors_in
from ptxjit.frontend.typing.snapshot import constant_key
from ptxjit.library.gradients.calls import Call
from ptxjit.library.gradients.tensor_history import name_of
from ptxjit.library.gradients.watching import checksum
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.launcher import Launcher
from ptxjit.types import Static

_MOST_RUNS = 4096
_NUMBERS = int, float, complex, np.generic
_PLAIN = *_NUMBERS, str, torch.dtype
_IN_PLACE = frozenset(
    f"__{name}__" for name in "setitem iadd isub imul idiv itruediv ifloordiv imod ipow".split()
)

_serials = itertools.count(1)
# For each storage, its label and the version that its tensors had once it was made.
_labels: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
_kernels: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


class _Thread(threading.local):
    transcript: Transcript | None = None


this_thread = _Thread()


class Summary(NamedTuple):
    """`contents` has a checksum for each array that is read and is not a tensor, or else None.

    `operands` numbers the tensors that the steps took, in which the arguments come first.
    `arguments` has the number of each, and one that was passed twice has the same.
    """

    work: int
    contents: tuple[int | None, ...]
    operands: tuple[int, ...]
    arguments: tuple[int, ...]

    def agrees_with(self, replay: Summary) -> bool:
        """A replay has a tensor of its own for each argument."""
        numbers = dict(enumerate(self.arguments))
        operands = tuple(numbers.get(each, each) for each in replay.operands)
        pairs = zip(self.contents, replay.contents, strict=False)
        is_same_work = (self.work, self.operands) == (replay.work, operands)
        return is_same_work and all(None in pair or pair[0] == pair[1] for pair in pairs)


class Transcript:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._steps: list[int] = []
        self._contents: list[int | None] = []
        self._operands: list[int] = []
        self._numbers = WeakIdKeyDictionary()  # For `operands`, by tensor.
        self._arguments = [self._numbers.setdefault(each, at) for at, each in enumerate(inputs)]
        self._counter = itertools.count(len(inputs))
        self._live = set(map(_reference, inputs))  # What depends on the arguments.
        self._made: dict[Any, tuple[int, Tensor]] = {}  # The rest that it has written, labelled.
        self._scratch: set[weakref.ref[Any]] = set()  # The other memory that launches wrote.

    @property
    def summary(self) -> Summary:
        work = hash(tuple(self._steps))
        return Summary(work, tuple(self._contents), tuple(self._operands), tuple(self._arguments))

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Meanwhile this thread's operators add to it, those that they call included."""
        outer, this_thread.transcript = this_thread.transcript, self
        try:
            yield
        finally:
            this_thread.transcript = outer
        for storage, (label, tensor) in self._made.items():
            _labels[storage] = label, _version_of(tensor)
        self._made.clear()

    @contextmanager
    def operations(self) -> Iterator[None]:
        """Notes PyTorch's. Unless views are tracked, they would have versions of their own."""
        key = torch._C.DispatchKey.ADInplaceOrView
        with torch._C._SetExcludeDispatchKeyGuard(key, False), _Operations(self):
            yield

    def note_launch(self, launcher: Launcher, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        parameters = launcher._kernel.dispatcher.parameters
        template, given = nesting.split(parameters.bind(args, kwargs), Tensor)
        if not all(map(is_passable, given)):
            return
        arrays = list(map(array_of, given))
        call = Call.of(launcher, *parameters.unbind(nesting.filled(template, arrays)))
        form, by_array = call.form, dict(zip(map(id, arrays), given, strict=True))
        tensors: dict[int, Any] = {}
        others: dict[int, Any] = {}
        for at, array in call.arrays.items():
            owner = by_array.get(id(array), getattr(getattr(array, "memory", None), "owner", None))
            if isinstance(owner, Tensor):
                tensors[at] = owner
            else:
                others[at] = array
        numbers = [
            _key(value)
            for value, parameter in zip(call.values, form.parameters, strict=True)
            if parameter.element is None and isinstance(value, _NUMBERS)
            if not isinstance(parameter.type, Static)
        ]
        # A kernel is typed anew when a global of its own derivative changes, with the same digest.
        digest = None if form.derivative else form.kernel.programs.typed.digest
        kernel = digest or _kernels.setdefault(form.kernel, next(_serials))
        written = [tensors[at] for at in form.written & tensors.keys()]
        if self._note((kernel, call.shape, *numbers), list(tensors.values()), written):
            tables = (form.read - form.written) & others.keys()
            self._contents += (self._checksum(others[at]) for at in sorted(tables))
        memories = (getattr(others[at], "memory", None) for at in form.written & others.keys())
        self._scratch.update(map(weakref.ref, filter(None, memories)))

    def _checksum(self, array: Any) -> int | None:
        if not isinstance(array, DeviceArray):
            return zlib.crc32(array.array.tobytes())
        is_scratch = weakref.ref(array.memory) in self._scratch
        return None if is_scratch or _is_capturing() else checksum(array)

    def note_operation(self, op: Any, args: Any, kwargs: dict[str, Any], results: Any) -> None:
        name = name_of(op)
        is_in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        if not (is_in_place or tensors_in([results])):
            return
        values = [*args, *kwargs.values()]
        used = tensors_in(values)
        old = list(map(_reference, used))
        written = [each for each in tensors_in([results]) if _reference(each) not in old]
        if is_in_place or kwargs:
            written += tensors_in([args[:1] if is_in_place else (), kwargs.get("out")])
        if not self._note((name, _key(values), *kwargs), used, written):
            return
        for result in tensors_in([results]):
            if name == "contiguous":  # Whether it copies depends on strides, which may differ.
                self._numbers[result] = self._numbers[used[0]]
                continue
            number = next(self._counter)
            if all(result is not each for each in used):
                self._numbers[result] = number

    def note_results(self, results: Any) -> None:
        with torch._C.DisableTorchFunction():
            self._note("return", tensors_in([results]), [])

    def _note(self, what: Hashable, used: list[Tensor], written: list[Tensor]) -> bool:
        """Whether it is a step, as it is if it depends on the arguments."""
        labels = [None if _reference(each) in self._live else self._label(each) for each in used]
        step = hash((what, *labels))
        if None in labels:
            self._steps.append(step)
            for tensor, label in zip(used, labels, strict=True):
                number = self._numbers.setdefault(tensor, next(self._counter))
                self._operands += [number] if label is None else []
            self._live.update(map(_reference, written))
            return True
        for tensor in filter(torch._C._has_storage, written):
            self._made[tensor.untyped_storage()] = step, tensor
        return False

    def _label(self, tensor: Tensor) -> Hashable:
        """For one that does not depend on the arguments."""
        if not torch._C._has_storage(tensor):
            return ()
        storage = tensor.untyped_storage()
        view = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
        if storage in self._made:  # How often its version is bumped may differ between runs.
            return view, self._made[storage][0], 0
        if storage not in _labels:
            if not storage.resizable():  # Another library owns it, and counts no writes.
                return view, _host_checksum(tensor) if tensor.is_cpu else None
            _labels[storage] = next(_serials), 0
        label, version = _labels[storage]
        return view, label, _version_of(tensor) - version


def _host_checksum(tensor: Tensor) -> int:
    elements = tensor.detach().resolve_conj().resolve_neg()
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(elements)
    return zlib.crc32(copy.view(-1).view(torch.uint8).numpy())


def _version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _reference(tensor: Tensor) -> weakref.ref[Any] | None:
    """To its storage. Sparse tensors have none, and so count as one."""
    return weakref.ref(tensor.untyped_storage()) if torch._C._has_storage(tensor) else None


def _key(value: Any) -> Hashable:
    """What is plain in the arguments of one of PyTorch's functions."""
    if type(value) is Tensor:
        return None
    if isinstance(value, (list, tuple)):
        return tuple(map(_key, value))
    if isinstance(value, slice):
        return _key((value.start, value.stop, value.step))
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes())
    if isinstance(value, int) or value is ...:
        return str(value)  # -1 and -2 have the same hash.
    return constant_key(value) if isinstance(value, _PLAIN) else None


def _is_capturing() -> bool:
    return get_current_device().library_is_capturing()


class _Operations(TorchFunctionMode):
    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self._transcript = transcript

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        # ptxjit itself looks at tensors more in a first run, as when it chooses a block's size.
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("ptxjit."):
            self._transcript.note_operation(op, args, kwargs or {}, results)
        return results


class Runs:
    """The latest forward runs of one operator. Each gives its backward pass a *stamp* to find it.

    That is a tensor, which takes a wait to read. So it is read only if runs on arguments like these
    have differed.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._summaries: dict[int, Summary] = {}  # By their stamps, the most recent last.
        self._by_arguments: dict[Hashable, tuple[Summary, bool]] = {}  # With whether all were so.
        self._has_forgotten = False

    def stamp(self, arguments: Any, summary: Summary, device: torch.device) -> Tensor:
        key, stamp = _outline(arguments), hash(summary)
        with self._lock:
            self._summaries[stamp] = self._summaries.pop(stamp, summary)
            if len(self._summaries) > _MOST_RUNS:
                del self._summaries[next(iter(self._summaries))]
            if len(self._by_arguments) > _MOST_RUNS:
                self._by_arguments, self._has_forgotten = {}, True
            latest, were_alike = self._by_arguments.get(key, (summary, not self._has_forgotten))
            self._by_arguments[key] = summary, were_alike and latest == summary
        return torch.full((), stamp, dtype=torch.int64, device=device)

    def check(self, arguments: Any, summary: Summary, stamp: Tensor) -> None:
        """Raise unless the run that gave `stamp` did what `summary` says."""
        forward, were_alike = self._by_arguments.get(_outline(arguments), (None, False))
        if not (were_alike or _is_capturing()):
            forward = self._summaries.get(int(stamp))
        if forward is None or not forward.agrees_with(summary):
            raise GradientError(
                f"`{self._name}` is run again for its gradient, and did not do as it had in the "
                "forward pass: a global, or an array that is not an argument, has changed since",
                hint="pass what changes as an argument, or change it after the backward pass",
            )


def _outline(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_outline, value))
    return (value.dtype, value.shape) if isinstance(value, Tensor) else _key(value)

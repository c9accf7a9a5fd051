"""Follows PyTorch's own operations under a tape, to tell what each tensor was computed from.

PyTorch is never imported here. If the program has not imported it, there is nothing to follow.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ptxjit.library.gradients.entries import Line
from ptxjit.library.gradients.watching import this_thread
from ptxjit.runtime.memory import layouts

# Those of `torch_op`, whose launches the tape records itself.
open_operators: set[str] = set()

# PyTorch's dispatcher sees none of what these do with a tensor's floats.
_EXPORTS = frozenset(
    "numpy __array__ __dlpack__ __cuda_array_interface__ data_ptr untyped_storage storage "
    "__reduce_ex__".split()
)
_TAKE_NUMBERS = frozenset("tolist __float__ __complex__".split())
_TAKE_LISTS_OF_NUMBERS = frozenset("tensor as_tensor asarray new_tensor".split())


class Read(NamedTuple):
    """If `storage` has gone, then its bytes now belong to some other array."""

    start: int
    end: int
    storage: Callable[[], object] | None = None


class Making:
    """Some floats that were computed from `reads`, and from the results of `parents`.

    It `is_imported` if they may also have come from NumPy or another library.
    """

    def __init__(
        self,
        clock: int,
        line: Line,
        reads: list[Read],
        parents: Iterable[Making] = (),
        is_imported: bool = False,
    ) -> None:
        self.clock, self.line = clock, line
        self.reads, self.parents, self.is_imported = reads, list(parents), is_imported


class TensorHistory:
    """`makings` has every one in order.

    Those in `escapes` became Python's numbers or sparse tensors, and those in `exports` may have
    gone to NumPy.
    """

    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self._is_importing = False  # The function that is running was given new NumPy scalars.
        self.makings: list[Making] = []
        self.escapes: list[Making] = []
        self.exports: set[Making] = set()
        # By storage.
        self._latest: weakref.WeakKeyDictionary[Any, Making] = weakref.WeakKeyDictionary()
        self._writes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.is_complete = "torch.utils._python_dispatch" in sys.modules

    def open(self, is_constant: Callable[[np.generic], bool]) -> None:
        if self.is_complete:
            _eagerness.add(self)
            # PyTorch uses a mode after popping it, so its stack must not have the only reference.
            self.modes = [each(self) for each in _mode_classes()]
            self._is_constant = is_constant
            _push(*self.modes)

    def close(self) -> None:
        if self.is_complete:
            _pop()
            del self.modes, self._is_constant
            _eagerness.remove(self)

    def making_of(self, tensor: Any) -> Making | None:
        return self._latest.get(tensor.untyped_storage())

    def last_write(self, tensor: Any) -> int:
        """The time of PyTorch's latest, or -1."""
        return self._writes.get(tensor.untyped_storage(), -1)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any], is_users: bool) -> Any:
        """Run one of PyTorch's functions, and note the floats that pass its dispatcher by."""
        if this_thread.stops_gradients:
            return function(*args, **kwargs)
        name, values = name_of(function), [*args, *kwargs.values()]
        if is_users and name in _EXPORTS:
            self.exports.update(self._reading(args[:1]))
        elif name in _TAKE_NUMBERS:
            self.escapes += self._reading(args[:1])
        elif name in _TAKE_LISTS_OF_NUMBERS:
            self.escapes += self._reading(each for each in values if not is_tensor(each))
        outer = self._is_importing
        self._is_importing |= any(
            isinstance(each, np.inexact) and not self._is_constant(each) for each in values
        )
        try:
            return function(*args, **kwargs)
        finally:
            self._is_importing = outer

    def _reading(self, values: Iterable[Any]) -> list[Making]:
        making = self._making(list(filter(_has_floats, _tensors_in(values))), False)
        return [making] if making else []

    def note(self, op: Any, args: Any, kwargs: dict[str, Any], results: Any) -> None:
        name, schema = op.overloadpacket.__name__, op._schema
        is_literal = name == "lift_fresh"  # It follows `torch.tensor` and `from_numpy`.
        if op.is_view and not is_literal and _share_storage(args[0], results):
            return  # Under `inference_mode`, some that are called views may copy.
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
        changed = [given.get(each.name) for each in schema.arguments if _is_written(each)]
        written = list(_tensors_in([results, changed]))
        takes_only_a_shape = name.endswith("_like") or name.startswith("new_")
        used = [] if takes_only_a_shape or is_literal else list(_tensors_in(given.values()))
        # Integers that come from floats are constants, but those from integers may be floats' bits.
        if is_literal or any(map(_has_floats, used)):
            written = list(filter(_has_floats, written))
        if is_literal and not all(map(owns_its_memory, written)):
            return
        making = None
        is_lost = is_tensor(results) and _has_floats(results) and not is_dense(results)
        is_escape = is_lost or isinstance(results, float | complex)
        if (written or is_escape) and not this_thread.stops_gradients:
            is_loaded = name == "set_" or (is_literal and results.ndim > 0)
            making = self._making(used, is_loaded or self._is_importing)
        if making and is_escape:
            self.escapes.append(making)
        for storage in (each.untyped_storage() for each in written):
            self._writes[storage] = self._clock()
            if making is not None:
                self._latest[storage] = making

    def _making(self, used: list[Any], is_imported: bool) -> Making | None:
        if not (used or is_imported):
            return None
        is_imported |= any(_has_floats(each) and not owns_its_memory(each) for each in used)
        parents = filter(None, map(self.making_of, used))
        making = Making(self._clock(), _line(), list(map(_read_of, used)), parents, is_imported)
        self.makings.append(making)
        return making


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_dense(tensor: Any) -> bool:
    """Whether it is an ordinary tensor with memory."""
    torch = sys.modules["torch"]
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and torch._C._has_storage(tensor) and not (tensor.is_nested or tensor.is_meta)


def owns_its_memory(tensor: Any) -> bool:
    """It does not if it came from NumPy or DLPack, or once NumPy has a view of it."""
    return bool(tensor.untyped_storage().resizable())


def name_of(function: Any) -> str:
    """That of one of PyTorch's functions, or for a getter, that of its property."""
    if (name := getattr(function, "__name__", "")) != "__get__":
        return name
    return str(getattr(getattr(function.__self__, "fget", function.__self__), "__name__", ""))


def _is_written(argument: Any) -> bool:
    """The schemas of batch normalisation do not say that it updates its running statistics."""
    return bool(argument.is_write or argument.name.startswith("running_"))


def _share_storage(tensor: Any, results: Any) -> bool:
    storages = {each.untyped_storage() for each in _tensors_in([tensor, results])}
    return len(storages) <= 1


def _has_floats(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _tensors_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _tensors_in(value)
        elif is_tensor(value) and is_dense(value):
            yield value


def _read_of(tensor: Any) -> Read:
    strides = tuple(step * tensor.itemsize for step in tensor.stride())
    span = layouts.byte_span(tensor.data_ptr(), tuple(tensor.shape), strides, tensor.itemsize)
    return Read(*span, weakref.ref(tensor.untyped_storage()) if owns_its_memory(tensor) else None)


def _line() -> Line:
    frame = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(("ptxjit.", "torch.")) and frame.f_back:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


class _Eagerness:
    """Has compiled functions run eagerly while a tape is open, as no mode can see into them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._histories: set[TensorHistory] = set()
        self._stance: Any = None

    def add(self, history: TensorHistory) -> None:
        with self._lock:
            self._histories.add(history)
            if self._stance is None and "torch._dynamo" in sys.modules:
                with suppress(AttributeError, RuntimeError):  # It may be compiling this very call.
                    self._stance = sys.modules["torch"].compiler.set_stance("force_eager")

    def remove(self, history: TensorHistory) -> None:
        with self._lock:
            self._histories.discard(history)
            if self._stance is not None and not self._histories:
                stance, self._stance = self._stance, None
                stance.__exit__(None, None, None)


_eagerness = _Eagerness()


def _push(functions: Any, operations: Any) -> None:
    """A mode's own `with` also sets flags of the whole process, which threads would leave wrong."""
    sys.modules["torch"]._C._push_on_torch_function_stack(functions)
    sys.modules["torch"]._C._push_on_torch_dispatch_stack(operations)


def _pop() -> None:
    sys.modules["torch"]._C._pop_torch_dispatch_stack(None)
    sys.modules["torch"]._C._pop_torch_function_stack()


@functools.cache
def _mode_classes() -> tuple[Any, Any]:
    """The one sees PyTorch's functions as Python calls them, and the other what they dispatch."""
    torch = sys.modules["torch"]
    keys = torch._C.DispatchKey
    function_mode: Any = torch.overrides.TorchFunctionMode
    dispatch_mode: Any = sys.modules["torch.utils._python_dispatch"].TorchDispatchMode

    class Functions(function_mode):  # type: ignore[misc]
        def __init__(self, history: TensorHistory) -> None:
            super().__init__()
            self._history = history

        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            is_users = not sys._getframe(1).f_globals.get("__name__", "").startswith("ptxjit.")
            return self._history.call(function, args, kwargs or {}, is_users)

    class Operations(dispatch_mode):  # type: ignore[misc]
        def __init__(self, history: TensorHistory) -> None:
            super().__init__()
            self._history = history

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Or the first operation would import it, which takes seconds.

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # Or a function that is first called here would never be compiled.

        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = kwargs or {}
            if op.name() in open_operators:
                on_gpu = any(each.is_cuda for each in _tensors_in(args))
                device = torch._C.DispatchKeySet(keys.CUDA if on_gpu else keys.CPU)
                _push(*self._history.modes)
                try:
                    return op.redispatch(device, *args, **kwargs)
                finally:
                    _pop()
            results = op(*args, **kwargs)
            with torch._C.DisableTorchFunction():
                self._history.note(op, args, kwargs, results)
            return results

    return Functions, Operations

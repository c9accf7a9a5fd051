"""Runs the function of an operator: on real tensors, or on the fake ones that give its shapes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from ptxjit.errors import ArgumentError, GradientError, InvalidValueError
from ptxjit.frameworks import nesting
from ptxjit.frameworks.pytorch import transcripts
from ptxjit.frameworks.pytorch.tensors import storage_of, tensors_in, unshared
from ptxjit.runtime.backend import backend_name, get_current_device, gpus
from ptxjit.runtime.devices.observers import Observer, current_observer, unobserved

CAPTURED = "uses a tensor that requires a gradient but is not among its arguments; pass it as one"


class Body(Observer):
    """Sees one call of `function`, in which a launch of no blocks does nothing."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        super().__init__()
        self.name = getattr(function, "__name__", "the operator")
        self.inputs = tensors_in(args)
        self.skipped_a_launch = False
        self._function, self._args, self._kwargs = function, args, kwargs
        self._transcript = transcripts.this_thread.transcript

    def see(self, event: str, operation: Callable[..., Any], *arguments: Any) -> Any:
        if self._transcript is None or event != "launch":
            return super().see(event, operation, *arguments)
        # What the launch itself does with its tensors is no part of the function.
        with torch._C.DisableTorchFunction():
            with unobserved(), torch._C._DisableTorchDispatch():
                self._transcript.note_launch(*arguments)
            return super().see(event, operation, *arguments)

    def call(self) -> Any:
        # An operator that another calls sees to its own launches.
        apart = unobserved() if isinstance(current_observer(), Body) else nullcontext()
        # Compiled code runs with autocast off, and must find the dtypes that tracing did.
        with apart, self._device(), torch._C._DisableAutocast(), self._watching():
            self.open()
            try:
                results = self._function(*self._args, **self._kwargs)
            finally:
                self.close()
        if self._transcript is not None:
            self._transcript.note_results(results)
        return unshared(results, self.inputs)

    def _watching(self) -> AbstractContextManager[object]:
        """What sees PyTorch's own operations in the function. It slows every use of a tensor."""
        return nullcontext() if self._transcript is None else self._transcript.operations()

    def call_checking_writes(self, mutable: Collection[Tensor] = ()) -> Any:
        """A compiler would reuse the value of an argument that was written without its knowing."""
        allowed = set(map(storage_of, mutable))
        watched = [
            (each, each._version)
            for each in self.inputs
            if not (each.is_inference() or (allowed and storage_of(each) in allowed))
        ]
        results = self.call()
        if any(tensor._version != version for tensor, version in watched):
            raise self.undeclared_write()
        return results

    def undeclared_write(self) -> InvalidValueError:
        return InvalidValueError(
            f"`{self.name}` writes one of its arguments; write a `clone()` of it, "
            "or name it in `mutates_args`"
        )

    def on_configure(self, run: Callable[[], Any], kernel: Any, grid: Any, *rest: Any) -> Any:
        if not rest and isinstance(grid, tuple):  # It is all of `kernel[grid, block]`.
            grid = grid[0] if len(grid) > 1 else None
        extents = grid if isinstance(grid, tuple | list) else [grid]
        is_empty = all(type(each) is int and each >= 0 for each in extents) and 0 in extents
        self.skipped_a_launch |= is_empty
        return _launch_nothing if is_empty else run()

    def _device(self) -> AbstractContextManager[object]:
        """Makes the arguments' GPU current, as PyTorch's own operators do."""
        ordinal = next((each.get_device() for each in self.inputs if each.is_cuda), None)
        if ordinal is None or backend_name() != "cuda" or ordinal == get_current_device().id:
            return nullcontext()
        return gpus[ordinal]


def _launch_nothing(*args: Any, **kwargs: Any) -> None:
    pass


class Tracing(Body):
    """Makes no launch, and so never asks the value of a size that PyTorch keeps as a symbol."""

    def on_configure(self, run: Callable[[], Any], kernel: Any, grid: Any, *rest: Any) -> Any:
        return lambda *args, **kwargs: self.on_launch(run, kernel, args, kwargs)

    def on_launch(
        self, run: Callable[[], Any], launcher: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        for tensor in nesting.split([*args, *kwargs.values()], Tensor)[1]:
            if tensor.requires_grad and not (tensor.is_meta or is_fake(tensor)):
                raise GradientError(f"`{self.name}` {CAPTURED}")

    def on_module_launch(self, run: Callable[[], Any], *arguments: Any) -> None:
        pass

    def on_tensor(self, run: Callable[[], Any], *arguments: Any) -> None:
        raise ArgumentError(
            f"the shapes of `{self.name}` cannot be derived, since it gives a tensor to ptxjit "
            f"other than in a launch; give them with `@{self.name}.register_fake`"
        )

    def _device(self) -> AbstractContextManager[object]:
        return nullcontext()

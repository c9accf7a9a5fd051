"""Shows autograd the launches of an operator's function, so that it composes them with the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ptxjit.errors import GradientError
from ptxjit.frameworks import nesting
from ptxjit.frameworks.pytorch.bodies import Body
from ptxjit.frameworks.pytorch.tensors import is_inexact, map_tensors, tensors_in


class Recording(Body):
    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(function, args, kwargs)
        self._sources = [each for each in self.inputs if each.requires_grad]
        self._refusal: GradientError | None = None

    def call(self) -> Any:
        results = super().call()
        if self._refusal is None:
            return results
        inexact = [each for each in tensors_in([results]) if is_inexact(each)]
        refusing = iter(_Refused.apply(self._refusal, inexact, *self._sources))
        return map_tensors(lambda each: next(refusing) if is_inexact(each) else each, results)

    def refuse(self, error: GradientError) -> None:
        """The results are still right, so the error waits until their gradient is asked for."""
        if not self._sources:
            raise error
        self._refusal = self._refusal or error

    @contextmanager
    def unseen(self) -> Iterator[None]:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            yield

    def on_launch(
        self, run: Callable[[], None], launcher: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        tensors = nesting.split([*args, *kwargs.values()], Tensor)[1]
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            self.refuse(GradientError(f"`{self.name}` needs a `backward`"))
        run()


class _Refused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, error: GradientError, results: list[Tensor], *sources: Tensor) -> Any:
        context.error = error
        return tuple(each.detach() for each in results)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        raise context.error

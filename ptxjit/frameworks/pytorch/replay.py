"""The derived backward of an operator that was traced, and so could save only its arguments.

The function runs again, with its launches recorded for autograd. A launch is put off until
something looks at memory, so the last one, which only fills the results, is never made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ptxjit.errors import GradientError
from ptxjit.frameworks.pytorch.bodies import CAPTURED
from ptxjit.frameworks.pytorch.recording import Recording
from ptxjit.frameworks.pytorch.tensors import map_tensors, storage_of, tensors_in
from ptxjit.frameworks.pytorch.transcripts import Summary, Transcript
from ptxjit.library.gradients.calls import Call
from ptxjit.runtime.devices.observers import unobserved

_Key = torch._C.DispatchKey
# These reach a tensor's memory, or let another library, without an operation of PyTorch's.
_LOOKS = frozenset("tolist detach numpy data_ptr __array__ __dlpack__ __repr__".split())


def gradients(
    function: Callable[..., Any],
    upstream: Sequence[Tensor | None],
    needed: Sequence[bool],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    check: Callable[[Summary], None],
) -> list[Tensor | None]:
    """One for each tensor in `args` that is `needed`. `upstream` has one for each result.

    `check` is told what the function did this time.
    """
    with _with_autograd():
        flags = iter(needed)
        args = map_tensors(lambda tensor: _leaf(tensor, next(flags)), args)
        with (transcript := Transcript(tensors_in(args))).recording():
            replay = Replay(function, args, kwargs)
            with _Operations(replay), _Looks(replay):
                results = tensors_in([replay.call()])
        check(transcript.summary)
        sources = [each for each in replay.inputs if each.requires_grad]
        seeds = {
            result: seed
            for result, seed in zip(results, upstream, strict=True)
            if seed is not None and result.requires_grad
        }
        if not seeds:
            return [None] * len(sources)
        return list(
            torch.autograd.grad(list(seeds), sources, list(seeds.values()), allow_unused=True)
        )


def _leaf(tensor: Tensor, is_needed: bool) -> Tensor:
    return tensor.detach().requires_grad_(is_needed)


@contextmanager
def _with_autograd() -> Iterator[None]:
    """The dispatcher turns autograd and the tracking of views off before it calls an operator."""
    with (
        torch._C._SetExcludeDispatchKeyGuard(_Key.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(_Key.ADInplaceOrView, False),
        torch._C._SetExcludeDispatchKeyGuard(_Key.AutogradOther, False),
        torch.enable_grad(),
        # A CUDA graph's private memory serves only the thread that captures it.
        torch.autograd.set_multithreading_enabled(False),
    ):
        yield


class Replay(Recording):
    """Refuses what would not be the same the second time."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(function, args, kwargs)
        self.own_storages = set(map(storage_of, self.inputs))  # And those that it allocates.
        self._put_off: tuple[Callable[[], None], tuple[Tensor, ...]] | None = None

    def catch_up(self) -> None:
        """Make the launch that was put off. Autograd has counted its writes already."""
        if self._put_off is not None:
            (run, written), self._put_off = self._put_off, None
            with (
                unobserved(),
                torch._C._DisableTorchDispatch(),
                torch._C.DisableTorchFunction(),
                torch.autograd._unsafe_preserve_version_counter(written),
            ):
                run()

    def check(self, used: Sequence[Tensor], written: Sequence[Tensor]) -> None:
        if any(each.requires_grad and storage_of(each) not in self.own_storages for each in used):
            raise GradientError(f"`{self.name}` {CAPTURED}")
        if any(storage_of(each) not in self.own_storages for each in written):
            raise self._outside_write()

    def refuse(self, error: GradientError) -> None:
        raise error

    def see(self, event: str, operation: Callable[..., Any], *arguments: Any) -> Any:
        self.catch_up()
        return super().see(event, operation, *arguments)

    def check_launch(self, call: Call, tensors: Mapping[int, Tensor]) -> None:
        super().check_launch(call, tensors)
        self.check(
            list(tensors.values()), [tensors[at] for at in call.form.written & tensors.keys()]
        )
        for at in call.form.written - tensors.keys():
            if getattr(getattr(call.values[at], "memory", None), "made_under", 0) != self.serial:
                raise self._outside_write()

    def launch(self, run: Callable[[], None], written: Sequence[Tensor], wait: bool) -> None:
        torch.autograd.graph.increment_version(written)
        self._put_off = run, tuple(written)
        if wait:
            self.catch_up()

    def _outside_write(self) -> GradientError:
        return GradientError(
            f"`{self.name}` writes an array that it did not allocate, so it cannot be run again "
            "for its gradient",
            hint="pass any state in, and return its new value",
        )


class _Operations(TorchDispatchMode):
    def __init__(self, replay: Replay) -> None:
        super().__init__()
        self._replay = replay

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        replay, kwargs = self._replay, kwargs or {}
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise GradientError(
                f"`{replay.name}` draws random numbers with `{op}`, and would draw others when it "
                "is run again for its gradient; draw them outside, and pass them in"
            )
        schema, written = op._schema, []
        if schema.is_mutable:
            given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
            written = [given.get(each.name) for each in schema.arguments if each.is_write]
        used = tensors_in([*args, *kwargs.values()])
        replay.check(used, tensors_in(written))
        if not op.is_view:
            replay.catch_up()
        results = op(*args, **kwargs)
        is_literal = op is torch.ops.aten.lift_fresh.default  # `torch.tensor` makes one so.
        old = set() if is_literal else set(map(storage_of, used))
        replay.own_storages.update(set(map(storage_of, tensors_in([results]))) - old)
        return results


class _Looks(TorchFunctionMode):
    def __init__(self, replay: Replay) -> None:
        super().__init__()
        self._replay = replay

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.__name__ in _LOOKS:
            self._replay.catch_up()
        return op(*args, **(kwargs or {}))

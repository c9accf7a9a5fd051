"""Shows autograd the launches of an operator's function, so that it chains them with the rest.

Autograd follows tensors and not memory. So a write that it could not connect with later reads, as
through `detach()`, is refused.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ptxjit.errors import GradientError
from ptxjit.frameworks import nesting
from ptxjit.frameworks.derivatives import influenced
from ptxjit.frameworks.pytorch.bodies import Body
from ptxjit.frameworks.pytorch.nodes import Step, overlapping_in, overlaps_itself
from ptxjit.frameworks.pytorch.tensors import (
    array_of,
    is_inexact,
    is_passable,
    map_tensors,
    root_of,
    storage_of,
    tensors_in,
)
from ptxjit.library.gradients.calls import Call
from ptxjit.runtime.backend import backend_name, get_current_device
from ptxjit.runtime.data.arrays import DeviceArray, to_device
from ptxjit.runtime.launcher import Launcher

_TO_NUMBERS = frozenset([Tensor.item, Tensor.tolist, Tensor.__float__, Tensor.__complex__])


class _Writer(NamedTuple):
    """The tensor through whose views a launch last wrote some storage."""

    identity: int
    requires_grad: bool


class Recording(Body):
    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(function, args, kwargs)
        self._sources = [each for each in self.inputs if each.requires_grad]
        self._given = frozenset(map(storage_of, self.inputs))
        self._writers: weakref.WeakKeyDictionary[Any, _Writer] = weakref.WeakKeyDictionary()
        self._refusal: GradientError | None = None
        self._read_a_detached_source = False

    def call(self) -> Any:
        results = super().call()
        inexact = [each for each in tensors_in([results]) if is_inexact(each)]
        try:
            for each in inexact:
                self._check_alias(each)
            if self._read_a_detached_source and not any(each.requires_grad for each in inexact):
                raise GradientError(
                    f"no result of `{self.name}` has a gradient, since it detaches its arguments",
                    hint="pass tensors to kernels as they are",
                )
        except GradientError as error:
            self.refuse(error)
        if not (self._sources and (self._refusal or self.skipped_a_launch)):
            return results
        joined = iter(_Joined.apply(self._refusal, len(inexact), *inexact, *self._sources))
        return map_tensors(lambda each: next(joined) if is_inexact(each) else each, results)

    def _watching(self) -> AbstractContextManager[object]:
        if not self._sources:
            return super()._watching()
        return _Numbers(self) if self._transcript is None else self._watching_both()

    @contextmanager
    def _watching_both(self) -> Iterator[None]:
        with _Numbers(self), super()._watching():
            yield

    def on_launch(
        self, run: Callable[[], None], launcher: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            try:
                return self._record(run, launcher, args, kwargs, is_users=True)
            except GradientError as error:
                self.refuse(error)
            run()

    def on_spawn(self, run: Callable[[], Any], *arguments: Any) -> Any:
        if self._sources:
            self.refuse(GradientError(f"`{self.name}` spawns a kernel; launch it instead"))
        return run()

    def on_tensor(self, run: Callable[[], Any], tensor: Tensor, device: Any) -> Any:
        if torch.is_grad_enabled() and is_inexact(tensor):
            if self._sources or tensor.requires_grad:
                self.refuse(
                    GradientError(
                        f"`{self.name}` gives a tensor to ptxjit other than as an argument of a "
                        "`jit` kernel, and no gradient can be derived through that",
                        hint="give the operator a `backward`",
                    )
                )
        return run()

    # What a replay does otherwise.

    def refuse(self, error: GradientError) -> None:
        """The results are still right, so the error waits until their gradient is asked for."""
        if not self._sources:
            raise error
        self._refusal = self._refusal or error

    def check_launch(self, call: Call, tensors: Mapping[int, Tensor]) -> None:
        if any(storage_of(tensors[at]) in self._given for at in call.form.written & tensors.keys()):
            raise self.undeclared_write()

    def launch(self, run: Callable[[], None], written: Sequence[Tensor], wait: bool) -> None:
        run()

    def catch_up(self) -> None:
        pass

    # Recording.

    def _record(
        self,
        run: Callable[[], None],
        launcher: Launcher,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        is_users: bool = False,
    ) -> None:
        """Make the launch. Unless it `is_users`, it is ours in place of one that was checked."""
        values = launcher._kernel.dispatcher.parameters.bind(args, kwargs)
        template, given = nesting.split(values, Tensor)
        matters = self._sources or any(each.requires_grad for each in given)
        if self._refusal or not matters or not all(map(is_passable, given)):
            return run()
        arrays = list(map(array_of, given))
        call = Call.of(launcher, *_unbound(launcher, nesting.filled(template, arrays)))
        holes = {id(array): number for number, array in enumerate(arrays)}
        numbers = {at: holes[id(each)] for at, each in call.arrays.items() if id(each) in holes}
        tensors = {at: given[number] for at, number in numbers.items()}
        if is_users:
            self.check_launch(call, tensors)
        if not torch.is_grad_enabled():
            return run()
        if call.form.has_address:
            raise GradientError(
                f"`{call.form.name}` is given a raw address, through which no gradient can pass",
                hint="pass the tensor",
            )
        written = [tensors[at] for at in call.form.written & tensors.keys()]
        owners = self._owners(call, tensors, written)
        sources = frozenset(at for at, owner in owners.items() if owner.requires_grad)
        unfit = {
            at: number
            for at, number in numbers.items()
            if _needs_a_copy(call, at, tensors[at], owners.get(at))
        }
        if not sources:
            detached = {storage_of(each) for each in owners.values()}
            self._read_a_detached_source |= not detached.isdisjoint(map(storage_of, self._sources))
            run()
        elif call.transfers is not None:
            self._record(*_again(launcher, _uploaded(call, values)))
        elif unfit:
            self._record_on_copies(launcher, template, given, call, unfit)
        else:
            overlapping = overlapping_in(call, owners)
            outputs = influenced(call.form, sources, overlapping) & call.form.written
            if lost := sorted(outputs - owners.keys()):
                raise _not_a_tensor(call, lost[0])
            if outputs:
                launch = functools.partial(self.launch, run, written)
                step = Step(call, overlapping)
                step.record(tensors, owners, outputs, launch, self._is_given)
            else:
                run()
        for root in map(root_of, written):
            self._writers[root.untyped_storage()] = _Writer(root._cdata, root.requires_grad)

    def _owners(
        self, call: Call, tensors: Mapping[int, Tensor], written: Sequence[Tensor]
    ) -> dict[int, Tensor]:
        """The inputs of the launch's node, for the arguments that hold floats."""
        roots = {storage_of(each): root_of(each) for each in written}
        owners = {}
        for at, tensor in tensors.items():
            self._check_alias(tensor)
            root, writer = root_of(tensor), roots.get(storage_of(tensor))
            if writer is not None and writer is not root:
                if writer.requires_grad or root.requires_grad or is_inexact(root):
                    raise self._aliased()
            if at in call.form.real:
                is_rooted = writer is not None or tensor.untyped_storage() in self._writers
                owners[at] = root if is_rooted else tensor
                if is_rooted and root is not tensor and not _lies_in(tensor, root):
                    raise self._aliased()
        return owners

    def _record_on_copies(
        self,
        launcher: Launcher,
        template: Sequence[Any],
        given: Sequence[Tensor],
        call: Call,
        numbers: Mapping[int, int],
    ) -> None:
        """Put plain copies on the device in the holes `numbers`. Autograd records the copying."""
        copies = list(given)
        device = "cpu" if backend_name() == "cpu" else f"cuda:{get_current_device().id}"
        written = [number for at, number in numbers.items() if at in call.form.written]
        storages = list(map(storage_of, given))
        if any(storages.count(storages[number]) > 1 for number in written):
            raise GradientError(
                f"`{call.form.name}` writes a tensor on the host that shares memory with another",
                hint="move the tensors to the GPU",
            )
        for number in numbers.values():
            blank = torch.empty(given[number].shape, dtype=given[number].dtype, device=device)
            copies[number] = blank.copy_(given[number])
        self._record(*_again(launcher, nesting.filled(template, copies)))
        self.catch_up()
        for number in written:
            given[number].copy_(copies[number])

    def _is_given(self, tensor: Tensor) -> bool:
        """The function cannot overwrite its arguments, but it may all else."""
        return storage_of(tensor) in self._given

    def _check_alias(self, tensor: Tensor) -> None:
        writer = self._writers.get(tensor.untyped_storage()) if self._writers else None
        root = root_of(tensor)
        if writer is not None and writer.identity != root._cdata:
            if writer.requires_grad or root.requires_grad:
                raise self._aliased()

    def _aliased(self) -> GradientError:
        return GradientError(
            f"a kernel in `{self.name}` writes memory that two tensors share without autograd's "
            "knowing, as after `detach()`, `.data` or a view as another dtype",
            hint="use the tensor itself, or a `clone()` of it",
        )


class _Numbers(TorchFunctionMode):
    """Notices a tensor that becomes Python's numbers, and so loses its gradient."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in _TO_NUMBERS and args[0].requires_grad and torch.is_grad_enabled():
            self._recording.refuse(
                GradientError(
                    f"`{self._recording.name}` makes a Python number of a tensor that has a "
                    f"gradient, with `{op.__name__}`",
                    hint="give the kernel the tensor; for a constant, `detach()` it first",
                )
            )
        return op(*args, **(kwargs or {}))


def _needs_a_copy(call: Call, at: int, tensor: Tensor, owner: Tensor | None) -> bool:
    if tensor.is_cpu and backend_name() != "cpu":
        return True
    if at in call.form.written:
        return False
    # Elements that share memory have gradients of their own, which one shadow could not hold.
    is_spread = tensor.requires_grad and owner is tensor and overlaps_itself(call.values[at])
    return is_spread or tensor.is_neg() or tensor.is_conj()


def _lies_in(view: Tensor, root: Tensor) -> bool:
    """Whether a gradient in the layout of `root` has an element for each of `view`."""
    if view.dtype is not root.dtype:
        return False
    if root.is_contiguous() and root.nbytes == root.untyped_storage().nbytes():
        return True
    whole = array_of(root)
    (start, end), (first, last) = array_of(view).span, whole.span
    return (start == end or (first <= start and end <= last)) and not overlaps_itself(whole)


def _uploaded(call: Call, values: Sequence[Any]) -> tuple[Any, ...]:
    """`values`, with a device array for each of NumPy's."""
    template, arrays = nesting.split(values, np.ndarray)
    for at, array in call.arrays.items():
        if not isinstance(array, DeviceArray) and (at in call.form.written or not arrays):
            raise _not_a_tensor(call, at)
    return nesting.filled(template, list(map(to_device, arrays)))


def _not_a_tensor(call: Call, at: int) -> GradientError:
    return GradientError(
        f"no gradient can pass `{call.form.name}`, since `{call.form.parameters[at].name}` "
        "is not a tensor",
        hint="allocate it with PyTorch",
    )


def _unbound(launcher: Launcher, values: tuple[Any, ...]) -> tuple[Sequence[Any], dict[str, Any]]:
    return launcher._kernel.dispatcher.parameters.unbind(values)


def _again(
    launcher: Launcher, values: tuple[Any, ...]
) -> tuple[Callable[[], None], Launcher, Sequence[Any], dict[str, Any]]:
    """The arguments of `_record`, for a launch on other `values`."""
    args, kwargs = _unbound(launcher, values)
    return functools.partial(launcher, *args, **kwargs), launcher, args, kwargs


class _Joined(torch.autograd.Function):
    """Makes results depend on every source, with a slope of zero, or else with an error."""

    @staticmethod
    def forward(context: Any, error: GradientError | None, count: int, *tensors: Tensor) -> Any:
        context.error = error
        context.sources = [(each.shape, each.dtype, each.device) for each in tensors[count:]]
        return tuple(each.detach() for each in tensors[:count])

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        if context.error is not None:
            raise context.error
        zeros = (torch.zeros(shape, dtype=d, device=at) for shape, d, at in context.sources)
        return None, None, *upstream, *zeros

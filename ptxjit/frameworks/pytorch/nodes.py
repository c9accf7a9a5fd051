"""One launch as a node of autograd's graph, which changes in place the tensors that it writes.

Autograd would copy a gradient three times on its way through a view that was changed in place. So
the node's inputs are *owners*: for memory that launches write, the tensor that the arguments are
views of, and otherwise the argument itself. Each owner has one shadow, which all its views share.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from ptxjit.errors import GradientError
from ptxjit.frameworks.derivatives import backward_between
from ptxjit.frameworks.pytorch.tensors import array_over
from ptxjit.library.gradients.backward import Indices, Pairs, needs_of
from ptxjit.library.gradients.calls import Call
from ptxjit.library.gradients.images import duplicate
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.memory.layouts import may_overlap_itself
from ptxjit.runtime.queueing.streams import Stream, wrap_stream
from ptxjit.types import Element


def overlapping_in(call: Call, owners: Mapping[int, Tensor]) -> Pairs:
    """The pairs of arrays that may meet, but for those that share neither a write nor a shadow."""
    arrays, written, pairs = call.arrays, call.form.written, set()
    spans = {at: array.span for at, array in arrays.items()}
    for one, other in itertools.combinations(arrays, 2):
        if max(spans[one][0], spans[other][0]) < min(spans[one][1], spans[other][1]):
            share_a_shadow = one in owners and owners[one] is owners.get(other)
            if share_a_shadow or one in written or other in written:
                pairs.add((one, other))
    pairs.update((at, at) for at in written | owners.keys() if overlaps_itself(arrays[at]))
    return frozenset(pairs)


def overlaps_itself(array: DeviceArray) -> bool:
    return array.layout == "A" and may_overlap_itself(array.shape, array.strides, array.itemsize)


class _Owner:
    """All that the backward pass needs to know of an owner. `views` are indices of the call."""

    def __init__(self, tensor: Tensor) -> None:
        self.views: list[int] = []
        self.address = tensor.data_ptr()
        self.shape, self.strides, self.device = tensor.shape, tensor.stride(), tensor.device

    def blank(self, dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=dtype, device=self.device)

    def shadow(self, upstream: Tensor | None, dtype: torch.dtype, is_changed: bool) -> Tensor:
        if upstream is not None and not (is_changed or upstream.is_neg() or upstream.is_conj()):
            if upstream.dtype is dtype and upstream.stride() == self.strides:
                return upstream
        blank = self.blank(dtype)
        return blank.zero_() if upstream is None else blank.copy_(upstream)


class Step:
    """A launch that has a gradient. `tensors` and `owners` are by the indices of `call`.

    The owners of those in `outputs` get a new history. `launch(wait)` makes the launch, or if it
    need not `wait`, may put it off. Tensors for which `is_kept` are saved with no copy.
    """

    def __init__(self, call: Call, overlapping: Pairs) -> None:
        self._call = call
        self._overlapping = overlapping
        self._device: Device = get_current_device()
        self._owners: list[_Owner] = []
        self._outputs: list[int] = []  # Places in `_owners`.
        self._saved: list[int] = []  # The indices of the tensors that autograd holds.
        self._saved_forms: list[tuple[Any, ...]] = []
        self._copies: dict[int, DeviceArray] = {}  # What is saved of arrays that are not tensors.

    def record(
        self,
        tensors: Mapping[int, Tensor],
        owners: Mapping[int, Tensor],
        outputs: Indices,
        launch: Callable[[bool], None],
        is_kept: Callable[[Tensor], bool],
    ) -> None:
        inputs = list({id(each): each for each in owners.values()}.values())
        self._owners = list(map(_Owner, inputs))
        for place, (tensor, owner) in enumerate(zip(inputs, self._owners, strict=True)):
            owner.views = [at for at, each in owners.items() if each is tensor]
            if not outputs.isdisjoint(owner.views):
                self._outputs.append(place)
        before, after = needs_of(self._call.form, self._overlapping, self._call.shape)

        def forward(context: Any) -> tuple[Tensor, ...]:
            saved = self._save(before, tensors, is_kept)
            launch(bool(after))
            context.save_for_backward(*saved, *self._save(after - before, tensors, is_kept))
            changed = tuple(inputs[place] for place in self._outputs)
            context.mark_dirty(*changed)
            return changed

        _apply_launch(self, forward, *inputs)

    def _save(
        self, indices: Indices, tensors: Mapping[int, Tensor], is_kept: Callable[[Tensor], bool]
    ) -> list[Tensor]:
        """Each as the stretch of memory that it spans."""
        values, saved = self._call.values, []
        for at in sorted(indices):
            if (tensor := tensors.get(at)) is None:
                self._copies[at] = duplicate(values[at], _current_stream(self._device))
                continue
            stretch = tensor.detach()
            if values[at].layout != "C":
                start, end = values[at].span
                stretch = stretch.as_strided([(end - start) // tensor.itemsize], [1])
            saved.append(stretch if is_kept(tensor) else stretch.clone())
            self._saved.append(at)
            self._saved_forms.append((stretch.shape, stretch.dtype, stretch.device))
        return saved

    def gradients(self, context: Any, upstream: tuple[Tensor | None, ...]) -> list[Tensor | None]:
        """One for each owner."""
        form, values, shape, *_ = self._call
        if torch.is_grad_enabled():
            raise GradientError(
                f"`{form.name}` has no second derivative, which `create_graph` asks"
            )
        if not all(each is None or torch._C._has_storage(each) for each in upstream):
            raise GradientError(f"`{form.name}` takes one gradient at a time, and not a batch")
        owners, needed = self._owners, context.needs_input_grad[2:]
        seeds = dict(zip(self._outputs, upstream, strict=True))
        gradients = [seeds.get(place) for place in range(len(owners))]
        seeded = _views(owners, [each is not None for each in gradients])
        sources = _views(owners, needed)
        sharing = _views(owners, [len(each.views) > 1 for each in owners])
        filling = {
            at: values[at].shape
            for owner in owners
            for at in owner.views
            if values[at].size == owner.shape.numel()
        }
        backward = backward_between(
            form, sources, seeded, self._overlapping, shape, filling, sharing
        )
        if backward is None:
            return [None] * len(owners)
        plan, elements, blank = backward
        given, shadows = [self._copies.get(at, each) for at, each in enumerate(values)], {}
        # After a checkpoint, nothing else keeps these alive.
        saved = list(map(_as_saved, context.saved_tensors, self._saved_forms))
        for at, stretch in zip(self._saved, saved, strict=True):
            given[at] = array_over(stretch, values[at])
        for place, owner in enumerate(owners):
            if views := [at for at in owner.views if at in elements]:
                element, is_changed = elements[views[0]], not plan.changed.isdisjoint(views)
                if views[0] in blank:
                    whole = owner.blank(_dtype(element))
                else:
                    whole = owner.shadow(gradients[place], _dtype(element), is_changed)
                gradients[place] = whole
                for at in views:
                    shadows[at] = array_over(whole, values[at], element, owner.address)
        with nullcontext() if self._device is get_current_device() else self._device:
            plan.run(
                given, shadows, shape, stream := _current_stream(self._device), self._call.arrays
            )
            if self._device.target.name == "cpu":
                stream.synchronize()
        return [
            each if is_needed else None for each, is_needed in zip(gradients, needed, strict=True)
        ]


def _as_saved(stretch: Tensor, form: tuple[Any, ...]) -> Tensor:
    """A hook may give back the same values in another layout or dtype, or on another device."""
    shape, dtype, device = form
    if stretch.shape != shape:
        raise GradientError("a hook for saved tensors gave back one of another shape")
    if stretch.dtype is not dtype or stretch.device != device:
        stretch = stretch.to(device, dtype)
    return stretch.contiguous()


def _views(owners: list[_Owner], chosen: Any) -> Indices:
    return frozenset(at for owner in itertools.compress(owners, chosen) for at in owner.views)


@functools.cache
def _dtype(element: Element) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, element.dtype.name)
    return dtype


def _current_stream(device: Device) -> Stream:
    is_gpu = device.target.name == "cuda"
    return wrap_stream(device, torch._C._cuda_getCurrentRawStream(device.id) if is_gpu else 0)


class _Launch(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, step: Step, forward: Callable[[Any], Any], *owners: Tensor) -> Any:
        context.step = step
        context.set_materialize_grads(False)
        return forward(context)

    @staticmethod
    def backward(context: Any, *upstream: Tensor | None) -> Any:
        return None, None, *context.step.gradients(context, upstream)


# The public `apply` first looks for the transforms of `torch.func`, which never get this far.
_apply_launch = super(torch.autograd.Function, _Launch).apply

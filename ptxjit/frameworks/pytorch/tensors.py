"""Small facts about tensors and their memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ptxjit.library.gradients.images import outline_of
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.memory.layouts import Shape, layout_of
from ptxjit.runtime.memory.pools import Memory
from ptxjit.types import Element, from_dtype

_SEQUENCES = list, tuple


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """Those among an operator's arguments or results, which may hold lists of them."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, _SEQUENCES):
            found += tensors_in(value)
    return found


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with each tensor changed, in the order of `tensors_in`."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {name: map_tensors(change, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        members = [map_tensors(change, each) for each in value]
        return members if isinstance(value, list) else tuple(members)
    return value


def storage_of(tensor: Tensor) -> int:
    """A number that is equal for live tensors only if they share their memory."""
    return int(tensor.untyped_storage()._cdata) if tensor.layout is torch.strided else id(tensor)


def root_of(tensor: Tensor) -> Tensor:
    """The tensor that autograd takes this to be a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def is_inexact(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def is_passable(tensor: Tensor) -> bool:
    """Whether a kernel can take it. If not, the launch says why."""
    is_here = tensor.is_cpu or (tensor.is_cuda and tensor.get_device() == get_current_device().id)
    return is_here and tensor.layout is torch.strided and not tensor.is_nested


def unshared(results: Any, others: Iterable[Tensor]) -> Any:
    """An operator's results may share memory neither with its arguments nor with one another."""
    taken = set(map(storage_of, others))

    def own(tensor: Tensor) -> Tensor:
        if storage_of(tensor) in taken:
            return tensor.clone()
        taken.add(storage_of(tensor))
        return tensor

    return map_tensors(own, results)


def array_of(tensor: Tensor) -> DeviceArray:
    """Where `tensor` lies, which does not keep it alive."""
    memory, *form = _form(get_current_device(), tensor.dtype, tensor.shape, tensor.stride())
    return DeviceArray(memory, tensor.data_ptr(), *form)


@functools.lru_cache(maxsize=1024)
def _form(device: Device, dtype: torch.dtype, shape: Shape, steps: Shape) -> tuple[Any, ...]:
    """The arguments of `DeviceArray`, but for the address."""
    element, shape = from_dtype(dtype), tuple(shape)
    strides = tuple(step * element.itemsize for step in steps)
    return (
        Memory(device),
        element,
        shape,
        strides,
        True,
        layout_of(shape, strides, element.itemsize),
    )


def array_over(
    tensor: Tensor, like: DeviceArray, element: Element | None = None, origin: int | None = None
) -> DeviceArray:
    """The elements of `tensor` that lie as those of `like` do, counting from the address `origin`.

    By default they are of its `element`, and its first is the tensor's.
    """
    element = element or like.element
    scale = element.itemsize // like.element.itemsize
    address = tensor.data_ptr() + (0 if origin is None else scale * (like.address - origin))
    strides = like.strides if scale == 1 else tuple(scale * step for step in like.strides)
    return outline_of(like.device, element, like.shape, strides).array(like.memory, address)

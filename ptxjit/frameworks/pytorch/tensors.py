"""Small facts about tensors and their memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """Those among an operator's arguments or results, which may hold lists of them."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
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
    return tensor.is_floating_point() or tensor.is_complex()


def unshared(results: Any, others: Iterable[Tensor]) -> Any:
    """An operator's results may share memory neither with its arguments nor with one another."""
    taken = set(map(storage_of, others))

    def own(tensor: Tensor) -> Tensor:
        if storage_of(tensor) in taken:
            return tensor.clone()
        taken.add(storage_of(tensor))
        return tensor

    return map_tensors(own, results)

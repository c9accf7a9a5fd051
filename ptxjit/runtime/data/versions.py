"""Tells PyTorch of writes to its tensors.

Autograd notes a tensor's version when it saves it, and refuses to use one that has changed since.
A tensor shares its version with its views, and with what `detach` makes of it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ptxjit.runtime.devices.interface import local


def has_version(owner: object) -> bool:
    return isinstance(owner, getattr(sys.modules.get("torch"), "Tensor", ()))


def note_write(owner: object) -> None:
    """Bump the version of `owner`, if it is a tensor: now, or at each replay of a capture."""
    if owner is None or not has_version(owner):
        return
    if local.graph is None:
        bumper()((owner,))
    else:
        local.graph.on_replay[id(owner)] = functools.partial(bumper(), (owner,))


@functools.cache
def bumper() -> Callable[[tuple[Any, ...]], None]:
    """What bumps the versions of some tensors. The public function takes twice as long."""
    torch = sys.modules["torch"]
    bump: Callable[[Any], None] = torch._C._increment_version
    try:
        bump(())
    except TypeError:  # Before PyTorch 2.5, it took one tensor.
        return lambda tensors: bump(*tensors)
    return bump

"""Compiling before a launch asks for it, and waiting for such compiles."""

from __future__ import annotations

import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ptxjit.lowering.nvptx.target import GpuTarget
from ptxjit.runtime import backend
from ptxjit.runtime.devices import forking
from ptxjit.runtime.devices.interface import Device, local
from ptxjit.runtime.dispatch import background
from ptxjit.runtime.dispatch.specialisation import Specialisation
from ptxjit.runtime.memory import pools

WhenLoaded = Callable[[Device], None]

# Defining a kernel must not open a device, so these wait until the program has.
_unloaded: deque[tuple[weakref.ref[Specialisation], WhenLoaded]] = deque()


def prepare(declared: Specialisation, when_loaded: WhenLoaded) -> None:
    """Start on a declared signature, so that its first launch finds it ready."""
    # To bind a kernel to a device's memory would also fix the size of its heap.
    if declared.outline.depends_on_device or declared.options.sanitize:
        return
    if forking.forked or not background.enabled():
        return
    _unloaded.append((reference := weakref.ref(declared), when_loaded))
    if (device := local.device) is not None and pools.has_pool(device):
        _load_on(device)
    elif _may_use_a_gpu() and not declared.outline.has_tiles:  # Those wait to know the block.
        target = GpuTarget.for_capability(backend.default_capability())
        background.kernels.submit(partial(_compile, reference, target))


def _may_use_a_gpu() -> bool:
    if opened := backend.opened_devices():
        return opened[0].target.name == "cuda"
    return os.environ.get("PTXJIT_BACKEND", "").strip().lower() != "cpu"


def _compile(reference: weakref.ref[Specialisation], target: GpuTarget) -> None:
    if (declared := reference()) is not None:
        declared.programs.compiled_for(target).code  # noqa: B018


def _load_on(device: Device) -> None:
    with suppress(IndexError):
        while True:
            reference, when_loaded = _unloaded.popleft()
            if (declared := reference()) is not None:
                declared.selection(device).preload(partial(when_loaded, device))


pools.when_first_used.append(_load_on)

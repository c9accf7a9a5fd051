"""Chooses the back end, once, when a device is first needed."""

from __future__ import annotations

import os
import threading
import warnings

from ptxjit.errors import InvalidValueError, PtxjitWarning, SetupError
from ptxjit.runtime.device import Device

_lock = threading.RLock()
_device: Device | None = None
_why_no_gpu: str | None = None
_warned = False


def get_current_device() -> Device:
    """The device that launches and allocations go to."""
    global _warned
    device = _device or _open()
    if _why_no_gpu is not None and not _warned:
        _warned = True
        warnings.warn(
            f"ptxjit is running kernels on the CPU: {_why_no_gpu}. "
            "Set PTXJIT_BACKEND=cpu to choose that, or PTXJIT_BACKEND=cuda to make it an error.",
            PtxjitWarning,
            stacklevel=2,
        )
    return device


def is_available() -> bool:
    """Whether a GPU is usable, or `PTXJIT_BACKEND=cpu` asks for the CPU in its place."""
    try:
        _open()
    except SetupError:
        return False
    return _why_no_gpu is None


def backend_name() -> str:
    """Where kernels run: "cuda" or "cpu"."""
    return get_current_device().target.name


def default_capability() -> tuple[int, int]:
    """What PTX is generated for when no `cc` is given: the device in use, if there is one yet."""
    return (9, 0) if _device is None else _device.compute_capability


def _open() -> Device:
    global _device, _why_no_gpu
    with _lock:
        if _device is not None:
            return _device
        wanted = os.environ.get("PTXJIT_BACKEND", "").strip().lower()
        if wanted not in ("", "cuda", "cpu"):
            raise InvalidValueError(f"PTXJIT_BACKEND must be cuda or cpu, but it is {wanted!r}")
        if wanted != "cpu":
            try:
                from ptxjit.runtime.cuda.device import CudaDevice

                _device = CudaDevice(0)
                return _device
            except SetupError as error:
                if wanted == "cuda":
                    raise
                _why_no_gpu = str(error)
        from ptxjit.runtime.cpu.device import CpuDevice

        _device = CpuDevice()
        return _device

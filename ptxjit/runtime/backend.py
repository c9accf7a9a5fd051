"""Chooses the back end, once, when a device is first needed, and each thread's device."""

from __future__ import annotations

import operator
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator

from ptxjit.errors import ArgumentError, InvalidValueError, PtxjitWarning, SetupError
from ptxjit.options import capped_capability, environment_flag
from ptxjit.runtime.devices import forking
from ptxjit.runtime.devices.interface import Device, local as local

_lock = threading.RLock()
_devices: list[Device] = []
_why_no_gpu: str | None = None
_warned = False
before_opening: list[Callable[[], None]] = []  # Each is called before devices are looked for.


class DeviceList:
    """Every device, by number. `with gpus[1]:` makes one current for a block of code."""

    def __repr__(self) -> str:
        return repr(list_devices()) if _devices else "<ptxjit devices, not yet looked for>"

    def __len__(self) -> int:
        return len(list_devices())

    def __iter__(self) -> Iterator[Device]:
        return iter(list_devices())

    def __getitem__(self, device_id: int) -> Device:
        devices = list_devices()
        try:
            return devices[operator.index(device_id)]
        except TypeError:
            raise ArgumentError(f"a device's number is an integer, not {device_id!r}") from None
        except IndexError:
            raise NoSuchDeviceError(
                f"there is no device {device_id}; the last is {len(devices) - 1}"
            ) from None

    @property
    def current(self) -> Device:
        """This thread's device."""
        return get_current_device()

    @property
    def lst(self) -> list[Device]:  # As Numba calls it.
        return list_devices()


class NoSuchDeviceError(InvalidValueError, IndexError):
    """A device's number is out of range."""


gpus = DeviceList()
"""Every device, as a `DeviceList`."""


def list_devices() -> list[Device]:
    """Every device, by number."""
    global _warned
    forking.check()
    devices = _devices or _open()
    if _why_no_gpu is not None and not _warned:
        _warned = True
        warnings.warn(
            f"ptxjit is running kernels on the CPU: {_why_no_gpu}. "
            "Set PTXJIT_BACKEND=cpu to choose that, or PTXJIT_BACKEND=cuda to make it an error.",
            PtxjitWarning,
            stacklevel=depth_of_user(),
        )
    return list(devices)


def get_current_device() -> Device:
    """The device that this thread's launches and allocations go to."""
    if local.device is None:
        local.device = _first_supported(list_devices())
    return local.device


def select_device(device_id: int | Device) -> Device:
    """Make a device current in this thread, for PyTorch and CuPy too, and return it."""
    device = device_id if isinstance(device_id, Device) else gpus[device_id]
    device.activate()
    local.device, local.stream = device, None
    return device


def is_available() -> bool:
    """Whether a GPU is usable, or `PTXJIT_BACKEND=cpu` asks for the CPU in its place."""
    try:
        forking.check()
        _open()
    except SetupError:
        return False
    return _why_no_gpu is None


def why_no_gpu() -> str | None:
    """Why kernels run on the CPU though it was not asked for."""
    _open()
    return _why_no_gpu


def backend_name() -> str:
    """Where kernels run: "cuda" or "cpu"."""
    return get_current_device().target.name


def default_capability() -> tuple[int, int]:
    """What PTX is generated for when no `cc` is given: the device in use, if there is one yet."""
    if not _devices:
        return capped_capability((9, 0))
    return (local.device or _first_supported(_devices)).code_capability


def opened_devices() -> list[Device]:
    """Like `list_devices`, but empty if none has been needed yet."""
    return list(_devices)


def _first_supported(devices: list[Device]) -> Device:
    return next(device for device in devices if device.supported)


def _open() -> list[Device]:
    with _lock:
        if not _devices:
            found = _find_devices()
            forking.watch(in_child=lambda: vars(local).clear())
            _devices.extend(found)
        return _devices


def _find_devices() -> list[Device]:
    global _why_no_gpu
    wanted = os.environ.get("PTXJIT_BACKEND", "").strip().lower()
    if wanted not in ("", "cuda", "cpu"):
        raise InvalidValueError(f"PTXJIT_BACKEND must be cuda or cpu, but it is {wanted!r}")
    if not wanted and environment_flag("PTXJIT_SANITIZE", False):
        wanted = "cpu"  # Only there does the sanitizer know what has been written.
    if wanted != "cpu":
        try:
            from ptxjit.runtime.cuda.device import find_gpus

            _announce_opening()  # Not sooner, or its work would delay the driver's start.
            return find_gpus()
        except SetupError as error:
            if wanted == "cuda" or isinstance(error, forking.ForkedError):
                raise
            _why_no_gpu = str(error)
    from ptxjit.runtime.cpu.device import cpu_devices

    _announce_opening()
    return cpu_devices()


def _announce_opening() -> None:
    for notify in before_opening:
        notify()


def depth_of_user() -> int:
    """The `stacklevel`, for this function's caller, of the nearest code outside ptxjit."""
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ptxjit."):
        depth, frame = depth + 1, frame.f_back
    return depth

"""Owners of device memory."""

from __future__ import annotations

import weakref

from ptxjit.runtime.device import Device


class DeviceMemory:
    """An allocation, which is freed when the last reference to this goes."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.device = device
        self.nbytes = nbytes
        self.address = device.allocate(nbytes) if nbytes else 0
        if nbytes:
            # At exit the driver may be gone already, and the process frees everything anyway.
            weakref.finalize(self, device.free, self.address).atexit = False

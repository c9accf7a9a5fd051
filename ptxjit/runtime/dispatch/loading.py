"""Finds a moment at which to load a variant that was made in the background.

The driver loads code only once every kernel on the device has ended, and meanwhile holds up every
thread's launches. A kernel may itself be waiting for one of those. So a load that is not needed is
made only when the device has just been seen idle, and by a thread of the program's, since only that
knows whether another library is capturing a graph.
"""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

from ptxjit.runtime.devices.interface import Device
from ptxjit.runtime.queueing.streams import after_synchronising

_waiting: defaultdict[Device, deque[weakref.WeakMethod[Callable[[], None]]]]
_waiting = defaultdict(lambda: deque(maxlen=1024))


def when_idle(device: Device, load: Callable[[], None]) -> None:
    """Call the bound method `load` after the next wait for the whole of `device`."""
    _waiting[device].append(weakref.WeakMethod(load))


def load_all(device: Device) -> None:
    if waiting := _waiting.get(device):
        with suppress(IndexError):
            while True:
                if (load := waiting.popleft()()) is not None:
                    load()


after_synchronising.append(load_all)

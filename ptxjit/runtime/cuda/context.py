"""Calls into a GPU's primary context, which PyTorch and CuPy share.

To those libraries the thread's current context is the current device, and they change it as they
please. So each call checks it, and leaves another library's choice as it was.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ptxjit.errors import CaptureError, PtxjitError
from ptxjit.runtime.cuda import driver
from ptxjit.runtime.cuda.driver import api
from ptxjit.runtime.devices import forking
from ptxjit.runtime.devices.interface import wait_in_capture

_RELAXED = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
# Giving most resources back stalls the whole device, so they gather until it is waited for anyway,
# or until there are this many.
_MOST_RETIRED = 256
_MOST_RETIRED_BYTES = 256 << 20


class PrimaryContext:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._context = driver.call(
            api.cuDevicePrimaryCtxRetain, driver.call(api.cuDeviceGet, ordinal)
        )
        self.handle = int(self._context)
        self.captures: set[int] = set()  # The streams on which we have begun one.
        # Each holds a lock of its own. One that Ctrl-C leaves here is unlocked, and so harmless.
        self._device_wide_calls: set[threading.RLock] = set()
        self._retired: deque[tuple[Any, Any, int]] = deque()

    def call(self, function: Any, *args: Any) -> Any:
        if self.is_current():
            return driver.call(function, *args)
        current = int(driver.call(api.cuCtxGetCurrent))
        if not current and not self._ordinal:
            # No context means device 0 to the other libraries too, so this one can stay.
            driver.call(api.cuCtxSetCurrent, self._context)
            return driver.call(function, *args)
        try:  # Unlike a pop, the undoing is right even if Ctrl-C comes before the doing.
            driver.call(api.cuCtxSetCurrent, self._context)
            return driver.call(function, *args)
        finally:
            api.cuCtxSetCurrent(current)

    def is_current(self) -> bool:
        if forking.forked:
            raise forking.ForkedError
        status, current = api.cuCtxGetCurrent()
        return not status and int(current) == self.handle

    def make_current(self) -> int:
        """Returns the context that was current, or 0."""
        forking.check()
        previous = int(driver.call(api.cuCtxGetCurrent))
        driver.call(api.cuCtxSetCurrent, self._context)
        return previous

    def call_relaxed(self, function: Any, *args: Any) -> Any:
        """For calls that CUDA would otherwise let spoil a capture, though on another stream."""
        call = driver.call if self.is_current() else self.call
        mode = call(api.cuThreadExchangeStreamCaptureMode, _RELAXED)
        try:
            return call(function, *args)
        finally:
            api.cuThreadExchangeStreamCaptureMode(mode)

    def call_quietly(self, function: Any, *args: Any) -> None:
        """For finalizers. After a fault every call fails, and the next wait reports that."""
        with suppress(PtxjitError):
            self.call_relaxed(function, *args)

    def outside_captures(self, work: Callable[..., object], *args: Any) -> None:
        """Call `work`, which involves every stream, and so would spoil a capture of any mode."""
        forking.check()
        with (under_way := threading.RLock()):
            self._device_wide_calls.add(under_way)
            try:
                if self.may_be_capturing():
                    raise wait_in_capture()
                work(*args)
            finally:
                self._device_wide_calls.discard(under_way)

    def begin_capture(self, stream: int) -> None:
        try:
            self.captures.add(stream)
            for under_way in self._device_wide_calls.copy():  # Later ones see the line above.
                with under_way:
                    pass
            # In a stricter mode, an allocation by any library, or by a finalizer, would spoil it.
            self.call(api.cuStreamBeginCapture, stream, _RELAXED)
        except BaseException:
            self.captures.discard(stream)
            raise

    def retire(self, release: Any, resource: Any, nbytes: int = 0) -> None:
        """Call `release(resource)` later, when all that is queued now is done."""
        self._retired.append((release, resource, nbytes))

    def synchronize(self) -> None:
        self.outside_captures(self._wait_and_release)

    def _wait_and_release(self) -> None:
        due = []
        with suppress(IndexError):
            for _ in range(len(self._retired)):
                due.append(self._retired.popleft())
        try:
            self.call(api.cuCtxSynchronize)
        except BaseException:
            self._retired.extend(due)
            raise
        for release, resource, _ in due:
            self.call_quietly(release, resource)

    def bound_retired(self) -> None:
        """Call this before making something that will be retired."""
        retired = self._retired.copy()
        too_much = sum(nbytes for _, _, nbytes in retired) > _MOST_RETIRED_BYTES
        if too_much or len(retired) > _MOST_RETIRED:
            with suppress(CaptureError):
                self.synchronize()

    def may_be_capturing(self) -> bool:
        """Waiting for the device spoils every capture, and CUDA has no way to ask for one."""
        return bool(self.captures) or library_is_capturing()


def library_is_capturing() -> bool:
    # Each question fails if another thread is still importing the library, or after a fault.
    try:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            if torch.cuda.is_current_stream_capturing():
                return True
    except (AttributeError, RuntimeError):
        pass
    try:
        if cupy := sys.modules.get("cupy"):
            stream = cupy.cuda.get_current_stream()
            return bool(stream.ptr and stream.is_capturing())
    except (AttributeError, RuntimeError):
        pass
    return False

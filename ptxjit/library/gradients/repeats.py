"""Records a launch on the very arrays of an earlier one, as a time loop makes.

Such launches may be shorter than the time that Python takes to record one afresh. All that was
worked out for the earlier one still holds, and the fast path checks the kernel's globals.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

from ptxjit.library.gradients.entries import Launch, Line
from ptxjit.library.gradients.images import Keeper
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import local
from ptxjit.runtime.launcher import Launcher, attempt_fast
from ptxjit.runtime.queueing.streams import Stream, default_stream


def key_of(launcher: Launcher, args: Sequence[Any]) -> tuple[Any, ...]:
    given = [
        ref(each) if (cls := type(each)) is DeviceArray else (cls, cls is int and each >= 2**63)
        for each in args
    ]
    return launcher._kernel, launcher._configuration, local.device, *given


class Repeat:
    def __init__(self, entry: Launch, notes: object, stream: Stream) -> None:
        """`notes` were the dispatcher's at that launch. They are replaced with its globals."""
        self.stream = stream
        self._entry, self._notes = entry, notes
        self._default = default_stream()
        self._needed = [(at, entry.sites[at]) for at in entry.before]
        self._written = [entry.sites[at] for at in entry.written]

    def launch(
        self, launcher: Launcher, args: Sequence[Any], line: Line, keeper: Keeper
    ) -> Launch | None:
        """Gives the entry, or None if the fast path declines, and then nothing has run."""
        if launcher._kernel.dispatcher.notes is not self._notes:
            return None
        entry = self._entry.again(args, line)
        for at, site in self._needed:
            entry.saved[at] = keeper.keep(site, args[at], self.stream)
        local.stream = self._default
        if attempt_fast(launcher, args) is None:
            return None
        for site in self._written:
            keeper.note_write(site)
        return entry

"""Records a launch on the very arrays of an earlier one, as a time loop makes.

Such launches may be shorter than the time that Python takes to record one afresh. All that was
worked out for the earlier one still holds, so long as the kernel's globals do.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

from ptxjit.library.gradients import clearing
from ptxjit.library.gradients.entries import Launch, Line
from ptxjit.library.gradients.images import Keeper, blank_like
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import local
from ptxjit.runtime.devices.observers import unobserved
from ptxjit.runtime.launcher import Launcher, attempt_fast
from ptxjit.runtime.queueing.streams import Stream, default_stream

_NOTHING: tuple[int, ...] = ()


def key_of(launcher: Launcher, args: Sequence[Any]) -> tuple[Any, ...]:
    given = [
        ref(each) if (cls := type(each)) is DeviceArray else (cls, cls is int and each >= 2**63)
        for each in args
    ]
    return launcher._kernel, launcher._configuration, local.device, *given


class Repeat:
    def __init__(self, entry: Launch, notes: object, stream: Stream, keeper: Keeper) -> None:
        """`notes` were the dispatcher's at that launch. They are replaced with its globals."""
        self.stream = stream
        self._entry, self._notes, self._keeper = entry, notes, keeper
        self._default = None if local.graph else default_stream()  # No fast path in a capture.
        self._needed = [(at, entry.sites[at]) for at in entry.before]
        self._written = [entry.sites[at] for at in entry.written]
        # By the arrays to be saved: what launches it and also saves those.
        self._savers: dict[tuple[int, ...], Launcher | None] = {_NOTHING: None}

    def launch(self, launcher: Launcher, args: Sequence[Any], line: Line) -> Launch | None:
        """Gives the entry, or None if the launch is not like the first, and then it has not run."""
        dispatcher, keeper = launcher._kernel.dispatcher, self._keeper
        if dispatcher.notes is not self._notes:
            return None
        entry, current, lacking = self._entry.again(args, line), keeper.current, _NOTHING
        saved, sites, stream = entry.saved, entry.sites, self.stream
        for at, site in self._needed:
            if site in current:
                saved[at] = current[site]
            else:
                lacking += (at,)
        if lacking not in self._savers:
            self._savers[lacking] = self._saver(lacking)
        if (saver := self._savers[lacking]) is None:
            for at in lacking:
                with unobserved():
                    saved[at] = keeper.keep(sites[at], args[at], stream)
            if not self._attempt(launcher, args):  # The fast path checks the globals.
                return None
        elif dispatcher.current_notes() is not self._notes:
            return None
        else:
            values = [*args]
            for at in lacking:
                site = sites[at]
                saved[at] = copy = blank_like(site, site.start, site.end, stream)
                values.append(copy)
                keeper.copied_bytes += site.end - site.start
            if not self._attempt(saver, values):
                with unobserved():
                    saver(*values)
            for at in lacking:  # Only now that they are filled.
                current[sites[at]] = saved[at]
        for site in self._written:
            keeper.note_write(site)
        return entry

    def _saver(self, lacking: tuple[int, ...]) -> Launcher | None:
        for site in map(self._entry.sites.__getitem__, lacking):
            if site.layout == "A" or site.end - site.start < clearing.LEAST_BYTES:
                return None
        return self._entry.saver(lacking, self.stream)

    def _attempt(self, launcher: Launcher, args: Sequence[Any]) -> bool:
        try:
            local.stream = self._default
            return attempt_fast(launcher, args) is not None
        finally:
            local.stream = None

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
from ptxjit.library.gradients.images import Keeper, Saved
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import local
from ptxjit.runtime.devices.observers import unobserved
from ptxjit.runtime.launcher import Launcher, attempt_fast
from ptxjit.runtime.queueing.streams import Stream, default_stream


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
        self._savers: dict[tuple[int, ...], Launcher | None] = {}  # By the arrays to be saved.

    def launch(self, launcher: Launcher, args: Sequence[Any], line: Line) -> Launch | None:
        """Gives the entry, or None if the launch is not like the first, and then it has not run."""
        dispatcher, keeper = launcher._kernel.dispatcher, self._keeper
        if dispatcher.notes is not self._notes:
            return None
        entry = self._entry.again(args, line)
        saved, current, lacking = entry.saved, keeper.current, tuple[int, ...]()
        for at, site in self._needed:
            if site in current:
                saved[at] = current[site]
            else:
                lacking += (at,)
        if lacking and (saver := self._saver(lacking)):
            if dispatcher.current_notes() is not self._notes:
                return None
            self._launch_saving(saver, entry, args, lacking)
        else:
            for at in lacking:
                with unobserved():
                    saved[at] = keeper.keep(entry.sites[at], args[at], self.stream)
            if not self._attempt(launcher, args):  # The fast path checks the globals.
                return None
        for site in self._written:
            keeper.note_write(site)
        return entry

    def _saver(self, lacking: tuple[int, ...]) -> Launcher | None:
        if lacking not in self._savers:
            sites = [self._entry.sites[at] for at in lacking]
            are_large = all(site.end - site.start >= clearing.LEAST_BYTES for site in sites)
            with unobserved():
                saver = self._entry.saver(lacking, self.stream) if are_large else None
            self._savers[lacking] = saver
        return self._savers[lacking]

    def _launch_saving(
        self, saver: Launcher, entry: Launch, args: Sequence[Any], lacking: tuple[int, ...]
    ) -> None:
        values = [*args]
        for at in lacking:
            saved = entry.saved[at] = Saved(entry.sites[at], None, self.stream)
            values.append(saved.array())
        if not self._attempt(saver, values):
            with unobserved():
                saver(*values)
        for at in lacking:
            self._keeper.add(entry.sites[at], entry.saved[at])

    def _attempt(self, launcher: Launcher, args: Sequence[Any]) -> bool:
        try:
            local.stream = self._default
            return attempt_fast(launcher, args) is not None
        finally:
            local.stream = None

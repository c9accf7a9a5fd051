"""Records launches quickly, as a time loop needs: they may be shorter than Python's time for one.

What is worked out for one launch holds for all on the very same arrays, while the kernel's globals
stay the same. With large arrays, the launch itself saves what its backward pass needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ptxjit.library.gradients import clearing
from ptxjit.library.gradients.calls import Call
from ptxjit.library.gradients.entries import Launch, Line
from ptxjit.library.gradients.images import Keeper
from ptxjit.runtime.devices.interface import local
from ptxjit.runtime.devices.observers import unobserved
from ptxjit.runtime.launcher import Launcher, attempt_fast
from ptxjit.runtime.queueing.streams import as_stream, default_stream

_NOTHING: tuple[int, ...] = ()


class Repeat:
    def __init__(self, model: Launch, call: Call, notes: object, has_constants: bool) -> None:
        """`notes` are the dispatcher's, which are replaced with its globals."""
        self.model, self.form, self.notes = model, call.form, notes
        self.has_constants = has_constants  # Of the host's, which `Origins` must see.
        self.stream = as_stream(call.named or 0)
        # There is no fast path in a capture.
        self._default = None if local.graph else default_stream() if call.named else self.stream
        self._needed = [(at, model.sites[at]) for at in model.before]
        self._written = [model.sites[at] for at in model.written]
        # By the arrays to be saved: what launches it and also saves those.
        self._savers: dict[tuple[int, ...], Launcher | None] = {_NOTHING: None}

    def launch(
        self, launcher: Launcher, args: Sequence[Any], line: Line, keeper: Keeper
    ) -> Launch | None:
        """Gives the entry, or None if the launch must take the usual way, and has not run."""
        entry, current, lacking = self.model.again(args, line), keeper.current, _NOTHING
        saved, sites = entry.saved, entry.sites
        for at, site in self._needed:
            if site in current:
                saved[at] = current[site]
            else:
                lacking += (at,)
        if lacking not in self._savers:
            self._savers[lacking] = self._saver(lacking, launcher)
        if saver := self._savers[lacking]:
            args = [*args]
            for at in lacking:
                saved[at] = copy = keeper.blank(sites[at], self.stream)
                args.append(copy)
        else:
            for at in lacking:
                saved[at] = keeper.keep(sites[at], args[at], self.stream)
        try:
            local.stream = self._default
            if attempt_fast(saver or launcher, args) is None:  # It also checks the globals.
                if not saver or launcher._kernel.dispatcher.current_notes() is not self.notes:
                    return None
                with unobserved():
                    saver(*args)
        finally:
            local.stream = None
        for at in lacking if saver else ():  # Only now are they filled.
            site = sites[at]
            current[site] = saved[at]
            keeper.copied_bytes += site.end - site.start
        for site in self._written:
            if site.is_tangled:
                keeper.note_write(site)
            current.pop(site, None)
        return entry

    def _saver(self, lacking: tuple[int, ...], launcher: Launcher) -> Launcher | None:
        for site in map(self.model.sites.__getitem__, lacking):
            if site.layout == "A" or site.end - site.start < clearing.LEAST_BYTES:
                return None
        if saver := self.model.saver(lacking, self.stream):
            saver._kernel.dispatcher.stand_in_for(launcher._kernel.dispatcher)
        return saver

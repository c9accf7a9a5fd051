"""What a tape takes over from the last one that has gone.

A fitting loop records much the same again and again, and working it out afresh would take the host
longer than the launches do. Nothing is taken from a tape that can still be used. Whatever no tape
takes is dropped when the pool next collects memory.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ptxjit.library.gradients.images import blank_like
from ptxjit.library.gradients.sites import Site
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.interface import local
from ptxjit.runtime.memory.pools import pool_of
from ptxjit.runtime.queueing.streams import Stream


class Legacy:
    """None of this may refer to the tape, or keep the user's arrays alive."""

    def __init__(self) -> None:
        self.sites: dict[tuple[Any, ...], Site] = {}  # For `Sites`.
        self.repeats: dict[tuple[Any, ...], Any] = {}  # For `Recording`.
        self.sweep: Any = None  # For `find_steps`.
        # The saved arrays by their `Site.form`, if all the work on them was on this one stream.
        self.copies: dict[tuple[Any, ...], list[DeviceArray]] = defaultdict(list)
        self.stream: Stream | None = None


class Heir:
    """It leaves its `own` legacy, and has `inherited` one once it has been asked to `claim`."""

    def __init__(self) -> None:
        self.own, self.inherited = Legacy(), Legacy()
        self._may_claim = self._may_leave_copies = local.graph is None

    def claim(self) -> Legacy:
        """Not before it is needed: in `with Tape() as tape`, the last one goes after this opens."""
        if self._may_claim:
            self._may_claim, pool = False, pool_of(get_current_device())
            self.inherited = pool.inherit() or self.inherited
            self.own.sweep = self.inherited.sweep
            pool.bequeath(self, self.own)
        return self.inherited

    def finish(self) -> None:
        """Drop what has not been taken."""
        self._may_claim, self.inherited = False, Legacy()

    def blank(self, site: Site, stream: Stream) -> DeviceArray:
        """An array in which to save `site`. On the stream that last used it, it needs no fence."""
        if stream is not self.own.stream:
            self.note_use(stream)
        if spares := self.inherited.copies.get(site.form):
            array = spares.pop()
        else:
            self.inherited.copies.clear()  # Memory may be short.
            array = blank_like(site, site.start, site.end, stream)
        if self._may_leave_copies:
            self.own.copies[site.form].append(array)
        return array

    def note_use(self, stream: Stream) -> None:
        """Work on the saved arrays is about to be queued on `stream`."""
        is_ordinary = not (stream.external or stream.graph)
        if not (is_ordinary and stream is self.claim().stream):
            self.inherited.copies.clear()
        if not is_ordinary or self.own.stream not in (None, stream):
            self._may_leave_copies = False
            self.own.copies.clear()
        self.own.stream = stream if self._may_leave_copies else None

"""Leaves the zeroing of a large shadow to the launch that next adds to it, where that can do it.

That launch then stores where it would have added. It serves a new shadow, and the elements that a
later launch wrote. See `passes/gradients/footprints.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ptxjit.library.gradients.backward import Derived
from ptxjit.library.gradients.entries import Launch, Step
from ptxjit.library.gradients.images import Image
from ptxjit.library.gradients.sites import Site
from ptxjit.passes.gradients.footprints import Margins, covers

# Each box takes a kernel of its own, which smaller shadows would not repay.
LEAST_BYTES = 1 << 20
_WIDEST_MARGIN = 8
_MOST_STEPS_AHEAD = 8


class Clearing:
    """Ask for the plan of each step in turn, just before it runs."""

    def __init__(self, steps: Sequence[Step], shadows: Image) -> None:
        self._steps, self._shadows = steps, shadows
        self._owed: dict[int, list[tuple[int, Margins]]] = {}  # By the index of the step.

    def plan_of(self, index: int) -> Any:
        _, entry, _, plan = self._steps[index]
        if type(plan) is not Derived:
            return plan
        assert isinstance(entry, Launch)
        stale, sites = self._owed.pop(index, []), entry.sites
        for at in plan.clearable:
            site = sites[at]
            if site.region not in self._shadows and site.end - site.start >= LEAST_BYTES:
                whole = ((0, 0),) * len(site.shape)
                if self._taker(index, site, whole) == at and self._shadows.add_unzeroed(site):
                    stale.append((at, whole))
        left = [at for at in plan.footprints if self._hand_on(index, entry, plan, at)]
        return plan.adapted(tuple(left), tuple(sorted(stale))) if left or stale else plan

    def _hand_on(self, index: int, entry: Launch, plan: Derived, at: int) -> bool:
        """Have the next step that uses an array's shadow zero what `entry` wrote, if it can."""
        site = entry.sites[at]
        if site.end - site.start < LEAST_BYTES:
            return False
        margins = entry.margins(plan.footprints[at], at)
        if margins is None or max(map(max, margins)) > _WIDEST_MARGIN:
            return False
        near = site.overlapping
        for later in range(index + 1, min(index + 1 + _MOST_STEPS_AHEAD, len(self._steps))):
            _, user, active, _ = self._steps[later]
            if not near.isdisjoint(map(user.sites.get, active)):
                if (taker := self._taker(later, site, margins)) is not None:
                    self._owed.setdefault(later, []).append((taker, margins))
                return taker is not None
        return False

    def _taker(self, index: int, site: Site, margins: Margins) -> int | None:
        """Which of a step's arrays `site` is, if the step can start by zeroing that box."""
        _, entry, active, plan = self._steps[index]
        near = site.overlapping
        at, *others = [at for at in active if entry.sites[at] in near]
        if type(plan) is not Derived or others or entry.sites[at] is not site:
            return None
        assert isinstance(entry, Launch)
        placement = plan.clearable.get(at)
        return at if placement and covers(placement, site.shape, entry.threads, margins) else None

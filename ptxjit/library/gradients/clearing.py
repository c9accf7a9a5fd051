"""Leaves the zeroing of a large shadow to the launch that next adds to it, where that can do it.

That launch then stores where it would have added. It serves a new shadow, and the elements that a
later launch wrote. See `passes/gradients/footprints.py`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ptxjit.library.gradients.backward import Boxes, Derived
from ptxjit.library.gradients.entries import NONE, Launch, Step
from ptxjit.library.gradients.images import Image
from ptxjit.library.gradients.sites import Site
from ptxjit.passes.gradients.footprints import Margins, covers

# Each box takes a kernel of its own, which smaller shadows would not repay.
LEAST_BYTES = 1 << 20
_WIDEST_MARGIN = 8
_MOST_STEPS_AHEAD = 8


class _Handover(NamedTuple):
    """What a step leaves to later ones. It holds wherever its `values` and those `ahead` do."""

    values: list[Any]
    ahead: list[Step]
    left: tuple[int, ...]  # Its own arrays.
    boxes: list[tuple[int, tuple[int, Margins]]]  # With how many steps later each is zeroed.


class Clearing:
    """Ask for the plan of each step in turn, just before it runs."""

    def __init__(self, steps: list[Step], shadows: Image) -> None:
        self._steps, self._shadows = steps, shadows
        self._owed: dict[int, Boxes] = {}  # By the index of the step.
        self._seen: set[Step] = set()

    def plan_of(self, index: int, entry: Any) -> Any:
        step, following = self._steps[index], index + 1
        if type(step.plan) is not Derived:
            return step.plan
        stale, zeroed = self._owed.pop(index, ()), NONE
        if step not in self._seen:
            self._seen.add(step)
            stale += self._new_shadows(step)
            zeroed = frozenset(at for at in step.plan.storing if self._is_new(step.entry.sites[at]))
        known = step.handover
        if not (
            known
            and known.values == entry.values
            and known.ahead == self._steps[following : following + len(known.ahead)]
        ):
            known = step.handover = self._hand_over(index, entry)
        for distance, box in known.boxes:
            self._owed[index + distance] = *self._owed.get(index + distance, ()), box
        return step.plan.adapted(known.left, stale, zeroed)

    def _is_new(self, site: Site) -> bool:
        """Whether it is large, and has no shadow yet."""
        return site.region not in self._shadows and site.end - site.start >= LEAST_BYTES

    def _new_shadows(self, step: Step) -> Boxes:
        """Make those that the step can zero for itself."""
        boxes = []
        for at in step.plan.clearable:
            site = step.entry.sites[at]
            if self._is_new(site):
                whole = ((0, 0),) * len(site.shape)
                if _taker(step, site, whole) == at and self._shadows.add_unzeroed(site):
                    boxes.append((at, whole))
        return tuple(boxes)

    def _hand_over(self, index: int, entry: Launch) -> _Handover:
        """Have the next step that uses a shadow zero what `entry` wrote there, if it can."""
        ahead = self._steps[index + 1 : index + 1 + _MOST_STEPS_AHEAD]
        left, boxes = [], []
        for at, footprint in self._steps[index].plan.footprints.items():
            site = entry.sites[at]
            margins = entry.margins(footprint, at) if site.end - site.start >= LEAST_BYTES else None
            if margins is None or max(map(max, margins)) > _WIDEST_MARGIN:
                continue
            for distance, step in enumerate(ahead, 1):
                if not site.overlapping.isdisjoint(map(step.entry.sites.get, step.active)):
                    if (taker := _taker(step, site, margins)) is not None:
                        left.append(at)
                        boxes.append((distance, (taker, margins)))
                    break
        farthest = max((distance for distance, _ in boxes), default=0)
        return _Handover(entry.values, ahead[:farthest] if boxes else ahead, tuple(left), boxes)


def _taker(step: Step, site: Site, margins: Margins) -> int | None:
    """Which of a step's arrays `site` is, if the step can start by zeroing that box."""
    entry, near = step.entry, site.overlapping
    at, *others = [at for at in step.active if entry.sites[at] in near]
    if type(step.plan) is not Derived or others or entry.sites[at] is not site:
        return None
    assert isinstance(entry, Launch)
    placement = step.plan.clearable.get(at)
    return at if placement and covers(placement, site.shape, entry.threads, margins) else None

"""Chooses the backward pass of one launch, for a library that chains launches by itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ptxjit.library.gradients.backward import (
    Derived,
    Indices,
    Pairs,
    Plan,
    flows_of,
    plan_for,
    reached,
    threads_along,
)
from ptxjit.library.gradients.calls import Form
from ptxjit.library.gradients.elements import shadow_element
from ptxjit.passes.gradients.footprints import covers
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.memory.layouts import Shape
from ptxjit.types import Element, bfloat16, float16

_HALVES = float16, bfloat16


def influenced(form: Form, sources: Indices, overlapping: Pairs) -> Indices:
    """The arrays that depend on `sources` after the launch, those included."""
    return reached(sources, _paths(form, overlapping))


class Backward(NamedTuple):
    """`shadows` has the type of the shadow of each array that needs one.

    Those that are `blank` may start with anything in them, since the plan fills them.
    """

    plan: Plan
    shadows: dict[int, Element]
    blank: Indices


def backward_between(
    form: Form,
    sources: Indices,
    seeded: Indices,
    overlapping: Pairs,
    shape: LaunchShape,
    extents: Mapping[int, Shape],
    sharing: Indices = frozenset(),
) -> Backward | None:
    """What gives the gradients of `sources` before the launch, from those of `seeded` after it.

    `extents` has the shape of each array that would fill its shadow. The shadows of those in
    `sharing` are views of one another's memory.
    """
    paths = _paths(form, overlapping)
    active = reached(sources, paths) & reached(seeded, paths, backwards=True)
    if not active:
        return None
    plan = plan_for(form, active, overlapping, shape, active - sources)
    own: dict[int, Any] = {at: form.parameters[at].element for at in active}
    # The library wants gradients in their arrays' types, so only a long sum repays converting.
    narrow = frozenset(at for at in active - plan.summed - sharing if own[at] in _HALVES)
    if narrow:
        plan = plan_for(form, active, overlapping, shape, active - sources, narrow)
    shadows = {at: each if at in narrow else shadow_element(each) for at, each in own.items()}
    if not isinstance(plan, Derived):
        return Backward(plan, shadows, frozenset())
    new, threads = active - seeded - sharing, threads_along(shape)
    placed = new & plan.clearable.keys() & extents.keys()
    blank = frozenset(at for at in placed if covers(plan.clearable[at], extents[at], threads))
    stale = tuple((at, ((0, 0),) * len(extents[at])) for at in sorted(blank))
    return Backward(plan.adapted((), stale, new & plan.storing - blank), shadows, blank)


def _paths(form: Form, overlapping: Pairs) -> Pairs:
    if not overlapping:
        return flows_of(form)
    shared = {pair for pair in overlapping if form.real.issuperset(pair)}
    return flows_of(form) | shared | {(other, one) for one, other in shared}

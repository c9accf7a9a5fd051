"""Chooses the backward pass of one launch, for a library that chains launches by itself."""

from __future__ import annotations

from typing import Any, NamedTuple

from ptxjit.library.gradients.backward import Indices, Pairs, Plan, flows_of, plan_for, reached
from ptxjit.library.gradients.calls import Form
from ptxjit.library.gradients.elements import shadow_element
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.types import Element, bfloat16, float16

_HALVES = float16, bfloat16


def influenced(form: Form, sources: Indices, overlapping: Pairs) -> Indices:
    """The arrays that depend on `sources` after the launch, those included."""
    return reached(sources, _paths(form, overlapping))


class Backward(NamedTuple):
    """`shadows` has the type of the shadow of each array that needs one."""

    plan: Plan
    shadows: dict[int, Element]


def backward_between(
    form: Form,
    sources: Indices,
    seeded: Indices,
    overlapping: Pairs,
    shape: LaunchShape,
    sharing: Indices = frozenset(),
) -> Backward | None:
    """What gives the gradients of `sources` before the launch, from those of `seeded` after it.

    The shadows of those in `sharing` are views of one another's memory.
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
    return Backward(plan, {at: e if at in narrow else shadow_element(e) for at, e in own.items()})


def _paths(form: Form, overlapping: Pairs) -> Pairs:
    if not overlapping:
        return flows_of(form)
    shared = {pair for pair in overlapping if form.real.issuperset(pair)}
    return flows_of(form) | shared | {(other, one) for one, other in shared}

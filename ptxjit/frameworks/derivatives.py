"""Chooses the backward pass of one launch, for a library that chains launches by itself."""

from __future__ import annotations

from ptxjit.library.gradients.backward import Indices, Pairs, Plan, flows_of, plan_for, reached
from ptxjit.library.gradients.calls import Form
from ptxjit.runtime.devices.launch_shape import LaunchShape


def influenced(form: Form, sources: Indices, overlapping: Pairs) -> Indices:
    """The arrays that depend on `sources` after the launch, those included."""
    return reached(sources, _paths(form, overlapping))


def plan_between(
    form: Form, sources: Indices, seeded: Indices, overlapping: Pairs, shape: LaunchShape
) -> tuple[Indices, Plan | None]:
    """The arrays that need shadows, and the plan if any does.

    It gives the gradients of `sources` before the launch, from those of `seeded` after it.
    """
    paths = _paths(form, overlapping)
    active = reached(sources, paths) & reached(seeded, paths, backwards=True)
    if not active:
        return active, None
    return active, plan_for(form, active, overlapping, shape, spent=active - sources)


def _paths(form: Form, overlapping: Pairs) -> Pairs:
    if not overlapping:
        return flows_of(form)
    shared = {pair for pair in overlapping if form.real.issuperset(pair)}
    return flows_of(form) | shared | {(other, one) for one, other in shared}

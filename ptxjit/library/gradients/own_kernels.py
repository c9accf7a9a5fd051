"""Backward kernels of the user's own, which see their globals as they were at the launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ptxjit.analysis.effects import pointer_roots
from ptxjit.errors import GradientError, PtxjitError
from ptxjit.intrinsics.memory.tables import CAPTURED, Resident
from ptxjit.ir.nodes import Function
from ptxjit.library.gradients.elements import holds_floats, shadow_element
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.dispatch.dispatcher import Dispatcher
from ptxjit.runtime.dispatch.specialisation import Specialisation
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.memory.pools import Memory
from ptxjit.runtime.passing.transfers import HostArray


class Rule(NamedTuple):
    kernel: Kernel
    residents: list[Resident]  # The device arrays that it captures and only reads.


def bind_rule(forward: Dispatcher, bound: Sequence[Any], flat: Sequence[Any]) -> Rule:
    """The derivative for a launch on `bound`, which are `flat` once tuples are taken apart.

    It is typed now, which reads its globals. The forward kernel then watches those as its own.
    """
    kernel: Kernel = forward.derivative
    if kernel.dispatcher.follows_globals:
        kernel = forward.notes.setdefault(Rule, kernel.with_globals_of(forward))
    arrays = (each for each in flat if isinstance(each, DeviceArray | HostArray))
    shadows = [_shadow_like(each) for each in arrays if holds_floats(each.element)]
    dispatcher = kernel.dispatcher
    try:
        values = dispatcher.parameters.bind([*bound, *shadows], {})
        typed = dispatcher.choose(dispatcher.arguments(values))
    except PtxjitError:  # It is for the backward pass to raise, if it needs this kernel.
        return Rule(kernel, [])
    finally:
        forward.forget_plans()
    written = _written_residents(typed)
    return Rule(kernel, [each for each in residents_of(typed) if each not in written])


def _shadow_like(array: DeviceArray | HostArray) -> DeviceArray:
    """It has a type and a shape, and no memory."""
    element = shadow_element(array.element)
    strides = tuple(step * element.itemsize // array.element.itemsize for step in array.strides)
    return DeviceArray(Memory(get_current_device()), 0, element, array.shape, strides)


def residents_of(kernel: Specialisation) -> list[Resident]:
    """The device arrays that it captures."""
    nodes = kernel.typed.nodes() if kernel.outline.depends_on_device else ()
    return [node.attr for node in nodes if node.op is CAPTURED]


def _written_residents(kernel: Specialisation) -> set[Resident]:
    if not kernel.outline.depends_on_device:
        return set()
    roots = pointer_roots(kernel.typed)
    pointers = (arg for node in kernel.typed.nodes() if node.op.writes for arg in node.args)
    return {root.attr for arg in pointers for root in roots.get(arg, ()) if root.op is CAPTURED}


def refuse_bypassed_derivative(caller: str, typed: Function) -> None:
    """A backward kernel is a whole launch, and cannot stand for one call in another kernel."""
    if typed.bypassed_derivative is not None:
        name, span = typed.bypassed_derivative
        raise GradientError(
            f"`{name}` has its own backward kernel, which serves its launches but not this call",
            span,
            f"launch it, or give `{caller}` a derivative too; "
            f"to differentiate its body instead, call `{name}.py_func`",
        )

"""One launch as a pure function of JAX arrays, with a derived gradient.

Each array is a value of its own to JAX, so no two overlap unless both are only read.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from ptxjit.errors import GradientError
from ptxjit.frameworks import nesting
from ptxjit.frameworks.derivatives import Backward, backward_between, influenced
from ptxjit.frameworks.xla.primitive import Primitive, Slot, varying_as
from ptxjit.frameworks.xla.scalars import hides_a_derivative
from ptxjit.library.gradients.backward import Indices, Plan, needs_of
from ptxjit.library.gradients.calls import Call
from ptxjit.library.gradients.elements import is_float
from ptxjit.memo import cached_property
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.data.arrays import DeviceArray
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.queueing.streams import Stream

_APART: frozenset[tuple[int, int]] = frozenset()


class Operation:
    """`apply` takes an array or None for each slot, and lists those that are written.

    A `shape` of None is a launch of no threads.
    """

    def __init__(
        self,
        kernel: Kernel,
        shape: LaunchShape | None,
        template: Sequence[Any],
        slots: Sequence[Slot],
    ) -> None:
        # As with any function that JAX traces, the globals are those of the trace.
        self._users_kernel, self._kernel = kernel, kernel.with_globals_of(kernel.dispatcher)
        self._shape = shape
        self._template = template
        self._slots = slots
        self._results = [hole for hole, slot in enumerate(slots) if slot.is_result]
        self._backwards: dict[tuple[Indices, Indices], _Backward | None] = {}
        self._description = f"{kernel.__module__}.{kernel.__qualname__} {shape}"
        self.apply: Any = self._unchanged
        if shape is not None:
            self._forward = Primitive(self._launch, slots, self._description)
            self.apply = jax.custom_vjp(lambda *arrays: self._forward(arrays))
            self.apply.defvjp(self._forward_and_save, self._backward, symbolic_zeros=True)

    def _unchanged(self, *arrays: Any) -> list[Any]:
        pairs = ((arrays[hole], self._slots[hole]) for hole in self._results)
        return [jnp.zeros(slot.shape, slot.element.dtype) if a is None else a for a, slot in pairs]

    def _launch(self, arrays: Sequence[DeviceArray], stream: Stream) -> None:
        launcher, args, kwargs = self._bound(arrays, stream)
        launcher(*args, **kwargs)
        self._users_kernel.dispatcher.last = self._kernel.dispatcher.last  # For `explain`.

    def _bound(self, arrays: Sequence[DeviceArray], stream: Any = 0) -> tuple[Any, Any, Any]:
        assert self._shape is not None
        grid, block, shared_bytes = self._shape
        values = nesting.filled(self._template, arrays)
        launcher = self._kernel[grid, block, stream, shared_bytes]
        return launcher, *self._kernel.dispatcher.parameters.unbind(values)

    @cached_property
    def _model(self) -> tuple[Call, list[int]]:
        """A call on stand-ins, and its index for each slot."""
        stand_ins = [slot.array(get_current_device()) for slot in self._slots]
        call = Call.of(*self._bound(stand_ins))
        indices = {id(array): at for at, array in call.arrays.items()}
        return call, [indices[id(each)] for each in stand_ins]

    def _forward_and_save(self, *primals: Any) -> tuple[list[Any], Any]:
        call, indices = self._model
        if hides_a_derivative(self._kernel):
            raise GradientError(
                f"`{call.form.name}` has its own derivative, which cannot take a traced number",
                hint="pass a Python number, or an array of one element",
            )
        # Only the structure of what is saved may be anything but an array.
        sources = {hole: () for hole, each in enumerate(primals) if each and each.perturbed}
        varied = influenced(call.form, frozenset(indices[hole] for hole in sources), _APART)
        if not varied.issubset(indices):
            raise GradientError(
                f"`{call.form.name}` writes values that have a gradient to a captured array, "
                "where JAX cannot follow them",
                hint="pass the device array as an argument",
            )
        arrays = [None if each is None else each.value for each in primals]
        results = self._forward(arrays)
        before, after = needs_of(call.form, _APART, call.shape)
        later = list(arrays)
        for hole, result in zip(self._results, results, strict=True):
            later[hole] = result
        saved = [
            earlier if at in before else then if at in after else None
            for at, earlier, then in zip(indices, arrays, later, strict=True)
        ]
        return results, (saved, sources)

    def _backward(self, residuals: Any, upstream: Sequence[Any]) -> tuple[Any, ...]:
        (saved, sources), (call, indices) = residuals, self._model
        seeds = {
            hole: each
            for hole, each in zip(self._results, upstream, strict=True)
            if not isinstance(each, SymbolicZero) and indices[hole] in call.form.real
        }
        key = frozenset(indices[at] for at in sources), frozenset(indices[at] for at in seeds)
        if key not in self._backwards:
            extents = {at: slot.shape for at, slot in zip(indices, self._slots, strict=True)}
            found = backward_between(call.form, *key, _APART, call.shape, extents)
            held = [each is not None for each in saved]
            description = f"{self._description} {sorted(key[0])} {sorted(key[1])}"
            self._backwards[key] = (
                _Backward(call, indices, self._slots, held, found, description)
                if found is not None
                else None
            )
        backward = self._backwards[key]
        gradients = {} if backward is None else backward(saved, seeds)
        return tuple(gradients.get(at) if at in sources else None for at in range(len(saved)))


class _Backward:
    """Its slots are those of the launch, and then a shadow for each array that needs one."""

    def __init__(
        self,
        call: Call,
        indices: Sequence[int],
        slots: Sequence[Slot],
        held: Sequence[bool],
        backward: Backward,
        description: str,
    ) -> None:
        plan, active, blank = backward
        form, needed = call.form, plan.before | plan.after
        self._slots = slots
        self._shadowed = [hole for hole, at in enumerate(indices) if at in active]
        if not all(is_float(slots[hole].element) for hole in self._shadowed):
            raise GradientError(
                f"`{form.name}` has no gradient in JAX, since it works on complex numbers"
            )
        if not (form.written | needed).issubset(indices):
            raise GradientError(
                f"`{form.name}` has no gradient in JAX, which cannot save a captured array",
                hint="pass the device array as an argument",
            )
        # An output that had no first value can hold anything, but it does need memory.
        given = [
            slot._replace(
                is_operand=at in needed and is_held, is_result=at in needed and not is_held
            )
            for at, slot, is_held in zip(indices, slots, held, strict=True)
        ]
        self._shadows = [
            Slot(active[at], slots[hole].shape, at not in blank, at in plan.changed)
            for hole, at in enumerate(indices)
            if at in active
        ]
        work = functools.partial(_run, call, indices, [indices[h] for h in self._shadowed], plan)
        self._primitive = Primitive(work, [*given, *self._shadows], description)

    def __call__(self, saved: Sequence[Any], seeds: dict[int, Any]) -> dict[int, Any]:
        """The gradient for each slot that has a shadow."""
        shadows = [
            seeds[hole].astype(dtype) if hole in seeds else jnp.zeros(slot.shape, dtype)
            for hole, slot in zip(self._shadowed, self._shadows, strict=True)
            for dtype in [slot.element.dtype]
        ]
        shadows = varying_as([*saved, *shadows], shadows)
        changed = [place for place, slot in enumerate(self._shadows) if slot.is_result]
        if changed:
            results = self._primitive([*saved, *shadows])[-len(changed) :]
            for place, result in zip(changed, results, strict=True):
                shadows[place] = result
        return {
            hole: shadow.astype(self._slots[hole].element.dtype)
            for hole, shadow in zip(self._shadowed, shadows, strict=True)
        }


def _run(
    call: Call,
    indices: Sequence[int],
    shadowed: Sequence[int],
    plan: Plan,
    arrays: Sequence[DeviceArray],
    stream: Stream,
) -> None:
    values = list(call.values)
    for at, array in zip(indices, arrays, strict=False):
        values[at] = array
    plan.run(values, dict(zip(shadowed, arrays[len(indices) :], strict=True)), call.shape, stream)

"""Reads the arguments of `jax_call`, and finds the operation for launches like theirs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ptxjit.errors import ArgumentError, TypingError
from ptxjit.frameworks import nesting
from ptxjit.frameworks.xla.operations import Operation
from ptxjit.frameworks.xla.primitive import Slot, varying_as
from ptxjit.frameworks.xla.scalars import loading_numbers
from ptxjit.runtime.backend import get_current_device
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.launcher import ForAll, Launcher
from ptxjit.types import from_dtype

_operations: dict[Hashable, Operation] = {}


def call(launcher: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if not isinstance(launcher, Launcher | ForAll):
        raise ArgumentError(
            f"`jax_call` takes `kernel[grid, block]` or `kernel.forall(n)`, not {launcher!r}"
        )
    kernel = launcher._kernel
    assert isinstance(kernel, Kernel)
    values = kernel.dispatcher.parameters.bind(args, kwargs)
    template, arrays = nesting.split(values, (jax.Array, np.ndarray, jax.ShapeDtypeStruct))
    arrays = [each if _is_blank(each) else jnp.asarray(each) for each in arrays]
    slots = [Slot(from_dtype(a.dtype), a.shape, not _is_blank(a), _is_blank(a)) for a in arrays]
    numbers = [at for at, slot in enumerate(slots) if slot.is_operand and not slot.shape]
    if numbers:
        kernel = loading_numbers(kernel, template, numbers)
    try:
        operation = _operation_for(launcher, kernel, template, slots)
    except TypingError as error:
        if numbers:
            error.add_note(
                "A JAX array with no axes is passed as a number; an array needs an axis."
            )
        raise
    operands = [None if _is_blank(each) else each for each in arrays]
    results = operation.apply(*varying_as(operands, operands))
    return results[0] if len(results) == 1 else tuple(results)


def _is_blank(array: Any) -> bool:
    return isinstance(array, jax.ShapeDtypeStruct)


def _operation_for(
    launcher: Launcher | ForAll, kernel: Kernel, template: Sequence[Any], slots: Sequence[Slot]
) -> Operation:
    stand_ins = [slot.array(get_current_device()) for slot in slots]
    values = nesting.filled(template, stand_ins)
    arguments = kernel.dispatcher.arguments(values)
    specialisation = kernel.dispatcher.choose(arguments)
    holes = {id(array): number for number, array in enumerate(stand_ins)}
    slots = list(slots)
    for position, name, array in arguments.arrays(specialisation.parameters):
        if (at := holes.get(id(array))) is None:
            raise ArgumentError(f"argument `{name}` must be a JAX array; use `jnp.from_dlpack`")
        is_written = position in specialisation.effects.written
        if not (is_written or slots[at].is_operand):
            raise ArgumentError(f"argument `{name}` has no value, but the kernel never writes it")
        slots[at] = slots[at]._replace(is_result=is_written)
    if not any(slot.is_result for slot in slots):
        raise ArgumentError(f"`{kernel.__name__}` writes no argument, so it would have no result")
    shape = _shape_of(launcher, kernel, values)
    key = specialisation, shape, nesting.key_of(template), tuple(slots)
    if key not in _operations:
        _operations[key] = Operation(kernel, shape, template, slots)
    return _operations[key]


def _shape_of(
    launcher: Launcher | ForAll, kernel: Kernel, values: tuple[Any, ...]
) -> LaunchShape | None:
    """None for a launch of no threads."""
    if isinstance(launcher, ForAll):
        extents = launcher._extents
        if not all(extents):
            return None
        own = ForAll(kernel, extents, launcher._block, launcher._stream, launcher._shared_bytes)
        launcher = own._launcher(*kernel.dispatcher.parameters.unbind(values))
    shape, stream = launcher._unpacked()
    if stream is not None:
        raise ArgumentError("`jax_call` launches on XLA's stream, so the launch can name no other")
    return shape

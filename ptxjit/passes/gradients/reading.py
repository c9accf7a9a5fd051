"""From a typed kernel to its guarded form, and what is known of its accesses."""

from __future__ import annotations

from collections.abc import Collection

from ptxjit.ir.facts import Dims
from ptxjit.ir.nodes import Function
from ptxjit.passes.gradients.accumulators import hold_accumulators
from ptxjit.passes.gradients.extremes import shorten_extremes
from ptxjit.passes.gradients.flat_indices import split_flat_indices
from ptxjit.passes.gradients.flattening import flatten
from ptxjit.passes.gradients.indices import array_arguments, flattened_arrays
from ptxjit.passes.gradients.memory import MemoryUse
from ptxjit.passes.gradients.preparation import prepare


def read_kernel(
    typed: Function,
    overlapping: Collection[tuple[int, int]] = (),
    block: Dims | None = None,
    grid: Dims | None = None,
) -> MemoryUse:
    kernel = flatten(prepare(typed, block, grid), are_disjoint=not overlapping)
    params = kernel.params
    arrays = {params[at]: array for at, array in array_arguments(typed.signature.args)}
    flattened = {params[at] for at in flattened_arrays(typed)}
    pairs = [(params[first], params[second]) for first, second in overlapping]
    return MemoryUse(kernel, arrays, flattened, pairs, block, grid)


def simplified(memory: MemoryUse) -> MemoryUse:
    """Rewrites the kernel, in ways that hold only if `memory` knows of every overlap."""
    memory.reuse_values(memory.kernel.body)
    hold_accumulators(memory.afresh())
    shorten_extremes(memory.kernel)
    memory = memory.afresh()
    split_flat_indices(memory)
    return memory.afresh()

"""A forward kernel that also saves arrays, which spares a copy's launch and its reading.

    saved[i] = a[i]
    ...                 # The kernel itself.

Each thread copies the element at its own position. That is its old value so long as no other thread
writes it, which holds of every array that a backward kernel can clear.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import Block, Function, Node
from ptxjit.ir.writer import Writer
from ptxjit.library.gradients import backward
from ptxjit.library.gradients.calls import Form, Parameter
from ptxjit.passes.gradients.footprints import Extents, Placement, covers
from ptxjit.passes.scalar.simplify import substitute
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.kernel import Kernel
from ptxjit.types import int32, int64

_MOST_REMEMBERED = 256


def saving_kernel(
    form: Form, shape: LaunchShape, saved: tuple[tuple[int, Extents], ...]
) -> Kernel | None:
    """It takes a call's values, and then an array for a copy of each that is `saved`.

    Those are given by index and shape. No array that the launch writes may overlap another.
    """
    known: dict[Any, Kernel | None] = form.plans.setdefault(saving_kernel, {})
    if (shape, saved) not in known:
        if len(known) == _MOST_REMEMBERED:
            known.clear()
        placements = backward.placements_of(form, shape) if _is_plain(form) else {}
        threads, kernel = backward.threads_along(shape), None
        if all(at in placements and covers(placements[at], each, threads) for at, each in saved):
            kernel = _kernel_for(form, shape, {at: placements[at] for at, _ in saved})
        known[shape, saved] = kernel
        return kernel
    return known.get((shape, saved))


def _is_plain(form: Form) -> bool:
    """In other kernels, a copy would keep the optimiser from its rewrites."""
    nodes, options = form.typed.nodes(), form.options
    cooperates = any(node.op.waits or node.op.opaque or node.op is ops.ATOMIC for node in nodes)
    has_loops = any(loop_nest(form.typed.blocks()).nested())
    return not (cooperates or has_loops or options.debug or options.sanitize)


def _kernel_for(form: Form, shape: LaunchShape, saved: Mapping[int, Placement]) -> Kernel:
    key = _kernel_for, shape.block, *saved.items()
    if key not in form.plans:
        originals = (form.parameters[at] for at in saved)
        added = [each._replace(name=f"saved_{each.name}") for each in originals]
        placements = {form.positions[at]: placement for at, placement in saved.items()}
        function = _with_copies(form.typed, shape.block, placements, added)
        options = dataclasses.replace(form.options, launch_bounds=(shape.threads,))
        form.plans[key] = backward.kernel_of(function, [*form.parameters, *added], options)
    kernel: Kernel = form.plans[key]
    return kernel


def _with_copies(
    typed: Function, block: Dims, placements: Mapping[int, Placement], added: list[Parameter]
) -> Function:
    function, entry = typed.copy(), Block()
    body, signature = function.entry, function.signature
    entry.params = [param.with_args(()) for param in body.params]
    substitute(function, dict(zip(body.params, entry.params, strict=True)))
    out = Writer(entry)
    out.span = next((node.span for node in function.nodes() if node.span), None)
    for (position, placement), (_, type, _) in zip(placements.items(), added, strict=True):
        leaves = entry.params[position:][: len(type.leaves)]
        more = [each.with_args(()) for each in leaves]
        for each in more:
            each.attr = None
        entry.params += more
        # The copy has the same extents, and the optimiser should see that.
        source, copy = Value(type, leaves), Value(type, [more[0], *leaves[1:]])
        pairs = zip(*placement, strict=True)
        subscripts = [out.add(_position(out, axis, block), offset) for axis, offset in pairs]
        tests = [
            test
            for subscript, extent in zip(subscripts, arrays.extents(source), strict=True)
            for test in (out.compare(subscript, ">=", 0), out.compare(subscript, "<", extent))
        ]
        out.when(out.all(tests), partial(_copy, out, source, copy, subscripts))
    body.params = []
    out.jump(body)
    function.entry = entry
    function.signature = signature._replace(args=(*signature.args, *(p.type for p in added)))
    return function


def _position(out: Writer, axis: int, block: Dims) -> Node:
    def register(name: str, most: int) -> Node:
        found = out.op(ops.REGISTER, int32, attr=f"{name}.{'xyz'[axis]}", range=(0, most))
        return out.cast(found, int64)

    first = out.mul(register("ctaid", int32.max), block[axis])
    return out.add(first, register("tid", block[axis] - 1))


def _copy(out: Writer, source: Value, copy: Value, subscripts: list[Node]) -> None:
    element = source.type.element
    pointer, target = (arrays.address(out, each, subscripts) for each in (source, copy))
    value = out.op(ops.LOAD, element, pointer, attr=element.alignment)
    out.op(ops.STORE, None, target, value, attr=element.alignment)

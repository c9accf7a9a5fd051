"""What a backward kernel cannot do faithfully is an error at the line that needs it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ptxjit.errors import GradientError
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, is_float
from ptxjit.passes.gradients.convergence import COLLECTIVES
from ptxjit.passes.gradients.flattening import ACCESSES
from ptxjit.passes.gradients.form import Kernel, Repeat, nodes_in, root_of, steps_in
from ptxjit.passes.gradients.memory import MemoryUse, is_declared
from ptxjit.passes.gradients.preparation import FLOAT_SHUFFLE
from ptxjit.passes.gradients.shadows import (
    Shadows,
    is_addition,
    is_extreme,
    is_overwrite,
    moved_type,
)
from ptxjit.passes.gradients.slices import Slice
from ptxjit.passes.gradients.slopes import function_of, rule_for
from ptxjit.types import Number, Tuple

_OWN_DERIVATIVE = "supply a derivative of your own, or stop the gradient before this"
_TWO_LAUNCHES = "store what it gives in one launch, and use that in the next"


def _describe(node: Node) -> str:
    if (function := function_of(node)) is not None:
        return "a function of complex numbers" if function[0] == "complex" else f"`{function[0]}`"
    if node.op is ops.ATOMIC:
        return "an atomic operation"
    for prefix, words in (
        ("ptx", "inline PTX"),
        ("source_address", "an asynchronous copy"),
        ("copy_", "an asynchronous copy"),
        ("call", "linked code"),
        ("tile", "an operation on tiles"),
        ("compare_and_swap", "compare-and-swap"),
        ("atomic_load", "`atomic.load`"),
        ("active_mask", "`activemask()`"),
        ("malloc", "an array on the heap"),
    ):
        if node.op.name.startswith(prefix):
            return words
    return f"`{node.op}`"


def check_derivatives(shadows: Shadows, active: set[Node]) -> None:
    """Everything that a gradient passes through must have a derivative."""
    memory = shadows.memory
    nodes = nodes_in(memory.kernel.body)
    # Outside code is the better thing to report, if bits go into it or come out.
    for node in sorted(nodes, key=lambda node: not node.op.opaque):
        written = memory.roots_reached(node) if node.op.writes else []
        if node.op in ACCESSES:
            if node in active or not active.isdisjoint(written):
                _check_access(shadows, active, node)
        elif not active.isdisjoint(written) or (node in active and not _has_derivative(node)):
            if node.op in (ops.BITCAST, ops.SHUFFLE, ops.SELECT, ops.CAST):
                raise _through_bits(node)
            raise GradientError(f"{_describe(node)} has no derivative", node.span, _OWN_DERIVATIVE)


def _has_derivative(node: Node) -> bool:
    if isinstance(node.type, Tuple):
        return function_of(node) is not None  # Each result has a rule of its own.
    return is_float(node) and (node.op in (ops.SELECT, FLOAT_SHUFFLE) or bool(rule_for(node)))


def _through_bits(node: Node) -> GradientError:
    return GradientError(
        "a gradient cannot pass through the bits of a float", node.span, _OWN_DERIVATIVE
    )


def _check_access(shadows: Shadows, active: set[Node], node: Node) -> None:
    root, type = root_of(node.args[0]), moved_type(node)
    if root not in shadows.given and not is_declared(root):
        raise GradientError(
            "a gradient can pass only through arguments, and through shared and local arrays",
            node.span,
            "pass this memory to the kernel as an array",
        )
    if not getattr(type, "is_float", False) and (node in active or node.args[-1] in active):
        raise _through_bits(node)
    element = shadows.memory.arrays[root].element if root in shadows.given else None
    is_cleared = is_overwrite(node) and type.is_integral and root not in shadows.widened
    if isinstance(element, Number) and type not in element.leaves and not is_cleared:
        raise GradientError(
            f"a gradient cannot pass through an array of {element} that is viewed as {type}",
            node.span,
        )
    if node.op is ops.ATOMIC and node in active:
        raise GradientError(
            "the result of an atomic operation has no derivative, since it depends on the order "
            "in which threads arrive",
            node.span,
            "read the array after a barrier, or in the next launch",
        )
    if is_extreme(node) and root not in shadows.contested:
        raise GradientError(
            "an atomic minimum or maximum has a derivative only on an argument that the kernel "
            "uses in no other way, and only of values that round alike on every run",
            node.span,
            "within a block use `block.reduce`, and turn `fastmath` off",
        )


def check_replay(memory: MemoryUse, replay: Slice) -> None:
    """Everything that runs again must give what it gave the first time, and do no harm."""
    for node in replay.values:
        if not (node.op.pure or node.op is ops.LOAD or node.op in COLLECTIVES):
            raise GradientError(
                f"the gradient needs the result of {_describe(node)}, "
                "which may differ when the kernel is run again",
                node.span,
                _TWO_LAUNCHES,
            )
        is_awaited = node in memory.kernel.polls and not memory.writes_near(root_of(node.args[0]))
        if is_awaited:
            raise GradientError("the gradient needs a value that a loop waits for", node.span)
        if node.op is ops.LOAD and memory.is_unknown(root_of(node.args[0])):
            raise GradientError(
                "the gradient needs this value, but its memory may have changed by then",
                node.span,
                "pass this memory to the kernel as an array",
            )
    for node in replay.effects:
        roots = memory.roots_reached(node)
        are_ours = all(root in memory.arrays or is_declared(root) for root in roots)
        if roots and not (node.op in ACCESSES and are_ours):
            raise GradientError(
                "the gradient needs what is written here, but this cannot be run again",
                node.span,
                _TWO_LAUNCHES,
            )


def check_synchronisation(memory: MemoryUse, roots: Iterable[Node]) -> None:
    """Only barriers can be run backward, so nothing else may order the accesses to `roots`."""
    nodes = nodes_in(memory.kernel.body)
    used = {arg for node in nodes for arg in memory.kernel.leaves(node.args)}
    used.update(memory.kernel.leaves(_conditions(memory.kernel)))
    listens = any(
        memory.writes_near(root) and not memory.is_owned(root, accesses)
        for root, accesses in memory.accesses.items()
        if any(
            node in memory.kernel.polls or (node.op.communicates and node in used)
            for node in accesses
        )
    )
    unusual = [
        node
        for node in nodes
        if (listens and node.op in (ops.GIVE_WAY, ops.FENCE))
        or (node.op.opaque and node.op.communicates and not node.op.pure and node.type is None)
    ]
    for root in roots if unusual else ():
        accesses = memory.accesses[root]
        is_steady = not memory.writes_near(root) or all(map(is_addition, accesses))
        if not is_steady and not memory.is_owned(root, accesses):
            raise GradientError(
                "threads may be passing values through memory by a lock, a flag or a fence here, "
                "and a gradient cannot follow them",
                unusual[0].span,
                "use a barrier or `atomic.add`, or split the kernel in two",
            )


def _conditions(kernel: Kernel) -> Iterator[Node]:
    """What the kernel uses other than as the operand of a statement."""
    for step in steps_in(kernel.body):
        yield from step.guard
        if isinstance(step, Repeat):
            yield step.test
            yield from (value for each in step.carried for value in (each.initial, each.following))

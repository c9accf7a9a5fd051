"""Keeps an element that a loop updates in a variable, which leaves no store in that loop.

    out[i] = 0                          total = 0
    for k in range(n):                  for k in range(n):
        out[i] += a[i, k] * x[k]            total += a[i, k] * x[k]
                                        out[i] = total

With no barrier in the loop, no other thread can see the element meanwhile.
"""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, is_float
from ptxjit.passes.gradients.form import Repeat, Statement, nodes_in, root_of
from ptxjit.passes.gradients.memory import MemoryUse


def hold_accumulators(memory: MemoryUse) -> None:
    """It rewrites the kernel's outermost loops, and leaves `memory` out of date."""
    kernel = memory.kernel
    for loop in [step for step in kernel.body if isinstance(step, Repeat)]:
        nodes = nodes_in(loop.body)
        if loop.counter is None or any(node.op.orders for node in nodes):
            continue
        for root, accesses in memory.accesses.items():
            inside = [node for node in accesses if loop in kernel.places[node].loops]
            if memory.is_alone(root) and _is_update(memory, loop, inside):
                _hold(memory, loop, *inside)
    kernel.survey()


def _is_update(memory: MemoryUse, loop: Repeat, accesses: list[Node]) -> bool:
    """Whether they are a load and a store of one element, which every iteration makes."""
    if [node.op for node in accesses] != [ops.LOAD, ops.STORE]:
        return False
    (load, store), places = accesses, [memory.kernel.places[node] for node in accesses]
    is_same = load.args[0] is store.args[0] and load.type is store.args[1].type and is_float(load)
    always = all(each.loops == (loop,) and not each.step.guard for each in places)
    return is_same and always and not memory.kernel.changes_in(loop, load.args[0])


def _hold(memory: MemoryUse, loop: Repeat, load: Node, store: Node) -> None:
    kernel, pointer, body = memory.kernel, load.args[0], memory.kernel.body
    loop.body.remove(kernel.places[store].step)
    if (clearing := _store_before(memory, loop, load)) is not None:
        body.remove(clearing)
        initial, guard = clearing.node.args[1], loop.guard
    else:  # With no iteration, the element need not even exist.
        assert loop.counter is not None
        ends = [
            loop.counter.initial if arg is loop.counter.param else arg for arg in loop.test.args
        ]
        initial = load.with_args([pointer])
        guard = *loop.guard, kernel.formulas.compare(ends[0], loop.test.attr, ends[1])
        body.insert(body.index(loop), Statement(initial, guard))
    total = loop.carry(initial)
    total.following = store.args[1]
    load.op, load.args, load.attr = ops.CAST, [total.param], None
    body.insert(body.index(loop) + 1, Statement(store.with_args([pointer, total.result]), guard))


def _store_before(memory: MemoryUse, loop: Repeat, load: Node) -> Statement | None:
    """The store to that element just where the loop runs, if nothing can see it before the loop."""
    pointer, body = load.args[0], memory.kernel.body
    for step in reversed(body[: body.index(loop)]):
        nodes = nodes_in([step])
        if any(node.op.orders or root_of(pointer) in memory.roots_reached(node) for node in nodes):
            if not isinstance(step, Statement) or step.node.op is not ops.STORE:
                return None
            is_same = step.node.args[0] is pointer and step.guard == loop.guard
            return step if is_same and step.node.args[1].type is load.type else None
    return None

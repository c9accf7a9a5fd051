"""The gradient of memory lives in a shadow of the same shape.

    y = a[i]            shadow[i] += dy
    a[i] = y            dy += shadow[i]; shadow[i] = 0
    atomic.add(a, i, y) dy += shadow[i]

These are atomic unless only one thread can reach the element. So where several threads stored to
one element, just one of them takes its gradient.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from ptxjit.analysis.accesses import access_size
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, Scope, const, is_float
from ptxjit.passes.gradients.convergence import Agreement
from ptxjit.passes.gradients.emitter import Emitter, alignment_of
from ptxjit.passes.gradients.flattening import ACCESSES
from ptxjit.passes.gradients.form import root_of
from ptxjit.passes.gradients.memory import MemoryUse, is_declared
from ptxjit.passes.gradients.shuffles import Warp
from ptxjit.passes.gradients.slices import Slice
from ptxjit.passes.gradients.slopes import working_type
from ptxjit.types import Array, Number, float32

EXTREMES = "min", "max", "nanmin", "nanmax"


def moved_type(access: Node) -> Any:
    return access.type or access.args[1].type


def is_addition(node: Node) -> bool:
    return node.op is ops.ATOMIC and node.attr == "add"


def is_extreme(node: Node) -> bool:
    return node.op is ops.ATOMIC and node.attr in EXTREMES and is_float(node)


def is_overwrite(node: Node) -> bool:
    is_exchange = node.op is ops.ATOMIC and node.attr == "xchg"
    return is_exchange or node.op in (ops.STORE, ops.ATOMIC_STORE)


class Shadows:
    """`given` has the type of each argument's shadow, in the order of the new parameters.

    Those that are `zeroed`, which must be among `first_loads`, hold only zeros at the start.
    """

    def __init__(
        self,
        memory: MemoryUse,
        agreement: Agreement,
        active: set[Node],
        given: Mapping[Node, Array],
        spent: Collection[Node],
        zeroed: Collection[Node] = (),
    ) -> None:
        self.memory, self._agreement, self._active, self.given = memory, agreement, active, given
        self.roots = [root for root in memory.accesses if root in active]
        self.widened = set(filter(self._is_widened, self.roots))  # Their shadows hold float32.
        self.owned_reads: set[Node] = set()
        self.owned_writes: set[Node] = set()
        self.contested: set[Node] = set()  # What these hold in the end shows which thread won.
        self._left_dirty: set[Node] = set()
        for root in self.roots:
            self._study(root, root in spent)
        # The load, if any, whose gradient is always the first to reach its element.
        self.first_loads = {root: load for root in self.roots if (load := self._first_load(root))}
        self._storing = {self.first_loads[root] for root in zeroed}

    def _is_widened(self, root: Node) -> bool:
        if root in self.given:
            return self.given[root].element != self.memory.arrays[root].element
        types = {moved_type(node) for node in self.memory.accesses[root] if node.op in ACCESSES}
        is_static = is_declared(root) and root.attr.nbytes is not None
        return is_static and len(types) == 1 and working_type(*types) not in types

    def _study(self, root: Node, is_spent: bool) -> None:
        memory, accesses = self.memory, self.memory.accesses[root]
        if any(node.op not in ACCESSES for node in accesses):
            return  # Any that matters is refused, and the others leave the atomics in place.
        reads = [node for node in accesses if node.op is ops.LOAD and node in self._active]
        overwrites = [node for node in accesses if is_overwrite(node)]
        if reads and memory.is_owned(root, reads):
            self.owned_reads.add(root)
        if overwrites and memory.is_owned(root, overwrites):
            self.owned_writes.add(root)
            if is_spent and not any(map(memory.writes_seen_by, accesses)):
                self._left_dirty.add(root)
        elif any(map(is_extreme, accesses)) or any(map(self._is_scatter, overwrites)):
            if self._can_tell_winner(root):
                self.contested.add(root)

    def _first_load(self, root: Node) -> Node | None:
        memory = self.memory
        if root not in self.given or root not in self.owned_reads or memory.writes_near(root):
            return None
        loads = [node for node in memory.accesses[root] if node in self._active]
        places, last = memory.kernel.places, loads[-1]
        around = ((loop, load) for loop in places[last].loops for load in loads)
        shared = (pair for pair in around if pair[0] in places[pair[1]].loops)
        return last if all(memory.keeps_to_iteration(loop, last, n) for loop, n in shared) else None

    def _is_scatter(self, store: Node) -> bool:
        """Whether data choose who stores to an element, so that values may well differ."""
        kernel, pointer = self.memory.kernel, store.args[0]
        is_common = self._agreement(pointer) > self._agreement(store.args[1])
        chosen = Slice(kernel)
        chosen.add([pointer, *(kernel.places[store].step.guard if is_common else ())])
        return any(node.op is ops.LOAD for node in chosen.values)

    def _can_tell_winner(self, root: Node) -> bool:
        accesses = self.memory.accesses[root]
        if root not in self.given or not self.memory.is_alone(root):
            return False
        are_alike = all(map(is_extreme, accesses)) or all(map(is_overwrite, accesses))
        candidates = Slice(self.memory.kernel, self.memory)
        candidates.add([node.args[-1] for node in accesses])
        # These may round differently when they are run again.
        is_loose = any(getattr(node.attr, "fast", False) for node in candidates.values)
        is_loose |= any(is_addition(node) and is_float(node) for node in candidates.effects)
        are_floats = all(is_float(node.args[-1]) for node in accesses)
        return are_alike and are_floats and not is_loose

    def type_of(self, access: Node) -> Number:
        return float32 if root_of(access.args[0]) in self.widened else moved_type(access)

    def address(self, out: Emitter, access: Node, pointer: Node | None = None) -> Node:
        pointer = pointer or access.args[0]
        if pointer.op not in (ops.ADDRESS, ops.OFFSET):
            return out.shadow_of(pointer)
        base = self.address(out, access, pointer.args[0])
        unit = pointer.attr * self.type_of(access).itemsize // access_size(access)
        return out.op(pointer.op, base.type, base, *map(out.value, pointer.args[1:]), attr=unit)

    def _alignment(self, access: Node) -> int:
        is_plain = access.op in (ops.LOAD, ops.STORE) and self.type_of(access) is moved_type(access)
        return alignment_of(access) if is_plain else self.type_of(access).itemsize

    def add_alone(self, out: Emitter, load: Node, address: Node, gradient: Node) -> None:
        type, alignment = self.type_of(load), self._alignment(load)
        held = out.cast(out.op(ops.LOAD, type, address, attr=alignment), gradient.type)
        total = out.cast(out.binary(ops.ADD, held, gradient), type)
        out.op(ops.STORE, None, address, total, attr=alignment)

    def add_atomically(self, out: Emitter, load: Node, address: Node, gradient: Node) -> None:
        type = self.type_of(load)
        out.op(ops.ATOMIC, type, address, out.cast(gradient, type), attr="add")

    def clear(self, out: Emitter, access: Node, pointer: Node | None = None) -> None:
        address, zero = self.address(out, access, pointer), const(self.type_of(access), 0)
        out.op(ops.STORE, None, address, zero, attr=self._alignment(access))

    def give(self, out: Emitter, load: Node, gradient: Node) -> None:
        root = root_of(load.args[0])
        if root in self._left_dirty:
            return
        address = self.address(out, load)
        if load in self._storing:
            stored = out.cast(out.binary(ops.ADD, gradient, 0), self.type_of(load))  # Not -0.
            out.op(ops.STORE, None, address, stored, attr=self._alignment(load))
            return
        if root in self.owned_reads:
            self.add_alone(out, load, address, gradient)
            return
        add = partial(self.add_atomically, out, load, address)
        agree = min(self._agreement(load.args[0]), self._agreement.reaches(load))
        if root.op is ops.SHARED and agree >= Scope.WARP:
            # The lanes would take turns, each retrying until its own sum went in.
            warp = Warp(out)
            total = warp.total_in_first_lane(gradient)
            out.when(out.compare(warp.lane, "==", 0), lambda: add(total))
        else:
            add(gradient)

    def peek(self, out: Emitter, write: Node) -> Node:
        address = self.address(out, write)
        return out.op(ops.LOAD, self.type_of(write), address, attr=self._alignment(write))

    def take(self, out: Emitter, write: Node) -> Node:
        """The gradient of the value that `write` brought."""
        root, type = root_of(write.args[0]), self.type_of(write)
        if is_addition(write) or (root in self._left_dirty):
            return self.peek(out, write)
        address, zero = self.address(out, write), const(type, 0)

        def exchange() -> list[Node]:
            return [out.op(ops.ATOMIC, type, address, zero, attr="xchg")]

        if root in self.contested:
            pointer, value = map(out.value, write.args)
            final = out.op(ops.LOAD, value.type, pointer, attr=access_size(write))
            are_nan = out.all([out.compare(each, "!=", each) for each in (value, final)])
            has_won = out.binary(ops.OR, out.compare(value, "==", final), are_nan)
            return out.when(has_won, exchange)[0]
        if root not in self.owned_writes:
            return exchange()[0]
        held = self.peek(out, write)
        self.clear(out, write)
        return held

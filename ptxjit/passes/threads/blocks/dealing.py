"""Which of a block's threads each hardware thread stands for, chosen for wide global accesses."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from ptxjit.analysis.accesses import access_size
from ptxjit.analysis.alignment import WIDEST_ACCESS, of_floating, of_parameters
from ptxjit.analysis.grid import AXES
from ptxjit.analysis.tables import Table
from ptxjit.ir import ops
from ptxjit.ir.facts import Dims
from ptxjit.ir.nodes import Node
from ptxjit.ir.writer import Writer, index
from ptxjit.passes.threads.blocks.cooperation import Cooperation, is_global_access
from ptxjit.types import int32

_MAX_ADJACENT = 8


@dataclass(frozen=True)
class Deal:
    """Count the user's threads along the axes in `order`. Each of the `hands`, which are hardware
    threads, takes `adjacent` of them in turn, and so round again until none is left.
    """

    block: Dims
    order: tuple[int, ...]
    hands: int
    adjacent: int

    @property
    def replicas(self) -> int:
        return math.prod(self.block) // self.hands

    def threads(self, replica: int) -> Table:
        """The user's number of this replica, for each hand."""
        x, y, z = self._digits(np.arange(self.hands) * self.adjacent + self._offset(replica))
        return np.asarray(x + self.block[0] * (y + self.block[1] * z))

    def registers(self, build: Writer, hand: Node, replica: int) -> dict[str, Node]:
        rest = build.add(build.mul(hand, self.adjacent), self._offset(replica))
        position = [index(0)] * 3
        for axis in self.order[:-1]:
            rest, position[axis] = build.divmod(rest, self.block[axis])
        position[self.order[-1]] = rest
        x, y, z = position
        number = build.add(x, build.mul(build.add(y, build.mul(z, self.block[1])), self.block[0]))
        values = {"tid.x": x, "tid.y": y, "tid.z": z}
        values["laneid"] = build.binary(ops.MOD, number, ops.WARP_SIZE)
        return {name: build.cast(value, int32) for name, value in values.items()}

    def _offset(self, replica: int) -> int:
        sweep, within = divmod(replica, self.adjacent)
        return sweep * self.hands * self.adjacent + within

    def _digits(self, numbers: Table) -> list[Table]:
        digits = [np.zeros_like(numbers)] * 3
        for axis in self.order:
            numbers, digits[axis] = np.divmod(numbers, self.block[axis])
        return digits


def choose_deal(block: Cooperation, hands: int) -> Deal:
    """`hands` must divide the block."""
    accesses = list(filter(is_global_access, block.statements))
    accesses = [each for each in accesses if each.op is not ops.ATOMIC or not block.is_combined]
    axes = [axis for axis in AXES if block.block[axis] > 1] or [0]

    @cache
    def near(axis: int) -> dict[Node, int]:
        steps = {each: _step(block, each, axis) for each in accesses}
        return {each: step for each, step in steps.items() if step and abs(step) <= WIDEST_ACCESS}

    def gain(axis: int) -> int:
        return sum(16 ** len(block.around[each]) for each in near(axis))

    fast = max(axes, key=gain)
    steps = near(fast)
    adjacent = WIDEST_ACCESS // max(map(abs, steps.values()), default=WIDEST_ACCESS)
    adjacent = math.gcd(adjacent, _MAX_ADJACENT, block.block[fast], math.prod(block.block) // hands)
    multiples = of_parameters(block.kernel.facts, block.program.params)
    is_first = block.tables.threads // math.prod(block.block[:fast]) % adjacent == 0
    for access in steps:
        for atom in block.dependence.addresses(access.args[0]).atoms():
            if (table := block.tables[atom]) is not None:
                multiples[atom] = math.gcd(WIDEST_ACCESS, *table[is_first].tolist())

    def is_wide(access: Node) -> bool:
        fills = steps[access] > 0 and access.op is not ops.ATOMIC
        return fills and of_floating(access.args[0], multiples) >= adjacent * access_size(access)

    # Narrow stores with gaps between them would waste bandwidth.
    stores = [each for each in steps if each.op.writes and steps[each] == access_size(each)]
    if not all(map(is_wide, stores)) or not any(map(is_wide, steps)):
        adjacent = 1
    return Deal(block.block, (fast, *(axis for axis in axes if axis != fast)), hands, adjacent)


def widens_narrow_accesses(block: Cooperation, deal: Deal) -> bool:
    """Whether a loop's accesses of less than a word would be joined, which always pays."""
    return deal.adjacent > 1 and any(
        block.around[each] and 0 < (_step(block, each, deal.order[0]) or 0) < 4
        for each in filter(is_global_access, block.statements)
    )


def _step(block: Cooperation, access: Node, axis: int) -> int | None:
    """The bytes from the first thread's address to that of the next along `axis`."""
    following = math.prod(block.block[:axis]) % math.prod(block.block)

    @cache
    def change(node: Node) -> int | None:
        if (table := block.tables[node]) is not None:
            return int(table[following]) - int(table[0])
        return 0 if all(change(arg) == 0 for arg in node.args) else None

    address = block.dependence.addresses(access.args[0])
    steps = {atom: change(atom) for atom in address.atoms()}
    in_rows = (atom for form in address.scaled.values() for atom in form.terms)
    if None in steps.values() or any(steps[atom] for atom in in_rows):
        return None
    return sum(factor * (steps[atom] or 0) for atom, factor in address.offset.terms.items())

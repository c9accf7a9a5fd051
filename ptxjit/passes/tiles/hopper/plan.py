"""Decides which products warpgroups make, and which accesses the copy engine makes."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ptxjit.analysis.aliasing import find_aliasing
from ptxjit.analysis.effects import shared_layout
from ptxjit.analysis.uniformity import find_variance, varies_in_block
from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import loop_nest, reverse_postorder
from ptxjit.ir.hopper import STEP_BYTES, STEP_REGISTERS, WARPGROUP_SIZE
from ptxjit.ir.nodes import Block, Function, Node
from ptxjit.ir.tensor_maps import GRANULE, MOST_BOX_EXTENT
from ptxjit.ir.uses import users_across_jumps
from ptxjit.passes.tiles.ahead import can_be_copied, loads_under, operand_source
from ptxjit.passes.tiles.hopper import storing
from ptxjit.passes.tiles.hopper.block_order import Order, choose_order
from ptxjit.passes.tiles.hopper.boxes import Mapped, NoMap, mapped
from ptxjit.passes.tiles.hopper.multiplying import Form, Split, steps_of, why_not_by_warpgroups
from ptxjit.passes.tiles.hopper.rings import Ring
from ptxjit.passes.tiles.hopper.slices import Slicer, can_run_ahead
from ptxjit.passes.tiles.layouts import Shape, padded
from ptxjit.passes.tiles.panels import panel_width
from ptxjit.passes.tiles.products.multiply import computed_from
from ptxjit.passes.tiles.products.operands import uses_of
from ptxjit.passes.tiles.team import Team
from ptxjit.passes.tiles.widening import MOST_SUMS
from ptxjit.types import Space

_BLOCKS = (128, 1, 1), (256, 1, 1), (512, 1, 1)
_REGISTERS, _THREAD_REGISTERS = 2**16, 255  # Of a multiprocessor, and the most for one thread.
PRODUCER_REGISTERS = 40
_SPARE_REGISTERS = 32  # A thread needs so many beside its sums.
_SPARE_BYTES = 16 * 1024  # Of shared memory, for the tiles that change layout.
_LEAST_STAGES_FOR_TWO_BLOCKS = 3


class Declined(Exception):
    """Its text says why no product of the kernel is made by warpgroups."""


class Operand(NamedTuple):
    """One of a product's two tiles."""

    dot: Node
    side: int  # 0 for the left.

    @property
    def source(self) -> Node:
        return uses_of(self.dot)[self.side].source

    @property
    def is_transposed(self) -> bool:
        return operand_source(self.dot.args[self.side])[1]

    @property
    def summed_axis(self) -> int:
        """Of the source."""
        return uses_of(self.dot)[self.side].summed_axis


class Registers(NamedTuple):
    """For each thread: at the launch, and for the user's once the producer has given some up."""

    at_launch: int
    taken: int

    @classmethod
    def of(cls, threads: int, resident_blocks: int) -> Registers:
        everyone = threads + WARPGROUP_SIZE
        at_launch = _REGISTERS // (resident_blocks * everyone) // 8 * 8
        if at_launch >= _THREAD_REGISTERS:
            return cls(_THREAD_REGISTERS, _THREAD_REGISTERS)
        left = at_launch * everyone - PRODUCER_REGISTERS * WARPGROUP_SIZE
        return cls(at_launch, left // threads // 8 * 8)


@dataclass
class Plan:
    dots: list[Node]
    rings: dict[Node, Ring] = field(default_factory=dict)  # By their loads.
    in_rings: set[Operand] = field(default_factory=set)  # Multiplied where the producer put them.
    # Those that the threads write to shared memory. Any other operand stays in registers.
    staged: dict[Operand, Form] = field(default_factory=dict)
    stores: dict[Node, Mapped] = field(default_factory=dict)
    resident_blocks: int = 1
    order: Order = field(default_factory=Order)


class Planner:
    def __init__(self, function: Function) -> None:
        self._function, self._hardware = function, function.facts.hardware
        self._block = Team(function).sizes
        self._threads = math.prod(self._block)
        self._blocks, self._nodes = function.blocks(), list(function.nodes())
        self._homes = {node: block for block in self._blocks for node in block.nodes}
        self._loops = [loop.body for loop in loop_nest(self._blocks).nested()]
        self._aliasing, self._slicer = find_aliasing(function), Slicer(function)
        regions = find_variance(function, {}, varies_in_block).regions.values()
        self._divergent = [node for each in regions for b in each.blocks for node in b.nodes]
        self._checks = [node for node in self._nodes if node.op is ops.CHECK]
        self._refusals: dict[Node, str] = {}  # By the loads that have no ring.

    def plan(self) -> Plan:
        """Raises `Declined`. The kernel has a product."""
        self._check_kernel()
        dots = [node for node in self._nodes if node.op is tiles.DOT]
        reasons = {dot: self._obstacle(dot, dot.type.shape) for dot in dots}
        plan = Plan([dot for dot in dots if reasons[dot] is None])
        if not plan.dots:
            raise Declined(reasons[dots[0]])
        self._place_operands(plan)
        if not plan.rings:
            raise Declined(next(iter(self._refusals.values()), "no operand is a loaded tile"))
        for dot in plan.dots:
            # Each iteration would wait for such a load, which `cp.async` can make ahead.
            for load in (use.source for use in uses_of(dot) if use.source in self._refusals):
                if (
                    self._is_made_in_loop(load, dot)
                    and load.attr.unchanging
                    and can_be_copied(load)
                ):
                    raise Declined(self._refusals[load])
        if self._bytes(plan, stages=1) > self._hardware.block_shared_bytes:
            raise Declined("the operands would not fit in shared memory")
        self._add_other_loads(plan)
        self._add_stores(plan)
        self._share_multiprocessor(plan)
        if self._checks:  # A failure names the block of the launch.
            return plan
        # A thread that has returned holds no other up, unless it is to come back for more.
        may_stay = not any(node.op.waits for node in self._divergent)
        resident = plan.resident_blocks * self._hardware.multiprocessors
        plan.order = choose_order(self._function, self._slicer, [*plan.rings], resident, may_stay)
        for load in plan.order.common_loads:
            plan.rings[load].is_common = True
        return plan

    def should_transpose(self, plan: Plan) -> bool:
        """Whether each `a @ b` is better done as `(b.T @ a.T).T`.

        A left operand that threads compute can stay in their registers. A right one has to go
        through shared memory, for which all the threads wait twice.
        """
        results = self._results(plan)
        return all(
            Operand(dot, 0) in plan.in_rings
            and Operand(dot, 1) in plan.staged
            and self._is_made_in_loop(dot.args[1], dot)
            and Operand(dot, 1).source not in results
            and self._obstacle(dot, dot.type.shape[::-1]) is None
            for dot in plan.dots
        )

    def _is_made_in_loop(self, tile: Node, user: Node) -> bool:
        loop = self._innermost(self._homes[user])
        return loop is not None and self._homes.get(operand_source(tile)[0]) in loop

    def _obstacle(self, dot: Node, shape: Shape) -> str | None:
        most_sums = min(self._most_pinned(1), MOST_SUMS)
        return why_not_by_warpgroups(dot, Split(shape, self._threads // WARPGROUP_SIZE), most_sums)

    def _check_kernel(self) -> None:
        """The producer takes no part in the user's barriers, and must end when the others do."""
        if self._block not in _BLOCKS:
            raise Declined("the block is not 128, 256 or 512 threads along x")
        if self._hardware.thread_registers < _THREAD_REGISTERS:
            raise Declined("the kernel limits its registers")
        for node in self._nodes:
            if node.op in (ops.COUNTING_BARRIER, ops.GRID_SYNC):
                raise Declined("the kernel has a barrier that counts, or one across the grid")
            if node.op.opaque:
                raise Declined("the kernel has inline PTX, or calls outside code")
            is_dynamic = node.op is ops.SHARED and node.attr.nbytes is None
            if is_dynamic or (node.op is ops.REGISTER and node.attr == "dynamic_smem_size"):
                raise Declined("the launch decides how much shared memory is left")
        if any(node.op is ops.BARRIER for node in self._divergent):
            raise Declined("some threads may not come to a barrier")
        if not self._can_run_ahead(self._checks):
            raise Declined("a check may fail in only some threads, or on a tile's values")

    def _can_run_ahead(self, roots: list[Node]) -> bool:
        needed = self._slicer.slice(roots).difference(roots)
        return all(can_run_ahead(node, self._aliasing) for node in needed)

    def _place_operands(self, plan: Plan) -> None:
        operands = [Operand(dot, side) for dot in plan.dots for side in (0, 1)]
        for operand in operands:
            for load in loads_under(operand.source):
                self._add_ring(plan, load)
        for operand in operands:
            type, ring = operand.source.type, plan.rings.get(operand.source)
            summed, size = operand.summed_axis, type.element.itemsize
            # Only 16-bit operands may be transposed. What lies past a tile's depth is not zero.
            if ring and (size == 2 or ring.form.axis == summed):
                if type.shape[summed] * size % STEP_BYTES == 0:
                    ring.form = self._narrowed(ring.form, operand)
                    plan.in_rings.add(operand)
                    continue
            if operand.side == 1 or not self._suits_registers(plan, operand):
                axis = 1 if size == 2 else summed
                form = Form(type, axis, panel_width(type.shape[axis], size))
                plan.staged[operand] = self._narrowed(form, operand)
        loops = {ring: self._innermost(self._homes[load]) for load, ring in plan.rings.items()}
        for ring, loop in loops.items():
            has_inner = any(other and loop and other < loop for other in loops.values())
            ring.is_deep = not has_inner if loop else not any(loops.values())

    def _suits_registers(self, plan: Plan, left: Operand) -> bool:
        """A product's result lies in them as a left operand does, unless it is transposed."""
        is_turned = left.is_transposed and left.source in self._results(plan)
        return not is_turned and self._pinned(left.dot, with_left=True) <= self._most_pinned(1)

    def _pinned(self, dot: Node, with_left: bool) -> int:
        """The registers that a product needs at once, none of which the assembler can spill."""
        split, left = self._split(dot), dot.args[0].type
        words = len(split.first_rows) * STEP_REGISTERS * steps_of(left) if with_left else 0
        return len(split.first_rows) * split.columns // 2 + words

    def _most_pinned(self, resident_blocks: int) -> int:
        return Registers.of(self._threads, resident_blocks).taken - _SPARE_REGISTERS

    def _narrowed(self, form: Form, operand: Operand) -> Form:
        """So that each warpgroup's columns start a panel."""
        if operand.side == 0 or form.axis == operand.summed_axis:
            return form
        [columns] = padded((self._split(operand.dot).columns,))
        return form._replace(width=min(form.width, columns * form.type.element.itemsize))

    def _add_ring(self, plan: Plan, load: Node) -> None:
        try:
            plan.rings.setdefault(load, self._ring_for(load))
        except NoMap as reason:
            self._refusals[load] = f"the copy engine cannot load an operand: {reason}"

    def _ring_for(self, load: Node) -> Ring:
        type, axis = load.type, load.attr.axis
        if not can_be_copied(load):
            raise NoMap("it is not in global memory, or its fill is not zero")
        source = mapped(self._function, load, self._aliasing)
        if not load.attr.unchanging:
            raise NoMap("its array may change during the launch")
        width = panel_width(type.shape[axis], type.element.itemsize)
        if width < STEP_BYTES or not 8 <= type.shape[1 - axis] <= MOST_BOX_EXTENT:
            raise NoMap(f"it needs from 8 to {MOST_BOX_EXTENT} rows of at least {STEP_BYTES} bytes")
        if not self._can_run_ahead([load]):
            raise NoMap("whether or where it is loaded depends on what the threads compute")
        return Ring(load, source, Form(type, axis, width), is_deep=True)

    def _add_other_loads(self, plan: Plan) -> None:
        """Those in a product's loop, such as of a mask, which would otherwise hold it up."""
        loops = [self._innermost(self._homes[dot]) for dot in plan.dots]
        for node in self._nodes:
            if node.op is tiles.LOAD and node.type.ndim == 2 and node not in plan.rings:
                if (loop := self._innermost(self._homes[node])) and loop in loops:
                    self._add_ring(plan, node)
                    if self._bytes(plan, 2) + _SPARE_BYTES > self._hardware.block_shared_bytes:
                        plan.rings.pop(node, None)

    def _add_stores(self, plan: Plan) -> None:
        """Nothing waits for such a store to reach memory, so nothing may need to see it."""
        is_watched = any(
            node.op.orders and Space.GLOBAL in ops.spaces_of(node) for node in self._nodes
        )
        needed = self._bytes(plan, 2) + storing.buffer_bytes(self._threads) + _SPARE_BYTES // 8
        if is_watched or needed > self._hardware.block_shared_bytes:
            return
        results = self._results(plan)
        for node in self._nodes:
            if (
                node.op is tiles.STORE
                and (tile := node.args[-1]) in results
                and not self._may_fail_after(node)
            ):
                facts = node.attr
                ends_evenly = facts.whole_run * tile.type.element.itemsize == GRANULE
                if facts.axis == 1 and all(facts.starts_inside) and ends_evenly:
                    if storing.fits_panels(tile.type, self._split(tile)):
                        with suppress(NoMap):
                            plan.stores[node] = mapped(self._function, node, self._aliasing)

    def _may_fail_after(self, node: Node) -> bool:
        """A block that fails gives up its shared memory at once."""
        home = self._homes[node]
        later = [block for each in home.successors for block in reverse_postorder(each)]
        rest = home.nodes[home.nodes.index(node) :]
        return any(check in rest or self._homes[check] in later for check in self._checks)

    def _share_multiprocessor(self, plan: Plan) -> None:
        """One warpgroup leaves the tensor cores idle whenever it does anything else."""
        in_memory = plan.in_rings.union(plan.staged)
        pinned = max(self._pinned(dot, Operand(dot, 0) not in in_memory) for dot in plan.dots)
        stages = _LEAST_STAGES_FOR_TWO_BLOCKS if len(plan.dots) == 1 else 2
        stores = storing.buffer_bytes(self._threads) if plan.stores else 0
        nbytes = self._bytes(plan, stages) + stores + _SPARE_BYTES // 16 + 256
        if self._threads == WARPGROUP_SIZE and pinned <= self._most_pinned(2):
            plan.resident_blocks = 2 if 2 * nbytes <= self._hardware.resident_shared_bytes else 1

    def _bytes(self, plan: Plan, stages: int) -> int:
        rings = (ring.form.nbytes * (stages if ring.is_deep else 1) for ring in plan.rings.values())
        staged = (form.nbytes for form in plan.staged.values())
        return sum([*rings, *staged, shared_layout(self._function)[1]])

    def _results(self, plan: Plan) -> set[Node]:
        return computed_from(plan.dots, users_across_jumps(self._blocks))

    def _split(self, tile: Node) -> Split:
        return Split(tile.type.shape, self._threads // WARPGROUP_SIZE)

    def _innermost(self, block: Block) -> set[Block] | None:
        return next((body for body in self._loops if block in body), None)

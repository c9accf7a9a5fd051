"""Loads the operands of a loop's products some iterations before they are multiplied.

                                    for n in range(stages - 1):
                                        start to copy tile n to stage n
    for i in ...:                   for i in ...:
        a = load(tile i)                wait for tile i; barrier
        ...                             start to copy tile i + stages - 1, to the last one's stage
                                        a = stage i % stages
                                        ...

That is legal if nothing in the loop can change what is loaded, or where from. A tile that cannot be
copied asynchronously is held in registers during one iteration, and stored at its end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ptxjit.analysis.aliasing import Aliasing, find_aliasing
from ptxjit.analysis.loops import nodes_in, rising_loops
from ptxjit.ir import copies, ops
from ptxjit.ir.flow import Loop, loop_nest
from ptxjit.ir.nodes import Block, Function, Node, const
from ptxjit.passes.tiles.ahead import loads_under, may_load_early
from ptxjit.passes.tiles.panels import WIDEST_PANEL
from ptxjit.passes.tiles.products.lookahead import Lookahead, State, Unpredictable
from ptxjit.passes.tiles.products.multiply import Plan, plan_products
from ptxjit.passes.tiles.products.operands import bytes_to_stage
from ptxjit.passes.tiles.products.room import room_for_operands
from ptxjit.passes.tiles.products.transfers import Held, Transfer
from ptxjit.passes.tiles.team import KEEP, Team
from ptxjit.types import Space, int32

_REWRITE = "pipeline loads"
_MOST_STAGES = 4
_SPARE_BYTES = 16 * 1024  # Further stages leave this much, for tiles that change layout.
_OTHER_REGISTERS = 56  # For addresses and operands.
_MULTIPROCESSOR_REGISTERS = 2**16


def pipeline_loads(function: Function) -> None:
    team = Team(function)
    plans = plan_products(team)
    if not plans or not team.architecture:
        return
    aliasing = find_aliasing(function)
    sizes: dict[Block, int] = {}  # The bytes of each loop's stages, by its header.
    for header in [loop.header for loop in loop_nest(function.blocks()).nested()]:
        [loop] = (each for each in loop_nest(function.blocks()).nested() if each.header is header)
        if not (loads := _operand_loads(loop, plans)):
            continue
        try:
            lookahead = Lookahead(function, loop, aliasing)
        except Unpredictable as reason:
            _decline(team, next(iter(loads)), reason)
            continue
        transfers = [
            Transfer(team, load, summed_axes)
            for load, summed_axes in loads.items()
            if _include(team, lookahead, load, aliasing)
        ]
        inner = sum(sizes.get(each.header, 0) for each in loop.nested())
        stages, transfers = _fit(team, loop, plans, transfers, inner)
        if transfers:
            _Pipeline(team, lookahead, transfers, stages).write()
            sizes[header] = stages * sum(each.nbytes for each in transfers)


def _decline(team: Team, load: Node, reason: object) -> None:
    team.function.remark(_REWRITE, False, f"A tile is not loaded ahead: {reason}.", load.span)


def _operand_loads(loop: Loop[Block], plans: dict[Node, Plan]) -> dict[Node, set[int]]:
    """The loop's own loads from which operands are made, and the summed axes of those that are."""
    own = [node for item in loop.items if isinstance(item, Block) for node in item.nodes]
    found: dict[Node, set[int]] = defaultdict(set)
    for product in (node for block in loop.body for node in block.nodes if node in plans):
        for use in plans[product].staged_uses(product):
            for load in loads_under(use.source):
                found[load].update([use.summed_axis] if load is use.source else [])
    return {node: found[node] for node in own if node in found}


def _include(team: Team, lookahead: Lookahead, load: Node, aliasing: Aliasing) -> bool:
    """Adds the load's window to `lookahead`, if it can be made early."""
    try:
        if load.args[0].type.space is not Space.GLOBAL:
            raise Unpredictable("it is not known to be in global memory")
        if not may_load_early(load, lookahead.nodes, aliasing):
            raise Unpredictable("its array may change during the loop")
        lookahead.include(lookahead.inputs_of(load))
    except Unpredictable as reason:
        _decline(team, load, reason)
        return False
    return True


def _fit(
    team: Team, loop: Loop[Block], plans: dict[Node, Plan], transfers: list[Transfer], inner: int
) -> tuple[int, list[Transfer]]:
    """How many stages to have, and the transfers for which there is room.

    The loops within this one take `inner` bytes of shared memory.
    """
    products = [node for node in nodes_in(loop) if node in plans]
    uses = {use for product in products for use in plans[product].staged_uses(product)}
    sums = sum(each.type.size * each.type.element.itemsize // 4 for each in products)
    transfers = sorted(transfers, key=lambda each: (each.registers, each.nbytes))
    while transfers:
        loads = {each.load for each in transfers}
        fixed = inner + sum(bytes_to_stage(use) for use in uses if use.source not in loads)
        stage = sum(each.nbytes for each in transfers)
        registers = sums // team.workers + _OTHER_REGISTERS
        held = sum(each.registers for each in transfers)
        is_asynchronous = any(each.is_asynchronous for each in transfers)
        most = (room_for_operands(team) - fixed) // stage
        if held and registers + held > team.hardware.thread_registers:
            _decline(team, transfers.pop().load, "there are too few registers to hold it")
        elif most < (2 if is_asynchronous else 1):
            _decline(team, transfers.pop().load, "there is too little shared memory")
        elif not is_asynchronous:
            return min(most, 2), transfers
        else:
            # A second block hides more waiting than a further stage does.
            for_two = (room_for_operands(team, blocks=2) - fixed) // stage
            has_registers = 2 * team.threads * (registers + held) <= _MULTIPROCESSOR_REGISTERS
            at_ease = (room_for_operands(team) - fixed - _SPARE_BYTES) // stage
            stages = for_two if has_registers and for_two >= 2 else at_ease
            return max(min(stages, _useful_stages(team, loop)), 2), transfers
    return 0, []


def _useful_stages(team: Team, loop: Loop[Block]) -> int:
    counted = (each for each in rising_loops(team.function) if each.header is loop.header)
    iterations = next((each.iteration_range[1] for each in counted), _MOST_STAGES)
    shared = (node.attr for node in team.function.nodes() if node.op is ops.SHARED)
    # The launch will ask for more shared memory, and nothing says how much.
    return 2 if any(each.nbytes is None for each in shared) else min(iterations, _MOST_STAGES)


class _Pipeline:
    """Rewrites one loop, which then also carries its stage and the state of the lookahead."""

    def __init__(
        self, team: Team, lookahead: Lookahead, transfers: Sequence[Transfer], stages: int
    ) -> None:
        self._team, self._lookahead, self._stages = team, lookahead, stages
        self._transfers = {each.load: each for each in transfers}
        self._is_asynchronous = any(each.is_asynchronous for each in transfers)
        self._buffers: dict[Transfer, Node] = {}
        self._held: list[tuple[Transfer, list[Held], Node]] = []
        self._state = lookahead.start
        self._stage = const(int32, 0)
        # An iteration begins after the header's test, unless it has none or loads before that.
        self._top = header = lookahead.header
        inside = [block for block in header.successors if block not in lookahead.exits]
        if len(header.successors) > len(inside) and self._transfers.keys().isdisjoint(header.nodes):
            [self._top] = inside

    def write(self) -> None:
        team = self._team
        team.rewrite(self._replace_load, self._enter, self._leave)
        for load, transfer in self._transfers.items():
            how = "by `cp.async`" if transfer.is_asynchronous else "through registers"
            text = f"A tile is loaded ahead {how}, {transfer.run_bytes} bytes at a time, "
            text += f"into {self._stages} stage{'s' if self._stages > 1 else ''} of shared memory."
            team.function.remark(_REWRITE, True, text, load.span)

    def _enter(self, block: Block) -> None:
        team, lookahead = self._team, self._lookahead
        team.span = next(iter(self._transfers)).span
        if block is lookahead.header:
            self._stage = team.add_param(block, int32, "stage")
            self._state = [team.add_param(block, each.type) for each in self._state]
        if block is self._top:
            self._await(self._stages - 2)
            # After this, all can read this iteration's stage, and none still reads the last one's.
            team.barrier()
            self._state = self._start(self._state, self._stepped(self._stage, -1))
        elif block in lookahead.exits:
            self._await(0)  # The copies for iterations that never came still write zeros.
            for buffer in self._buffers.values():
                team.keep(buffer)

    def _leave(self, exit: Node, successors: list[Block]) -> None:
        if successors != [self._lookahead.header]:
            return
        if self._buffers:
            if self._stages == 1:
                self._team.barrier()  # The next tile takes the place of the one that was just read.
            self._finish()
            exit.args = [*exit.args, self._stepped(self._stage, 1), *self._state]
        else:
            exit.args = [*exit.args, self._stage, *self._fill_first_stages()]

    def _fill_first_stages(self) -> State:
        team = self._team
        if any(node.op.orders for node in self._lookahead.nodes):
            team.op(ops.BARRIER, None)  # The loop's own may be what orders an earlier store.
        for transfer in self._transfers.values():
            self._buffers[transfer] = team.buffer(self._stages * transfer.nbytes, WIDEST_PANEL)

        def fill(stage: Node, state: State) -> State:
            state = self._start(state, team.cast(stage, int32))
            self._finish()
            return state

        return team.repeat(0, max(self._stages - 1, 1), fill, self._state, rolled=True)

    def _start(self, state: State, stage: Node) -> State:
        loads, state = self._lookahead.advance(self._team, state, list(self._transfers))
        for (access, happens), transfer in zip(loads, self._transfers.values(), strict=True):
            self._team.span = access.span
            to = self._place(transfer, stage)
            self._held.append((transfer, transfer.start(access, happens, to), to))
        if self._is_asynchronous:
            self._team.op(copies.COMMIT_COPIES, None)
        return state

    def _finish(self) -> None:
        for transfer, held, to in self._held:
            self._team.span = transfer.load.span
            transfer.finish(held, to)
        self._held.clear()

    def _await(self, pending: int) -> None:
        if self._is_asynchronous:
            self._team.op(copies.AWAIT_COPIES, None, attr=pending)

    def _replace_load(self, node: Node) -> Node:
        if (transfer := self._transfers.get(node)) is None:
            return KEEP
        place = self._place(transfer, self._stage)
        return self._team.unshare(place, transfer.layout, node.type, is_staged=True)

    def _place(self, transfer: Transfer, stage: Node) -> Node:
        return self._team.offset(self._buffers[transfer], stage, transfer.nbytes)

    def _stepped(self, stage: Node, step: int) -> Node:
        """The stage after this one, or for a `step` of -1 the one before."""
        team = self._team
        last, first = (self._stages - 1, 0) if step > 0 else (0, self._stages - 1)
        return team.select(
            team.compare(stage, "==", last), first, team.binary(ops.ADD, stage, step)
        )

"""Adds a warpgroup to the block, one thread of which makes the loads that feed products.

    for k in range(n):              if is_producer:
        a = tile.load(x, k)             for k in range(n): wait for a stage; start to copy x into it
        total += a @ b          ->  else:
                                        for k in range(n): wait for the copy; wgmma; free the stage

The producer runs a slice of the kernel, so it follows any loops and branches that do not depend on
tiles, as far ahead as the stages allow. The user's threads keep their indices, and their barriers
count only them.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ptxjit.ir import hopper, ops, tiles
from ptxjit.ir.flow import loop_nest, reverse_postorder
from ptxjit.ir.hopper import MOST_PRODUCT_COLUMNS, SWIZZLE_PERIOD, WARPGROUP_SIZE
from ptxjit.ir.nodes import RETURN, Block, Copies, Function, Node, const
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.uses import users_across_jumps
from ptxjit.ir.writer import Writer
from ptxjit.passes.threads.thread import Entry
from ptxjit.passes.tiles.hopper import rings, storing
from ptxjit.passes.tiles.hopper.block_order import Pair, run_in_order
from ptxjit.passes.tiles.hopper.multiplying import (
    Form,
    InMemory,
    multiply,
    transpose_products,
    warpgroup_of,
)
from ptxjit.passes.tiles.hopper.plan import (
    PRODUCER_REGISTERS,
    Declined,
    Operand,
    Plan,
    Planner,
    Registers,
)
from ptxjit.passes.tiles.hopper.rings import Ring, Stage
from ptxjit.passes.tiles.hopper.slices import Slicer
from ptxjit.passes.tiles.team import Team
from ptxjit.types import boolean, int32

_ARCHITECTURE = 90
_EVERYONE, _USERS_THREADS = const(int32, 1), const(int32, 2)  # Of the hardware's barriers.
# The assembler fits each instruction into the registers that a thread has at the launch.
_REGISTERS_FOR_WIDEST_PRODUCT = 160


def add_producer(function: Function) -> None:
    dots = [node for node in function.nodes() if node.op is tiles.DOT]
    team = Team(function)
    if not dots or team.architecture != _ARCHITECTURE or not team.hardware.is_targeted:
        return
    try:
        planner = Planner(function)
        plan = planner.plan()
        if planner.should_transpose(plan):
            transpose_products(team, plan.dots)
            text = "Products are transposed, so that the right operand can stay in registers."
            function.remark("transpose a product", True, text, dots[0].span)
            plan = Planner(function).plan()
    except Declined as reason:
        text = f"`wgmma` is not used, since {reason}."
        function.remark("multiply by warpgroups", False, text, dots[0].span)
        return
    _Roles(Team(function), plan).write()


def count_only_users_threads(function: Function) -> None:
    """Comes after every pass that adds a barrier or shared memory."""
    team, geometry = Team(function), function.geometry
    if not geometry.tensor_maps:
        return
    for node in function.nodes():
        if node.op is ops.BARRIER:
            node.op, node.args, node.attr = hopper.TEAM_BARRIER, [_USERS_THREADS], team.threads
    # The kernel uses none that the launch gives, for which there may be no room.
    function.geometry = replace(
        geometry, shared_bytes=geometry.added_shared_bytes, added_shared_bytes=0
    )


class _Roles:
    def __init__(self, team: Team, plan: Plan) -> None:
        self._team, self._function, self._plan = team, team.function, plan
        self._registers = Registers.of(team.threads, plan.resident_blocks)
        # Operands are looked up before the rewrite changes any node's arguments.
        operands = [Operand(dot, side) for dot in plan.dots for side in (0, 1)]
        self._sources = {each: (each.source, each.is_transposed) for each in operands}
        self._read_by_threads = self._loads_that_threads_read()
        self._staged_early = self._operands_made_outside_their_loops()
        self._freed_at: dict[Node | Block, list[Ring]] = defaultdict(list)
        self._turns: dict[Node, Node] = {}  # By the loads of both roles.
        self._producers_loads: dict[Node, Ring] = {}
        self._producers_checks: set[Node] = set()
        self._held: dict[Ring, Stage] = {}
        self._staged: dict[Operand, Node] = {}

    def write(self) -> None:
        team, function, plan = self._team, self._function, self._plan
        body, everyone = function.entry, team.threads + WARPGROUP_SIZE
        grid = (plan.order.resident, 1, 1) if plan.order.resident else (0, 0, 0)
        geometry = replace(
            function.geometry,
            grid=grid,
            block=(everyone, 1, 1),
            resident_blocks=plan.resident_blocks,
            is_paired=bool(plan.order.common_loads),
        )
        entry = Entry(function, geometry)
        body.params = []
        team.block, team.span = function.entry, plan.dots[0].span
        self._warp = team.op(hopper.WARP_INDEX, int32, range=(0, everyone // WARP_SIZE - 1))
        self._stages = rings.set_up(
            team, list(plan.rings.values()), self._warp, bool(plan.order.resident)
        )
        if plan.stores:
            nbytes = storing.buffer_bytes(team.threads)
            self._store_buffer = team.buffer(nbytes, SWIZZLE_PERIOD, lasting=True)
        if geometry.is_paired:
            team.op(hopper.CLUSTER_BARRIER, None)
        else:
            team.op(hopper.TEAM_BARRIER, None, _EVERYONE, attr=everyone)
        fork, start = team.block, Block()
        team.jump(start)
        entry.build = Writer(start)
        self._pair = run_in_order(function, entry, body, plan.order)
        self._fork(fork, start)
        team.rewrite(self._rule, self._enter, self._leave)
        self._remark()

    def _fork(self, fork: Block, start: Block) -> None:
        """Ends `fork` with a branch to the producer's slice, or to `start`."""
        team, plan, blocks = self._team, self._plan, reverse_postorder(start)
        for load, ring in plan.rings.items():
            self._turns[load] = rings.count_turns(blocks, load, self._stages[ring])
            users = {each.dot for each in plan.in_rings if self._sources[each][0] is load}
            for place in rings.last_uses(blocks, load, users):
                self._freed_at[place].append(ring)
        checks = [node for node in self._function.nodes() if node.op is ops.CHECK]
        slicer, copies = Slicer(self._function), Copies()
        kept = slicer.slice([*plan.rings, *self._turns.values(), *checks, *(self._pair or ())])
        producers_start = slicer.copy(kept, start, copies)
        self._producers_pair = self._pair and Pair(*(copies[each] for each in self._pair))
        self._producers_checks = {copies[check] for check in checks}
        for load, ring in plan.rings.items():
            self._producers_loads[copies[load]] = ring
            self._turns[copies[load]] = copies[self._turns[load]]

        first_added, moves_registers = team.threads // WARP_SIZE, len(set(self._registers)) > 1
        team.block = fork
        added, team.block = team.branch(team.compare(self._warp, ">=", first_added))
        if moves_registers:
            team.op(hopper.TAKE_REGISTERS, None, attr=self._registers.taken)
        team.jump(start)
        team.block = added
        if moves_registers:
            team.op(hopper.GIVE_REGISTERS, None, attr=PRODUCER_REGISTERS)
        self._return_unless(team.compare(self._warp, "==", first_added))
        self._return_unless(team.op(hopper.ELECT, boolean))
        team.jump(producers_start)
        self._users_blocks = set(blocks)

    def _return_unless(self, condition: Node) -> None:
        self._team.block, leaving = self._team.branch(condition)
        leaving.exit = Node(RETURN, None)

    def _rule(self, node: Node) -> Node | None:
        team, plan = self._team, self._plan
        result = None
        if node in self._producers_checks:  # The user's threads will report it.
            self._return_unless(node.args[0])
        elif ring := self._producers_loads.get(node):
            stage = rings.stage_at(team, self._stages[ring], self._turns[node])
            rings.produce(team, ring, node, stage, self._producers_pair)
        elif ring := plan.rings.get(node):
            result = self._receive(ring)
        elif node in plan.dots:
            result = self._multiply(node)
        elif node in plan.stores:
            storing.store(team, node, plan.stores[node], self._store_buffer, self._warp)
        else:
            team.block.nodes.append(node)
        self._after(node, result or node)
        return result

    def _enter(self, block: Block) -> None:
        self._is_users = block in self._users_blocks
        self._free(block)
        for param in block.params:
            self._after(param, param)

    def _leave(self, exit: Node, successors: list[Block]) -> None:
        """A block's shared memory must outlast the copies out of it, and its partner's arrivals."""
        if exit.op is RETURN and self._is_users:
            if self._pair:
                self._team.op(hopper.CLUSTER_BARRIER, None)
            if self._plan.stores:
                self._team.op(hopper.AWAIT_STORES, None)

    def _after(self, node: Node, value: Node) -> None:
        self._free(node)
        self._stage({operand: value for operand in self._staged_early.get(node, ())})

    def _receive(self, ring: Ring) -> Node:
        """If only products read the tile, the `unshare` is dead, and is dropped."""
        team = self._team
        stage = self._held[ring] = rings.stage_at(team, self._stages[ring], self._turns[ring.load])
        team.op(hopper.MBARRIER_WAIT, None, stage.full, stage.parity)
        tile = team.unshare(stage.memory, ring.form.layout, ring.load.type, is_staged=False)
        if ring.load in self._read_by_threads:
            team.op(hopper.FENCE_ASYNC, None)  # Or the next copy might overtake these loads.
        return tile

    def _free(self, place: Node | Block) -> None:
        for ring in self._freed_at.get(place, ()):
            rings.free(self._team, ring, self._held[ring], self._pair)

    def _stage(self, sources: dict[Operand, Node]) -> None:
        team = self._team
        for operand in sources:
            self._staged[operand] = team.buffer(self._plan.staged[operand].nbytes, SWIZZLE_PERIOD)
        for operand, source in sources.items():
            team.share(source, self._staged[operand], self._plan.staged[operand].layout)
        if sources:
            team.op(hopper.FENCE_ASYNC, None)
            team.barrier()

    def _multiply(self, dot: Node) -> Node:
        team, plan, operands = self._team, self._plan, [Operand(dot, 0), Operand(dot, 1)]
        staged = [each for each in operands if each in plan.staged]
        self._stage({each: each.source for each in staged if each not in self._staged})
        left, right = map(self._in_memory, operands)
        assert right is not None
        is_roomy = self._registers.at_launch >= _REGISTERS_FOR_WIDEST_PRODUCT
        columns = MOST_PRODUCT_COLUMNS if is_roomy else MOST_PRODUCT_COLUMNS // 2
        result = multiply(team, dot, left, right, warpgroup_of(team, self._warp), columns)
        for each in staged:
            team.keep(self._staged[each])
        a, b = (arg.type for arg in dot.args[:2])
        text = f"{a.element} {a.shape} @ {b.element} {b.shape} is done by `wgmma`."
        self._function.remark("tensor cores", True, text, dot.span)
        return result

    def _in_memory(self, operand: Operand) -> InMemory | None:
        source, is_transposed = self._sources[operand]
        form: Form
        if operand in self._plan.in_rings:
            ring = self._plan.rings[source]
            pointer, form = self._held[ring].memory, ring.form
        elif operand in self._plan.staged:
            pointer, form = self._staged[operand], self._plan.staged[operand]
        else:
            return None
        return InMemory(pointer, form.transposed() if is_transposed else form)

    def _loads_that_threads_read(self) -> set[Node]:
        users, plan = users_across_jumps(self._function.blocks()), self._plan

        def is_read(tile: Node) -> bool:
            return any(
                is_read(user)
                if user.op is tiles.TRANSPOSE
                else any(
                    Operand(user, at) not in plan.in_rings
                    for at, arg in enumerate(user.args or [tile])
                    if arg is tile
                )
                for user in users[tile]
            )

        return set(filter(is_read, plan.rings))

    def _operands_made_outside_their_loops(self) -> dict[Node, list[Operand]]:
        """By their sources. Each is staged once, where it is made."""
        found: dict[Node, list[Operand]] = defaultdict(list)
        loops = [
            {node for block in loop.body for node in (*block.params, *block.nodes)}
            for loop in loop_nest(self._function.blocks()).nested()
        ]
        for operand in self._plan.staged:
            if any(operand.dot in nodes and operand.source not in nodes for nodes in loops):
                found[operand.source].append(operand)
        return found

    def _remark(self) -> None:
        function, order = self._function, self._plan.order
        if order.resident:
            text = f"{order.resident} blocks stay, and run the grid's blocks in turn."
            function.remark("order blocks", True, text)
        for load in order.common_loads:
            text = "Blocks run in pairs, and each copies half of this tile to both."
            function.remark("order blocks", True, text, load.span)
        if order.slow_axis is not None:
            how = "the longest first" if not order.resident else "by the tiles that they share"
            function.remark("order blocks", True, f"Blocks run in groups, {how}.")
        for store in self._plan.stores:
            function.remark("store a tile widely", True, "by the copy engine", store.span)

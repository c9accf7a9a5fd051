"""The pass: decides, and then writes the kernel with a block for every few rows."""

from __future__ import annotations

from functools import reduce

from ptxjit.analysis.accesses import Addresses, access_size, is_access
from ptxjit.analysis.loops import changing_in, counted_loops
from ptxjit.analysis.uniformity import Uniformity
from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.geometry import Geometry
from ptxjit.ir.nodes import PARAM, Function, Node, Scope
from ptxjit.ir.writer import TRUE, index
from ptxjit.passes.threads.axes import recover_axes
from ptxjit.passes.threads.domain import Domain, as_domain
from ptxjit.passes.threads.even_loops import make_even
from ptxjit.passes.threads.program import Declined, Repeat, constant, effects
from ptxjit.passes.threads.replicas import run
from ptxjit.passes.threads.rows.costs import choose_plan
from ptxjit.passes.threads.rows.elements import loop_over_elements, loops_divide_the_index
from ptxjit.passes.threads.rows.flattening import flatten_nest
from ptxjit.passes.threads.rows.held import HeldRows
from ptxjit.passes.threads.rows.plan import Plan
from ptxjit.passes.threads.rows.stages import Stages, find_stages
from ptxjit.passes.threads.rows.team import Team
from ptxjit.passes.threads.rows.tiles import Row, TiledLoop
from ptxjit.passes.threads.rows.traffic import Traffic, Walk
from ptxjit.passes.threads.thread import Entry, as_thread
from ptxjit.types import Pointer, Space, boolean, uint8

REWRITE = "share out rows"
_MAX_NODES = 400


def share_out_rows(kernel: Function) -> None:
    if kernel.geometry.takes_grid or not _may_have_rows(kernel):
        return
    try:
        domain = _as_domain(kernel)
        users_threads = loop_over_elements(domain)  # For each row.
        loops = [each for each in domain.program.body if isinstance(each, Repeat)]
        if not loops or any(each.op is ops.ATOMIC for each in effects(loops)):
            return
        independent = set[Node]().union(*(flatten_nest(domain, each) for each in loops))
        for loop in loops:
            if not domain.is_fixed(loop.count):
                make_even(domain, loop, domain.axes, in_step=False)
        traffic = Traffic(kernel, domain, loops)
        if not traffic.is_worth_a_look(kernel.facts.hardware):
            return
        stages = find_stages(domain, independent)
        plan = choose_plan(kernel.facts, traffic, stages, users_threads)
    except Declined as declined:
        if _walks_rows(kernel):
            kernel.remark(REWRITE, False, declined.reason, declined.span)
        return
    if plan is not None:
        _Kernel(kernel, traffic, stages, plan).write()
        for each in stages:
            text = _describe(each, plan)
            if users_threads > 1 and each is stages[-1]:
                text = "the loops above run once for each row, and not for each of its elements"
            kernel.remark(REWRITE, True, text, each.loop.span)


def _as_domain(kernel: Function) -> Domain:
    """A row may also be chosen by `blockIdx` and `threadIdx` apart, or by a quotient."""
    is_divided = as_thread(kernel) is None
    domain = as_domain(kernel, divide=is_divided)
    if (is_divided or loops_divide_the_index(domain)) and recover_axes(domain):
        raise Declined("a part of the index chooses the row, and the sizes change")
    return domain


def _may_have_rows(kernel: Function) -> bool:
    facts, nodes = kernel.facts, list(kernel.nodes())
    if facts.block is None or facts.blocks is None or len(nodes) > _MAX_NODES:
        return False
    if not facts.typical.is_large or not any(loop_nest(kernel.blocks()).nested()):
        return False
    own_memory = Pointer(Space.SHARED), Pointer(Space.LOCAL)
    return not any(node.op.waits or node.op.orders or node.type in own_memory for node in nodes)


def _walks_rows(kernel: Function) -> bool:
    """Whether a loop reads along a row of each thread's own, so that its author should be told."""
    addresses, uniformity = Addresses(), Uniformity(kernel)
    for loop in counted_loops(kernel):
        changing = changing_in(loop.loop)
        for node in filter(is_access, loop.nodes()):
            address = addresses(node.args[0])
            step = address.step(loop.counter, changing.__contains__)
            varies = any(
                uniformity[atom] is Scope.THREAD
                for atom in address.atoms()
                if atom is not loop.counter
            )
            if step == access_size(node) and constant(loop.step) == 1 and varies:
                if not any(
                    n.attr == "tid.x" and f == step for n, f in address.offset.terms.items()
                ):
                    return True
    return False


def _describe(stages: Stages, plan: Plan) -> str:
    text = f"{plan.team} threads take the loop's iterations side by side"
    if stages.chain:
        names = sorted({f"`{each.param.attr}`" for each in stages.chain if each.param.attr})
        who = "a warp" if plan.speculates else "one"
        text += f", and {who} updates {' and '.join(names) or 'its running values'} in order"
    return f"{text}; the row stays in registers" if plan.resident else text


class _Kernel:
    def __init__(
        self, kernel: Function, traffic: Traffic, stages: list[Stages], plan: Plan
    ) -> None:
        self.traffic, self.domain, self.plan = traffic, traffic.domain, plan
        self.stages = {each.loop: each for each in stages}
        self.held = HeldRows(traffic, plan)
        self.blocks = -(-traffic.rows // plan.rows)
        self.entry = Entry(
            kernel,
            Geometry(
                grid=(self.blocks, 1, 1),
                block=(plan.threads, 1, 1),
                resident_blocks=plan.resident_blocks,
            ),
        )
        self.build = self.entry.build
        self.team = Team(self.entry, plan, rows_are_adjacent=traffic.walk is Walk.ACROSS)
        self.memory = self.build.shared_array("tiles", uint8, max(plan.shared_bytes(stages), 1))
        self.launch = self.domain.replica(self.entry)
        self.extents = [self.launch[axis.extent] for axis in traffic.axes]
        self.rows = reduce(self.build.mul, self.extents, index(1))
        # Outside the loops, every member computes the row's values, and the leader stores them.
        self.is_member, self.is_leader, self.is_real = (Node(PARAM, boolean) for _ in range(3))
        program = self.domain.program
        for each in effects(program.body):
            if each in program.body:
                role = self.is_leader if each.op.must_run else self.is_member
                program.guard(each, (role, *program.guards[each]))
            elif each.op.must_run:
                program.guard(each, (self.is_real, *program.guards[each]))

    def write(self) -> None:
        build, first = self.build, self.entry.position("ctaid.x")
        if constant(self.rows) is not None:
            self._rows_of(first)
        else:
            groups = build.divmod(build.add(self.rows, self.plan.rows - 1), self.plan.rows)[0]

            def again(group: Node, _: list[Node]) -> None:
                self._rows_of(group)
                build.barrier()

            build.repeat(first, groups, again, step=self.blocks, rolled=True)
        self.entry.finish()

    def _rows_of(self, group: Node) -> None:
        build, team, domain = self.build, self.team, self.domain
        number, exists = build.add(build.mul(group, self.plan.rows), team.row), TRUE
        if constant(self.rows) != self.blocks * self.plan.rows:
            exists = build.compare(number, "<", self.rows)
            number = build.binary(ops.MIN, number, build.add(self.rows, -1))
        indices = {}
        for axis, extent in zip(self.traffic.axes, self.extents, strict=True):
            is_last = axis is self.traffic.axes[-1]
            indices[axis.index] = number if is_last else build.binary(ops.MOD, number, extent)
            number = build.binary(ops.FLOORDIV, number, extent)
        replica = domain.replica(self.entry, [indices[axis.index] for axis in domain.axes])
        replica.bind(
            {self.is_member: team.is_member, self.is_leader: build.all([team.is_leader, exists])}
        )
        row = Row(replica, self.launch, exists, self.is_real)

        since_barrier: list[Node] = []
        for statement in domain.program.body:
            accesses = [each for each in effects([statement]) if each not in self.held.private]
            if any(self._conflict(one, other) for one in since_barrier for other in accesses):
                build.barrier()
                since_barrier = []
            since_barrier += accesses
            if isinstance(statement, Repeat):
                length = self.traffic.run_length(None if self.plan.resident else statement)
                TiledLoop(self.stages[statement], team, row, self.memory, length, self.held).write()
            else:
                run([replica], [statement])

    def _conflict(self, first: Node, second: Node) -> bool:
        writes = first.op.writes or second.op.writes
        return writes and self.domain.dependence.may_share_array(first, second)

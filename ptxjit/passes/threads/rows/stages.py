"""Whether a team can share a thread's loops, and which part of each must stay serial."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.flow import reachable
from ptxjit.ir.nodes import CONST, Node
from ptxjit.passes.threads.domain import Domain
from ptxjit.passes.threads.program import Carried, Declined, Program, Repeat, effects
from ptxjit.passes.threads.rows.reductions import Reduction, find_reductions, is_sum
from ptxjit.types import Number


@dataclass(eq=False)
class Stages:
    """One loop, parted into what the team does first, the chain, and what the team does after."""

    loop: Repeat
    early: list[Node]  # The statements that do not wait for the chain.
    reductions: list[Reduction]
    chain: list[Carried]
    # What the chain takes: for each iteration of each row, of all rows alike, and once for a row.
    inputs: list[Node]
    common_inputs: list[Node]
    constants: list[Node]
    outputs: list[Node]  # What it gives for each iteration.
    late: list[Node]  # The stores that need those.
    are_sums: bool  # Each variable of the chain is only added to.

    @property
    def is_rising(self) -> bool:
        """Whether the terms of the sums are seen not to be negative, and to use all their bits."""
        is_narrow = any(node.type.itemsize < 4 for node in self.inputs if node.type.is_float)
        return all(map(_adds_no_negative, self.chain)) and not is_narrow


def find_stages(domain: Domain, independent: set[Node]) -> list[Stages]:
    """Raises `Declined` unless every loop can be shared.

    The `independent` stores are already known to touch another element in each iteration.
    """
    program = domain.program
    statements = effects(program.body)
    for each in statements:
        is_plain_atomic = (
            each.op is ops.ATOMIC and each in program.body and not program.is_used(each)
        )
        if each.op not in (ops.LOAD, ops.STORE) and not is_plain_atomic:
            raise Declined("only plain loads and stores can be shared out", each.span)
    # Spare threads repeat a row or an element without storing, so they may read stale data.
    changing = {each for each in statements if not domain.dependence.is_unchanging(each)}
    for load in (each for each in statements if each.op is ops.LOAD):
        if not changing.isdisjoint(program.sources(load) - {load}):
            raise Declined("an index is read from an array that may be written", load.span)
    return [_stages(domain, each, independent) for each in program.body if isinstance(each, Repeat)]


def _stages(domain: Domain, loop: Repeat, independent: set[Node]) -> Stages:
    program, statements = domain.program, effects(loop.body)
    _check_guard(domain, loop)
    _check_are_numbers(loop.variables, loop)
    reductions = find_reductions(program, loop)
    chain = [each for each in loop.carried if not any(each in r.variables for r in reductions)]

    def is_serial(node: Node) -> bool:
        return not program.sources(node).isdisjoint(each.param for each in chain)

    late = [each for each in statements if is_serial(each)]
    for each in late:
        if each.op is ops.LOAD or is_serial(each.args[0]):
            raise Declined("an access depends on the iteration before", each.span)
    early = [each for each in statements if each not in late]
    _check_memory(domain, loop, late, independent)

    def is_input(node: Node) -> bool:
        is_widening = node.op is ops.CAST and node.type.itemsize > node.args[0].type.itemsize
        return not is_serial(node) and not (is_widening and node.args[0].type.is_float)

    followings = [each.following for each in chain]
    taken = _frontier(program, [*followings, *(each.initial for each in chain)], is_input)
    taken = [node for node in taken if not domain.is_fixed(node)]
    inputs = [node for node in taken if program.changes_in(node, loop)]
    of_the_row = {axis.index for axis in domain.axes} | set(program.loops)
    common = [node for node in inputs if program.sources(node).isdisjoint(of_the_row)]
    states = {node for node in (*followings, *loop.variables) if is_serial(node)}
    ends = _frontier(program, late, lambda node: node in states or not is_serial(node))
    _check_are_numbers(taken, loop)
    return Stages(
        loop,
        early,
        reductions,
        chain,
        inputs=[node for node in inputs if node not in common],
        common_inputs=common,
        constants=[node for node in taken if node not in inputs],
        outputs=[node for node in ends if node in states],
        late=late,
        are_sums=all(is_sum(program, loop, each) for each in chain),
    )


def _check_are_numbers(values: Iterable[Node], loop: Repeat) -> None:
    if not all(isinstance(node.type, Number) for node in values):
        raise Declined("the loop carries a view of an array", loop.span)


def _check_guard(domain: Domain, loop: Repeat) -> None:
    # A team would go through the motions for each row that skips the loop, so most must not.
    for term in domain.program.guards[loop]:
        is_edge = term.op is ops.COMPARE and term.attr != "==" and is_integral(term.args[0])
        reads = any(not source.op.pure for source in domain.program.sources(term))
        if reads or not is_edge:
            raise Declined("only some threads run the loop", loop.span)


def _check_memory(domain: Domain, loop: Repeat, late: list[Node], independent: set[Node]) -> None:
    program, dependence, order = domain.program, domain.dependence, effects(loop.body)
    for store in (each for each in order if each.op is ops.STORE):
        peers = [each for each in order if dependence.may_share_array(store, each)]
        if len({dependence.addresses(each.args[0]).base for each in peers}) > 1:
            raise Declined("the arrays may overlap", store.span)
        count = loop.iterations[1]
        if store not in independent and not dependence.keep_apart(
            peers, loop.counter, count, lambda n: program.changes_in(n, loop)
        ):
            raise Declined("an iteration may touch what another one writes", store.span)
        # A late store is made after all early statements, and reads its other operands again.
        if store in late:
            is_disturbed = any(each not in late for each in peers[peers.index(store) :])
        else:
            is_disturbed = any(not program.sources(each).isdisjoint(peers) for each in late)
        if is_disturbed:
            raise Declined("an array is written both before and after the serial part", store.span)


def _adds_no_negative(variable: Carried) -> bool:
    total = variable.following
    if not total.type.is_float:  # Then any guess is right in the second round.
        return True
    if total.op is ops.FMA:
        return total.args[0] is total.args[1]
    terms = [arg for arg in total.args if arg is not variable.param and total.op is ops.ADD]
    return any(
        term.attr in ("exp", "exp2", "fabs", "sqrt")
        or (term.op is ops.MUL and len(set(term.args)) == 1)
        for term in terms
    )


def _frontier(program: Program, roots: Iterable[Node], stops: Callable[[Node], bool]) -> list[Node]:
    """The first nodes at which `stops` holds, on the way from `roots` to what they need."""
    needed = reachable(list(roots)[::-1], lambda n: () if stops(n) else program.operands(n)[::-1])
    return [node for node in needed if node.op is not CONST and stops(node)]

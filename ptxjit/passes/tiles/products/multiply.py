"""Decides how each `@` is done, stages its operands, and writes it.

An operand is staged at its product, or where it is made if a loop would otherwise stage it again
and again. The result of one product can be the left operand of the next without leaving registers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ptxjit.ir import tiles
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import PARAM, Block, Function, Node
from ptxjit.ir.uses import users_across_jumps
from ptxjit.passes.tiles.products import scalar_units, tensor_cores
from ptxjit.passes.tiles.products.operands import Staged, Use, is_staged, stage, uses_of
from ptxjit.passes.tiles.products.tensor_cores import Side
from ptxjit.passes.tiles.team import Team


class Plan(NamedTuple):
    sides: tuple[Side, Side] | None  # None if it is not done on the tensor cores.
    holds_left: bool = False  # The left operand comes from registers.

    def staged_uses(self, product: Node) -> list[Use]:
        left, right = uses_of(product)
        return [right] if self.holds_left else [left, right]


def plan_products(team: Team) -> dict[Node, Plan]:
    products = [node for node in team.function.nodes() if node.op is tiles.DOT]
    users = users_across_jumps(team.function.blocks())
    computed = computed_from(products, users)
    # All the products then deal out their warps alike, so that rows stay where they are.
    keeps_rows = any(product.args[0] in computed for product in products) or any(
        user.op is tiles.REDUCE and user.attr.axis == 1 for tile in computed for user in users[tile]
    )
    plans = {}
    for product in products:
        plans[product] = Plan(None)
        if tensor_cores.obstacle(team, product) is None:
            sides = tensor_cores.deal_warps(product.type.shape, team.workers, keeps_rows)
            left = product.args[0]
            # Only words of two elements lie as sums do.
            is_in_place = left in computed and left.type.element.itemsize == 2
            plans[product] = Plan(sides, is_in_place and not any(sides[1].warps))
    return plans


def computed_from(sources: Iterable[Node], users: dict[Node, list[Node]]) -> set[Node]:
    """`sources`, and the tiles that are computed from them element by element."""
    found = set(sources)
    work = list(found)
    while work:
        for user in users[work.pop()]:
            if user.op in (tiles.MAP, PARAM) and user not in found:
                found.add(user)
                work.append(user)
    return found


def multiply_tiles(function: Function) -> None:
    team = Team(function)
    plans = plan_products(team)
    if not plans:
        return
    invariants = _invariant_operands(function, plans)
    staged: dict[Use, Node] = {}
    current: dict[Node, Node] = {}  # What stands for each product that has been written.

    def stage_invariants(tile: Node) -> None:
        uses = [Use(current.get(tile, tile), axis) for axis in invariants.get(tile, ())]
        staged.update(stage(team, uses))

    def enter(block: Block) -> None:
        for param in block.params:
            stage_invariants(param)

    def rule(node: Node) -> Node | None:
        if node in plans:
            current[node] = _multiply(team, node, plans[node], staged)
        else:
            team.block.nodes.append(node)
        stage_invariants(node)
        return current.get(node)

    team.rewrite(rule, enter)


def _invariant_operands(function: Function, plans: dict[Node, Plan]) -> dict[Node, list[int]]:
    """The summed axes of each operand that is made outside a loop in which it is multiplied."""
    found: dict[Node, list[int]] = defaultdict(list)
    for loop in loop_nest(function.blocks()).nested():
        inside = [node for block in loop.body for node in (*block.params, *block.nodes)]
        for product in plans.keys() & inside:
            for use in plans[product].staged_uses(product):
                if use.source not in inside and not is_staged(use):
                    found[use.source] = sorted({*found[use.source], use.summed_axis})
    return found


def _multiply(team: Team, product: Node, plan: Plan, early: dict[Use, Node]) -> Node:
    uses = plan.staged_uses(product)
    staged = early | stage(team, [use for use in uses if use not in early and not is_staged(use)])
    operands = [Staged.of(use._replace(source=staged.get(use, use.source))) for use in uses]
    a, b = (arg.type for arg in product.args[:2])
    what = f"{a.element} {a.shape} @ {b.element} {b.shape}"
    if plan.sides is None:
        text = f"{what} is done by multiply-adds, since {tensor_cores.obstacle(team, product)}."
        team.function.remark("tensor cores", False, text, product.span)
        return scalar_units.multiply(team, product, operands)
    team.function.remark("tensor cores", True, f"{what} is done by `mma.sync`.", product.span)
    left = None if plan.holds_left else operands[0]
    return tensor_cores.multiply(team, product, plan.sides, left, operands[-1])

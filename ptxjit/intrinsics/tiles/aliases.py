"""Refuses an in-place operator whose effect NumPy would show through another name.

A tile is a value, so `t += 1` only rebinds `t`. In NumPy it would also change every variable that
holds the same array or a view of it. The two agree exactly when none of those is read afterwards.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ptxjit.errors import TypingError
from ptxjit.ir import ops, tiles
from ptxjit.ir.nodes import CONST, JUMP, Block, Function, Node, Op
from ptxjit.passes.scalar.simplify import substitute

# (old, new) gives `new`; attr: the user's name for `old`. It stays even if nothing uses it.
UPDATE = Op("tile_update", reports=True)
ALIAS = Op("tile_alias")  # (tile, source) gives `tile`, which NumPy would make a view of `source`.

Pairs = set[tuple[Node, Node]]  # Tiles that may be one array, each pair in both orders.


def check_updates(function: Function) -> None:
    """Also removes the marks. No tile may have been merged with an equal one yet."""
    order = function.blocks()
    if any(node.op is UPDATE for node in function.nodes()):
        _find_shared_updates(order)
    marks = {node: node.args[-1] for node in function.nodes() if node.op is UPDATE}
    marks |= {node: node.args[0] for node in function.nodes() if node.op is ALIAS}
    substitute(function, marks)
    for block in order:
        block.nodes = [node for node in block.nodes if node not in marks]


def _find_shared_updates(order: Sequence[Block]) -> None:
    live_in = _live_tiles(order)
    arriving: dict[Block, Pairs] = {block: set() for block in order}
    size = -1
    while size != (size := sum(map(len, arriving.values()))):
        for block in order:
            pairs = set(arriving[block])
            for at, node in enumerate(block.nodes):
                if node.op is UPDATE:
                    _check(node, pairs, _live_before(block, at + 1, live_in))
                if tiles.is_tile(node):
                    pairs = _defined(pairs, {node: _viewed_by(node)})
            for successor in block.successors:
                passed = block.exit.args if block.exit.op is JUMP else ()
                given = zip(successor.params, passed, strict=True)
                bound = {param: [arg] for param, arg in given if tiles.is_tile(param)}
                arriving[successor] |= _defined(pairs, bound)


def _viewed_by(node: Node) -> list[Node]:
    if node.op in tiles.VIEWS or node.op is ops.SELECT or node.op is ALIAS:
        return [arg for arg in node.args if tiles.is_tile(arg)]
    return []


def _sharing(pairs: Pairs, sources: Iterable[Node]) -> set[Node]:
    """`sources`, and every tile that may be the same array as one of them."""
    own = {each for each in sources if each.op is not CONST}  # A constant stands for "unassigned".
    return own | {other for one, other in pairs if one in own}


def _defined(pairs: Pairs, sources: dict[Node, list[Node]]) -> Pairs:
    """`pairs` after each key is bound, all at once, to the same array as its sources."""
    reach = {node: _sharing(pairs, given) for node, given in sources.items()}
    found = {(one, other) for one, other in pairs if one not in reach and other not in reach}
    for node, same in reach.items():
        partners = same - reach.keys()
        partners |= {other for other in reach if other is not node and same & {*sources[other]}}
        found |= {pair for other in partners for pair in ((node, other), (other, node))}
    return found


def _check(update: Node, pairs: Pairs, live: set[Node]) -> None:
    if _sharing(pairs, update.args[:1]) & (live - {update}):
        raise TypingError(
            f"this changes {update.attr} in place, but that tile or a view of it is used later "
            "under another name, which would not see the change",
            at=update.span,
            hint="make a new tile, as in `t = t + 1`, or give the other name a `.copy()`",
        )


def _live_before(block: Block, at: int, live_in: dict[Block, set[Node]]) -> set[Node]:
    live = set[Node]().union(*(live_in[each] for each in block.successors))
    for node in reversed([*block.nodes[at:], block.exit]):
        live.discard(node)
        live.update(filter(tiles.is_tile, node.args))
    return live


def _live_tiles(order: Sequence[Block]) -> dict[Block, set[Node]]:
    """The tiles from earlier blocks that each block, or a later one, may use."""
    live_in: dict[Block, set[Node]] = {block: set() for block in order}
    size = -1
    while size != (size := sum(map(len, live_in.values()))):
        for block in reversed(order):
            live_in[block] = _live_before(block, 0, live_in).difference(block.params)
    return live_in

"""Replaces each tile by the numbers that one thread holds of it.

    t = tile_load(x, origin)                 t0, t1, t2, t3 = load_run(x + origin + 4 * rank)
    tile_store(y, origin, t * t)     ->      store_run(y + origin + 4 * rank, t0 * t0, ...)

A tile that is wanted in a layout other than its own goes through shared memory. That is done where
it is wanted, unless that is in a loop which the tile was made before.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ptxjit.errors import CompileError
from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import loop_nest
from ptxjit.ir.nodes import JUMP, PARAM, Block, Function, Node
from ptxjit.ir.tiles import is_tile
from ptxjit.passes.tiles import exchanges, maps, reductions, transfers, views
from ptxjit.passes.tiles.choice import Choice
from ptxjit.passes.tiles.layouts import Layout
from ptxjit.passes.tiles.team import KEEP, PACK, SHARE, UNPACK, UNSHARE, Registers, Team
from ptxjit.types import int64

_REGISTER_BYTES = 256 * 1024  # Of a multiprocessor, and so the most for a block.
_MOST_ELEMENTS = 1024  # For one thread, whose code has an instruction for each.


def distribute_tiles(function: Function) -> None:
    team = Team(function)
    for node in function.nodes():
        if is_tile(node):
            _check_size(node, team.workers)
    distribution = _Distribution(team)
    team.rewrite(distribution.rule, distribution.enter, distribution.leave)


def _check_size(tile: Node, workers: int) -> None:
    shape, size, element = tile.type.shape, tile.type.size, tile.type.element
    is_held = tile.op not in (*tiles.VIEWS, tiles.SPLAT, tiles.IOTA)
    if is_held and size * min(element.itemsize, 4) > _REGISTER_BYTES:
        raise CompileError(
            f"a tile of shape {shape} and type {element} is {size * element.itemsize // 1024} KB, "
            f"but a block has only {_REGISTER_BYTES // 1024} KB of registers",
            at=tile.span,
            hint="loop over smaller tiles",
        )
    if size > _MOST_ELEMENTS * workers:
        raise CompileError(
            f"a tile of shape {shape} would put {-(-size // workers)} elements in each of "
            f"{workers} threads, but one can hold at most {_MOST_ELEMENTS}",
            at=tile.span,
            hint="launch larger blocks, such as of 256 threads, or loop over smaller tiles",
        )


class _Distribution:
    def __init__(self, team: Team) -> None:
        self._team = team
        choice = Choice(team.function, team.workers)
        self._held, self._used = choice.held, choice.used
        self._made: dict[tuple[Node, Layout], Registers] = {}  # Where the tile is defined.
        self._in_block: dict[tuple[Node, Layout], Registers] = {}
        self._unpacked: dict[Node, list[Node]] = {}
        blocks = team.function.blocks()
        self._params = {block: list(block.params) for block in blocks}
        self._early = self._wanted_in_loops(blocks)
        for block in blocks:
            block.params = [new for param in block.params for new in self._spread(param)]

    def _spread(self, param: Node) -> list[Node]:
        if not is_tile(param):
            return [param]
        layout, element = self._held[param], param.type.element
        registers = {point: Node(PARAM, element, span=param.span) for point in layout.registers}
        self._made[param, layout] = registers
        return list(registers.values())

    def _wanted_in_loops(self, blocks: list[Block]) -> dict[Node, list[Layout]]:
        """The layouts in which each tile is wanted by a loop that it is made outside."""
        innermost: dict[Block, set[Block]] = {}
        for loop in loop_nest(blocks).nested():
            innermost = dict.fromkeys(loop.body, loop.body) | innermost
        homes = {node: block for block in blocks for node in (*block.params, *block.nodes)}
        found = defaultdict(list)
        for block in (each for each in blocks if each in innermost):
            for tile, layout in self._wants(block):
                origin, chain = views.origin_of(tile)
                if origin in self._held and homes[origin] not in innermost[block]:
                    found[origin].append(views.of_origin(chain, layout))
        return found

    def _wants(self, block: Block) -> Iterator[tuple[Node, Layout]]:
        for node in block.nodes:
            if layout := self._used.get(node) or self._held.get(node):
                yield from ((arg, layout) for arg in node.args if is_tile(arg))

    def enter(self, block: Block) -> None:
        self._in_block = {}
        for param in filter(is_tile, self._params[block]):
            self._convert_early(param)

    def leave(self, exit: Node, successors: list[Block]) -> None:
        if exit.op is JUMP:
            passed: list[Node] = []
            for param, arg in zip(self._params[successors[0]], exit.args, strict=True):
                if is_tile(param):
                    layout = self._held[param]
                    passed += map(self._get(arg, layout).__getitem__, layout.registers)
                else:
                    passed.append(arg)
            exit.args = passed

    def rule(self, node: Node) -> Node | None:
        if node.op is ops.EXTRACT and node.args[0] in self._unpacked:
            return self._unpacked[node.args[0]][int(node.attr)]
        if node in self._held:
            layout, registers = self._make(node)
            self._made[node, layout] = registers
            held = self._held[node]
            self._made[node, held] = self._convert(node, registers, layout, held)
            self._convert_early(node)
            return None
        if node in self._used:
            return self._consume(node, self._used[node])
        return None if is_tile(node) else KEEP

    def _make(self, node: Node) -> tuple[Layout, Registers]:
        team, layout = self._team, self._used.get(node) or self._held[node]
        if node.op is tiles.LOAD:
            self._remark_on_access(node, layout)
            return layout, transfers.load(team, node, layout)
        if node.op is UNSHARE:
            element = node.type.element
            return layout, exchanges.read_shared(team, element, layout, node.args[0], node.attr)
        if node.op is PACK:
            return layout, dict(zip(layout.registers, node.args, strict=True))
        if node.op is tiles.REDUCE:
            operand = self._get(node.args[0], layout)
            axis, wanted = node.attr.axis, self._held[node]
            reduced = reductions.reduce_along(team, node.attr, operand, layout, wanted)
            is_moved = reductions.crosses_warps(layout, [axis])
            return wanted if is_moved else layout.without_axis(axis), reduced
        return layout, self._compute(node, layout)

    def _consume(self, node: Node, layout: Layout) -> Node | None:
        team, registers = self._team, self._get(node.args[-1], layout)
        if node.op is tiles.REDUCE:
            return reductions.reduce_whole(team, node.attr, registers, layout)
        if node.op is UNPACK:
            self._unpacked[node] = [registers[point] for point in layout.registers]
        elif node.op is SHARE:
            exchanges.write_shared(team, registers, layout, node.args[0], node.attr)
        else:
            self._remark_on_access(node, layout)
            transfers.store(team, node, registers, layout)
        return None

    def _get(self, tile: Node, layout: Layout) -> Registers:
        key = tile, layout
        if (found := self._made.get(key) or self._in_block.get(key)) is None:
            if (held := self._held.get(tile)) is None:
                found = self._compute(tile, layout)
            else:
                found = self._convert(tile, self._made[tile, held], held, layout)
            self._in_block[key] = found
        return found

    def _compute(self, node: Node, layout: Layout) -> Registers:
        team, points = self._team, layout.registers
        if node.op is tiles.SPLAT:
            return dict.fromkeys(points, node.args[0])
        if node.op is tiles.IOTA:
            first = team.cast(team.indices(layout)[0], int64)
            return {point: team.binary(ops.ADD, first, point[0], ops.EXACT) for point in points}
        if node.op in tiles.VIEWS:
            source = self._get(node.args[0], views.of_origin([node], layout))
            return {point: source[views.source_point(node, point)] for point in points}
        columns = [
            map(self._get(arg, layout).__getitem__, points) if is_tile(arg) else [arg] * len(points)
            for arg in node.args
        ]
        span, team.span = team.span, node.span
        results = maps.apply_to_each(team, node.attr, layout, list(zip(*columns, strict=True)))
        team.span = span
        return dict(zip(points, results, strict=True))

    def _convert_early(self, tile: Node) -> None:
        for layout in self._early.get(tile, ()):
            self._made[tile, layout] = self._get(tile, layout)

    def _convert(self, tile: Node, registers: Registers, old: Layout, new: Layout) -> Registers:
        if old.threads != new.threads:
            text = f"a tile of shape {tile.type.shape} goes through shared memory to other threads"
            self._remark("move a tile", True, text)
        return exchanges.convert(self._team, registers, old, new)

    def _remark_on_access(self, access: Node, layout: Layout) -> None:
        if access.op is tiles.ATOMIC_ADD:
            return
        facts, type = access.attr, tiles.accessed_type(access)
        rewrite = "load a tile widely" if access.op is tiles.LOAD else "store a tile widely"
        run = min(facts.run, layout.run_along(facts.axis))
        if run > 1:
            self._remark(rewrite, True, f"{run * type.element.itemsize} bytes at a time")
        elif facts.run == 1 and type.size > self._team.workers:
            reason = "aligned" if facts.is_adjacent else "contiguous"
            self._remark(rewrite, False, f"its rows are not known to be {reason}")

    def _remark(self, rewrite: str, applied: bool, text: str) -> None:
        function, span = self._team.function, self._team.span
        if (rewrite, applied, text, span) not in function.remarks:
            function.remark(rewrite, applied, text, span)

"""Adds the sanitizer's calls to a kernel.

Beside each pointer travels the address of its `Region`, so no access has to search for that. It is
0 for an array that needs no watching, such as one that is only read.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from ptxjit.frontend.typing.flattening import REBASE
from ptxjit.intrinsics.memory.heap import FREE, MALLOC
from ptxjit.intrinsics.memory.tables import CAPTURED
from ptxjit.intrinsics.native import CALL_ADDRESS
from ptxjit.ir import nodes, ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.copies import AWAIT_COPIES, COMMIT_COPIES, COPY_STARTED
from ptxjit.ir.nodes import JUMP, Function, Node, Op, Scope, const
from ptxjit.lowering.common.code import Code, Operand, join
from ptxjit.lowering.common.target import lowers
from ptxjit.passes.scalar.simplify import substitute
from ptxjit.runtime.cpu.loader import native_address
from ptxjit.runtime.sanitizer import accesses, copies, errors, ordering, private, shortcuts
from ptxjit.runtime.sanitizer.state import (
    MORE,
    PEEK,
    READ,
    SITE_SHIFT,
    THREAD_SHIFT,
    UPDATE,
    WRITE,
    Block,
    Region,
    Run,
)
from ptxjit.runtime.sanitizer.survey import Access, Root, Survey
from ptxjit.source import Span
from ptxjit.types import Pointer, Space, int32, int64, integer_type

# (block, region, address, size, tag, value); attr: the addresses of a shortcut, or 0, and of a
# check, which may end the thread.
WATCH = Op("watch", reports=True)

_POINTER = Pointer(Space.GLOBAL)
_RETURNS = "return", "return None"
_ZERO = const(int64, 0)
_ACTIONS = {READ: "reads", WRITE: "writes", PEEK: "atomically reads", UPDATE: "atomically updates"}
_ERRORS: dict[type[BaseException], type[BaseException]] = {
    IndexError: errors.SanitizerIndexError,
    ZeroDivisionError: errors.SanitizerZeroDivisionError,
}


class Site(NamedTuple):
    span: Span | None
    action: str
    size: int = 1
    roots: tuple[Root, ...] = ()


class Instrumenter:
    """Changes `function` in place. It then takes the captured arrays' pointers and a `Run` too."""

    def __init__(self, function: Function) -> None:
        self.survey = survey = Survey(function)
        self.sites: list[Site] = []
        other_sites = FREE, COPY_STARTED, AWAIT_COPIES
        watched = len(survey.accesses) + sum(node.op in other_sites for node in function.nodes())
        self.block_shift = SITE_SHIFT + watched.bit_length()
        used = {node.op for node in function.nodes()}
        self._has_masks = not used.isdisjoint([ops.SHUFFLE, ops.BALLOT, ops.MATCH])
        self._only_barriers = used.isdisjoint([ops.SYNC_WARP, ops.FENCE])
        self._regions: dict[Node, Node] = {}

        blocks = function.blocks()
        bodies = {block: block.nodes for block in blocks}
        for block in blocks:
            block.nodes = []
        self._build = build = Builder(function.entry)
        pointers = {root: build.add_param(build.block, _POINTER) for root in survey.captured}
        self._begin_thread(build.add_param(build.block, _POINTER))
        if (survey.has_fences or ops.SHARED in used) and not any(op.waits for op in used):
            build.op(ops.BARRIER, None)  # Only the scheduler says when a block begins.
        carried = {
            block: [at for at, param in enumerate(block.params) if isinstance(param.type, Pointer)]
            for block in blocks[1:]
        }
        for block, positions in carried.items():
            for at in positions:
                self._regions[block.params[at]] = build.add_param(block, int64)
        for block in blocks:
            build.block = block
            for node in bodies[block]:
                build.span = node.span
                self._rewrite(node)
            if block.exit.op is JUMP:
                self._leave(block, carried[block.successors[0]])

        captured = ((n, root) for n, root in survey.root_of.items() if root and n.op is CAPTURED)
        substitute(function, {node: pointers[root] for node, root in captured})
        added = (_POINTER,) * (len(pointers) + 1)
        signature = function.signature
        function.signature = type(signature)(signature.return_type, (*signature.args, *added))

    def _begin_thread(self, run: Node) -> None:
        build = self._build
        self._block = self._word(run, Run.CURRENT)
        found = {
            root: self._word(self._block, Block.WORDS + root.number)
            for root in self.survey.roots
            if root.memory in ("global", "shared")
        }
        for node, root in self.survey.root_of.items():
            if root in found:
                self._regions[node] = found[root]
        self._who = build.binary(
            ops.OR,
            build.binary(ops.SHL, self._rank("ctaid"), self.block_shift),
            build.binary(ops.SHL, self._rank("tid"), THREAD_SHIFT),
        )

    def _word(self, record: Node, index: int) -> Node:
        if record.type is int64:
            record = self._build.op(ops.BITCAST, _POINTER, record)
        terms = const(int64, index), const(int64, 1)
        address = self._build.op(ops.ADDRESS, _POINTER, record, *terms, attr=8)
        return self._build.op(ops.LOAD, int64, address, attr=8)

    def _rank(self, register: str) -> Node:
        build, rank = self._build, _ZERO
        for axis in "zyx":
            extent, index = (
                build.cast(build.op(ops.REGISTER, int32, attr=f"{name}.{axis}"), int64)
                for name in (f"n{register}", register)
            )
            rank = build.binary(ops.ADD, build.binary(ops.MUL, rank, extent), index)
        return rank

    def _rewrite(self, node: Node) -> None:
        access = self.survey.accesses.get(node)
        if access and access.roots:
            return self._access(node, access)
        if node.op in (COPY_STARTED, COMMIT_COPIES, AWAIT_COPIES):
            return self._follow_copies(node)
        if node.op is FREE:
            site = Site(node.span, "frees")
            self._watch((0, native_address(private.close_heap)), node, site, self._tag(site))
        elif node.op is ops.CHECK and type(node.attr) is ops.Failure and node.attr.message:
            error = _ERRORS.get(node.attr.error, node.attr.error)
            node.attr = dataclasses.replace(node.attr, error=error)
        self._build.block.nodes.append(node)
        if node.op is ops.FENCE:
            self._call(ordering.fence, self._block, self._who, node.attr > Scope.BLOCK)
        elif isinstance(node.type, Pointer) and node not in self._regions:
            self._regions[node] = self._derive_region(node)

    def _access(self, node: Node, access: Access) -> None:
        fences, is_update = self.survey.has_fences, access.kind == UPDATE
        # The block that draws the last ticket may reset the counter.
        observes = fences and is_update and access.is_used
        check = accesses.checker(access.kind, access.reads, observes, fences)
        shortcut = shortcuts.shortcut(access.kind, access.reads, self._only_barriers)
        checks = 0 if observes else native_address(shortcut), native_address(check)
        # A plain load or store can count as atomic, and the report should say what was written.
        looks_atomic = node.op.name.startswith(("atomic", "compare"))
        action = _ACTIONS[access.kind if looks_atomic else WRITE if node.op.writes else READ]
        value = self._bits(node.args[1]) if access.kind == WRITE else _ZERO
        site = Site(node.span, action, access.size, access.roots)
        tag = self._tag(site)
        if any(root.is_copied_to for root in access.roots):
            self._watch((0, native_address(copies.check)), node, site, tag)
        self._watch(checks, node, site, tag, value)
        self._build.block.nodes.append(node)
        if fences and access.kind in (PEEK, UPDATE) and node.op is not ops.LOAD:
            sends: Node | bool = is_update
            if node.op is ops.COMPARE_AND_SWAP:
                sends = self._build.compare(self._bits(node), "==", self._bits(node.args[1]))
            place = self._region(node.args[0]), node.args[0]
            self._call(ordering.communicate, self._block, *place, self._who, access.is_used, sends)

    def _follow_copies(self, node: Node) -> None:
        if node.op is COPY_STARTED:
            site = Site(node.span, "starts a copy to", node.attr)
            self._watch((0, native_address(copies.start)), node, site, self._tag(site))
        elif node.op is COMMIT_COPIES:
            self._call(copies.commit, self._block, self._who)
        else:
            tag = self._tag(Site(node.span, "completes a copy to"))
            self._call(copies.wait, self._block, tag, node.attr)

    def _tag(self, site: Site) -> Node:
        """Numbers `site`, and returns a stamp for this thread there, less the time."""
        self.sites.append(site)
        return self._build.binary(ops.OR, self._who, len(self.sites) - 1 << SITE_SHIFT)

    def _watch(
        self, checks: tuple[int, int], node: Node, site: Site, tag: Node, value: Node = _ZERO
    ) -> None:
        pointer = node.args[0]
        region = self._region(pointer)
        if self._is_tile_read(node):
            region = self._build.select(self._is_much_read(region, pointer, site, tag), 0, region)
        place = region, self._integer(pointer), const(int64, site.size)
        self._build.op(WATCH, None, self._block, *place, tag, value, attr=checks)

    def _is_tile_read(self, node: Node) -> bool:
        access = self.survey.accesses.get(node)
        if not (self._only_barriers and access and access.kind == READ):
            return False
        return len(self.survey.origins[node.args[0]]) == len(access.roots) and all(
            root.memory == "shared"
            and root.cell == access.size
            and WRITE in root.kinds
            and not root.is_copied_to
            for root in access.roots
        )

    def _is_much_read(self, region: Node, pointer: Node, site: Site, tag: Node) -> Node:
        """The first test of `shortcuts`, with no call: most reads of a tile get no further."""
        build = self._build
        offset = build.binary(ops.SUB, self._integer(pointer), self._word(region, Region.START))
        offset = build.binary(ops.MUL, offset, 8 // site.size)
        first = self._word(
            build.binary(ops.ADD, self._word(region, Region.FIRST + READ), offset), 0
        )
        stamp = build.binary(ops.OR, self._word(self._block, Block.NOW), tag)
        ignored = (1 << self.block_shift) - (1 << THREAD_SHIFT)
        differing = build.binary(ops.AND, build.binary(ops.XOR, first, stamp), ~ignored)
        return build.compare(differing, "==", MORE)

    def _region(self, pointer: Node) -> Node:
        return self._regions.get(pointer, _ZERO)

    def _derive_region(self, node: Node) -> Node:
        build, root = self._build, self.survey.root_of.get(node)
        if node.op is MALLOC and root:
            return self._call(private.open_heap, self._block, node, node.args[0], root.number)
        if node.op is ops.LOCAL and root:
            nbytes = private.REGION_BYTES + private.bitmap_bytes(node.attr.nbytes)
            room = build.op(ops.LOCAL, node.type, attr=ops.Allocation(None, nbytes, 8))
            return self._call(private.open_local, room, node, node.attr.nbytes, root.number)
        if node.op is ops.SELECT:
            return build.select(node.args[0], *map(self._region, node.args[1:]))
        region = _ZERO
        if node.op is REBASE:
            for base in node.args[1:]:
                region = self._call(accesses.containing, node.args[0], self._region(base), region)
        elif node.op in (ops.ADDRESS, ops.OFFSET, ops.CAST):
            region = self._region(node.args[0])
        return region

    def _leave(self, block: nodes.Block, pointers: list[int]) -> None:
        passed, span = block.exit.args, block.exit.span
        block.exit.args = [*passed, *(self._region(passed[at]) for at in pointers)]
        if self._has_masks and span and _may_be_a_return(span):
            self._call(ordering.note_return, self._block, self._who)

    def _call(self, function: Callable[..., Any], *args: Node | int) -> Node:
        address = const(_POINTER, native_address(function))
        return self._build.op(CALL_ADDRESS, int64, address, *map(self._integer, args))

    def _integer(self, value: Node | int) -> Node:
        if not isinstance(value, Node):
            return const(int64, value)
        if isinstance(value.type, Pointer):
            return self._build.op(ops.BITCAST, int64, value)
        return self._build.cast(value, int64)

    def _bits(self, value: Node) -> Node:
        if value.type.is_float:
            value = self._build.op(ops.BITCAST, integer_type(value.type.bits, False), value)
        return self._build.cast(value, int64)


def _may_be_a_return(span: Span) -> bool:
    """Bytecode does not tell a `return` from the end of a function, so this goes by the source."""
    if not span.source_line():
        return span.caller is None
    return (span.text() or span.source_line().rpartition(":")[2].strip()) in _RETURNS


@lowers(WATCH, "cpu")
def _(code: Code, node: Node, block: Operand, region: Operand, *args: Operand) -> None:
    done = code.fresh("checked")

    def go_on_unless_zero(word: Operand) -> None:
        further = code.fresh("further")
        code.do(f"br {code.binary('icmp eq', word, 0)}, label %{done}, label %{further}")
        code.start(further)

    go_on_unless_zero(region)
    for address, given in zip(node.attr, (args[:-1], args), strict=True):
        if address:
            function = code.module.constant(_POINTER, address).ref
            go_on_unless_zero(
                code.value("i64", f"call i64 {function}({join([block, region, *given])})")
            )
    code.target.exit_thread(code)
    code.start(done)

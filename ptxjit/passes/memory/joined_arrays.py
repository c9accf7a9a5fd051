"""Where a variable holds a different temporary array on each path, gives it one of its own.

    while ...:                      while ...:
        at = at + step                  at[:] = at + step

A pointer that is chosen at run time would keep every array that it may reach out of registers, and
a temporary that is made in a loop would overwrite the one from the iteration before. So each edge
copies the elements instead. That is legal if nothing can tell the copy from the original: either no
other pointer to the original is used again, or neither is written again. A view of an argument
is copied too, if it is only read, and only before anything else is written.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from ptxjit.ir import ops
from ptxjit.ir.flow import loop_nest, reachable
from ptxjit.ir.nodes import CONST, JUMP, UNREACHABLE, Block, Function, Node, Op
from ptxjit.ir.uses import parameter_sources
from ptxjit.ir.writer import Writer, index
from ptxjit.passes.memory.temporaries import MAX_UNROLLED, TEMPORARY
from ptxjit.passes.scalar.simplify import simplify, substitute
from ptxjit.types import Number, Pointer, Space

# (a block's parameter, and its strides unless it is contiguous); attr: its Contents
JOINED = Op("joined", reports=True)

_DERIVING = ops.ADDRESS, ops.CAST, ops.SELECT
_LOCAL = Pointer(Space.LOCAL)


class Contents(NamedTuple):
    shape: tuple[int, ...]
    part: Number
    parts: int  # In one element.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dense_strides(self) -> list[int]:
        itemsize = self.parts * self.part.itemsize
        return [itemsize * math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]


class _Uses(NamedTuple):
    """What is yet to happen through each pointer, or through one that is computed from it."""

    accessed: set[Node]
    written: set[Node]
    exposed: set[Node]  # Accessed after memory that is not the thread's own may have changed.


def copy_joined_arrays(function: Function) -> None:
    marked = {node: node.args[0] for node in function.nodes() if node.op is JOINED}
    if not marked:
        return
    has_temporaries = any(node.op is TEMPORARY for node in function.nodes())
    if has_temporaries:
        simplify(function, share=False)  # Drops the parameters that only ever hold one array.
    function.drop(lambda node: node.op is JOINED)
    if has_temporaries:
        marks = {param: node for node, param in marked.items() if node.args[0] is param}
        joins = _Joins(function.blocks(), marks)
        joins.rewrite(function)


class _Joins:
    def __init__(self, order: list[Block], marks: dict[Node, Node]) -> None:
        self.order, sources = order, parameter_sources(order)
        self.homes = {param: block for block in order[1:] for param in block.params}
        self.incoming = {param: sources[param] for param in _pointers(list(self.homes))}
        self.copied: dict[Node, Node] = {}  # Each parameter that gets a copy, with its mark.
        # For each, a temporary that it may hold, whose place it will take.
        self.models: dict[Node, Node] = {}
        for param in (param for param in self.incoming if param in marks):
            if (model := self._worth_copying(param, marks[param])) is not None:
                self.models[param] = model
        self.copied = {param: marks[param] for param in self.models}
        self.uses = _find_uses(order) if self.copied else {}
        while illegal := [param for param in self.copied if not self._is_legal(param)]:
            for param in illegal:
                del self.copied[param]

    def _worth_copying(self, param: Node, mark: Node) -> Node | None:
        for stride, dense in zip(mark.args[1:], mark.attr.dense_strides, strict=False):
            if self.homes.get(stride) is not self.homes[param] and stride is not index(dense):
                return None
        held = [base for base in self._bases(param) if base.op is TEMPORARY]
        if mark.attr.size > MAX_UNROLLED:  # It is in memory anyway, so copy only if need be.
            loops = loop_nest(self.order).nested()
            repeated = {node for loop in loops for block in loop.body for node in block.nodes}
            held = [base for base in held if base in repeated]
        return next(iter(held), None)

    def _bases(self, pointer: Node) -> dict[Node, None]:
        """What `pointer` may have been computed from, in a repeatable order."""

        def sources(node: Node) -> list[Node]:
            passed = [] if node in self.copied else self.incoming.get(node, [])
            return _pointers(node.args) if node.op in _DERIVING else passed

        return dict.fromkeys(node for node in reachable([pointer], sources) if not sources(node))

    def _is_private(self, base: Node) -> bool:
        return base in self.copied or base.op in (TEMPORARY, ops.LOCAL)

    def _is_legal(self, param: Node) -> bool:
        block = self.homes[param]
        uses = self.uses[block]
        for edge, given in enumerate(self.incoming[param]):
            if _is_null(given):
                continue
            bases = self._bases(given)
            private = set(filter(self._is_private, bases))
            for base in bases.keys() - private:  # A view of an argument, say.
                if base.op is CONST or param in uses.written or param in uses.exposed:
                    return False
            for other in uses.accessed - {param}:
                if param in uses.written or other in uses.written:
                    held = self.incoming[other][edge] if other in block.params else other
                    if not private.isdisjoint(self._bases(held)):
                        return False
        return True

    def rewrite(self, function: Function) -> None:
        """Each edge fills a staging array, so that copies which swap do not clobber each other."""
        replacements: dict[Node, Node] = {}
        staging, allocations = {}, {}
        for param, mark in self.copied.items():
            nbytes = max(mark.attr.size * mark.attr.parts * mark.attr.part.itemsize, 1)
            allocations[param] = dataclasses.replace(self.models[param].attr, nbytes=nbytes)
            staging[param] = Node(TEMPORARY, _LOCAL, (), allocations[param], mark.span)
            function.entry.nodes.insert(0, staging[param])
        for block in self.order:
            # In place of the block's own exit, `writer.block` gets it in the end.
            nodes, exit, successors = block.nodes, block.exit, block.successors
            block.nodes, block.exit = [], Node(UNREACHABLE, None)
            writer = Writer(block)
            for param in (param for param in block.params if param in self.copied):
                mark = self.copied[param]
                writer.span = mark.span
                own = writer.op(TEMPORARY, _LOCAL, attr=allocations[param])
                _copy(writer, mark.attr, own, staging[param])
                replacements[param] = own if param.type == _LOCAL else writer.cast(own, param.type)
                for stride, dense in zip(mark.args[1:], mark.attr.dense_strides, strict=False):
                    if stride.op is not CONST:
                        replacements[stride] = index(dense)
            writer.block.nodes += nodes
            if exit.op is JUMP:
                passed = dict(zip(successors[0].params, exit.args, strict=True))
                for param in (param for param in passed if param in self.copied):
                    mark, writer.span = self.copied[param], exit.span
                    if not _is_null(passed[param]):
                        strides = [passed.get(stride, stride) for stride in mark.args[1:]]
                        _copy(writer, mark.attr, staging[param], passed[param], strides)
            writer.block.exit, writer.block.successors = exit, successors
        substitute(function, replacements)
        simplify(function, share=False)


def _pointers(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if isinstance(node.type, Pointer)]


def _is_null(pointer: Node) -> bool:
    """Whether it stands for None, or for a variable that has no value."""
    return pointer.op is CONST or (pointer.op is ops.CAST and _is_null(pointer.args[0]))


def _find_uses(order: list[Block]) -> dict[Block, _Uses]:
    """Just after the parameters of each block."""
    found = {block: _Uses(set(), set(), set()) for block in order}
    changed = True
    while changed:
        changed = False
        for block in reversed(order):
            uses = _Uses(set(), set(), set())
            for successor in block.successors:
                passed = dict(zip(successor.params, block.exit.args, strict=False))
                for here, there in zip(uses, found[successor], strict=True):
                    here.update(passed.get(pointer, pointer) for pointer in there)
            for node in reversed(block.nodes if block.successors else [*block.nodes, block.exit]):
                _step_back(uses, node)
            changed |= uses != found[block]
            found[block] = uses
    return found


def _step_back(uses: _Uses, node: Node) -> None:
    pointers = _pointers(node.args)
    if isinstance(node.type, Pointer):
        for group in uses:
            if node in group:
                group.remove(node)
                group.update(pointers)
        if node.op in _DERIVING:
            return
    only_reads = node.op is ops.LOAD
    if not only_reads and (node.op.orders or node.op.opaque or node.op.writes):
        if node.op.orders or node.op.opaque or not all(map(_is_local, pointers)):
            uses.exposed.update(uses.accessed)
    uses.accessed.update(pointers)
    if not only_reads:
        uses.written.update(pointers)


def _is_local(pointer: Node) -> bool:
    return bool(pointer.type == _LOCAL)


def _copy(
    writer: Writer, contents: Contents, target: Node, source: Node, strides: Sequence[Node] = ()
) -> None:
    """Fill `target`, which is contiguous. So is `source`, unless it has `strides`."""
    part, dense = contents.part, list(map(index, contents.dense_strides))

    def address(start: Node, positions: list[Node], steps: Sequence[Node], offset: int) -> Node:
        terms = [node for pair in zip(positions, steps, strict=True) for node in pair]
        return writer.op(ops.ADDRESS, start.type, start, *terms, index(offset), index(1), attr=1)

    def copy_element(positions: list[Node]) -> None:
        for offset in range(0, contents.parts * part.itemsize, part.itemsize):
            read = address(source, positions, strides or dense, offset)
            value = writer.op(ops.LOAD, part, read, attr=part.itemsize)
            written = address(target, positions, dense, offset)
            writer.op(ops.STORE, None, written, value, attr=part.itemsize)

    def walk(positions: list[Node]) -> None:
        if len(positions) == len(contents.shape):
            copy_element(positions)
        elif contents.size <= MAX_UNROLLED:
            for at in range(contents.shape[len(positions)]):
                walk([*positions, index(at)])
        else:
            writer.repeat(0, contents.shape[len(positions)], lambda at, _: walk([*positions, at]))

    walk([])

"""The function of numbers that a `tile_map` applies to each element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import RETURN, Block, Copies, Function, Node, clone_blocks
from ptxjit.ir.parsing import parse
from ptxjit.ir.printing import render
from ptxjit.types import Signature


@dataclass(frozen=True)
class Formula:
    """A function with one result. It may branch and loop, but is pure and ends on any input.

    So it is safe to apply to padding, though a loop may be long there. It is held as IR text, which
    compares, prints and caches like any other constant.
    """

    text: str

    @staticmethod
    def of(function: Function) -> Formula:
        """`function` must not be changed afterwards."""
        formula = Formula(render(function, source=False))
        vars(formula)["function"] = function
        return formula

    @cached_property
    def function(self) -> Function:
        return parse(self.text)

    @property
    def signature(self) -> Signature:
        return self.function.signature

    @property
    def is_straight(self) -> bool:
        """Whether it is one block."""
        return not self.function.entry.successors

    def apply(self, build: Builder, operands: Sequence[Node]) -> Node:
        """Writes a copy with `build`, which ends in a new block unless this `is_straight`."""
        entry = self.function.entry
        if self.is_straight:
            copies = Copies(zip(entry.params, operands, strict=True))
            for node in entry.nodes:
                args = [copies[arg] for arg in node.args]
                copies[node] = build.op(node.op, node.type, *args, attr=node.attr, range=node.range)
            return copies[entry.exit.args[0]]
        clones = clone_blocks(self.function.blocks(), Copies())
        build.jump(clones[entry], operands)
        after = Block()
        for block in clones.values():
            for node in (*block.params, *block.nodes, block.exit):
                node.span = build.span
            if block.exit.op is RETURN:
                Builder(block).jump(after, block.exit.args)
        build.block = after
        result_type = self.signature.return_type
        assert result_type is not None
        return build.add_param(after, result_type.leaves[0])

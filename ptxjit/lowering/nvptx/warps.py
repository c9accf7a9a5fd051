"""Lowers warp operations to NVVM's intrinsics."""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.lowering.common.code import Code, Operand, literal
from ptxjit.lowering.common.target import lowers


@lowers(ops.ACTIVE_MASK, "cuda")
def _(code: Code, node: Node) -> Operand:
    return code.call("llvm.nvvm.activemask", "i32")


@lowers(ops.SYNC_WARP, "cuda")
def _(code: Code, node: Node, mask: Operand) -> None:
    code.call("llvm.nvvm.bar.warp.sync", "void", mask)


@lowers(ops.BALLOT, "cuda")
def _(code: Code, node: Node, mask: Operand, predicate: Operand) -> Operand:
    return code.call("llvm.nvvm.vote.ballot.sync", "i32", mask, predicate)


@lowers(ops.MATCH, "cuda")
def _(code: Code, node: Node, mask: Operand, word: Operand) -> Operand:
    return code.call(f"llvm.nvvm.match.any.sync.{word.type}", "i32", mask, word)


@lowers(ops.SHUFFLE, "cuda")
def _(code: Code, node: Node, mask: Operand, word: Operand, operand: Operand) -> Operand:
    mode, width = node.attr
    limits = literal("i32", (WARP_SIZE - width) << 8 | (0 if mode == "up" else WARP_SIZE - 1))

    def shuffled(part: Operand) -> Operand:
        part = code.cast("trunc", part, "i32")
        taken = code.call(f"llvm.nvvm.shfl.sync.{mode}.i32", "i32", mask, part, operand, limits)
        return code.cast("zext", taken, word.type)

    low = shuffled(word)
    if word.type == "i32":
        return low
    return code.binary("or", low, code.binary("shl", shuffled(code.binary("lshr", word, 32)), 32))

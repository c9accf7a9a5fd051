"""Lowers the ops of `ir.copies`."""

from __future__ import annotations

from ptxjit.ir import copies
from ptxjit.ir.nodes import Node
from ptxjit.lowering.common.code import Code, Operand
from ptxjit.lowering.common.target import lowers


@lowers(copies.SOURCE_ADDRESS)
def _(code: Code, node: Node, pointer: Operand) -> Operand:
    return code.cast("ptrtoint", pointer, "i64")


@lowers(copies.START_COPY, "cuda")
def _(code: Code, node: Node, to: Operand, source: Operand, *read: Operand) -> None:
    # Only the widest form can bypass L1, where the data would be of no use.
    text = f"cp.async.{'cg' if node.attr == 16 else 'ca'}.shared.global [$0], [$1], {node.attr}"
    text, constraints = (f"{text}, $2;", "r,l,r") if read else (f"{text};", "r,l")
    offset = code.cast("ptrtoint", to, "i32")
    code.assembly(text, constraints + ",~{memory}", "void", offset, source, *read)


@lowers(copies.COPY_STARTED)
def _(code: Code, node: Node, to: Operand) -> None:
    pass


@lowers(copies.COMMIT_COPIES)
def _(code: Code, node: Node) -> None:
    if code.target.architecture >= copies.FIRST_ARCHITECTURE:
        code.assembly("cp.async.commit_group;", "~{memory}", "void")


@lowers(copies.AWAIT_COPIES)
def _(code: Code, node: Node) -> None:
    if code.target.architecture >= copies.FIRST_ARCHITECTURE:
        code.assembly(f"cp.async.wait_group {node.attr};", "~{memory}", "void")

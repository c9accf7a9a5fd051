"""Lowers addresses, loads and stores, and what a thread knows of its place."""

from __future__ import annotations

from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.nodes import Node
from ptxjit.lowering.code import Code, Module, Operand
from ptxjit.lowering.target import lowers


@lowers(ops.ADDRESS)
@lowers(ops.OFFSET)
def _(code: Code, node: Node, pointer: Operand, *terms: Operand) -> Operand:
    total = code.binary("mul nsw", terms[0], terms[1])
    for index, stride in zip(terms[2::2], terms[3::2], strict=True):
        total = code.binary("add nsw", total, code.binary("mul nsw", index, stride))
    promise = "inbounds" * (node.op is ops.ADDRESS)
    return code.value(
        pointer.type, f"getelementptr {promise} [{node.attr} x i8], {pointer}, {total}"
    )


@lowers(ops.LOAD)
def _(code: Code, node: Node, pointer: Operand) -> Operand:
    type = code.module.type(node.type)
    loaded = code.value(type, f"load {type}, {pointer}, {_qualities(code.module, node)}")
    _keep_in_vector(code, node)
    return loaded


@lowers(ops.STORE)
def _(code: Code, node: Node, pointer: Operand, value: Operand) -> None:
    code.do(f"store {value}, {pointer}, {_qualities(code.module, node)}")
    _keep_in_vector(code, node)


def _keep_in_vector(code: Code, node: Node) -> None:
    """LLVM would merge the access with a scalar one that ends the other arm of an `if`."""
    if ops.access(node).in_vector:
        code.call("llvm.sideeffect", "void", attributes="nomerge")


def _qualities(module: Module, node: Node) -> str:
    access = ops.access(node)
    text = f"align {access.alignment}"
    if access.unchanging:  # NVPTX makes this `ld.global.nc`.
        return f"{text}, !invariant.load {module.metadata('!{}')}"
    if access.lane is None:
        return text
    lane, count = access.lane
    domain = module.metadata('distinct !{!self, !"lanes"}')
    scopes = [module.metadata(f'distinct !{{!self, {domain}, !"{n}"}}') for n in range(count)]
    own = module.metadata(f"!{{{scopes.pop(lane)}}}")
    return f"{text}, !alias.scope {own}, !noalias {module.metadata('!{' + ', '.join(scopes) + '}')}"


@lowers(ops.REGISTER)
def _(code: Code, node: Node) -> Operand:
    return code.target.register(code, node.attr)


@lowers(ops.SHARED)
def _(code: Code, node: Node) -> Operand:
    return code.target.shared_memory(code, node.attr)

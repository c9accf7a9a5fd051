"""What `frontend.flattening` needs for the stack of a recursive function."""

from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.flattening import REBASE, stack_memory
from ptxjit.frontend.ir.nodes import Node
from ptxjit.frontend.overloads import overload
from ptxjit.frontend.values import Value
from ptxjit.intrinsics.declare import ConstantInt
from ptxjit.intrinsics.memory import local
from ptxjit.lowering.code import Code, Operand
from ptxjit.lowering.target import lowers
from ptxjit.types import int64


@overload(stack_memory)
def _(emit: Emitter, words: ConstantInt) -> Value:
    return local.allocate(emit, int64, (words.constant,))


@lowers(REBASE)
def _(code: Code, node: Node, address: Operand, *bases: Operand) -> Operand:
    return code.cast("inttoptr", address, code.module.type(node.type))

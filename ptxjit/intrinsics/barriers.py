"""Barriers across a block."""

from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.ir.nodes import Node, Op
from ptxjit.frontend.overloads import overload
from ptxjit.intrinsics.declare import intrinsic
from ptxjit.lowering import coroutines
from ptxjit.lowering.code import Code, literal
from ptxjit.lowering.target import lowers

BARRIER = Op("barrier", communicates=True, waits=True)


@intrinsic
def syncthreads() -> None:
    """Wait until every thread of the block has come here or has returned.

    What those threads wrote before is then visible to this one.
    """


@overload(syncthreads)
def _(emit: Emitter) -> None:
    emit.op(BARRIER, None)


@lowers(BARRIER, "cuda")
def _(code: Code, node: Node) -> None:
    code.call("llvm.nvvm.barrier.cta.sync.aligned.all", "void", literal("i32", 0))


@lowers(BARRIER, "cpu")
def _(code: Code, node: Node) -> None:
    coroutines.suspend(code, coroutines.AT_BARRIER)

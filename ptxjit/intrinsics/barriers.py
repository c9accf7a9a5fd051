"""Barriers across a block, and fences."""

from typing import Any

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload, overload_each
from ptxjit.frontend.values.value import Value, scalar
from ptxjit.intrinsics.declare import Integer, Real, intrinsic
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, Op, Scope
from ptxjit.lowering.common.code import Code, Operand, literal
from ptxjit.lowering.common.target import lowers
from ptxjit.lowering.cpu import coroutines
from ptxjit.types import int32, uint32

SLEEP = Op("sleep", communicates=True)  # (nanoseconds)

_MEMBAR_LEVELS = {Scope.BLOCK: "cta", Scope.DEVICE: "gl", Scope.SYSTEM: "sys"}


@intrinsic
def syncthreads() -> None:
    """Wait until every thread of the block has come here or has returned.

    What those threads wrote before is then visible to this one.
    """


@overload(syncthreads)
def _(emit: Emitter) -> None:
    emit.op(ops.BARRIER, None)


@lowers(ops.BARRIER, "cuda")
def _(code: Code, node: Node) -> None:
    code.call("llvm.nvvm.barrier.cta.sync.aligned.all", "void", literal("i32", 0))


@lowers(ops.BARRIER, "cpu")
def _(code: Code, node: Node) -> None:
    coroutines.suspend(code, node, coroutines.AT_BARRIER)


@intrinsic
def syncthreads_count(predicate: Any) -> Any:
    """`syncthreads()`, which also returns how many of the threads have a true `predicate`."""


@intrinsic
def syncthreads_and(predicate: Any) -> Any:
    """`syncthreads()`, which also returns 1 if every thread has a true `predicate`, or else 0."""


@intrinsic
def syncthreads_or(predicate: Any) -> Any:
    """`syncthreads()`, which also returns 1 if any thread has a true `predicate`, or else 0."""


def _count(emit: Emitter, predicate: Node) -> Node:
    return emit.op(ops.COUNTING_BARRIER, int32, predicate, range=(0, 1024))


@overload(syncthreads_count)
def _(emit: Emitter, predicate: Real) -> Value:
    return scalar(_count(emit, emit.truth(predicate)))


@overload(syncthreads_and)
def _(emit: Emitter, predicate: Real) -> Value:
    dissenters = _count(emit, emit.invert(emit.truth(predicate)))
    return scalar(emit.cast(emit.compare(dissenters, "==", 0), int32))


@overload(syncthreads_or)
def _(emit: Emitter, predicate: Real) -> Value:
    return scalar(emit.cast(emit.compare(_count(emit, emit.truth(predicate)), "!=", 0), int32))


@lowers(ops.COUNTING_BARRIER, "cuda")
def _(code: Code, node: Node, predicate: Operand) -> Operand:
    name = "llvm.nvvm.barrier.cta.red.popc.aligned.all"
    return code.call(name, "i32", literal("i32", 0), predicate)


@lowers(ops.COUNTING_BARRIER, "cpu")
def _(code: Code, node: Node, predicate: Operand) -> Operand:
    count = coroutines.suspend(code, node, coroutines.AT_COUNT, {coroutines.VALUE: predicate})
    return code.cast("trunc", count, "i32")


@intrinsic
def threadfence() -> None:
    """Every thread of the device sees this thread's earlier accesses before its later ones."""


@intrinsic
def threadfence_block() -> None:
    """As `threadfence`, for the threads of this block alone."""


@intrinsic
def threadfence_system() -> None:
    """As `threadfence`, for the host and other devices too."""


@overload_each(
    {threadfence_block: Scope.BLOCK, threadfence: Scope.DEVICE, threadfence_system: Scope.SYSTEM}
)
def _(scope: Scope, emit: Emitter) -> None:
    emit.op(ops.FENCE, None, attr=scope)


@lowers(ops.FENCE, "cuda")
def _(code: Code, node: Node) -> None:
    code.call(f"llvm.nvvm.membar.{_MEMBAR_LEVELS[node.attr]}", "void")


@lowers(ops.FENCE, "cpu")
def _(code: Code, node: Node) -> None:
    # One host thread runs the whole of a block.
    scope = 'syncscope("singlethread")' if node.attr is Scope.BLOCK else ""
    code.do(f"fence {scope} seq_cst")


@intrinsic
def nanosleep(ns: int) -> None:
    """Pause this thread for up to twice `ns` nanoseconds, and at most about a millisecond.

    The pause may be nothing, as it is on the CPU back end.
    """


@overload(nanosleep)
def _(emit: Emitter, ns: Integer) -> None:
    emit.op(SLEEP, None, emit.cast(ns.node, uint32))


@lowers(SLEEP)
def _(code: Code, node: Node, nanoseconds: Operand) -> None:
    if code.target.name == "cuda":
        code.call("llvm.nvvm.nanosleep", "void", nanoseconds)

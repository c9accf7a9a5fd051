"""Copies from global to shared memory that run while the thread goes on (`cp.async`).

Before sm_80, and on the CPU back end, a copy is done when the call returns. The sanitizer still
reports a missing wait.
"""

from __future__ import annotations

from typing import Any

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values.value import NONE, Value
from ptxjit.intrinsics.assembly import (
    by_architecture,
    check_alignment,
)
from ptxjit.intrinsics.declare import AnyArray, ConstantInt, Integer, intrinsic
from ptxjit.intrinsics.memory.vectors import run_address
from ptxjit.ir import copies, ops
from ptxjit.ir.nodes import Node, const
from ptxjit.types import Array, Space, int32, int64, uint8

__all__ = ["commit", "memcpy_async", "wait_prior"]
__dir__ = __all__.copy


@intrinsic
def memcpy_async(
    dst: Any, dst_index: Any, src: Any, src_index: Any, count: int, valid: Any = None
) -> None:
    """Start to copy `count` elements from `src[src_index]` on, to `dst[dst_index]` on.

    `dst` is in shared memory and `src` in global memory. The elements run along the last axis and
    make 4, 8 or 16 bytes, to which both places must be aligned. With `valid`, only that many are
    read (none if it is negative) and the rest of the destination is set to zero; where none are,
    `src_index` may be out of bounds.
    """


@overload(memcpy_async)
def _(
    emit: Emitter,
    dst: AnyArray,
    dst_index: Value,
    src: AnyArray,
    src_index: Value,
    count: ConstantInt,
    valid: Integer | None = None,
) -> None:
    _check_arrays(dst, src)
    nbytes = count.constant * src.type.element.itemsize
    if nbytes not in copies.SIZES:
        raise TypingError(
            f"`memcpy_async()` moves 4, 8 or 16 bytes, "
            f"but {count.constant} of {src.type.element} are {nbytes}"
        )
    whole = const(int64, count.constant)
    target = run_address(emit, dst, dst_index, whole)
    check_alignment(emit, target, nbytes, "the destination of `memcpy_async()`")
    wanted = whole if valid is None else emit.cast(valid.node, int64)
    wanted = emit.binary(ops.MAX, emit.binary(ops.MIN, wanted, whole), 0)

    def located() -> Value:
        address = run_address(emit, src, src_index, wanted)
        check_alignment(emit, address, nbytes, "the source of `memcpy_async()`")
        return Value(address.type, [address])

    # The instruction wants an aligned address even when it reads nothing from it.
    pointer = src.parts[0].type
    nowhere = Value(pointer, [const(pointer, 0)])
    source = emit.either(emit.compare(wanted, ">", 0), located, lambda: nowhere).node
    size = emit.binary(ops.MUL, wanted, src.type.element.itemsize)

    def native() -> Value:
        read = None if valid is None else emit.cast(size, int32)
        copies.start_copy(emit, target, source, nbytes, read)
        return NONE

    def portable() -> Value:
        emit.call(_copy_now, _bytes(target, const(int64, nbytes)), _bytes(source, size))
        emit.op(copies.COPY_STARTED, None, target, attr=nbytes)
        return NONE

    by_architecture(emit, native, portable, copies.FIRST_ARCHITECTURE)


def _check_arrays(dst: Value, src: Value) -> None:
    for array, space in ((dst, Space.SHARED), (src, Space.GLOBAL)):
        if array.type.space is not space or not array.type.ndim:
            raise TypingError(
                "`memcpy_async()` copies from a global array to a shared one, "
                f"but {array.describe()} is {array.type}",
                at=array.span,
            )
    if dst.type.element != src.type.element:
        raise TypingError(
            f"`memcpy_async()` cannot convert {src.type.element} to {dst.type.element}"
        )


def _bytes(address: Node, count: Node) -> Value:
    return Value(Array(uint8, 1, "C", address.type.space), [address, count])


def _copy_now(dst: Any, src: Any) -> None:
    for index in range(len(dst)):
        dst[index] = src[index] if index < len(src) else 0


@intrinsic
def commit() -> None:
    """Close the group of the copies that this thread has started since the last `commit()`."""


@overload(commit)
def _(emit: Emitter) -> None:
    emit.op(copies.COMMIT_COPIES, None)


@intrinsic
def wait_prior(pending: int = 0) -> None:
    """Wait until all but the latest `pending` of this thread's committed groups are done.

    Other threads see what was copied after a barrier.
    """


@overload(wait_prior)
def _(emit: Emitter, pending: ConstantInt | None = None) -> None:
    count = 0 if pending is None else pending.constant
    if not 0 <= count < 2**31:
        raise TypingError(f"`wait_prior()` cannot leave {count} groups pending")
    emit.op(copies.AWAIT_COPIES, None, attr=count)

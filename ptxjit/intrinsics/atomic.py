"""Indivisible updates of one element of a global or shared array. Each returns the old value."""

from typing import Any

from ptxjit import types
from ptxjit.errors import TypingError
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.ir.nodes import Node, Op
from ptxjit.frontend.overloads import overload
from ptxjit.frontend.values import Value, scalar
from ptxjit.intrinsics.declare import AnyArray, Real, intrinsic
from ptxjit.intrinsics.indexing import element_address, index_items
from ptxjit.lowering.code import Code, Operand
from ptxjit.lowering.target import lowers

ATOMIC = Op("atomic", reads=True, writes=True, communicates=True)  # attr: LLVM's `atomicrmw` op

_ADDABLE = (types.int32, types.int64, types.uint32, types.uint64, types.float32, types.float64)


@intrinsic
def add(ary: Any, idx: Any, val: Any) -> Any:
    """`ary[idx] += val`, indivisibly. Returns the value before."""


@overload(add)
def _(emit: Emitter, ary: AnyArray, idx: Value, val: Real) -> Value:
    element = ary.type.element
    if element not in _ADDABLE:
        raise TypingError(f"`atomic.add()` cannot take an array of {element}", ary.span)
    address = element_address(emit, ary, index_items(idx))
    operation = "fadd" if element.is_float else "add"
    return scalar(
        emit.op(ATOMIC, element, address, emit.convert(val, element).node, attr=operation)
    )


@lowers(ATOMIC)
def _(code: Code, node: Node, address: Operand, value: Operand) -> Operand:
    scope = code.target.device_scope
    return code.value(value.type, f"atomicrmw {node.attr} {address}, {value} {scope} monotonic")

"""Counting and reversing the bits of an integer, and `selp`."""

import operator
from typing import Any

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Method, overload
from ptxjit.frontend.values import promotion
from ptxjit.frontend.values.value import Conflict, Value, scalar
from ptxjit.intrinsics.declare import Integer, intrinsic
from ptxjit.intrinsics.numbers.floats import select
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.lowering.common.code import Code, Operand, literal
from ptxjit.lowering.common.target import lowers
from ptxjit.types import int32, int64, uint64


@lowers(ops.BITS)
def _(code: Code, node: Node, value: Operand) -> Operand:
    zero_is_poison = [literal("i1", "false")] if node.attr in ("ctlz", "cttz") else []
    result = code.call(f"llvm.{node.attr}.{value.type}", value.type, value, *zero_is_poison)
    narrows = node.type.bits < node.args[0].type.bits
    return code.cast("trunc" if narrows else "zext", result, code.module.type(node.type))


def _count(emit: Emitter, name: str, x: Value) -> Node:
    return emit.op(ops.BITS, int32, x.node, attr=name, range=(0, x.type.bits))


@intrinsic
def popc(x: Any) -> Any:
    """How many bits of `x` are set, at the width of its own type, as an int32."""


@overload(popc)
def _(emit: Emitter, x: Integer) -> Value:
    return scalar(_count(emit, "ctpop", x))


@intrinsic
def clz(x: Any) -> Any:
    """How many zero bits lead `x`, at the width of its own type, as an int32."""


@overload(clz)
def _(emit: Emitter, x: Integer) -> Value:
    return scalar(_count(emit, "ctlz", x))


@intrinsic
def ffs(x: Any) -> Any:
    """The position of the lowest set bit of `x`, counted from 1, or 0 for 0, as an int32."""


@overload(ffs)
def _(emit: Emitter, x: Integer) -> Value:
    position = emit.binary(ops.ADD, _count(emit, "cttz", x), 1, ops.EXACT)
    return scalar(emit.select(emit.truth(x), position, 0))


@intrinsic
def brev(x: Any) -> Any:
    """`x` with its bits in reverse order, in its own type."""


@overload(brev)
def _(emit: Emitter, x: Integer) -> Value:
    return scalar(emit.op(ops.BITS, x.node.type, x.node, attr="bitreverse"))


@overload(Method("bit_count"))
def _(emit: Emitter, x: Integer) -> Value:
    return emit.convert(emit.call(popc, emit.call(abs, x)), int64)


@overload(Method("bit_length"))
def _(emit: Emitter, x: Integer) -> Value:
    return emit.call(operator.sub, 64, emit.call(clz, emit.convert(emit.call(abs, x), uint64)))


@intrinsic
def selp(predicate: Any, a: Any, b: Any) -> Any:
    """`a if predicate else b`, with both computed and no branch."""


@overload(selp)
def _(emit: Emitter, predicate: Value, a: Value, b: Value) -> Value:
    if isinstance(promotion.join(a.type, b.type, emit.options.weak_floats), Conflict):
        raise TypingError(f"cannot choose between {a.type} and {b.type}, which share no type")
    return select(emit, emit.truth(predicate), a, b)

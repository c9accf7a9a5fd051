"""Lowers arithmetic, comparisons and casts. LLVM folds away the guards that it can prove."""

from __future__ import annotations

from ptxjit.frontend.ir import ops
from ptxjit.frontend.ir.nodes import Node, Op
from ptxjit.lowering.code import Code, Operand, literal
from ptxjit.lowering.target import lowers
from ptxjit.types import Pointer, boolean, uint64

_PREDICATES = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}


def float_flags(node: Node) -> str:
    """`fastmath` may reorder and approximate, but NaN and infinity keep their meaning."""
    if node.attr is None or not node.attr.fast:
        return ""
    return "reassoc nsz arcp afn" + (" contract" if node.attr.fusable else "")


def _sign(node: Node) -> str:
    return "s" if node.type.is_signed else "u"


def _register_arithmetic(op: Op) -> None:
    @lowers(op)
    def _(code: Code, node: Node, left: Operand, right: Operand) -> Operand:
        if node.type.is_float:
            return code.binary(f"f{op.name} {float_flags(node)}", left, right)
        no_wrap = f" n{_sign(node)}w" if node.attr == ops.EXACT else ""
        return code.binary(op.name + no_wrap, left, right)


def _register_intrinsic(op: Op, name: str) -> None:
    @lowers(op)
    def _(code: Code, node: Node, left: Operand, right: Operand) -> Operand:
        return code.call(f"llvm.{_sign(node)}{name}.{left.type}", left.type, left, right)


for _op in (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.AND, ops.OR, ops.XOR):
    _register_arithmetic(_op)
for _op, _name in ((ops.MIN, "min"), (ops.MAX, "max"), (ops.ADD_SATURATING, "add.sat")):
    _register_intrinsic(_op, _name)


@lowers(ops.NEG)
def _(code: Code, node: Node, value: Operand) -> Operand:
    return code.value(value.type, f"fneg {value}")


@lowers(ops.FMA)
def _(code: Code, node: Node, a: Operand, b: Operand, c: Operand) -> Operand:
    return code.call(f"llvm.fma.{a.suffix}", a.type, a, b, c, flags=float_flags(node))


@lowers(ops.FLOORDIV)
@lowers(ops.MOD)
def _(code: Code, node: Node, top: Operand, bottom: Operand) -> Operand:
    zero, one = literal(top.type, 0), literal(top.type, 1)
    # LLVM leaves a divisor of 0 undefined, and likewise the least integer over -1.
    if node.type.is_signed:
        special = code.binary("icmp ult", code.binary("add", bottom, 1), 2)
    else:
        special = code.binary("icmp eq", bottom, 0)
    divisor = code.select(special, one, bottom)
    quotient = code.binary(f"{_sign(node)}div", top, divisor)
    remainder = code.binary(f"{_sign(node)}rem", top, divisor)
    if node.type.is_signed:
        signs_differ = code.binary("icmp slt", code.binary("xor", top, divisor), 0)
        rounded_up = code.binary("and", signs_differ, code.binary("icmp ne", remainder, 0))
        quotient = code.binary("sub", quotient, code.cast("zext", rounded_up, top.type))
        remainder = code.binary("add", remainder, code.select(rounded_up, divisor, zero))
    if node.op is ops.MOD:
        return remainder
    return code.select(special, code.binary("mul", top, bottom), quotient)


@lowers(ops.SHL)
@lowers(ops.SHR)
def _(code: Code, node: Node, value: Operand, count: Operand) -> Operand:
    bits = node.type.bits
    if node.op is ops.SHR and node.type.is_signed:
        limit = literal(count.type, bits - 1)
        return code.binary(
            "ashr", value, code.call(f"llvm.umin.{count.type}", count.type, count, limit)
        )
    shifted = code.binary("shl" if node.op is ops.SHL else "lshr", value, count)
    return code.select(code.binary("icmp ult", count, bits), shifted, literal(value.type, 0))


@lowers(ops.FROM_END)
def _(code: Code, node: Node, index: Operand, extent: Operand) -> Operand:
    negative = code.binary("icmp slt", index, 0)
    return code.binary("add nsw", index, code.select(negative, extent, literal(index.type, 0)))


@lowers(ops.COMPARE)
def _(code: Code, node: Node, left: Operand, right: Operand) -> Operand:
    predicate = _PREDICATES[node.attr]
    if node.args[0].type.is_float:
        return code.binary(f"fcmp {'u' if predicate == 'ne' else 'o'}{predicate}", left, right)
    sign = "" if predicate in ("eq", "ne") else _sign(node.args[0])
    return code.binary(f"icmp {sign}{predicate}", left, right)


@lowers(ops.SELECT)
def _(code: Code, node: Node, condition: Operand, then: Operand, otherwise: Operand) -> Operand:
    return code.select(condition, then, otherwise)


@lowers(ops.EXTRACT)
def _(code: Code, node: Node, results: Operand) -> Operand:
    return code.value(code.module.type(node.type), f"extractvalue {results}, {node.attr}")


@lowers(ops.BITCAST)
def _(code: Code, node: Node, value: Operand) -> Operand:
    opcode = "bitcast"
    if isinstance(node.type, Pointer):
        opcode = "inttoptr"
    elif isinstance(node.args[0].type, Pointer):
        opcode = "ptrtoint"
    return code.cast(opcode, value, code.module.type(node.type))


@lowers(ops.CAST)
def _(code: Code, node: Node, value: Operand) -> Operand:
    source, target = node.args[0].type, node.type
    type = code.module.type(target)
    if isinstance(target, Pointer):
        return code.cast("addrspacecast", value, type)
    if target is boolean:
        zero = code.module.constant(source, 0)
        return code.binary("fcmp une" if source.is_float else "icmp ne", value, zero)
    if source.is_integral and target.is_integral:
        widen = "sext" if source.is_signed else "zext"
        return code.cast("trunc" if target.bits < source.bits else widen, value, type)
    if source.is_integral:
        return code.cast(f"{_sign(node.args[0])}itofp", value, type)
    if source.bits == 16:
        value = code.cast("fpext", value, "float")
    if target.is_float:
        return code.cast("fpext" if type == "double" else "fptrunc", value, type)
    intrinsic = f"llvm.fpto{'u' if target is uint64 else 's'}i.sat.i64.{value.suffix}"
    return code.cast("trunc", code.call(intrinsic, "i64", value), type)

"""Lowers arithmetic and comparisons. LLVM folds away the guards that it can prove."""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node
from ptxjit.lowering.common import casts
from ptxjit.lowering.common.code import Code, Operand, literal
from ptxjit.lowering.common.target import lowers
from ptxjit.types import Number, uint32

_PREDICATES = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_FIRST_WITH_FMA = {"half": 53, "bfloat": 80}  # Architectures.


def float_flags(node: Node) -> str:
    """`fastmath` may reorder and approximate, but NaN and infinity keep their meaning."""
    if node.attr is None or not node.attr.fast:
        return ""
    return "reassoc nsz arcp afn" + (" contract" if node.attr.fusable else "")


def _sign(node: Node) -> str:
    return "s" if node.type.is_signed else "u"


def _arithmetic(code: Code, node: Node, left: Operand, right: Operand) -> Operand:
    if node.type.is_float:
        operands = (casts.computable(code, each, node.type) for each in (left, right))
        result = code.binary(f"f{node.op.name} {float_flags(node)}", *operands)
        return casts.rounded_to(code, result, node.type)
    no_wrap = f" n{_sign(node)}w" if node.attr == ops.EXACT else ""
    return code.binary(node.op.name + no_wrap, left, right)


for _op in (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.AND, ops.OR, ops.XOR):
    lowers(_op)(_arithmetic)


@lowers(ops.MIN)
@lowers(ops.MAX)
@lowers(ops.ADD_SATURATING)
def _(code: Code, node: Node, left: Operand, right: Operand) -> Operand:
    name = "add.sat" if node.op is ops.ADD_SATURATING else node.op.name
    return code.call(f"llvm.{_sign(node)}{name}.{left.type}", left.type, left, right)


@lowers(ops.NEG)
def _(code: Code, node: Node, value: Operand) -> Operand:
    if node.type.bits == 8:
        return code.binary("xor", value, -0x80)
    operand = casts.computable(code, value, node.type)
    return casts.rounded_to(code, code.value(operand.type, f"fneg {operand}"), node.type)


@lowers(ops.FMA)
def _(code: Code, node: Node, a: Operand, b: Operand, c: Operand) -> Operand:
    if node.type.bits == 8 or code.target.architecture < _FIRST_WITH_FMA.get(a.type, 0):
        return _emulate_short_fma(code, node.type, a, b, c)
    return code.call(f"llvm.fma.{a.suffix}", a.type, a, b, c, flags=float_flags(node))


def _emulate_short_fma(code: Code, type: Number, *operands: Operand) -> Operand:
    """A short `fma` that rounds once, unlike LLVM's: an exact product, and a sum to odd."""
    a, b, c = (casts.as_double(code, each, type) for each in operands)
    product = code.binary("fmul", a, b)
    total = code.binary("fadd", product, c)
    # Knuth's two-sum gives what the addition lost.
    c_kept = code.binary("fsub", total, product)
    product_kept = code.binary("fsub", total, c_kept)
    lost = code.binary(
        "fadd", code.binary("fsub", product, product_kept), code.binary("fsub", c, c_kept)
    )
    return casts.rounded_to(code, casts.round_to_odd(code, total, lost), type)


@lowers(ops.FLOORDIV)
@lowers(ops.MOD)
def _(code: Code, node: Node, top: Operand, bottom: Operand) -> Operand:
    is_narrow = node.type.bits < 32 or node.type is uint32
    if node.args[1].op is CONST or is_narrow:
        return _divide(code, node, top, bottom)
    # Operands are nearly always small and positive, and then need neither 64 bits nor fix-ups.
    low_top, low_bottom = (code.cast("trunc", each, "i32") for each in (top, bottom))
    divisor = code.call("llvm.umax.i32", "i32", low_bottom, literal("i32", 1))
    quick = code.binary("urem" if node.op is ops.MOD else "udiv", low_top, divisor)
    quick, start = code.cast("zext", quick, top.type), code.label
    large = code.binary("icmp ugt", code.binary("or", top, bottom), 2**31 - 1)
    rare, after = code.branch(code.binary("or", large, code.binary("icmp eq", low_bottom, 0)))
    code.start(rare)
    general = _divide(code, node, top, bottom)
    code.do(f"br label %{after}")
    code.start(after)
    return code.value(top.type, f"phi {top.type} [{quick.ref}, %{start}], [{general.ref}, %{rare}]")


def _divide(code: Code, node: Node, top: Operand, bottom: Operand) -> Operand:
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
    if code.target.name != "cpu" and bits == 64 and node.args[1].op is not CONST:
        # LLVM's NVPTX back end drops the guard below, or a user's own, since PTX clamps the count.
        # But it also cuts the count to 32 bits, so that 2**32 shifts by 0. It must not see the
        # shift. Nor is the clamp to be trusted: NVIDIA's assembler can fold 64 as 0.
        low = code.binary("and", code.cast("trunc", count, "i32"), 63)
        text = f"{'shl.b64' if node.op is ops.SHL else 'shr.u64'} $0, $1, $2;"
        hidden = code.assembly(text, "=l,l,r", "i64", value, low, effects=False)
        shifted = code.select(code.call("llvm.is.constant.i64", "i1", count), shifted, hidden)
    return code.select(code.binary("icmp ult", count, bits), shifted, literal(value.type, 0))


@lowers(ops.FROM_END)
def _(code: Code, node: Node, index: Operand, extent: Operand) -> Operand:
    negative = code.binary("icmp slt", index, 0)
    return code.binary("add nsw", index, code.select(negative, extent, literal(index.type, 0)))


@lowers(ops.COMPARE)
def _(code: Code, node: Node, left: Operand, right: Operand) -> Operand:
    predicate = _PREDICATES[node.attr]
    if node.args[0].type.is_float:
        left, right = (casts.computable(code, each, node.args[0].type) for each in (left, right))
        return code.binary(f"fcmp {'u' if predicate == 'ne' else 'o'}{predicate}", left, right)
    sign = "" if predicate in ("eq", "ne") else _sign(node.args[0])
    return code.binary(f"icmp {sign}{predicate}", left, right)


@lowers(ops.SELECT)
def _(code: Code, node: Node, condition: Operand, then: Operand, otherwise: Operand) -> Operand:
    return code.select(condition, then, otherwise)


@lowers(ops.EXTRACT)
def _(code: Code, node: Node, results: Operand) -> Operand:
    return code.value(code.module.type(node.type), f"extractvalue {results}, {node.attr}")

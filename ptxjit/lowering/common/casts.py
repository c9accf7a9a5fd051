"""Lowers casts. Each rounds once, and none leaves any input undefined."""

from __future__ import annotations

from ptxjit.ir import ops
from ptxjit.ir.matrices import PACK_WORD
from ptxjit.ir.nodes import Node
from ptxjit.lowering.common import float8
from ptxjit.lowering.common.code import Code, Operand, literal
from ptxjit.lowering.common.target import lowers
from ptxjit.types import FROM_ML_DTYPES, Number, Pointer, boolean, uint64

_BEYOND_HALVES = 2**16 + 1  # Odd, and infinite as a float16.


@lowers(ops.BITCAST)
def _(code: Code, node: Node, value: Operand) -> Operand:
    opcode = "bitcast"
    if isinstance(node.type, Pointer):
        opcode = "inttoptr"
    elif isinstance(node.args[0].type, Pointer):
        opcode = "ptrtoint"
    return code.cast(opcode, value, code.module.type(node.type))


@lowers(PACK_WORD)
def _(code: Code, node: Node, *elements: Operand) -> Operand:
    # Given a vector, LLVM rounds two floats and packs them in one instruction.
    return code.cast("bitcast", code.vector(elements), "i32")


@lowers(ops.CAST)
def _(code: Code, node: Node, value: Operand) -> Operand:
    source, target = node.args[0].type, node.type
    type = code.module.type(target)
    if isinstance(target, Pointer):
        return code.cast("addrspacecast", value, type)
    if source.is_float:
        value = computable(code, value, source)
    if target is boolean and source.is_float:
        return code.binary("fcmp une", value, literal(value.type, 0.0))
    if target is boolean:
        return code.binary("icmp ne", value, 0)
    if source.is_integral and target.is_integral:
        widen = "sext" if source.is_signed else "zext"
        return code.cast("trunc" if target.bits < source.bits else widen, value, type)
    if source.is_integral and target in FROM_ML_DTYPES:
        return rounded_to(code, _integer_to_odd_float(code, value, source), target)
    if source.is_integral and target.bits == 16 and source.bits > 16:
        # LLVM takes a number with few significant bits for exact in a half, however large it is.
        kind = "s" if source.is_signed else "u"
        limits = [("min", _BEYOND_HALVES), ("max", -_BEYOND_HALVES if source.is_signed else 0)]
        for name, limit in limits:
            bound = literal(value.type, limit)
            value = code.call(f"llvm.{kind}{name}.{value.type}", value.type, value, bound)
    if source.is_integral:
        return _integer_to_float(code, value, source, type)
    if source.bits == 16:
        value = _resize_float(code, value, "float")
    if target.is_float:
        return rounded_to(code, value, target)
    return code.cast("trunc", _saturate(code, value, signed=target is not uint64), type)


def _integer_to_float(code: Code, value: Operand, source: Number, type: str) -> Operand:
    if source.is_signed:
        return apart_from_rounding(code, code.cast("sitofp", value, type))
    return code.cast("uitofp", value, type)


def apart_from_rounding(code: Code, value: Operand) -> Operand:
    """For a float made from a signed integer, which LLVM would convert straight to a bfloat.

    For a GPU, it then gives 1 for a -1 that has only one bit, such as the negative of a test.
    """
    if code.target.name == "cpu" or not code.module.has_bfloat16:
        return value
    return code.call(f"llvm.arithmetic.fence.{value.suffix}", value.type, value)


def _is_storage_only(code: Code, type: str) -> bool:
    """Whether values of `type` are only moved, and are converted through their bits.

    LLVM's x86 back end aborts on some bfloat arithmetic.
    """
    return type == "bfloat" and code.target.name == "cpu"


def computable(code: Code, value: Operand, type: Number) -> Operand:
    """A float in a type that the target can compute with; `rounded_to` takes the result back."""
    if type.bits == 8:
        return float8.widen(code, value, type)
    return _resize_float(code, value, "float") if _is_storage_only(code, value.type) else value


def as_double(code: Code, value: Operand, type: Number) -> Operand:
    return _resize_float(code, computable(code, value, type), "double")


def rounded_to(code: Code, value: Operand, type: Number) -> Operand:
    if type.bits == 8:
        return float8.narrow(code, _odd_float(code, value), type)
    return _resize_float(code, value, code.module.type(type))


def _resize_float(code: Code, value: Operand, type: str) -> Operand:
    if value.type == type:
        return value
    # LLVM takes a widened bfloat to fit in a half, and would move arithmetic on it into one.
    if _is_storage_only(code, value.type) or (value.type == "bfloat" and code.module.has_float16):
        bits = code.cast("zext", code.cast("bitcast", value, "i16"), "i32")
        return _resize_float(
            code, code.cast("bitcast", code.binary("shl", bits, 16), "float"), type
        )
    if _is_storage_only(code, type):
        return _round_to_bfloat(code, value)
    widens = type == "double" or value.type in ("half", "bfloat")
    return code.cast("fpext" if widens else "fptrunc", value, type)


def _odd_float(code: Code, value: Operand) -> Operand:
    """A float or a double as a float32 that can be rounded again; see `round_to_odd`."""
    if value.type == "float":
        return value
    nearest = code.cast("fptrunc", value, "float")
    lost = code.binary("fsub", value, code.cast("fpext", nearest, "double"))
    return round_to_odd(code, nearest, lost)


def _round_to_bfloat(code: Code, value: Operand) -> Operand:
    value = _odd_float(code, value)
    bits = code.cast("bitcast", value, "i32")
    is_odd = code.binary("and", code.binary("lshr", bits, 16), 1)
    rounded = code.binary("add", code.binary("add", bits, 0x7FFF), is_odd)
    quiet = code.binary("or", bits, 1 << 22)
    bits = code.select(code.binary("fcmp ord", value, value), rounded, quiet)
    return code.cast("bitcast", code.cast("trunc", code.binary("lshr", bits, 16), "i16"), "bfloat")


def _saturate(code: Code, value: Operand, signed: bool) -> Operand:
    if code.target.name == "cpu":
        return code.call(f"llvm.fpto{'s' if signed else 'u'}i.sat.i64.{value.suffix}", "i64", value)
    # PTX's `cvt` saturates, which LLVM does not know. At 64 bits it turns NaN into 2**63.
    converted = code.call(f"llvm.nvvm.{value.type[0]}2{'' if signed else 'u'}ll.rz", "i64", value)
    return code.select(code.binary("fcmp ord", value, value), converted, literal("i64", 0))


def _integer_to_odd_float(code: Code, value: Operand, type: Number) -> Operand:
    """A float32 whose last bit says whether any were lost, so that it can be rounded again."""
    if type.bits <= 16:
        return _integer_to_float(code, value, type, "float")
    size, no = value, literal("i1", "false")
    if type.is_signed:
        size = code.call(f"llvm.abs.{value.type}", value.type, value, no)
    zeros = code.call(f"llvm.ctlz.{value.type}", value.type, size, no)
    mask = code.binary("lshr", literal(value.type, (1 << (type.bits - 24)) - 1), zeros)
    mask = code.select(code.binary("icmp eq", size, 0), size, mask)
    sticky = code.binary("or", size, code.binary("add", code.binary("and", size, mask), mask))
    result = code.cast("uitofp", code.binary("and", sticky, code.binary("xor", mask, -1)), "float")
    if not type.is_signed:
        return result
    negated = code.value("float", f"fneg {result}")
    return code.select(code.binary("icmp slt", value, 0), negated, result)


def round_to_odd(code: Code, nearest: Operand, lost: Operand) -> Operand:
    """Of the two floats around `nearest + lost`, the odd one, unless the double `lost` is zero.

    Rounding it to a shorter float is then correct (Boldo and Melquiond, "When double rounding is
    odd", 2005).
    """
    zero = literal("double", 0.0)
    bits = code.cast("bitcast", nearest, "i64" if nearest.type == "double" else "i32")
    overshot = code.binary(
        "xor", code.binary("icmp slt", bits, 0), code.binary("fcmp olt", lost, zero)
    )
    odd = code.binary("or", code.binary("sub", bits, code.cast("zext", overshot, bits.type)), 1)
    inexact = code.binary("fcmp one", lost, zero)
    return code.select(inexact, code.cast("bitcast", odd, nearest.type), nearest)


@lowers(ops.THROUGH_INT64)
def _(code: Code, node: Node, value: Operand) -> Operand:
    zero = code.module.constant(node.type, 0)
    whole = code.call(f"llvm.trunc.{value.suffix}", value.type, value)
    for function, limit in (("maxnum", -(2.0**63)), ("minnum", 2.0**63)):
        bound = code.module.constant(node.type, limit)
        whole = code.call(f"llvm.{function}.{value.suffix}", value.type, whole, bound)
    size = code.call(f"llvm.fabs.{value.suffix}", value.type, value)
    # An integer has neither a NaN nor a negative zero.
    return code.select(
        code.binary("fcmp oge", size, code.module.constant(node.type, 1)), whole, zero
    )


@lowers(ops.WITH_SLOPES)
@lowers(ops.COMPOSITE)
def _(code: Code, node: Node, value: Operand, *others: Operand) -> Operand:
    """These are left only in IR that has yet to go through `drop_gradient_marks`."""
    return value

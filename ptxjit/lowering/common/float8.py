"""Converts between float32 and the 8-bit floats, which LLVM holds as `i8`.

The bits are those of ml_dtypes: rounding is to even, a NaN keeps only its sign, and an overflow
gives infinity, or NaN in a format that has none. A GPU's own conversion saturates instead, so it
is used only for values in range.
"""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from ptxjit.lowering.common.code import Code, Operand, literal
from ptxjit.types import Number, float8_e4m3fn, float8_e5m2, float32, precision, smallest_normal

_SIGN, _MAGNITUDE, _INFINITY, _QUIET_NAN = -(2**31), 0x7FFFFFFF, 0x7F800000, 0x7FC00000
FIRST_ARCHITECTURE = 89


class _Format(NamedTuple):
    name: str  # In PTX.
    overflow: int  # The code after that of the largest finite number.
    nan: int


_FORMATS = {float8_e4m3fn: _Format("e4m3", 0x7F, 0x7F), float8_e5m2: _Format("e5m2", 0x7C, 0x7E)}


def _has_instructions(code: Code) -> bool:
    if code.target.architecture < FIRST_ARCHITECTURE:
        return False
    version = 81 if code.target.architecture == FIRST_ARCHITECTURE else 78
    code.module.ptx_version = max(code.module.ptx_version, version)
    return True


def _bits_of(value: float) -> int:
    return int(struct.unpack("<I", struct.pack("<f", value))[0])


def _dropped_bits(type: Number) -> int:
    return precision(float32) - precision(type)


def _rebias(type: Number) -> int:
    """The bits of a normal float32, less those of the same number's code when they line up."""
    return _bits_of(smallest_normal(type)) - _bits_of(smallest_normal(float32))


def _subnormal_base(type: Number) -> float:
    """The float32 after which the others are as far apart as the subnormals of `type`."""
    return math.ldexp(smallest_normal(type), _dropped_bits(type))


def widen(code: Code, byte: Operand, type: Number) -> Operand:
    """The float32 that `byte` stands for."""
    size = code.binary("and", byte, 0x7F)
    if _has_instructions(code):
        text = f"cvt.rn.f16x2.{_FORMATS[type].name}x2 $0, $1;"
        pair = code.assembly(text, "=r,h", "i32", code.cast("zext", size, "i16"), effects=False)
        half = code.cast("bitcast", code.cast("trunc", pair, "i16"), "half")
        bits = code.cast("bitcast", code.cast("fpext", half, "float"), "i32")
    else:
        bits = _decode(code, code.cast("zext", size, "i32"), type)
    first_nan = _FORMATS[type].overflow + (type is float8_e5m2)
    bits = code.select(code.binary("icmp uge", size, first_nan), literal("i32", _QUIET_NAN), bits)
    sign = code.binary("and", code.cast("sext", byte, "i32"), _SIGN)
    return code.cast("bitcast", code.binary("or", bits, sign), "float")


def _decode(code: Code, size: Operand, type: Number) -> Operand:
    """The bits of the float32 for a code with no sign that is not a NaN."""
    normal = code.binary("add", code.binary("shl", size, _dropped_bits(type)), _rebias(type))
    base = _subnormal_base(type)
    raised = code.cast("bitcast", code.binary("or", size, _bits_of(base)), "float")
    subnormal = code.binary("fsub", raised, code.module.constant(float32, base))
    is_subnormal = code.binary("icmp ult", size, 1 << precision(type) - 1)
    bits = code.select(is_subnormal, code.cast("bitcast", subnormal, "i32"), normal)
    if type is float8_e5m2:
        is_infinite = code.binary("icmp eq", size, _FORMATS[type].overflow)
        return code.select(is_infinite, literal("i32", _INFINITY), bits)
    return bits


def widen_word(code: Code, word: Operand, type: Number) -> list[Operand]:
    """The four elements in an `i32` as two words of float16: the even ones, then the odd."""
    pairs = []
    for raised in (code.binary("shl", word, 8), word):  # An element is a float16's high byte.
        pair = code.binary("and", raised, 0xFF00FF00)
        if type is float8_e4m3fn:
            size = code.binary("lshr", code.binary("and", raised, 0x7F007F00), 1)
            # Only a NaN carries into the exponent's top bit, which then makes it one here too.
            is_nan = code.binary("and", code.binary("add", size, 0x00800080), 0x40004000)
            sign = code.binary("and", raised, 0x80008000)
            small = code.binary("or", code.binary("or", size, is_nan), sign)
            scale = literal("<2 x half>", "splat (half 256.0)")  # The biases differ by 8.
            scaled = code.binary("fmul", code.cast("bitcast", small, scale.type), scale)
            pair = code.cast("bitcast", scaled, "i32")
        pairs.append(pair)
    return pairs


def narrow(code: Code, value: Operand, type: Number) -> Operand:
    """The float32 `value`, rounded to `type`."""
    format, dropped = _FORMATS[type], _dropped_bits(type)
    bits = code.cast("bitcast", value, "i32")
    size = code.binary("and", bits, _MAGNITUDE)
    if _has_instructions(code):
        text = f"cvt.rn.satfinite.{format.name}x2.f32 $0, $1, $1;"
        in_range = code.cast(
            "trunc", code.assembly(text, "=h,f", "i16", value, effects=False), "i8"
        )
    else:
        in_range = code.cast("trunc", _encode(code, size, type), "i8")
    # Halfway to the code for an overflow, the tie goes to whichever is even.
    halfway = (format.overflow << dropped) + _rebias(type) - (1 << dropped - 1)
    overflows = code.binary("icmp uge", size, halfway + format.overflow % 2)
    is_nan = code.binary("icmp ugt", size, _INFINITY)
    beyond = code.select(is_nan, literal("i8", format.nan), literal("i8", format.overflow))
    sign = code.binary("and", code.cast("trunc", code.binary("lshr", bits, 24), "i8"), -0x80)
    return code.binary("or", code.select(overflows, beyond, in_range), sign)


def _encode(code: Code, size: Operand, type: Number) -> Operand:
    """In its low byte, the code for the bits of a float32 that has no sign and is in range."""
    dropped = _dropped_bits(type)
    is_odd = code.binary("and", code.binary("lshr", size, dropped), 1)
    rounded = code.binary("add", code.binary("add", size, is_odd), (1 << dropped - 1) - 1)
    normal = code.binary("lshr", code.binary("sub", rounded, _rebias(type)), dropped)
    base = code.module.constant(float32, _subnormal_base(type))
    subnormal = code.binary("fadd", code.cast("bitcast", size, "float"), base)
    is_subnormal = code.binary("icmp ult", size, _bits_of(smallest_normal(type)))
    return code.select(is_subnormal, code.cast("bitcast", subnormal, "i32"), normal)

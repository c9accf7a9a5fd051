"""The functions of NVIDIA's libdevice: their signatures, and how each target calls them.

The CPU calls the C library where that has the function, changes the rounding mode for those that
name one, and otherwise calls a substitute from `runtime/cpu/substitutes.py`.
"""

import functools
import re

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values.value import Value, scalar
from ptxjit.ir.nodes import Node, Op
from ptxjit.lowering.common.casts import apart_from_rounding
from ptxjit.lowering.common.code import Code, Operand, aggregate, literal
from ptxjit.lowering.common.target import lowers
from ptxjit.signatures import parse_signature
from ptxjit.types import Number, Signature, Tuple

# Each of these takes doubles for F, and has a twin for floats whose name ends in "f".
_IN_C = {
    "F(F)": "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs "
    "floor lgamma log log10 log1p log2 logb nearbyint rint round sin sinh sqrt tan tanh tgamma "
    "trunc",
    "F(F, F)": "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder",
    "F(F, F, F)": "fma",
    "F(F, i4)": "ldexp scalbn",
    "(F, i4)(F)": "frexp",
    "(F, F)(F)": "modf",
    "(F, i4)(F, F)": "remquo",
}
# Of those, the ones that are exact and that a host has instructions for.
_INSTRUCTIONS = {"ceil", "copysign", "fabs", "floor", "fma", "nearbyint", "rint", "sqrt", "trunc"}
_IN_C_FOR_DOUBLES = {"F(F)": "j0 j1 y0 y1", "F(i4, F)": "jn yn"}
_NOT_IN_C = {
    "F(F)": "cospi cyl_bessel_i0 cyl_bessel_i1 erfcinv erfcx erfinv exp10 normcdf normcdfinv "
    "rcbrt rsqrt sinpi",
    "F(F, F)": "rhypot",
    "F(F, F, F)": "norm3d rnorm3d",
    "F(F, F, F, F)": "norm4d rnorm4d",
    "F(F, i4)": "powi",
    "i4(F)": "ilogb",
    "i8(F)": "llrint llround",
    "(F, F)(F)": "sincos sincospi",
}
# Each of these names is followed by one of `_ROUNDINGS`.
_ROUNDED = {
    "f4(f4)": "frcp fsqrt", "f4(f4, f4)": "fadd fdiv fmul fsub", "f4(f4, f4, f4)": "fmaf",
    "f8(f8)": "drcp dsqrt", "f8(f8, f8)": "dadd ddiv dmul dsub", "f8(f8, f8, f8)": "fma",
    "f4(f8)": "double2float", "f4(i4)": "int2float", "f4(u4)": "uint2float",
    "f4(i8)": "ll2float", "f4(u8)": "ull2float", "f8(i8)": "ll2double", "f8(u8)": "ull2double",
    "i4(f4)": "float2int", "u4(f4)": "float2uint", "i8(f4)": "float2ll", "u8(f4)": "float2ull",
    "i4(f8)": "double2int", "u4(f8)": "double2uint", "i8(f8)": "double2ll", "u8(f8)": "double2ull",
}  # fmt: skip
_OTHERS = {
    "f4(f4)": "fast_cosf fast_exp10f fast_expf fast_log10f fast_log2f fast_logf fast_sinf "
    "fast_tanf frsqrt_rn saturatef",
    "f4(f4, f4)": "fast_fdividef fast_powf", "(f4, f4)(f4)": "fast_sincosf",
    "i4(f4)": "finitef float_as_int isinff isnanf signbitf", "u4(f4)": "float_as_uint",
    "i4(f8)": "double2hiint double2loint isfinited isinfd isnand signbitd",
    "f4(i4)": "int_as_float", "f4(u4)": "uint_as_float", "f8(i8)": "longlong_as_double",
    "i8(f8)": "double_as_longlong", "f8(i4, i4)": "hiloint2double",
    "f8(i4)": "int2double_rn", "f8(u4)": "uint2double_rn",
    "u2(f4)": "float2half_rn", "f4(u2)": "half2float",
    "i4(i4)": "abs brev clz ffs popc", "i4(i8)": "clzll ffsll popcll", "i8(i8)": "brevll llabs",
    "i4(i4, i4)": "hadd max min mul24 mulhi rhadd", "i8(i8, i8)": "llmax llmin mul64hi",
    "u4(u4, u4)": "uhadd umax umin umul24 umulhi urhadd", "u8(u8, u8)": "ullmax ullmin umul64hi",
    "i4(i4, i4, i4)": "byte_perm", "u4(i4, i4, u4)": "sad", "u4(u4, u4, u4)": "usad",
}  # fmt: skip

# Each with its number for `llvm.set.rounding`, and the function that rounds so to a whole number.
_ROUNDINGS = {"rz": (0, "trunc"), "rn": (1, "roundeven"), "ru": (2, "ceil"), "rd": (3, "floor")}


def _by_name(table: dict[str, str], suffix: str = "", type: str = "f8") -> dict[str, str]:
    rows = table.items()
    return {
        name + suffix: text.replace("F", type) for text, names in rows for name in names.split()
    }


C_NAMES = _by_name(_IN_C) | _by_name(_IN_C, "f", "f4") | _by_name(_IN_C_FOR_DOUBLES)
_WIDENED_ON_CPU = _by_name(_IN_C_FOR_DOUBLES, "f", "f4") | _by_name(_NOT_IN_C, "f", "f4")
_WITH_ROUNDING = {
    name: text for mode in _ROUNDINGS for name, text in _by_name(_ROUNDED, f"_{mode}").items()
}
SIGNATURES = C_NAMES | _WIDENED_ON_CPU | _WITH_ROUNDING | _by_name(_NOT_IN_C) | _by_name(_OTHERS)

LIBDEVICE = Op("libdevice")  # attr: the function's name, less `__nv_`


@functools.cache
def signature_of(name: str) -> Signature:
    return parse_signature(SIGNATURES[name])


def call_libdevice(emit: Emitter, name: str, *args: Value) -> Value:
    result, parameters = signature_of(name)
    if len(args) != len(parameters):
        raise TypingError(f"`{name}()` is {signature_of(name)}, but was given {len(args)} values")
    operands = []
    for arg, type in zip(map(emit.unwrap, args), parameters, strict=True):
        assert isinstance(type, Number)
        kinds = "biuf" if type.is_float else "biu"
        if not (isinstance(arg.type, Number) and arg.type.kind in kinds):
            raise TypingError(
                f"`{name}()` needs {type}, but {arg.describe()} is {arg.type}", arg.span
            )
        operands.append(emit.convert(arg, type).node)
    if isinstance(result, Tuple):
        return Value(result, emit.op_with_results(LIBDEVICE, result.leaves, *operands, attr=name))
    return scalar(emit.op(LIBDEVICE, result, *operands, attr=name))


def _call_as_c(code: Code, node: Node, symbol: str, *args: Operand) -> Operand:
    """Call `symbol`. It returns its first result, except for `sincos`, and stores the others."""
    if not isinstance(node.type, Tuple):
        attributes = "nounwind willreturn memory(none)"
        return code.call(symbol, code.module.type(node.type), *args, attributes=attributes)
    types = [code.module.type(member) for member in node.type.members]
    returned = [] if "sincos" in symbol else types[:1]
    slots = [(type, code.alloca(type, 8)) for type in types[len(returned) :]]
    first = code.call(symbol, types[0] if returned else "void", *args, *(slot for _, slot in slots))
    stored = [code.value(type, f"load {type}, {slot}") for type, slot in slots]
    return aggregate(code, [first, *stored] if returned else stored)


@lowers(LIBDEVICE, "cuda")
def _(code: Code, node: Node, *args: Operand) -> Operand:
    code.module.library_calls.add(f"__nv_{node.attr}")
    result = _call_as_c(code, node, f"__nv_{node.attr}", *args)
    return apart_from_rounding(code, result) if node.attr.startswith(("int2", "ll2")) else result


@lowers(LIBDEVICE, "cpu")
def _(code: Code, node: Node, *args: Operand) -> Operand:
    name, type = node.attr, code.module.type(node.type)
    if name.removesuffix("f") in _INSTRUCTIONS:
        return code.call(f"llvm.{name.removesuffix('f')}.{args[0].suffix}", type, *args)
    if name in C_NAMES and not isinstance(node.type, Tuple):
        return code.target.call_math(code, name, type, *args)
    if name in C_NAMES:
        return _call_as_c(code, node, name, *args)
    if name in _WITH_ROUNDING:
        return (_round_to_integer if node.type.is_integer else _round_to_float)(code, node, *args)
    if name not in _WIDENED_ON_CPU:
        return code.call(f"__nv_{name}", type, *args)
    name = name[:-1]
    wide = [code.cast("fpext", arg, "double") if arg.type == "float" else arg for arg in args]
    if name in C_NAMES:
        return code.cast("fptrunc", code.target.call_math(code, name, "double", *wide), type)
    result = code.call(f"__nv_{name}", type.replace("float", "double"), *wide)
    if not isinstance(node.type, Tuple):
        return code.cast("fptrunc", result, type)
    pair = (code.value("double", f"extractvalue {result}, {index}") for index in (0, 1))
    return aggregate(code, [code.cast("fptrunc", each, "float") for each in pair])


def _round_to_integer(code: Code, node: Node, x: Operand) -> Operand:
    """As PTX's `cvt` does, down to what it makes of NaN."""
    type = code.module.type(node.type)
    whole = code.call(f"llvm.{_ROUNDINGS[node.attr[-2:]][1]}.{x.suffix}", x.type, x)
    sign = "s" if node.type.is_signed else "u"
    result = code.call(f"llvm.fpto{sign}i.sat.{type}.{x.suffix}", type, whole)
    for_nan = 0 if (x.type, type) == ("float", "i32") else 1 << (node.type.bits - 1)
    return code.select(code.binary("fcmp ord", x, x), result, literal(type, for_nan))


def _round_to_float(code: Code, node: Node, *args: Operand) -> Operand:
    def pinned(value: Operand) -> Operand:
        """LLVM moves arithmetic across a change of mode, but not volatile accesses."""
        slot = code.alloca(value.type, 8)
        code.do(f"store volatile {value}, {slot}")
        return code.value(value.type, f"load volatile {value.type}, {slot}")

    type = code.module.type(node.type)
    code.call("llvm.set.rounding", "void", literal("i32", _ROUNDINGS[node.attr[-2:]][0]))
    x, *others = map(pinned, args)
    found = re.search("add|sub|mul|div|rcp|sqrt|fma|2", node.attr)
    assert found is not None
    match found[0]:
        case "rcp":
            result = code.binary("fdiv", literal(type, 1.0), x)
        case "sqrt" | "fma":
            result = code.call(f"llvm.{found[0]}.{x.suffix}", type, x, *others)
        case "2" if x.type == "double":
            result = code.cast("fptrunc", x, type)
        case "2" if node.args[0].type.is_signed:
            result = code.cast("sitofp", x, type)
        case "2":
            # LLVM's expansion subtracts, which makes -0.0 of 0 when rounding down.
            result = code.cast("uitofp", x, type)
            result = code.call(f"llvm.fabs.{result.suffix}", type, pinned(result))
        case operation:
            result = code.binary(f"f{operation}", x, *others)
    result = pinned(result)
    code.call("llvm.set.rounding", "void", literal("i32", _ROUNDINGS["rn"][0]))
    return result

"""`math`, through libdevice on the GPU and the C library on the CPU."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from ptxjit import types
from ptxjit.frontend import promotion
from ptxjit.frontend.emitter import Emitter
from ptxjit.frontend.ir.nodes import CONST, Node, Op, const
from ptxjit.frontend.overloads import overload
from ptxjit.frontend.values import Value, scalar
from ptxjit.intrinsics.constants import number
from ptxjit.intrinsics.declare import Real, intrinsic
from ptxjit.lowering.code import Code, Operand
from ptxjit.lowering.target import lowers

# Each function of `math` that C has too, by its name there.
_UNARY: dict[Callable[..., Any], str] = {
    math.sqrt: "sqrt", math.cbrt: "cbrt", math.fabs: "fabs",
    math.exp: "exp", math.exp2: "exp2", math.expm1: "expm1",
    math.log: "log", math.log2: "log2", math.log10: "log10", math.log1p: "log1p",
    math.sin: "sin", math.cos: "cos", math.tan: "tan",
    math.asin: "asin", math.acos: "acos", math.atan: "atan",
    math.sinh: "sinh", math.cosh: "cosh", math.tanh: "tanh",
    math.asinh: "asinh", math.acosh: "acosh", math.atanh: "atanh",
    math.erf: "erf", math.erfc: "erfc", math.gamma: "tgamma", math.lgamma: "lgamma",
}  # fmt: skip
_BINARY: dict[Callable[..., Any], str] = {
    math.atan2: "atan2", math.copysign: "copysign", math.fmod: "fmod", math.hypot: "hypot",
    math.pow: "pow", math.remainder: "remainder", math.nextafter: "nextafter",
}  # fmt: skip
_ROUNDING: dict[Callable[..., Any], str] = {
    math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", round: "roundeven",
}  # fmt: skip

# LLVM selects these on every target. It kills the process over others, such as `llvm.exp`.
_INSTRUCTIONS = {"sqrt", "fabs", "copysign", *_ROUNDING.values()}
_ON_HOST = {name: function for function, name in (_UNARY | _BINARY | _ROUNDING).items()}


def _fold(node: Node) -> Node | None:
    if node.type is not types.float64 or any(arg.op is not CONST for arg in node.args):
        return None
    try:
        result = _ON_HOST[node.attr](*(arg.attr for arg in node.args))
    except (KeyError, ValueError, OverflowError):
        return None
    if isinstance(result, int):
        result = math.copysign(result, node.args[0].attr)  # ceil(-0.5) is -0.0 in C.
    return const(node.type, result)


C_MATH = Op("math", fold=_fold)  # attr: the name of the double-precision function in C


@lowers(C_MATH)
def _(code: Code, node: Node, *args: Operand) -> Operand:
    first = args[0]
    if node.attr in _INSTRUCTIONS:
        return code.call(f"llvm.{node.attr}.{first.suffix}", first.type, *args)
    name = node.attr + "f" * (first.type == "float")
    return code.target.call_math(code, name, code.module.type(node.type), *args)


def call_c(emit: Emitter, name: str, *args: Value) -> Value:
    """The C function `name`, in the float type of its arguments. Integers are Python floats."""
    given = [emit.python_float if arg.type.is_integral else arg.type for arg in args]
    type = reduce(lambda a, b: promotion.common_type(a, b, emit.options.weak_floats), given)
    working = types.float32 if type.bits == 16 else type.strong
    operands = (emit.cast(arg.node, working) for arg in args)
    return number(type, emit.cast(emit.op(C_MATH, working, *operands, attr=name), type.strong))


def _register_unary(function: object, name: str) -> None:
    @overload(function)
    def _(emit: Emitter, x: Real) -> Value:
        return call_c(emit, name, x)


def _register_binary(function: object, name: str) -> None:
    @overload(function)
    def _(emit: Emitter, x: Real, y: Real) -> Value:
        return call_c(emit, name, x, y)


def _register_rounding(function: object, name: str) -> None:
    @overload(function)
    def _(emit: Emitter, x: Real) -> Value:
        return emit.call(int, x if x.type.is_integral else call_c(emit, name, x))


for _table, _register in (
    (_UNARY, _register_unary),
    (_BINARY, _register_binary),
    (_ROUNDING, _register_rounding),
):
    for _function, _name in _table.items():
        _register(_function, _name)


@intrinsic
def float_floor(x: Any) -> Any:
    """`math.floor`, staying a float."""


_register_unary(float_floor, "floor")


@overload(math.isnan)
def _(emit: Emitter, x: Real) -> Value:
    return scalar(emit.compare(x.node, "!=", x.node))


@overload(math.isinf)
def _(emit: Emitter, x: Real) -> Value:
    return scalar(emit.compare(call_c(emit, "fabs", x).node, "==", math.inf))


@overload(math.isfinite)
def _(emit: Emitter, x: Real) -> Value:
    return scalar(emit.compare(call_c(emit, "fabs", x).node, "<", math.inf))

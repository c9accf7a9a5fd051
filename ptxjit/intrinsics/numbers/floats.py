"""What the functions of floats are built from: C's maths library, and routines of our own.

C's functions come from libdevice on the GPU and from the C library on the CPU.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values import promotion
from ptxjit.frontend.values.conversion import convert
from ptxjit.frontend.values.value import Value, tuple_of
from ptxjit.intrinsics.constants import number
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.lowering.common.code import Code, Operand
from ptxjit.lowering.common.target import lowers
from ptxjit.types import Number, Tuple, float32

# LLVM selects these on every target. It kills the process over others, such as `llvm.exp`.
_INSTRUCTIONS = {
    *("sqrt", "fabs", "copysign", "floor", "ceil", "trunc", "roundeven"),
    *("minimum", "maximum", "minimumnum", "maximumnum"),
}
_APPROXIMATED = {"sqrt", "sin", "cos", "tan", "tanh", "exp", "exp2", "log", "log2", "log10", "pow"}
_ON_HOST: dict[str, Callable[..., Any]] = {
    **{"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "roundeven": np.rint},
    "tgamma": math.gamma,
}


def float_type(emit: Emitter, *args: Value) -> Number:
    """The float or complex type of a function of these numbers. Integers are Python floats."""
    given = [emit.python_float if arg.type.is_integral else arg.type for arg in args]
    return reduce(lambda a, b: promotion.common_type(a, b, emit.options.weak_floats), given)


def working_type(type: Number) -> Number:
    """Functions of shorter floats are computed in float32."""
    return float32 if type.bits <= 16 else type.strong


def as_result(emit: Emitter, value: Value, type: Number) -> Value:
    """`value` with each float or complex number in it at the precision of `type`."""
    if isinstance(value.type, Tuple):
        return tuple_of(as_result(emit, member, type) for member in value.members)
    if value.type.is_integral:
        return value
    target = promotion.complex_of(type.component) if value.type.is_complex else type.component
    return number(target, *emit.convert(value, target).parts)


def call_c(emit: Emitter, name: str, *args: Value) -> Value:
    """The C function `name`, in the float type of its arguments."""
    type = float_type(emit, *args)
    working = working_type(type)
    operands = [emit.convert(arg, working).node for arg in args]
    approximate = emit.options.fastmath and working is float32 and name in _APPROXIMATED
    result = _evaluate(name, operands) or emit.op(
        ops.FAST_MATH if approximate else ops.MATH, working, *operands, attr=name
    )
    return as_result(emit, Value(working, [result]), type)


def _evaluate(name: str, operands: list[Node]) -> Node | None:
    """`name` of constant operands, or None. No pass does this, or variants would round apart."""
    function = _ON_HOST.get(name) or getattr(math, name, None)
    if function is None or any(operand.op is not CONST for operand in operands):
        return None
    if name == "nextafter" and operands[0].type is float32:
        return None
    try:
        return const(operands[0].type, function(*(operand.attr for operand in operands)))
    except (ValueError, OverflowError):
        return None


def call_routine(
    emit: Emitter, routine: Callable[..., Any], *args: Any, fastmath: bool = False
) -> Value:
    """Inline one of our own functions, whose arithmetic does not bend to the user's options."""
    options = dataclasses.replace(emit.options, weak_floats=True, fastmath=fastmath, fma=False)
    with emit.using(options=options):
        return emit.call(routine, *args)


def call_float_routine(
    emit: Emitter,
    routine: Callable[..., Any],
    *args: Value,
    type: Number | None = None,
    slopes: Sequence[str] = (),
) -> Value:
    """Inline `routine` with all its arguments in one working precision.

    `slopes` has a name for each result, by which it is `differentiated_as`.
    """
    type = type or float_type(emit, *args)
    operands = [emit.convert(arg, working_type(type)) for arg in args]
    result = call_routine(emit, routine, *operands)
    if len(slopes) > 1:
        pairs = zip(slopes, result.members, strict=True)
        result = tuple_of(differentiated_as(emit, name, each, *operands) for name, each in pairs)
    elif slopes:
        result = differentiated_as(emit, slopes[0], result, *operands)
    return as_result(emit, result, type)


def differentiated_as(emit: Emitter, name: str, result: Value, *operands: Value) -> Value:
    """`result`, whose gradient follows a rule of `passes.gradients.slopes` and not its own steps.

    Those may have special cases that give the right value, but with the wrong slope.
    """
    given = [part for each in operands for part in each.parts]

    def marked(part: Node) -> Node:
        is_constant = all(each.op is CONST for each in (part, *given))
        if is_constant or not getattr(part.type, "is_float", False):
            return part
        return emit.op(ops.COMPOSITE, part.type, part, *given, attr=name)

    parts = [marked(part) for part in result.parts]
    return result if parts == list(result.parts) else Value(result.type, parts)


@lowers(ops.FAST_MATH, "cpu")
@lowers(ops.MATH)
def _(code: Code, node: Node, *args: Operand) -> Operand:
    first = args[0]
    if node.attr == "rsqrt":
        root = code.call("llvm.sqrt.f32", "float", first)
        return code.binary("fdiv", code.module.constant(float32, 1), root)
    if node.attr in _INSTRUCTIONS:
        return code.call(f"llvm.{node.attr}.{first.suffix}", first.type, *args)
    name = f"{node.attr}f" if first.type == "float" else node.attr
    return code.target.call_math(code, name, first.type, *args)


@lowers(ops.FAST_MATH, "cuda")
def _(code: Code, node: Node, x: Operand, *rest: Operand) -> Operand:
    """The instructions that `nvcc --use_fast_math` gives, with no need of libdevice."""

    def approximate(name: str, *args: Operand) -> Operand:
        suffix = "f32" if name == "ex2" else "f"
        return code.call(f"llvm.nvvm.{name}.approx.ftz.{suffix}", "float", *args)

    def times(value: Operand, factor: float) -> Operand:
        return code.binary(
            "fmul", value, code.module.constant(float32, const(float32, factor).attr)
        )

    match node.attr:
        case "sqrt" | "rsqrt" | "sin" | "cos":
            return approximate(node.attr, x)
        case "tan":
            return approximate("div", approximate("sin", x), approximate("cos", x))
        case "exp":
            return approximate("ex2", times(x, math.log2(math.e)))
        case "exp2":
            return approximate("ex2", x)
        case "log":
            return times(approximate("lg2", x), math.log(2))
        case "log2":
            return approximate("lg2", x)
        case "log10":
            return times(approximate("lg2", x), math.log10(2))
        case "pow":
            return approximate("ex2", code.binary("fmul", rest[0], approximate("lg2", x)))
    if code.target.architecture < 75:
        return code.target.call_math(code, "tanhf", "float", x)
    code.module.ptx_version = max(code.module.ptx_version, 70)
    return code.assembly("tanh.approx.f32 $0, $1;", "=f,f", "float", x, effects=False)


def select(emit: Emitter, condition: Node, then: Value, otherwise: Value) -> Value:
    """One of two values, in the type that they join to, with no branch."""
    type = promotion.join(then.type, otherwise.type, emit.options.weak_floats)
    a, b = (convert(emit, each, type, joining=True).parts for each in (then, otherwise))
    return Value(type, [emit.select(condition, *pair) for pair in zip(a, b, strict=True)])


def fused(emit: Emitter, a: Value, b: Value, c: Value) -> Value:
    """`a * b + c`, rounded once."""
    type = float_type(emit, a, b, c)
    operands = (emit.convert(each, type).node for each in (a, b, c))
    return Value(type, [emit.op(ops.FMA, type.strong, *operands)])

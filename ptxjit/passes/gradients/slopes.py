"""The derivative of each operation on floats. At kinks they follow PyTorch.

A rule takes the result and the operands, and gives the slope along each operand. Its arithmetic is
lazy, so a forward value is needed only if a slope that uses it is.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import combinations

from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import Node, Op, const
from ptxjit.types import Number, float32


class Term:
    """A number that is written into the backward kernel when `node` is first called."""

    def __init__(self, build: Builder, make: Callable[[], Node]) -> None:
        self.build, self._make = build, make
        self._node: Node | None = None

    def node(self) -> Node:
        self._node = self._node or self._make()
        return self._node

    def apply(self, op: Op, *args: Slope, attr: str | None = None) -> Term:
        """`op` in this term's type, of which at least one of `args` must be."""

        def make() -> Node:
            type = next(arg.node().type for arg in args[::-1] if isinstance(arg, Term))
            nodes = [arg.node() if isinstance(arg, Term) else const(type, arg) for arg in args]
            if op is ops.COMPARE:
                return self.build.compare(nodes[0], str(attr), nodes[1])
            return self.build.op(op, type, *nodes, attr=attr)

        return Term(self.build, make)

    def __add__(self, other: Slope) -> Term:
        return self.apply(ops.ADD, self, other)

    def __sub__(self, other: Slope) -> Term:
        return self.apply(ops.SUB, self, other)

    def __rsub__(self, other: float) -> Term:
        return self.apply(ops.SUB, other, self)

    def __mul__(self, other: Slope) -> Term:
        return self.apply(ops.MUL, self, other)

    def __truediv__(self, other: Slope) -> Term:
        return self.apply(ops.DIV, self, other)

    def __rtruediv__(self, other: float) -> Term:
        return self.apply(ops.DIV, other, self)

    def __neg__(self) -> Term:
        return self.apply(ops.NEG, self)

    __radd__, __rmul__ = __add__, __mul__

    def call(self, name: str, *others: Slope) -> Term:
        return self.apply(ops.MATH, self, *others, attr=name)

    def where(self, predicate: str, other: Slope, then: Slope, otherwise: Slope) -> Term:
        """`then if self <predicate> other else otherwise`"""
        test = self.apply(ops.COMPARE, self, other, attr=predicate)

        def make() -> Node:
            type = self.node().type
            arms = (a.node() if isinstance(a, Term) else const(type, a) for a in (then, otherwise))
            return self.build.select(test.node(), *arms)

        return Term(self.build, make)


Slope = Term | float
Rule = Callable[..., Sequence[Slope]]

_LN2, _LN10, _ERF = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
_PIECEWISE_CONSTANT = {"floor", "ceil", "trunc", "roundeven", "rint", "nearbyint", "round", "logb"}
_CHOOSING = {
    *("maximum", "minimum", "maximumnum", "minimumnum", "fmax", "fmin", "best_so_far"),
    *("at_least", "at_most", "saturate", "fdim"),
}
# The coefficients of 1 / x**2, 1 / x**4 and so on in log(x) - 1 / (2 x) - digamma(x).
_DIGAMMA_SERIES = 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12
_DIGAMMA_SHIFT = 10


def _sign(x: Term) -> Term:
    return x.where(">", 0, 1, x.where("<", 0, -1, 0))


def _bell(x: Term) -> Term:
    return (-x * x).call("exp")


def _digamma(x: Term) -> Term:
    z = x.where("<", 0, 1 - x, x)
    steps = sum((1 / (z + step) for step in range(1, _DIGAMMA_SHIFT)), 1 / z)
    z += _DIGAMMA_SHIFT
    small = 1 / (z * z)
    series = 0 * small
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = (series + coefficient) * small
    positive = z.call("log") - 0.5 / z - series - steps
    reflected = positive - math.pi / (math.pi * (x - x.call("floor"))).call("tan")
    return x.where("<", 0, reflected, positive)


def _power(y: Term, x: Term, p: Term) -> Sequence[Slope]:
    along_exponent = y * x.call("log")
    at_zero = p.where(">=", 0, 0, along_exponent)
    return p.where("==", 0, 0, p * x.call("pow", p - 1)), x.where("==", 0, at_zero, along_exponent)


def _angle(y: Term, up: Term, across: Term) -> Sequence[Slope]:
    size = up.call("hypot", across)
    return [size.where("==", 0, 0, side / size / size) for side in (across, -up)]


def _length(y: Term, *sides: Term) -> Sequence[Slope]:
    return [y.where("==", 0, 0, side / y) for side in sides]


def _remainder(y: Term, x: Term, divisor: Term) -> Sequence[Slope]:
    return 1, ((y - x) / divisor).call("roundeven")


def _extreme(loses: str) -> Rule:
    """A tie is shared, and a NaN passes the gradient to both."""
    return lambda y, a, b: [
        one.where("==", other, 0.5, one.where(loses, other, 0, 1))
        for one, other in ((a, b), (b, a))
    ]


def _extreme_number(wins: str) -> Rule:
    """A tie goes to the first, and a NaN gets nothing unless both are."""

    def rule(y: Term, a: Term, b: Term) -> Sequence[Slope]:
        first = a.where(wins, b, 1, b.where("!=", b, 1, 0))
        return first, 1 - first

    return rule


def _best_so_far(y: Term, best: Term, item: Term, earlier: Term, own: Term) -> Sequence[Slope]:
    """`earlier` elements equal the result, and `own` is 1 if this one does. None equals a NaN."""
    ties = earlier + own
    return *(ties.where("==", 0, math.nan, count / ties) for count in (earlier, own)), 0, 0


def _cofactors(y: Term, *elements: Term) -> Sequence[Slope]:
    """By Laplace's expansion, which divides by nothing and so holds for a singular matrix too."""
    order = math.isqrt(len(elements))

    def signed_sum(terms: Iterable[tuple[Sequence[int], Slope]]) -> Slope:
        """Each term has the sign of a permutation."""
        signed = [
            -term if sum(a > b for a, b in combinations(columns, 2)) % 2 else term
            for columns, term in terms
        ]
        return sum(signed[1:], signed[0])

    @cache
    def minor(row: int, columns: tuple[int, ...]) -> Slope:
        """Of these columns, from this row down."""
        if len(columns) <= 1:
            return elements[row * order + columns[0]] if columns else 1
        splits = [(each, tuple(other for other in columns if other != each)) for each in columns]
        return signed_sum(
            ((first, *rest), elements[row * order + first] * minor(row + 1, rest))
            for first, rest in splits
        )

    def cofactor(row: int, column: int) -> Slope:
        others = [each for each in range(order) if each != column]
        splits = [
            (above, tuple(each for each in others if each not in above))
            for above in combinations(others, row)
        ]
        return signed_sum(
            ((*above, column, *below), minor(0, above) * minor(row + 1, below))
            for above, below in splits
        )

    return [cofactor(row, column) for row in range(order) for column in range(order)]


def _log_of_sum(exponential: str) -> Rule:
    return lambda y, a, b: [1 / (1 + gap.call(exponential)) for gap in (b - a, a - b)]


_ARITHMETIC: dict[Op, Rule] = {
    ops.ADD: lambda y, a, b: (1, 1),
    ops.SUB: lambda y, a, b: (1, -1),
    ops.MUL: lambda y, a, b: (b, a),
    ops.DIV: lambda y, a, b: (1 / b, -y / b),
    ops.NEG: lambda y, x: (-1,),
    ops.FMA: lambda y, a, b, c: (b, a, 1),
    ops.CAST: lambda y, x: (1,),
}

_OF_ONE: dict[str, Callable[[Term, Term], Slope]] = {
    "sqrt": lambda y, x: 0.5 / y,
    "rsqrt": lambda y, x: -0.5 * y * y * y,
    "cbrt": lambda y, x: 1 / (3 * y * y),
    "rcbrt": lambda y, x: y / (-3 * x),
    "rcp": lambda y, x: -y * y,
    "fabs": lambda y, x: _sign(x),
    "saturate": lambda y, x: y.where("==", x, 1, 0),
    "exp": lambda y, x: y,
    "exp2": lambda y, x: y * _LN2,
    "exp10": lambda y, x: y * _LN10,
    "expm1": lambda y, x: x.call("exp"),
    "log": lambda y, x: 1 / x,
    "log2": lambda y, x: 1 / (x * _LN2),
    "log10": lambda y, x: 1 / (x * _LN10),
    "log1p": lambda y, x: 1 / (1 + x),
    "sin": lambda y, x: x.call("cos"),
    "cos": lambda y, x: -x.call("sin"),
    "sinpi": lambda y, x: math.pi * (math.pi * x.call("fmod", 2)).call("cos"),
    "cospi": lambda y, x: -math.pi * (math.pi * x.call("fmod", 2)).call("sin"),
    "tan": lambda y, x: 1 + y * y,
    "asin": lambda y, x: 1 / ((1 - x) * (1 + x)).call("sqrt"),
    "acos": lambda y, x: -1 / ((1 - x) * (1 + x)).call("sqrt"),
    "atan": lambda y, x: 1 / (1 + x * x),
    "sinh": lambda y, x: x.call("cosh"),
    "cosh": lambda y, x: x.call("sinh"),
    "tanh": lambda y, x: 1 - y * y,
    "asinh": lambda y, x: 1 / x.call("hypot", 1),
    "acosh": lambda y, x: 1 / ((x - 1).call("sqrt") * (x + 1).call("sqrt")),
    "atanh": lambda y, x: 1 / ((1 - x) * (1 + x)),
    "erf": lambda y, x: _ERF * _bell(x),
    "erfc": lambda y, x: -_ERF * _bell(x),
    "erfcx": lambda y, x: 2 * x * y - _ERF,
    "erfinv": lambda y, x: 1 / (_ERF * _bell(y)),
    "erfcinv": lambda y, x: -1 / (_ERF * _bell(y)),
    "normcdf": lambda y, x: (-0.5 * x * x).call("exp") / math.sqrt(2 * math.pi),
    "normcdfinv": lambda y, x: (0.5 * y * y).call("exp") * math.sqrt(2 * math.pi),
    "lgamma": lambda y, x: _digamma(x),
    "tgamma": lambda y, x: y * _digamma(x),
    "double2float": lambda y, x: 1,
    "frexp": lambda y, x: x.where("==", 0, 1, y / x),
    "modf": lambda y, x: 1,
}


def _of_one(slope: Callable[[Term, Term], Slope]) -> Rule:
    return lambda y, x: (slope(y, x),)


_FUNCTIONS: dict[str, Rule] = {
    **{name: _of_one(slope) for name, slope in _OF_ONE.items()},
    **{op.name: rule for op, rule in _ARITHMETIC.items()},
    **dict.fromkeys(("pow", "powi"), _power),
    **dict.fromkeys(("hypot", "norm3d", "norm4d"), _length),
    **dict.fromkeys(("fmod", "remainder", "remquo", "mod"), _remainder),
    **dict.fromkeys(("maximumnum", "fmax"), _extreme_number(">=")),
    **dict.fromkeys(("minimumnum", "fmin"), _extreme_number("<=")),
    **dict.fromkeys(("ldexp", "scalbn"), lambda y, x, n: (_power_of_two(n), 0)),
    "maximum": _extreme("<"),
    "minimum": _extreme(">"),
    "fdim": lambda y, a, b: (a.where(">", b, 1, 0), a.where(">", b, -1, 0)),
    "fdivide": _ARITHMETIC[ops.DIV],
    "atan2": _angle,
    "at_least": lambda y, x, bound: (x.where(">=", bound, 1, 0), x.where("<", bound, 1, 0)),
    "at_most": lambda y, x, bound: (x.where("<=", bound, 1, 0), x.where(">", bound, 1, 0)),
    "best_so_far": _best_so_far,
    "norm": lambda y, total, exponent: (y.where("==", 0, 0, exponent * y / total), 0),
    "det": _cofactors,
    "heaviside": lambda y, x, middle: (0, x.where("==", 0, 1, 0)),
    "copysign": lambda y, x, sign: (_sign(x) * _sign(y), 0),
    "nextafter": lambda y, x, goal: (x.where("==", goal, 0, 1), 0),
    "logaddexp": _log_of_sum("exp"),
    "logaddexp2": _log_of_sum("exp2"),
}


def _power_of_two(exponent: Term) -> Term:
    return exponent.call("exp2")


def function_of(node: Node) -> tuple[str, Sequence[Node]] | None:
    """The name in C and the operands, if `node` is a result of a library function."""
    if node.op in (ops.MATH, ops.FAST_MATH):
        return node.attr, node.args
    if node.op is ops.COMPOSITE:
        return node.attr, node.args[1:]
    call, which = (node.args[0], node.attr) if node.op is ops.EXTRACT else (node, 0)
    if call.op.name != "libdevice":
        return None
    name = call.attr.removeprefix("fast_")
    if rounded := re.fullmatch(r"[fd]?(add|sub|mul|div|rcp|r?sqrt)_r.|(fma)f?_r.|(.*)_r.", name):
        name = next(filter(None, rounded.groups()))
    elif call.args[0].type is float32:
        name = name.removesuffix("f")
    if name.startswith("sincos"):
        return ("sin", "cos")[which] + name.removeprefix("sincos"), call.args
    return "trunc" if which else name, call.args


def is_piecewise_constant(node: Node) -> bool:
    name, _ = function_of(node) or ("", ())
    return node.op is ops.THROUGH_INT64 or name in _PIECEWISE_CONSTANT


def chooses(node: Node) -> bool:
    """Whether a slope of zero means that `node` passes that operand over, as a `select` would."""
    name, _ = function_of(node) or ("", ())
    return node.op is ops.WITH_SLOPES or name in _CHOOSING


def may_overflow(node: Node) -> bool:
    """Whether ordinary operands make its slope infinite, where a gradient of zero must stay zero.

    That is so far out on a sigmoid, `1 / (1 + exp(-x))`.
    """
    name, _ = function_of(node) or ("", ())
    return name in ("exp", "exp2", "exp10", "expm1", "cosh", "sinh")


def rule_for(node: Node) -> tuple[Rule, Sequence[Node]] | None:
    """The rule, and the operands that it takes."""
    if node.op in _ARITHMETIC:
        return _ARITHMETIC[node.op], node.args
    if node.op is ops.WITH_SLOPES:
        return _given_slopes, node.args[1:]
    name, operands = function_of(node) or ("", ())
    return (_FUNCTIONS[name], operands) if name in _FUNCTIONS else None


def _given_slopes(y: Term, *pairs: Term) -> Sequence[Slope]:
    return [each for slope in pairs[1::2] for each in (slope, 0)]


def working_type(type: Number) -> Number:
    """The type of a value's gradient."""
    return float32 if type.bits < 32 else type

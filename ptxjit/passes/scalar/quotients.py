"""Divides as integers where the source divides as floats and drops the fraction.

    int(i / w)          ->   i // w              # If i >= 0.
    math.floor(a / b)   ->   a // b
    math.ceil(a / b)    ->   (a + b - 1) // b
    i < n / 2           ->   i < (n + 1) // 2

A quotient `a / b` that is not whole is at least `1 / b` from every integer. Rounding it to `p` bits
moves it by less than that if `abs(a) <= 2**p`. So the two agree where ranges show both that and
`b >= 1`.

Those ranges may rest on the rewrite itself, as with `s = int(s / 2)` in a loop. So every quotient
is rewritten first, and those that are then not proved are put back. The first result to differ at
run time would have had the same operands in both programs, so there is none.
"""

from __future__ import annotations

from functools import reduce

from ptxjit.analysis.quotients import Quotient, quotient_in
from ptxjit.analysis.ranges import Ranges, find_ranges
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import CONST, Function, Node, const
from ptxjit.passes.scalar.simplify import replace_nodes, simplify, substitute
from ptxjit.types import boolean, int64, precision, uint64

REWRITE = "divide as integers"
_MAX_ROUNDS = 8
_TOO_LARGE = "an operand may be too large for a float; `//` is exact, and quicker"
_NOT_POSITIVE = "the divisor may be zero or negative; `//` is quicker"
_NEGATIVE = "the quotient may be negative, and its type is unsigned"


def divide_as_integers(function: Function) -> None:
    if not any(map(quotient_in, function.nodes())):
        return
    trials = _write_trials(function)
    spans = dict.fromkeys((trial.node.span for trial in trials), "")
    for attempt in range(_MAX_ROUNDS + 1):
        ranges = find_ranges(function)
        doubts = {trial: trial.doubt(ranges) for trial in trials}
        if not any(doubts.values()):
            break
        for trial, doubt in doubts.items():
            if doubt or attempt == _MAX_ROUNDS - 1:
                trial.undo()
                trials.remove(trial)
                spans[trial.node.span] = doubt or _TOO_LARGE
    for span, doubt in spans.items():
        function.remark(REWRITE, not doubt, doubt or "the quotient needs no floats", span)
    never = [each.is_negative for each in trials if ranges.results.get(each.is_negative) == (0, 0)]
    substitute(function, dict.fromkeys(never, const(boolean, 0)))
    simplify(function)


def _write_trials(function: Function) -> list[_Trial]:
    trials = []
    integers: dict[Node, Node] = {}

    def try_integers(build: Builder, node: Node) -> None:
        if (quotient := quotient_in(node)) is not None:
            trials.append(_Trial(build, node, quotient, integers))

    replace_nodes(function, try_integers)
    for trial in trials:  # Only now, or casts would fold through what may be put back.
        trial.apply()
    return trials


def _interval(node: Node, ranges: Ranges) -> tuple[int, int]:
    return (node.attr, node.attr) if node.op is CONST else ranges.results[node]


def _become(node: Node, other: Node) -> None:
    node.op, node.args, node.attr = other.op, other.args, other.attr


class _Trial:
    """Writes the integer quotient for `node`, and the tests that ranges must decide.

    `integers` has the int64 that each earlier trial's float result was cast from.
    """

    def __init__(
        self, build: Builder, node: Node, quotient: Quotient, integers: dict[Node, Node]
    ) -> None:
        self.node, self._build, self._integers = node, build, integers
        self._needs: list[tuple[Node, str]] = []
        # Each further division rounds again, which at most trebles the error.
        self._limit = 2 ** precision(quotient.dividend.type) // 3 ** (len(quotient.divisors) - 1)
        self._originals = [(node, node.with_args(node.args))]
        result = self._divide(quotient)
        if node.type is uint64:
            self._need(result, ">=", 0, _NEGATIVE)
        if node.op is ops.THROUGH_INT64:
            result = integers[node] = Node(ops.CAST, int64, [result], span=node.span)
            build.block.nodes.append(result)
            self._originals.append((result, result.with_args(node.args)))
        self._rewritten = Node(ops.CAST, node.type, [result])
        if quotient.compared is not None:
            integer, predicate = quotient.compared
            operands = [build.cast(integer, int64), result]
            self._rewritten = Node(ops.COMPARE, boolean, operands, predicate)

    def apply(self) -> None:
        _become(self.node, self._rewritten)

    def doubt(self, ranges: Ranges) -> str:
        """Why the result may differ, or nothing if it cannot."""
        return next((why for test, why in self._needs if _interval(test, ranges) != (1, 1)), "")

    def undo(self) -> None:
        for node, original in self._originals:
            _become(node, original)

    def _divide(self, quotient: Quotient) -> Node:
        build = self._build
        top, *divisors = map(self._integer, (quotient.dividend, *quotient.divisors))
        for divisor in divisors:
            self._need(divisor, ">=", 1, _NOT_POSITIVE)
        bottom = reduce(lambda a, b: self._bounded(build.binary(ops.MUL, a, b)), divisors)
        self.is_negative = build.compare(top, "<", 0)
        bias = build.binary(ops.SUB, bottom, 1)
        if quotient.rounding == "trunc":
            bias = build.select(self.is_negative, bias, 0)
        if quotient.rounding != "floor":
            top = build.binary(ops.ADD, top, bias)
        return build.binary(ops.FLOORDIV, top, bottom)

    def _integer(self, real: Node) -> Node:
        """The int64 that equals `real`, given the needs that this adds."""
        build = self._build
        if real in self._integers:
            return self._bounded(self._integers[real])
        if real.op in (ops.ADD, ops.SUB, ops.MUL):
            left, right = map(self._integer, real.args)
            return self._bounded(build.binary(real.op, left, right))
        source = real if real.op is CONST else real.args[0]
        integer = build.cast(source, int64)
        if source.type is uint64:
            self._need(integer, ">=", 0, _TOO_LARGE)
        return self._bounded(integer)

    def _bounded(self, integer: Node) -> Node:
        self._need(integer, ">=", -self._limit, _TOO_LARGE)
        self._need(integer, "<=", self._limit, _TOO_LARGE)
        return integer

    def _need(self, integer: Node, predicate: str, bound: int, otherwise: str) -> None:
        self._needs.append((self._build.compare(integer, predicate, bound), otherwise))

"""Integers as sums of multiples of other integers, which is how indices are usually made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ptxjit.analysis.intervals import contains, recorded, whole
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import CONST, Interval, Node, const
from ptxjit.types import int64

_MAX_DEPTH = 40
_MAX_TERMS = 8


@dataclass(frozen=True)
class Linear:
    """`sum(factor * atom) + constant`, on unbounded integers."""

    terms: Mapping[Node, int] = field(default_factory=dict)
    constant: int = 0

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor
        return Linear({atom: n for atom, n in terms.items() if n}, self.constant + other.constant)

    def __mul__(self, factor: int) -> Linear:
        if factor == 1:
            return self
        terms = {atom: own * factor for atom, own in self.terms.items() if factor}
        return Linear(terms, self.constant * factor)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def replacing(self, atom: Node, value: Linear) -> Linear:
        return self + (value - Linear({atom: 1})) * self.terms.get(atom, 0)

    def interval(self) -> Interval:
        low = high = self.constant
        for atom, factor in self.terms.items():
            ends = [factor * end for end in recorded(atom)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def emit(self, build: Builder, mode: ops.Mode | None = None) -> Node:
        """As an int64, in arithmetic that wraps unless `mode` promises otherwise."""
        total = const(int64, 0)
        for atom, factor in self.terms.items():
            term = build.cast(atom, int64)
            if abs(factor) != 1:
                term = build.binary(ops.MUL, term, abs(factor), mode)
            total = build.binary(ops.ADD if factor > 0 else ops.SUB, total, term, mode)
        return build.binary(ops.ADD, total, self.constant, mode)


class Forms:
    """Gives the linear form of an integer, looking through what is known not to wrap.

    With `wrapping` it looks through all 64-bit arithmetic, and a form holds only modulo 2**64.
    """

    def __init__(self, wrapping: bool = False) -> None:
        self._wrapping = wrapping
        self._known: dict[Node, Linear] = {}

    def __call__(self, node: Node, depth: int = 0) -> Linear:
        if node not in self._known:
            found = self._derive(node, depth + 1) if depth < _MAX_DEPTH else None
            if found is None or len(found.terms) > _MAX_TERMS:
                found = Linear({node: 1})
            self._known[node] = found
        return self._known[node]

    def define(self, node: Node, form: Linear) -> None:
        self._known[node] = form

    def _derive(self, node: Node, depth: int) -> Linear | None:
        if node.op is CONST:
            return Linear({}, node.attr)
        if node.op is ops.CAST and node.type.is_integer and is_integral(node.args[0]):
            keeps_value = contains(whole(node.type), recorded(node.args[0]))
            return self(node.args[0], depth) if keeps_value else None
        if node.op not in (ops.ADD, ops.SUB, ops.MUL):
            return None
        if node.attr != ops.EXACT and not (self._wrapping and node.type is int64):
            return None
        left, right = (self(arg, depth) for arg in node.args)
        if node.op is not ops.MUL:
            return left + right if node.op is ops.ADD else left - right
        if left.terms and right.terms:
            return None
        return left * right.constant if left.terms else right * left.constant

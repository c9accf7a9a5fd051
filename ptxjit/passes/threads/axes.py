"""Recovers the axes that a kernel takes out of a flat index.

    for flat in range(6 * w):               for y in range(6):
        y = flat // w                           for x in range(w):
        x = flat - y * w                            out[y * w + x] = a[y, x]
        out[flat] = a[y, x]

Each division splits an axis into a quotient and a remainder, which then replace it. Integers are
read as polynomials in the axes and the launch's sizes, so the spelling does not matter.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ptxjit.analysis.intervals import contains, recorded, whole
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops
from ptxjit.ir.monomials import Monomial, ordered
from ptxjit.ir.nodes import CONST, PARAM, Block, Interval, Node
from ptxjit.ir.writer import TRUE, Writer, index
from ptxjit.passes.threads.domain import Axis, Domain, absorb_bounds, drop_single_points
from ptxjit.types import int64

MOST_POINTS = 2**31 - 1  # So that a part of the index is exact in an int32.
_MAX_AXES = 8
_MAX_FACTORS = 32  # In all of a polynomial's terms.
_DIVISIONS = ops.FLOORDIV, ops.MOD, ops.SHR, ops.AND

Polynomial = dict[tuple[Node, ...], int]  # The coefficient of each product of atoms.


class _Digit(NamedTuple):
    """An axis as a part of the index `flat`. The leading one has no `size`."""

    flat: Node
    place: Monomial
    size: Monomial | None


def recover_axes(domain: Domain) -> list[Node]:
    """Changes `domain`, and returns conditions on the launch without which it is then wrong.

    They are constants if the launch's sizes are, and false if an axis ends within a row or is
    longer than `MOST_POINTS`. The parts of an axis come fastest first.
    """
    launched = {axis.index: axis.extent for axis in domain.axes}
    splitter = _Splitter(domain)
    while splitter.simplify() or splitter.split():
        pass
    absorb_bounds(domain, splitter.build)
    for flat, extent in launched.items():
        splitter.require_launched(flat, extent)
    drop_single_points(domain)
    return [each for each in splitter.conditions if each is not TRUE]


def bounded_product(build: Writer, factors: Iterable[Node], conditions: list[Node]) -> Node:
    """The product, with a range that shows it to be from 1 to `MOST_POINTS`.

    What is added to `conditions` holds only if the factors are positive and the product is so.
    """

    def bounded(value: Node) -> Node:
        within = build.binary(ops.MIN, build.binary(ops.MAX, value, 1), MOST_POINTS)
        conditions.append(build.compare(within, "==", value))
        return within

    total = index(1)
    for factor in factors:
        total = bounded(build.mul(total, bounded(build.cast(factor, int64))))
    return total


class _Splitter:
    def __init__(self, domain: Domain) -> None:
        self.domain, self.program = domain, domain.program
        self.build = Writer(Block())  # Pure nodes float.
        self.conditions: list[Node] = []
        self.digits = {axis.index: _Digit(axis.index, Monomial(1), None) for axis in domain.axes}
        for axis in domain.axes:
            if axis.sizes[1] > MOST_POINTS:
                axis.extent = bounded_product(self.build, [axis.extent], self.conditions)
                axis.sizes, axis.index.range = (1, MOST_POINTS), (0, MOST_POINTS - 1)
        self.rank = {node: at for at, node in enumerate(self.program.nodes())}
        self.known: dict[Node, Polynomial] = {}

    def simplify(self) -> bool:
        """Replaces the integers that use fewer axes than they seem to. Returns whether any did."""
        replacements = {}
        for node in self._integers():
            form = self.form(node)
            used = {each for term in form for atom in term for each in self._axes_in(atom)}
            is_divided = node.op in (*_DIVISIONS, ops.FROM_END) and form != {(node,): 1}
            if is_divided or used < self._axes_in(node):
                self.build.span = node.span
                replacements[node] = self.build.cast(self._emit(form), node.type)
        self._substitute(replacements)
        return bool(replacements)

    def split(self) -> bool:
        """Splits one axis where a division cuts it. Returns whether there was one."""
        for node in self._integers() if len(self.digits) < _MAX_AXES else ():
            if (division := self._division(node)) is None:
                continue
            form, divisor = division
            for digit, weight in map(self._term, form.items()):
                cut, size = divisor.over(weight), self.digits[digit].size
                if (
                    cut
                    and cut != Monomial(1)
                    and (size is None or (size.over(cut) and size != cut))
                ):
                    self._split(digit, cut)
                    return True
        return False

    def require_launched(self, flat: Node, extent: Node) -> None:
        """Makes it a condition that the last point of the parts of `flat` is within `extent`."""
        if flat in self.digits or all(each.flat is not flat for each in self.digits.values()):
            return
        build, last = self.build, index(0)
        for axis in self.domain.axes:
            if (digit := self.digits.get(axis.index)) and digit.flat is flat:
                place = self._emit_size(digit.place)
                end = bounded_product(build, [axis.extent, place], self.conditions)
                last = build.add(last, build.binary(ops.SUB, end, place))
        self.conditions.append(build.compare(last, "<", extent))

    def _split(self, old: Node, cut: Monomial) -> None:
        build, axes = self.build, self.domain.axes
        flat, place, size = self.digits.pop(old)
        [axis] = [each for each in axes if each.index is old]
        length = self._emit_size(cut)
        shortest = min(cut.number, MOST_POINTS)
        longest = MOST_POINTS if cut.atoms else shortest
        rest = size and size.over(cut)
        if rest:
            extent = self._emit_size(rest)
            sizes = (rest.number, axis.sizes[1] if rest.atoms else rest.number)
        else:
            extent = build.binary(ops.FLOORDIV, build.add(axis.extent, length, -1), length)
            sizes = -(-axis.sizes[0] // longest), -(-axis.sizes[1] // shortest)
        low, high = _axis(length, (shortest, longest)), _axis(extent, sizes)
        axes[axes.index(axis) : axes.index(axis) + 1] = low, high
        self.domain.is_split = True
        self.digits[low.index] = _Digit(flat, place, cut)
        self.digits[high.index] = _Digit(flat, place.times(cut), rest)
        form = {(low.index,): 1, ordered((high.index, *cut.atoms)): cut.number}
        self._substitute({old: self._emit(form)})

    def form(self, node: Node) -> Polynomial:
        """Equal to `node` but for wrapping."""
        if node not in self.known:
            found = self._derive(node)
            is_short = found is not None and sum(map(len, found)) <= _MAX_FACTORS
            self.known[node] = found if found is not None and is_short else {(node,): 1}
        return self.known[node]

    def _derive(self, node: Node) -> Polynomial | None:
        if node.op is CONST:
            return {(): node.attr} if node.attr else {}
        if not node.op.pure or not all(map(is_integral, node.args)) or node.type.bits < 32:
            return None
        if node.op is ops.CAST:
            [operand] = node.args
            form, narrows = self.form(operand), node.type.bits <= operand.type.bits
            return form if narrows or self._is_within(form, whole(operand.type)) else None
        if node.op is ops.FROM_END:
            form = self.form(node.args[0])
            return form if self._is_within(form, (0, node.type.max)) else None
        if node.op is ops.MUL:
            left, right = (self.form(arg).items() for arg in node.args)
            return _sum((ordered(a + b), m * n) for a, m in left for b, n in right)
        if node.op in (ops.ADD, ops.SUB):
            if self.domain.is_fixed(node):  # Such as `width - 2`, which is a size of its own.
                return None
            left, right = (self.form(arg).items() for arg in node.args)
            return _sum([*left, *((term, n if node.op is ops.ADD else -n) for term, n in right)])
        if division := self._division(node):
            return self._divide(*division, wants_quotient=node.op in (ops.FLOORDIV, ops.SHR))
        return None

    def _division(self, node: Node) -> tuple[Polynomial, Monomial] | None:
        """The operands, if `node` divides a part of an index by a size, or is the remainder."""
        if node.op not in _DIVISIONS or node.type.bits < 32:
            return None
        top, bottom = map(self.form, node.args)
        if not top or not self._is_part(top) or len(bottom) != 1:
            return None
        [(atoms, number)] = bottom.items()
        if node.op in (ops.SHR, ops.AND):
            number = 2 ** min(number, 31) if node.op is ops.SHR else number + 1
            if atoms or not 1 < number < 2**31 or number & (number - 1):
                return None
        is_size = 0 < number <= MOST_POINTS and all(map(self.domain.is_fixed, atoms))
        return (top, Monomial(number, atoms)) if is_size else None

    def _divide(
        self, form: Polynomial, divisor: Monomial, wants_quotient: bool
    ) -> Polynomial | None:
        quotient, remainder = {}, {}
        for term, number in form.items():
            digit, weight = self._term((term, number))
            size = self.digits[digit].size
            if share := weight.over(divisor):
                quotient[ordered((digit, *share.atoms))] = share.number
            elif size and divisor.over(weight.times(size)):
                remainder[term] = number
            else:
                return None
        self._emit_size(divisor)  # Makes it a condition that the divisor has not wrapped.
        return quotient if wants_quotient else remainder

    def _is_part(self, form: Polynomial) -> bool:
        """Whether `form` is some digits of one index, each moved down by the same size."""
        shifts = set()
        for term, number in form.items():
            others = [atom for atom in term if atom not in self.digits]
            if number < 1 or len(term) - len(others) != 1:
                return False
            digit, weight = self._term((term, number))
            flat, place, _ = self.digits[digit]
            shifts.add((flat, place.over(weight)))
        digits = {self._term(each)[0] for each in form.items()}
        return len(digits) == len(form) and len(shifts) <= 1 and all(each[1] for each in shifts)

    def _is_within(self, form: Polynomial, bounds: Interval) -> bool:
        """`bounds` must include those of an index."""
        return self._is_part(form) or contains(bounds, _interval(form))

    def _axes_in(self, node: Node) -> frozenset[Node]:
        return self.program.sources(node).intersection(self.digits)

    def _term(self, item: tuple[tuple[Node, ...], int]) -> tuple[Node, Monomial]:
        """A term of a part of an index, as its digit and that digit's weight."""
        atoms, number = item
        [digit] = [atom for atom in atoms if atom in self.digits]
        return digit, Monomial(number, tuple(atom for atom in atoms if atom is not digit))

    def _emit(self, form: Polynomial) -> Node:
        """As an int64."""
        build, total = self.build, index(0)
        largest = sum(max(map(abs, _interval({term: n}))) for term, n in form.items())
        mode = ops.EXACT if self._is_part(form) or largest <= int64.max else None
        for atoms, number in form.items():
            term = index(number)
            for atom in self._factors(Monomial(number, atoms)):
                term = build.binary(ops.MUL, build.cast(atom, int64), term, mode)
            total = build.binary(ops.ADD, total, term, mode)
        return total

    def _emit_size(self, size: Monomial) -> Node:
        factors = [index(size.number), *self._factors(size)]
        return bounded_product(self.build, factors, self.conditions)

    def _factors(self, size: Monomial) -> list[Node]:
        """In the same order in every process."""
        return sorted(size.atoms, key=lambda atom: self.rank.setdefault(atom, len(self.rank)))

    def _integers(self) -> list[Node]:
        return [n for n in self.program.nodes() if is_integral(n) and n.op.pure and n.args]

    def _substitute(self, replacements: dict[Node, Node]) -> None:
        if replacements:
            self.program.substitute(replacements)
            self.known.clear()


def _axis(extent: Node, sizes: tuple[int, int]) -> Axis:
    return Axis(Node(PARAM, int64, range=(0, max(sizes[1] - 1, 0))), extent, sizes)


def _interval(form: Polynomial) -> Interval:
    low = high = 0
    for atoms, number in form.items():
        ends = number, number
        for atom in atoms:
            corners = [end * each for end in ends for each in recorded(atom)]
            ends = min(corners), max(corners)
        low, high = low + ends[0], high + ends[1]
    return low, high


def _sum(terms: Iterable[tuple[tuple[Node, ...], int]]) -> Polynomial:
    total: Polynomial = {}
    for term, number in terms:
        total[term] = total.get(term, 0) + number
    return {term: number for term, number in total.items() if number}

"""Whether two accesses by one thread can touch the same bytes, and in which iterations.

Every answer errs toward "they may". What other threads do is for `phases` to say: between two
barriers, threads that touch the same bytes have a race.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ptxjit.analysis.accesses import Address, Addresses, Varies, access_size, base_of
from ptxjit.analysis.aliasing import Aliasing
from ptxjit.analysis.intervals import recorded
from ptxjit.analysis.linear import Linear
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node


class Dependence:
    def __init__(self, aliasing: Aliasing) -> None:
        self.aliasing = aliasing
        self.addresses = Addresses()

    def may_share_array(self, first: Node, second: Node) -> bool:
        if not (first.args and second.args):  # Such as a `print` of text alone.
            return False
        return self.aliasing.may_overlap(base_of(first.args[0]), base_of(second.args[0]))

    def is_unchanging(self, access: Node) -> bool:
        """Whether nothing writes its array during the launch."""
        return self.aliasing.is_unchanging(base_of(access.args[0]))

    def gap(self, first: Node, second: Node) -> Linear | None:
        """The bytes from `first`'s address to `second`'s, at the same values of all variables."""
        return self.addresses(second.args[0]).distance_from(self.addresses(first.args[0]))

    def is_same_place(self, first: Node, second: Node) -> bool:
        return self.gap(first, second) == Linear() and _type_of(first) is _type_of(second)

    def may_meet(self, first: Node, second: Node) -> bool:
        """Within one iteration of the loops around both."""
        gap = self.gap(first, second)
        if gap is None:
            return self.may_share_array(first, second)
        low, high = gap.interval()
        return low < access_size(first) and high > -access_size(second)

    def distance(self, first: Node, second: Node, counter: Node, varies: Varies) -> int | None:
        """How much `counter` must go up for `second` to touch just what `first` did.

        At no other value do they overlap. None if there is no such number, or no telling.
        """
        gap = self.gap(first, second)
        step = self.addresses(first.args[0]).step(counter, varies)
        if gap is None or gap.terms or not step or _type_of(first) is not _type_of(second):
            return None
        if abs(step) < access_size(first) or gap.constant % step:
            return None
        return -gap.constant // step

    def is_one_to_one(self, access: Node, counts: Mapping[Node, int], varies: Varies) -> bool:
        """Whether it touches other bytes for each combination of these variables' values.

        Each takes at most its count of consecutive values. `varies` says what depends on any.
        """
        address = self.addresses(access.args[0])
        digits = []
        for variable, count in counts.items():
            step = address.step(variable, lambda atom: atom not in counts and varies(atom))
            if count > 1:
                digits.append((abs(step or 0), count))
        covered = access_size(access)
        for step, count in sorted(digits):
            if step < covered:
                return False
            covered += step * (count - 1)
        return True

    def keep_apart(
        self, accesses: Sequence[Node], variable: Node, count: int, varies: Varies
    ) -> bool:
        """Whether none touches, at one value of `variable`, what any does at another.

        `variable` is in `range(count)`, and `varies` says what else may change meanwhile. It is so
        where each value has a row of the array to itself, or a column.
        """
        first = self.addresses(accesses[0].args[0])
        strides = [stride for stride, form in first.scaled.items() if variable in form.terms]
        if strides:  # One element of a column, whose stride is known only to be positive.
            others = any(atom is not variable and varies(atom) for atom in first.atoms())
            least = first.scaled[strides[0]].terms[variable] * recorded(strides[0])[0]
            is_simple = len(strides) == 1 and variable not in first.offset.terms and not others
            is_one = all(self.is_same_place(accesses[0], each) for each in accesses)
            is_positive = recorded(strides[0])[0] > 0
            return is_simple and is_one and is_positive and abs(least) >= access_size(accesses[0])
        fixed = {a: n for a, n in first.offset.terms.items() if a is variable or not varies(a)}
        origin = Address(first.base, Linear(fixed), first.scaled)
        step = origin.step(variable, varies)
        gaps = [self.addresses(each.args[0]).distance_from(origin) for each in accesses]
        factors = [abs(n) for gap in gaps if gap is not None for n in gap.terms.values()]
        # Whole rows, which are longer than all the columns together, do not change the column.
        row = min((n for n in factors if step and n >= abs(step) * count), default=0)
        ends = []
        for each, gap in zip(accesses, gaps, strict=True):
            if not step or gap is None or variable in gap.terms:
                return False
            if row:
                gap = Linear({a: n for a, n in gap.terms.items() if n % row}, gap.constant % row)
            ends += [gap.interval()[0], gap.interval()[1] + access_size(each)]
        return max(ends) - min(ends) <= abs(step or 0)


def _type_of(access: Node) -> object:
    return access.args[1].type if access.op in (ops.STORE, ops.SIGNAL) else access.type

"""A size as a number times some values, so that one size can be divided by another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ptxjit.ir.nodes import Node


class Monomial(NamedTuple):
    """`number * product(atoms)`. The atoms are `ordered`, so that equal products compare equal."""

    number: int = 1
    atoms: tuple[Node, ...] = ()

    def times(self, other: Monomial) -> Monomial:
        return Monomial(self.number * other.number, ordered(self.atoms + other.atoms))

    def over(self, other: Monomial) -> Monomial | None:
        """The quotient, if it is whole whatever the atoms are."""
        if self.number % other.number or Counter(other.atoms) - Counter(self.atoms):
            return None
        atoms = Counter(self.atoms) - Counter(other.atoms)
        return Monomial(self.number // other.number, ordered(atoms.elements()))


def ordered(atoms: Iterable[Node]) -> tuple[Node, ...]:
    """The order differs between processes, so no code may be written in it."""
    return tuple(sorted(atoms, key=id))

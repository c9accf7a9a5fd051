"""Each address as a base and an affine form: in thread, block and loop indices, or in any integers.

a[2 * i + 1, k]    # float32, in rows of 100:  a + 800 * i + 4 * k + 400
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from ptxjit.analysis.linear import Forms, Linear
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node

Varies = Callable[[Node], bool]


@dataclass(frozen=True)
class Address:
    """`base + offset + sum(stride * form)`, in bytes. `scaled` has the strides of run time."""

    base: Node
    offset: Linear = Linear()
    scaled: Mapping[Node, Linear] = field(default_factory=dict)

    def atoms(self) -> Iterator[Node]:
        yield self.base
        yield from self.offset.terms
        for stride, form in self.scaled.items():
            yield stride
            yield from form.terms

    def step(self, variable: Node, varies: Varies) -> int | None:
        """How far it moves when `variable` goes up by one, or None if that is no constant.

        `varies` says whether another node depends on `variable`.
        """
        if any(variable in form.terms for form in self.scaled.values()):
            return None
        if any(atom is not variable and varies(atom) for atom in self.atoms()):
            return None
        return self.offset.terms.get(variable, 0)

    def replacing(self, variable: Node, value: Linear) -> Address:
        scaled = {stride: form.replacing(variable, value) for stride, form in self.scaled.items()}
        scaled = {stride: form for stride, form in scaled.items() if form != Linear()}
        return Address(self.base, self.offset.replacing(variable, value), scaled)

    def distance_from(self, other: Address) -> Linear | None:
        same_but_for_offset = self.base is other.base and self.scaled == other.scaled
        return self.offset - other.offset if same_but_for_offset else None


class Addresses:
    """`addresses(pointer)` gives its `Address`. Make another once the IR has changed."""

    def __init__(self) -> None:
        self.forms = Forms()

    def __call__(self, pointer: Node) -> Address:
        offset, scaled = Linear(), dict[Node, Linear]()
        while pointer.op in (ops.ADDRESS, ops.OFFSET):
            for index, stride in zip(pointer.args[1::2], pointer.args[2::2], strict=True):
                if stride.op is CONST:
                    offset += self.forms(index) * (pointer.attr * stride.attr)
                elif (form := self.forms(index) * pointer.attr) != Linear():
                    scaled[stride] = scaled.get(stride, Linear()) + form
            pointer = pointer.args[0]
        return Address(pointer, offset, scaled)


def base_of(pointer: Node) -> Node:
    """The `base` of its `Address`, without working out the rest."""
    while pointer.op in (ops.ADDRESS, ops.OFFSET):
        pointer = pointer.args[0]
    return pointer


def is_access(node: Node) -> bool:
    """Whether `node` reads or writes memory through its first operand."""
    return (node.op.reads or node.op.writes) and bool(node.args)


def access_size(access: Node) -> int:
    """In bytes."""
    types = [arg.type for arg in access.args[1:]] if access.type is None else access.type.leaves
    return sum(getattr(type, "itemsize", 8) for type in types) or 1

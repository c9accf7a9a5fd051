"""The small arrays in the fields of instances that are themselves kept in an array.

Storing an instance copies their elements, and reading it makes new arrays of them. Python would
share one array among all three places. Nobody can tell unless one of them is then written, which
`check_held_arrays` refuses.
"""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ptxjit.analysis.effects import pointer_roots
from ptxjit.errors import UnsupportedError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value, struct
from ptxjit.intrinsics.arrays.expressions import read_all
from ptxjit.intrinsics.arrays.temporaries import element_of, holding
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Function, Node, Op
from ptxjit.ir.uses import nodes_after
from ptxjit.passes.memory.temporaries import TEMPORARY
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.types import Array, Element, Number, Pointer, Struct

PUT_AWAY = Op("put_away", reports=True)  # (an array), whose elements have just been copied
TAKEN_OUT = Op("taken_out", reports=True)  # (a new array), just filled with such a copy


@dataclass(frozen=True, repr=False)
class Held(Struct):
    """Its members are the elements, in C order."""

    element: Element
    shape: tuple[int, ...]

    def __repr__(self) -> str:
        return f"{self.element}{list(self.shape)}"


def _within(value: Value, kind: type, change: Callable[[Value], Value]) -> Value:
    if isinstance(value.type, kind):
        return change(value)
    if not isinstance(value.type, Struct) or isinstance(value.type, Element):
        return value
    members = [_within(each, kind, change) for each in value.members]
    type = dataclasses.replace(value.type, members=tuple(each.type for each in members))
    return Value(type, [part for each in members for part in each.parts])


def put_away(emit: Emitter, value: Value) -> Value:
    """`value`, with the elements of each array of numbers in place of the array."""

    def copy(array: Value) -> Value:
        if not isinstance(element_of(array), Number):
            return array
        shape, items = read_all(emit, array)
        emit.op(PUT_AWAY, None, arrays.pointer(array))
        return struct(Held, items, element_of(array), shape)

    return _within(value, Array, copy)


def take_out(emit: Emitter, value: Value) -> Value:
    def copy(held: Value) -> Value:
        array = holding(emit, held.type.element, held.type.shape, held.members)
        emit.op(TAKEN_OUT, None, arrays.pointer(array))
        return array

    return _within(value, Held, copy)


def check_held_arrays(function: Function) -> None:
    """Refuse a write that Python would show through both an array and its copy. Drop the marks."""
    marks = PUT_AWAY, TAKEN_OUT
    if any(node.op in marks for node in function.nodes()):
        simplify(simplified := function.copy(), share=False)
        _Check(simplified).run()
        function.drop(lambda node: node.op in marks)


class _Check:
    def __init__(self, function: Function) -> None:
        self.roots = pointer_roots(function)
        self.places = {node: block for block in function.blocks() for node in block.nodes}
        self.copies = {node.args[0] for node in self.places if node.op is TAKEN_OUT}

    def run(self) -> None:
        for mark in (node for node in self.places if node.op in (PUT_AWAY, TAKEN_OUT)):
            for write in self._after(mark):
                if self._may_change(write, mark) and self._shows(write, mark):
                    raise UnsupportedError(
                        "this may change an array that an instance in a `local.array` holds, "
                        "but a kernel keeps only a copy of its elements there",
                        at=write.span,
                        hint="assign a new array, as in `p.at = p.at + step`, "
                        "and give the instance a `.copy()` of one that is to change",
                    )

    def _after(self, start: Node, until: Node | None = None) -> Iterator[Node]:
        """The nodes that may run after `start`, on paths that do not pass `until`."""
        return nodes_after(self.places[start], start, lambda node: node is until)

    def _roots(self, pointer: Node) -> frozenset[Node]:
        return self.roots.get(pointer) or frozenset([pointer])

    def _is_public(self, pointer: Node) -> bool:
        """Whether another argument, or another thread, may reach the same memory."""
        private = TEMPORARY, ops.LOCAL, CONST
        return any(each.op not in private and not each.op.frozen for each in self._roots(pointer))

    def _may_change(self, node: Node, mark: Node) -> bool:
        [array] = mark.args
        if node.op.orders and self._is_public(array):
            return True
        for pointer in node.args if node.op.writes else ():
            if not isinstance(pointer.type, Pointer):
                continue
            if self._is_public(pointer) and self._is_public(array):
                return True
            if self._roots(pointer) & self._roots(array):
                made = arrays.origin(pointer)[0]  # If it is made again first, it is another array.
                if made.op is not TEMPORARY or node in self._after(mark, until=made):
                    return True
        return False

    def _shows(self, write: Node, mark: Node) -> bool:
        """A change to the original matters only if some copy is used afterwards."""
        used = (arg for node in self._after(write) for arg in node.args if arg in self.roots)
        return mark.op is TAKEN_OUT or any(self.copies & self.roots[each] for each in used)

"""Which of a kernel's parameters it would pay to know more about."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ptxjit.analysis.quotients import quotient_in
from ptxjit.analysis.ranges import is_integral
from ptxjit.ir import ops, tiles
from ptxjit.ir.flow import loop_nest, reachable
from ptxjit.ir.nodes import Function, Node
from ptxjit.ir.uses import parameter_sources, used_values
from ptxjit.types import Array, Struct, Type, boolean


@dataclass
class Relevance:
    """Parameters are named by position."""

    pointers: dict[int, int]  # Of the arrays that are used, each with the size of an element.
    extents: set[int]  # Strides too.
    integers: list[int]  # Those that reach an address, a comparison or a division.
    shaping: set[int]  # Those of them that are worth having as constants.
    has_loops: bool  # Then even a few threads may have much to do.


def find_relevance(function: Function) -> Relevance:
    order = function.blocks()
    sources, used = parameter_sources(order), used_values(order)
    indices: list[Node] = []
    shaping: list[Node] = []
    for node in function.nodes():
        if node.op is ops.ADDRESS:
            indices += node.args[1::2]
            shaping += node.args[2::2]
        elif node.op in tiles.ACCESSES:
            shaping += tiles.window_of(node).operands[1:]
        elif node.op in (ops.FLOORDIV, ops.MOD):
            indices.append(node.args[0])
            shaping.append(node.args[1])
        elif node.op is ops.COMPARE and is_integral(node.args[0]):
            shaping += node.args
        elif (quotient := quotient_in(node)) is not None:
            indices += quotient.dividend_parts()
            shaping += quotient.divisor_parts()
            if quotient.compared:
                shaping += quotient.compared[0], *quotient.dividend_parts()

    def operands(node: Node) -> Iterable[Node]:
        quotient = quotient_in(node)
        direct = sources.get(node, node.args if node.op.pure else ())
        return filter(is_integral, (*direct, *(quotient.dividend_parts() if quotient else ())))

    def feeding(nodes: Iterable[Node]) -> set[Node]:
        return set(reachable(filter(is_integral, nodes), operands))

    indexing = feeding(indices)
    # The width of a row in `flat[row * width + col]`.
    shaping += [arg for node in indexing if node.op is ops.MUL for arg in node.args]
    shapes = feeding(shaping)
    relevance = Relevance({}, set(), [], set(), has_loops=any(loop_nest(order).nested()))
    params = function.entry.params
    for at, array in arrays_among(function.signature.args, 0):
        relevance.extents.update(range(at + 1, at + len(array.leaves)))
        if params[at] in used:
            relevance.pointers[at] = 1 if array.layout == "A" else array.element.itemsize
    for at, param in enumerate(params):
        if (param in indexing or param in shapes) and param.type is not boolean:
            relevance.integers.append(at)
            if param in shapes:
                relevance.shaping.add(at)
    return relevance


def arrays_among(types: Iterable[Type], position: int) -> Iterator[tuple[int, Array]]:
    """Each with the position of its pointer, where the first type's leaves start at `position`."""
    for type in types:
        if isinstance(type, Array):
            yield position, type
        elif isinstance(type, Struct):
            yield from arrays_among(type.members, position)
        position += len(type.leaves)

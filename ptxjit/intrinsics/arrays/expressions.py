"""Arrays that are defined by how to compute an element. `deferral` says which get memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.promotion import as_numpy_scalar
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.deferral import DEFERRED, EVALUATED, Expression, Known
from ptxjit.intrinsics.arrays.extents import ask_for, deciding_extents, fixed_shape, whole_axes
from ptxjit.intrinsics.arrays.indexing import item
from ptxjit.intrinsics.arrays.shapes import (
    aligned,
    for_each_position,
    stretcher,
    unrolled_positions,
)
from ptxjit.intrinsics.arrays.temporaries import (
    as_nodes,
    element_of,
    filled,
    holding_all,
    is_sequence,
    new_array,
    put,
)
from ptxjit.ir.nodes import PARAM, Block, Node
from ptxjit.records import Record
from ptxjit.types import Array, Element, Number, Pointer, Space


def key_of(array: Value) -> tuple[object, ...]:
    return array.type, *array.parts


def shape_of(value: Value) -> tuple[Node, ...]:
    return arrays.extents(value) if isinstance(value.type, Array) else ()


def expression_of(value: Value) -> Expression | None:
    """None for an array in memory. A view of an expression counts as one, and so gets it stored."""
    if not isinstance(value.type, Array) or arrays.pointer(value).op is not DEFERRED:
        return None
    expression: Expression = arrays.pointer(value).attr
    assert expression.array is not None
    return expression if key_of(expression.array) == key_of(value) else None


def arrays_in(values: Sequence[Value]) -> Iterator[Value]:
    """The arrays among `values`, and all that those are computed from, once each."""
    work, seen = list(values), set()
    for value in work:
        if isinstance(value.type, Array) and key_of(value) not in seen:
            seen.add(key_of(value))
            yield value
            if expression := expression_of(value):
                work += expression.operands


def is_elementwise(*values: Value) -> bool:
    expressions = filter(None, map(expression_of, arrays_in(values)))
    return all(each.is_elementwise for each in expressions)


def start_reading(emit: Emitter, *values: Value) -> None:
    """This comes before `read` of any of `values`, and before the loop that does it."""
    for value in arrays_in(values):
        if expression_of(value):
            emit.op(EVALUATED, None, arrays.pointer(value))


def read(emit: Emitter, value: Value, positions: list[Node], known: Known | None = None) -> Value:
    """An element of an array or of an expression. Anything else is the same at every position."""
    if not isinstance(value.type, Array):
        return value
    known = {} if known is None else known
    key = key_of(value)
    if key not in known:
        if (expression := expression_of(value)) is None:
            return known.setdefault(key, item(emit, value, positions))
        with emit.using(options=expression.options, span=expression.span):
            known[key] = emit.convert(expression.at(positions, known), value.type.element)
    return known[key]


def read_broadcast(
    emit: Emitter,
    values: Sequence[Value],
    shape: Sequence[Node],
    positions: list[Node],
    known: Known,
) -> list[Value]:
    """The element of each of `values` for `positions` in `shape`."""
    return [
        read(emit, value, aligned(emit, shape_of(value), shape, positions), known)
        for value in values
    ]


def read_all(emit: Emitter, array: Value) -> tuple[tuple[int, ...], list[Value]]:
    """The shape, which must be constant, and the elements in C order."""
    shape = fixed_shape(emit, arrays.extents(array))
    start_reading(emit, array)
    places = itertools.product(*map(range, shape))
    return shape, [read(emit, array, as_nodes(place)) for place in places]


def stored_copy(emit: Emitter, array: Value, element: Element | None = None) -> Value:
    shape = fixed_shape(emit, shape_of(array))
    start_reading(emit, array)
    if element is None:
        element = element_of(array) if isinstance(array.type, Array) else holding_all(emit, [array])
    return filled(emit, element, shape, lambda positions: read(emit, array, positions))


def store_if_costly(emit: Emitter, array: Value) -> None:
    """For an operand whose elements are each read many times."""
    for expression in filter(None, map(expression_of, arrays_in([array]))):
        if expression.operands and not expression.is_elementwise:
            emit.stored.add(expression.span)


def define(
    emit: Emitter,
    element: Element,
    shape: Sequence[Node],
    operands: Sequence[Value],
    at: Callable[[list[Node], Known], Value],
    elementwise: bool = False,
) -> Value:
    """The array whose elements `at` computes from `operands`. With no axes, it is that element."""
    operands = [each for each in operands if isinstance(each.type, Array)]
    wanted = [*shape, *whole_axes(operands if elementwise else ())]
    if unrolled_positions(shape) is not None or emit.span in emit.stored:
        ask_for(emit, wanted)
        fixed = fixed_shape(emit, shape)
        start_reading(emit, *operands)
        if not shape:
            value = at([], {})
            return (
                value
                if isinstance(element, Record)
                else as_numpy_scalar(emit.convert(value, element))
            )
        return filled(emit, element, fixed, lambda positions: at(positions, {}))
    needs = deciding_extents(emit.entry, wanted)
    expression = Expression(at, operands, elementwise, emit.options, emit.span, needs)
    in_memory = [arrays.pointer(each) for each in operands if not expression_of(each)]
    pointer = emit.op(DEFERRED, Pointer(Space.LOCAL), *in_memory, attr=expression)
    expression.array = arrays.array_value(element, "C", pointer, shape)
    return expression.array


def elementwise(emit: Emitter, compute: Callable[..., Value], *operands: Value) -> Value:
    """`compute` of the matching elements of `operands`, which are broadcast."""
    operands = tuple(as_operand(emit, each) for each in operands)
    shapes = [arrays.extents(each) for each in operands if isinstance(each.type, Array)]
    if not shapes:
        return compute(*operands)
    shape = rules.broadcast(shapes, stretcher(emit, *shapes))
    for operand in operands:
        if _is_repeated(shape_of(operand), shape):
            store_if_costly(emit, operand)

    def at(positions: list[Node], known: Known) -> Value:
        return compute(*read_broadcast(emit, operands, shape, positions, known))

    return define(emit, _result_type(emit, compute, operands), shape, operands, at, True)


def _is_repeated(shape: Sequence[Node], whole: Sequence[Node]) -> bool:
    return len(shape) < len(whole) or any(
        arrays.is_constant(own, 1) and own is not extent
        for own, extent in zip(shape, whole, strict=True)
    )


def _result_type(
    emit: Emitter, compute: Callable[..., Value], operands: Sequence[Value]
) -> Element:
    def sample(value: Value) -> Value:
        if not isinstance(value.type, Array):
            return value
        element = element_of(value)
        return Value(element, [Node(PARAM, leaf) for leaf in element.leaves], value.span)

    with emit.using(block=Block()):
        type = compute(*map(sample, operands)).type
    if not isinstance(type, Element):
        raise TypingError(f"an array cannot hold {type}")
    return type.strong if isinstance(type, Number) else type


def as_operand(emit: Emitter, value: Value) -> Value:
    """A tuple, a list or a vector as an array. Anything else stays as it is."""
    value = emit.unwrap(value)
    return from_sequence(emit, value) if is_sequence(value) else value


def from_sequence(emit: Emitter, value: Value, element: Element | None = None) -> Value:
    """`np.array(value, element)`, where sequences hold numbers, arrays or further sequences."""
    outer: list[int] = []
    level = [value]
    while level and all(map(is_sequence, level)):
        outer.append(len(level[0].members))
        if any(len(each.members) != outer[-1] for each in level):
            raise _ragged(value)
        level = [emit.unwrap(member) for each in level for member in each.members]
    level = [from_sequence(emit, each, element) if is_sequence(each) else each for each in level]
    for each in level:
        if not isinstance(each.type, Element | Array):
            raise TypingError(
                f"an array must hold numbers, but {value.describe()} has {each.type}", value.span
            )
    ask_for(emit, [extent for each in level for extent in shape_of(each)])
    inner = {fixed_shape(emit, shape_of(each)) for each in level} or {()}
    if len(inner) > 1:
        raise _ragged(value)
    [shape] = inner
    start_reading(emit, *level)
    array = new_array(emit, element or holding_all(emit, level), [*outer, *shape])
    rows = arrays.array_value(
        array.type.element, "C", arrays.pointer(array), as_nodes([len(level), *shape])
    )

    def copy(row: Node, source: Value) -> None:
        for_each_position(
            emit, as_nodes(shape), lambda at: put(emit, rows, [row, *at], read(emit, source, at))
        )

    for row, source in zip(as_nodes(range(len(level))), level, strict=True):
        copy(row, source)
    return array


def _ragged(value: Value) -> TypingError:
    return TypingError(f"the rows of {value.describe()} differ in length", value.span)

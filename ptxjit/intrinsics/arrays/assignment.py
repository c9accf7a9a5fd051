"""Assignment to elements and to views, with NumPy's broadcasting."""

import operator
from collections.abc import Callable, Sequence

from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Method, overload
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import NONE, Value, scalar, tuple_of
from ptxjit.intrinsics.arrays.deferral import Known
from ptxjit.intrinsics.arrays.elements import store
from ptxjit.intrinsics.arrays.expressions import (
    arrays_in,
    expression_of,
    from_sequence,
    is_elementwise,
    key_of,
    read,
    read_broadcast,
    shape_of,
    start_reading,
)
from ptxjit.intrinsics.arrays.indexing import (
    Index,
    element_address,
    index_items,
    item,
    picks_element,
    view,
)
from ptxjit.intrinsics.arrays.overlap import (
    in_safe_order,
    is_same_array,
    known_apart,
    may_overlap,
    same_view,
    spans_meet,
)
from ptxjit.intrinsics.arrays.shapes import (
    constant_extents,
    equal,
    for_each_position,
    require,
    unrolled_positions,
)
from ptxjit.intrinsics.arrays.temporaries import element_of, filled, is_sequence, put
from ptxjit.intrinsics.declare import AnyArray
from ptxjit.intrinsics.memory import local
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import Array, Number, Time, int64

# A source of constant shape, up to this size, is copied aside if it may overlap its destination.
_MAX_STAGED_BYTES = 256
# So is an expression of any shape that is found to overlap, up to this many elements.
_MAX_BUFFERED = 256

_OVERLAPS = (
    "the source and the destination of this assignment share memory, and one is not just the "
    f"other shifted; take a `.copy()` of a source of up to {_MAX_BUFFERED} elements, and assign a "
    "longer one to another array first"
)


@overload(operator.setitem)
def _(emit: Emitter, array: AnyArray, index: Index, value: Value) -> None:
    items = index_items(index)
    if picks_element(array, items):
        store(emit, array.type.element, element_address(emit, array, items), _single(emit, value))
    else:
        assign(emit, view(emit, array, items), value)


@overload(Method("fill"))
def _(emit: Emitter, array: AnyArray, value: Value, /) -> None:
    map_into(emit, array, [_single(emit, value)], _itself)


def _single(emit: Emitter, value: Value) -> Value:
    is_boxed = isinstance(value.type, Array) and value.type.ndim == 0
    return item(emit, value, []) if is_boxed else value


def _itself(value: Value) -> Value:
    return value


def assign(emit: Emitter, target: Value, value: Value) -> None:
    """`target[...] = value`."""
    value = emit.unwrap(value)
    element = element_of(target)
    if is_sequence(value) and isinstance(element, Number | Time):
        value = from_sequence(emit, value, element)
    # `a[i] += x` ends by assigning a view to itself.
    if not same_view(target, value):
        map_into(emit, target, [value], _itself)


def map_into(
    emit: Emitter, target: Value, sources: Sequence[Value], compute: Callable[..., Value]
) -> None:
    """Set each element of `target` to `compute` of the matching ones of `sources`.

    A source that is not an array is passed as it is. Arrays are broadcast, and all are read as if
    before the first write.
    """
    sources = [_single(emit, source) for source in sources]
    shape = common_shape(emit, arrays.extents(target), sources)
    start_reading(emit, *sources)
    # A record is a reference, so reading it first would save nothing.
    are_values = all(isinstance(element_of(each), Number | Time) for each in arrays_in(sources))
    if are_values and (every := unrolled_positions(shape)) is not None:
        results = [compute(*read_broadcast(emit, sources, shape, at, {})) for at in every]
        for positions, result in zip(every, results, strict=True):
            put(emit, target, positions, result)
        return
    sources = [_staged(emit, source, target) for source in sources]
    _Assignment(emit, target, shape, sources, compute).emit_loops()


def common_shape(emit: Emitter, wanted: Sequence[Node], sources: Sequence[Value]) -> list[Node]:
    """Check that `sources` broadcast to `wanted`, and return that with any constants they show."""
    shape, one = list(wanted), const(int64, 1)
    for given in map(shape_of, sources):
        fits = []
        for axis in range(-len(given), 0):  # As in NumPy, it may have extra leading axes of 1.
            have, want = given[axis], wanted[axis] if -axis <= len(wanted) else one
            fits.append(emit.binary(ops.OR, equal(emit, have, 1), equal(emit, have, want)))
            if have.op is CONST and have is not one and want.op is not CONST:
                shape[axis] = have
        require(
            emit,
            emit.all(fits),
            *("could not broadcast input array from shape ", *arrays.shape_message(given)),
            *(" into shape ", *arrays.shape_message(wanted)),
        )
    return shape


def _staged(emit: Emitter, source: Value, target: Value) -> Value:
    if not isinstance(source.type, Array) or expression_of(source) or same_view(source, target):
        return source
    count, element = arrays.constant_size(source), element_of(source)
    if count is None or count * element.itemsize > _MAX_STAGED_BYTES:
        return source
    if not may_overlap(target, source):
        return source
    shape = constant_extents(arrays.extents(source)) or ()
    return filled(emit, element, shape, lambda positions: read(emit, source, positions))


class _Assignment:
    """One that takes loops, and so has to mind the order of its reads and writes."""

    def __init__(
        self,
        emit: Emitter,
        target: Value,
        shape: list[Node],
        sources: list[Value],
        compute: Callable[..., Value],
    ) -> None:
        self.emit, self.target, self.shape = emit, target, shape
        self.sources, self.compute = sources, compute
        self.in_memory = [each for each in arrays_in(sources) if not expression_of(each)]

    def emit_loops(self) -> None:
        emit, target = self.emit, self.target
        is_simple = is_elementwise(*self.sources)
        hazards = [
            each
            for each in self.in_memory
            if may_overlap(target, each) and not (is_simple and same_view(target, each))
        ]
        if not hazards:
            self._forward()
            return
        careful = self._reordered if is_simple else self._if_apart
        emit.either(
            known_apart(emit, target, hazards),
            self._forward,
            lambda: emit.either(
                emit.compare(arrays.size(emit, target), ">", 0),
                lambda: careful(hazards),
                lambda: NONE,
            ),
        )

    def _value_at(self, positions: list[Node], known: Known) -> Value:
        return self.compute(*read_broadcast(self.emit, self.sources, self.shape, positions, known))

    def _forward(self, target: Value | None = None) -> Value:
        target = target or self.target
        order = -1 if target.type.layout == "F" else 1  # The inner loop takes the fastest axis.

        def body(positions: list[Node]) -> None:
            put(self.emit, target, positions[::order], self._value_at(positions[::order], {}))

        for_each_position(self.emit, self.shape[::order], body)
        return NONE

    def _if_apart(self, hazards: list[Value]) -> Value:
        """Where an element of the result reads many of a source, no order helps."""
        emit, target = self.emit, self.target
        expressions = filter(None, map(expression_of, arrays_in(self.sources)))
        read_whole: set[object] = set()
        for expression in (each for each in expressions if not each.is_elementwise):
            operands = list(arrays_in(expression.operands))
            read_whole.update(map(key_of, operands))
            if any(same_view(target, each) for each in operands):  # As in `v[:] = m @ v`.
                emit.stored.add(expression.span)
        hazards = [h for h in hazards if key_of(h) in read_whole or not same_view(h, target)]

        def is_apart(hazard: Value) -> Node:
            is_empty = equal(emit, arrays.size(emit, hazard), 0)
            return emit.binary(ops.OR, is_empty, emit.invert(spans_meet(emit, target, hazard)))

        all_apart = emit.all(map(is_apart, hazards))
        if any(is_same_array(each, target) for each in hazards):
            return emit.either(all_apart, self._forward, self._buffered)
        emit.check(all_apart, ValueError, _OVERLAPS)
        return self._forward()

    def _reordered(self, hazards: list[Value]) -> Value:
        emit = self.emit
        others = [each for each in self.in_memory if not same_view(each, self.target)]
        stretched = [self._stretched(each) for each in others]
        (target, *views), is_possible = in_safe_order(emit, self.target, stretched)
        arranged = dict.fromkeys(map(key_of, self.in_memory), target)
        arranged.update(zip(map(key_of, others), views, strict=True))

        def body(positions: list[Node]) -> None:
            known = {key: item(emit, array, positions) for key, array in arranged.items()}
            put(emit, target, positions, self._value_at(positions, known))

        def walk() -> Value:
            # Unless the axes were sorted, a loop can run to a constant, and so be unrolled.
            is_in_order = self.target.type.layout == "C" or len(self.shape) == 1
            for_each_position(emit, self.shape if is_in_order else arrays.extents(target), body)
            return NONE

        if any(map(expression_of, self.sources)) and self._may_be_tangled(hazards):
            return emit.either(is_possible, walk, self._buffered)
        emit.check(is_possible, ValueError, _OVERLAPS)
        return walk()

    def _may_be_tangled(self, hazards: list[Value]) -> bool:
        """Whether any is a part of the target's own array, other than a whole row or the like."""
        own = [each for each in hazards if is_same_array(each, self.target)]
        if len(own) > 1 and any(extent.args for each in own for extent in shape_of(each)):
            return True  # Slices, which may be shifted both ways.
        return not all(same_view(self._strides(each), self._strides(self.target)) for each in own)

    def _strides(self, array: Value) -> Value:
        return tuple_of(map(scalar, arrays.byte_strides(self.emit, array)))

    def _buffered(self) -> Value:
        emit, element = self.emit, element_of(self.target)
        size = arrays.size(emit, self.target)
        emit.check(emit.compare(size, "<=", _MAX_BUFFERED), ValueError, _OVERLAPS)
        room = local.allocate(emit, element, (_MAX_BUFFERED,))
        buffer = arrays.array_value(element, "C", arrays.pointer(room), self.shape)
        self._forward(buffer)
        for_each_position(
            emit, self.shape, lambda at: put(emit, self.target, at, item(emit, buffer, at))
        )
        return NONE

    def _stretched(self, source: Value) -> Value:
        """`source` in the shape of the target, with a stride of 0 where it repeats."""
        emit, wanted = self.emit, arrays.extents(self.target)
        given, own = arrays.extents(source), arrays.byte_strides(emit, source)
        strides = [const(int64, 0)] * len(wanted)
        for axis in range(-min(len(given), len(wanted)), 0):
            repeats = equal(emit, given[axis], 1)
            is_whole = given[axis] is wanted[axis]
            strides[axis] = own[axis] if is_whole else emit.select(repeats, 0, own[axis])
        return arrays.array_value(source.type.element, "A", arrays.pointer(source), wanted, strides)

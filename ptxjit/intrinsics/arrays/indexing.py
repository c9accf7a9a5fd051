"""What an index selects from an array: one element, or a view."""

import ast
import operator
from collections.abc import Sequence
from typing import Annotated

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Accepts, overload
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import Value, static
from ptxjit.intrinsics.arrays.elements import load
from ptxjit.intrinsics.arrays.slices import Selection, Slice, not_an_integer, selection
from ptxjit.intrinsics.declare import AnyArray, checked_index
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node, const
from ptxjit.types import Array, Number, Tuple, boolean, int64, void

Index = Annotated[Value, Accepts("an index", lambda value: not isinstance(value.constant, str))]

_ELLIPSIS = static(...).type
_ZERO, _ONE = const(int64, 0), const(int64, 1)


def index_items(index: Value) -> list[Value]:
    return index.members if isinstance(index.type, Tuple) else [index]


def position(emit: Emitter, array: Value, axis: int, index: Value) -> Node:
    """`index` counted from the start of `axis`, and checked against its extent."""
    index = emit.unwrap(index)
    if not (isinstance(index.type, Number) and index.type.is_integer):
        raise _bad_index(_singled_out(index, axis))
    extents = arrays.extents(array)
    message = (
        *("index ", index.node, f" is out of bounds for axis {axis} of "),
        *(f"{array.describe('an array')} with shape ", *arrays.shape_message(extents)),
    )
    return checked_index(emit, index, extents[axis], *message)


def _singled_out(index: Value, axis: int) -> Value:
    """The index on one axis, named by its own text for a message, not by the whole subscript's."""
    text = index.span.text() if index.span else ""
    try:
        written = ast.parse(f"_[{text}]", mode="eval").body.slice  # type: ignore[attr-defined]
    except SyntaxError:
        return index
    items = [ast.unparse(each) for each in getattr(written, "elts", ())]
    items = [each for each in items if each != "None"]
    if axis >= len(items) or any(each.startswith(("...", "*")) for each in items):
        return index
    return Value(index.type, index.parts, index.span, items[axis])


def _bad_index(index: Value) -> TypingError:
    error = not_an_integer("array index", index)
    if index.type is boolean:
        error.hint = "NumPy takes a bool for a mask; to pick element 0 or 1, use `int(...)`"
    elif isinstance(index.type, Array | Tuple):
        error.hint = (
            "for a mask, use `np.where(mask, a, b)`; for several indices, "
            "`np.array([a[k] for k in indices])`"
        )
    return error


def element_address(emit: Emitter, array: Value, indices: Sequence[Value]) -> Node:
    """A pointer to `array[indices]`. The indices wrap and are checked as in any subscript."""
    if len(indices) != array.type.ndim:
        raise _wrong_count(array, len(indices))
    positions = [position(emit, array, axis, index) for axis, index in enumerate(indices)]
    return arrays.address(emit, array, positions)


def _wrong_count(array: Value, count: int) -> TypingError:
    return TypingError(
        f"{array.describe('the array')} has {array.type.ndim} "
        f"{'axis' if array.type.ndim == 1 else 'axes'}, but is indexed with {count}"
    )


def picks_element(array: Value, items: Sequence[Value]) -> bool:
    return len(items) == array.type.ndim and not any(
        isinstance(item.type, Slice) or item.type in (void, _ELLIPSIS) for item in items
    )


def view(emit: Emitter, array: Value, items: Sequence[Value]) -> Value:
    """`array[items]`, as an array even if it has no axes left."""
    extents, strides = arrays.extents(array), arrays.byte_strides(emit, array)
    picks: list[Selection] = []  # One for each old axis.
    new_extents, new_strides = [], []
    for item in expand_ellipsis(emit, array, items):
        axis = len(picks)
        if item.type == void:
            new_extents.append(_ONE)
            new_strides.append(_ZERO)
        elif isinstance(item.type, Slice):
            picks.append(selection(emit, item, extents[axis]))
            new_extents.append(picks[-1].length)
            new_strides.append(emit.binary(ops.MUL, strides[axis], picks[-1].step))
        else:
            picks.append(Selection(position(emit, array, axis, item), _ONE, _ONE))
    start = arrays.address(emit, array, [pick.start for pick in picks])
    if _stays_contiguous(array, picks):
        return arrays.array_value(array.type.element, array.type.layout, start, new_extents)
    return arrays.strided_value(array.type.element, start, new_extents, new_strides)


def expand_ellipsis(emit: Emitter, array: Value, items: Sequence[Value]) -> list[Value]:
    """`items`, with a `:` for each axis that is left to `...` or to the end."""
    gaps = [at for at, item in enumerate(items) if item.type == _ELLIPSIS]
    if len(gaps) > 1:
        raise TypingError("an index can have only one `...`")
    named = sum(item.type not in (void, _ELLIPSIS) for item in items)
    if named > array.type.ndim:
        raise _wrong_count(array, named)
    at = gaps[0] if gaps else len(items)
    return [
        *items[:at],
        *[emit.constant(slice(None))] * (array.type.ndim - named),
        *items[at + 1 :],
    ]


def _stays_contiguous(array: Value, picks: Sequence[Selection]) -> bool:
    """Whether `picks` take the fastest axes whole, a run of the next, and one place on the rest."""
    if array.type.layout == "A":
        return False
    axes = list(zip(picks, arrays.extents(array), strict=True))
    whole_so_far = True
    for pick, extent in axes[::-1] if array.type.layout == "C" else axes:
        if pick.length is not _ONE and not (whole_so_far and pick.step is _ONE):
            return False
        whole_so_far &= pick.length is extent
    return True


def item(emit: Emitter, array: Value, positions: Sequence[Node]) -> Value:
    """`array[positions]`, for leading positions that are known to be within bounds."""
    type, count = array.type, len(positions)
    start = arrays.address(emit, array, [*positions, *[_ZERO] * (type.ndim - count)])
    if count == type.ndim:
        return load(emit, type.element, start)
    extents = arrays.extents(array)[count:]
    if type.layout == "C":
        return arrays.array_value(type.element, "C", start, extents)
    strides = arrays.byte_strides(emit, array)[count:]
    return arrays.strided_value(type.element, start, extents, strides)


@overload(operator.getitem)
def _(emit: Emitter, array: AnyArray, index: Index) -> Value:
    items = index_items(index)
    if picks_element(array, items):
        return load(emit, array.type.element, element_address(emit, array, items))
    return view(emit, array, items)

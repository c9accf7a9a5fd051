"""Matrix products on the tensor cores, by whole warps.

A fragment is a matrix that the 32 lanes of a warp hold between them. Its extents are constant
multiples of 16. All 32 lanes must make each call together, with the same index.
"""

from __future__ import annotations

import operator
from typing import Annotated, Any

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Attribute, overload, overload_each
from ptxjit.frontend.values.value import NONE, Value, scalar, tuple_of
from ptxjit.intrinsics.assembly import by_architecture
from ptxjit.intrinsics.declare import (
    AnyArray,
    ConstantBool,
    DType,
    Real,
    constant_shape,
    element_type,
    intrinsic,
    is_true,
    typed,
)
from ptxjit.intrinsics.memory.vectors import ARITHMETIC
from ptxjit.intrinsics.warps import ballot_sync
from ptxjit.ir import ops
from ptxjit.ir.matrices import BLOCK_LINES, WarpProduct, multiply
from ptxjit.library import fragments
from ptxjit.library.fragments import Fragment, Role, Tile
from ptxjit.types import Number, bfloat16, float16, float32

__all__ = [
    "apply",
    "coordinates",
    "fill",
    "load_a",
    "load_b",
    "load_c",
    "mma",
    "store",
    "to_a",
]
__dir__ = __all__.copy

_MOST_ELEMENTS = 128 * 128  # Twice what a warp's registers hold.

AnyFragment = Annotated[Value, typed("a fragment", Fragment)]
FragmentOrReal = Annotated[Value, typed("a fragment or a number", Fragment, Number)]


def _fragment(role: Role, element: Any, shape: Value | None) -> Fragment:
    if role != "accumulator" and element not in (float16, bfloat16):
        raise TypingError(f"tensor cores multiply float16 or bfloat16, not {element}")
    match (16, 16) if shape is None else constant_shape(shape):
        case (rows, columns) if 0 < rows * columns <= _MOST_ELEMENTS:
            if rows % 16 == columns % 16 == 0:
                return Fragment(role, element, (rows, columns))
    raise TypingError(
        f"a fragment's shape is two multiples of 16, with at most {_MOST_ELEMENTS} elements, "
        f"not {shape and shape.constant}"
    )


@intrinsic
def load_a(array: Any, index: Any, shape: Any = (16, 16), masked: bool = False) -> Any:
    """The left operand of a product: the tile of a float16 or bfloat16 array at `index`.

    The tile lies in the last two axes, of any layout and in any memory. With `masked`, it may
    reach past the array's edges, and is zero there.

    The fast way is from a shared array whose rows (or columns, for a transpose) are a constant
    multiple of 16 bytes apart. The tile must then start at a multiple of 16 bytes.
    """


@intrinsic
def load_b(array: Any, index: Any, shape: Any = (16, 16), masked: bool = False) -> Any:
    """The right operand of a product. Otherwise like `load_a`."""


@intrinsic
def load_c(array: Any, index: Any, shape: Any = (16, 16), masked: bool = False) -> Any:
    """A float32 accumulator, from an array of any real type. Otherwise like `load_a`."""


@overload_each({load_a: "left", load_b: "right", load_c: "accumulator"})
def _(
    role: Role,
    emit: Emitter,
    array: AnyArray,
    index: Value,
    shape: Value | None = None,
    masked: ConstantBool | None = None,
) -> Value:
    type = _fragment(role, float32 if role == "accumulator" else array.type.element, shape)
    return fragments.load(Tile(emit, array, index, type, is_true(masked)))


@intrinsic
def store(array: Any, index: Any, fragment: Any, masked: bool = False) -> None:
    """Write `fragment` to the tile at `index`, converted to the array's type.

    With `masked`, the tile may reach past the array's edges, and what lies there is dropped.
    """


@overload(store)
def _(
    emit: Emitter,
    array: AnyArray,
    index: Value,
    fragment: AnyFragment,
    masked: ConstantBool | None = None,
) -> None:
    tile = Tile(emit, array, index, fragment.type, is_true(masked))
    _require_whole_warp(emit, "store")
    fragments.store(tile, fragment)


@intrinsic
def fill(value: Any, shape: Any = (16, 16)) -> Any:
    """A float32 accumulator with `value` everywhere."""


@overload(fill)
def _(emit: Emitter, value: Real, shape: Value | None = None) -> Value:
    type = _fragment("accumulator", float32, shape)
    return Value(type, [emit.convert(value, float32).node] * len(type.leaves))


@intrinsic
def apply(function: Any, *operands: Any) -> Any:
    """`function` of each position of fragments that are alike. A number counts for every position.

    The operators `+`, `-`, `*` and `/` work in the same way.
    """


@overload(apply)
def _apply(emit: Emitter, function: Value, *operands: FragmentOrReal) -> Value:
    kinds = dict.fromkeys(each.type for each in operands if isinstance(each.type, Fragment))
    if len(kinds) != 1:
        found = " and ".join(map(str, kinds)) or "none"
        raise TypingError(f"this needs fragments of one kind and shape, but has {found}")
    [type] = kinds
    count = 2 * len(type.blocks)
    columns = [fragments.elements(emit, x) if x.type == type else [x] * count for x in operands]
    items = [emit.call(function, *row) for row in zip(*columns, strict=True)]
    return fragments.from_elements(emit, type, items)


@overload_each(ARITHMETIC)
def _(function: Any, emit: Emitter, left: AnyFragment, right: FragmentOrReal) -> Value:
    return _apply(emit, emit.constant(function), left, right)


@overload_each(ARITHMETIC)
def _(function: Any, emit: Emitter, left: Real, right: AnyFragment) -> Value:
    return _apply(emit, emit.constant(function), left, right)


@overload(operator.neg)
def _(emit: Emitter, fragment: AnyFragment) -> Value:
    return _apply(emit, emit.constant(operator.neg), fragment)


@overload(Attribute("shape"))
def _(emit: Emitter, fragment: AnyFragment) -> Value:
    return emit.constant(fragment.type.shape)


@intrinsic
def coordinates(shape: Any = (16, 16)) -> Any:
    """Two accumulators, which hold each position's row and column, for use with `apply`."""


@overload(coordinates)
def _(emit: Emitter, shape: Value | None = None) -> Value:
    type = _fragment("accumulator", float32, shape)
    first, distances = fragments.places(emit, type)
    axes = [
        [scalar(emit.binary(ops.ADD, first[axis], distance[axis])) for distance in distances]
        for axis in (0, 1)
    ]
    return tuple_of(fragments.from_elements(emit, type, items) for items in axes)


@intrinsic
def to_a(accumulator: Any, dtype: Any) -> Any:
    """An accumulator, rounded to `dtype`, as the left operand of another product."""


@overload(to_a)
def _(emit: Emitter, accumulator: AnyFragment, dtype: DType) -> Value:
    if accumulator.type.role != "accumulator":
        raise TypingError(f"`to_a()` needs an accumulator, but this is {accumulator.type}")
    type = _fragment("left", element_type(dtype), emit.constant(accumulator.type.shape))
    return fragments.from_elements(emit, type, fragments.elements(emit, accumulator))


@intrinsic
def mma(a: Any, b: Any, c: Any) -> Any:
    """`a @ b + c`, summed in float32. It needs sm_75 for float16, and sm_80 for bfloat16."""


@overload(mma)
def _(emit: Emitter, a: AnyFragment, b: AnyFragment, c: AnyFragment) -> Value:
    (rows, inner), (_, columns), element = a.type.shape, b.type.shape, a.type.element
    if (a.type, b.type, c.type) != (
        Fragment("left", element, (rows, inner)),
        Fragment("right", element, (inner, columns)),
        Fragment("accumulator", float32, (rows, columns)),
    ):
        raise TypingError(
            f"`mma()` cannot multiply {a.type} by {b.type} into {c.type}",
            hint="it takes `load_a` of (m, k), `load_b` of (k, n) of the same dtype, "
            "and an accumulator of (m, n)",
        )

    _require_whole_warp(emit, "mma")
    product = WarpProduct(element, element, *(n // BLOCK_LINES for n in (rows, inner, columns)))
    return Value(c.type, multiply(emit, product, a.parts, b.parts, c.parts))


def _require_whole_warp(emit: Emitter, name: str) -> None:
    by_architecture(emit, lambda: NONE, lambda: emit.call(_check_whole_warp, name))


def _check_whole_warp(name: str) -> None:
    if ballot_sync(-1, True) != 0xFFFFFFFF:
        raise RuntimeError(f"`wmma.{name}()` needs all 32 lanes of a warp")

"""`@` of tiles."""

import operator

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Method, overload
from ptxjit.frontend.values.promotion import as_numpy_scalar
from ptxjit.frontend.values.value import Value
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.tiles.elementwise import Other, in_place
from ptxjit.intrinsics.tiles.maps import converted, hint_for_an_array
from ptxjit.intrinsics.tiles.reductions import fold
from ptxjit.intrinsics.tiles.values import LAST, AnyTile, is_tile, make, reshaped, splat, tile_type
from ptxjit.ir import tiles
from ptxjit.types import Number, boolean, float32, int8, int32


def multiply(emit: Emitter, a: Value, b: Value, tf32: bool = False) -> Value:
    for each in (a, b):
        if not is_tile(each):
            raise TypingError(
                f"a product of tiles needs two, but {each.describe()} is {each.type}",
                at=each.span,
                hint=hint_for_an_array(each),
            )
    shape, (depth, other_depth) = rules.product_shape(a.type.shape, b.type.shape, max)
    if depth != other_depth:
        raise TypingError(
            f"`@` cannot multiply tiles of the shapes {a.type.shape} and {b.type.shape}: "
            f"{depth} is not {other_depth}"
        )
    left, right, result = _types(a.type.element, b.type.element)
    summed = tiles.product_type(left)
    if len(shape) == 2:
        zeros = splat(emit, tile_type(summed, shape), 0)
        a, b = converted(emit, a, left), converted(emit, b, right)
        product = tiles.Product(tf32=tf32 and left is float32)
        return converted(emit, make(emit, tiles.DOT, zeros.type, a, b, zeros, attr=product), result)
    # With a vector, each element of the matrix is used once, so tensor cores would gain nothing.
    a, b = converted(emit, a, summed), converted(emit, b, summed)
    axis = 0 if b.type.ndim == 2 else 1 if shape else None
    terms = emit.call(operator.mul, reshaped(emit, a, [depth, 1]) if axis == 0 else a, b)
    total = fold(emit, "add", terms, axis)
    return converted(emit, total, result) if shape else as_numpy_scalar(emit.convert(total, result))


def _types(left: Number, right: Number) -> tuple[Number, Number, Number]:
    """Those in which the two operands are multiplied, and that of the result."""
    if left is right is boolean:
        return int8, int8, boolean
    narrow, wide = sorted([left, right], key=lambda each: each.bits)
    if left.is_float and right.is_float:
        if wide.bits == 8:
            return left, right, float32
        common = wide if narrow is wide or narrow.bits < wide.bits else float32
    else:
        common = rules.common_type([left, right])
    if common.is_float or common.bits != 16:
        return common, common, tiles.product_type(common)
    return int32, int32, int32 if wide.bits == 8 else common


@overload(operator.matmul, np.matmul, np.dot, Method("dot"), precedence=LAST)
def _(emit: Emitter, a: AnyTile, b: Other, /) -> Value:
    return multiply(emit, a, b)


@overload(operator.imatmul, precedence=LAST)
def _(emit: Emitter, a: AnyTile, b: Other, /) -> Value:
    return in_place(emit, a, multiply(emit, a, b))


@overload(operator.matmul, operator.imatmul, np.matmul, np.dot, precedence=LAST)
def _(emit: Emitter, a: Other, b: AnyTile, /) -> Value:
    return multiply(emit, a, b)


@overload(np.outer, precedence=LAST)
def _(emit: Emitter, a: AnyTile, b: AnyTile, /) -> Value:
    if (a.type.ndim, b.type.ndim) != (1, 1):
        raise TypingError("`np.outer()` of tiles needs two of one axis")
    return emit.call(operator.mul, reshaped(emit, a, [a.type.size, 1]), b)

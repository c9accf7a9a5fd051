"""Products of vectors and matrices, and `np.linalg` for small ones."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Method, overload
from ptxjit.frontend.values.value import NONE, Value, scalar
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.assignment import assign
from ptxjit.intrinsics.arrays.deferral import Known
from ptxjit.intrinsics.arrays.expressions import (
    as_operand,
    define,
    read,
    read_all,
    shape_of,
    store_if_costly,
)
from ptxjit.intrinsics.arrays.extents import ask_for, fixed_shape, whole_axes
from ptxjit.intrinsics.arrays.operators import Operand, Plain
from ptxjit.intrinsics.arrays.rearranging import diagonal
from ptxjit.intrinsics.arrays.reductions import (
    Axes,
    Run,
    constant,
    extreme,
    reduce,
    root_of_total,
    squared_size,
    total,
)
from ptxjit.intrinsics.arrays.shapes import aligned, equal, require, stretcher
from ptxjit.intrinsics.arrays.temporaries import ArrayLike, element_of, holding
from ptxjit.intrinsics.declare import AnyArray, Constant, ConstantBool
from ptxjit.intrinsics.numbers.floats import differentiated_as, select
from ptxjit.ir import ops
from ptxjit.ir.nodes import CONST, Node, const
from ptxjit.types import Array, Number, boolean, int64

MAX_ORDER = 8  # Elimination is written out, and its code grows with the cube of this.

Matrix = list[list[Value]]


def _common_element(name: str, *operands: Value) -> Number:
    elements = [
        element_of(each) if isinstance(each.type, Array) else each.type for each in operands
    ]
    numbers = [each for each in elements if isinstance(each, Number)]
    if len(numbers) != len(elements):
        raise TypingError(f"{name} cannot take {' and '.join(str(e.type) for e in operands)}")
    return rules.common_type([each.strong for each in numbers])


@overload(operator.matmul)
def _(emit: Emitter, left: Plain, right: AnyArray) -> Value:
    return _matmul(emit, left, right)


@overload(operator.matmul)
def _(emit: Emitter, left: AnyArray, right: Operand) -> Value:
    return _matmul(emit, left, right)


@overload(operator.imatmul)
def _(emit: Emitter, left: AnyArray, right: Operand) -> Value:
    product = _matmul(emit, left, right)
    if len(shape_of(product)) != left.type.ndim:
        raise TypingError("`@=` needs a matrix on its right")
    if not rules.keeps_kind(_common_element("`@=`", product), _common_element("`@=`", left)):
        raise TypingError(f"this gives {element_of(product)}, which {left.describe()} cannot hold")
    for have, want in zip(shape_of(product), shape_of(left), strict=True):
        require(emit, equal(emit, have, want), "`@=` needs a square matrix on its right")
    assign(emit, left, product)
    return left


@overload(np.matmul)
def _matmul(emit: Emitter, left: Operand, right: Operand, /) -> Value:
    left, right = as_operand(emit, left), as_operand(emit, right)
    ours, theirs = shape_of(left), shape_of(right)
    shape, (length, other) = rules.product_shape(ours, theirs, stretcher(emit, ours, theirs))
    require(
        emit,
        equal(emit, length, other),
        *("a product needs equal lengths, but these are ", length, " and ", other),
    )
    element = _common_element("a matrix product", left, right)
    working = int64 if element is boolean else rules.working_type(element)
    if not shape and element.is_integer:
        working = rules.total_type(element) if element.bits == 64 else int64  # As for any number.
    rows, columns = len(ours) > 1, len(theirs) > 1
    stack = shape[: len(shape) - rows - columns]
    for operand in (left, right) if shape else ():
        store_if_costly(emit, operand)

    def at(positions: list[Node], known: Known) -> Value:
        outer, inner = positions[: len(stack)], positions[len(stack) :]
        row = [*aligned(emit, ours[:-2], stack, outer), *(inner[:1] if rows else [])]
        layer, column = aligned(emit, theirs[:-2], stack, outer), inner[-1:] if columns else []

        def term(along: list[Node]) -> Value:
            a, b = read(emit, left, [*row, *along]), read(emit, right, [*layer, *along, *column])
            return emit.call(operator.mul, emit.convert(a, working), emit.convert(b, working))

        return total(
            Run(emit, "@", working, [other if other.op is CONST else length], term), working
        )

    result = element if shape or element is boolean else working
    return define(emit, result, shape, [left, right], at)


@overload(np.dot)
def _(emit: Emitter, a: Operand, b: Operand, /) -> Value:
    a, b = as_operand(emit, a), as_operand(emit, b)
    if not shape_of(a) or not shape_of(b):
        return emit.call(np.multiply, emit.call(np.asarray, a), emit.call(np.asarray, b))
    if a.type.ndim > 1 and b.type.ndim > 2:
        raise TypingError("`dot()` takes at most two axes on its right", hint="`@` takes stacks")
    return _matmul(emit, a, b)


def _flat(emit: Emitter, value: Value) -> Value:
    array = emit.call(np.asarray, value)
    return array if array.type.ndim == 1 else emit.call(Method("flatten"), array)


@overload(np.vdot)
def _(emit: Emitter, a: ArrayLike, b: ArrayLike, /) -> Value:
    a = _flat(emit, a)
    is_complex = _common_element("`np.vdot()`", a).is_complex
    return _matmul(emit, emit.call(np.conjugate, a) if is_complex else a, _flat(emit, b))


@overload(np.outer, np.linalg.outer)
def _(emit: Emitter, a: ArrayLike, b: ArrayLike, /) -> Value:
    a, b = _flat(emit, a), _flat(emit, b)
    element = _common_element("`np.outer()`", a, b)
    for operand in (a, b):
        store_if_costly(emit, operand)

    def at(positions: list[Node], known: Known) -> Value:
        factors = read(emit, a, positions[:1]), read(emit, b, positions[1:])
        return emit.call(np.multiply, *(emit.convert(each, element) for each in factors))

    return define(emit, element, [*shape_of(a), *shape_of(b)], [a, b], at)


@overload(np.cross, np.linalg.cross)
def _(emit: Emitter, a: ArrayLike, b: ArrayLike, /) -> Value:
    operands = as_operand(emit, a), as_operand(emit, b)
    element = _common_element("`np.cross()`", *operands)
    if element is boolean or not all(map(shape_of, operands)):
        raise TypingError(f"`np.cross()` cannot take {a.type} and {b.type}")
    ask_for(emit, [extent for extent in whole_axes(operands) if extent in _last_extents(operands)])
    for extent in _last_extents(operands):
        message = "`np.cross()` needs vectors of 3 elements, but one has ", extent
        require(
            emit, equal(emit, extent, 3), *message, hint="in a plane, it is `x0 * y1 - x1 * y0`"
        )
    stacks = [shape_of(each)[:-1] for each in operands]
    stack = rules.broadcast(stacks, stretcher(emit, *map(shape_of, operands)))

    def at(positions: list[Node], known: Known) -> Value:
        def component(which: int, ahead: int) -> Value:
            axis = emit.binary(ops.MOD, emit.binary(ops.ADD, positions[-1], ahead), 3)
            place = [*aligned(emit, stacks[which], stack, positions[:-1]), axis]
            return emit.convert(read(emit, operands[which], place), element)

        forward = emit.call(operator.mul, component(0, 1), component(1, 2))
        backward = emit.call(operator.mul, component(0, 2), component(1, 1))
        return emit.call(operator.sub, forward, backward)

    return define(emit, element, [*stack, const(int64, 3)], operands, at)


def _last_extents(operands: Sequence[Value]) -> list[Node]:
    return [shape_of(each)[-1] for each in operands]


@overload(np.trace)
def _(emit: Emitter, a: ArrayLike, /) -> Value:
    return emit.call(np.sum, diagonal(emit, as_operand(emit, a)))


@overload(np.linalg.norm)
def _(
    emit: Emitter,
    x: ArrayLike,
    ord: Constant = NONE,
    axis: Axes = NONE,
    keepdims: ConstantBool | None = None,
) -> Value:
    x, order = as_operand(emit, x), ord.constant
    held = rules.inexact_type(_common_element("`np.linalg.norm()`", x))
    real = rules.working_type(held).component
    count = len(rules.chosen_axes(axis.constant, x.type.ndim))
    is_euclidean = order is None or (count, order) in ((1, 2), (2, "fro"))
    if not is_euclidean and (count != 1 or not isinstance(order, int | float)):
        raise TypingError(
            f"`np.linalg.norm()` in a kernel has no order {order!r} for {count} axes",
            hint="a vector has every order, and a matrix the Frobenius norm",
        )

    def body(run: Run) -> Value:
        def widened(item: Value) -> Value:
            return emit.convert(item, rules.working_type(held))

        if is_euclidean:
            squares = total(run, real, lambda item: squared_size(emit, widened(item)))
            return root_of_total(emit, emit.call(np.sqrt, squares), squares, 0.5)
        run = run.mapped(lambda item: emit.call(abs, widened(item)), real)
        if math.isinf(order):
            return extreme(run, np.maximum if order > 0 else np.minimum)
        if order in (0, 1):
            return total(run, real, lambda size: size if order else scalar(emit.truth(size)))
        powers = total(run, real, lambda size: emit.call(operator.pow, size, order))
        root = emit.convert(emit.call(operator.pow, powers, 1 / order), real)
        return root_of_total(emit, root, powers, 1 / order)

    return reduce(emit, "norm", body, x, axis, keepdims)


@overload(math.dist, precedence=-1)
def _(emit: Emitter, p: ArrayLike, q: ArrayLike, /) -> Value:
    return emit.call(math.dist, emit.call(tuple, p), emit.call(tuple, q))


def _rows(emit: Emitter, array: Value, type: Number) -> Matrix:
    """The elements of a matrix, or of a vector as one column."""
    shape, items = read_all(emit, array)
    width = shape[1] if len(shape) == 2 else 1
    items = [emit.convert(item, type) for item in items]
    return [items[row * width : (row + 1) * width] for row in range(shape[0])]


def _square(emit: Emitter, name: str, matrix: Value, *others: Value) -> tuple[Matrix, Number]:
    """The rows of `matrix`, in the type that NumPy would give for these operands."""
    name = f"`np.linalg.{name}()`"
    kinds = [rules.inexact_type(_common_element(name, each)) for each in (matrix, *others)]
    if any(kind.bits <= 16 for kind in kinds):
        raise TypingError(
            f"{name} takes no half precision or less", hint="use `.astype(np.float32)`"
        )
    if matrix.type.ndim != 2:
        raise TypingError(
            f"{name} needs one matrix, but {matrix.describe()} is {matrix.type}",
            hint="take one from a stack by its index",
        )
    ask_for(emit, [extent for each in (matrix, *others) for extent in shape_of(each)])
    height, width = fixed_shape(emit, shape_of(matrix))
    if height != width or height > MAX_ORDER:
        raise TypingError(
            f"{name} needs a square matrix of at most {MAX_ORDER} rows, "
            f"but this has shape {height, width}"
        )
    type = rules.common_type(kinds)
    return _rows(emit, matrix, type), type


def _eliminate(emit: Emitter, rows: Matrix) -> Node:
    """Gaussian elimination with partial pivoting, in place. Returns whether the swaps were odd.

    Rows are swapped by selects, so that they stay in registers. Below the diagonal is left stale.
    """
    call, is_odd = emit.call, const(boolean, False)
    for column in range(len(rows)):
        for below in range(column + 1, len(rows)):
            top, other = rows[column], rows[below]
            swaps = call(operator.gt, call(abs, other[column]), call(abs, top[column])).node
            pairs = list(zip(top[column:], other[column:], strict=True))
            top[column:] = [select(emit, swaps, b, a) for a, b in pairs]
            other[column:] = [select(emit, swaps, a, b) for a, b in pairs]
            is_odd = emit.binary(ops.XOR, is_odd, swaps)
        pivot = rows[column][column]
        # Under a pivot of 0 there is only 0, and nothing to eliminate.
        divisor = select(emit, emit.truth(pivot), pivot, constant(emit, 1, pivot.type))
        for row in rows[column + 1 :]:
            factor = call(operator.truediv, row[column], divisor)
            for at in range(column + 1, len(row)):
                row[at] = call(operator.sub, row[at], call(operator.mul, factor, rows[column][at]))
    return is_odd


def _solved(emit: Emitter, matrix: Matrix, sides: Matrix) -> list[Value]:
    """The elements of the solution, in C order."""
    call, order = emit.call, len(matrix)
    rows = [[*row, *side] for row, side in zip(matrix, sides, strict=True)]
    _eliminate(emit, rows)
    is_regular = emit.all(emit.truth(rows[at][at]) for at in range(order))
    emit.check(is_regular, np.linalg.LinAlgError, "Singular matrix")
    for at in reversed(range(order)):
        for side in range(order, len(rows[at])):
            rest = rows[at][side]
            for later in range(at + 1, order):
                rest = call(
                    operator.sub, rest, call(operator.mul, rows[at][later], rows[later][side])
                )
            rows[at][side] = call(operator.truediv, rest, rows[at][at])
    return [item for row in rows for item in row[order:]]


@overload(np.linalg.det)
def _(emit: Emitter, a: ArrayLike, /) -> Value:
    rows, type = _square(emit, "det", as_operand(emit, a))
    elements = [each for row in rows for each in row]
    is_odd = _eliminate(emit, rows)
    product = select(emit, is_odd, constant(emit, -1, type), constant(emit, 1, type))
    for at, row in enumerate(rows):
        product = emit.call(operator.mul, product, row[at])
    result = emit.call(operator.add, product, constant(emit, 0, type))  # No negative zero.
    # The steps above lose the slopes of what lies under a pivot of 0.
    return differentiated_as(emit, "complex" if type.is_complex else "det", result, *elements)


@overload(np.linalg.inv)
def _(emit: Emitter, a: ArrayLike, /) -> Value:
    rows, type = _square(emit, "inv", as_operand(emit, a))
    axis = range(len(rows))
    identity = [[constant(emit, int(row == column), type) for column in axis] for row in axis]
    return holding(emit, type, [len(rows), len(rows)], _solved(emit, rows, identity))


@overload(np.linalg.solve)
def _(emit: Emitter, a: ArrayLike, b: ArrayLike, /) -> Value:
    b = as_operand(emit, b)
    rows, type = _square(emit, "solve", as_operand(emit, a), b)
    shape = fixed_shape(emit, shape_of(b))
    if len(shape) not in (1, 2) or shape[0] != len(rows):
        raise TypingError(
            f"`np.linalg.solve()` needs a vector or a matrix of {len(rows)} rows for `b`, "
            f"but this has shape {shape}"
        )
    return holding(emit, type, shape, _solved(emit, rows, _rows(emit, b, type)))

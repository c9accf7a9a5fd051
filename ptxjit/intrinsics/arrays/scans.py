"""Running totals along an axis: `cumsum` and `cumprod`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ptxjit.errors import TypingError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import Method, overload_each
from ptxjit.frontend.values import arrays
from ptxjit.frontend.values.value import NONE, Value
from ptxjit.intrinsics.arrays import rules
from ptxjit.intrinsics.arrays.expressions import as_operand, read, start_reading
from ptxjit.intrinsics.arrays.extents import fixed_shape
from ptxjit.intrinsics.arrays.reductions import Axes, constant
from ptxjit.intrinsics.arrays.shapes import (
    fold_positions,
    for_each_position,
)
from ptxjit.intrinsics.arrays.temporaries import ArrayLike, as_nodes, element_of, new_array, put
from ptxjit.ir.nodes import Node
from ptxjit.types import Number


@overload_each([np.cumsum, np.cumprod])
def _(function: Any, emit: Emitter, a: ArrayLike, /, axis: Axes = NONE) -> Value:
    combine, start = (operator.add, 0) if function is np.cumsum else (operator.mul, 1)
    a = as_operand(emit, a)
    if axis.constant is None and a.type.ndim != 1:
        a = emit.call(Method("flatten"), a)
    if not isinstance(element := element_of(a), Number) or isinstance(axis.constant, tuple):
        raise TypingError(f"`{function.__name__}()` takes an array of numbers, and one axis")
    [along] = rules.chosen_axes(axis.constant, a.type.ndim)
    fixed = fixed_shape(emit, arrays.extents(a))
    shape, type = as_nodes(fixed), rules.total_type(element)
    start_reading(emit, a)
    result = new_array(emit, type, fixed)

    def scan(outer: list[Node]) -> None:
        def step(so_far: Value, inner: list[Node]) -> Value:
            place = [*outer[:along], *inner, *outer[along:]]
            so_far = emit.call(combine, so_far, read(emit, a, place))
            put(emit, result, place, so_far)
            return so_far

        fold_positions(emit, [shape[along]], constant(emit, start, type), step)

    for_each_position(emit, rules.reduced_shape(shape, [along]), scan)
    return result

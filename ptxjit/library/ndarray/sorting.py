"""`sort` and `argsort`. The kernels are in `radix`."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from ptxjit.analysis.alignment import WIDEST_ACCESS
from ptxjit.errors import ArgumentError
from ptxjit.library import operands, tiles
from ptxjit.library.ndarray import radix
from ptxjit.library.ndarray.creation import zeros
from ptxjit.library.ndarray.elementwise import is_arithmetic
from ptxjit.library.ndarray.queueing import queue_for
from ptxjit.library.ndarray.radix import DIGIT_BITS, DIGITS, THREADS, Plan
from ptxjit.runtime.data.arrays import DeviceArray, device_array, to_device
from ptxjit.runtime.jit import jit
from ptxjit.runtime.kernel import Kernel
from ptxjit.runtime.memory.layouts import as_axes
from ptxjit.runtime.queueing.ordering import names_a_stream
from ptxjit.runtime.queueing.streams import Stream
from ptxjit.types import uint32

_LONGEST_COUNTED = 512  # A row up to this long is sorted in one launch, in quadratic time.
_SHARE = 16  # Elements for each thread, or half as many of 8 bytes.
_BLOCKS = 3  # On a multiprocessor. More would leave too few registers.


class _Kernels(NamedTuple):
    short: Kernel
    count: Kernel
    scatter: Kernel
    tile: int


def sort(a: Any, axis: int | None = -1, *, stream: Any = 0) -> Any:
    """A copy of `a`, sorted along `axis`, or flattened with None. It is where `a` is.

    The sort is stable. NaN comes last, and -0.0 is equal to 0.0.
    """
    return _sort(a, axis, stream, gives_order=False)


def argsort(a: Any, axis: int | None = -1, *, stream: Any = 0) -> Any:
    """The int64 indices that put `a` in the order of `sort`. Equal elements keep their order."""
    return _sort(a, axis, stream, gives_order=True)


def _sort(a: Any, axis: int | None, stream: Any, gives_order: bool) -> Any:
    given = operands.as_array("a", a)
    is_on_device = isinstance(given, DeviceArray)
    follows_array = is_on_device and not names_a_stream(stream)
    with queue_for(given) if follows_array else operands.ordered([given], stream) as queue:
        values = given if isinstance(given, DeviceArray) else to_device(given, queue)
        if not is_arithmetic(values.dtype) or values.dtype.kind == "c":
            raise ArgumentError(f"only real numbers and times can be sorted, not {values.dtype}")
        if axis is None or (gives_order and not values.ndim):
            values, axis = values.ravel(stream=queue), -1 if axis is None else axis
        swapped = list(range(values.ndim))
        (chosen,) = as_axes((axis,), values.ndim)
        swapped[chosen], swapped[-1] = swapped[-1], swapped[chosen]
        result = _sorted_rows(values.transpose(swapped), gives_order, queue).transpose(swapped)
        return result if is_on_device else operands.on_host(result, queue)


def _sorted_rows(rows: DeviceArray, gives_order: bool, queue: Stream) -> DeviceArray:
    result = device_array(rows.shape, np.int64 if gives_order else rows.dtype, stream=queue)
    if not rows.size:
        return result
    kernels, length = _kernels(rows.dtype, gives_order), rows.shape[-1]
    source = rows.ravel(stream=queue).view(f"u{rows.itemsize}")
    target = result.reshape(-1).view(np.int64 if gives_order else source.dtype)
    if length <= _LONGEST_COUNTED:
        kernels.short[-(-rows.size // THREADS), THREADS, queue](source, target, length)
        return result
    blocks = rows.size // length * -(-length // kernels.tile)
    table = device_array(blocks * DIGITS, "u4" if rows.size <= uint32.max else "u8", stream=queue)
    scan, scan_tile = _scanner(table.dtype)
    scan_blocks = -(-len(table) // scan_tile)
    board_shape = tiles.board_shape(scan_blocks, table.itemsize)
    boards = zeros((rows.itemsize, *board_shape), np.uint64, stream=queue)
    # Passes alternate between two arrays, and end in the first.
    elements = source.blank() if gives_order else target, source.blank()
    orders = (target, target.blank()) if gives_order else None
    for done in range(rows.itemsize):
        side, shift = (rows.itemsize - 1 - done) % 2, done * DIGIT_BITS
        kernels.count[blocks, THREADS, queue](source, table, length, shift)
        scan[scan_blocks, tiles.THREADS, queue](table, boards, done)
        moved = orders and (orders[1 - side], orders[side])
        kernels.scatter[blocks, THREADS, queue](source, elements[side], table, moved, length, shift)
        source = elements[side]
    return result


@functools.cache
def _scanner(dtype: np.dtype[Any]) -> tuple[Kernel, int]:
    """A running sum in place, and its tile. Through `Scan`, the host would fall behind the GPU."""
    plan = tiles.Plan(operator.add, dtype.type(0), WIDEST_ACCESS // dtype.itemsize, 4, wide=True)

    def sort_scan(table: Any, boards: Any, done: int) -> None:
        tiles.scan_tiles(table, table, boards[done], None, plan, True)

    return jit(sort_scan, launch_bounds=tiles.THREADS, specialize=False), plan.tile


@functools.cache
def _kernels(dtype: np.dtype[Any], gives_order: bool) -> _Kernels:
    unsigned = np.dtype(f"u{dtype.itemsize}")
    kind = {"V": "f", "M": "m"}.get(dtype.kind, dtype.kind)  # NumPy calls bfloat16 "V".
    sign = unsigned.type(1 << 8 * dtype.itemsize - 1)
    infinity = None
    if kind == "f":
        overflow = np.array(np.inf, dtype)  # A NaN, in a type with no infinity.
        infinity = overflow.view(unsigned)[()] - unsigned.type(np.isnan(overflow))
    plan = Plan(kind, sign, infinity, _SHARE if dtype.itemsize < 8 else _SHARE // 2)

    def sort_short_rows(source: Any, target: Any, length: int) -> None:
        radix.place_by_counting(source, target, length, gives_order, plan)

    def sort_count(source: Any, table: Any, length: int, shift: int) -> None:
        radix.count_digits(source, table, length, shift, plan)

    def sort_scatter(
        source: Any, to: Any, table: Any, orders: Any, length: int, shift: int
    ) -> None:
        radix.scatter(source, to, table, orders, length, shift, plan)

    # A variant for each length would gain little, and these take long to compile.
    tiled = jit(launch_bounds=(THREADS, _BLOCKS), specialize=False)
    return _Kernels(jit(sort_short_rows), tiled(sort_count), tiled(sort_scatter), plan.tile)

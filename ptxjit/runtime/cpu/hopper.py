"""The copy engine, mbarriers and warpgroup products of sm_90a, for host code to call.

They are written in the kernel language, and read descriptors and swizzled memory as the hardware
does. Every argument is an int64, and `shared` is the address of the block's shared memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ptxjit.intrinsics.native import memory_at, stack_words
from ptxjit.ir.hopper import STEP_BYTES, STEP_REGISTERS, WARPGROUP_SIZE
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.tensor_maps import GRANULE, MAP_BYTES, TensorMap, swizzled
from ptxjit.lowering.common.descriptors import (
    EIGHT_ROWS_STRIDE,
    FIELD_MASK,
    PANEL_STRIDE,
    SWIZZLE_MODE,
)
from ptxjit.lowering.cpu.coroutines import THREAD_WORDS, VALUE
from ptxjit.lowering.cpu.emulation import ARRIVALS, AWAITED, ELEMENT_CODES, PARITY, PENDING
from ptxjit.types import float16, float32, float64, int16, int32, int64, uint8, uint16, uint32

# The words of a tensor map here. The first eight are what `describe` gives.
_ADDRESS, _COLUMNS, _ROWS, _ROW_STRIDE, _THIRD_STRIDE, _FOURTH_STRIDE = 0, 1, 2, 5, 6, 7
_ITEMSIZE, _BOX_COLUMNS, _BOX_ROWS = 8, 9, 10
_MAP_WORDS = MAP_BYTES // 8
_F16, _BF16, _TF32, _E4M3, _E5M2, _S8, _U8 = (
    ELEMENT_CODES[name] for name in ("f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8")
)


def map_words(maps: Sequence[TensorMap], words: Sequence[int]) -> list[int]:
    """What follows the arguments in the record of a launch."""
    records = ([*each.resolved(words), each.itemsize, *each.box] for each in maps)
    return [word for record in records for word in record + [0] * (_MAP_WORDS - len(record))]


def initialise(barrier: int, arrivals: int) -> None:
    state = memory_at(barrier, 4, int16)
    state[PARITY] = state[AWAITED] = 0
    state[ARRIVALS] = state[PENDING] = arrivals


def advance(barrier: int, arrivals: int, nbytes: int) -> None:
    """`nbytes` are announced, or if negative they have come."""
    state = memory_at(barrier, 4, int16)
    state[AWAITED] += nbytes // GRANULE
    state[PENDING] -= arrivals
    if state[PENDING] == 0 and state[AWAITED] == 0:
        state[PARITY] ^= 1
        state[PENDING] = state[ARRIVALS]


def copy_box(
    map: int, shared: int, box: int, column: int, row: int, third: int, fourth: int, barrier: int
) -> None:
    """Into shared memory at `box`, or with no `barrier`, out of it."""
    fields = memory_at(map, _MAP_WORDS, int64)
    itemsize, rows = fields[_ITEMSIZE], fields[_BOX_ROWS]
    width = fields[_BOX_COLUMNS] * itemsize
    base = fields[_ADDRESS] + third * fields[_THIRD_STRIDE] + fourth * fields[_FOURTH_STRIDE]
    for y in range(rows):
        start = base + (row + y) * fields[_ROW_STRIDE]
        has_row = min(third, fourth) >= 0 and 0 <= row + y < fields[_ROWS]
        for x in range(width):
            near = memory_at(shared + swizzled(box - shared + y * width + x, width), 1, uint8)
            far = memory_at(start + column * itemsize + x, 1, uint8)
            is_inside = has_row and 0 <= column * itemsize + x < fields[_COLUMNS] * itemsize
            if barrier:
                near[0] = far[0] if is_inside else 0
            elif is_inside:
                far[0] = near[0]
    if barrier:
        advance(barrier, 0, -rows * width)


def multiply(
    shared: int,
    record: int,
    rank: int,
    sums: int,
    columns: int,
    steps: int,
    a: int,
    a_code: int,
    a_is_transposed: int,
    b: int,
    b_code: int,
    b_is_transposed: int,
) -> None:
    """Adds to one thread's sums. `a` and `b` lead to a descriptor for each step.

    If `a` is 0, the `VALUE` in each lane's record leads to its registers.
    """
    itemsize = 4 if a_code == _TF32 else 2 if a_code == _F16 or a_code == _BF16 else 1
    depth, lane = STEP_BYTES // itemsize, rank % WARP_SIZE
    top_row = rank % WARPGROUP_SIZE // WARP_SIZE * 16 + lane // 4
    left = memory_at(stack_words(2 * STEP_BYTES), (2, STEP_BYTES), float64)
    for step in range(steps):
        for half in range(2):
            for k in range(depth):
                if a:
                    descriptor, row = memory_at(a, steps, int64)[step], top_row + 8 * half
                    place = shared + _offset(descriptor, a_is_transposed, itemsize, row, k)
                else:
                    place = _in_registers(record, lane, step, half, k * itemsize)
                left[half, k] = _element(place, a_code)
        descriptor = memory_at(b, steps, int64)[step]
        for pair in range(columns // 4):
            column = 8 * (pair // 2) + 2 * (lane % 4) + pair % 2
            upper = lower = float64(0)
            for k in range(depth):
                offset = _offset(descriptor, b_is_transposed, itemsize, column, k)
                right = _element(shared + offset, b_code)
                upper += left[0, k] * right
                lower += left[1, k] * right
            first = sums + 4 * (4 * (pair // 2) + pair % 2)
            _add(first, upper, a_code)
            _add(first + 8, lower, a_code)


def _offset(descriptor: int, is_transposed: int, itemsize: int, index: int, k: int) -> int:
    """Of an element in shared memory. `index` is a row of `a` or a column of `b`."""
    width = 256 >> (descriptor >> SWIZZLE_MODE & 3)
    row, byte = (k, index * itemsize) if is_transposed else (index, k * itemsize)
    start = descriptor & FIELD_MASK
    start += row // 8 * (descriptor >> EIGHT_ROWS_STRIDE & FIELD_MASK)
    start += byte // width * (descriptor >> PANEL_STRIDE & FIELD_MASK)
    return swizzled(GRANULE * start + row % 8 * width + byte % width, width)


def _in_registers(record: int, lane: int, step: int, half: int, byte: int) -> int:
    """The address of a byte in a row of `a`, which four neighbouring lanes hold between them."""
    holder = record + 8 * THREAD_WORDS * (byte // 4 % 4 - lane % 4)
    registers: int = memory_at(holder, THREAD_WORDS, int64)[VALUE]
    return registers + 4 * (STEP_REGISTERS * step + 2 * (byte // 16) + half) + byte % 4


def _element(address: int, code: int) -> Any:
    if code == _F16:
        return float64(memory_at(address, 1, float16)[0])
    if code == _BF16:
        return float64(np.uint32(memory_at(address, 1, uint16)[0] * 2**16).view(np.float32))
    if code == _TF32:
        return float64(np.uint32(memory_at(address, 1, uint32)[0] >> 13 << 13).view(np.float32))
    byte = int64(memory_at(address, 1, uint8)[0])
    if code == _E5M2:
        return float64(np.uint16(byte << 8).view(np.float16))
    if code == _E4M3:  # These bits in a float16 have an exponent that is too small by 8.
        small = np.uint16(byte >> 7 << 15 | byte % 128 << 7).view(np.float16)
        return float64(math.nan) if byte % 128 == 127 else 256 * float64(small)
    return float64(byte - 256 if code == _S8 and byte > 127 else byte)


def _add(address: int, value: Any, code: int) -> None:
    if code == _S8 or code == _U8:
        memory_at(address, 1, int32)[0] += int32(value)
    else:
        memory_at(address, 1, float32)[0] += float32(value)


FUNCTIONS = {each.__name__: each for each in (initialise, advance, copy_box, multiply)}

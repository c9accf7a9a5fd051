"""Has the driver make a kernel's tensor maps for each launch, from Python or from native code."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Sequence
from typing import Any

from ptxjit.compiler import Compiled
from ptxjit.intrinsics.native import call_address, memory_at, stack_words
from ptxjit.ir.tensor_maps import (
    MAP_ALIGNMENT,
    MAP_BYTES,
    TensorMap,
    describe,
)
from ptxjit.runtime.cpu.loader import native_address
from ptxjit.runtime.cuda.driver import entry_point
from ptxjit.types import int32, int64

# Values of the driver's enumerations. A copy needs only the size of an element.
_DATA_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES = {32: 1, 64: 2, 128: 3}
_NO_INTERLEAVE, _FETCH_128_BYTES, _FILL_WITH_ZEROS = 0, 2, 0
_RANK = 4

# The words of the table that native code reads. A row for each map follows.
_LAUNCH, _FUNCTION, _ENCODE, _PARAMETER_COUNT, _MAP_COUNT, _FIRST_ROW = range(6)
# Those of a row. The last three are the addresses of sizes, each a factor, a count and positions.
_POINTER, _DATA_TYPE, _SWIZZLE, _BOX, _STEPS, _COLUMNS, _ROWS, _ROW_STRIDE = range(8)
_ROW_WORDS = 8
_ANY_LENGTH = 2**31

_Encode = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 12)


class TensorMaps:
    """Those of one loaded kernel."""

    def __init__(self, compiled: Compiled, function: int) -> None:
        self._maps = maps = compiled.geometry.tensor_maps
        # The code is asked, since a kernel from the disk cache has its IR only on demand.
        declarations = compiled.code.partition(b".entry ")[2].partition(b")")[0]
        parameter_count = declarations.count(b".param ") - len(maps)
        self._arrays: list[array[int]] = []  # What the table points to.
        encode = entry_point("cuTensorMapEncodeTiled")
        self._encode = _Encode(encode)
        self._rows = [self._row(each) for each in maps]
        head = [entry_point("cuLaunchKernelEx"), function, encode, parameter_count, len(maps)]
        self._table = self._keep("q", [*head, *(word for row in self._rows for word in row)])

    def make_tensor_maps(self, words: Sequence[int]) -> tuple[int, object, Sequence[int]]:
        """A status, as the driver's functions give; memory with the maps; and their addresses."""
        memory = array("B", bytes(MAP_BYTES * len(self._maps) + MAP_ALIGNMENT))
        first = _aligned(memory.buffer_info()[0])
        addresses = range(first, first + MAP_BYTES * len(self._maps), MAP_BYTES)
        for each, row, address in zip(self._maps, self._rows, addresses, strict=True):
            pointer, *numbers = each.resolved(words)
            sizes = array("Q", numbers)
            if status := self._encode(*_encoding(address, row, pointer, sizes.buffer_info()[0])):
                return status, None, ()
        return 0, memory, addresses

    def native(self) -> tuple[int, int]:
        """What stands for `cuLaunchKernelEx` and what for the `CUfunction`, to native code."""
        return native_address(launch_with_maps, optimise=False), self._table

    def _row(self, map: TensorMap) -> list[int]:
        sizes = map.columns, map.rows, map.row_stride
        return [
            *(map.pointer, _DATA_TYPES[map.itemsize], _SWIZZLES[map.width]),
            *(self._keep("I", [*map.box, 1, 1]), self._keep("I", [1] * _RANK)),
            *(self._keep("q", [factor, len(words), *words]) for factor, words in sizes),
        ]

    def _keep(self, code: str, values: Sequence[int]) -> int:
        self._arrays.append(array(code, values))
        return self._arrays[-1].buffer_info()[0]


def _aligned(address: int) -> int:
    return address + -address % MAP_ALIGNMENT


def _encoding(address: int, row: Any, pointer: int, sizes: int) -> tuple[int, ...]:
    """The driver's arguments. At `sizes` are the extents, and then the strides."""
    shape = sizes, sizes + 8 * _RANK, row[_BOX], row[_STEPS]
    modes = _NO_INTERLEAVE, row[_SWIZZLE], _FETCH_128_BYTES, _FILL_WITH_ZEROS
    return address, row[_DATA_TYPE], _RANK, pointer, *shape, *modes


def launch_with_maps(configuration: int, table: int, parameters: int, extra: int) -> Any:
    """`cuLaunchKernelEx`, with the maps added to its parameters. This is compiled for the host."""
    head, given = _words(table), _words(parameters)
    count, maps = head[_PARAMETER_COUNT], head[_MAP_COUNT]
    pointers, sizes = stack_words(count + maps), stack_words(2 * _RANK - 1)
    first = _aligned(stack_words((MAP_BYTES * maps + MAP_ALIGNMENT) // 8))
    for index in range(count):
        _words(pointers)[index] = given[index]
    for index in range(maps):
        row = _words(table + 8 * (_FIRST_ROW + _ROW_WORDS * index))
        columns, rows = _size(row[_COLUMNS], given), _size(row[_ROWS], given)
        start = _words(given[row[_POINTER]])[0]
        pointer, *numbers = describe(start, columns, rows, _size(row[_ROW_STRIDE], given))
        for at, number in enumerate(numbers):
            _words(sizes)[at] = number
        _words(pointers)[count + index] = address = first + MAP_BYTES * index
        if status := int32(call_address(head[_ENCODE], *_encoding(address, row, pointer, sizes))):
            return int64(status)
    return call_address(head[_LAUNCH], configuration, head[_FUNCTION], pointers, extra)


def _size(address: int, parameters: Any) -> Any:
    words = _words(address)
    size = words[0]
    for index in range(words[1]):
        size *= _words(parameters[words[2 + index]])[0]
    return size


def _words(address: int) -> Any:
    return memory_at(address, _ANY_LENGTH, int64)

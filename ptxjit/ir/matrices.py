"""What a warp does with the tensor cores: `mma.sync`, and `ldmatrix` to feed it.

Matrices are grids of blocks, in C order. A block of sums is 8 x 8, and lane `4 * g + t` has its
elements `[g, 2t]` and `[g, 2t + 1]`. A block of an operand is eight lines of four words, of which
that lane has word `t` of line `g`. A line is a row of the left operand or a column of the right. A
word is a float64, or a uint32 that holds as many elements as fit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ptxjit import types
from ptxjit.ir import ops
from ptxjit.ir.builder import Builder
from ptxjit.ir.nodes import Node, Op, Scope, const
from ptxjit.types import Number, int64, uint16, uint32

BLOCK_LINES, LINE_WORDS, LOADED_BLOCKS = 8, 4, 4

# (words of a..., words of b..., sums...) gives the sums plus `a @ b`; attr: a WarpProduct.
# A float64 product gives the bits of fused multiply-adds made in order.
WARP_PRODUCT = Op("warp_product", scope=Scope.WARP, waits=True)
# (shared pointer) gives a word of each of four blocks. Lane `8 * q + g` points at the 16 bytes
# of line `g` of block `q`. attr: whether each is transposed, as 8 x 8 elements of 16 bits.
LOAD_BLOCKS = Op("load_blocks", reads=True, scope=Scope.WARP)  # See `load_blocks_by_lane`.
PACK_WORD = Op("pack_word")  # (elements...) gives their word, the first in the lowest bits.
# (word, word, selector) gives a word. The selector's four nibbles name bytes, from 0 to 7.
PERMUTE_BYTES = Op("permute_bytes")

# The first architecture whose tensor cores take each type. float32 stands for TF32, which ignores
# the last 13 bits. Before sm_89, 8-bit floats are multiplied as float16, which is exact.
FIRST_ARCHITECTURES = {
    **dict.fromkeys([types.float16, types.float8_e4m3fn, types.float8_e5m2], 75),
    **dict.fromkeys([types.int8, types.uint8], 75),
    **dict.fromkeys([types.bfloat16, types.float32, types.float64], 80),
}


class WarpProduct(NamedTuple):
    """Extents are in blocks. `rows` is even, and so is `depth` unless the type is float64."""

    a_type: Number
    b_type: Number
    rows: int
    depth: int
    columns: int

    @property
    def a_count(self) -> int:
        return self.rows * self.depth

    @property
    def b_count(self) -> int:
        return self.depth * self.columns

    @property
    def sum_count(self) -> int:
        return 2 * self.rows * self.columns


def word_length(type: Number) -> int:
    """The elements in one word."""
    return max(4 // type.itemsize, 1)


def multiply(
    build: Builder, product: WarpProduct, a: Sequence[Node], b: Sequence[Node], sums: Sequence[Node]
) -> list[Node]:
    results = [each.type for each in sums]
    return build.op_with_results(WARP_PRODUCT, results, *a, *b, *sums, attr=product)


def load_blocks(build: Builder, line: Node, is_transposed: bool) -> list[Node]:
    return build.op_with_results(LOAD_BLOCKS, [uint32] * LOADED_BLOCKS, line, attr=is_transposed)


def load_blocks_by_lane(
    build: Builder, lane: Node, line_of: Callable[[Node], Node], is_transposed: bool
) -> list[Node]:
    """`load_blocks` for the host, in plain loads. `line_of` gives the pointer of any lane."""
    group, member = build.binary(ops.SHR, lane, 2), build.binary(ops.AND, lane, 3)

    def read(type: Number, block: int, line: Node, at: Node) -> Node:
        start = line_of(build.binary(ops.ADD, line, BLOCK_LINES * block))
        terms = build.cast(at, int64), const(int64, 1)
        address = build.op(ops.ADDRESS, start.type, start, *terms, attr=type.itemsize)
        return build.cast(build.op(ops.LOAD, type, address, attr=type.itemsize), uint32)

    if not is_transposed:
        return [read(uint32, block, group, member) for block in range(LOADED_BLOCKS)]
    even = build.binary(ops.MUL, member, 2)
    lines = even, build.binary(ops.ADD, even, 1)
    halves = [
        [read(uint16, block, line, group) for line in lines] for block in range(LOADED_BLOCKS)
    ]
    return [build.binary(ops.OR, low, build.binary(ops.SHL, high, 16)) for low, high in halves]

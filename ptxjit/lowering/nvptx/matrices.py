"""Lowers the ops of `ir.matrices` to the widest `mma.sync` that the architecture has."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ptxjit import types
from ptxjit.errors import UnsupportedError
from ptxjit.ir import matrices, ops
from ptxjit.ir.matrices import BLOCK_LINES, FIRST_ARCHITECTURES, LINE_WORDS, WarpProduct
from ptxjit.ir.nodes import Node
from ptxjit.lowering.common import float8
from ptxjit.lowering.common.code import Code, Operand, aggregate
from ptxjit.lowering.common.target import lowers

PTX_TYPES = {
    types.float8_e4m3fn: "e4m3",
    types.float8_e5m2: "e5m2",
    types.float16: "f16",
    types.bfloat16: "bf16",
    types.float32: "tf32",
    types.float64: "f64",
    types.int8: "s8",
    types.uint8: "u8",
}
_SUM_TYPES = {"float": "f32", "double": "f64", "i32": "s32"}
_CONSTRAINTS = {"float": "f", "double": "d", "i32": "r"}
_FIRST_ARCHITECTURE, _FIRST_PTX_VERSION, _FLOAT8_PTX_VERSION = 75, 65, 84

Grid = list[list[Operand]]


def _require(code: Code, node: Node, feature: str, since: int) -> None:
    target = code.target.architecture
    if target < since:
        raise UnsupportedError(f"{feature} needs sm_{since} or later, not sm_{target}", node.span)
    code.module.ptx_version = max(code.module.ptx_version, _FIRST_PTX_VERSION)


@lowers(matrices.LOAD_BLOCKS, "cuda")
def _(code: Code, node: Node, line: Operand) -> Operand:
    _require(code, node, "`ldmatrix`", _FIRST_ARCHITECTURE)
    name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' if node.attr else ''}.shared.b16"
    text, type = name + " {$0, $1, $2, $3}, [$4];", code.module.type(node.type)
    return code.assembly(text, "=r,=r,=r,=r,r,~{memory}", type, code.cast("ptrtoint", line, "i32"))


@lowers(matrices.PERMUTE_BYTES, "cuda")
def _(code: Code, node: Node, *operands: Operand) -> Operand:
    return code.call("llvm.nvvm.prmt", "i32", *operands)


@lowers(matrices.WARP_PRODUCT, "cuda")
def _(code: Code, node: Node, *operands: Operand) -> Operand:
    product: WarpProduct = node.attr
    feature = f"a tensor-core product of {product.a_type}"
    _require(code, node, feature, FIRST_ARCHITECTURES[product.a_type])
    count = product.a_count + product.b_count
    words, totals = list(operands[:count]), operands[count:]
    is_float8 = product.a_type.is_float and product.a_type.bits == 8
    is_emulated = is_float8 and code.target.architecture < float8.FIRST_ARCHITECTURE
    if is_float8 and not is_emulated:
        code.module.ptx_version = max(code.module.ptx_version, _FLOAT8_PTX_VERSION)
        words = _without_constants(code, node.args[:count], words)
    a = _in_rows(words[: product.a_count], product.depth)
    b = [words[product.a_count + column :: product.columns] for column in range(product.columns)]
    sums = _in_rows(totals, 2 * product.columns)
    if is_emulated:
        a, b = _as_float16(code, a, product.a_type), _as_float16(code, b, product.b_type)
        half = types.float16
        product = product._replace(a_type=half, b_type=half, depth=2 * product.depth)
    _multiply(code, product, a, b, sums)
    return aggregate(code, [each for row in sums for each in row])


def _in_rows(operands: Sequence[Operand], length: int) -> Grid:
    return [list(operands[at : at + length]) for at in range(0, len(operands), length)]


def _without_constants(code: Code, nodes: Sequence[Node], words: list[Operand]) -> list[Operand]:
    """Combines each word that was not just loaded with a zero that the assembler cannot know.

    For sm_90 it widens 8-bit floats itself, and gets the upper half of a constant word wrong.
    """

    def is_loaded(node: Node) -> bool:
        is_derived = node.op in (ops.EXTRACT, matrices.PERMUTE_BYTES)
        return node.op is matrices.LOAD_BLOCKS or (is_derived and is_loaded(node.args[0]))

    text = "mov.u32 $0, %dynamic_smem_size; add.u32 $0, $0, $1; shr.u32 $0, $0, 31;"
    lane = code.target.register(code, "laneid")  # So that it is in an ordinary register.
    zero = code.assembly(text, "=&r,r", "i32", lane, effects=False)
    pairs = zip(nodes, words, strict=True)
    return [word if is_loaded(node) else code.binary("xor", zero, word) for node, word in pairs]


def _as_float16(code: Code, lines: Grid, type: types.Number) -> Grid:
    """Each word becomes two. That reorders the terms of a sum, alike in both operands."""
    return [
        [pair for word in line for pair in float8.widen_word(code, word, type)] for line in lines
    ]


def _instruction_extents(type: types.Number, architecture: int) -> tuple[int, int]:
    """The rows and the depth of one instruction, in blocks."""
    if type is types.float64:
        return 2 if architecture >= 90 else 1, 1
    if architecture >= 80:
        return 2, 2
    return 2 if type.is_float else 1, 1


def _multiply(code: Code, product: WarpProduct, a: Grid, b: Grid, sums: Grid) -> None:
    """Updates `sums`. Both operands are listed line by line."""
    rows, depth = _instruction_extents(product.a_type, code.target.architecture)
    length = depth * LINE_WORDS * matrices.word_length(product.a_type)
    sum_type = sums[0][0].type
    kinds = PTX_TYPES[product.a_type], PTX_TYPES[product.b_type]
    name = ".".join([_SUM_TYPES[sum_type], *kinds, _SUM_TYPES[sum_type]])
    groups = _groups([2 * rows, rows * depth, depth, 2 * rows])
    text = f"mma.sync.aligned.m{BLOCK_LINES * rows}n8k{length}.row.col.{name} {groups};"
    results = "{" + ", ".join([sum_type] * 2 * rows) + "}"
    for k, i, j in itertools.product(
        range(0, product.depth, depth), range(0, product.rows, rows), range(product.columns)
    ):
        cells = list(itertools.product(range(i, i + rows), (2 * j, 2 * j + 1)))
        given = [a[i + down][k + across] for across in range(depth) for down in range(rows)]
        given += [*b[j][k : k + depth], *(sums[row][column] for row, column in cells)]
        constraints = [f"={_CONSTRAINTS[sum_type]}"] * len(cells)
        constraints += [_CONSTRAINTS[each.type] for each in given]
        totals = code.assembly(text, ",".join(constraints), results, *given)
        for at, (row, column) in enumerate(cells):
            sums[row][column] = code.value(sum_type, f"extractvalue {totals}, {at}")


def _groups(counts: Sequence[int]) -> str:
    """Lists of operands, such as `{$0, $1}, {$2}`."""
    numbers = itertools.count()
    return ", ".join("{" + ", ".join(f"${next(numbers)}" for _ in range(n)) + "}" for n in counts)

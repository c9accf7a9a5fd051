"""Lowers the ops of `ir.matrices` for the host.

For a product, each lane puts its words in an array, and posts its address for the others to read.
"""

from __future__ import annotations

from ptxjit.ir import matrices
from ptxjit.ir.matrices import LINE_WORDS, WarpProduct
from ptxjit.ir.nodes import Node
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.lowering.common import casts
from ptxjit.lowering.common.code import Code, Operand, join, literal
from ptxjit.lowering.common.target import lowers
from ptxjit.lowering.cpu import coroutines
from ptxjit.lowering.cpu.coroutines import MASK, THREAD, THREAD_WORDS, VALUE
from ptxjit.lowering.cpu.target import counting
from ptxjit.types import Number, float32

_LANE, _SUMS = Operand("i64", "%lane"), Operand("ptr", "%sums")
_TF32_BITS = -(1 << 13)


@lowers(matrices.PERMUTE_BYTES, "cpu")
def _(code: Code, node: Node, low: Operand, high: Operand, selector: Operand) -> Operand:
    source = code.cast("bitcast", code.vector([low, high]), "<8 x i8>")
    indices = (code.binary("and", code.binary("lshr", selector, 4 * at), 7) for at in range(4))
    chosen = [code.value("i8", f"extractelement {source}, {index}") for index in indices]
    return code.cast("bitcast", code.vector(chosen), "i32")


@lowers(matrices.WARP_PRODUCT, "cpu")
def _(code: Code, node: Node, *operands: Operand) -> Operand:
    product: WarpProduct = node.attr
    count = product.a_count + product.b_count
    words, sums = code.array(operands[:count]), code.array(operands[count:])
    posted = {MASK: literal("i64", 2**WARP_SIZE - 1), VALUE: code.cast("ptrtoint", words, "i64")}
    lane = code.cast("zext", code.binary("urem", code.context["rank"], WARP_SIZE), "i64")
    # A ballot gathers the lanes, and unlike `syncwarp` hides no race from the sanitizer.
    coroutines.suspend(code, node, coroutines.AT_BALLOT, posted)
    code.call(_multiplier(code, product, operands[-1].type), "void", THREAD, lane, sums)
    coroutines.suspend(code, node, coroutines.AT_BALLOT, posted)
    type = code.module.type(node.type)
    return code.value(type, f"load {type}, {sums}")


def _multiplier(caller: Code, product: WarpProduct, sum_type: str) -> str:
    """A function that adds to one lane's sums."""
    name = "ptxjit$product$" + "$".join(map(str, product))
    if name in caller.module:
        return name
    code, zero = Code(caller.module), literal("i64", 0)
    length = matrices.word_length(product.a_type)

    def divided(index: Operand, divisor: int) -> tuple[Operand, Operand]:
        return code.binary("udiv", index, divisor), code.binary("urem", index, divisor)

    def flat(index: Operand, extent: int, inner: Operand) -> Operand:
        return code.binary("add", code.binary("mul", index, extent), inner)

    def element(type: Number, line: Operand, word: Operand) -> Operand:
        distance = code.binary("sub", flat(line, LINE_WORDS, holder), _LANE)
        record = code.offset(THREAD, code.binary("mul", distance, 8 * THREAD_WORDS))
        offset = code.binary("mul", flat(word, length, within), type.itemsize)
        return _read(code, code.offset(code.load_word(record, VALUE, "ptr"), offset), type)

    group, member = divided(_LANE, LINE_WORDS)
    with counting(code, zero, literal("i64", product.sum_count)) as index:
        block, odd = divided(index, 2)
        row, column = divided(block, product.columns)
        cell = code.value("ptr", f"getelementptr {sum_type}, {_SUMS}, {index}")
        with counting(code, zero, literal("i64", product.depth * LINE_WORDS * length)) as k:
            word, within = divided(k, length)
            depth, holder = divided(word, LINE_WORDS)
            left = element(product.a_type, group, flat(row, product.depth, depth))
            b_word = code.binary("add", flat(depth, product.columns, column), product.a_count)
            right = element(product.b_type, flat(member, 2, odd), b_word)
            total = code.value(sum_type, f"load {sum_type}, {cell}")
            if product.a_type.is_float:
                total = code.call(f"llvm.fma.{total.suffix}", sum_type, left, right, total)
            else:
                total = code.binary("add", code.binary("mul", left, right), total)
            code.do(f"store {total}, {cell}")
    code.do("ret void")
    code.finish(name, f"internal void @{name}({join([THREAD, _LANE, _SUMS])}) noinline nounwind")
    return name


def _read(code: Code, address: Operand, type: Number) -> Operand:
    """An element, in the type of the sums."""
    if type is float32:
        bits = code.value("i32", f"load i32, {address}")
        return code.cast("bitcast", code.binary("and", bits, _TF32_BITS), "float")
    stored = code.module.type(type)
    value = code.value(stored, f"load {stored}, {address}")
    if type.is_integral:
        return code.cast("sext" if type.is_signed else "zext", value, "i32")
    if type.bits > 16:
        return value
    return casts.rounded_to(code, casts.computable(code, value, type), float32)

"""Lowers the ops of `ir.hopper` for the host, mostly to calls of `runtime.cpu.hopper`.

Copies and products are done when they start. A block runs on one host thread, so nothing is atomic.
"""

from __future__ import annotations

from ptxjit.ir import hopper
from ptxjit.ir.hopper import WarpgroupProduct
from ptxjit.ir.nodes import Node
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.tensor_maps import MAP_BYTES
from ptxjit.lowering.common.code import Code, Operand, aggregate, literal
from ptxjit.lowering.common.descriptors import step_descriptors
from ptxjit.lowering.common.target import lowers
from ptxjit.lowering.cpu import coroutines
from ptxjit.lowering.cpu.coroutines import AT_TEAM, MASK, PASSING_TEAM, VALUE, suspend
from ptxjit.lowering.cpu.target import ARGUMENTS, MEMBER_BYTES
from ptxjit.lowering.nvptx.matrices import PTX_TYPES

SYMBOL_PREFIX = "ptxjit_hopper_"
ELEMENT_CODES = {name: code for code, name in enumerate(PTX_TYPES.values())}
# An mbarrier is four int16s here. The last counts granules, and is negative if they come first.
PARITY, ARRIVALS, PENDING, AWAITED = range(4)

_ALL_LANES = literal("i64", 2**WARP_SIZE - 1)


def _call(code: Code, name: str, *operands: Operand | int) -> None:
    words = [_word(code, each) for each in operands]
    code.call(SYMBOL_PREFIX + name, "void", *words)
    coroutines.note_progress(code, literal("i1", 1))


def _word(code: Code, operand: Operand | int) -> Operand:
    if isinstance(operand, int):
        return literal("i64", operand)
    return code.cast("ptrtoint" if operand.type == "ptr" else "sext", operand, "i64")


def _lane(code: Code) -> Operand:
    return code.binary("urem", code.context["rank"], WARP_SIZE)


def _member(code: Code) -> Operand:
    return code.binary("and", code.context["ctaid.x"], 1)


def _in_member(code: Code, pointer: Operand, member: Operand) -> Operand:
    """The same place in the shared memory of either block of the cluster."""
    distance = code.binary("mul", code.binary("sub", member, _member(code)), MEMBER_BYTES)
    return code.offset(pointer, distance)


def _sync_warp(code: Code, node: Node, value: Operand | None = None) -> None:
    words = {MASK: _ALL_LANES} if value is None else {MASK: _ALL_LANES, VALUE: value}
    suspend(code, node, coroutines.AT_SYNCWARP, words)


@lowers(hopper.WARP_INDEX, "cpu")
def _(code: Code, node: Node) -> Operand:
    return code.binary("udiv", code.context["tid.x"], WARP_SIZE)


@lowers(hopper.ELECT, "cpu")
def _(code: Code, node: Node) -> Operand:
    return code.binary("icmp eq", _lane(code), 0)


@lowers(hopper.GIVE_REGISTERS, "cpu")
@lowers(hopper.TAKE_REGISTERS, "cpu")
@lowers(hopper.FENCE_ASYNC, "cpu")
@lowers(hopper.AWAIT_STORES, "cpu")
def _(code: Code, node: Node) -> None:
    pass


@lowers(hopper.TEAM_BARRIER, "cpu")
@lowers(hopper.TEAM_ARRIVE, "cpu")
def _(code: Code, node: Node, number: Operand) -> None:
    own = code.binary("add", code.binary("mul", number, 2), _member(code))  # This block's.
    words = {MASK: own, VALUE: literal("i64", node.attr)}
    suspend(code, node, AT_TEAM if node.op is hopper.TEAM_BARRIER else PASSING_TEAM, words)
    coroutines.note_progress(code, literal("i1", 1))


@lowers(hopper.CLUSTER_BARRIER, "cpu")
def _(code: Code, node: Node) -> None:
    suspend(code, node, coroutines.AT_BARRIER)


@lowers(hopper.MBARRIER_INIT, "cpu")
def _(code: Code, node: Node, barrier: Operand) -> None:
    _call(code, "initialise", barrier, node.attr)


@lowers(hopper.MBARRIER_ARRIVE, "cpu")
def _(code: Code, node: Node, barrier: Operand, member: Operand | None = None) -> None:
    _sync_warp(code, node)
    barrier = barrier if member is None else _in_member(code, barrier, member)
    is_elected = code.binary("icmp eq", _lane(code), 0)
    _call(code, "advance", barrier, code.cast("zext", is_elected, "i64"), 0)


@lowers(hopper.MBARRIER_EXPECT, "cpu")
def _(code: Code, node: Node, barrier: Operand) -> None:
    _call(code, "advance", barrier, 1, node.attr)


@lowers(hopper.MBARRIER_WAIT, "cpu")
def _(code: Code, node: Node, barrier: Operand, parity: Operand) -> None:
    again = code.fresh("again")
    code.do(f"br label %{again}")
    code.start(again)
    current = code.value("i16", f"load volatile i16, {code.offset(barrier, 2 * PARITY)}, align 2")
    wait, over = code.branch(code.binary("icmp eq", code.cast("zext", current, "i32"), parity))
    code.start(wait)
    suspend(code, node, coroutines.SPINNING)
    code.do(f"br label %{again}")
    code.start(over)


@lowers(hopper.TENSOR_MAP, "cpu")
def _(code: Code, node: Node) -> Operand:
    offset = 8 * (ARGUMENTS + code.module.argument_count) + MAP_BYTES * node.attr
    return _word(code, code.offset(code.context["launch"], offset))


@lowers(hopper.TENSOR_LOAD, "cpu")
def _(code: Code, node: Node, map: Operand, box: Operand, *rest: Operand) -> None:
    *coordinates, barrier = rest
    for member in (literal("i32", 0), literal("i32", 1)) if node.attr else [_member(code)]:
        near = [_in_member(code, each, member) for each in (code.context["shared"], box, barrier)]
        _call(code, "copy_box", map, *near[:2], *coordinates, near[2])


@lowers(hopper.TENSOR_STORE, "cpu")
def _(code: Code, node: Node, map: Operand, *operands: Operand) -> None:
    _call(code, "copy_box", map, code.context["shared"], *operands[:-1], 0)


@lowers(hopper.START_PRODUCT, "cpu")
def _(code: Code, node: Node, b: Operand, *rest: Operand) -> Operand:
    product: WarpgroupProduct = node.attr
    a, sums = rest[: product.a_count], rest[product.a_count :]
    shared, type = code.context["shared"], code.module.type(node.type)

    def descriptors(pointer: Operand, panels: hopper.Panels) -> Operand:
        offset = code.binary("sub", _word(code, pointer), _word(code, shared))
        address = code.cast("trunc", offset, "i32")
        return code.array(step_descriptors(code, address, panels, product.a_type, product.steps))

    totals = code.array(sums) if sums else code.alloca(type, 8)
    if not sums:
        code.do(f"store {type} zeroinitializer, {totals}")
    if product.a is None:  # Each lane says where its registers are, for the others to read.
        _sync_warp(code, node, _word(code, code.array(a)))
    a_code, b_code = (ELEMENT_CODES[PTX_TYPES[each]] for each in product[:2])
    _call(
        code,
        "multiply",
        *(shared, coroutines.THREAD, code.context["rank"], totals, product.columns, product.steps),
        0 if product.a is None else descriptors(a[0], product.a),
        *(a_code, int(product.a is not None and product.a.is_transposed)),
        *(descriptors(b, product.b), b_code, int(product.b.is_transposed)),
    )
    if product.a is None:
        _sync_warp(code, node)
    return code.value(type, f"load {type}, {totals}")


@lowers(hopper.AWAIT_PRODUCTS, "cpu")
def _(code: Code, node: Node, *sums: Operand) -> Operand:
    return aggregate(code, sums)

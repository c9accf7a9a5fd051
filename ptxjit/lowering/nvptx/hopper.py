"""Lowers the ops of `ir.hopper` to inline PTX."""

from __future__ import annotations

from collections.abc import Iterable

from ptxjit.ir import hopper
from ptxjit.ir.hopper import STEP_BYTES, STEP_REGISTERS, WarpgroupProduct
from ptxjit.ir.nodes import Node
from ptxjit.ir.ops import WARP_SIZE
from ptxjit.ir.tensor_maps import MAP_ALIGNMENT, MAP_BYTES
from ptxjit.lowering.common.code import Code, Operand, literal
from ptxjit.lowering.common.descriptors import step_descriptors
from ptxjit.lowering.common.target import lowers
from ptxjit.lowering.nvptx.matrices import PTX_TYPES

_CONSTRAINTS = {"i32": "r", "i64": "l", "float": "f"}
_PTX_FOR_MIXED_SIGNS = 84
_BOTH_MEMBERS = 0b11


def tensor_map_parameter(index: int) -> Operand:
    """It is read where the launch put it, since the copy engine cannot read a thread's copy."""
    type = f'ptr byval([{MAP_BYTES} x i8]) align {MAP_ALIGNMENT} "nvvm.grid_constant"'
    return Operand(type, f"%tensor_map{index}")


def _instructions(
    code: Code, text: str, *operands: Operand, results: str = "", type: str = "void"
) -> Operand:
    """`results` has the constraints of what `text` gives. Pointers are into shared memory."""
    code.module.is_specific = True
    registers = [_in_register(code, operand) for operand in operands]
    constraints = [results] if results else []
    constraints += [_CONSTRAINTS[register.type] for register in registers]
    return code.assembly(text, ",".join([*constraints, "~{memory}"]), type, *registers)


def _in_register(code: Code, operand: Operand) -> Operand:
    return code.cast("ptrtoint", operand, "i32") if operand.type.startswith("ptr") else operand


@lowers(hopper.WARP_INDEX, "cuda")
def _(code: Code, node: Node) -> Operand:
    warp = code.binary("udiv", code.target.register(code, "tid.x"), WARP_SIZE)
    every, first, last = (literal("i32", each) for each in (-1, 0, WARP_SIZE - 1))
    return code.call("llvm.nvvm.shfl.sync.idx.i32", "i32", every, warp, first, last)


@lowers(hopper.ELECT, "cuda")
def _(code: Code, node: Node) -> Operand:
    return _instructions(code, "elect.sync _|$0, 0xffffffff;", results="=b", type="i1")


@lowers(hopper.GIVE_REGISTERS, "cuda")
@lowers(hopper.TAKE_REGISTERS, "cuda")
def _(code: Code, node: Node) -> None:
    direction = "inc" if node.op is hopper.TAKE_REGISTERS else "dec"
    _instructions(code, f"setmaxnreg.{direction}.sync.aligned.u32 {node.attr};")


@lowers(hopper.TEAM_BARRIER, "cuda")
@lowers(hopper.TEAM_ARRIVE, "cuda")
def _(code: Code, node: Node, number: Operand) -> None:
    name = f"llvm.nvvm.barrier.cta.{'sync' if node.op is hopper.TEAM_BARRIER else 'arrive'}"
    code.call(f"{name}.aligned.count", "void", number, literal("i32", node.attr))


@lowers(hopper.CLUSTER_BARRIER, "cuda")
def _(code: Code, node: Node) -> None:
    _instructions(code, "barrier.cluster.arrive; barrier.cluster.wait;")


@lowers(hopper.MBARRIER_INIT, "cuda")
def _(code: Code, node: Node, barrier: Operand) -> None:
    _instructions(code, f"mbarrier.init.shared::cta.b64 [$0], {node.attr};", barrier)


@lowers(hopper.MBARRIER_ARRIVE, "cuda")
def _(code: Code, node: Node, barrier: Operand, *member: Operand) -> None:
    arrive = "@one mbarrier.arrive.shared::cta.b64 _, [$0];"
    if member:
        arrive = ".reg .b32 far; mapa.shared::cluster.u32 far, $0, $1; "
        arrive += "@one mbarrier.arrive.shared::cluster.b64 _, [far];"
    text = f"{{ .reg .pred one; elect.sync _|one, 0xffffffff; {arrive} }}"
    _instructions(code, text, barrier, *member)


@lowers(hopper.MBARRIER_EXPECT, "cuda")
def _(code: Code, node: Node, barrier: Operand) -> None:
    text = f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {node.attr};"
    _instructions(code, text, barrier)


@lowers(hopper.MBARRIER_WAIT, "cuda")
def _(code: Code, node: Node, barrier: Operand, parity: Operand) -> None:
    attempt = "mbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1;"
    _instructions(
        code, f"{{ .reg .pred over; again: {attempt} @!over bra again; }}", barrier, parity
    )


@lowers(hopper.FENCE_ASYNC, "cuda")
def _(code: Code, node: Node) -> None:
    _instructions(code, "fence.proxy.async.shared::cta;")


@lowers(hopper.TENSOR_MAP, "cuda")
def _(code: Code, node: Node) -> Operand:
    return code.cast("ptrtoint", Operand("ptr", tensor_map_parameter(node.attr).ref), "i64")


@lowers(hopper.TENSOR_LOAD, "cuda")
def _(code: Code, node: Node, *operands: Operand) -> None:
    name = "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
    places = " [$1], [$0, {$2, $3, $4, $5}], [$6]"
    text = (
        f"{name}.multicast::cluster{places}, {_BOTH_MEMBERS};" if node.attr else f"{name}{places};"
    )
    _instructions(code, text, *operands)


@lowers(hopper.TENSOR_STORE, "cuda")
def _(code: Code, node: Node, *operands: Operand) -> None:
    name = "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group"
    _instructions(code, name + " [$0, {$2, $3, $4, $5}], [$1];", *operands[:-1])


@lowers(hopper.AWAIT_STORES, "cuda")
def _(code: Code, node: Node) -> None:
    _instructions(code, "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;")


@lowers(hopper.START_PRODUCT, "cuda")
def _(code: Code, node: Node, b: Operand, *rest: Operand) -> Operand:
    """One piece of text has every step, so that nothing can touch the sums between two."""
    product: WarpgroupProduct = node.attr
    steps, count = product.steps, product.sum_count
    a, sums = rest[: product.a_count], rest[product.a_count :]
    b_steps = step_descriptors(code, _in_register(code, b), product.b, product.b_type, steps)
    if product.a is not None:
        address = _in_register(code, a[0])
        a = tuple(step_descriptors(code, address, product.a, product.a_type, steps))
    first_b = count + len(sums)
    first_a = first_b + steps
    lines = ["wgmma.fence.sync.aligned;"]
    for step in range(steps):
        if product.a is None:
            start = first_a + STEP_REGISTERS * step
            left = _vector(range(start, start + STEP_REGISTERS))
        else:
            left = f"${first_a + step}"
        adds = int(bool(sums) or step > 0)
        operands = [_vector(range(count)), left, f"${first_b + step}", adds, *_modifiers(product)]
        lines.append(f"{_name(product)} {', '.join(map(str, operands))};")
    lines.append("wgmma.commit_group.sync.aligned;")
    if not product.a_type.is_float and product.a_type is not product.b_type:
        code.module.ptx_version = max(code.module.ptx_version, _PTX_FOR_MIXED_SIGNS)
    return _updating(code, node, "\n\t".join(lines), sums, [*b_steps, *a])


@lowers(hopper.AWAIT_PRODUCTS, "cuda")
def _(code: Code, node: Node, *sums: Operand) -> Operand:
    return _updating(code, node, "wgmma.wait_group.sync.aligned 0;", sums, [])


def _updating(
    code: Code, node: Node, text: str, sums: tuple[Operand, ...], others: list[Operand]
) -> Operand:
    """Each of `sums` is in the register of the result that has its position."""
    code.module.is_specific = True
    types = [code.module.type(member) for member in node.type.members]
    constraints = [f"=&{_CONSTRAINTS[type]}" for type in types]
    constraints += map(str, range(len(sums)))
    constraints += [*(_CONSTRAINTS[other.type] for other in others), "~{memory}"]
    return code.assembly(text, ",".join(constraints), code.module.type(node.type), *sums, *others)


def _vector(positions: Iterable[int]) -> str:
    return "{" + ", ".join(f"${position}" for position in positions) + "}"


def _name(product: WarpgroupProduct) -> str:
    shape = f"m{hopper.PRODUCT_ROWS}n{product.columns}k{STEP_BYTES // product.a_type.itemsize}"
    a, b = PTX_TYPES[product.a_type], PTX_TYPES[product.b_type]
    sums = "f32" if product.a_type.is_float else "s32"
    return f"wgmma.mma_async.sync.aligned.{shape}.{sums}.{a}.{b}"


def _modifiers(product: WarpgroupProduct) -> list[int]:
    """The signs of float operands, and then whether 16-bit ones are transposed."""
    signs = [1, 1] if product.a_type.is_float else []
    in_memory = [each for each in (product.a, product.b) if each is not None]
    transposes = [int(each.is_transposed) for each in in_memory]
    return signs + transposes if product.a_type.bits == 16 else signs

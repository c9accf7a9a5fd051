"""PTX instructions that LLVM does not know, and the choice between them and portable code.

The typed IR is the same for every target, so an intrinsic emits both forms, under a test of
`ARCHITECTURE` that is folded away when the target is known.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ptxjit.errors import UnsupportedError
from ptxjit.frontend.typing.emitter import Emitter
from ptxjit.frontend.typing.overloads import overload
from ptxjit.frontend.values.value import Value, scalar
from ptxjit.intrinsics.declare import bounds_level, intrinsic
from ptxjit.ir import ops
from ptxjit.ir.copies import SOURCE_ADDRESS
from ptxjit.ir.nodes import Node, Op
from ptxjit.lowering.common.code import Code, Operand
from ptxjit.lowering.common.target import lowers
from ptxjit.lowering.nvptx.ptx_check import check_instructions
from ptxjit.types import Machine, Pointer, Space, int32, uint64

_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


@intrinsic
def architecture() -> Any:
    """What the kernel is compiled for: 90 for sm_90, and 0 for the CPU back end.

    A branch on it costs nothing, and the arm that is not taken may use what the target lacks.
    """


@overload(architecture)
def _(emit: Emitter) -> Value:
    return scalar(_architecture(emit, is_hint=False))


def _architecture(emit: Emitter, is_hint: bool) -> Node:
    attr = ops.ONLY_FOR_SPEED if is_hint else None
    return emit.op(ops.ARCHITECTURE, int32, attr=attr, range=(0, 10_000))


def by_architecture(
    emit: Emitter,
    native: Callable[[], Value],
    portable: Callable[[], Value],
    since: int = 1,
    or_later: bool = True,
    is_hint: bool = False,
) -> Value:
    """`native()` on a GPU of architecture `since`, and `portable()` anywhere else.

    If it `is_hint`, the two differ only in speed, and a backward kernel follows `portable`.
    """
    has_it = emit.compare(_architecture(emit, is_hint), ">=" if or_later else "==", since)
    return emit.either(has_it, native, portable)


@dataclass(frozen=True)
class Instructions:
    """PTX in LLVM's notation: `$0` is the first result, and the operands follow the results."""

    text: str
    feature: str = "inline PTX"  # What to call it where it is missing.
    since: int = 0  # The first architecture that has it.
    ptx_version: int = 0
    is_users: bool = False  # Then it is checked, since it may hold anything.
    is_specific: bool = False  # No later architecture has it either, as with sm_90a.


def assemble(
    emit: Emitter,
    instructions: Instructions,
    results: Sequence[Machine],
    *operands: Node,
    reads: bool = False,
    writes: bool = False,
    communicates: bool = False,
) -> list[Node]:
    """Emit `instructions`. The effects are those of an `Op`.

    Numbers are bools or have at least 16 bits, and 16-bit ones are integers. A pointer into
    shared memory arrives as its 32-bit offset, and any other in 64 bits.
    """
    op = _OPS[reads, writes, communicates]
    if len(results) > 1:
        return emit.op_with_results(op, results, *operands, attr=instructions)
    node = emit.op(op, results[0] if results else None, *operands, attr=instructions)
    return [node] if results else []


def source_address(emit: Emitter, pointer: Node) -> Node:
    """A pointer as an integer, for instructions that only read through it and write elsewhere."""
    return emit.op(SOURCE_ADDRESS, uint64, pointer)


def misalignment(emit: Emitter, address: Node, alignment: int) -> Node:
    """How many bytes `address` lies past a multiple of `alignment`."""
    return emit.binary(ops.AND, emit.op(ops.BITCAST, uint64, address), alignment - 1)


def check_alignment(emit: Emitter, address: Node, alignment: int, what: str) -> None:
    """A misaligned access ends a GPU's context, so it is checked wherever indices are."""
    excess = misalignment(emit, address, alignment)
    emit.check(
        emit.compare(excess, "==", 0),
        ValueError,
        f"{what} must start at a multiple of {alignment} bytes, but this is ",
        excess,
        " past one",
        level=bounds_level(emit),
    )


def _op(reads: bool, writes: bool, communicates: bool) -> Op:
    effects = {"reading": reads, "writing": writes, "communicating": communicates}
    name = "_".join(["ptx", *(word for word, applies in effects.items() if applies)])
    op = Op(name, reads=reads, writes=writes, communicates=communicates, opaque=True)
    lowers(op, "cuda")(_lower)
    lowers(op, "cpu")(_refuse)
    return op


def _lower(code: Code, node: Node, *operands: Operand) -> Operand:
    instructions: Instructions = node.attr
    target = code.target.architecture
    if target < instructions.since or (instructions.is_specific and target != instructions.since):
        needed = f"sm_{instructions.since}{'a' if instructions.is_specific else ' or later'}"
        raise UnsupportedError(f"{instructions.feature} needs {needed}, not sm_{target}", node.span)
    code.module.is_specific |= instructions.is_specific
    code.module.ptx_version = max(code.module.ptx_version, instructions.ptx_version)
    registers = [
        _in_register(code, arg, operand) for arg, operand in zip(node.args, operands, strict=True)
    ]
    results = [code.module.type(leaf) for leaf in node.type.leaves] if node.type else []
    # A user's text may write a result before it has read every operand.
    output = "=&" if instructions.is_users else "="
    constraints = [output + _CONSTRAINTS[type] for type in results]
    constraints += [_CONSTRAINTS[register.type] for register in registers]
    if instructions.is_users:
        types = [*results, *(register.type for register in registers)]
        needs = instructions.is_specific, instructions.ptx_version
        check_instructions(instructions.text, types, target, *needs, node.span)
    if node.op.reads or node.op.writes:
        constraints.append("~{memory}")
    return code.assembly(
        instructions.text,
        ",".join(constraints),
        code.module.type(node.type),
        *registers,
        effects=not node.op.pure,
    )


def _in_register(code: Code, node: Node, operand: Operand) -> Operand:
    if not isinstance(node.type, Pointer):
        return operand
    return code.cast("ptrtoint", operand, "i32" if node.type.space is Space.SHARED else "i64")


def _refuse(code: Code, node: Node, *operands: Operand) -> None:
    raise UnsupportedError(
        "the CPU back end cannot run inline PTX",
        at=node.span,
        hint="give `inline_ptx` a Python function that does the same, as `cpu=`",
    )


_OPS = {effects: _op(*effects) for effects in itertools.product((False, True), repeat=3)}

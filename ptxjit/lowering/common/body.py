"""Lowers the blocks of a function, node by node, for any target."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ptxjit.ir.flow import predecessors
from ptxjit.ir.nodes import BRANCH, CONST, JUMP, RETURN, Block, Function, Node
from ptxjit.lowering.common.code import Code, Module, Operand, aggregate
from ptxjit.lowering.common.nested_extremes import safe_comparisons
from ptxjit.lowering.common.target import lowering_of
from ptxjit.source import Span
from ptxjit.types import Tuple, bfloat16, float16

_NOWHERE = Span("", "", 0, 0)
ROLLED_LOOP = 'distinct !{!self, !{!"llvm.loop.unroll.disable"}}'


def parameters(module: Module, function: Function) -> list[Operand]:
    params = function.entry.params
    return [Operand(module.type(param.type), f"%arg{index}") for index, param in enumerate(params)]


def result_type(module: Module, function: Function) -> str:
    assert function.signature.return_type is not None
    leaves = function.signature.return_type.leaves
    if len(leaves) > 1:
        return module.type(Tuple(leaves))
    return module.type(leaves[0]) if leaves else "void"


def return_values(code: Code, values: Sequence[Operand]) -> None:
    if len(values) > 1:
        values = [aggregate(code, values)]
    code.do(f"ret {values[0] if values else 'void'}")


def lower_body(
    code: Code,
    function: Function,
    arguments: Sequence[Operand],
    leave: Callable[[Code, Sequence[Operand]], None] = return_values,
) -> None:
    module = code.module
    blocks = function.blocks()
    labels = {block: code.fresh("block") for block in blocks}
    operands: dict[Node, Operand | None] = dict(zip(function.entry.params, arguments, strict=True))
    phi_lines: dict[Block, int] = {}
    last_labels: dict[Block, str] = {}  # A lowering may split a block.
    comparisons = safe_comparisons(blocks, code.target)
    module.has_float16 |= any(node.type is float16 for block in blocks for node in block.nodes)
    module.has_bfloat16 |= any(node.type is bfloat16 for block in blocks for node in block.nodes)

    def operand(node: Node) -> Operand:
        if node not in operands and node.op is CONST:
            operands[node] = module.constant(node.type, node.attr)
        found = operands[node]
        assert found is not None
        return found

    for block in blocks:
        if block is not function.entry:
            code.start(labels[block])
            phi_lines[block] = len(code.lines)
            for param in block.params:
                operands[param] = code.value(module.type(param.type), "phi")
        for node in block.nodes:
            code.locate(node.span)
            safe = comparisons.get(node, node)
            operands[node] = lowering_of(safe, code.target)(code, safe, *map(operand, safe.args))
        last_labels[block] = code.label
        code.locate(block.exit.span or _NOWHERE)
        targets = [f"label %{labels[successor]}" for successor in block.successors]
        if block.exit.op is JUMP:
            [target] = block.successors
            stays_rolled = target.cold and target in last_labels
            hint = f", !llvm.loop {module.metadata(ROLLED_LOOP)}" if stays_rolled else ""
            code.do(f"br {targets[0]}{hint}")
        elif block.exit.op is BRANCH:
            code.do(f"br {operand(block.exit.args[0])}, {', '.join(targets)}")
        elif block.exit.op is RETURN:
            leave(code, [operand(arg) for arg in block.exit.args])
        else:
            code.do("unreachable")

    for block, sources in predecessors(blocks).items():
        for index, param in enumerate(block.params if sources else ()):
            incoming = (f"[{operand(s.exit.args[index]).ref}, %{last_labels[s]}]" for s in sources)
            phi = operand(param)
            code.lines[phi_lines[block] + index] = (
                f"  {phi.ref} = phi {phi.type} {', '.join(incoming)}"
            )

"""Unrolls marked loops in the finished PTX, so that our passes and LLVM see only one iteration.

PTX assigns to registers freely, so a loop of one block is unrolled by repeating its text. The
assembler then folds the counter, and schedules the iterations together.

The marks vouch for the count. They have effects and cannot be duplicated, so LLVM can neither take
an iteration out of the loop nor merge the loop with one around it.
"""

from __future__ import annotations

import re

from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.lowering.common.code import Code
from ptxjit.lowering.common.target import lowers

_MARK = "// iterations to unroll = "
_LOOP = re.compile(
    r'^(?P<label>\$L__BB\w+):\n\t\.pragma "nounroll";\n'
    r"(?P<body>(?:\t.*\n)*?)\t@!?%p\d+ bra \t(?P=label);\n",
    re.MULTILINE,
)
_COUNT = re.compile(rf"^\t{_MARK}(\d+)$", re.MULTILINE)
# What cannot be repeated: another way out, or a label or declaration of inline PTX.
_UNREPEATABLE = re.compile(r"\b(?:bra|brx|ret|exit)\b|\w:(?!:)\s|^\s*\.(?!loc\b)", re.MULTILINE)


@lowers(ops.UNROLL, "cuda")
def _(code: Code, node: Node) -> None:
    # That it may write memory also keeps LLVM from sinking loads into the next iteration.
    text = "" if node.attr is None else f"{_MARK}{node.attr}"
    code.do(f'call void asm sideeffect "{text}", ""() noduplicate nounwind willreturn')


@lowers(ops.UNROLL, "cpu")
def _(code: Code, node: Node) -> None:
    pass


def unroll_marked_loops(ptx: str) -> str:
    """One that LLVM has left in several blocks stays a loop."""
    return _LOOP.sub(_unrolled, ptx) if _MARK in ptx else ptx


def _unrolled(loop: re.Match[str]) -> str:
    body, counts = loop["body"], _COUNT.findall(loop["body"])
    if len(counts) != 1 or _UNREPEATABLE.search(body):
        return loop[0]
    return f"{loop['label']}:\n{body * int(counts[0])}"

"""Lowers checks. A thread that fails one writes to the mailbox, which the host reads later.

The mailbox is a record of 8-byte words in memory that both sides see. Only the first thread to
claim it writes. A kernel that can fail takes two more parameters: the mailbox, and the `token`
that it adds to the number of the check, so that the host knows whose check it was.
"""

from __future__ import annotations

from collections.abc import Sequence

from ptxjit.frontend.typing.reports import MAX_RAISED_WORDS
from ptxjit.ir import ops
from ptxjit.ir.nodes import Node
from ptxjit.lowering.common.casts import as_double
from ptxjit.lowering.common.code import Code, Operand, join, literal
from ptxjit.lowering.common.target import lowers

CLAIMED, FAILURE, BLOCK, THREAD, VALUES = 0, 1, 2, 5, 8
LOG = VALUES + MAX_RAISED_WORDS  # The address of the log, once any kernel prints; see `log`.
MAILBOX_WORDS = LOG + 1

_PLACE = [f"{register}.{axis}" for register in ("ctaid", "tid") for axis in "xyz"]


@lowers(ops.CHECK)
def _(code: Code, node: Node, condition: Operand, *values: Operand) -> None:
    passed, failed = code.branch(condition)
    code.start(failed)
    words = [report_number(code, node)]
    words += [code.cast("zext", code.target.register(code, name), "i64") for name in _PLACE]
    words += as_words(code, node.args[1:], values)
    code.call(_reporter(code, len(words)), "void", code.context["mailbox"], *words)
    code.target.exit_thread(code)
    code.start(passed)


def report_number(code: Code, node: Node) -> Operand:
    number = code.module.failures.setdefault(node.attr, len(code.module.failures))
    return code.binary("add", code.context["token"], number)


def as_words(code: Code, nodes: Sequence[Node], values: Sequence[Operand]) -> list[Operand]:
    """Each value in 64 bits for the host: integers are extended, and floats become doubles."""
    return [
        code.cast("bitcast", as_double(code, value, node.type), "i64")
        if node.type.is_float
        else code.cast("sext" if node.type.is_signed else "zext", value, "i64")
        for node, value in zip(nodes, values, strict=True)
    ]


def _reporter(caller: Code, count: int) -> str:
    """A function that posts `count` words, the failure's number first."""
    name = f"ptxjit$report{count}"
    if name not in caller.module:
        code = Code(caller.module)
        mailbox = Operand(caller.context["mailbox"].type, "%mailbox")
        words = [literal("i64", f"%word{index}") for index in range(count)]
        failure, *details = words
        claim = code.offset(mailbox, 8 * CLAIMED)
        # Looking first spares a million failing threads a million atomics across the bus.
        seen = code.value("i64", f"load volatile i64, {claim}, align 8")
        free, done = code.branch(code.binary("icmp eq", seen, 0))
        code.start(free)
        seen = code.value("i64", f"atomicrmw xchg {claim}, i64 1 monotonic")
        code.do(f"br {code.binary('icmp eq', seen, 0)}, label %first, label %{done}")
        code.start("first")
        for index, word in enumerate(details):
            code.store_word(mailbox, BLOCK + index, word)
        code.do(f"store atomic {failure}, {code.offset(mailbox, 8 * FAILURE)} release, align 8")
        code.do(f"br label %{done}")
        code.start(done)
        code.do("ret void")
        code.finish(
            name, f"internal void @{name}({join([mailbox, *words])}) cold noinline nounwind"
        )
    return name

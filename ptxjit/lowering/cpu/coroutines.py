"""A GPU thread on the CPU, as an LLVM coroutine that suspends wherever the thread would wait.

Each thread has a record of 8-byte words, through which it tells the scheduler what it waits for.
The scheduler sets `STATE` to `DONE` before it runs a thread, so a thread that ends says nothing.
"""

from __future__ import annotations

from ptxjit.ir.nodes import Function, Node
from ptxjit.lowering.common.code import Code, Module, Operand, literal

# The words of a thread's record. `SITE` numbers the waiting nodes in the order of the function,
# `SOURCE` is the lane that a shuffle reads, and `PROGRESS` is set by whatever might end a wait.
STATE, SITE, MASK, VALUE, SOURCE, RESULT, PROGRESS = range(7)
THREAD_WORDS = 8

# Its states. Each is a bit, so that an integer can hold a set of them.
DONE = 0
NEW, READY, SPINNING, AT_BARRIER, AT_COUNT, AT_GRID = 1, 2, 4, 8, 16, 32
AT_SYNCWARP, AT_SHUFFLE, AT_BALLOT, AT_MATCH, AT_ACTIVEMASK = 64, 128, 256, 512, 1024
# At the barrier whose number is in `MASK`, which needs `VALUE` threads. Those that pass go on.
AT_TEAM, PASSING_TEAM = 2048, 4096
AT_MASKED = AT_SYNCWARP | AT_SHUFFLE | AT_BALLOT | AT_MATCH
# Multiples of this are added to tell apart operations of one state, which never meet.
VARIANT = 8192

FRAME_ALIGNMENT = 128
THREAD, FRAME = Operand("ptr", "%thread"), Operand("ptr", "%frame")
EXIT = "exit"  # The label at which a thread leaves, for now or for good.

_NULL, _NO_TOKEN, _FALSE = literal("ptr", "null"), literal("token", "none"), literal("i1", 0)


def sites(function: Function) -> list[Node]:
    """The nodes at which threads wait, by their `SITE`."""
    return [node for node in function.nodes() if node.op.waits]


def is_coroutine(code: Code) -> bool:
    return "thread" in code.context


def begin(code: Code) -> None:
    """Given no frame, the coroutine only puts the size that it needs in `RESULT`."""
    alignment = literal("i32", FRAME_ALIGNMENT)
    token = code.call("llvm.coro.id", "token", alignment, _NULL, _NULL, _NULL)
    asking, running = code.branch(code.binary("icmp eq", FRAME, _NULL))
    code.start(asking)
    code.store_word(THREAD, RESULT, code.call("llvm.coro.size.i64", "i64"))
    code.do(f"ret {_NULL}")
    code.start(running)
    # LLVM takes the frame for fresh memory, and drops the stores to it unless it escapes.
    code.store_word(THREAD, RESULT, code.call("llvm.coro.begin", "ptr", token, FRAME))


def suspend(code: Code, node: Node, state: int, words: dict[int, Operand] | None = None) -> Operand:
    """Fill in the record, wait for the scheduler, and return the `RESULT` that it leaves."""
    code.store_word(THREAD, STATE, literal("i64", state))
    code.store_word(THREAD, SITE, literal("i64", code.module.number(node)))
    for word, value in (words or {}).items():
        code.store_word(THREAD, word, code.cast("zext", value, "i64"))
    outcome = code.call("llvm.coro.suspend", "i8", _NO_TOKEN, _FALSE)
    resumed = code.fresh("resumed")
    code.do(f"switch {outcome}, label %{EXIT} [i8 0, label %{resumed}]")
    code.start(resumed)
    return code.load_word(THREAD, RESULT)


def note_progress(code: Code, happened: Operand) -> None:
    before = code.load_word(THREAD, PROGRESS)
    code.store_word(THREAD, PROGRESS, code.binary("or", before, code.cast("zext", happened, "i64")))


def end(code: Code) -> None:
    code.call("llvm.coro.end", "void", FRAME, _FALSE, _NO_TOKEN)
    code.do(f"ret {FRAME}")


def define_resume(module: Module) -> None:
    code = Code(module)
    code.call("llvm.coro.resume", "void", FRAME)
    code.do("ret void")
    code.finish("resume", f"void @resume({FRAME}) nounwind")

"""A GPU thread on the CPU, as an LLVM coroutine that suspends wherever the thread would wait.

Each thread has a record of 8-byte words, through which it tells the scheduler what it waits for.
The scheduler sets `STATE` to `DONE` before it runs a thread, so a thread that ends says nothing.
"""

from __future__ import annotations

from ptxjit.lowering.code import Code, Module, Operand, literal

# The words of a thread's record.
STATE, RESULT = 0, 1
THREAD_WORDS = 2

# Its states.
DONE, AT_BARRIER = 0, 1

FRAME_ALIGNMENT = 128
THREAD, FRAME = Operand("ptr", "%thread"), Operand("ptr", "%frame")
EXIT = "exit"  # The label at which a thread leaves, for now or for good.

_NULL, _NO_TOKEN, _FALSE = literal("ptr", "null"), literal("token", "none"), literal("i1", 0)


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


def suspend(code: Code, state: int) -> None:
    code.store_word(THREAD, STATE, literal("i64", state))
    outcome = code.call("llvm.coro.suspend", "i8", _NO_TOKEN, _FALSE)
    resumed = code.fresh("resumed")
    code.do(f"switch {outcome}, label %{EXIT} [i8 0, label %{resumed}]")
    code.start(resumed)


def end(code: Code) -> None:
    code.call("llvm.coro.end", "void", FRAME, _FALSE, _NO_TOKEN)
    code.do(f"ret {FRAME}")


def define_resume(module: Module) -> None:
    code = Code(module)
    code.call("llvm.coro.resume", "void", FRAME)
    code.do("ret void")
    code.finish("resume", f"void @resume({FRAME}) nounwind")

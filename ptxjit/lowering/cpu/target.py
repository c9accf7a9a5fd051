"""The host target, which keeps the GPU's model of blocks, threads and shared memory.

A kernel's body becomes a function of one thread. If it never waits, the module exports
`run(launch, shared, first_block, end_block)`, which loops over blocks and threads. Otherwise the
body is a coroutine, and the module exports `start` and `resume` for a scheduler to drive.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ptxjit.analysis.effects import shared_layout
from ptxjit.ir import ops
from ptxjit.ir.geometry import Geometry
from ptxjit.ir.nodes import Function, Node
from ptxjit.ir.ops import Allocation
from ptxjit.lowering.common import body, llvm
from ptxjit.lowering.common.code import Code, Module, Operand, join, literal
from ptxjit.lowering.common.target import Target, lowers
from ptxjit.lowering.common.wrapping_indices import guard_wrapping_indices
from ptxjit.lowering.cpu import coroutines
from ptxjit.options import Options
from ptxjit.passes.loops.stopping import make_stoppable
from ptxjit.types import Space

# The words of the launch record. The leaves of the kernel's arguments follow, a word each.
# The host sets `STOP` to end the launch early.
GRID, BLOCK, DYNAMIC_SHARED, MAILBOX, TOKEN, STOP, ARGUMENTS = 0, 3, 6, 7, 8, 9, 10

# JITLink loads an object into one stretch of memory. llvmlite lacks it on Windows, and LLVM's older
# linker maps each section wherever there is room, so there the code must reach any address.
HAS_JIT_LINK = sys.platform != "win32"

MEMBER_BYTES = 256 * 1024  # From the shared memory of a cluster's first block to the second's.

_MOST_CHECKS_OPTIMISED = 500

_LAUNCH, _SHARED = Operand("ptr", "%launch"), Operand("ptr", "%shared")
_LAUNCH_REGISTERS = {
    **{f"nctaid.{axis}": GRID + index for index, axis in enumerate("xyz")},
    **{f"ntid.{axis}": BLOCK + index for index, axis in enumerate("xyz")},
    "dynamic_smem_size": DYNAMIC_SHARED,
}
_CONTEXT = {
    **{f"{register}.{axis}": "i32" for register in ("tid", "ctaid") for axis in "xyz"},
    **dict.fromkeys(_LAUNCH_REGISTERS, "i32"),
    **{"launch": "ptr", "shared": "ptr", "mailbox": "ptr", "token": "i64"},
}


@dataclass(frozen=True)
class CpuTarget(Target):
    name = "cpu"
    device_scope = ""

    def pointer_type(self, space: Space) -> str:
        return "ptr"

    def register(self, code: Code, name: str) -> Operand:
        return code.context[name]

    def shared_memory(self, code: Code, allocation: Allocation) -> Operand:
        return code.offset(code.context["shared"], code.module.shared_offsets[allocation])

    def exit_thread(self, code: Code) -> None:
        code.do(f"br label %{coroutines.EXIT}")

    def watches_progress(self, code: Code) -> bool:
        return coroutines.is_coroutine(code)

    def note_progress(self, code: Code, happened: Operand) -> None:
        coroutines.note_progress(code, happened)

    def call_math(self, code: Code, name: str, type: str, *args: Operand) -> Operand:
        # Otherwise LLVM folds and rewrites calls whose operands are constant in one variant, as in
        # `pow(10, x)` to `exp10(x)`, and the results round differently.
        return code.call(name, type, *args, attributes="nobuiltin nounwind willreturn memory(none)")

    def define_entry(self, module: Module, function: Function, options: Options) -> str:
        function = guard_wrapping_indices(function, vectorises=True)
        arguments = body.parameters(module, function)
        if not function.is_kernel:
            code = Code(module)
            body.lower_body(code, function, arguments)
            result = body.result_type(module, function)
            code.finish("run", f"{result} @run({join(arguments)}) nounwind")
            return "run"
        module.shared_offsets = shared_layout(function)[0]
        module.argument_count = len(arguments)
        function = function.copy()
        make_stoppable(function)
        sites = coroutines.sites(function)
        for node in sites:
            module.number(node)  # Nothing has a number yet, so each gets its index.
        waits = bool(sites)
        _define_thread(module, function, arguments, waits)
        if waits:
            _define_start(module, arguments, function.geometry)
            return "start"
        _define_run(module, arguments)
        return "run"

    def machine(self, module: Module) -> Any:
        return host_machine()

    def link(self, module: Module) -> str:
        return str(module)

    def emit(self, machine: Any, optimised: Any) -> bytes:
        return bytes(machine.emit_object(optimised))


@functools.cache
def host_machine() -> Any:
    binding = llvm.binding()
    features = binding.get_host_cpu_features()
    # At a phi or a select, LLVM would move a bfloat by these instructions, which flush subnormals.
    features.update({name: False for name in ("avx512bf16", "avxneconvert") if name in features})
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(),
        features=features.flatten(),
        reloc="pic",
        codemodel="small" if HAS_JIT_LINK else "large",
        jit=True,
    )


@lowers(ops.HEED_STOP, "cpu")
def _(code: Code, node: Node) -> None:
    flag = code.value("i64", f"load volatile i64, {code.offset(_LAUNCH, 8 * STOP)}, align 8")
    go_on, stop = code.branch(code.binary("icmp eq", flag, 0))
    code.start(stop)
    code.target.exit_thread(code)
    code.start(go_on)


def screened_module(screen: Function, unchecked: Function) -> Module:
    """Its `run` also takes the ordinary `run`, for other blocks; see `passes.threads.screening`."""
    module = Module(CpuTarget())
    unchecked = guard_wrapping_indices(unchecked, vectorises=True)
    module.shared_offsets = shared_layout(unchecked)[0]
    arguments = body.parameters(module, unchecked)
    code = _thread_code(module)
    body.lower_body(code, screen, arguments)
    parameters = join([*arguments, *code.context.values()])
    code.finish("screen", f"internal i1 @screen({parameters}) alwaysinline nounwind")
    _define_thread(module, unchecked, arguments, waits=False)
    _define_run(module, arguments, screened=True)
    return module


def _thread_code(module: Module) -> Code:
    code = Code(module)
    code.context = {name: Operand(type, f"%{name}") for name, type in _CONTEXT.items()}
    return code


def _define_thread(
    module: Module, function: Function, arguments: list[Operand], waits: bool
) -> None:
    code = _thread_code(module)
    parameters = [*arguments, *code.context.values()]
    if waits:
        code.context |= {"thread": coroutines.THREAD, "rank": Operand("i32", "%rank")}
        parameters += [coroutines.THREAD, coroutines.FRAME, code.context["rank"]]
        coroutines.begin(code)
    body.lower_body(code, function, arguments, lambda code, _: code.target.exit_thread(code))
    code.start(coroutines.EXIT)
    if waits:
        coroutines.end(code)
        heading = f"ptr @thread({join(parameters)}) presplitcoroutine"
    else:
        code.do("ret void")
        heading = f"void @thread({join(parameters)})"
    # LLVM's optimiser takes time in the square of the number of checks, each of which branches.
    if sum(node.op.reports for node in function.nodes()) > _MOST_CHECKS_OPTIMISED:
        heading += " noinline optnone"
    elif not waits:
        heading += " alwaysinline"
    code.finish("thread", f"internal {heading} nounwind")


def _read_launch(code: Code, arguments: Sequence[Operand]) -> list[Operand]:
    """Loads the kernel's arguments, and the part of the context that all threads share."""
    for name, word in _LAUNCH_REGISTERS.items():
        code.context[name] = code.load_word(_LAUNCH, word, "i32")
    code.context["mailbox"] = code.load_word(_LAUNCH, MAILBOX, "ptr")
    code.context["token"] = code.load_word(_LAUNCH, TOKEN)
    code.context |= {"launch": _LAUNCH, "shared": _SHARED}
    return [code.load_word(_LAUNCH, ARGUMENTS + at, each.type) for at, each in enumerate(arguments)]


def _split_index(code: Code, register: str, index: Operand) -> None:
    for axis in "xy":
        extent = code.cast("zext", code.context[f"n{register}.{axis}"], index.type)
        code.context[f"{register}.{axis}"] = code.cast(
            "trunc", code.binary("urem", index, extent), "i32"
        )
        index = code.binary("udiv", index, extent)
    code.context[f"{register}.z"] = code.cast("trunc", index, "i32")


def _define_run(module: Module, arguments: Sequence[Operand], screened: bool = False) -> None:
    code = Code(module)
    first, end = literal("i64", "%first"), literal("i64", "%end")
    values = _read_launch(code, arguments)
    with counting(code, first, end) as block:
        _split_index(code, "ctaid", block)
        done = code.fresh("done")
        if screened:
            context = (code.context.get(name, literal("i32", 0)) for name in _CONTEXT)
            safe, unsafe = code.branch(code.call("screen", "i1", *values, *context))
            code.start(unsafe)
            following = code.binary("add", block, 1)
            code.do(f"call void %ordinary({join([_LAUNCH, _SHARED, block, following])})")
            code.do(f"br label %{done}")
            code.start(safe)
        with _each_thread(code) as thread:
            code.call("thread", "void", *values, *thread)
        code.do(f"br label %{done}")
        code.start(done)
    code.do("ret void")
    parameters = [_LAUNCH, _SHARED, first, end]
    if screened:
        parameters.append(Operand("ptr", "%ordinary"))
    code.finish("run", f"void @run({join(parameters)}) nounwind")


@contextmanager
def _each_thread(code: Code) -> Iterator[list[Operand]]:
    zero = literal("i32", 0)
    with (
        counting(code, zero, code.context["ntid.z"]) as code.context["tid.z"],
        counting(code, zero, code.context["ntid.y"]) as code.context["tid.y"],
        counting(code, zero, code.context["ntid.x"]) as code.context["tid.x"],
    ):
        yield [code.context[name] for name in _CONTEXT]


def _define_start(module: Module, arguments: Sequence[Operand], geometry: Geometry) -> None:
    """`start(launch, shared, thread_record, frame, block_index, thread_index)`."""
    code = Code(module)
    block, thread = literal("i64", "%block_index"), literal("i64", "%thread_index")
    values = _read_launch(code, arguments)
    _split_index(code, "ctaid", block)
    rank = code.cast("trunc", thread, "i32")
    _split_index(code, "tid", rank)
    if geometry.is_paired:
        _split_pair(code, geometry.block[0])
    records = [coroutines.THREAD, coroutines.FRAME]
    code.call("thread", "ptr", *values, *(code.context[name] for name in _CONTEXT), *records, rank)
    code.do("ret void")
    code.finish(
        "start", f"void @start({join([_LAUNCH, _SHARED, *records, block, thread])}) nounwind"
    )
    coroutines.define_resume(module)


def _split_pair(code: Code, threads: int) -> None:
    """A cluster is launched as one block, with the threads and the shared memory of two."""
    context = code.context
    member = code.binary("udiv", context["tid.x"], threads)
    context["tid.x"] = code.binary("urem", context["tid.x"], threads)
    context["ctaid.x"] = code.binary("add", code.binary("mul", context["ctaid.x"], 2), member)
    context["shared"] = code.offset(_SHARED, code.binary("mul", member, MEMBER_BYTES))


@contextmanager
def counting(code: Code, start: Operand, stop: Operand) -> Iterator[Operand]:
    """A loop that runs at least once."""
    counter = code.alloca(start.type, 8)
    again, done = code.fresh("again"), code.fresh("done")
    code.do(f"store {start}, {counter}")
    code.do(f"br label %{again}")
    code.start(again)
    index = code.value(start.type, f"load {start.type}, {counter}")
    yield index
    following = code.binary("add nuw nsw", index, 1)
    code.do(f"store {following}, {counter}")
    code.do(f"br {code.binary('icmp slt', following, stop)}, label %{again}, label %{done}")
    code.start(done)

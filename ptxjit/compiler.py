"""The stages of the compiler, in order. Nothing here needs a GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType

import ptxjit.intrinsics  # noqa: F401  (Fills the table of overloads.)
from ptxjit.analysis.effects import (
    MAX_STATIC_SHARED_BYTES,
    Effects,
    find_effects,
    shared_layout,
    unite_dynamic_shared,
)
from ptxjit.analysis.settled import is_settled
from ptxjit.errors import CompileError, UnsupportedError, stage
from ptxjit.frontend.typing.limits import room_to_compile
from ptxjit.frontend.typing.snapshot import Snapshot
from ptxjit.frontend.typing.translate import translate
from ptxjit.intrinsics.arrays.deferral import settle_deferred
from ptxjit.intrinsics.instances.held_arrays import check_held_arrays
from ptxjit.intrinsics.memory.rules import check_memory
from ptxjit.intrinsics.tiles.settling import settle_tiles
from ptxjit.ir import ops, tiles
from ptxjit.ir.facts import NO_FACTS, Facts
from ptxjit.ir.geometry import AS_LAUNCHED, Geometry
from ptxjit.ir.nodes import Function
from ptxjit.lowering.common import llvm
from ptxjit.lowering.common.code import Module
from ptxjit.lowering.common.target import Target
from ptxjit.memo import cached_property
from ptxjit.options import Options
from ptxjit.passes.gradients.marks import drop_gradient_marks
from ptxjit.passes.loops.spinning import mark_waiting_loops
from ptxjit.passes.memory.joined_arrays import copy_joined_arrays
from ptxjit.passes.memory.temporaries import hold_temporaries_in_registers
from ptxjit.passes.running import run_passes
from ptxjit.passes.scalar.assumptions import assume_architecture
from ptxjit.passes.scalar.checks import keep_checks
from ptxjit.passes.scalar.float_arguments import narrow_float_arguments, negate_after_rounding
from ptxjit.passes.scalar.float_checks import insert_float_checks
from ptxjit.passes.scalar.fusion import fuse_multiply_add
from ptxjit.passes.scalar.simplify import simplify
from ptxjit.types import Number, Signature

_USUAL_TILE_THREADS = 256


@dataclass(eq=False)
class Compiled:
    """A function in LLVM IR for one target. LLVM itself runs when `code` is first asked for."""

    typed: Function
    function: Function  # After the passes.
    options: Options
    module: Module
    symbol: str
    facts: Facts = NO_FACTS
    geometry: Geometry = AS_LAUNCHED

    @cached_property
    def effects(self) -> Effects:
        return find_effects(self.function)

    @cached_property
    def checks(self) -> list[tuple[ops.Failure, list[Number]]]:
        """Each failure, by the number that a thread reports, with the types of its values."""
        checks = (node for node in self.function.nodes() if node.op is ops.CHECK)
        types = {node.attr: [value.type for value in node.args[1:]] for node in checks}
        # A `print` is numbered among them, and knows the types of its own values.
        return [(failure, types.get(failure, [])) for failure in self.module.failures]

    @cached_property
    def code(self) -> bytes:
        """PTX, or an object file for the host."""
        with stage("generating code for", self.function.name):
            return llvm.machine_code(self.module, self.options.opt)

    def llvm_text(self) -> str:
        with stage("optimising", self.function.name):
            return llvm.optimised_text(self.module, self.options.opt)


def type_function(
    function: FunctionType,
    signature: Signature,
    options: Options,
    snapshot: Snapshot,
    is_kernel: bool = True,
) -> Function:
    """The typed IR, which fixes the meaning. It is the same for every target and variant."""
    with stage("typing", function.__name__), room_to_compile():
        typed = settle_deferred(
            partial(translate, function, signature, options, snapshot, is_kernel)
        )
        check_held_arrays(typed)
        run_passes(typed, copy_joined_arrays, hold_temporaries_in_registers, unite_dynamic_shared)
        # Fusion counts the uses that the source shows, so repeats are not shared until after it.
        run_passes(typed, partial(simplify, share=False), fuse_multiply_add)
        settle_tiles(typed)
        if options.check_floats:
            run_passes(typed, insert_float_checks)
        run_passes(typed, simplify)
        if is_kernel:
            run_passes(typed, negate_after_rounding, simplify, narrow_float_arguments, simplify)
        _check_shared_memory(typed)
        run_passes(typed, mark_waiting_loops)
        check_memory(typed)
    return typed


def compile_function(
    typed: Function,
    target: Target,
    options: Options,
    checks: ops.Level | None = None,
    facts: Facts = NO_FACTS,
) -> Compiled:
    # Importing the passes takes long, and a kernel from the disk cache needs none.
    from ptxjit.passes.pipeline import basic_passes, passes_for_tiles, specialising_passes

    level = check_level(target, options) if checks is None else checks
    with stage("optimising", typed.name), room_to_compile():
        function = typed.copy()
        run_passes(function, drop_gradient_marks)
        # Checks go first: ranges learn from those that stay, and must not from those that go.
        architecture = partial(assume_architecture, architecture=target.architecture)
        run_passes(function, architecture, partial(keep_checks, level=level), simplify)
        if tiles.has_tiles(function):
            _refuse_tiles_outside_kernels(function)
            finishes = options.opt and (target.name == "cuda" or facts.max_grid is not None)
            facts = with_block(facts, options)
            assumed = _within_registers(facts, options.max_registers)
            run_passes(function, *passes_for_tiles(assumed, finishes))
        elif options.opt:
            specialises = facts != NO_FACTS or (options.specialize and target.name == "cuda")
            assumed = _within_registers(facts, options.max_registers)
            run_passes(function, *(specialising_passes(assumed) if specialises else basic_passes()))
    return lower_function(typed, function, target, options, facts)


def _refuse_tiles_outside_kernels(function: Function) -> None:
    if not function.is_kernel:
        raise UnsupportedError(
            f"`{function.name}` uses tiles, so it can only be compiled as a part of a kernel",
            at=next(node.span for node in function.nodes() if node.op in tiles.OPS),
        )


def with_block(facts: Facts, options: Options) -> Facts:
    """Tiles are dealt out to some number of threads, even with no launch in sight."""
    threads = options.launch_bounds[0] if options.launch_bounds else _USUAL_TILE_THREADS
    return facts if facts.block else replace(facts, block=(threads, 1, 1))


def _within_registers(facts: Facts, most: int | None) -> Facts:
    """Tells cost models of the kernel's own limit."""
    if most is None or facts == NO_FACTS:
        return facts
    return replace(facts, hardware=facts.hardware._replace(thread_registers=most))


def lower_function(
    typed: Function, function: Function, target: Target, options: Options, facts: Facts
) -> Compiled:
    """`function` is what the passes have made of `typed`."""
    with stage("lowering", typed.name), room_to_compile():
        module = Module(target)
        module.is_settled = target.name == "cuda" and options.opt and is_settled(typed, function)
        symbol = target.define_entry(module, function, options)
        return Compiled(typed, function, options, module, symbol, facts, function.geometry)


def check_level(target: Target, options: Options) -> ops.Level:
    if options.debug:
        return ops.Level.DEBUG
    return ops.Level.BOUNDS if target.name == "cpu" else ops.Level.ALWAYS


def _check_shared_memory(function: Function) -> None:
    needed = shared_layout(function)[1]
    if needed > MAX_STATIC_SHARED_BYTES:
        declarations = [node for node in function.nodes() if node.op is ops.SHARED]
        raise CompileError(
            f"`{function.name}` declares {needed} bytes of shared memory, "
            f"but a kernel may declare at most {MAX_STATIC_SHARED_BYTES}",
            at=max(declarations, key=lambda node: node.attr.nbytes or 0).span,
            hint="for more, use `shared.array(0, dtype)` and give the size at the launch",
        )

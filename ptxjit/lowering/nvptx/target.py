"""The NVPTX target. Each leaf of a kernel's arguments is one PTX parameter."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass
from typing import Any

from ptxjit.analysis.aliasing import find_aliasing, number_arrays
from ptxjit.errors import ArgumentError, InvalidValueError
from ptxjit.ir.nodes import Function
from ptxjit.ir.ops import Allocation
from ptxjit.lowering.common import body, llvm
from ptxjit.lowering.common.code import Code, Module, Operand, join
from ptxjit.lowering.common.lineinfo import LineTable
from ptxjit.lowering.common.target import Target
from ptxjit.lowering.common.wrapping_indices import guard_wrapping_indices
from ptxjit.lowering.nvptx import grid_barrier, libdevice, overlap
from ptxjit.lowering.nvptx.approximations import hide_constants_from_approximations
from ptxjit.lowering.nvptx.assembler_faults import avoid_assembler_faults
from ptxjit.lowering.nvptx.hopper import tensor_map_parameter
from ptxjit.lowering.nvptx.parameters import ptx_version_for
from ptxjit.lowering.nvptx.unrolling import unroll_marked_loops
from ptxjit.options import Options
from ptxjit.types import Pointer, Space, int64

# The architectures that LLVM knows, each with the oldest PTX that has it and our instructions.
# Newer PTX than that would only shut out older drivers.
_PTX_VERSIONS = {
    70: 63, 72: 63, 75: 63, 80: 70, 86: 71, 87: 74, 89: 78, 90: 78,
    100: 86, 103: 88, 110: 90, 120: 87, 121: 88,
}  # fmt: skip
_FIRST_SPECIFIC_PTX = 80  # The first with a target such as sm_90a.

_ADDRESS_SPACES = {Space.GLOBAL: 1, Space.SHARED: 3, Space.CONSTANT: 4}
_BLOCK_REGISTERS = 2**16  # Dealt out to threads in eights.
_FASTMATH = '"fastmath"'  # Our own attribute, of a function whose variants may round differently.
_RESERVED = re.compile(r"_|WARP_SZ|vprintf|malloc|free|mem(cpy|set|move)|__.*")


@dataclass(frozen=True)
class GpuTarget(Target):
    architecture: int

    name = "cuda"
    device_scope = 'syncscope("device")'

    @classmethod
    def for_capability(cls, cc: Any) -> GpuTarget:
        """The newest architecture that LLVM knows and a GPU of capability `cc` runs."""
        try:
            major, minor = (each.__index__() for each in cc)
        except (TypeError, ValueError, AttributeError):
            raise ArgumentError(f"`cc` must be a pair such as (9, 0), but it is {cc!r}") from None
        if major < 7 or not 0 <= minor <= 9:
            raise InvalidValueError(f"ptxjit needs compute capability 7.0 or later, not {cc!r}")
        return cls(max(known for known in _PTX_VERSIONS if known <= 10 * major + minor))

    def pointer_type(self, space: Space) -> str:
        return f"ptr addrspace({_ADDRESS_SPACES[space]})" if space in _ADDRESS_SPACES else "ptr"

    def register(self, code: Code, name: str) -> Operand:
        return code.call(f"llvm.nvvm.read.ptx.sreg.{name}", "i32")

    def shared_memory(self, code: Code, allocation: Allocation) -> Operand:
        if allocation.nbytes is None:
            name = f"@dynamic$shared{allocation.alignment}"
            text = "external addrspace(3) global [0 x i8]"
        else:
            name = f"@shared${code.module.number(allocation)}"
            text = f"internal addrspace(3) global [{allocation.nbytes} x i8] undef"
        code.module.define(name, f"{name} = {text}, align {allocation.alignment}")
        return Operand(self.pointer_type(Space.SHARED), name)

    def exit_thread(self, code: Code) -> None:
        grid_barrier.leave(code)
        code.call("llvm.nvvm.exit", "void")
        code.do("unreachable")

    def call_math(self, code: Code, name: str, type: str, *args: Operand) -> Operand:
        code.module.library_calls.add(f"__nv_{name}")
        return code.call(f"__nv_{name}", type, *args)

    def define_entry(self, module: Module, function: Function, options: Options) -> str:
        function = guard_wrapping_indices(function, vectorises=False)
        code = Code(module)
        symbol = _symbol(function.name)
        if options.lineinfo or options.debug:
            code.line_table = LineTable(module, function, symbol)
        arguments = body.parameters(module, function)
        types = [param.type for param in function.entry.params]
        if any(node.op.reports for node in function.nodes()):
            types += Pointer(Space.GLOBAL), int64
            mailbox = Operand(self.pointer_type(Space.GLOBAL), "%mailbox")
            code.context = {"mailbox": mailbox, "token": Operand("i64", "%token")}
        private = set()
        if function.facts.disjoint:
            aliasing = find_aliasing(function)
            private, module.array_numbers = aliasing.private, number_arrays(function, aliasing)
        grid_barrier.enter(code, function)
        body.lower_body(code, function, arguments, grid_barrier.leave_and_return)
        result = "ptx_kernel void" if function.is_kernel else body.result_type(module, function)
        attributes = ["convergent nounwind"]
        map_count = len(function.geometry.tensor_maps)
        if function.is_kernel:
            attributes += _limits(function, options)
            module.ptx_version = max(module.ptx_version, ptx_version_for(types, map_count))
        if options.fastmath:
            attributes.append(_FASTMATH)
        if code.line_table is not None:
            attributes.append(f"!dbg {code.line_table.scope}")
        declared = [
            Operand(f"{each.type} noalias", each.ref) if param in private else each
            for param, each in zip(function.entry.params, arguments, strict=True)
        ]
        maps = map(tensor_map_parameter, range(map_count))
        parameters = join([*declared, *code.context.values(), *maps])
        code.finish(symbol, f"{result} @{symbol}({parameters}) {' '.join(attributes)}")
        return symbol

    def machine(self, module: Module) -> Any:
        needs = self.architecture, module.is_specific, module.ptx_version
        # At level 3, the code generator repeats the optimiser's costly search for equal values.
        return _machine(*processor_and_version(*needs), level=2 if module.is_settled else 3)

    def link(self, module: Module) -> str:
        if module.library_calls:
            hint = module.metadata(libdevice.LOOP_METADATA)
            for name, text in libdevice.definitions(module.library_calls, hint).items():
                module.define(name, text, first=name.startswith("%"))
                # Only the long run finds that a table is aligned, and so loads it in pairs.
                module.is_settled &= not libdevice.is_table(text)
        return str(module)

    def emit(self, machine: Any, optimised: Any) -> bytes:
        attributes = (each for function in optimised.functions for each in function.attributes)
        is_fastmath = any(_FASTMATH.encode() in each for each in attributes)
        ptx = avoid_assembler_faults(str(machine.emit_assembly(optimised)))
        if self.architecture >= overlap.FIRST_ARCHITECTURE:
            ptx = overlap.wait_at_entry(ptx)
        ptx = ptx if is_fastmath else hide_constants_from_approximations(ptx)
        return unroll_marked_loops(ptx).encode()


def processor_and_version(architecture: int, is_specific: bool, version: int) -> tuple[str, int]:
    """PTX's name for a target, and the oldest version that has it and is at least `version`."""
    version = max(version, _PTX_VERSIONS[architecture])
    if is_specific:
        return f"sm_{architecture}a", max(version, _FIRST_SPECIFIC_PTX)
    return f"sm_{architecture}", version


@functools.cache
def _machine(processor: str, version: int, level: int) -> Any:
    target = llvm.binding().Target.from_triple("nvptx64-nvidia-cuda")
    return target.create_target_machine(cpu=processor, features=f"+ptx{version}", opt=level)


def _symbol(name: str) -> str:
    """The function's own name wherever PTX allows it."""
    if name == "<lambda>":
        return "lambda"
    symbol = re.sub(r"[^A-Za-z0-9_]", lambda found: f"_u{ord(found[0]):04x}", name)
    usable = symbol and not symbol[0].isdigit() and not _RESERVED.fullmatch(symbol)
    return symbol if usable else f"kernel_{symbol}"


def _limits(function: Function, options: Options) -> list[str]:
    limits: dict[str, object] = dict(
        zip(("maxntid", "minctasm"), options.launch_bounds, strict=False)
    )
    if function.facts.block is not None:  # Then ptxas keeps to the registers that it allows.
        block = function.geometry.block if any(function.geometry.block) else function.facts.block
        limits["maxntid"] = ",".join(map(str, block))
        if function.facts.max_grid is None:  # It may be exported, with no guard to check the block.
            limits["reqntid"] = limits.pop("maxntid")
    if function.geometry.resident_blocks:
        limits["minctasm"] = function.geometry.resident_blocks
    if function.geometry.is_paired:
        limits["cluster_dim"] = "2,1,1"
    if options.max_registers is not None:
        limits["maxnreg"] = options.max_registers
        if any(function.geometry.block):  # It overrides `maxntid`, and our own block must fit.
            threads = math.prod(function.geometry.block)
            # Each of a multiprocessor's four schedulers has a quarter of the registers.
            fitting = _BLOCK_REGISTERS // (threads + -threads % 128) // 8 * 8
            limits["maxnreg"] = min(options.max_registers, fitting)
    return [f'"nvvm.{name}"="{value}"' for name, value in limits.items()]

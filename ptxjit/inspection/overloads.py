"""`kernel.overloads`: Numba's view of a kernel's specialisations."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ptxjit.compiler import Compiled
from ptxjit.errors import ArgumentError
from ptxjit.inspection import toolkit
from ptxjit.inspection.sass import sass
from ptxjit.ir.printing import render
from ptxjit.lowering.nvptx.target import GpuTarget
from ptxjit.runtime.backend import default_capability, get_current_device
from ptxjit.runtime.devices.interface import Function
from ptxjit.runtime.devices.launch_shape import LaunchShape
from ptxjit.runtime.dispatch.specialisation import Specialisation
from ptxjit.signatures import parse_signature
from ptxjit.type_names import for_caller
from ptxjit.types import Signature, Tuple, Type


class Overload:
    """One set of argument types, as compiled with no knowledge of any launch."""

    def __init__(self, specialisation: Specialisation) -> None:
        self._specialisation = specialisation
        self.signature = Signature(
            specialisation.typed.signature.return_type, specialisation.declared
        )
        self.argument_types = tuple(map(for_caller, specialisation.declared))

    def inspect_asm(self, cc: Any = None) -> str:
        return self._compiled(cc).code.decode()

    def inspect_llvm(self) -> str:
        return self._compiled().llvm_text()

    def inspect_sass(self) -> str:
        return sass(self._compiled(), source=False)

    def inspect_types(self, file: Any = None) -> None:
        print(render(self._specialisation.typed), file=file)

    def max_cooperative_grid_blocks(self, blockdim: Any, dynsmemsize: int = 0) -> int:
        shape = LaunchShape.checked(1, blockdim, dynsmemsize)
        return self._specialisation.resident_blocks(get_current_device(), shape)

    @property
    def regs_per_thread(self) -> int:
        return self._resource("NUM_REGS", r"Used (\d+) registers")

    @property
    def local_mem_per_thread(self) -> int:
        return self._resource("LOCAL_SIZE_BYTES", r"(\d+) bytes stack frame")

    @property
    def const_mem_size(self) -> int:
        return self._resource("CONST_SIZE_BYTES", r"(\d+) bytes cmem\[3\]")

    @property
    def shared_mem_per_block(self) -> int:
        return self._program().attribute("SHARED_SIZE_BYTES")

    @property
    def max_threads_per_block(self) -> int:
        return min(self._program().max_threads, self._specialisation.max_threads)

    def _compiled(self, cc: Any = None) -> Compiled:
        target = GpuTarget.for_capability(cc or default_capability())
        return self._specialisation.programs.compiled_for(target)

    def _program(self) -> Function:
        return self._specialisation.programs.load(get_current_device()).program

    def _resource(self, attribute: str, in_report: str) -> int:
        """From the driver, or with no GPU, from the assembler."""
        if get_current_device().target.name == "cuda":
            return self._program().attribute(attribute)
        report = toolkit.assemble(self._compiled()).report
        return max(map(int, re.findall(in_report, report)), default=0)


class Overloads(Mapping[Any, Overload]):
    """Its keys are tuples of argument types, but any way to write a signature finds one."""

    def __init__(self, specialisations: Mapping[tuple[Type, ...], Specialisation]) -> None:
        self._known = dict(specialisations)

    def ask(self, signature: Any, read: Callable[[Overload], Any]) -> Any:
        """`read` of the one for `signature`, or for None, a dict of every signature's answer."""
        if signature is not None:
            return read(self[signature])
        return {key: read(overload) for key, overload in self.items()}

    def __len__(self) -> int:
        return len(self._known)

    def __iter__(self) -> Iterator[Any]:
        return (tuple(map(for_caller, key)) for key in self._known)

    def __getitem__(self, signature: Any) -> Overload:
        try:
            wanted = _strong(parse_signature(signature).args)
        except ArgumentError:
            raise KeyError(signature) from None
        for key, specialisation in self._known.items():
            if _strong(key) == wanted:
                return Overload(specialisation)
        raise KeyError(signature)


def _strong(parameters: tuple[Any, ...]) -> list[Any]:
    """To Numba, a Python float is a float64."""
    return [
        _strong(each.members) if isinstance(each, Tuple) else getattr(each, "strong", each)
        for each in parameters
    ]

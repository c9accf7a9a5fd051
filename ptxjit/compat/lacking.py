"""What Numba has and ptxjit lacks, each with what to do instead."""

from __future__ import annotations

import dis
import sys

PAGE = 'See "What is missing" in ptxjit\'s docs/porting.md.'

_REMEDIES = {
    "LTOIR": "there is no LTO-IR; link PTX, a cubin or CUDA C++",
    "set_memory_manager BaseCUDAMemoryManager HostOnlyCUDAMemoryManager GetIpcHandleMixin "
    "MemoryPointer MappedMemory PinnedMemory IpcHandle": (
        "ptxjit has its own pool; to use other memory, wrap it with `as_cuda_array` "
        "or `from_cuda_array_interface`"
    ),
    "compile_all": "there is no LTO-IR; `compile` gives PTX",
    "launchconfig": "kernels are specialised on their launch shape already",
    "simulator": "PTXJIT_BACKEND=cpu runs kernels with no GPU",
    "fp8": "use `ptxjit.float8_e4m3fn` and `ptxjit.float8_e5m2`, whose casts do not saturate",
    "intrinsic cgutils nvvm nvvmutils nvrtc cudadecl cudaimpl deferred_type": (
        "Numba's compiler is not used; `ptxjit.extending` declares new intrinsics"
    ),
    "testing": "run plain pytest or unittest, with PTXJIT_BACKEND=cpu where there is no GPU",
    "typed experimental stencil cfunc objmode overload": "this needs Numba: `pip install numba`",
}
_BY_NAME = {name: remedy for names, remedy in _REMEDIES.items() for name in names.split()}


def is_known(name: str) -> bool:
    return name in _BY_NAME


def explanation(module: str, name: str) -> str:
    remedy = f": {_BY_NAME[name]}" if name in _BY_NAME else ""
    return f"`{module}.{name}` is not provided by ptxjit{remedy}. {PAGE}"


def error(module: str, name: str) -> Exception:
    """For a module's `__getattr__` to raise."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("ptxjit."):
        frame = frame.f_back
    # Here Python would replace an AttributeError with an ImportError of its own, less the advice.
    importing = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_FROM"
    return (ImportError if importing else AttributeError)(explanation(module, name))

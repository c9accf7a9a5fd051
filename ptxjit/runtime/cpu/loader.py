"""Loads host object code into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import re
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from ptxjit import store
from ptxjit.compiler import compile_function, type_function
from ptxjit.frontend.typing.snapshot import Snapshot
from ptxjit.intrinsics.numbers.libdevice_calls import C_NAMES
from ptxjit.ir.ops import Level
from ptxjit.lowering.common import llvm
from ptxjit.lowering.cpu import target
from ptxjit.lowering.cpu.emulation import SYMBOL_PREFIX
from ptxjit.lowering.cpu.target import CpuTarget
from ptxjit.options import Options
from ptxjit.runtime.cache.code import host_processor
from ptxjit.runtime.devices.finalising import HandsOver
from ptxjit.runtime.devices.system import c_library
from ptxjit.types import Signature, int64

_LIBRARIES_PER_LINKER = 16

_serial = itertools.count()
_native_libraries: dict[tuple[Callable[..., Any], bool], Library] = {}
_dropped: deque[object] = deque()  # Unloading calls LLVM, so it waits for `llvm.exclusive`.
# The names that `substitutes` defines, as they stand in an object file's table of strings.
_SUBSTITUTED = re.compile(
    rb"((?:__nv|ptxjit_hopper)_[a-z0-9_]+|__trunc[sd]f[hb]f2|__extendhf[sd]f2|frexpf)\0"
)


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 9 kB for each library that it has ever loaded, so each serves only a few.

    LLVM frees one when the last of its libraries has gone.
    """
    return llvm.binding().create_lljit_compiler(
        use_jit_link=target.HAS_JIT_LINK, suppress_errors=True
    )


@functools.cache
def _c_functions() -> dict[str, int]:
    """Those that a search of the process might miss, or find in the wrong library.

    Windows has several C libraries. Python's keeps some functions in its headers or under other
    names.
    """
    if sys.platform != "win32":
        return {}
    aliases = {name: f"_{name}" for name in ("hypotf", "j0", "j1", "jn", "y0", "y1", "yn")}
    exported = {name: name for name in (*C_NAMES, "malloc", "free")} | aliases
    exported["ldexpf"] = "scalbnf"
    functions = {name: getattr(c_library(), each, None) for name, each in exported.items()}
    return {
        name: ctypes.cast(function, ctypes.c_void_p).value or 0
        for name, function in functions.items()
        if function is not None
    }


class Library(HandsOver):
    """The code stays loaded while this lives, and until the next is loaded."""

    @llvm.exclusive
    def __init__(self, image: bytes, symbols: Sequence[str]) -> None:
        _dropped.clear()
        builder = llvm.binding().JITLibraryBuilder().add_object_img(image).add_current_process()
        for needed in sorted({name.decode() for name in _SUBSTITUTED.findall(image)}):
            if (library := _substitute_library(needed)) is not None:
                builder.import_symbol(needed, library.address("run"))
        for name, address in _c_functions().items():
            if name.encode() + b"\0" in image:
                builder.import_symbol(name, address)
        for symbol in symbols:
            builder.export_symbol(symbol)
        number = next(_serial)
        linker = _linker(number // _LIBRARIES_PER_LINKER)
        self._tracker = builder.link(linker, f"ptxjit{number}")
        self._hand_over_when_dropped(_dropped, self._tracker)

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])

    def function(self, symbol: str, arity: int) -> Callable[..., int]:
        """A function of 64-bit words. It runs without the GIL."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(self.address(symbol))


def _compile(function: Any, signature: Signature, optimise: bool = True) -> bytes:
    options = Options(weak_floats=True, sanitize=False, opt=optimise)
    typed = type_function(function, signature, options, Snapshot(), is_kernel=False)
    return compile_function(typed, CpuTarget(), options, Level.NONE).code


@functools.cache
def _substitute_library(symbol: str) -> Library | None:
    from ptxjit.runtime.cpu.substitutes import substitute  # Few kernels need any.

    if symbol.startswith(SYMBOL_PREFIX):
        from ptxjit.runtime.cpu.hopper import FUNCTIONS

        function = FUNCTIONS.get(symbol.removeprefix(SYMBOL_PREFIX))
        return function and _native_library(function, optimise=True)
    found = substitute(symbol)
    return found and Library(_compile(*found), ["run"])


def native_key(function: Callable[..., Any]) -> str:
    """Where the disk cache has the code of `native(function)`."""
    # The store's keys cover our own source, which leaves only the closure's constants.
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    return f"native {function.__module__}.{function.__qualname__} {constants} {host_processor()}"


def _native_library(function: Callable[..., Any], optimise: bool) -> Library:
    """It takes no lock, so that no kernel's compile waits while this is typed."""
    if (known := _native_libraries.get((function, optimise))) is not None:
        return known
    if (code := store.read(key := native_key(function))) is None:
        signature = Signature(None, (int64,) * function.__code__.co_argcount)
        store.write(key, code := _compile(function, signature, optimise))
    return _native_libraries.setdefault((function, optimise), Library(code, ["run"]))


def native_address(function: Callable[..., Any], optimise: bool = True) -> int:
    """Where `native(function)` is, for compiled code to call."""
    return _native_library(function, optimise).address("run")


def native(function: Callable[..., Any]) -> Callable[..., int]:
    """Compile a function of int64s, written in the kernel language, for the host and unchecked.

    It returns an int64 or nothing.
    """
    return _native_library(function, True).function("run", function.__code__.co_argcount)

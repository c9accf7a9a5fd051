"""Loads host object code into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, cast

from ptxjit.compiler import compile_function, type_function
from ptxjit.frontend.ir.ops import Level
from ptxjit.frontend.snapshot import Snapshot
from ptxjit.lowering import llvm
from ptxjit.lowering.cpu import CpuTarget
from ptxjit.options import Options
from ptxjit.types import Signature, int64, void

_serial = itertools.count()


@functools.cache
def _linker() -> Any:
    return llvm.binding().create_lljit_compiler(suppress_errors=True)


class Library:
    """The code stays loaded for as long as this lives."""

    def __init__(self, image: bytes, symbols: Sequence[str]) -> None:
        with llvm.lock:
            builder = llvm.binding().JITLibraryBuilder().add_object_img(image).add_current_process()
            for symbol in symbols:
                builder.export_symbol(symbol)
            self._tracker = builder.link(_linker(), f"ptxjit{next(_serial)}")

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])

    def function(self, symbol: str, arity: int) -> Callable[..., int]:
        """A function of 64-bit words. It runs without the GIL."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arity)(self.address(symbol))


@functools.cache
def _native_library(function: FunctionType) -> Library:
    options = Options(weak_floats=True)
    signature = Signature(None, (int64,) * function.__code__.co_argcount)
    typed = type_function(function, signature, options, Snapshot(), is_kernel=False)
    assert typed.signature.return_type in (void, int64)
    return Library(compile_function(typed, CpuTarget(), options, Level.NONE).code, ["run"])


def native(function: Callable[..., Any]) -> Callable[..., int]:
    """Compile a function of int64s, written in the kernel language, for the host and unchecked."""
    with llvm.lock:
        return _native_library(cast(FunctionType, function)).function(
            "run", function.__code__.co_argcount
        )

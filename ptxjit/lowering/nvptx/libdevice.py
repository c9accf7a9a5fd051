"""Cuts single functions out of NVIDIA's libdevice, since parsing and linking it whole is slow.

What is cut is kept in the disk cache, so that most processes never parse libdevice at all.
"""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ptxjit import store
from ptxjit.errors import SetupError
from ptxjit.ir.flow import reachable
from ptxjit.lowering.common import llvm

_FILE = "nvvm/libdevice/libdevice.10.bc"

_SYMBOL = re.compile(r"@([\w.$]+)")
# Attribute groups and metadata are numbered within libdevice's own module.
_NUMBERED = re.compile(r" #\d+|, !srcloc !\d+")
_LOOP_HINT = re.compile(r"!llvm\.loop !\d+")
_REFLECT = re.compile(r"call i32 @__nvvm_reflect\(ptr @([\w.$]+)\)")

# Its loops are the slow paths of argument reduction, which must stay small.
LOOP_METADATA = 'distinct !{!self, !{!"llvm.loop.unroll.disable"}}'


@functools.cache
def find() -> Path:
    """The path of libdevice: in one of NVIDIA's wheels, or else in a CUDA toolkit."""
    for candidate in _candidates():
        if os.path.isfile(candidate):
            return candidate
    raise SetupError(
        "this kernel's `math` needs NVIDIA's libdevice for its PTX, and it was not found; "
        "`pip install nvidia-nvvm`, or set CUDA_HOME to a CUDA toolkit"
    )


def _candidates() -> Iterator[Path]:
    for folder in sys.path:
        yield from sorted(Path(folder, "nvidia").glob(f"cu[0-9]*/{_FILE}"), reverse=True)
    roots = [os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")]
    roots += [os.path.join(folder, "nvidia", "cuda_nvcc") for folder in sys.path]
    yield from (Path(root, _FILE) for root in roots if root)
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parent.parent / _FILE
    yield from (Path(root, _FILE) for root in ("/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"))
    yield from sorted(Path("/usr/local").glob(f"cuda-*/{_FILE}"), reverse=True)
    # Last, because it is slow to import, and its older releases lack this function.
    with suppress(ImportError, AttributeError, RuntimeError):
        from cuda import pathfinder

        yield Path(pathfinder.find_bitcode_lib("device"))


def definitions(names: Iterable[str], loop_metadata: str) -> dict[str, str]:
    """The LLVM text of these functions and of all that they use, by symbol."""
    found = {}
    for name in sorted(names):
        for symbol, text in _closure(name).items():
            found[symbol] = _LOOP_HINT.sub(f"!llvm.loop {loop_metadata}", text)
    return found


def is_table(definition: str) -> bool:
    return definition.startswith("@") and "addrspace(1)" in definition


@functools.cache
def _closure(name: str) -> dict[str, str]:
    status = find().stat()
    key = f"libdevice {find()} {status.st_size} {status.st_mtime_ns} {name}"
    if (kept := store.read(key)) is not None:
        return dict(json.loads(kept))
    needed = reachable([name], lambda symbol: _SYMBOL.findall(_text(symbol)))
    found = {symbol: _text(symbol) for symbol in needed}
    if any("%struct." in text for text in found.values()):
        found["%struct"] = "\n".join(str(type) for type in _library().struct_types if type.name)
    store.write(key, json.dumps(found).encode())
    return found


@functools.cache
def _library() -> Any:
    try:
        return llvm.binding().parse_bitcode(find().read_bytes(), llvm.binding().create_context())
    except (OSError, RuntimeError) as error:
        raise SetupError(f"cannot read libdevice at {find()}: {error}") from None


@functools.cache
def _text(name: str) -> str:
    library = _library()
    try:
        text = str(library.get_function(name))
    except NameError:
        for variable in library.global_variables:
            if variable.name == name:
                return str(variable)
        raise SetupError(f"the libdevice at {find()} is too old to have `{name}`") from None
    inlining = "noinline" if "noinline" in text.partition("define")[0] else "alwaysinline"
    text = _REFLECT.sub(_answer_precision, _NUMBERED.sub("", text))
    return re.sub(
        r"define (?:internal )?(.*) \{", rf"define internal \1 {inlining} {{", text, count=1
    )


def _answer_precision(query: re.Match[str]) -> str:
    """libdevice asks whether roots must be exact. nvcc says yes, and LLVM would say no."""
    return "add i32 1, 0" if "__CUDA_PREC_" in _text(query[1]) else query[0]

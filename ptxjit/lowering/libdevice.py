"""Cuts single functions out of NVIDIA's libdevice, since linking it whole is slow."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ptxjit.errors import SetupError
from ptxjit.lowering import llvm

_SYMBOL = re.compile(r"@([\w.$]+)")
# Attribute groups and metadata are numbered within libdevice's own module.
_NUMBERED = re.compile(r" #\d+|, !srcloc !\d+")
_LOOP_HINT = re.compile(r"!llvm\.loop !\d+")

# Its loops are the slow paths of argument reduction, which must stay small.
LOOP_METADATA = 'distinct !{!self, !{!"llvm.loop.unroll.disable"}}'


def find() -> Path:
    try:
        from cuda import pathfinder

        return Path(pathfinder.find_bitcode_lib("device"))
    except (ImportError, RuntimeError) as error:
        raise SetupError(
            "this kernel's `math` needs NVIDIA's libdevice for its PTX, and it was not found; "
            "`pip install nvidia-nvvm cuda-pathfinder`, or set CUDA_HOME to a CUDA toolkit"
        ) from error


def definitions(names: Iterable[str], loop_metadata: str) -> dict[str, str]:
    """The LLVM text of these functions and of all that they use, by symbol."""
    found = {}
    work = sorted(names)
    while work:
        name = work.pop()
        if name not in found:
            text = _text(name)
            found[name] = _LOOP_HINT.sub(f"!llvm.loop {loop_metadata}", text)
            work += _SYMBOL.findall(text)
    if any("%struct." in text for text in found.values()):
        found = {"%struct": _text("%struct"), **found}
    return found


@functools.cache
def _library() -> Any:
    return llvm.binding().parse_bitcode(find().read_bytes(), llvm.binding().create_context())


@functools.cache
def _text(name: str) -> str:
    library = _library()
    if name == "%struct":
        return "\n".join(str(type) for type in library.struct_types if type.name)
    try:
        text = str(library.get_function(name))
    except NameError:
        return str(next(each for each in library.global_variables if each.name == name))
    inlining = "noinline" if "noinline" in text.partition("define")[0] else "alwaysinline"
    text = _NUMBERED.sub("", text)
    return re.sub(
        r"define (?:internal )?(.*) \{", rf"define internal \1 {inlining} {{", text, count=1
    )

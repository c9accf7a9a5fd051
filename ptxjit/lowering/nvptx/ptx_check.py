"""Has `ptxas` look at a user's PTX, where it is installed, so that a fault shows at its line.

Without `ptxas`, the driver reports the same fault when it loads the kernel.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from ptxjit.errors import CompileError
from ptxjit.lowering.nvptx.target import processor_and_version
from ptxjit.source import Span

_REGISTERS = {
    "i1": "pred",
    "i16": "b16",
    "i32": "b32",
    "i64": "b64",
    "float": "b32",
    "double": "b64",
}
_COMPLAINT = re.compile(r"line (\d+); (?:error|fatal) *: (.*)")


def check_instructions(
    text: str,
    types: Sequence[str],
    architecture: int,
    is_specific: bool,
    version: int,
    at: Span | None,
) -> None:
    """`text` is in LLVM's notation, and `types` are LLVM's types of its operands."""
    processor, version = processor_and_version(architecture, is_specific, version)
    if complaints := _complaints(text, tuple(types), processor, version):
        message = "\n  ".join(["this inline PTX does not assemble:", *complaints])
        hint = "give `inline_ptx` that version as `ptx_version=`" if ".version" in message else None
        raise CompileError(message, at, hint)


@functools.cache
def _complaints(text: str, types: tuple[str, ...], processor: str, version: int) -> list[str]:
    import subprocess
    import tempfile

    if (ptxas := _ptxas()) is None:
        return []
    replacements = {"$": "$", "{:uid}": "0"}
    body = re.sub(
        r"\$(\$|\{:uid\}|\d+)",
        lambda found: replacements.get(found[1], f"%operand{found[1]}"),
        text,
    ).split("\n")
    head = [
        f".version {version // 10}.{version % 10}",
        f".target {processor}",
        ".address_size 64",
        ".entry check() {",
        *(f".reg .{_REGISTERS[type]} %operand{index};" for index, type in enumerate(types)),
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "check.ptx").write_text("\n".join([*head, *body, "}\n"]))
        command = [ptxas, f"-arch={processor}", "-O0", "check.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    # What is said of other lines is about this ptxas, such as an architecture that it lacks.
    complaints = _COMPLAINT.findall(done.stdout + done.stderr)  # The first under Windows.
    places = ((int(line) - len(head) - 1, words) for line, words in complaints)
    return [
        f"{words}, in `{body[min(line, len(body) - 1)].strip()}`".replace("%operand", "%")
        for line, words in places
        if line >= 0
    ]


@functools.cache
def _ptxas() -> str | None:
    try:
        from cuda import pathfinder
    except ImportError:
        return None
    found: str | None = pathfinder.find_nvidia_binary_utility("ptxas")
    return found

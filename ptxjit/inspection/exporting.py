"""All that a program without ptxjit must know to launch a kernel's PTX."""

from __future__ import annotations

from typing import Any

from ptxjit.compiler import Compiled
from ptxjit.errors import UnsupportedError
from ptxjit.inspection.listing import Place, comment, quotation
from ptxjit.inspection.parameters import entry_parameters
from ptxjit.intrinsics.memory.tables import CAPTURED
from ptxjit.intrinsics.printing import PRINT
from ptxjit.ir import ops
from ptxjit.lowering.common.checks import MAILBOX_WORDS

_NEEDS_OUR_PROCESS = {
    CAPTURED: (
        "a kernel that captures a device array cannot be exported, since the array stays here",
        "pass the array as an argument",
    ),
    PRINT: (
        "a kernel that prints cannot be exported, since it is Python that formats the text",
        "remove the `print`, or put it under a condition that is constant",
    ),
}


def describe(compiled: Compiled) -> dict[str, Any]:
    """Plain data, which JSON can hold."""
    nodes = list(compiled.function.nodes())
    for node in nodes:
        if node.op in _NEEDS_OUR_PROCESS:
            message, hint = _NEEDS_OUR_PROCESS[node.op]
            raise UnsupportedError(message, node.span, hint)
    effects, geometry = compiled.effects, compiled.geometry
    of_tiles = {}
    if compiled.facts.block is not None:
        block = geometry.block if any(geometry.block) else compiled.facts.block
        of_tiles = {"block": list(block), "tile_shared_bytes": geometry.added_shared_bytes}
    return {
        "entry": compiled.symbol,
        "signature": str(compiled.typed.signature),
        "parameters": [parameter._asdict() for parameter in entry_parameters(compiled)],
        "cooperative": effects.cooperative,
        "dynamic_shared_memory": any(n.op is ops.SHARED and n.attr.nbytes is None for n in nodes),
        **of_tiles,
        "mailbox_bytes": 8 * MAILBOX_WORDS * effects.reports,
        "failures": [
            {
                "number": number,
                "error": failure.error.__name__,
                "file": failure.span and failure.span.file,
                "line": failure.span and failure.span.line,
            }
            for number, (failure, _) in enumerate(compiled.checks, 1)
        ],
    }


def heading(layout: dict[str, Any]) -> str:
    """What `describe` gives, as PTX comments."""
    lines = [f"{layout['entry']}: {layout['signature']}", "", "Parameters, in order:"]
    for index, parameter in enumerate(layout["parameters"]):
        lines.append(f"{index:4}  {parameter['type']:9} {parameter['name']}")
    if layout["cooperative"]:
        lines += ["", "Launch it with cuLaunchCooperativeKernel."]
    if layout["dynamic_shared_memory"]:
        lines += ["", "It uses the dynamic shared memory that the launch gives."]
    if "block" in layout:
        lines += ["", f"Its tiles need a block of exactly {tuple(layout['block'])}."]
    if nbytes := layout.get("tile_shared_bytes"):
        lines += ["", f"Add {nbytes} bytes for its tiles to the launch's dynamic shared memory."]
    if layout["mailbox_bytes"]:
        lines += [
            "",
            f"Pass {layout['mailbox_bytes']} zeroed bytes of device memory as mailbox, and 1 as "
            "token.",
            "If a thread fails, the mailbox's second int64 is one of:",
        ]
    for failure in layout["failures"]:
        place = failure["file"] and Place(failure["file"], failure["line"])
        where = f" at {quotation(place).removeprefix('// ')}" if place else ""
        lines.append(f"{failure['number']:4}  {failure['error']}{where}")
    return "".join(f"{comment(line).rstrip()}\n" for line in lines)

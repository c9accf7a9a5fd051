"""A kernel's machine code, as NVIDIA's assembler makes it from our PTX."""

from __future__ import annotations

import re

from ptxjit.compiler import Compiled
from ptxjit.inspection import toolkit
from ptxjit.inspection.listing import Place, quotation, source_files, unescaped, with_lines

_PLACE = re.compile(r'\s*//## File "(.*?)", line (\d+)')


def sass(compiled: Compiled, source: bool) -> str:
    compiled = with_lines(compiled) if source else compiled
    text = toolkit.disassemble(toolkit.assemble(compiled).cubin, source)
    if not source:
        return text
    known = source_files(compiled.function)
    lines, shown = [], None
    for line in text.splitlines():
        if (found := _PLACE.match(line)) is None:
            lines.append(line)
            continue
        name, number = found[1], int(found[2])
        place = Place(known.get(unescaped(name), name), number) if number else None
        if place != shown:
            lines.append(f"\t{quotation(place)}")
        shown = place
    return "\n".join(lines) + "\n"
